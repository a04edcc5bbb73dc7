/* Creates, starts, stops and frees a socket server, and opens its in-process links. */
#include "klamm/net/socket_server.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "accept/acceptor.h"
#include "connection/loop_balancer.h"
#include "connection/processor.h"
#include "klamm/base/alloc.h"
#include "klamm/config/budget.h"
#include "klamm/config/config.h"

const char *kl_socket_server_role_name(enum kl_socket_server_role role)
{
    return role == KL_SOCKET_SERVER_BROKER ? "broker" : "controller";
}

bool kl_socket_server_begin_operation(struct kl_socket_server *server)
{
    pthread_mutex_lock(&server->mutex);
    const bool may_begin = !server->is_stopping;
    server->pending_operations += may_begin;
    pthread_mutex_unlock(&server->mutex);
    return may_begin;
}

void kl_socket_server_end_operation(struct kl_socket_server *server)
{
    pthread_mutex_lock(&server->mutex);
    if (--server->pending_operations == 0) {
        pthread_cond_broadcast(&server->operations_done);
    }
    pthread_mutex_unlock(&server->mutex);
}

/* Creates a processor for each loop that has none. The caller holds the mutex, unless no other
 * thread has the server yet. */
static void set_processor_loops(struct kl_socket_server *server, struct kl_loop *const *loops,
                                size_t count)
{
    KL_ASSERT(count > 0 && count <= KL_MAX_LOOPS);
    for (size_t i = 0; i < count; i++) {
        if (i == server->processor_count) {
            server->processors[server->processor_count++] =
                kl_processor_new(server, loops[i], server->policy);
        }
        KL_ASSERT(kl_processor_loop(server->processors[i]) == loops[i]);
    }
    server->active_processor_count = count;
}

enum kl_status kl_socket_server_new(const struct kl_socket_server_options *options,
                                    struct kl_socket_server **server, struct kl_error *error)
{
    const struct kl_config *config = options->config;
    struct kl_socket_policy *policy = NULL;
    const struct kl_policy_request request = { options, options->config, .is_strict = true };
    enum kl_status status = kl_policy_new(&request, &policy, error);
    if (status != KL_OK) {
        return status;
    }
    KL_EACH(listener_policy, policy->listeners) {
        status = kl_listener_bind(listener_policy->listener, error);
        if (status != KL_OK) {
            kl_policy_release(policy);
            return status;
        }
    }
    kl_policy_log_warnings(policy, options, config);
    /* sendfile has no MSG_NOSIGNAL, so a closed peer would otherwise raise SIGPIPE. */
    (void)signal(SIGPIPE, SIG_IGN);

    struct kl_socket_server *created = KL_NEW(struct kl_socket_server);
    created->options = *options;
    created->options.config = NULL;
    created->options.loops = NULL;
    created->acceptor_loop = options->loops[0];
    created->policy = policy;
    created->quota = kl_conn_quota_new((struct kl_rate_windows){
        .count = kl_config_int(config, KL_SET_QUOTA_WINDOW_NUM),
        .size_ms = kl_config_long(config, KL_SET_QUOTA_WINDOW_SIZE_SECONDS) * 1000,
    });
    pthread_mutex_init(&created->mutex, NULL);
    pthread_cond_init(&created->operations_done, NULL);
    kl_budget_init(&created->budget, kl_config_budget_bytes(config));
    created->acceptor = kl_acceptor_new(created);
    created->loop_balancer = kl_loop_balancer_new(created);
    kl_socket_server_load_quota(created);
    set_processor_loops(created, options->loops, options->loop_count);
    created->collector = kl_socket_server_collector_new(created);
    *server = created;
    return KL_OK;
}

int kl_socket_server_port(struct kl_socket_server *server, const char *listener)
{
    int port = -1;
    pthread_mutex_lock(&server->mutex);
    KL_EACH(listener_policy, server->policy->listeners) {
        if (kl_str_is_nocase(kl_str_from(listener_policy->listener->name), listener)) {
            port = listener_policy->listener->port;
        }
    }
    pthread_mutex_unlock(&server->mutex);
    return port;
}

static void on_start(void *arg)
{
    struct kl_socket_server *server = arg;
    kl_acceptor_run(server);
    if (!server->is_unbound) {
        kl_loop_balancer_start(server->loop_balancer);
    }
}

