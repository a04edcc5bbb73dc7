/* Asks every controller at once who leads. A frozen controller answers nothing, and a broker that
 * waited out a timeout for each of two of them would lose its session. */
#include "internal.h"

#define ROUND_INTERVAL_MS 100

struct lookout {
    struct kl_scout *scout;
    const struct kl_voter_config *controller;
    struct kl_client *client;
    struct kl_log_fetch fetch;
    bool is_asking;
    bool is_down; /* It refused the last connection. */
};

struct kl_scout {
    struct kl_cluster *cluster;
    KL_VEC(struct lookout) lookouts; /* One for each controller but this node. */
    struct kl_timer timer;
    bool stays_out;
};

static void on_reply(void *arg, struct kl_reply *reply)
{
    struct lookout *lookout = arg;
    struct kl_cluster *cluster = lookout->scout->cluster;
    lookout->is_asking = false;
    lookout->is_down = reply->outcome == KL_REPLY_REFUSED;
    if (reply->outcome == KL_REPLY_OK && kl_log_fetch_result(reply->body)) {
        const struct kl_controller_hint hint = kl_log_fetch_hint(reply->body);
        kl_metadata_fetcher_turn_to(cluster->follower, &hint);
    }
    kl_cluster_end_work(cluster);
}

static void ask(struct lookout *lookout)
{
    struct kl_cluster *cluster = lookout->scout->cluster;
    if (!lookout->client) {
        lookout->client = kl_cluster_connect_to(cluster, &lookout->controller->address, "scout");
    }
    kl_metadata_fetcher_fill_fetch(cluster->follower, &lookout->fetch);
    const struct kl_client_request request = {
        .api = &kl_fetch_schema,
        .versions = KL_LOG_FETCH_VERSIONS,
        .body = &lookout->fetch.request,
        .timeout_ms = cluster->request_timeout_ms,
        .on_reply = on_reply,
        .arg = lookout,
    };
    lookout->is_asking = true;
    kl_cluster_begin_work(cluster);
    kl_client_send(lookout->client, &request);
}

static void on_round_due(struct kl_timer *timer)
{
    struct kl_scout *scout = KL_CONTAINER_OF(timer, struct kl_scout, timer);
    KL_EACH(lookout, scout->lookouts) {
        if (!lookout->is_asking) {
            ask(lookout);
        }
    }
    kl_timer_start(timer, ROUND_INTERVAL_MS);
}

void kl_scout_send_out(struct kl_scout *scout, int64_t delay_ms)
{
    if (!scout->stays_out && scout->lookouts.count > 0) {
        kl_timer_start(&scout->timer, delay_ms);
    }
}

void kl_scout_keep_out(struct kl_scout *scout)
{
    kl_scout_send_out(scout, ROUND_INTERVAL_MS);
    scout->stays_out = true;
}

void kl_scout_recall(struct kl_scout *scout)
{
    if (!scout->stays_out) {
        kl_scout_stop(scout);
    }
}

/* Bootstrap servers need not be all of the voters, so only the loss of every one tells. */
bool kl_scout_finds_quorum_down(const struct kl_scout *scout)
{
    const struct kl_node_config *node = scout->cluster->node;
    size_t up_count = node->voters.count;
    KL_EACH(lookout, scout->lookouts) {
        up_count -= lookout->is_down;
    }
    return up_count <= (node->voters.items[0].id >= 0 ? node->voters.count / 2 : 0);
}

struct kl_scout *kl_scout_new(struct kl_cluster *cluster)
{
    struct kl_scout *scout = KL_NEW(struct kl_scout);
    scout->cluster = cluster;
    KL_EACH(controller, cluster->node->voters) {
        if (controller->id != cluster->node->id) {
            KL_VEC_PUSH(&scout->lookouts, (struct lookout){ scout, controller });
        }
    }
    kl_timer_init(&scout->timer, cluster->options.loop, on_round_due);
    return scout;
}

void kl_scout_stop(struct kl_scout *scout)
{
    kl_timer_stop(&scout->timer);
    KL_EACH(lookout, scout->lookouts) {
        lookout->is_down = false;
        if (lookout->client) {
            kl_client_close(lookout->client);
            lookout->client = NULL;
        }
    }
}

void kl_scout_free(struct kl_scout *scout)
{
    KL_VEC_FINI(&scout->lookouts);
    free(scout);
}
