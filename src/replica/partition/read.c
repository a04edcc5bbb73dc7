/* Reads one partition for a Fetch request from a consumer or a follower. */
#include "partition/read.h"

#include "klamm/base/logging.h"
#include "klamm/replica/throttle.h"
#include "partition/internal.h"

/* After this many fetches at the same offset, the leader checks its own log for damage. A follower
 * discards a batch with a bad checksum, and requests the same offset again. */
#define SUSPICIOUS_FETCH_COUNT 8

/* The balancer's throttle lets a new replica go once it has caught up, so that it can join the
 * ISR. */
#define RECENTLY_CAUGHT_UP_MS 1000

static const struct kl_log_offsets no_offsets = { -1, -1, -1, -1, -1, -1, -1 };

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
                                       const struct kl_partition_fetch *request)
{
    const struct kl_fetch_params *params = request->params;
    const struct kl_partition_access access = { request->position->leader_epoch,
                                                params->needs_leader };
    const enum kl_wire_error error = kl_partition_check(partition, access);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if (params->replica_id >= 0 && !kl_isr_follower(&partition->guarded->isr, params->replica_id)) {
        /* A newly assigned replica may receive the metadata before the leader does. */
        return access.leader_epoch != -1 ? KL_WIRE_UNKNOWN_LEADER_EPOCH
                                         : KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    }
    /* A consumer would stall on a replica that is isolated or out of the ISR. */
    if (partition->guarded->connectivity == KL_CONNECTIVITY_NONE ||
        (partition->guarded->role == KL_ROLE_FOLLOWER && !partition->assignment.is_in_isr)) {
        return KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    }
    return KL_WIRE_NONE;
}

/* Whether the requester's log is a prefix of this log. If not, sets the error or the diverging
 * epoch in result (KIP-595). */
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

/* Records the follower's fetch, which may change the ISR and the high watermark. Returns false if
 * the follower gets no records now, because it is throttled or its broker epoch is stale. */
static bool update_follower(struct kl_partition *partition,
                            const struct kl_partition_fetch *request, int64_t now_ms)
{
    const struct kl_fetch_params *params = request->params;
    struct kl_fetch_result *result = request->result;
    struct kl_follower_state *follower =
        kl_isr_follower(&partition->guarded->isr, params->replica_id);
    const int64_t old_start = follower->start_offset;
    const int64_t old_end = follower->end_offset;
    const unsigned old_stuck_count = follower->stuck_count;
    const bool was_disk_full = follower->is_disk_full;
    const struct kl_follower_fetch fetch = {
        .broker_epoch = params->broker_epoch,
        .start_offset = request->position->log_start_offset,
        .fetch_offset = request->position->offset,
        .is_disk_full = request->position->is_disk_full,
    };
    if (!kl_follower_fetched(follower, fetch, result->read.offsets.end, now_ms)) {
        result->error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
        return false;
    }
    if (*request->cold_read && follower->end_offset == old_end) {
        follower->stuck_count = old_stuck_count; /* It has not been sent these records yet. */
    } else if (follower->stuck_count == SUSPICIOUS_FETCH_COUNT) {
        kl_log_request_scrub(partition->log, follower->end_offset);
    }
    if (kl_isr_propose_expansion(&partition->guarded->isr, params->replica_id,
                                 result->read.offsets.high_watermark) ||
        (follower->is_disk_full &&
         kl_isr_propose_dropping_full(&partition->guarded->isr, partition->is_disk_full))) {
        kl_partition_submit_proposal(partition);
    }
    if (follower->end_offset != old_end || follower->start_offset != old_start ||
        follower->is_disk_full != was_disk_full) {
        unsigned changes = follower->start_offset != old_start ? KL_CHANGE_LOW_WATERMARK : 0;
        /* A lower offset may come from a delayed fetch on a connection that the follower has
         * closed. Wake the follower's current fetch, so that its real position is recorded
         * again. */
        changes |= follower->end_offset < old_end ? KL_CHANGE_REPLICAS : 0;
        kl_partition_advance_high_watermark(partition, changes, now_ms);
        result->read.offsets = kl_log_offsets(partition->log);
    }

    result->is_probed =
        kl_read_index_on_fetch(partition, follower, request->session_id, request->arrived_ns);
    result->needs_reread = !follower->member.in_isr || follower->is_disk_full || result->is_probed;
    result->is_move_throttled = partition->assignment.is_moved_by_balancer &&
                                follower->member.is_adding && !follower->member.in_isr &&
                                follower->caught_up_ms < now_ms - RECENTLY_CAUGHT_UP_MS;
    if (result->is_move_throttled &&
        kl_throttle_delay_ms(partition->context->move_out_throttle, now_ms) > 0) {
        return false;
    }
    result->is_throttled = partition->assignment.is_leader_throttled;
    return !result->is_throttled || follower->member.in_isr ||
           kl_throttle_delay_ms(partition->context->leader_throttle, now_ms) == 0;
}

