/* Runs the health checks on this node's view of the cluster, and decides whether the node is
 * ready. */
#include "health/node_health.h"

#include <stdatomic.h>

#include "klamm/base/rcu.h"
#include "klamm/log/log_manager.h"
#include "klamm/metrics/metrics.h"
#include "klamm/tiering/tiering.h"

KL_METRIC(problems, "klamm_health_problems", KL_GAUGE, .labels = { "kind" }, .is_collected = true,
          .help = "The whole cluster's problems as this node sees them; all 0 if it is healthy.");

/* The node's startup progress, as last seen by a readiness check. It only moves forward. */
enum startup_state {
    STARTING,
    SERVING,   /* The node answers clients. */
    CAUGHT_UP, /* The broker's replicas have all been in the ISR at once. */
};

struct kl_node_health {
    struct kl_node_health_options options;
    struct kl_collector *collector;
    _Atomic enum startup_state state;
};

static void check_own_log_dirs(const struct kl_node_health_options *options,
                               struct kl_health *health)
{
    for (size_t i = 0; i < kl_log_manager_dir_count(options->log_manager); i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(options->log_manager, i);
        kl_health_check_log_dir(health, options->node->id, kl_str_from(dir.path), dir.is_online,
                                dir.is_stalled, dir.is_full);
    }
}

/* This does not affect readiness: producers and consumers near the log's end need no store. */
static void check_own_tiering(const struct kl_node_health_options *options,
                              struct kl_health *health)
{
    struct kl_error error;
    if (options->tiering && kl_tiering_check(options->tiering, &error) != KL_OK) {
        kl_health_add(health, KL_PROBLEM_TIERING_FAILING, options->node->id,
                      kl_arena_format(health->arena, "%s", error.message));
    }
}

void kl_node_health_check_cluster(struct kl_node_health *node_health, const struct kl_image *image,
                                  struct kl_health *health)
{
    kl_quorum_poll_check(node_health->options.quorum, health);
    check_own_log_dirs(&node_health->options, health);
    check_own_tiering(&node_health->options, health);
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        kl_health_check_broker(health, broker->id, broker->fenced, true);
    }
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            kl_health_check_partition(health, partition->leader, partition->replicas.count,
                                      partition->isr.count);
        }
    }
}

const char *kl_node_health_why_not_serving(struct kl_node_health *node_health)
{
    const struct kl_node_health_options *options = &node_health->options;
    if (node_health->state != STARTING) {
        return NULL;
    }
    const char *reason = options->why_starting(options->arg);
    if (!reason) {
        enum startup_state expected = STARTING;
        atomic_compare_exchange_strong(&node_health->state, &expected, SERVING);
    }
    return reason;
}

/* Counts broker id's replicas that are not in the ISR. It skips partitions without a leader to
 * fetch from, and replicas that a reassignment is adding. */
static size_t count_out_of_sync(const struct kl_image *image, int32_t id)
{
    size_t count = 0;
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            count += partition->leader != KL_NO_LEADER &&
                     kl_broker_ids_contain(partition->replicas, id) &&
                     !kl_broker_ids_contain(partition->isr, id) &&
                     !kl_broker_ids_contain(partition->adding, id);
        }
    }
    return count;
}

/* Out-of-sync replicas make the broker unready only until all have caught up once after startup,
 * which is what a rolling restart must wait for. A replica that falls behind later may do so
 * because its leader is slow. */
static const char *why_broker_unready(struct kl_node_health *node_health,
                                      const struct kl_image *image, struct kl_health *health)
{
    const int32_t id = node_health->options.node->id;
    const struct kl_node_image *broker = kl_image_broker(image, id);
    kl_health_check_broker(health, id, !broker || broker->fenced, true);
    if (health->problems.count > 0) {
        return health->problems.items[0].detail.data;
    }
    const size_t behind = node_health->state == CAUGHT_UP ? 0 : count_out_of_sync(image, id);
    if (behind > 0) {
        return kl_arena_format(health->arena, "Replicas still to catch up: %zu.", behind).data;
    }
    node_health->state = CAUGHT_UP;
    return NULL;
}

const char *kl_node_health_why_unready(struct kl_node_health *node_health, struct kl_arena *arena)
{
    const struct kl_node_health_options *options = &node_health->options;
    const char *reason = kl_node_health_why_not_serving(node_health);
    if (reason) {
        return reason;
    }
    struct kl_health health = { .arena = arena };
    check_own_log_dirs(options, &health);
    if (health.problems.count > 0) {
        return health.problems.items[0].detail.data;
    }
    if (!kl_quorum_poll_is_own_voter_ready(options->quorum)) {
        kl_quorum_poll_check(options->quorum, &health);
        const struct kl_problem *problem = kl_health_voter_problem(&health, options->node->id);
        return problem ? problem->detail.data : "This voter has yet to join the quorum.";
    }
    if (options->node->is_broker) {
        const struct kl_image *image = kl_rcu_acquire(options->image);
        reason = why_broker_unready(node_health, image, &health);
        kl_image_release(image);
    }
    return reason;
}

static void collect(void *arg, struct kl_scrape *scrape)
{
    struct kl_node_health *node_health = arg;
    struct kl_arena arena = { 0 };
    struct kl_health health = { .arena = &arena };
    const struct kl_image *image = kl_rcu_acquire(node_health->options.image);
    kl_node_health_check_cluster(node_health, image, &health);
    kl_image_release(image);
    for (enum kl_problem_kind kind = 0; kind < KL_PROBLEM_KIND_COUNT; kind++) {
        KL_EMIT(scrape, &problems, (int64_t)health.counts[kind],
                kl_str_from(kl_problem_name(kind)));
    }
    kl_arena_fini(&arena);
}

struct kl_node_health *kl_node_health_new(const struct kl_node_health_options *options)
{
    struct kl_node_health *node_health = KL_NEW(struct kl_node_health);
    node_health->options = *options;
    node_health->collector = kl_collector_new(collect, node_health);
    return node_health;
}

void kl_node_health_free(struct kl_node_health *node_health)
{
    kl_collector_free(node_health->collector);
    free(node_health);
}
