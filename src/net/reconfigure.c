/* Changes of settings on a running server. A worker turns the settings into a policy, since that
 * may block, and the home loop puts it in force. Changes that arrive meanwhile collapse into the
 * newest. */

#include "accept/acceptor.h"
#include "client/credentials.h"
#include "connection/processor.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"

struct change {
    struct kl_job job;
    struct kl_socket_server *net;
    struct kl_socket_policy *policy;
};

static struct kl_socket_policy *acquire_policy(struct kl_socket_server *net)
{
    pthread_mutex_lock(&net->mutex);
    struct kl_socket_policy *policy = kl_policy_retain(net->policy);
    pthread_mutex_unlock(&net->mutex);
    return policy;
}

void kl_socket_server_load_quota(struct kl_socket_server *net)
{
    const struct kl_socket_policy *policy = net->policy;
    kl_conn_quota_set_broker(net->quota, policy->limits);
    kl_conn_quota_set_ip_counts(net->quota, (struct kl_ip_limits){ policy->max_per_ip,
                                                                   policy->ip_overrides.items,
                                                                   policy->ip_overrides.count });
    KL_EACH(rules, policy->listeners) {
        struct kl_listener *listener = rules->listener;
        listener->quota = listener->quota ? listener->quota : kl_quota_listener_new();
        kl_conn_quota_set_listener(net->quota, listener->quota, rules->limits, rules->is_protected);
    }
}

/* The mutex is held. A listener that fails is tried again at the next change. */
static void open_listener(struct kl_socket_server *net, const struct kl_listener_policy *rules)
{
    struct kl_listener *listener = rules->listener;
    if (listener->is_listening) {
        kl_socket_set_keepalive(listener->fd, rules->socket.keepalive);
        return;
    }
    struct kl_error error;
    enum kl_status status = listener->fd < 0 ? kl_listener_bind(listener, &error) : KL_OK;
    if (status == KL_OK && net->is_started) {
        status = kl_acceptor_listen(net, rules, &error);
    }
    if (status != KL_OK) {
        kl_listener_unbind(listener);
        KL_ERROR(NET, "%s", error.message);
    }
}

/* Consumes policy. Listeners are closed before any is opened, so a port can change hands. */
static void install(struct kl_socket_server *net, struct kl_socket_policy *policy)
{
    struct kl_socket_policy *previous = net->policy;
    pthread_mutex_lock(&net->mutex);
    net->policy = policy;
    KL_EACH(rules, previous->listeners) {
        if (!kl_policy_find(policy, rules->listener)) {
            KL_INFO(NET, "listener %s is removed", rules->listener->name);
            kl_acceptor_unlisten(rules->listener);
            kl_quota_listener_retire(rules->listener->quota);
        }
    }
    kl_socket_server_load_quota(net);
    KL_EACH(rules, policy->listeners) {
        open_listener(net, rules);
    }
    pthread_mutex_unlock(&net->mutex);
    for (size_t i = 0; i < net->processor_count; i++) {
        kl_processor_send_policy(net->processors[i], policy);
    }
    kl_policy_release(previous);
}

static void prepare(struct kl_job *job)
{
    struct change *change = KL_CONTAINER_OF(job, struct change, job);
    struct kl_socket_server *net = change->net;
    pthread_mutex_lock(&net->mutex);
    struct kl_config *config = net->next_config;
    const bool is_reload = net->must_reload;
    net->next_config = NULL;
    net->must_reload = false;
    pthread_mutex_unlock(&net->mutex);

    struct kl_socket_policy *previous = acquire_policy(net);
    const struct kl_policy_request request = { &net->options, config, previous,
                                               .is_reload = is_reload };
    const enum kl_status status = kl_policy_new(&request, &change->policy, NULL);
    KL_ASSERT(status == KL_OK);
    kl_policy_release(previous);
    kl_config_release(config);
}

static void on_prepared(struct kl_job *job)
{
    struct change *change = KL_CONTAINER_OF(job, struct change, job);
    struct kl_socket_server *net = change->net;
    if (net->is_unbound) {
        kl_policy_release(change->policy);
    } else {
        install(net, change->policy);
    }
    pthread_mutex_lock(&net->mutex);
    const bool has_another = net->next_config && !net->is_stopping;
    net->is_applying = has_another;
    net->is_held_back = net->is_held_back && has_another;
    pthread_mutex_unlock(&net->mutex);
    kl_acceptor_run(net);
    if (has_another) {
        kl_workers_submit(net->options.workers, job, net->home);
    } else {
        free(change);
        kl_socket_server_end_errand(net);
    }
}

static void request_change(struct kl_socket_server *net, struct kl_config *config, bool is_reload)
{
    pthread_mutex_lock(&net->mutex);
    struct kl_config *superseded = net->next_config;
    net->next_config = kl_config_retain(config);
    net->must_reload = net->must_reload || is_reload;
    const bool must_begin = !net->is_applying && !net->is_stopping;
    if (must_begin) {
        net->is_applying = true;
        net->errands++;
    }
    pthread_mutex_unlock(&net->mutex);
    kl_config_release(superseded);
    if (must_begin) {
        struct change *change = KL_NEW(struct change);
        *change = (struct change){ .job = { .work = prepare, .done = on_prepared }, .net = net };
        kl_workers_submit(net->options.workers, &change->job, net->home);
    }
}

void kl_socket_server_apply(struct kl_socket_server *net, struct kl_config *config)
{
    request_change(net, config, false);
}

void kl_socket_server_reload(struct kl_socket_server *net, struct kl_config *config)
{
    kl_credentials_expire_all();
    request_change(net, config, true);
}

static bool frees_port(const struct kl_socket_policy *current, const struct kl_socket_policy *next,
                       uint16_t port)
{
    KL_EACH(rules, current->listeners) {
        if (rules->listener->configured_port == port && !kl_policy_find(next, rules->listener)) {
            return true;
        }
    }
    return false;
}

enum kl_status kl_socket_server_check(struct kl_socket_server *net, struct kl_config *config,
                                      bool is_reload, struct kl_error *error)
{
    struct kl_socket_policy *current = acquire_policy(net);
    struct kl_socket_policy *next = NULL;
    const struct kl_policy_request request = { &net->options, config, current, .is_strict = true,
                                               .is_reload = is_reload };
    enum kl_status status = kl_policy_new(&request, &next, error);
    if (status == KL_OK) {
        KL_EACH(rules, next->listeners) {
            if (status == KL_OK && !kl_policy_find(current, rules->listener) &&
                !frees_port(current, next, rules->listener->configured_port)) {
                status = kl_listener_bind(rules->listener, error);
            }
        }
        kl_policy_release(next);
    }
    kl_policy_release(current);
    return status;
}

void kl_socket_server_apply_image(struct kl_socket_server *net, const struct kl_image *image)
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
    pthread_mutex_lock(&net->mutex);
    kl_conn_quota_set_ip_rates(net->quota,
                               (struct kl_ip_limits){ fallback, named.items, named.count });
    pthread_mutex_unlock(&net->mutex);
    KL_VEC_FINI(&named);
}