static enum kl_read_bound bound_of(const struct kl_fetch_params *params)
{
    if (params->replica_id >= 0) {
        return KL_READ_TO_END;
    }
    return params->is_read_committed ? KL_READ_TO_LAST_STABLE : KL_READ_TO_HIGH_WATERMARK;
}

/* Does every step of the fetch except reading the records. Returns whether there are records to
 * read. */
static bool validate_fetch(struct kl_partition *partition, const struct kl_partition_fetch *request,
                           int64_t now_ms)
{
    const struct kl_fetch_params *params = request->params;
    struct kl_fetch_result *result = request->result;

    result->is_opening = partition->guarded->role == KL_ROLE_OPENING;
    if (result->is_opening) {
        return false;
    }
    result->error = check_access(partition, request);
    if (result->error != KL_WIRE_NONE) {
        return false;
    }
    result->read.offsets = kl_log_offsets(partition->log);
    if (params->wants_no_records || !check_position(partition->log, request->position, result)) {
        return false;
    }
    if (params->replica_id >= 0) {
        if (request->position->offset < result->read.offsets.local_start) {
            result->error = KL_WIRE_OFFSET_MOVED_TO_TIERED_STORAGE;
            return false;
        }
        if (!update_follower(partition, request, now_ms)) {
            return false;
        }
    } else if (partition->guarded->role == KL_ROLE_LEADER) {
        result->preferred_replica = kl_isr_nearest_follower(&partition->guarded->isr, params->rack,
                                                            request->position->offset);
    }
    return result->preferred_replica == -1 &&
           request->position->offset < kl_read_bound_offset(result->read.offsets, bound_of(params));
}

/* kl_log_read with the partition's mutex released, so that appends and other fetches do not wait
 * for its system calls. If the role has changed meanwhile, the log may no longer be the one that
 * the fetch was validated against. This then returns KL_LIMIT, which means no records for now. */
static enum kl_status read_unlocked(struct kl_partition *partition,
                                    const struct kl_read_request *query,
                                    struct kl_read_result *read, struct kl_error *error)
{
    const enum kl_partition_role role = partition->guarded->role;
    const int32_t role_epoch = partition->guarded->role_epoch;
    kl_partition_unlock(partition);
    const enum kl_status status = kl_log_read(partition->log, query, read, error);
    kl_partition_lock(partition);
    if (role != partition->guarded->role || role_epoch != partition->guarded->role_epoch) {
        kl_read_result_fini(read);
        return KL_LIMIT;
    }
    return status;
}

/* kl_log_read, through a cold read where that is needed. KL_AGAIN while one is running. */
static enum kl_status read_log(struct kl_partition *partition,
                               const struct kl_partition_fetch *request,
                               const struct kl_fetch_limits *limits, struct kl_read_request query,
                               struct kl_read_result *read, struct kl_error *error)
{
    struct kl_cold_read **cold = request->cold_read;
    if (*cold && kl_cold_read_matches(*cold, &query)) {
        read->offsets = request->result->read.offsets;
        const enum kl_status status = kl_cold_read_result(*cold, &query, read, error);
        /* If the cold read reached the end of the log, more may have been appended since. */
        struct kl_read_result newer;
        if (status == KL_OK && !read->has_more &&
            read->next_offset < kl_read_bound_offset(read->offsets, query.bound) &&
            read_unlocked(partition, &query, &newer, NULL) == KL_OK) {
            kl_read_result_fini(read);
            *read = newer;
        }
        return status;
    }
    kl_cold_read_drop_locked(cold);
    const enum kl_status status = read_unlocked(partition, &query, read, error);
    if (status != KL_AGAIN) {
        return status;
    }
    if (limits->max_cold_bytes == 0 && limits->max_bytes > 0) {
        *read =
            (struct kl_read_result){ .has_more = true, .offsets = request->result->read.offsets };
        return KL_OK;
    }
    query.max_bytes = KL_MIN(query.max_bytes, limits->max_cold_bytes);
    *cold = kl_cold_read_start(partition, &query, request->listener, limits->now_ms);
    return *cold ? KL_AGAIN : KL_LIMIT;
}

