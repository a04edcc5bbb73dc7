#include "klamm/net/status.h"

#include <ctype.h>

#include "connection/conn_internal.h"
#include "klamm/base/clock.h"
#include "klamm/base/map.h"

struct kl_str kl_socket_server_blame(const struct kl_socket_policy *policy,
                                     const struct kl_listener *listener, struct kl_arena *arena)
{
    const enum kl_gate_cause cause = listener->gate.cause;
    if (listener->lacks_resources) {
        return KL_STR("a lack of descriptors or memory");
    }
    if (cause == KL_GATE_BROKER_FULL) {
        return policy->is_max_derived ? KL_STR("max.connections, derived from the descriptor limit")
                                      : KL_STR("max.connections");
    }
    if (cause == KL_GATE_BROKER_RATE) {
        return KL_STR("max.connection.creation.rate");
    }
    const size_t size = strlen(listener->name);
    char *lower_case = kl_arena_calloc(arena, size + 1, 1);
    for (size_t i = 0; i < size; i++) {
        lower_case[i] = (char)tolower((unsigned char)listener->name[i]);
    }
    return kl_arena_format(arena, "listener.name.%s.%s", lower_case,
                           cause == KL_GATE_LISTENER_FULL ? "max.connections"
                                                          : "max.connection.creation.rate");
}

static const char *stopped_by(const struct kl_socket_server *net,
                              const struct kl_listener *listener, struct kl_arena *arena)
{
    if (net->is_unbound) {
        return "the node is stopping";
    }
    if (!listener->is_listening) {
        return net->is_started ? "its address could not be bound" : "the node is starting";
    }
    return kl_listener_is_blocked(listener)
               ? kl_socket_server_blame(net->policy, listener, arena).data
               : NULL;
}

static struct kl_listener_status summarise_listener(const struct kl_socket_server *net,
                                                    const struct kl_listener_policy *rules,
                                                    struct kl_arena *arena)
{
    const struct kl_listener *listener = rules->listener;
    const int64_t blocked_ms =
        listener->blocked_ms +
        (kl_listener_is_blocked(listener) ? kl_monotonic_ms() - listener->blocked_since_ms : 0);
    const char *cause = stopped_by(net, listener, arena);
    return (struct kl_listener_status){
        .name = kl_arena_str(arena, kl_str_from(listener->name)).data,
        .protocol = kl_security_protocol_name(listener->protocol),
        .host = kl_arena_str(arena, kl_str_from(listener->host)).data,
        .port = listener->port,
        .is_protected = rules->is_protected,
        .is_accepting = !cause,
        .stopped_by = cause,
        .connections = kl_quota_listener_count(listener->quota),
        .backlog = listener->is_listening ? kl_socket_backlog(listener->fd) : 0,
        .max_connections = rules->limits.max_connections,
        .max_creation_rate = rules->limits.max_rate,
        .max_idle_ms = rules->idle_ms,
        .blocked_seconds = (double)blocked_ms / 1000,
        .certificate_expiry_ms =
            rules->security.tls ? kl_tls_context_expiry_ms(rules->security.tls) : -1,
    };
}

void kl_socket_server_summarise(struct kl_socket_server *net, struct kl_arena *arena,
                                struct kl_socket_server_status *status)
{
    pthread_mutex_lock(&net->mutex);
    const struct kl_socket_policy *policy = net->policy;
    *status = (struct kl_socket_server_status){
        .connections = kl_conn_quota_total(net->quota),
        .max_connections = policy->limits.max_connections,
        .is_max_derived = policy->is_max_derived,
        .max_connections_per_ip = policy->max_per_ip,
        .max_creation_rate = policy->limits.max_rate,
        .buffered_bytes = net->budget.used_bytes + net->budget.pass_bytes,
        .max_buffered_bytes = net->budget.limit_bytes,
        .listeners.items =
            KL_ARENA_ARRAY(arena, struct kl_listener_status, policy->listeners.count),
    };
    KL_EACH(rules, policy->listeners) {
        status->listeners.items[status->listeners.count++] = summarise_listener(net, rules, arena);
    }
    pthread_mutex_unlock(&net->mutex);
}

