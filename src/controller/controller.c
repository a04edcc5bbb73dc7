/* Runs the controller's state machine in a node: supplies its clock and timer, and probes the
 * listeners of brokers whose heartbeats are overdue. */
#include "klamm/controller/controller.h"

#include "klamm/base/clock.h"
#include "klamm/base/map.h"
#include "klamm/base/random.h"
#include "klamm/config/config.h"
#include "klamm/net/call.h"
#include "klamm/net/probe.h"
#include "klamm/quorum/quorum.h"

#define PROBE_TIMEOUT_MS 1000

/* Crash detection for one broker. It exists only while the broker has a heartbeat connection open
 * or is being probed. */
struct broker_watch {
    struct kl_controller *controller;
    int32_t broker_id;
    struct kl_conn_watch connection;
    bool is_connected;
    struct kl_probe *probe;
    int64_t probed_epoch;
};

struct kl_controller {
    struct kl_controller_options options;
    struct kl_controller_core *core; /* NULL unless started. */
    struct kl_timer timer;
    struct kl_map broker_watches;
};

static struct broker_watch *broker_watch_of(struct kl_controller *controller, int32_t broker_id)
{
    struct broker_watch *watch = kl_map_get(&controller->broker_watches, KL_BYTES_OF(broker_id));
    if (!watch) {
        watch = KL_NEW(struct broker_watch);
        watch->controller = controller;
        watch->broker_id = broker_id;
        kl_map_put(&controller->broker_watches, KL_BYTES_OF(watch->broker_id), watch);
    }
    return watch;
}

static void free_if_unused(struct broker_watch *watch)
{
    if (!watch->is_connected && !watch->probe) {
        kl_map_remove(&watch->controller->broker_watches, KL_BYTES_OF(watch->broker_id));
        free(watch);
    }
}

static void on_connection_closed(struct kl_conn_watch *connection)
{
    struct broker_watch *watch = KL_CONTAINER_OF(connection, struct broker_watch, connection);
    watch->is_connected = false;
    free_if_unused(watch);
}

void kl_controller_watch_broker(struct kl_controller *controller, int32_t broker_id,
                                struct kl_call *call)
{
    KL_ASSERT_OWNER(controller->options.loop);
    if (controller->core) {
        struct broker_watch *watch = broker_watch_of(controller, broker_id);
        watch->connection.on_closed = on_connection_closed;
        watch->is_connected = kl_call_watch_connection(call, &watch->connection);
        free_if_unused(watch);
    }
}

static void on_probed(void *arg, enum kl_probe_result result)
{
    struct broker_watch *watch = arg;
    watch->probe = NULL;
    if (result == KL_PROBE_REFUSED && !watch->is_connected) {
        kl_controller_core_on_connection_refused(watch->controller->core, watch->broker_id,
                                                 watch->probed_epoch);
    }
    free_if_unused(watch);
}

/* Prefers the inter-broker listener, because this node is most likely to have a route to it. */
static const struct kl_node_endpoint *endpoint_to_probe(const struct kl_controller *controller,
                                                        const struct kl_node_image *broker)
{
    const struct kl_listener_config *listener =
        kl_config_node(controller->options.config)->inter_broker_listener;
    const struct kl_node_endpoint *endpoint =
        listener ? kl_node_image_endpoint(broker, kl_str_from(listener->name)) : NULL;
    return endpoint || broker->endpoints.count == 0 ? endpoint : &broker->endpoints.items[0];
}

static void on_overdue(void *arg, const struct kl_node_image *broker)
{
    struct kl_controller *controller = arg;
    const struct kl_node_endpoint *endpoint = endpoint_to_probe(controller, broker);
    if (!endpoint) {
        return;
    }
    struct broker_watch *watch = broker_watch_of(controller, broker->id);
    if (!watch->is_connected && !watch->probe) {
        watch->probed_epoch = broker->epoch;
        watch->probe =
            kl_probe_start(controller->options.loop, controller->options.executors,
                           endpoint->host.data, endpoint->port, PROBE_TIMEOUT_MS, on_probed, watch);
    }
}

