/* Appends to and truncates a follower's log, as its leader's responses require. */
#include "partition/follower_log.h"

#include "klamm/base/logging.h"
#include "klamm/log/append.h"
#include "klamm/metadata/image.h"
#include "partition/internal.h"

static bool follows_in(const struct kl_partition *partition, int32_t leader_epoch)
{
    return partition->guarded->role == KL_ROLE_FOLLOWER &&
           partition->guarded->role_epoch == leader_epoch;
}

/* Whether a write, or a roll from this broker's time as the leader, is in progress. */
static bool is_busy(const struct kl_partition *partition)
{
    return partition->guarded->is_writing || partition->guarded->is_preparing;
}

static bool is_still_at(const struct kl_partition *partition,
                        const struct kl_follower_log_position *from)
{
    return follows_in(partition, from->leader_epoch) && !is_busy(partition) &&
           kl_log_offsets(partition->log).end == from->end_offset;
}

/* A new replica that has reached the high watermark fetches freely, or the copies that share its
 * throttle could keep it from ever joining the ISR. */
static bool is_move_throttled(const struct kl_partition *partition, int64_t end_offset)
{
    const struct kl_assignment *assignment = &partition->assignment;
    const int64_t high_watermark = partition->guarded->leader_high_watermark;
    return assignment->is_moved_by_balancer && assignment->is_being_added &&
           !assignment->is_in_isr && (high_watermark <= 0 || end_offset < high_watermark);
}

bool kl_follower_log_position(struct kl_partition *partition, int32_t leader_epoch,
                              struct kl_follower_log_position *position)
{
    kl_partition_lock(partition);
    bool is_ready = follows_in(partition, leader_epoch) && !is_busy(partition);
    /* A fetch acknowledges every record below its offset, so a required fsync must come first. */
    if (is_ready && partition->assignment.is_flushed && kl_log_needs_sync(partition->log)) {
        kl_log_sync_soon(partition->log);
        is_ready = false;
    }
    if (is_ready) {
        const struct kl_log_offsets offsets = kl_log_offsets(partition->log);
        *position = (struct kl_follower_log_position){
            .leader_epoch = leader_epoch,
            .last_epoch = kl_log_latest_epoch(partition->log),
            .start_offset = offsets.kept_start,
            .end_offset = offsets.end,
            .is_throttled = partition->assignment.is_follower_throttled,
            .is_move_throttled = is_move_throttled(partition, offsets.end),
            .is_in_isr = partition->assignment.is_in_isr,
            .is_disk_full = partition->is_disk_full,
        };
    }
    kl_partition_unlock(partition);
    return is_ready;
}

/* kl_partition_begin_write, unless from is out of date. */
static bool begin_work(struct kl_partition *partition, const struct kl_follower_log_position *from)
{
    kl_partition_lock(partition);
    const bool may_work = is_still_at(partition, from);
    if (may_work) {
        kl_partition_begin_write(partition);
    }
    kl_partition_unlock(partition);
    return may_work;
}

/* A follower's high watermark never decreases. A new leader's may be lower than the previous
 * leader's for a while, but committed records stay committed. */
static bool take_high_watermark(struct kl_partition *partition, int64_t offset)
{
    partition->guarded->leader_high_watermark =
        KL_MAX(partition->guarded->leader_high_watermark, offset);
    return partition->guarded->matches_leader &&
           kl_log_raise_high_watermark(partition->log, partition->guarded->leader_high_watermark);
}

void kl_follower_log_set_fetch_failed(struct kl_partition *partition, bool has_fetch_failed)
{
    atomic_store_explicit(&partition->guarded->has_fetch_failed, has_fetch_failed,
                          memory_order_relaxed);
}

void kl_follower_log_set_high_watermark(struct kl_partition *partition, int32_t leader_epoch,
                                        int64_t high_watermark)
{
    kl_partition_lock(partition);
    if (follows_in(partition, leader_epoch) && take_high_watermark(partition, high_watermark)) {
        kl_partition_notify(partition, KL_CHANGE_COMMITTED);
    }
    kl_partition_unlock(partition);
}

