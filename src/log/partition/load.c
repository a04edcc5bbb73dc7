/* Creates a new partition directory, or loads a log from an existing one. */
#include <inttypes.h>

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "partition/keep_truncated.h"
#include "partition/recovery.h"
#include "swap/recovery.h"

#define MAX_TOPIC_ID_FILE_BYTES KL_KIB
#define TOPIC_ID_PREFIX "version: 0\ntopic_id: "

static enum kl_status write_topic_id(struct kl_log *log, struct kl_uuid topic_id,
                                     struct kl_error *error)
{
    char *text = kl_format(TOPIC_ID_PREFIX "%s", kl_uuid_format(topic_id).text);
    const enum kl_status status =
        kl_path_replace_unsynced(kl_path_of("%s/" KL_TOPIC_ID_FILE, log->identity.path).text,
                                 kl_str_bytes(kl_str_from(text)), error);
    free(text);
    log->identity.topic_id = topic_id;
    log->is_new = true;
    return status;
}

static bool parse_topic_id(struct kl_str text, struct kl_uuid *topic_id)
{
    const struct kl_str key = KL_STR("topic_id:");
    struct kl_str version;
    if (!kl_str_split(&text, '\n', &version) || !kl_str_is(kl_str_trim(version), "version: 0") ||
        !kl_str_starts_with(text, key)) {
        return false;
    }
    return kl_uuid_parse(kl_str_trim((struct kl_str){ text.data + key.size, text.size - key.size }),
                         topic_id);
}

