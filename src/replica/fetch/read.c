#include "fetch/read.h"

#include "klamm/base/logging.h"
#include "manager/replica_manager.h"

/* A follower drops a batch whose checksum is wrong, and can only ask for it again. */
#define SUSPICIOUS_FETCH_COUNT 8

static const struct kl_log_offsets no_offsets = { -1, -1, -1, -1, -1 };

void kl_fetch_result_clear(struct kl_fetch_result *result)
{
    kl_read_result_fini(&result->read);
    *result = (struct kl_fetch_result){
        .entry = result->entry,
        .next = result->next,
        .preferred_replica = -1,
        .diverging = { -1, -1 },
        .read.offsets = no_offsets,
    };
}

static enum kl_wire_error check_access(const struct kl_partition *partition,
                                       const struct kl_fetch_entry *entry)
{
    const struct kl_fetch_view *view = &entry->topic->set->view;
    const struct kl_partition_access access = { entry->position.leader_epoch, view->needs_leader };
    const enum kl_wire_error error = kl_partition_check(partition, access);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if (view->replica_id >= 0 && !kl_isr_follower(&partition->isr, view->replica_id)) {
        /* A replica that was just added knows of it before we do. */
        return access.leader_epoch != -1 ? KL_WIRE_UNKNOWN_LEADER_EPOCH
                                         : KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    }
    /* Consumers would stall on a replica that hears of nothing new. */
    if (partition->reach == KL_REACH_NONE ||
        (partition->role == KL_ROLE_FOLLOWER && !partition->assignment.is_in_isr)) {
        return KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    }
    return KL_WIRE_NONE;
}

/* Whether the fetcher's log is a prefix of ours; if it is not, the result says why. */
static bool check_position(struct kl_log *log, const struct kl_fetch_position *position,
                           struct kl_fetch_result *result)
{
    if (position->last_fetched_epoch >= 0 && position->offset >= result->read.offsets.start) {
        const struct kl_epoch_offset end = kl_log_epoch_end(log, position->last_fetched_epoch);
        if (end.epoch < 0) {
            result->error = KL_WIRE_OFFSET_OUT_OF_RANGE;
            return false;
        }
        if (end.epoch < position->last_fetched_epoch || end.offset < position->offset) {
            result->diverging = end;
            return false;
        }
    }
    if (position->offset < result->read.offsets.start ||
        position->offset > result->read.offsets.end) {
        result->error = KL_WIRE_OFFSET_OUT_OF_RANGE;
        return false;
    }
    return true;
}

/* Returns whether the follower may have records now. */
static bool note_follower(struct kl_partition *partition, struct kl_fetch_entry *entry,
                          int64_t now_ms)
{
    const struct kl_fetch_view *view = &entry->topic->set->view;
    struct kl_fetch_result *result = entry->result;
    struct kl_follower_state *follower = kl_isr_follower(&partition->isr, view->replica_id);
    const int64_t old_start = follower->start_offset;
    const int64_t old_end = follower->end_offset;
    const bool was_disk_full = follower->is_disk_full;
    const struct kl_follower_fetch fetch = {
        .broker_epoch = view->broker_epoch,
        .start_offset = entry->position.log_start_offset,
        .fetch_offset = entry->position.offset,
        .is_disk_full = entry->position.is_disk_full,
    };
    if (!kl_follower_fetched(follower, fetch, result->read.offsets.end, now_ms)) {
        result->error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
        return false;
    }
    if (follower->stuck_count == SUSPICIOUS_FETCH_COUNT) {
        kl_log_request_scrub(partition->log, follower->end_offset);
    }
    if (kl_isr_propose_expansion(&partition->isr, view->replica_id,
                                 result->read.offsets.high_watermark) ||
        (follower->is_disk_full &&
         kl_isr_propose_dropping_full(&partition->isr, partition->is_disk_full))) {
        kl_partition_propose(partition);
    }
    if (follower->end_offset != old_end || follower->start_offset != old_start ||
        follower->is_disk_full != was_disk_full) {
        unsigned changes = follower->start_offset != old_start ? KL_CHANGE_LOW_WATERMARK : 0;
        /* This may be a fetch from a connection that the follower has given up. Its present session
         * would not state its position again unless it is woken. */
        changes |= follower->end_offset < old_end ? KL_CHANGE_REPLICAS : 0;
        kl_partition_advance(partition, changes, now_ms);
        result->read.offsets = kl_log_offsets(partition->log);
    }
    const struct kl_fetch_set *set = entry->topic->set;
    result->is_called = kl_roll_call_hear(partition, follower, set->slot.id, set->arrived_ns);
    result->is_unsettled = !follower->member.in_isr || follower->is_disk_full || result->is_called;
    result->is_throttled = partition->assignment.is_leader_throttled;
    return !result->is_throttled || follower->member.in_isr ||
           kl_throttle_delay_ms(&partition->replicas->leader_throttle, now_ms) == 0;
}

