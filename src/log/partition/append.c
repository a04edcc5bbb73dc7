/* Validates and appends batches to the active segment, as a leader or as a follower. */
#include "klamm/log/append.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/protocol/topic_name.h"
#include "partition/access.h"

/* A log subtracts its appended bytes from the directory's headroom in steps of this size, so that
 * appends to different logs seldom write to the same counter. */
#define CHARGE_STEP_BYTES ((int64_t)(64 * KL_KIB))

/* Once this many bytes of one index are buffered in memory, a background job writes them. */
#define MAX_INDEX_TAIL_BYTES (4 * KL_KIB)

static enum kl_status refuse(struct kl_appended *appended, enum kl_wire_error refusal)
{
    appended->refusal = refusal;
    return KL_INVALID;
}

static bool is_too_old(const struct kl_log_config *config, const struct kl_segment *segment,
                       const struct kl_batch_run *run, int64_t now_ms)
{
    int64_t max_age_ms = config->segment_ms;
    if (config->cleanup_compact) {
        max_age_ms = KL_MIN(max_age_ms, config->max_compaction_lag_ms);
    }
    const int64_t max_jitter_ms = KL_MIN(config->segment_jitter_ms, max_age_ms);
    if (max_jitter_ms > 0) {
        max_age_ms -= (int64_t)(segment->jitter_seed % (uint64_t)max_jitter_ms);
    }
    if (segment->first_timestamp < 0) {
        return now_ms - segment->started_ms > max_age_ms;
    }
    return run->max_timestamp > segment->first_timestamp &&
           run->max_timestamp - segment->first_timestamp > max_age_ms;
}

static bool is_index_full(const struct kl_log_config *config, const struct kl_segment *segment,
                          enum kl_file_type type, int64_t spare_entries)
{
    return kl_segment_entry_count(segment, type) + spare_entries >=
           config->segment_index_bytes / (int64_t)kl_file_formats[type].entry_bytes;
}

static bool needs_roll(const struct kl_log *log, const struct kl_batch_run *run, int64_t now_ms)
{
    const struct kl_log_config *config = &log->config;
    const struct kl_segment *segment = kl_log_active_segment(log);
    if (run->last_offset - segment->base_offset > INT32_MAX) {
        return true;
    }
    return segment->size > 0 && (segment->size + (int64_t)run->bytes.size > config->segment_bytes ||
                                 is_too_old(config, segment, run, now_ms) ||
                                 is_index_full(config, segment, KL_OFFSET_INDEX, 0) ||
                                 is_index_full(config, segment, KL_TIME_INDEX, 1));
}

/* Such a log may use the reserved space, because a full disk is freed only by recording copies. */
static bool lists_remote_segments(const struct kl_log *log)
{
    return kl_str_is(log->identity.topic, KL_REMOTE_METADATA_TOPIC);
}

static enum kl_status check_ready(struct kl_log *log, const struct kl_batch_run *run,
                                  int64_t now_ms, struct kl_error *error)
{
    const struct kl_log_dir *dir = log->dir;
    if (!run->may_use_reserve && !log->is_metadata) {
        if (kl_log_dir_is_full(dir)) {
            return kl_fail(error, KL_NO_SPACE, "the log directory %s is full",
                           kl_log_dir_path(dir));
        }
        if (!kl_log_dir_has_headroom(dir)) {
            return KL_AGAIN;
        }
    }
    if (needs_roll(log, run, now_ms)) {
        /* A segment spans at most 2^31 offsets. After a larger gap in a compacted log, the new
         * segment must start at the batch instead of at the log end offset. */
        const bool skips_offsets = run->last_offset - log->end > INT32_MAX;
        log->requested_roll_offset = skips_offsets ? run->first.header.base_offset : log->end;
        return KL_AGAIN;
    }
    return kl_log_active_segment(log)->handles[KL_SEGMENT_LOG] ? KL_OK : KL_AGAIN;
}

static void account_for_batch(struct kl_log *log, struct kl_segment *segment,
                              const struct kl_batch_run *run, const struct kl_stored_batch *parsed,
                              int64_t now_ms)
{
    kl_segment_add_batch(segment, parsed, log->config.index_interval_bytes);
    kl_segment_remember_batch(segment, parsed);
    kl_epoch_cache_add_batch(&log->epochs, parsed->header.leader_epoch, parsed->header.base_offset);
    struct kl_index_entry aborted;
    const bool aborts = run->is_catching_up
                            ? kl_producer_table_replay(log->producers, parsed, now_ms, &aborted)
                            : kl_producer_table_apply(log->producers, parsed, now_ms, &aborted);
    if (aborts) {
        kl_segment_add_aborted(segment, &aborted);
    }
}