enum kl_status kl_socket_server_start(struct kl_socket_server *server, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    pthread_mutex_lock(&server->mutex);
    server->awaits_initial_config = server->is_applying;
    KL_EACH(listener_policy, server->policy->listeners) {
        if (status == KL_OK && listener_policy->listener->fd >= 0 &&
            !listener_policy->listener->is_listening) {
            status = kl_acceptor_listen(server, listener_policy, error);
        }
    }
    server->is_started = status == KL_OK;
    pthread_mutex_unlock(&server->mutex);
    if (status == KL_OK) {
        kl_loop_call(server->acceptor_loop, on_start, server);
    }
    return status;
}

struct local_link {
    struct kl_socket_server *server;
    int fd;
};

static void on_local_link(void *arg)
{
    struct local_link *link = arg;
    struct kl_socket_server *server = link->server;
    struct kl_accepted_socket accepted = { .fd = link->fd,
                                           .listener = server->policy->local.listener };
    free(link);
    if (kl_processor_is_draining(server->processors[0])) {
        close(accepted.fd);
    } else {
        kl_ip_parse(KL_STR("127.0.0.1"), &accepted.ip);
        kl_processor_assign(server->processors[0], &accepted);
    }
    kl_socket_server_end_operation(server);
}

enum kl_status kl_socket_server_connect_local(struct kl_socket_server *server, int *fd,
                                              struct kl_error *error)
{
    if (!kl_socket_server_begin_operation(server)) {
        return kl_fail(error, KL_CLOSED, "this node's %s is stopping",
                       kl_socket_server_role_name(server->options.role));
    }
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
        const enum kl_status status = kl_fail_errno(error, errno, "cannot make an in-process link");
        kl_socket_server_end_operation(server);
        return status;
    }
    struct local_link *link = KL_NEW(struct local_link);
    *link = (struct local_link){ server, pair[0] };
    kl_loop_call(server->acceptor_loop, on_local_link, link);
    *fd = pair[1];
    return KL_OK;
}

struct loop_change {
    struct kl_socket_server *server;
    size_t count;
    struct kl_loop *loops[KL_MAX_LOOPS];
};

static void on_loop_change(void *arg)
{
    struct loop_change *change = arg;
    struct kl_socket_server *server = change->server;
    pthread_mutex_lock(&server->mutex);
    if (!server->is_stopping) {
        set_processor_loops(server, change->loops, change->count);
    }
    pthread_mutex_unlock(&server->mutex);
    free(change);
}

void kl_socket_server_set_loops(struct kl_socket_server *server, struct kl_loop *const *loops,
                                size_t count)
{
    KL_ASSERT(count <= KL_MAX_LOOPS);
    struct loop_change *change = KL_NEW(struct loop_change);
    change->server = server;
    for (; change->count < count; change->count++) {
        change->loops[change->count] = loops[change->count];
    }
    kl_loop_call(server->acceptor_loop, on_loop_change, change);
}

static void on_stop_accepting(void *arg)
{
    struct kl_socket_server *server = arg;
    kl_acceptor_stop(server);
    kl_loop_balancer_stop(server->loop_balancer);
}

void kl_socket_server_stop_accepting(struct kl_socket_server *server)
{
    kl_loop_call(server->acceptor_loop, on_stop_accepting, server);
}

void kl_socket_server_stop(struct kl_socket_server *server, int64_t drain_ms)
{
    pthread_mutex_lock(&server->mutex);
    const size_t count = server->is_stopping ? 0 : server->processor_count;
    server->is_stopping = true;
    server->pending_operations += count;
    pthread_mutex_unlock(&server->mutex);

    /* After this call, every accepted socket has been posted to its processor, so no connection
     * can arrive after the drain request. */
    kl_loop_call_and_wait(server->acceptor_loop, on_stop_accepting, server);
    for (size_t i = 0; i < count; i++) {
        kl_processor_drain(server->processors[i], drain_ms);
    }
    pthread_mutex_lock(&server->mutex);
    while (server->pending_operations > 0) {
        pthread_cond_wait(&server->operations_done, &server->mutex);
    }
    pthread_mutex_unlock(&server->mutex);
}

void kl_socket_server_free(struct kl_socket_server *server)
{
    if (!server) {
        return;
    }
    kl_collector_free(server->collector);
    for (size_t i = 0; i < server->processor_count; i++) {
        kl_processor_free(server->processors[i]);
    }
    KL_EACH(listener_policy, server->policy->listeners) {
        kl_quota_listener_retire(listener_policy->listener->quota);
    }
    kl_loop_balancer_free(server->loop_balancer);
    kl_acceptor_free(server->acceptor);
    kl_conn_quota_free(server->quota);
    kl_policy_release(server->policy);
    kl_config_release(server->next_config);
    kl_budget_fini(&server->budget);
    pthread_cond_destroy(&server->operations_done);
    pthread_mutex_destroy(&server->mutex);
    free(server);
}