static enum kl_read_bound bound_of(const struct kl_fetch_view *view)
{
    if (view->replica_id >= 0) {
        return KL_READ_TO_END;
    }
    return view->is_read_committed ? KL_READ_TO_LAST_STABLE : KL_READ_TO_HIGH_WATERMARK;
}

/* Everything short of the records. Returns whether there are some to read. */
static bool examine(struct kl_partition *partition, struct kl_fetch_entry *entry, int64_t now_ms)
{
    const struct kl_fetch_view *view = &entry->topic->set->view;
    struct kl_fetch_result *result = entry->result;

    result->is_opening = partition->role == KL_ROLE_OPENING;
    if (result->is_opening) {
        return false;
    }
    result->error = check_access(partition, entry);
    if (result->error != KL_WIRE_NONE) {
        return false;
    }
    result->read.offsets = kl_log_offsets(partition->log);
    if (view->wants_no_records || !check_position(partition->log, &entry->position, result)) {
        return false;
    }
    if (view->replica_id >= 0) {
        if (!note_follower(partition, entry, now_ms)) {
            return false;
        }
    } else if (partition->role == KL_ROLE_LEADER) {
        result->preferred_replica =
            kl_isr_nearest_follower(&partition->isr, view->rack, entry->position.offset);
    }
    return result->preferred_replica == -1 &&
           entry->position.offset < kl_read_bound_offset(result->read.offsets, bound_of(view));
}

/* Reads without the mutex, and discards what a change of role may have made false. */
static enum kl_status read_cold(struct kl_partition *partition, const struct kl_read_request *query,
                                struct kl_read_result *read, struct kl_error *error)
{
    const enum kl_partition_role role = partition->role;
    const int32_t epoch = partition->role_epoch;

    kl_partition_unlock(partition);
    const enum kl_status status = kl_log_read(partition->log, query, read, error);
    kl_partition_lock(partition);

    if (partition->role != role || partition->role_epoch != epoch) {
        kl_read_result_fini(read);
        return KL_CLOSED;
    }
    return status;
}

static enum kl_status read_records(struct kl_partition *partition, struct kl_fetch_entry *entry,
                                   const struct kl_fetch_allowance *allowance)
{
    struct kl_fetch_result *result = entry->result;
    const struct kl_read_request query = {
        .offset = entry->position.offset,
        .max_bytes = KL_MIN(allowance->max_bytes, (size_t)entry->position.max_bytes),
        .bound = bound_of(&entry->topic->set->view),
        .at_least_one = allowance->at_least_one,
        .may_block = allowance->may_block,
    };
    result->is_unsettled = true;
    if (query.max_bytes == 0 && !query.at_least_one) {
        result->read.has_more = true;
        return KL_OK;
    }
    struct kl_read_result read = { 0 };
    struct kl_error error;
    const enum kl_status status = query.may_block
                                      ? read_cold(partition, &query, &read, &error)
                                      : kl_log_read(partition->log, &query, &read, &error);
    if (status == KL_OK) {
        result->read = read;
    } else if (status == KL_NOT_FOUND) {
        result->error = KL_WIRE_OFFSET_OUT_OF_RANGE;
    } else if (status == KL_CLOSED) {
        result->error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    } else if (status == KL_CORRUPT) {
        result->error = KL_WIRE_CORRUPT_MESSAGE;
    } else if (status != KL_AGAIN && status != KL_LIMIT) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot read %s-%d: %s", partition->topic.data,
                       partition->index, error.message);
        result->error = KL_WIRE_KAFKA_STORAGE_ERROR;
    }
    return status;
}

bool kl_fetch_entry_read(struct kl_fetch_entry *entry, const struct kl_fetch_allowance *allowance)
{
    const struct kl_fetch_view *view = &entry->topic->set->view;
    struct kl_partition *partition = entry->partition;
    struct kl_fetch_result *result = entry->result;

    kl_partition_lock(partition);
    /* It need not hear of what its own position causes. */
    kl_list_remove(&entry->listener.link);
    const bool has_records = examine(partition, entry, allowance->now_ms);
    if (allowance->listen || result->is_opening) {
        entry->has_listened = true;
        kl_partition_listen(partition, &entry->listener,
                            view->replica_id >= 0 && !view->wants_no_records);
    }
    const enum kl_status status = has_records ? read_records(partition, entry, allowance) : KL_OK;
    kl_partition_unlock(partition);

    if (result->error != KL_WIRE_NONE) {
        result->read.offsets = no_offsets;
    }
    return status != KL_AGAIN;
}