static void account_for_run(struct kl_log *log, struct kl_segment *segment,
                            const struct kl_batch_run *run, int64_t now_ms)
{
    if (segment->size == 0) {
        segment->started_ms = now_ms;
    }
    segment->modified_ms = now_ms;
    account_for_batch(log, segment, run, &run->first, now_ms);
    const size_t first_size = run->first.header.size_bytes;
    struct kl_bytes rest = { run->bytes.data + first_size, run->bytes.size - first_size };
    struct kl_bytes batch;
    struct kl_stored_batch parsed;
    while (rest.size > 0 && kl_stored_batch_next(&rest, &batch, &parsed) == KL_OK) {
        account_for_batch(log, segment, run, &parsed, now_ms);
    }

    if (log->synced >= log->end) {
        log->unsynced_since_ms = kl_monotonic_ms();
    }
    log->end = run->last_offset + 1;
    log->size_bytes += (int64_t)run->bytes.size;
    log->uncharged_bytes += (int64_t)run->bytes.size;
    if (log->uncharged_bytes >= CHARGE_STEP_BYTES) {
        kl_log_dir_use_headroom(log->dir, log->uncharged_bytes);
        log->uncharged_bytes = 0;
    }
}

static enum kl_status reserve_run(struct kl_log *log, const struct kl_batch_run *run,
                                  int64_t now_ms, struct kl_appended *appended,
                                  struct kl_error *error)
{
    KL_TRY(check_ready(log, run, now_ms, error));
    const struct kl_segment *segment = kl_log_active_segment(log);
    log->has_reserved = true;
    log->reserved = (struct kl_reserved_append){
        .run = *run,
        .handle = kl_cached_file_retain(segment->handles[KL_SEGMENT_LOG]),
        .position = segment->size,
        .now_ms = now_ms,
    };
    appended->is_reserved = true;
    return KL_OK;
}

static enum kl_status reserve_as_leader(struct kl_log *log, const void *request,
                                        struct kl_batch_run *run, struct kl_appended *appended,
                                        struct kl_error *error)
{
    const struct kl_append *append = request;
    struct kl_batch_header *header = &run->first.header;
    if (append->leader_epoch < log->fence_epoch) {
        kl_fail(error, KL_INVALID, "Leader epoch %" PRId32 " of %s has ended.",
                append->leader_epoch, log->name.data);
        return refuse(appended, KL_WIRE_NOT_LEADER_OR_FOLLOWER);
    }
    if (append->size > (size_t)log->config.segment_bytes) {
        kl_fail(error, KL_INVALID, "The batch has %zu bytes, but segment.bytes is %" PRId32 ".",
                append->size, log->config.segment_bytes);
        return refuse(appended, KL_WIRE_RECORD_LIST_TOO_LARGE);
    }
    /* Only a damaged file name or checkpoint leads to so high an offset. A batch appended there
     * could never be read. */
    if (log->end >= INT64_MAX - INT32_MAX - 1) {
        kl_fail(error, KL_INVALID, "%s ends at offset %" PRId64 ", and has no offsets left.",
                log->name.data, log->end);
        return refuse(appended, KL_WIRE_KAFKA_STORAGE_ERROR);
    }
    const int64_t now_ms = kl_wall_ms();
    if (header->producer_id >= 0) {
        const struct kl_batch_metadata *original =
            append->origin == KL_APPEND_CLIENT
                ? kl_producer_table_find_duplicate(log->producers, &run->first)
                : NULL;
        if (original) {
            /* A producer that is still retrying must not expire. */
            kl_producer_table_touch(log->producers, header->producer_id, now_ms);
            appended->first_offset = original->last_offset - original->offset_delta;
            appended->last_offset = original->last_offset;
            appended->max_timestamp = original->timestamp;
            appended->is_duplicate = true;
            appended->needs_sync = kl_log_must_sync(log, original->last_offset + 1);
            return KL_OK;
        }
        enum kl_wire_error refusal =
            kl_producer_table_check(log->producers, &run->first, append, error);
        if (refusal == KL_WIRE_NONE && append->origin == KL_APPEND_CLIENT) {
            refusal = kl_producer_table_admit(log->producers, header->producer_id,
                                              header->base_sequence, now_ms, error);
        }
        if (refusal != KL_WIRE_NONE) {
            return refuse(appended, refusal);
        }
    }
    header->base_offset = log->end;
    header->leader_epoch = append->leader_epoch;
    run->last_offset = kl_batch_last_offset(header);
    kl_batch_assign(append->batch, log->end, append->leader_epoch);
    return reserve_run(log, run, now_ms, appended, error);
}

