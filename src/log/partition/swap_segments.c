/* Replaces a group of segments with the segment that the cleaner wrote for them. swap/recovery.c
 * describes the sequence of renames, and recovers from a crash in the middle of it. */
#include "partition/compaction.h"
#include "partition/internal.h"

static struct kl_path path_of(const struct kl_cleaned_segment *cleaned, enum kl_file_type type,
                              const char *stage)
{
    return kl_segment_path(cleaned->log->identity.path, cleaned->segment->base_offset, type, stage);
}

/* The segments to be replaced. Their positions in log->segments are stable while sync_mutex is
 * held. */
struct group {
    size_t index;
    size_t count;
    int64_t size;
    int64_t modified_ms;
};

static enum kl_status find_group(const struct kl_cleaned_segment *cleaned, struct group *group)
{
    struct kl_log *log = cleaned->log;
    KL_TRY(kl_log_check_usable(log, cleaned->error));
    pthread_mutex_lock(&log->mutex);
    const bool is_stale = log->truncation_count != cleaned->truncation_count ||
                          !log->config.cleanup_compact ||
                          !kl_log_find_segment(log, cleaned->segment->base_offset);
    *group = (struct group){ .index = kl_log_segment_index(log, cleaned->segment->base_offset) };
    for (size_t i = group->index;
         !is_stale && log->segments.items[i]->base_offset < cleaned->end_offset; i++) {
        group->count++;
        group->size += log->segments.items[i]->size;
        group->modified_ms = log->segments.items[i]->modified_ms;
    }
    pthread_mutex_unlock(&log->mutex);
    return is_stale ? KL_CANCELLED : KL_OK;
}

static enum kl_status rename_files(const struct kl_cleaned_segment *cleaned, const char *from,
                                   const char *to)
{
    for (enum kl_file_type type = 0; type < KL_FILE_TYPE_COUNT; type++) {
        if (type != KL_TXN_INDEX || cleaned->segment->last_aborted_offset >= 0) {
            KL_TRY(kl_path_rename(path_of(cleaned, type, from).text,
                                  path_of(cleaned, type, to).text, cleaned->error));
        }
    }
    return KL_OK;
}

static enum kl_status delete_group_files(const struct kl_cleaned_segment *cleaned,
                                         const struct group *group, unsigned types)
{
    struct kl_log *log = cleaned->log;

    for (size_t i = group->index; i < group->index + group->count; i++) {
        KL_TRY(kl_log_delete_files_later(log, log->segments.items[i]->base_offset, types,
                                         cleaned->delete_due_ms, cleaned->error));
    }
    return kl_dir_sync(log->identity.path, cleaned->error);
}

/* Hold layout_mutex. */
static enum kl_status replace(struct kl_cleaned_segment *cleaned, const struct group *group)
{
    struct kl_log *log = cleaned->log;

    /* Delete the old indexes first. After a crash, a leftover index would be taken for the new
     * segment's. */
    KL_TRY(delete_group_files(cleaned, group, KL_INDEXES_MASK));
    KL_TRY(delete_group_files(cleaned, group, KL_SEGMENT_LOG_MASK));
    KL_TRY(rename_files(cleaned, ".swap", ""));

    cleaned->freed_bytes = group->size - cleaned->segment->size;
    pthread_mutex_lock(&log->mutex);
    kl_log_replace_segments(log, group->index, group->count, cleaned->segment);
    pthread_mutex_unlock(&log->mutex);
    cleaned->segment = NULL;
    return KL_OK;
}

static enum kl_status swap(struct kl_cleaned_segment *cleaned, const struct group *group)
{
    struct kl_log *log = cleaned->log;
    struct kl_error *error = cleaned->error;
    enum kl_status status = rename_files(cleaned, ".cleaned", ".swap");
    if (status == KL_OK) {
        status = kl_dir_sync(log->identity.path, error);
    }
    pthread_mutex_lock(&log->layout_mutex);
    if (status == KL_OK) {
        status = replace(cleaned, group);
    }
    /* Only recovery at startup can repair a half-finished swap, so any failure takes the directory
     * offline. */
    status = kl_log_dir_report(log->dir, status == KL_OK ? KL_OK : KL_IO, error);
    pthread_mutex_unlock(&log->layout_mutex);
    return status;
}

/* Hold sync_mutex. */
static enum kl_status commit(struct kl_cleaned_segment *cleaned)
{
    struct kl_log *log = cleaned->log;
    struct kl_segment *segment = cleaned->segment;
    struct kl_error *error = cleaned->error;
    struct group group;
    KL_TRY(find_group(cleaned, &group));
    if (!cleaned->has_changes && group.count == 1) {
        return KL_OK;
    }
    kl_segment_index_max_timestamp(segment);
    segment->indexes[KL_OFFSET_INDEX].is_missing = segment->indexes[KL_TIME_INDEX].is_missing =
        true;
    KL_TRY(kl_log_write_indexes(log, segment, ".cleaned", true, error));
    segment->modified_ms = group.modified_ms;
    KL_TRY(kl_path_set_modified(cleaned->file.path, group.modified_ms, error));
    /* Sync the *.cleaned names before renaming any. Recovery treats a swap as complete when no
     * *.cleaned file is left, which must not result from a power failure. */
    KL_TRY(kl_dir_sync(log->identity.path, error));

    const int64_t base_offset = segment->base_offset;
    KL_TRY(swap(cleaned, &group));
    KL_TRY(kl_log_remove_snapshots(log, base_offset, cleaned->end_offset - 1, false, error));
    return kl_dir_sync(log->identity.path, error);
}

/* Hold sync_mutex. Without it, the log could be deleted, and the path reused by a new log. */
static enum kl_status remove_cleaned(struct kl_log *log, int64_t base_offset,
                                     struct kl_error *error)
{
    KL_TRY(kl_log_check_usable(log, error));
    return kl_segment_remove_files(log->identity.path, base_offset, KL_SEGMENT_FILES_MASK,
                                   ".cleaned", error);
}

enum kl_status kl_cleaned_segment_open(struct kl_cleaned_segment *cleaned, int64_t base_offset)
{
    struct kl_log *log = cleaned->log;
    cleaned->segment = kl_segment_new(base_offset);
    pthread_mutex_lock(&log->sync_mutex);
    enum kl_status status = remove_cleaned(log, base_offset, cleaned->error);
    if (status == KL_OK) {
        status = kl_file_open(&cleaned->file, path_of(cleaned, KL_SEGMENT_LOG, ".cleaned").text,
                              KL_FILE_REPLACE, cleaned->error);
    }
    pthread_mutex_unlock(&log->sync_mutex);
    return status;
}

enum kl_status kl_cleaned_segment_finish(struct kl_cleaned_segment *cleaned, enum kl_status status)
{
    struct kl_log *log = cleaned->log;
    pthread_mutex_lock(&log->sync_mutex);
    if (status == KL_OK) {
        status = commit(cleaned);
    }
    if (cleaned->segment) {
        const enum kl_status removal = remove_cleaned(log, cleaned->segment->base_offset,
                                                      status == KL_OK ? cleaned->error : NULL);
        status = status == KL_OK ? removal : status;
        kl_segment_free(cleaned->segment);
    }
    pthread_mutex_unlock(&log->sync_mutex);
    kl_file_close(&cleaned->file);
    return status;
}
