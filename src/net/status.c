/* Builds a socket server's status: limits, blocked listeners, and the clients with the most
 * connections. */
#include "klamm/net/status.h"

#include <ctype.h>

#include "connection/processor.h"
#include "klamm/base/clock.h"
#include "klamm/base/map.h"

struct kl_str kl_socket_server_blocking_limit(const struct kl_socket_policy *policy,
                                              const struct kl_listener *listener,
                                              struct kl_arena *arena)
{
    const enum kl_accept_block_cause cause = listener->block.cause;
    if (listener->lacks_resources) {
        return KL_STR("a lack of descriptors or memory");
    }
    if (cause == KL_BLOCKED_BROKER_FULL) {
        return policy->is_max_derived ? KL_STR("max.connections, derived from the descriptor limit")
                                      : KL_STR("max.connections");
    }
    if (cause == KL_BLOCKED_BROKER_RATE) {
        return KL_STR("max.connection.creation.rate");
    }
    const size_t size = strlen(listener->name);
    char *lower_case = kl_arena_calloc(arena, size + 1, 1);
    for (size_t i = 0; i < size; i++) {
        lower_case[i] = (char)tolower((unsigned char)listener->name[i]);
    }
    return kl_arena_format(arena, "listener.name.%s.%s", lower_case,
                           cause == KL_BLOCKED_LISTENER_FULL ? "max.connections"
                                                             : "max.connection.creation.rate");
}

static const char *stopped_by(const struct kl_socket_server *server,
                              const struct kl_listener *listener, struct kl_arena *arena)
{
    if (server->is_unbound) {
        return "the node is stopping";
    }
    if (!listener->is_listening) {
        return server->is_started ? "its address could not be bound" : "the node is starting";
    }
    return kl_listener_is_blocked(listener)
               ? kl_socket_server_blocking_limit(server->policy, listener, arena).data
               : NULL;
}

static struct kl_listener_status
summarise_listener(const struct kl_socket_server *server,
                   const struct kl_listener_policy *listener_policy, struct kl_arena *arena)
{
    const struct kl_listener *listener = listener_policy->listener;
    const int64_t blocked_now_ms =
        kl_listener_is_blocked(listener) ? kl_monotonic_ms() - listener->blocked_since_ms : 0;
    const char *cause = stopped_by(server, listener, arena);
    return (struct kl_listener_status){
        .name = kl_arena_str(arena, kl_str_from(listener->name)).data,
        .protocol = kl_security_protocol_name(listener->protocol),
        .host = kl_arena_str(arena, kl_str_from(listener->host)).data,
        .port = listener->port,
        .is_protected = listener_policy->is_protected,
        .is_accepting = !cause,
        .stopped_by = cause,
        .connections = kl_quota_listener_count(listener->quota),
        .backlog = listener->is_listening ? kl_socket_backlog(listener->fd) : 0,
        .max_connections = listener_policy->limits.max_connections,
        .max_creation_rate = listener_policy->limits.max_rate,
        .max_idle_ms = listener_policy->idle_ms,
        .blocked_seconds = (double)(listener->blocked_ms + blocked_now_ms) / 1000,
        .blocked_now_seconds = (double)blocked_now_ms / 1000,
        .refused_count = kl_series_read(listener->metrics.closed[KL_CLOSE_PER_IP]) +
                         kl_series_read(listener->metrics.closed[KL_CLOSE_RATE]),
        .evicted_count = kl_series_read(listener->metrics.closed[KL_CLOSE_EVICTED]),
        .certificate_expiry_ms = listener_policy->security.tls
                                     ? kl_tls_context_expiry_ms(listener_policy->security.tls)
                                     : -1,
    };
}

void kl_socket_server_summarise(struct kl_socket_server *server, struct kl_arena *arena,
                                struct kl_socket_server_status *status)
{
    pthread_mutex_lock(&server->mutex);
    const struct kl_socket_policy *policy = server->policy;
    *status = (struct kl_socket_server_status){
        .connections = kl_conn_quota_total(server->quota),
        .max_connections = policy->limits.max_connections,
        .is_max_derived = policy->is_max_derived,
        .max_connections_per_ip = policy->max_per_ip,
        .ip_override_count = policy->ip_overrides.count,
        .ip_rate_count = kl_conn_quota_ip_rate_count(server->quota),
        .max_creation_rate = policy->limits.max_rate,
        .buffered_bytes = kl_budget_used_bytes(&server->budget),
        .max_buffered_bytes = server->budget.limit_bytes,
        .listeners.items =
            KL_ARENA_ARRAY(arena, struct kl_listener_status, policy->listeners.count),
    };
    KL_EACH(listener_policy, policy->listeners) {
        status->listeners.items[status->listeners.count++] =
            summarise_listener(server, listener_policy, arena);
    }
    pthread_mutex_unlock(&server->mutex);
}