/* What is counted of one connection. A processor only copies; the caller's thread counts. */
struct sighting {
    size_t listener;
    char host[KL_IP_TEXT_SIZE];
    struct kl_note client_id;
    struct kl_note software;
};

struct census {
    const struct kl_socket_server_status *status;
    struct kl_processor *processor;
    KL_VEC(struct sighting) sightings;
};

static void sight_lane(struct census *census, struct kl_processor_listener *lane, size_t listener)
{
    KL_LIST_EACH(link, &lane->conns) {
        const struct kl_conn *conn = kl_conn_of(link);
        struct sighting sighting = { listener, .client_id = conn->client_id,
                                     .software = conn->software };
        memcpy(sighting.host, conn->peer.host, sizeof(sighting.host));
        KL_VEC_PUSH(&census->sightings, sighting);
    }
}

static void sight_connections(void *arg)
{
    struct census *census = arg;
    KL_LIST_EACH(link, &census->processor->lanes) {
        struct kl_processor_listener *lane = kl_lane_of(link);
        for (size_t i = 0; i < census->status->listeners.count; i++) {
            if (lane->rules != &census->processor->policy->local &&
                strcmp(census->status->listeners.items[i].name, lane->rules->listener->name) == 0) {
                sight_lane(census, lane, i);
            }
        }
    }
}

static struct kl_str host_of(const struct sighting *sighting)
{
    return kl_str_from(sighting->host);
}

static struct kl_str client_id_of(const struct sighting *sighting)
{
    return (struct kl_str){ sighting->client_id.text, sighting->client_id.size };
}

static struct kl_str software_of(const struct sighting *sighting)
{
    return (struct kl_str){ sighting->software.text, sighting->software.size };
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

static struct kl_socket_server_top find_top(const struct census *census, size_t listener,
                                            struct kl_str (*name_of)(const struct sighting *),
                                            struct kl_arena *arena)
{
    struct kl_socket_server_count *tallies =
        KL_NEW_ARRAY(struct kl_socket_server_count, census->sightings.count + 1);
    struct kl_map by_name = { 0 };
    KL_EACH(sighting, census->sightings) {
        const struct kl_str name = name_of(sighting);
        if (sighting->listener != listener || name.size == 0) {
            continue;
        }
        struct kl_socket_server_count *tally = kl_map_get(&by_name, kl_str_bytes(name));
        if (!tally) {
            tally = &tallies[by_name.count];
            tally->name = name;
            kl_map_put(&by_name, kl_str_bytes(name), tally);
        }
        tally->connections++;
    }
    qsort(tallies, by_name.count, sizeof(*tallies), by_connections);
    struct kl_socket_server_top top = { KL_ARENA_ARRAY(arena, struct kl_socket_server_count,
                                                       KL_SOCKET_SERVER_TOP_COUNT),
                                        KL_MIN(by_name.count, KL_SOCKET_SERVER_TOP_COUNT) };
    for (size_t i = 0; i < top.count; i++) {
        top.items[i] = (struct kl_socket_server_count){ kl_arena_str(arena, tallies[i].name),
                                                        tallies[i].connections };
    }
    kl_map_fini(&by_name);
    free(tallies);
    return top;
}

void kl_socket_server_describe(struct kl_socket_server *net, struct kl_arena *arena,
                               struct kl_socket_server_status *status)
{
    kl_socket_server_summarise(net, arena, status);
    if (!kl_socket_server_begin_errand(net)) {
        return;
    }
    pthread_mutex_lock(&net->mutex);
    const size_t processor_count = net->processor_count;
    pthread_mutex_unlock(&net->mutex);
    struct census census = { .status = status };
    for (size_t i = 0; i < processor_count; i++) {
        census.processor = net->processors[i];
        kl_loop_call_and_wait(census.processor->loop, sight_connections, &census);
    }
    kl_socket_server_end_errand(net);

    for (size_t i = 0; i < status->listeners.count; i++) {
        struct kl_listener_status *listener = &status->listeners.items[i];
        listener->addresses = find_top(&census, i, host_of, arena);
        listener->client_ids = find_top(&census, i, client_id_of, arena);
        listener->software = find_top(&census, i, software_of, arena);
    }
    KL_VEC_FINI(&census.sightings);
}
