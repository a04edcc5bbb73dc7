/* Applies configuration changes to a running socket server. A worker builds the new policy,
 * since that may block, and the acceptor loop installs it. Of the changes that arrive in the
 * meantime, only the newest is applied. */

#include "accept/acceptor.h"
#include "client/credentials.h"
#include "connection/processor.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"

struct change {
    struct kl_job job;
    struct kl_socket_server *server;
    struct kl_socket_policy *policy;
};

static struct kl_socket_policy *acquire_policy(struct kl_socket_server *server)
{
    pthread_mutex_lock(&server->mutex);
    struct kl_socket_policy *policy = kl_policy_retain(server->policy);
    pthread_mutex_unlock(&server->mutex);
    return policy;
}

void kl_socket_server_load_quota(struct kl_socket_server *server)
{
    const struct kl_socket_policy *policy = server->policy;
    kl_conn_quota_set_broker(server->quota, policy->limits);
    kl_conn_quota_set_ip_counts(server->quota, (struct kl_ip_limits){ policy->max_per_ip,
                                                                      policy->ip_overrides.items,
                                                                      policy->ip_overrides.count });
    KL_EACH(listener_policy, policy->listeners) {
        struct kl_listener *listener = listener_policy->listener;
        listener->quota = listener->quota ? listener->quota : kl_quota_listener_new();
        kl_conn_quota_set_listener(server->quota, listener->quota, listener_policy->limits,
                                   listener_policy->is_protected);
    }
}

/* Binds the listener and listens, as far as needed. A failure is logged, and retried at the next
 * configuration change. The caller holds the server's mutex. */
static void open_listener(struct kl_socket_server *server,
                          const struct kl_listener_policy *listener_policy)
{
    struct kl_listener *listener = listener_policy->listener;
    if (listener->is_listening) {
        kl_socket_set_keepalive(listener->fd, listener_policy->socket.keepalive);
        return;
    }
    struct kl_error error;
    enum kl_status status = listener->fd < 0 ? kl_listener_bind(listener, &error) : KL_OK;
    if (status == KL_OK && server->is_started) {
        status = kl_acceptor_listen(server, listener_policy, &error);
    }
    if (status != KL_OK) {
        kl_listener_unbind(listener);
        KL_ERROR(NET, "%s", error.message);
    }
}

/* Puts policy in force, and consumes it. Removed listeners are closed before new ones are
 * opened, so a port can move from one listener to another. */
static void install(struct kl_socket_server *server, struct kl_socket_policy *policy)
{
    struct kl_socket_policy *previous = server->policy;
    pthread_mutex_lock(&server->mutex);
    server->policy = policy;
    KL_EACH(listener_policy, previous->listeners) {
        if (!kl_policy_find(policy, listener_policy->listener)) {
            KL_INFO(NET, "listener %s is removed", listener_policy->listener->name);
            kl_acceptor_unlisten(listener_policy->listener);
            kl_quota_listener_retire(listener_policy->listener->quota);
        }
    }
    kl_socket_server_load_quota(server);
    KL_EACH(listener_policy, policy->listeners) {
        open_listener(server, listener_policy);
    }
    pthread_mutex_unlock(&server->mutex);
    for (size_t i = 0; i < server->processor_count; i++) {
        kl_processor_send_policy(server->processors[i], policy);
    }
    kl_policy_release(previous);
}

static void prepare(struct kl_job *job)
{
    struct change *change = KL_CONTAINER_OF(job, struct change, job);
    struct kl_socket_server *server = change->server;
    pthread_mutex_lock(&server->mutex);
    struct kl_config *config = server->next_config;
    const bool is_reload = server->must_reload;
    server->next_config = NULL;
    server->must_reload = false;
    pthread_mutex_unlock(&server->mutex);

    struct kl_socket_policy *previous = acquire_policy(server);
    const struct kl_policy_request request = { &server->options, config, previous,
                                               .is_reload = is_reload };
    const enum kl_status status = kl_policy_new(&request, &change->policy, NULL);
    KL_ASSERT(status == KL_OK);
    kl_policy_release(previous);
    kl_config_release(config);
}