static void read_remote(struct kl_partition *partition, const struct kl_partition_fetch *request,
                        const struct kl_fetch_limits *limits, struct kl_read_request query)
{
    struct kl_fetch_result *result = request->result;
    kl_cold_read_drop_locked(request->cold_read);
    if (request->params->replica_id >= 0) {
        result->error = KL_WIRE_OFFSET_MOVED_TO_TIERED_STORAGE;
        return;
    }
    query.max_bytes = KL_MIN(query.max_bytes, limits->max_remote_bytes);
    const size_t load_bytes = KL_MIN(query.max_bytes, limits->max_remote_load_bytes);
    /* A fetch with no room for any bytes still gets its first batch. */
    const bool needs_first_batch = query.max_bytes == 0 && query.at_least_one;
    struct kl_error error;
    const enum kl_status status = kl_partition_read_remote(
        partition, &query, needs_first_batch ? 1 : load_bytes, &result->read, &error);
    result->is_remote = true;
    if (status == KL_AGAIN) {
        result->is_loading_remote = true;
        kl_partition_listen(partition, request->listener, false);
    } else if (status != KL_OK && status != KL_LIMIT) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot read %s-%d at offset %lld: %s", partition->topic.data,
                       partition->index, (long long)query.offset, error.message);
        result->error = KL_WIRE_KAFKA_STORAGE_ERROR;
    }
}

static void read_records(struct kl_partition *partition, const struct kl_partition_fetch *request,
                         const struct kl_fetch_limits *limits)
{
    struct kl_fetch_result *result = request->result;
    const struct kl_read_request query = {
        .offset = request->position->offset,
        .max_bytes = KL_MIN(limits->max_bytes, (size_t)request->position->max_bytes),
        .bound = bound_of(request->params),
        .at_least_one = limits->at_least_one,
        .is_for_response = true,
        .max_copy_bytes = limits->max_copy_bytes,
        .was_woken = limits->was_woken,
    };
    result->needs_reread = true;
    if (query.max_bytes == 0 && !query.at_least_one) {
        result->read.has_more = true;
        return;
    }
    struct kl_read_result read = { 0 };
    struct kl_error error;
    const enum kl_status status = query.offset < result->read.offsets.local_start
                                      ? KL_NOT_FOUND
                                      : read_log(partition, request, limits, query, &read, &error);
    if (status == KL_OK) {
        result->read = read;
    } else if (status == KL_NOT_FOUND &&
               kl_is_remote_offset(kl_log_offsets(partition->log), query.offset)) {
        read_remote(partition, request, limits, query);
    } else if (status == KL_NOT_FOUND) {
        result->error = KL_WIRE_OFFSET_OUT_OF_RANGE;
    } else if (status == KL_CLOSED) {
        result->error = KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    } else if (status == KL_CORRUPT) {
        result->error = KL_WIRE_CORRUPT_MESSAGE;
    } else if (status == KL_AGAIN) {
        result->is_loading = true;
    } else if (status != KL_LIMIT) {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot read %s-%d: %s", partition->topic.data,
                       partition->index, error.message);
        result->error = KL_WIRE_KAFKA_STORAGE_ERROR;
    }
}

void kl_partition_fetch(struct kl_partition *partition, const struct kl_partition_fetch *request,
                        const struct kl_fetch_limits *limits)
{
    const struct kl_fetch_params *params = request->params;
    struct kl_fetch_result *result = request->result;

    kl_partition_lock(partition);
    /* Stop listening, so that the changes that this fetch causes do not wake the fetch itself. */
    kl_list_remove(&request->listener->link);
    const bool has_records = validate_fetch(partition, request, limits->now_ms);
    if (limits->listen || result->is_opening) {
        kl_partition_listen(partition, request->listener,
                            params->replica_id >= 0 && !params->wants_no_records);
    }
    if (has_records) {
        read_records(partition, request, limits);
    }
    kl_partition_unlock(partition);

    /* A follower that starts after the remote tier takes its log start offset from the error. */
    if (result->error != KL_WIRE_NONE && result->error != KL_WIRE_OFFSET_MOVED_TO_TIERED_STORAGE) {
        result->read.offsets = no_offsets;
    }
}
