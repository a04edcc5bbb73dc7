#include "klamm/net/socket_server.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "accept/acceptor.h"
#include "connection/processor.h"
#include "klamm/base/alloc.h"
#include "klamm/config/budget.h"
#include "klamm/config/config.h"

const char *kl_socket_server_role_name(enum kl_socket_server_role role)
{
    return role == KL_SOCKET_SERVER_BROKER ? "broker" : "controller";
}

bool kl_socket_server_begin_errand(struct kl_socket_server *net)
{
    pthread_mutex_lock(&net->mutex);
    const bool may_begin = !net->is_stopping;
    net->errands += may_begin;
    pthread_mutex_unlock(&net->mutex);
    return may_begin;
}

void kl_socket_server_end_errand(struct kl_socket_server *net)
{
    pthread_mutex_lock(&net->mutex);
    if (--net->errands == 0) {
        pthread_cond_broadcast(&net->settled);
    }
    pthread_mutex_unlock(&net->mutex);
}

/* The mutex is held, or the server is not shared yet. */
static void take_loops(struct kl_socket_server *net, struct kl_loop *const *loops, size_t count)
{
    KL_ASSERT(count > 0 && count <= KL_MAX_LOOPS);
    for (size_t i = 0; i < count; i++) {
        if (i == net->processor_count) {
            net->processors[net->processor_count++] = kl_processor_new(net, loops[i], net->policy);
        }
        KL_ASSERT(net->processors[i]->loop == loops[i]);
    }
    net->taking_count = count;
}

enum kl_status kl_socket_server_new(const struct kl_socket_server_options *options,
                                    struct kl_socket_server **net, struct kl_error *error)
{
    const struct kl_config *config = options->config;
    struct kl_socket_policy *policy = NULL;
    const struct kl_policy_request request = { options, options->config, .is_strict = true };
    enum kl_status status = kl_policy_new(&request, &policy, error);
    if (status != KL_OK) {
        return status;
    }
    KL_EACH(rules, policy->listeners) {
        status = kl_listener_bind(rules->listener, error);
        if (status != KL_OK) {
            kl_policy_release(policy);
            return status;
        }
    }
    kl_policy_advise(policy, options, config);
    /* sendfile has no way to ask for EPIPE instead. */
    (void)signal(SIGPIPE, SIG_IGN);

    struct kl_socket_server *created = KL_NEW(struct kl_socket_server);
    created->options = *options;
    created->options.config = NULL;
    created->options.loops = NULL;
    created->home = options->loops[0];
    created->policy = policy;
    created->quota = kl_conn_quota_new((struct kl_rate_windows){
        .count = kl_config_int(config, KL_SET_QUOTA_WINDOW_NUM),
        .size_ms = kl_config_long(config, KL_SET_QUOTA_WINDOW_SIZE_SECONDS) * 1000,
    });
    pthread_mutex_init(&created->mutex, NULL);
    pthread_cond_init(&created->settled, NULL);
    kl_budget_init(&created->budget, kl_config_budget_bytes(config));
    kl_acceptor_init(created);
    kl_socket_server_load_quota(created);
    take_loops(created, options->loops, options->loop_count);
    created->collector = kl_meters_collect(created);
    *net = created;
    return KL_OK;
}

int kl_socket_server_port(struct kl_socket_server *net, const char *listener)
{
    int port = -1;
    pthread_mutex_lock(&net->mutex);
    KL_EACH(rules, net->policy->listeners) {
        if (kl_str_is_nocase(kl_str_from(rules->listener->name), listener)) {
            port = rules->listener->port;
        }
    }
    pthread_mutex_unlock(&net->mutex);
    return port;
}

static void on_start(void *arg)
{
    kl_acceptor_run(arg);
}

enum kl_status kl_socket_server_start(struct kl_socket_server *net, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    pthread_mutex_lock(&net->mutex);
    net->is_held_back = net->is_applying;
    KL_EACH(rules, net->policy->listeners) {
        if (status == KL_OK && rules->listener->fd >= 0 && !rules->listener->is_listening) {
            status = kl_acceptor_listen(net, rules, error);
        }
    }
    net->is_started = status == KL_OK;
    pthread_mutex_unlock(&net->mutex);
    if (status == KL_OK) {
        kl_loop_call(net->home, on_start, net);
    }
    return status;
}