/* A copy of one connection's details. The processors only copy; the requesting thread does the
 * counting, to keep that work off the loops. */
struct sample {
    size_t listener;
    struct kl_conn_info info;
};

struct sampling {
    const struct kl_socket_server_status *status;
    struct kl_processor *processor;
    size_t listener; /* The index of the listener that is being sampled. */
    KL_VEC(struct sample) samples;
    struct kl_arena client_ids;
};

static void add_sample(void *arg, const struct kl_conn_info *info)
{
    struct sampling *sampling = arg;
    struct sample sample = { sampling->listener, *info };
    sample.info.client_id = kl_arena_str(&sampling->client_ids, info->client_id);
    KL_VEC_PUSH(&sampling->samples, sample);
}

static void sample_connections(void *arg)
{
    struct sampling *sampling = arg;
    for (size_t i = 0; i < sampling->status->listeners.count; i++) {
        sampling->listener = i;
        kl_processor_visit_conns(sampling->processor, sampling->status->listeners.items[i].name,
                                 add_sample, sampling);
    }
}

static struct kl_str host_of(const struct sample *sample)
{
    return kl_str_from(sample->info.host);
}

static struct kl_str client_id_of(const struct sample *sample)
{
    return sample->info.client_id;
}

static struct kl_str software_of(const struct sample *sample)
{
    return (struct kl_str){ sample->info.software.text, sample->info.software.size };
}

static int by_connections(const void *left, const void *right)
{
    const struct kl_socket_server_count *a = left;
    const struct kl_socket_server_count *b = right;
    if (a->connections != b->connections) {
        return a->connections > b->connections ? -1 : 1;
    }
    return kl_str_compare(a->name, b->name);
}

static struct kl_socket_server_top find_top(const struct sampling *sampling, size_t listener,
                                            struct kl_str (*name_of)(const struct sample *),
                                            struct kl_arena *arena)
{
    struct kl_socket_server_count *counts =
        KL_NEW_ARRAY(struct kl_socket_server_count, sampling->samples.count + 1);
    struct kl_map by_name = { 0 };
    KL_EACH(sample, sampling->samples) {
        const struct kl_str name = name_of(sample);
        if (sample->listener != listener || name.size == 0) {
            continue;
        }
        struct kl_socket_server_count *entry = kl_map_get(&by_name, kl_str_bytes(name));
        if (!entry) {
            entry = &counts[by_name.count];
            entry->name = name;
            kl_map_put(&by_name, kl_str_bytes(name), entry);
        }
        entry->connections++;
    }
    qsort(counts, by_name.count, sizeof(*counts), by_connections);
    struct kl_socket_server_top top = { KL_ARENA_ARRAY(arena, struct kl_socket_server_count,
                                                       KL_SOCKET_SERVER_TOP_COUNT),
                                        KL_MIN(by_name.count, KL_SOCKET_SERVER_TOP_COUNT) };
    for (size_t i = 0; i < top.count; i++) {
        top.items[i] = (struct kl_socket_server_count){ kl_arena_str(arena, counts[i].name),
                                                        counts[i].connections };
    }
    kl_map_fini(&by_name);
    free(counts);
    return top;
}

void kl_socket_server_describe(struct kl_socket_server *server, struct kl_arena *arena,
                               struct kl_socket_server_status *status)
{
    kl_socket_server_summarise(server, arena, status);
    if (!kl_socket_server_begin_operation(server)) {
        return;
    }
    pthread_mutex_lock(&server->mutex);
    const size_t processor_count = server->processor_count;
    pthread_mutex_unlock(&server->mutex);
    struct sampling sampling = { .status = status };
    for (size_t i = 0; i < processor_count; i++) {
        sampling.processor = server->processors[i];
        kl_loop_call_and_wait(kl_processor_loop(sampling.processor), sample_connections, &sampling);
    }
    kl_socket_server_end_operation(server);

    for (size_t i = 0; i < status->listeners.count; i++) {
        struct kl_listener_status *listener = &status->listeners.items[i];
        listener->addresses = find_top(&sampling, i, host_of, arena);
        listener->client_ids = find_top(&sampling, i, client_id_of, arena);
        listener->software = find_top(&sampling, i, software_of, arena);
    }
    KL_VEC_FINI(&sampling.samples);
    kl_arena_fini(&sampling.client_ids);
}
