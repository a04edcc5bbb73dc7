/* Unclean recovery (KIP-966): decides which replicas to wait for, and compares the reported log
 * ends to find the most complete log. */
#include "partitions/unclean_recovery.h"

#include "core/soft_state.h"
#include "klamm/config/config.h"
#include "partitions/broker_ids.h"
#include "partitions/log_ends.h"

/* Returns NULL unless the replica is online and has a valid report. */
static const struct kl_log_end *log_end_of(const struct kl_unclean_recovery *recovery,
                                           int32_t broker_id)
{
    if (!kl_broker_ids_contain(recovery->online, broker_id)) {
        return NULL;
    }
    return kl_log_ends_find(&recovery->op->soft->log_ends, recovery->image, recovery->topic->id,
                            recovery->partition, broker_id);
}

static bool can_report(const struct kl_unclean_recovery *recovery, int32_t broker_id)
{
    return kl_broker_reports_log_ends(kl_image_broker(recovery->image, broker_id));
}

struct kl_broker_ids kl_unclean_recovery_required(const struct kl_unclean_recovery *recovery)
{
    /* The last known ELR has too few members after a member lost its disk, after the minimum was
     * raised, while the ELR feature is disabled, or if an earlier controller recorded only the last
     * leader. Any replica may then be the only one that still has every record. */
    const size_t minimum = (size_t)recovery->policy->min_insync_replicas;
    return recovery->last_known_elr.count >= minimum ? recovery->last_known_elr
                                                     : recovery->replicas;
}

struct kl_broker_ids
kl_unclean_recovery_required_with_disk(const struct kl_unclean_recovery *recovery)
{
    const struct kl_broker_ids required = kl_unclean_recovery_required(recovery);
    struct kl_broker_ids with_disk = required;
    KL_EACH(id, required) {
        const struct kl_node_image *broker = kl_image_broker(recovery->image, *id);
        const struct kl_uuid directory = kl_partition_image_directory(recovery->partition, *id);
        if (kl_broker_is_active(broker) && can_report(recovery, *id) &&
            !kl_broker_has_online_directory(broker, directory)) {
            with_disk = kl_ids_without(recovery->arena, with_disk, *id);
        }
    }
    /* If the last known ELR is too small, a member's disk may already have been lost, so no further
     * loss can be tolerated. */
    const size_t minimum = (size_t)recovery->policy->min_insync_replicas;
    const bool is_covered =
        recovery->last_known_elr.count >= minimum && required.count - with_disk.count < minimum;
    return is_covered ? with_disk : required;
}

struct kl_broker_ids kl_unclean_recovery_missing(const struct kl_unclean_recovery *recovery,
                                                 struct kl_broker_ids ids)
{
    int32_t *items = KL_ARENA_ARRAY(recovery->arena, int32_t, ids.count);
    size_t count = 0;
    KL_EACH(id, ids) {
        if (!log_end_of(recovery, *id)) {
            items[count++] = *id;
        }
    }
    return (struct kl_broker_ids){ items, count };
}

bool kl_unclean_recovery_waits_for_others(const struct kl_unclean_recovery *recovery)
{
    bool expects_report = false;
    const struct kl_broker_ids missing = kl_unclean_recovery_missing(recovery, recovery->replicas);
    KL_EACH(id, missing) {
        expects_report |= can_report(recovery, *id);
    }
    /* The wait starts when the last of the required replicas has reported. */
    int64_t since_ms = 0;
    const struct kl_broker_ids required = kl_unclean_recovery_required_with_disk(recovery);
    KL_EACH(id, required) {
        const struct kl_log_end *end = log_end_of(recovery, *id);
        since_ms = KL_MAX(since_ms, end ? end->first_reported_ms : recovery->op->now_ms);
    }
    return expects_report &&
           recovery->op->now_ms - since_ms <
               kl_config_long(recovery->op->config, KL_SET_KLAMM_UNCLEAN_RECOVERY_WAIT_MS);
}

