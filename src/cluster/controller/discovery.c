/* Polls every configured controller for the quorum's leader, with one connection to each. */
#include "controller/discovery.h"

#include "klamm/base/vec.h"

#define ROUND_INTERVAL_MS 100

struct target {
    struct kl_discovery *discovery;
    const struct kl_voter_config *controller;
    struct kl_client *client;
    struct kl_log_fetch fetch;
    bool is_in_flight;
    bool is_down; /* The controller refused the last connection. */
};

struct kl_discovery {
    struct kl_cluster_context *context;
    KL_VEC(struct target) targets; /* One for each controller but this node. */
    struct kl_timer timer;
    bool polls_until_stopped;
    void (*fill_fetch)(void *arg, struct kl_log_fetch *fetch);
    void (*on_hint)(void *arg, const struct kl_controller_hint *hint);
    void *arg;
};

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct target *target = arg;
    struct kl_cluster_context *context = target->discovery->context;
    target->is_in_flight = false;
    target->is_down = reply->outcome == KL_REPLY_REFUSED;
    if (reply->outcome == KL_REPLY_OK && kl_log_fetch_result(reply->body)) {
        const struct kl_controller_hint hint = kl_log_fetch_hint(reply->body);
        target->discovery->on_hint(target->discovery->arg, &hint);
    }
    kl_cluster_context_end_work(context);
}

static void poll_target(struct target *target)
{
    struct kl_cluster_context *context = target->discovery->context;
    if (!target->client) {
        target->client =
            kl_cluster_context_connect_to(context, &target->controller->address, "discovery");
    }
    target->discovery->fill_fetch(target->discovery->arg, &target->fetch);
    const struct kl_client_request request = {
        .api = &kl_fetch_schema,
        .versions = KL_LOG_FETCH_VERSIONS,
        .body = &target->fetch.request,
        .timeout_ms = context->request_timeout_ms,
        .on_reply = on_reply,
        .arg = target,
    };
    target->is_in_flight = true;
    kl_cluster_context_begin_work(context);
    kl_client_send(target->client, &request);
}

static void on_round_due(struct kl_timer *timer)
{
    struct kl_discovery *discovery = KL_CONTAINER_OF(timer, struct kl_discovery, timer);
    KL_EACH(target, discovery->targets) {
        if (!target->is_in_flight) {
            poll_target(target);
        }
    }
    kl_timer_start(timer, ROUND_INTERVAL_MS);
}

void kl_discovery_schedule(struct kl_discovery *discovery, int64_t delay_ms)
{
    if (!discovery->polls_until_stopped && discovery->targets.count > 0) {
        kl_timer_start(&discovery->timer, delay_ms);
    }
}

void kl_discovery_poll_until_stopped(struct kl_discovery *discovery)
{
    kl_discovery_schedule(discovery, ROUND_INTERVAL_MS);
    discovery->polls_until_stopped = true;
}

void kl_discovery_cancel(struct kl_discovery *discovery)
{
    if (!discovery->polls_until_stopped) {
        kl_discovery_stop(discovery);
    }
}

/* With a static voter list, the quorum is down when no majority is up. Bootstrap servers may be
 * only some of the voters, so then it counts as down only when all of them are. */
bool kl_discovery_is_quorum_down(const struct kl_discovery *discovery)
{
    const struct kl_node_config *node = discovery->context->node;
    size_t up_count = node->voters.count;
    KL_EACH(target, discovery->targets) {
        up_count -= target->is_down;
    }
    return up_count <= (node->voters.items[0].id >= 0 ? node->voters.count / 2 : 0);
}

struct kl_discovery *
kl_discovery_new(struct kl_cluster_context *context,
                 void (*fill_fetch)(void *arg, struct kl_log_fetch *fetch),
                 void (*on_hint)(void *arg, const struct kl_controller_hint *hint), void *arg)
{
    struct kl_discovery *discovery = KL_NEW(struct kl_discovery);
    discovery->context = context;
    discovery->fill_fetch = fill_fetch;
    discovery->on_hint = on_hint;
    discovery->arg = arg;
    KL_EACH(controller, context->node->voters) {
        if (controller->id != context->node->id) {
            KL_VEC_PUSH(&discovery->targets, (struct target){ discovery, controller });
        }
    }
    kl_timer_init(&discovery->timer, context->options.loop, on_round_due);
    return discovery;
}

void kl_discovery_stop(struct kl_discovery *discovery)
{
    kl_timer_stop(&discovery->timer);
    KL_EACH(target, discovery->targets) {
        target->is_down = false;
        if (target->client) {
            kl_client_close(target->client);
            target->client = NULL;
        }
    }
}

void kl_discovery_free(struct kl_discovery *discovery)
{
    KL_VEC_FINI(&discovery->targets);
    free(discovery);
}