static void take_offsets(struct kl_partition *partition,
                         const struct kl_follower_log_update *update, bool has_grown)
{
    unsigned changes = has_grown ? KL_CHANGE_LOG_END : 0;
    partition->guarded->matches_leader = true;
    if (partition->guarded->may_lack_committed &&
        kl_log_offsets(partition->log).end >= update->high_watermark) {
        partition->guarded->may_lack_committed = false;
    }
    if (take_high_watermark(partition, update->high_watermark)) {
        changes |= KL_CHANGE_COMMITTED;
    }
    if (kl_log_raise_start(partition->log, update->start_offset)) {
        changes |= KL_CHANGE_COMMITTED | KL_CHANGE_LOW_WATERMARK;
    }
    kl_partition_notify(partition, changes);
}

static struct kl_follower_append append_of(const struct kl_follower_log_position *from,
                                           const struct kl_follower_log_update *update)
{
    return (struct kl_follower_append){
        .batches = update->batches,
        .leader_epoch = from->leader_epoch,
        .may_block = true,
        .is_in_isr = from->is_in_isr,
    };
}

/* Adopts the leader's offsets after an append with that result. A follower with a full disk adopts
 * them too, because that is how DeleteRecords frees space on it. */
static void finish_append(struct kl_partition *partition,
                          const struct kl_follower_log_position *from,
                          const struct kl_follower_log_update *update, enum kl_status status,
                          const struct kl_appended *appended)
{
    if ((status == KL_OK || status == KL_NO_SPACE) && follows_in(partition, from->leader_epoch)) {
        take_offsets(partition, update, appended->size > 0);
    }
}

enum kl_status kl_follower_log_append(struct kl_partition *partition,
                                      const struct kl_follower_log_position *from,
                                      const struct kl_follower_log_update *update,
                                      struct kl_error *error)
{
    if (!begin_work(partition, from)) {
        return KL_CANCELLED;
    }
    const struct kl_follower_append append = append_of(from, update);
    struct kl_appended appended;
    enum kl_status status = kl_log_append_as_follower(partition->log, &append, &appended, error);
    if (status == KL_OK && appended.needs_sync) {
        status = kl_log_sync(partition->log, INT64_MAX, error);
    }
    kl_partition_lock(partition);
    finish_append(partition, from, update, status, &appended);
    kl_partition_end_write(partition);
    kl_partition_unlock(partition);
    return status;
}

enum kl_status kl_follower_log_reserve(struct kl_partition *partition,
                                       const struct kl_follower_log_position *from,
                                       const struct kl_follower_log_update *update,
                                       bool *is_reserved, struct kl_error *error)
{
    const struct kl_follower_append append = append_of(from, update);
    struct kl_appended appended = { 0 };
    enum kl_status status = KL_OK;
    kl_partition_lock(partition);
    if (!is_still_at(partition, from)) {
        status = KL_CANCELLED;
    } else if (update->batches.size > 0) {
        /* The next fetch acknowledges these batches, and the topic's flush settings may require an
         * fsync before that. */
        status = partition->assignment.is_flushed
                     ? KL_AGAIN
                     : kl_log_reserve_as_follower(partition->log, &append, &appended, error);
    }
    if (appended.is_reserved) {
        kl_partition_begin_write(partition);
    } else {
        finish_append(partition, from, update, status, &appended);
    }
    kl_partition_unlock(partition);
    *is_reserved = appended.is_reserved;
    return status;
}

enum kl_status kl_follower_log_publish(struct kl_partition *partition,
                                       const struct kl_follower_log_position *from,
                                       const struct kl_follower_log_update *update,
                                       struct kl_error *error)
{
    struct kl_appended appended;
    kl_partition_lock(partition);
    const enum kl_status status = kl_log_publish(partition->log, &appended, error);
    finish_append(partition, from, update, status, &appended);
    kl_partition_end_write(partition);
    kl_partition_unlock(partition);
    return status;
}

static void end_truncation(struct kl_partition *partition, int64_t truncated_to)
{
    kl_partition_lock(partition);
    kl_partition_notify_truncated(partition, truncated_to);
    kl_partition_end_write(partition);
    kl_partition_unlock(partition);
}

/* Whether the records from offset on are certainly uncommitted. The local high watermark is not
 * enough to tell: a follower learns of it late, and after a crash it comes from the checkpoint
 * file. */
