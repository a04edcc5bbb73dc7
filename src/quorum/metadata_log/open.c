/* Opens the metadata log after a clean shutdown or a crash: checks for damage, loads the newest
 * usable snapshot, and replays the log after it. */
#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/file.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/log/log_manager.h"
#include "klamm/log/read.h"
#include "metadata_log/internal.h"

#define REPLAY_CHUNK_BYTES KL_MIB

#define DAMAGED ".damaged"

/* Log recovery truncates at damaged data, and saves the removed bytes in a *.damaged file. If the
 * log now ends below the recorded synced offset, committed records were lost, and opening fails.
 * The file stays, so every restart fails too until an operator acts. Otherwise only unsynced writes
 * were torn, and the file is renamed to *.torn. */
static enum kl_status check_damaged_files(struct kl_log *log, struct kl_error *error)
{
    const char *dir = kl_log_identity(log)->path;
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing = { 0 };
    enum kl_status status = kl_dir_list(dir, &arena, &listing, error);
    KL_EACH(entry, listing) {
        if (status != KL_OK || !kl_str_ends_with(kl_str_from(entry->name), KL_STR(DAMAGED))) {
            continue;
        }
        if (kl_log_offsets(log).end < kl_synced_offset_read(dir)) {
            status = kl_fail(error, KL_CORRUPT,
                             "the metadata log has lost committed records. Restore %s from a "
                             "backup or, to go on without them, move its *" DAMAGED " files away",
                             dir);
            continue;
        }
        const struct kl_str from = kl_arena_format(&arena, "%s/%s", dir, entry->name);
        const struct kl_str to =
            kl_arena_format(&arena, "%.*s.torn", (int)(from.size - strlen(DAMAGED)), from.data);
        KL_WARN(QUORUM, "a crash tore the last writes to the metadata log; they are kept in %s",
                to.data);
        status = kl_path_rename(from.data, to.data, error);
    }
    kl_arena_fini(&arena);
    return status;
}

enum kl_status kl_metadata_log_record_synced_offset(struct kl_metadata_log *metadata_log,
                                                    struct kl_error *error)
{
    const enum kl_status status = kl_log_sync(metadata_log->log, INT64_MAX, error);
    return status == KL_OK ? kl_synced_offset_open(&metadata_log->synced_offset_file,
                                                   kl_log_identity(metadata_log->log)->path,
                                                   kl_log_offsets(metadata_log->log).synced, error)
                           : status;
}

static enum kl_status open_log(struct kl_metadata_log *metadata_log,
                               struct kl_log_manager *log_manager, const struct kl_config *config,
                               struct kl_error *error)
{
    struct kl_log_config log_config = kl_log_config_default();
    log_config.segment_bytes = kl_config_int(config, KL_SET_METADATA_LOG_SEGMENT_BYTES);
    log_config.segment_ms = kl_config_long(config, KL_SET_METADATA_LOG_SEGMENT_MS);
    enum kl_status status =
        kl_log_manager_open_metadata_log(log_manager, &log_config, &metadata_log->log, error);
    return status == KL_OK
               ? kl_snapshot_store_open(metadata_log->log, &metadata_log->snapshots, error)
               : status;
}

static enum kl_status load_snapshot(struct kl_metadata_log *metadata_log,
                                    const struct kl_snapshot_file *file, struct kl_error *error)
{
    char *path = kl_snapshot_store_path(metadata_log->snapshots, file->id);
    const enum kl_status status =
        kl_snapshot_file_load(path, file->id, &metadata_log->loader, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "cannot load the snapshot %s", path);
    }
    free(path);
    return status;
}

/* Loads the newest snapshot. A corrupt snapshot is skipped if the log covers every offset from the
 * previous snapshot, or from 0, up to it. */
static enum kl_status load_newest_snapshot(struct kl_metadata_log *metadata_log,
                                           struct kl_error *error)
{
    const struct kl_log_offsets log = kl_log_offsets(metadata_log->log);
    struct kl_snapshot_file file;
    bool has_file = kl_snapshot_store_newest(metadata_log->snapshots, INT64_MAX, &file);
    while (has_file) {
        const enum kl_status status = load_snapshot(metadata_log, &file, error);
        if (status != KL_CORRUPT) {
            return status;
        }
        const struct kl_position damaged = file.id;
        has_file = kl_snapshot_store_newest(metadata_log->snapshots, damaged.offset, &file);
        if (log.start > (has_file ? file.id.offset : 0) || log.end < damaged.offset) {
            return status;
        }
        KL_WARN(QUORUM, "%s; replaying the log in its place", error->message);
    }
    metadata_log->loader = kl_loader_new();
    return KL_OK;
}