static void on_prepared(struct kl_job *job)
{
    struct change *change = KL_CONTAINER_OF(job, struct change, job);
    struct kl_socket_server *server = change->server;
    if (server->is_unbound) {
        kl_policy_release(change->policy);
    } else {
        install(server, change->policy);
    }
    pthread_mutex_lock(&server->mutex);
    const bool has_another = server->next_config && !server->is_stopping;
    server->is_applying = has_another;
    server->awaits_initial_config = server->awaits_initial_config && has_another;
    pthread_mutex_unlock(&server->mutex);
    kl_acceptor_run(server);
    if (has_another) {
        kl_executors_submit(server->options.executors, KL_WORK_SETTINGS, job,
                            server->acceptor_loop);
    } else {
        free(change);
        kl_socket_server_end_operation(server);
    }
}

static void request_change(struct kl_socket_server *server, struct kl_config *config,
                           bool is_reload)
{
    pthread_mutex_lock(&server->mutex);
    struct kl_config *superseded = server->next_config;
    server->next_config = kl_config_retain(config);
    server->must_reload = server->must_reload || is_reload;
    const bool must_begin = !server->is_applying && !server->is_stopping;
    if (must_begin) {
        server->is_applying = true;
        server->pending_operations++;
    }
    pthread_mutex_unlock(&server->mutex);
    kl_config_release(superseded);
    if (must_begin) {
        struct change *change = KL_NEW(struct change);
        *change =
            (struct change){ .job = { .work = prepare, .done = on_prepared }, .server = server };
        kl_executors_submit(server->options.executors, KL_WORK_SETTINGS, &change->job,
                            server->acceptor_loop);
    }
}

void kl_socket_server_apply(struct kl_socket_server *server, struct kl_config *config)
{
    request_change(server, config, false);
}

void kl_socket_server_reload(struct kl_socket_server *server, struct kl_config *config)
{
    kl_credentials_expire_all();
    request_change(server, config, true);
}

static bool frees_port(const struct kl_socket_policy *current, const struct kl_socket_policy *next,
                       uint16_t port)
{
    KL_EACH(listener_policy, current->listeners) {
        if (listener_policy->listener->configured_port == port &&
            !kl_policy_find(next, listener_policy->listener)) {
            return true;
        }
    }
    return false;
}

enum kl_status kl_socket_server_check(struct kl_socket_server *server, struct kl_config *config,
                                      bool is_reload, struct kl_error *error)
{
    struct kl_socket_policy *current = acquire_policy(server);
    struct kl_socket_policy *next = NULL;
    const struct kl_policy_request request = { &server->options, config, current, .is_strict = true,
                                               .is_reload = is_reload };
    enum kl_status status = kl_policy_new(&request, &next, error);
    if (status == KL_OK) {
        KL_EACH(listener_policy, next->listeners) {
            if (status == KL_OK && !kl_policy_find(current, listener_policy->listener) &&
                !frees_port(current, next, listener_policy->listener->configured_port)) {
                status = kl_listener_bind(listener_policy->listener, error);
            }
        }
        kl_policy_release(next);
    }
    kl_policy_release(current);
    return status;
}

void kl_socket_server_apply_image(struct kl_socket_server *server, const struct kl_image *image)
{
    KL_VEC(struct kl_ip_limit) named = { 0 };
    int32_t fallback = KL_CONN_UNLIMITED;
    KL_TREE_EACH(struct kl_quota_image, quota, &image->quotas) {
        const struct kl_str name = quota->entity.parts[KL_QUOTA_IP].name;
        double rate = 0;
        if (!quota->entity.parts[KL_QUOTA_IP].present ||
            !kl_quota_image_get(quota, KL_STR("connection_creation_rate"), &rate)) {
            continue;
        }
        struct kl_ip_limit limit = { .limit =
                                         rate < INT32_MAX ? (int32_t)KL_MAX(rate, 0) : INT32_MAX };
        if (!name.data) {
            fallback = limit.limit;
        } else if (kl_ip_range_parse(name, &limit.range)) {
            KL_VEC_PUSH(&named, limit);
        } else {
            KL_LOG_LIMITED(NET, WARN, "the quota for '%.*s' has no effect: it is not an address",
                           KL_STR_ARG(name));
        }
    }
    pthread_mutex_lock(&server->mutex);
    kl_conn_quota_set_ip_rates(server->quota,
                               (struct kl_ip_limits){ fallback, named.items, named.count });
    pthread_mutex_unlock(&server->mutex);
    KL_VEC_FINI(&named);
}