/* Reads the monotonic clock, because the loop's cached time does not advance during a long
 * iteration. */
static int64_t now_ms(void *arg)
{
    (void)arg;
    return kl_monotonic_ms();
}

static int64_t wall_ms(void *arg)
{
    (void)arg;
    return kl_wall_ms();
}

static void wake_at(void *arg, int64_t at_ms)
{
    struct kl_controller *controller = arg;
    if (at_ms == INT64_MAX) {
        kl_timer_stop(&controller->timer);
    } else {
        kl_timer_start_at(&controller->timer, at_ms);
    }
}

static void on_timer(struct kl_timer *timer)
{
    kl_controller_core_run(KL_CONTAINER_OF(timer, struct kl_controller, timer)->core);
}

static int64_t previous_controller_silence_ms(void *arg, int32_t node_id)
{
    return kl_quorum_leader_silence_ms(((struct kl_controller *)arg)->options.quorum, node_id);
}

static const char *cluster_id(void *arg)
{
    return kl_quorum_cluster_id(((struct kl_controller *)arg)->options.quorum);
}

static void on_bootstrap(void *arg, struct kl_operation *op)
{
    const struct kl_controller_options *options = &((struct kl_controller *)arg)->options;
    if (options->on_bootstrap) {
        options->on_bootstrap(options->arg, op);
    }
}

static void submit_job(void *arg, struct kl_job *job)
{
    const struct kl_controller_options *options = &((struct kl_controller *)arg)->options;
    kl_executors_submit(options->executors, KL_WORK_PLANNING, job, options->loop);
}

struct kl_controller *kl_controller_new(const struct kl_controller_options *options)
{
    struct kl_controller *controller = KL_NEW(struct kl_controller);
    controller->options = *options;
    kl_config_retain(options->config);
    kl_timer_init(&controller->timer, options->loop, on_timer);
    return controller;
}

void kl_controller_start(struct kl_controller *controller)
{
    KL_ASSERT_OWNER(controller->options.loop);
    const struct kl_node_config *node = kl_config_node(controller->options.config);
    const struct kl_controller_host host = {
        .now_ms = now_ms,
        .wall_ms = wall_ms,
        .wake_at = wake_at,
        .on_overdue = on_overdue,
        .previous_controller_silence_ms = previous_controller_silence_ms,
        .is_sole_voter_and_broker = node->is_sole_voter && node->is_broker,
        .cluster_id = cluster_id,
        .on_bootstrap = on_bootstrap,
        .submit_job = submit_job,
        .arg = controller,
    };
    controller->core = kl_controller_core_new(controller->options.config,
                                              kl_quorum_raft_client(controller->options.quorum),
                                              &host, kl_random_u64());
}

void kl_controller_stop(struct kl_controller *controller)
{
    KL_ASSERT_OWNER(controller->options.loop);
    struct kl_controller_core *core = controller->core;
    controller->core = NULL;
    if (core) {
        kl_controller_core_free(core);
    }
    kl_timer_stop(&controller->timer);
    KL_MAP_EACH(struct broker_watch, watch, &controller->broker_watches) {
        kl_conn_watch_cancel(&watch->connection);
        if (watch->probe) {
            kl_probe_cancel(watch->probe);
        }
        free(watch);
    }
    kl_map_fini(&controller->broker_watches);
}

void kl_controller_free(struct kl_controller *controller)
{
    if (controller) {
        KL_ASSERT(!controller->core);
        kl_config_release(controller->options.config);
        free(controller);
    }
}

static void fail_not_controller(void *arg)
{
    struct kl_controller_call *call = arg;
    call->on_done(call, kl_decision_refusal(call->decision, call->request,
                                            kl_api_error_of(KL_WIRE_NOT_CONTROLLER), call->arena));
}

void kl_controller_submit(struct kl_controller *controller, struct kl_controller_call *call)
{
    KL_ASSERT_OWNER(controller->options.loop);
    if (controller->core) {
        kl_controller_core_submit(controller->core, call);
    } else {
        kl_loop_call(controller->options.loop, fail_not_controller, call);
    }
}