struct local_link {
    struct kl_socket_server *net;
    int fd;
};

static void on_local_link(void *arg)
{
    struct local_link *link = arg;
    struct kl_socket_server *net = link->net;
    struct kl_arrival arrival = { .fd = link->fd, .listener = net->policy->local.listener };
    free(link);
    if (net->processors[0]->is_draining) {
        close(arrival.fd);
    } else {
        kl_ip_parse(KL_STR("127.0.0.1"), &arrival.ip);
        kl_processor_give(net->processors[0], &arrival);
    }
    kl_socket_server_end_errand(net);
}

enum kl_status kl_socket_server_connect_local(struct kl_socket_server *net, int *fd,
                                              struct kl_error *error)
{
    if (!kl_socket_server_begin_errand(net)) {
        return kl_fail(error, KL_CLOSED, "this node's %s is stopping",
                       kl_socket_server_role_name(net->options.role));
    }
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
        const enum kl_status status = kl_fail_errno(error, errno, "cannot make an in-process link");
        kl_socket_server_end_errand(net);
        return status;
    }
    struct local_link *link = KL_NEW(struct local_link);
    *link = (struct local_link){ net, pair[0] };
    kl_loop_call(net->home, on_local_link, link);
    *fd = pair[1];
    return KL_OK;
}

struct loop_change {
    struct kl_socket_server *net;
    size_t count;
    struct kl_loop *loops[KL_MAX_LOOPS];
};

static void on_loop_change(void *arg)
{
    struct loop_change *change = arg;
    struct kl_socket_server *net = change->net;
    pthread_mutex_lock(&net->mutex);
    if (!net->is_stopping) {
        take_loops(net, change->loops, change->count);
    }
    pthread_mutex_unlock(&net->mutex);
    free(change);
}

void kl_socket_server_set_loops(struct kl_socket_server *net, struct kl_loop *const *loops,
                                size_t count)
{
    KL_ASSERT(count <= KL_MAX_LOOPS);
    struct loop_change *change = KL_NEW(struct loop_change);
    change->net = net;
    for (; change->count < count; change->count++) {
        change->loops[change->count] = loops[change->count];
    }
    kl_loop_call(net->home, on_loop_change, change);
}

static void on_stop_accepting(void *arg)
{
    kl_acceptor_stop(arg);
}

void kl_socket_server_stop_accepting(struct kl_socket_server *net)
{
    kl_loop_call(net->home, on_stop_accepting, net);
}

void kl_socket_server_stop(struct kl_socket_server *net, int64_t drain_ms)
{
    pthread_mutex_lock(&net->mutex);
    const size_t count = net->is_stopping ? 0 : net->processor_count;
    net->is_stopping = true;
    net->errands += count;
    pthread_mutex_unlock(&net->mutex);

    /* Once this returns, every connection that will ever arrive is ahead of the drain. */
    kl_loop_call_and_wait(net->home, on_stop_accepting, net);
    for (size_t i = 0; i < count; i++) {
        kl_processor_drain(net->processors[i], drain_ms);
    }
    pthread_mutex_lock(&net->mutex);
    while (net->errands > 0) {
        pthread_cond_wait(&net->settled, &net->mutex);
    }
    pthread_mutex_unlock(&net->mutex);
}

void kl_socket_server_free(struct kl_socket_server *net)
{
    if (!net) {
        return;
    }
    kl_collector_free(net->collector);
    for (size_t i = 0; i < net->processor_count; i++) {
        kl_processor_free(net->processors[i]);
    }
    KL_EACH(rules, net->policy->listeners) {
        kl_quota_listener_retire(rules->listener->quota);
    }
    kl_conn_quota_free(net->quota);
    kl_policy_release(net->policy);
    kl_config_release(net->next_config);
    kl_budget_fini(&net->budget);
    pthread_cond_destroy(&net->settled);
    pthread_mutex_destroy(&net->mutex);
    free(net);
}