static enum kl_status reserve_as_follower(struct kl_log *log, const void *request,
                                          struct kl_batch_run *run, struct kl_appended *appended,
                                          struct kl_error *error)
{
    const struct kl_follower_append *copy = request;
    const int64_t first_offset = run->first.header.base_offset;
    if (copy->leader_epoch >= 0 && copy->leader_epoch < log->fence_epoch) {
        kl_fail(error, KL_INVALID, "leader epoch %" PRId32 " of %s has ended", copy->leader_epoch,
                log->name.data);
        return refuse(appended, KL_WIRE_FENCED_LEADER_EPOCH);
    }
    if (first_offset >= log->end) {
        return reserve_run(log, run, kl_wall_ms(), appended, error);
    }
    /* DeleteRecords can put the leader's log start offset, and so an empty follower's, in the
     * middle of a batch. The follower then restarts its log at the batch's base offset. */
    if (log->start == log->end && kl_stored_batch_last_offset(&run->first) >= log->end) {
        log->requested_start_offset = first_offset;
        return KL_AGAIN;
    }
    kl_fail(error, KL_INVALID, "a batch starts at offset %" PRId64 ", but %s ends at %" PRId64,
            first_offset, log->name.data, log->end);
    return refuse(appended, KL_WIRE_OFFSET_OUT_OF_RANGE);
}

typedef enum kl_status reserve_step(struct kl_log *log, const void *request,
                                    struct kl_batch_run *run, struct kl_appended *appended,
                                    struct kl_error *error);

static enum kl_status reserve(struct kl_log *log, reserve_step *step, const void *request,
                              struct kl_batch_run *run, struct kl_appended *appended,
                              struct kl_error *error)
{
    pthread_mutex_lock(&log->mutex);
    enum kl_status status = kl_log_check_usable(log, error);
    if (status == KL_OK) {
        status = log->state != KL_LOG_SERVING || log->has_reserved
                     ? KL_AGAIN
                     : step(log, request, run, appended, error);
    }
    pthread_mutex_unlock(&log->mutex);
    return appended->refusal != KL_WIRE_NONE ? status : kl_log_dir_report(log->dir, status, error);
}

static const struct kl_appended nothing_appended = {
    .first_offset = -1,
    .last_offset = -1,
    .max_timestamp = KL_NO_TIMESTAMP,
};

enum kl_status kl_log_reserve(struct kl_log *log, const struct kl_append *append,
                              struct kl_appended *appended, struct kl_error *error)
{
    *appended = nothing_appended;
    struct kl_batch_run run = { .may_use_reserve = append->origin == KL_APPEND_COORDINATOR ||
                                                   lists_remote_segments(log) };
    struct kl_bytes rest = { append->batch, append->size };
    if (kl_stored_batch_next(&rest, &run.bytes, &run.first) != KL_OK || rest.size > 0 ||
        run.first.is_legacy) {
        kl_fail(error, KL_INVALID, "The records are not one well-formed batch.");
        return refuse(appended, KL_WIRE_INVALID_RECORD);
    }
    run.max_timestamp = run.first.header.max_timestamp;
    return reserve(log, reserve_as_leader, append, &run, appended, error);
}

/* Validates the fetched batches, and fills run with as many of them as one append can take. */
static enum kl_status gather_run(const struct kl_follower_append *copy, struct kl_batch_run *run,
                                 struct kl_appended *appended, struct kl_error *error)
{
    *run = (struct kl_batch_run){ .bytes = { copy->batches.data, 0 },
                                  .has_only_markers = true,
                                  .last_offset = -1,
                                  .max_timestamp = KL_NO_TIMESTAMP };
    struct kl_bytes rest = copy->batches;
    while (rest.size > 0) {
        struct kl_bytes batch;
        struct kl_stored_batch parsed;
        const enum kl_status status = kl_stored_batch_next(&rest, &batch, &parsed);
        if (status == KL_AGAIN) {
            break;
        }
        if (status != KL_OK || !kl_stored_batch_checksum_matches(&parsed, batch.data)) {
            kl_fail(error, KL_INVALID, "the batch at byte %zu of the fetch is damaged",
                    run->bytes.size);
            return refuse(appended, KL_WIRE_CORRUPT_MESSAGE);
        }
        if (parsed.header.base_offset <= run->last_offset) {
            kl_fail(error, KL_INVALID, "offset %" PRId64 " follows offset %" PRId64 " in the fetch",
                    parsed.header.base_offset, run->last_offset);
            return refuse(appended, KL_WIRE_OFFSET_OUT_OF_RANGE);
        }
        if (run->bytes.size == 0) {
            run->first = parsed;
        }
        if ((copy->leader_epoch >= 0 && parsed.header.leader_epoch > copy->leader_epoch) ||
            kl_stored_batch_last_offset(&parsed) - run->first.header.base_offset > INT32_MAX ||
            run->bytes.size + batch.size > INT32_MAX) {
            break;
        }
        run->bytes.size += batch.size;
        run->has_only_markers &= parsed.header.is_control;
        run->last_offset = kl_stored_batch_last_offset(&parsed);
        run->max_timestamp = KL_MAX(run->max_timestamp, parsed.header.max_timestamp);
    }
    return KL_OK;
}

