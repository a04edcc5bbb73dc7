/* Polls every known controller for the quorum's leader, with one connection to each. */
#include "controller/discovery.h"

#include "klamm/base/vec.h"

#define ROUND_INTERVAL_MS 100

struct target {
    struct kl_discovery *discovery;
    struct kl_voter_address address; /* Unknown for a target that is not polled. */
    struct kl_client *client;
    struct kl_log_fetch fetch;
    bool is_in_flight;
    bool is_down; /* The controller refused the last connection. */
};

struct kl_discovery {
    struct kl_cluster_context *context;
    const struct kl_locator *locator;
    /* One for each controller in the file, and then one for each possible recorded voter. */
    KL_VEC(struct target) targets;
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
        const struct kl_host_port address = { target->address.host, target->address.port };
        target->client = kl_cluster_context_connect_to(context, &address, "discovery");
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

static void disconnect(struct target *target)
{
    target->is_down = false;
    if (target->client) {
        kl_client_close(target->client);
        target->client = NULL;
    }
}

/* This node is not polled, and neither is an entry in the file that the record has too. */
static struct kl_voter_address address_at(const struct kl_discovery *discovery, size_t index)
{
    const struct kl_node_config *node = discovery->context->node;
    const struct kl_voter_set *recorded = &discovery->locator->recorded;
    struct kl_voter controller = { 0 };
    if (index < node->voters.count) {
        const struct kl_voter_config *config = &node->voters.items[index];
        controller.id = config->id;
        controller.address =
            kl_voter_address_of(kl_str_from(config->address.host), config->address.port);
        KL_EACH(voter, *recorded) {
            if (kl_voter_address_equal(&voter->address, &controller.address)) {
                return (struct kl_voter_address){ 0 };
            }
        }
    } else if (index - node->voters.count < recorded->count) {
        controller = recorded->items[index - node->voters.count];
    }
    return node->is_controller && controller.id == node->id ? (struct kl_voter_address){ 0 }
                                                            : controller.address;
}

static void on_round_due(struct kl_timer *timer)
{
    struct kl_discovery *discovery = KL_CONTAINER_OF(timer, struct kl_discovery, timer);
    KL_EACH(target, discovery->targets) {
        const struct kl_voter_address address =
            address_at(discovery, (size_t)(target - discovery->targets.items));
        if (!kl_voter_address_equal(&address, &target->address)) {
            disconnect(target);
            target->address = address;
        }
        if (target->address.host[0] && !target->is_in_flight) {
            poll_target(target);
        }
    }
    kl_timer_start(timer, ROUND_INTERVAL_MS);
}

void kl_discovery_schedule(struct kl_discovery *discovery, int64_t delay_ms)
{
    if (!discovery->polls_until_stopped &&
        (!discovery->context->node->is_sole_voter || discovery->locator->recorded.count > 1)) {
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

/* If the voters are known, the quorum is down when no majority is up. Bootstrap servers may be only
 * some of the voters, so then it counts as down only when all of them are. */
bool kl_discovery_is_quorum_down(const struct kl_discovery *discovery)
{
    const struct kl_node_config *node = discovery->context->node;
    const size_t recorded_count = discovery->locator->recorded.count;
    const size_t first = recorded_count > 0 ? node->voters.count : 0;
    const size_t count = recorded_count > 0 ? recorded_count : node->voters.count;
    size_t up_count = count;
    for (size_t i = first; i < first + count; i++) {
        up_count -= discovery->targets.items[i].is_down;
    }
    return up_count <= (recorded_count > 0 || node->has_static_voters ? count / 2 : 0);
}

struct kl_discovery *
kl_discovery_new(struct kl_cluster_context *context, const struct kl_locator *locator,
                 void (*fill_fetch)(void *arg, struct kl_log_fetch *fetch),
                 void (*on_hint)(void *arg, const struct kl_controller_hint *hint), void *arg)
{
    struct kl_discovery *discovery = KL_NEW(struct kl_discovery);
    discovery->context = context;
    discovery->fill_fetch = fill_fetch;
    discovery->on_hint = on_hint;
    discovery->arg = arg;
    discovery->locator = locator;
    for (size_t i = 0; i < context->node->voters.count + KL_MAX_VOTERS; i++) {
        KL_VEC_PUSH(&discovery->targets, (struct target){ .discovery = discovery });
    }
    kl_timer_init(&discovery->timer, context->options.loop, on_round_due);
    return discovery;
}

void kl_discovery_stop(struct kl_discovery *discovery)
{
    kl_timer_stop(&discovery->timer);
    KL_EACH(target, discovery->targets) {
        disconnect(target);
    }
}

void kl_discovery_free(struct kl_discovery *discovery)
{
    KL_VEC_FINI(&discovery->targets);
    free(discovery);
}