bool kl_unclean_recovery_waits_for_online(const struct kl_unclean_recovery *recovery)
{
    bool expects_report = false;
    int64_t since_ms = recovery->op->now_ms;
    KL_EACH(id, recovery->online) {
        /* The election is rerun only when a report arrives, so do not wait unless every online
         * replica can send one. */
        if (!can_report(recovery, *id)) {
            return false;
        }
        const struct kl_log_end *end = log_end_of(recovery, *id);
        expects_report |= !end;
        since_ms = end ? KL_MIN(since_ms, end->first_reported_ms) : since_ms;
    }
    return expects_report && recovery->online.count > 1 &&
           recovery->op->now_ms - since_ms <
               kl_config_long(recovery->op->config, KL_SET_BROKER_SESSION_TIMEOUT_MS);
}

static int32_t last_epoch(const struct kl_log_end *end)
{
    return end->epoch_count > 0 ? end->epochs[0].epoch : -1;
}

static bool is_longer(const struct kl_log_end *a, const struct kl_log_end *b)
{
    return a->end_offset != b->end_offset ? a->end_offset > b->end_offset
                                          : last_epoch(a) > last_epoch(b);
}

static bool is_newer(const struct kl_log_end *a, const struct kl_log_end *b)
{
    return last_epoch(a) != last_epoch(b) ? last_epoch(a) > last_epoch(b)
                                          : a->end_offset > b->end_offset;
}

/* Whether log contains all records of prefix. Two logs that have the same leader epoch at an offset
 * are identical up to that offset. */
static bool has_prefix(const struct kl_log_end *log, const struct kl_log_end *prefix)
{
    if (log->end_offset < prefix->end_offset) {
        return false;
    }
    /* An empty log has no epoch to compare. Its end offset is its log start offset, which differs
     * between replicas, and everything below that has been deleted. */
    if (prefix->epoch_count == 0) {
        return true;
    }
    for (size_t i = 0; i < log->epoch_count; i++) {
        if (log->epochs[i].start_offset < prefix->end_offset) {
            return log->epochs[i].epoch == last_epoch(prefix);
        }
    }
    /* prefix ends before the oldest epoch that log has reported. */
    return last_epoch(log) >= last_epoch(prefix);
}

static const struct kl_log_end *longest_of_last_known(const struct kl_unclean_recovery *recovery)
{
    const struct kl_log_end *longest = NULL;
    KL_EACH(id, recovery->last_known_elr) {
        const struct kl_log_end *end = log_end_of(recovery, *id);
        if (end && (!longest || is_longer(end, longest))) {
            longest = end;
        }
    }
    return longest;
}

/* Returns the report of the most complete log, or NULL. The highest leader epoch alone does not
 * identify it: a replica outside the last known ELR may hold uncommitted records of a newer epoch
 * in place of older-epoch records that were committed later. So such a replica wins only if its log
 * extends the longest log in the last known ELR. */
static const struct kl_log_end *most_complete(const struct kl_unclean_recovery *recovery)
{
    const struct kl_log_end *longest = longest_of_last_known(recovery);
    const struct kl_log_end *best = longest;
    KL_EACH(id, recovery->online) {
        const struct kl_log_end *end = log_end_of(recovery, *id);
        if (end && (!longest || has_prefix(end, longest)) && (!best || is_newer(end, best))) {
            best = end;
        }
    }
    return best;
}

struct kl_broker_ids kl_unclean_recovery_best(const struct kl_unclean_recovery *recovery)
{
    const struct kl_log_end *best = most_complete(recovery);

    /* Reports can still be missing here in an unclean election. An online replica that has not
     * reported is preferred if it is in the last known ELR and no member of that has reported, or
     * if the best reported log is empty. */
    const struct kl_broker_ids unknown = kl_unclean_recovery_missing(recovery, recovery->online);
    const struct kl_broker_ids unknown_last_known =
        kl_ids_intersect(recovery->arena, unknown, recovery->last_known_elr);
    const bool is_empty = !best || best->end_offset == 0;
    if (unknown_last_known.count > 0 && (is_empty || !longest_of_last_known(recovery))) {
        return unknown_last_known;
    }
    if (!best || (is_empty && unknown.count > 0)) {
        return unknown;
    }

    int32_t *items = KL_ARENA_ARRAY(recovery->arena, int32_t, recovery->online.count);
    size_t count = 0;
    KL_EACH(id, recovery->online) {
        const struct kl_log_end *end = log_end_of(recovery, *id);
        if (end && end->end_offset == best->end_offset && last_epoch(end) == last_epoch(best)) {
            items[count++] = *id;
        }
    }
    return (struct kl_broker_ids){ items, count };
}
