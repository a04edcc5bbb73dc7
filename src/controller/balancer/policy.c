/* The rules by which the continuous balancer chooses between restoring, relieving, balancing and
 * waiting. */
#include "klamm/controller/balancer_policy.h"

/* The long pause, in intervals. It is an hour by default. */
#define PAUSE_INTERVALS 60

#define TRIGGER_PERCENT 15
#define FILL_LIMIT_PERCENT 80
/* Retention deletes whole segments, so sizes jump by this much under the default segment.bytes. */
#define IGNORED_BYTES ((int64_t)1 << 30)

static bool is_pausing(const struct kl_balancer_history *history)
{
    return history->since_last_plan_ms / PAUSE_INTERVALS < history->interval_ms;
}

static const char *reason_to_do_nothing(const struct kl_cluster_health *health,
                                        const struct kl_balancer_history *history)
{
    if (history->last_plan_state == KL_PLAN_CANCELLED && is_pausing(history)) {
        return "the last plan was cancelled";
    }
    if (health->gone_brokers > health->live_brokers) {
        return "most brokers are gone, which suggests a network fault";
    }
    return NULL;
}

static const char *reason_not_to_balance(const struct kl_cluster_health *health,
                                         const struct kl_balancer_history *history)
{
    if (health->down_brokers + health->gone_brokers > 0) {
        return "a broker that has replicas is down";
    }
    if (health->offline_partitions > 0) {
        return "a partition has no leader";
    }
    if (health->under_replicated_partitions > 0) {
        return "a replica is not in sync";
    }
    if (health->drained_brokers > 0) {
        return "a broker is drained";
    }
    if (health->unreported_brokers > 0) {
        return "a broker has not reported its disks";
    }
    if (history->last_plan_state == KL_PLAN_FAILED && is_pausing(history)) {
        return "moves of the last plan failed";
    }
    return NULL;
}

static struct kl_balance_options *attempt(struct kl_balancer_choice *choice, enum kl_plan_kind kind,
                                          unsigned goals, bool may_start)
{
    struct kl_balancer_attempt *added = &choice->items[choice->count++];
    *added = (struct kl_balancer_attempt){ kind, kl_balance_default_options(goals), may_start };
    return &added->options;
}

struct kl_balancer_choice kl_balancer_choose(const struct kl_cluster_health *health,
                                             const struct kl_balancer_history *history)
{
    struct kl_balancer_choice choice = { .waits_because = reason_to_do_nothing(health, history) };
    if (choice.waits_because) {
        return choice;
    }
    /* Lost replicas and full disks make a cluster unhealthy, so their repair cannot wait for
     * health. */
    if (health->gone_brokers > 0) {
        attempt(&choice, KL_PLAN_RESTORE, KL_BALANCE_EVACUATE, true);
    }
    /* A restore does not wait for reassignments either, because one that includes the gone broker
     * never ends. */
    if (health->reassigning_partitions > 0) {
        choice.waits_because = "partitions are being reassigned";
        return choice;
    }
    attempt(&choice, KL_PLAN_RELIEVE, KL_BALANCE_RELIEVE, true);

    choice.waits_because = reason_not_to_balance(health, history);
    if (!choice.waits_because) {
        const unsigned counts = KL_BALANCE_RACKS | KL_BALANCE_REPLICAS | KL_BALANCE_LEADERS;
        const unsigned sizes = is_pausing(history) ? 0 : KL_BALANCE_BYTES | KL_BALANCE_DIRS;
        struct kl_balance_options *options =
            attempt(&choice, KL_PLAN_BALANCE, counts | sizes, history->was_uneven);
        options->trigger_percent = TRIGGER_PERCENT;
        options->fill_limit_percent = FILL_LIMIT_PERCENT;
        options->ignored_bytes = IGNORED_BYTES;
    }
    return choice;
}