static bool is_uncommitted(struct kl_partition *partition, int64_t offset)
{
    kl_partition_lock(partition);
    /* A replica that is still in the ISR has seen no unclean election, and a cleanly elected leader
     * has every committed record. */
    const bool is_in_isr = partition->assignment.is_in_isr;
    /* If this process appended the record as leader, its own high watermark was the authoritative
     * one. */
    const bool was_appended_here =
        partition->guarded->led_epoch >= 0 &&
        kl_log_epoch_at(partition->log, offset) == partition->guarded->led_epoch;
    kl_partition_unlock(partition);
    return offset >= kl_log_offsets(partition->log).high_watermark &&
           (is_in_isr || was_appended_here);
}

enum kl_status kl_follower_log_truncate(struct kl_partition *partition,
                                        const struct kl_follower_log_position *from,
                                        struct kl_epoch_offset diverging, struct kl_error *error)
{
    if (!begin_work(partition, from)) {
        return KL_CANCELLED;
    }
    /* If this log lacks the leader's diverging epoch, its own preceding epoch may end at a
     * different offset. The next fetch then finds an earlier diverging epoch, until the logs agree
     * (KIP-279). */
    const struct kl_epoch_offset ours = kl_log_epoch_end(partition->log, diverging.epoch);
    const int64_t offset =
        ours.epoch < 0 ? diverging.offset : KL_MIN(ours.offset, diverging.offset);
    const int64_t high_watermark = kl_log_offsets(partition->log).high_watermark;
    if (offset < from->end_offset) {
        kl_logger_write(KL_LOGGER_REPLICA, offset < high_watermark ? KL_LEVEL_WARN : KL_LEVEL_INFO,
                        NULL, "%s-%d: truncating from offset %lld to %lld to match the leader%s",
                        partition->topic.data, partition->index, (long long)from->end_offset,
                        (long long)offset,
                        offset < high_watermark ? ", which lacks committed records" : "");
    }
    enum kl_status status = is_uncommitted(partition, offset)
                                ? kl_log_truncate(partition->log, offset, error)
                                : kl_log_truncate_and_keep(partition->log, offset, error);
    int64_t truncated_to = KL_MIN(offset, kl_log_offsets(partition->log).end);
    /* The logs diverged below the log start offset, which an ordinary truncation cannot go below.
     * The log is empty now, but its epoch cache must be cleared too, or the leader would report the
     * same divergence again. */
    if (status == KL_OK && diverging.epoch >= 0 &&
        kl_log_latest_epoch(partition->log) > diverging.epoch) {
        status = kl_log_truncate_fully(partition->log, truncated_to, error);
        truncated_to = 0;
    }
    end_truncation(partition, truncated_to);
    return status;
}

enum kl_status kl_follower_log_truncate_fully(struct kl_partition *partition,
                                              const struct kl_follower_log_position *from,
                                              int64_t offset, struct kl_error *error)
{
    if (!begin_work(partition, from)) {
        return KL_CANCELLED;
    }
    KL_LOG_LIMITED(REPLICA, INFO,
                   "%s-%d: truncating fully, to start at the leader's log start offset %lld",
                   partition->topic.data, partition->index, (long long)offset);
    const enum kl_status status = kl_log_truncate_fully(partition->log, offset, error);
    end_truncation(partition, 0);
    return status;
}

enum kl_status kl_follower_log_start_after_remote(struct kl_partition *partition,
                                                  const struct kl_follower_log_position *from,
                                                  const struct kl_remote_log_state *state,
                                                  struct kl_error *error)
{
    if (!begin_work(partition, from)) {
        return KL_CANCELLED;
    }
    const enum kl_status status = kl_log_start_after_remote(partition->log, state, error);
    end_truncation(partition, 0);
    return status;
}

enum kl_status kl_follower_log_set_damaged_aside(struct kl_partition *partition,
                                                 struct kl_error *error)
{
    kl_partition_lock(partition);
    const struct kl_assignment *assignment = &partition->assignment;
    const bool may_work = partition->guarded->role == KL_ROLE_FOLLOWER && !is_busy(partition) &&
                          !assignment->is_in_isr && assignment->leader_id != KL_NO_LEADER;
    if (may_work) {
        kl_partition_begin_write(partition);
        partition->guarded->matches_leader = false;
    }
    kl_partition_unlock(partition);
    if (!may_work) {
        return KL_CANCELLED;
    }
    const enum kl_status status = kl_log_set_damaged_aside(partition->log, error);
    end_truncation(partition, kl_log_offsets(partition->log).end);
    return status;
}