static bool is_only_copy(const struct kl_metadata_log *metadata_log)
{
    return metadata_log->options.is_only_copy(metadata_log->options.arg,
                                              kl_loader_image(metadata_log->loader));
}

/* Checks that the log continues from the loaded snapshot. If it does not, a voter that can refetch
 * from others truncates the log fully to the snapshot's offset, and a sole voter fails. */
static enum kl_status align_log(struct kl_metadata_log *metadata_log, struct kl_error *error)
{
    const struct kl_position at = kl_loader_position(metadata_log->loader);
    const struct kl_log_offsets log = kl_log_offsets(metadata_log->log);
    const char *path = kl_log_identity(metadata_log->log)->path;
    if (log.start > at.offset) {
        return kl_fail(error, KL_CORRUPT,
                       "%s starts at offset %" PRId64 ", and has no snapshot of what came before",
                       path, log.start);
    }
    if (log.start == at.offset ||
        (log.end >= at.offset && kl_log_epoch_at(metadata_log->log, at.offset - 1) == at.epoch)) {
        return KL_OK;
    }
    if (is_only_copy(metadata_log)) {
        return kl_fail(error, KL_CORRUPT,
                       "%s lacks the log that follows its snapshot at offset %" PRId64
                       "; restore it from a backup",
                       path, at.offset);
    }
    return kl_log_truncate_fully(metadata_log->log, at.offset, error);
}

static enum kl_status replay_chunk(struct kl_metadata_log *metadata_log, struct kl_error *error)
{
    const struct kl_read_request read = {
        .offset = kl_loader_position(metadata_log->loader).offset,
        .max_bytes = REPLAY_CHUNK_BYTES,
        .bound = KL_READ_TO_END,
        .at_least_one = true,
        .may_block = true,
    };
    struct kl_buf chunk = { 0 };
    struct kl_read_result result = { 0 };
    enum kl_status status = kl_log_read_into(metadata_log->log, &read, &chunk, &result, error);
    struct kl_bytes batches = kl_buf_bytes(&chunk);
    if (status == KL_OK) {
        status = kl_loader_apply(metadata_log->loader, &batches, INT64_MAX, error);
    }
    if (status == KL_OK && kl_loader_position(metadata_log->loader).offset == read.offset) {
        status = kl_fail(error, KL_CORRUPT, "offset %" PRId64 " is missing", read.offset);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "cannot replay %s", kl_log_identity(metadata_log->log)->path);
    }
    metadata_log->appended_bytes += (int64_t)chunk.size;
    kl_read_result_fini(&result);
    kl_buf_fini(&chunk);
    return status;
}

static enum kl_status replay(struct kl_metadata_log *metadata_log, struct kl_error *error)
{
    const int64_t snapshot_end = kl_loader_position(metadata_log->loader).offset;
    enum kl_status status = align_log(metadata_log, error);
    const int64_t log_end = kl_log_offsets(metadata_log->log).end;
    while (status == KL_OK && kl_loader_position(metadata_log->loader).offset < log_end) {
        status = replay_chunk(metadata_log, error);
    }

    /* Any snapshot newer than the loaded one is corrupt, and the replay has covered its records. */
    return status == KL_OK
               ? kl_snapshot_store_remove_above(metadata_log->snapshots, snapshot_end, error)
               : status;
}

enum kl_status kl_metadata_log_open(const struct kl_metadata_log_options *options,
                                    struct kl_log_manager *log_manager,
                                    const struct kl_config *config,
                                    struct kl_metadata_log **metadata_log, struct kl_error *error)
{
    struct kl_metadata_log *opened = KL_NEW(struct kl_metadata_log);
    opened->options = *options;
    kl_list_init(&opened->queue);
    kl_list_init(&opened->group);
    kl_timer_init(&opened->retry_timer, options->loop, NULL);

    enum kl_status status = open_log(opened, log_manager, config, &opened->error);
    if (status == KL_OK) {
        status = load_newest_snapshot(opened, &opened->error);
    }
    if (status == KL_OK) {
        status = replay(opened, &opened->error);
    }
    opened->is_only_copy = status == KL_OK && is_only_copy(opened);
    if (opened->is_only_copy) {
        status = check_damaged_files(opened->log, &opened->error);
    }
    if (status == KL_OK && opened->is_only_copy) {
        status = kl_metadata_log_record_synced_offset(opened, &opened->error);
    }
    if (status != KL_OK) {
        kl_fail(error, status, "%s", opened->error.message);
        kl_metadata_log_free(opened);
        return status;
    }
    opened->queued_end = opened->committed = kl_loader_position(opened->loader);
    opened->image = kl_image_retain(kl_loader_image(opened->loader));
    kl_log_set_high_watermark(opened->log, opened->committed.offset);
    *metadata_log = opened;
    return KL_OK;
}