enum kl_status kl_log_reserve_as_follower(struct kl_log *log, const struct kl_follower_append *copy,
                                          struct kl_appended *appended, struct kl_error *error)
{
    *appended = nothing_appended;
    struct kl_batch_run run;
    KL_TRY(gather_run(copy, &run, appended, error));
    if (run.bytes.size == 0) {
        return KL_OK;
    }
    run.may_use_reserve =
        copy->is_in_isr && (run.has_only_markers || kl_topic_is_internal(log->identity.topic) ||
                            lists_remote_segments(log));
    run.is_catching_up = !copy->is_in_isr;
    return reserve(log, reserve_as_follower, copy, &run, appended, error);
}

void kl_log_write_reserved(struct kl_log *log)
{
    struct kl_reserved_append *reserved = &log->reserved;
    const struct kl_file *file = &reserved->handle->file;
    const struct kl_bytes bytes = reserved->run.bytes;
    struct kl_error error;
    enum kl_status status = kl_file_write(file, reserved->position, bytes.data, bytes.size, &error);
    if (status == KL_OK) {
        return;
    }
    /* Remove any partly written bytes. They must not reappear after a restart, or remain after the
     * end of a later, shorter append. */
    if (kl_file_truncate(file, reserved->position, NULL) != KL_OK) {
        status = KL_IO;
    }
    reserved->status = kl_log_dir_report(log->dir, status, &error);
    reserved->failure = kl_strdup(error.message);
}

static bool has_long_index_tail(const struct kl_segment *segment)
{
    for (size_t type = 0; type < KL_INDEX_COUNT; type++) {
        if (segment->indexes[type].tail.size >= MAX_INDEX_TAIL_BYTES) {
            return true;
        }
    }
    return false;
}

enum kl_status kl_log_publish(struct kl_log *log, struct kl_appended *appended,
                              struct kl_error *error)
{
    const struct kl_reserved_append *reserved = &log->reserved;
    const struct kl_batch_run *run = &reserved->run;
    const enum kl_status status = reserved->status;
    *appended = nothing_appended;

    pthread_mutex_lock(&log->mutex);
    KL_ASSERT(log->has_reserved);
    struct kl_segment *segment = kl_log_active_segment(log);
    if (status == KL_OK) {
        account_for_run(log, segment, run, reserved->now_ms);
        appended->first_offset = run->first.header.base_offset;
        appended->last_offset = run->last_offset;
        appended->max_timestamp = run->max_timestamp;
        appended->size = run->bytes.size;
        appended->needs_sync = kl_log_must_sync(log, run->last_offset + 1);
    } else {
        kl_fail(error, status, "%s", reserved->failure);
        free(reserved->failure);
    }
    const bool needs_flush = !log->is_flush_queued && has_long_index_tail(segment);
    kl_cached_file_release(reserved->handle);
    log->has_reserved = false;
    if (log->state == KL_LOG_APPENDS_PAUSED) {
        pthread_cond_signal(&log->is_published);
    }
    pthread_mutex_unlock(&log->mutex);
    if (needs_flush) {
        kl_log_schedule_flush(log);
    }
    return status;
}

/* Takes the result of a reservation, and does the other two steps. Returns whether the append must
 * be repeated, which it has then prepared the log for. */
static bool complete_or_prepare(struct kl_log *log, bool may_block, enum kl_status *status,
                                struct kl_appended *appended, struct kl_error *error)
{
    if (appended->is_reserved) {
        kl_log_write_reserved(log);
        *status = kl_log_publish(log, appended, error);
    }
    const bool may_repeat =
        may_block && (*status == KL_AGAIN || (*status == KL_NO_SPACE && log->is_metadata &&
                                              kl_log_dir_release_reserve(log->dir)));
    if (may_repeat) {
        *status = kl_log_prepare_append(log, error);
    }
    return may_repeat && *status == KL_OK;
}

enum kl_status kl_log_append(struct kl_log *log, const struct kl_append *append,
                             struct kl_appended *appended, struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    enum kl_status status;
    do {
        status = kl_log_reserve(log, append, appended, error);
    } while (complete_or_prepare(log, append->may_block, &status, appended, error));
    return status;
}

enum kl_status kl_log_append_as_follower(struct kl_log *log, const struct kl_follower_append *copy,
                                         struct kl_appended *appended, struct kl_error *error)
{
    struct kl_error own_error;
    error = error ? error : &own_error;
    enum kl_status status;
    do {
        status = kl_log_reserve_as_follower(log, copy, appended, error);
    } while (complete_or_prepare(log, copy->may_block, &status, appended, error));
    return status;
}