static enum kl_status read_topic_id(struct kl_log *log, struct kl_error *error)
{
    const struct kl_path path = kl_path_of("%s/" KL_TOPIC_ID_FILE, log->identity.path);
    struct kl_buf text = { 0 };
    const enum kl_status status = kl_path_read(path.text, MAX_TOPIC_ID_FILE_BYTES, &text, error);
    struct kl_uuid topic_id;
    if (status == KL_OK && parse_topic_id(kl_buf_str(&text), &topic_id)) {
        log->identity.topic_id = topic_id;
    } else if (status == KL_OK) {
        KL_WARN(STORAGE, "%s is damaged", path.text);
    }
    kl_buf_fini(&text);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

enum kl_status kl_log_create(struct kl_log *log, struct kl_uuid topic_id, struct kl_error *error)
{
    KL_TRY(kl_dir_create(log->identity.path, error));
    KL_TRY(write_topic_id(log, topic_id, error));
    return kl_log_add_segment(log, 0, error);
}

typedef KL_VEC(unsigned) type_masks;

static bool parse_file_type(struct kl_str suffix, enum kl_file_type *type)
{
    for (*type = 0; *type < KL_FILE_TYPE_COUNT; ++*type) {
        if (kl_str_is(suffix, kl_file_formats[*type].suffix)) {
            return true;
        }
    }
    return false;
}

/* Handles the files that have one base offset: adds their segment, or deletes them if they are
 * indexes without a .log. */
static enum kl_status take_files(struct kl_log *log, int64_t offset, unsigned types,
                                 type_masks *sets, struct kl_error *error)
{
    if (types & 1U << KL_SEGMENT_LOG) {
        KL_VEC_PUSH(&log->segments, kl_segment_new(offset));
        KL_VEC_PUSH(sets, types);
        return KL_OK;
    }
    if (types == 0) {
        return KL_OK;
    }
    /* A process that crashed may have deleted the .log without syncing the directory. Sync first,
     * so that a power failure cannot bring the .log back without its indexes. */
    KL_TRY(kl_dir_sync(log->identity.path, error));
    return kl_segment_remove_files(log->identity.path, offset, types, "", error);
}

/* The listing is sorted and the names are zero-padded, so the offsets come in ascending order. */
static enum kl_status take_listing(struct kl_log *log, struct kl_dir_listing listing,
                                   type_masks *sets, struct kl_error *error)
{
    int64_t current = 0;
    unsigned types = 0;
    KL_EACH(entry, listing) {
        int64_t offset;
        struct kl_str suffix;
        enum kl_file_type type;
        if (!kl_name_parse_offset(kl_str_from(entry->name), &offset, &suffix)) {
            continue;
        }
        if (offset != current) {
            KL_TRY(take_files(log, current, types, sets, error));
            current = offset;
            types = 0;
        }
        if (kl_str_is(suffix, KL_SNAPSHOT_SUFFIX)) {
            KL_VEC_PUSH(&log->snapshots, offset);
        } else if (parse_file_type(suffix, &type)) {
            types |= 1U << type;
        }
    }
    return take_files(log, current, types, sets, error);
}

static enum kl_status read_epochs(struct kl_log *log, bool *has_epochs, struct kl_error *error)
{
    const struct kl_path path = kl_path_of("%s/" KL_EPOCH_CHECKPOINT_FILE, log->identity.path);
    const enum kl_status status = kl_epoch_cache_read(&log->epochs, path.text, error);
    *has_epochs = status == KL_OK;
    if (status == KL_CORRUPT) {
        KL_WARN(STORAGE, "%s; rebuilding it", error->message);
        log->epochs.is_dirty = true;
        return KL_OK;
    }
    return status == KL_NOT_FOUND ? KL_OK : status;
}

static enum kl_status recover(struct kl_log *log, const struct kl_log_saved_state *origin,
                              const unsigned *types, struct kl_arena *arena, struct kl_error *error)
{
    enum kl_index_check *index_checks =
        KL_ARENA_ARRAY(arena, enum kl_index_check, log->segments.count);
    log->end = INT64_MAX;
    for (size_t i = 0; i < log->segments.count; i++) {
        KL_TRY(kl_segment_inspect(log, log->segments.items[i], kl_log_segment_end(log, i), types[i],
                                  &index_checks[i], error));
    }
    struct kl_recovery recovery = {
        .log = log,
        .index_checks = index_checks,
        .recovery_point =
            origin->was_clean ? INT64_MAX : origin->saved[KL_CHECKPOINT_RECOVERY_POINT],
        .high_watermark = origin->saved[KL_CHECKPOINT_HIGH_WATERMARK],
        .gaps_mean_loss = origin->knows_recovery_point,
    };
    KL_TRY(read_epochs(log, &recovery.has_epochs, error));
    /* After a process crash, files may exist in the page cache without being durable. */
    log->has_unsynced_dir_entries = !origin->was_clean;
    log->is_new = !origin->was_clean && log->snapshots.count == 0;
    log->is_loading = true;
    KL_TRY(kl_log_recover(&recovery, error));
    log->is_loading = false;
    return KL_OK;
}

/* Writes the leader epochs and indexes that recovery rebuilt only in memory, and that the next
 * recovery would not rebuild. */
static enum kl_status write_repairs(struct kl_log *log, const struct kl_log_saved_state *origin,
                                    struct kl_error *error)
{
    struct kl_segment *active = kl_log_active_segment(log);
    enum kl_status status = KL_OK;
    if (log->recovery_point > origin->saved[KL_CHECKPOINT_RECOVERY_POINT]) {
        status = kl_log_write_epochs(log, true, error);
    }
    if (status == KL_OK && (active->indexes[KL_OFFSET_INDEX].is_missing ||
                            active->indexes[KL_TIME_INDEX].is_missing)) {
        status = kl_log_write_indexes(log, active, "", false, error);
    }
    return status == KL_NO_SPACE ? KL_OK : status;
}

/* Detects records that were lost after a clean shutdown, by comparing the log end offset with the
 * checkpointed recovery point. Recovery alone can miss such a loss, when all files of a segment are
 * gone, or when an interrupted startup has deleted the last producer snapshot. */
static void check_clean_end(struct kl_log *log, const struct kl_log_saved_state *origin)
{
    const int64_t clean_end = origin->saved[KL_CHECKPOINT_RECOVERY_POINT];
    if (origin->was_clean && log->end < clean_end && !log->identity.was_damaged) {
        KL_ERROR(STORAGE,
                 "%s has lost records: it ends at offset %" PRId64 ", but ended at %" PRId64
                 " when it was shut down",
                 log->identity.path, log->end, clean_end);
        log->identity.was_damaged = true;
    }
}

static enum kl_status init_offsets(struct kl_log *log, const int64_t *saved, struct kl_error *error)
{
    log->size_bytes = 0;
    KL_EACH(segment, log->segments) {
        log->size_bytes += (*segment)->size;
    }
    log->start = log->local_start =
        KL_MAX(saved[KL_CHECKPOINT_START], log->segments.items[0]->base_offset);
    if (log->start > log->end) {
        KL_WARN(STORAGE,
                "%s ends at offset %" PRId64 ", below its start, and goes on from %" PRId64,
                log->identity.path, log->end, log->start);
        KL_TRY(kl_log_truncate_fully_locked(log, log->start, error));
    }
    const int64_t high_watermark = KL_MIN(saved[KL_CHECKPOINT_HIGH_WATERMARK], log->end);
    log->high_watermark = KL_MAX(high_watermark, log->start);
    log->first_dirty_offset =
        saved[KL_CHECKPOINT_CLEANER] <= log->end ? saved[KL_CHECKPOINT_CLEANER] : 0;
    if (log->first_dirty_offset > log->start) {
        log->last_horizon_ms = KL_UNKNOWN_HORIZON;
    }
    log->unsynced_since_ms = kl_monotonic_ms();
    kl_producer_table_set_high_watermark(log->producers, log->high_watermark);
    /* Only the topic's config tells whether the records from the checkpointed log start offset up
     * to the first segment are in the remote tier, or were deleted after the checkpoint. */
    if (log->is_metadata) {
        kl_log_trim_epochs(log);
    } else {
        log->loaded_start = saved[KL_CHECKPOINT_START];
    }
    return kl_log_remove_snapshots(log, -1, log->segments.items[0]->base_offset - 1, false, error);
}

static enum kl_status load(struct kl_log *log, const struct kl_log_saved_state *origin,
                           struct kl_arena *arena, type_masks *types, struct kl_error *error)
{
    struct kl_dir_listing listing;
    KL_TRY(kl_swap_recover(log->identity.path, arena, &listing, &log->identity.was_damaged, error));
    kl_log_find_truncated(log, listing);
    KL_TRY(read_topic_id(log, error));
    KL_TRY(take_listing(log, listing, types, error));
    if (types->count > 0) {
        KL_TRY(recover(log, origin, types->items, arena, error));
        KL_TRY(write_repairs(log, origin, error));
    } else {
        log->is_new = true;
        log->synced = log->recovery_point = origin->saved[KL_CHECKPOINT_START];
        KL_TRY(kl_log_remove_snapshots(log, -1, INT64_MAX, false, error));
        KL_TRY(kl_path_remove(kl_path_of("%s/" KL_EPOCH_CHECKPOINT_FILE, log->identity.path).text,
                              error));
        KL_TRY(kl_log_add_segment(log, log->recovery_point, error));
    }
    check_clean_end(log, origin);
    log->config.keeps_remote_start = origin->has_start && !log->is_metadata;
    return init_offsets(log, origin->saved, error);
}

enum kl_status kl_log_load(struct kl_log *log, const struct kl_log_saved_state *origin,
                           struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    type_masks types = { 0 };
    const enum kl_status status = load(log, origin, &arena, &types, error);
    KL_VEC_FINI(&types);
    kl_arena_fini(&arena);
    return status;
}

enum kl_status kl_log_load_metadata(struct kl_log *log, const struct kl_log_config *config,
                                    struct kl_error *error)
{
    static const struct kl_uuid metadata_topic_id = { .bytes = { [15] = 1 } };
    log->is_metadata = true;
    log->config = *config;
    const int64_t nothing_saved[KL_CHECKPOINT_COUNT] = { 0 };
    const struct kl_log_saved_state origin = { .saved = nothing_saved,
                                               .knows_recovery_point = true };
    KL_TRY(kl_dir_create(log->identity.path, error));
    KL_TRY(kl_log_load(log, &origin, error));
    return kl_uuid_is_zero(log->identity.topic_id) ? write_topic_id(log, metadata_topic_id, error)
                                                   : KL_OK;
}
