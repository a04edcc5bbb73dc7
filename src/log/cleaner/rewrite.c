/* Writing a compacted segment and swapping it in, by the renames that leftovers.c describes. */
#include "cleaner/internal.h"
#include "klamm/base/clock.h"

#define WRITE_BYTES (256 * KL_KIB)

/* Compaction may use the reserved space, which it tends to repay, but leaves this much of it. */
#define MAX_SPARED_BYTES ((int64_t)(16 * KL_MIB))
#define SPARED_DIVISOR 100

struct rewrite {
    struct kl_cleaning *cleaning;
    struct kl_log *log;
    int64_t end_offset;
    struct kl_segment *segment; /* Its size includes what is pending. */
    struct kl_file file;
    struct kl_buf pending;
    bool has_changes;
};

static struct kl_path path_of(const struct rewrite *rewrite, enum kl_part part, const char *stage)
{
    return kl_segment_path(rewrite->log->identity.path, rewrite->segment->base_offset, part, stage);
}

static enum kl_status write_pending(struct rewrite *rewrite)
{
    struct kl_error *error = rewrite->cleaning->error;
    const size_t size = rewrite->pending.size;
    int64_t total;
    int64_t usable;
    KL_TRY(kl_dir_space(rewrite->log->dir->path, &total, &usable, error));
    if (total > 0 && usable - (int64_t)size < KL_MIN(total / SPARED_DIVISOR, MAX_SPARED_BYTES)) {
        return kl_fail(error, KL_LIMIT, "there is no room to compact %s",
                       rewrite->log->identity.path);
    }
    KL_TRY(kl_file_write(&rewrite->file, rewrite->segment->size - (int64_t)size,
                         rewrite->pending.data, size, error));
    rewrite->pending.size = 0;
    return kl_cleaning_throttle(rewrite->cleaning, size);
}

static enum kl_status take_batch(void *arg, const struct kl_met_batch *batch)
{
    struct rewrite *rewrite = arg;
    struct kl_cleaning *cleaning = rewrite->cleaning;
    const size_t at = rewrite->pending.size;
    KL_TRY(kl_cleaning_filter(cleaning, batch, &rewrite->pending));
    const struct kl_bytes kept = { kl_buf_bytes(&rewrite->pending).data + at,
                                   rewrite->pending.size - at };
    rewrite->has_changes |= !kl_bytes_equal(kept, batch->bytes);
    if (kept.size == 0) {
        return KL_OK;
    }
    struct kl_stored_batch frame;
    if (kl_stored_batch_parse(kept, &frame) != KL_OK ||
        rewrite->segment->size + (int64_t)kept.size > INT32_MAX) {
        return kl_fail(cleaning->error, KL_CORRUPT, "%s would grow beyond what a segment can hold",
                       rewrite->file.path);
    }
    kl_segment_add_batch(rewrite->segment, &frame, cleaning->config.index_interval_bytes);
    /* An entry must last exactly as long as its marker, which is where a reader stops skipping. */
    if (batch->frame.is_marker && batch->aborted) {
        const struct kl_entry aborted = { .producer_id = batch->aborted->producer_id,
                                          .first_offset = batch->aborted->first_offset,
                                          .offset = batch->aborted->last_offset,
                                          .last_stable = batch->aborted->last_stable };
        kl_segment_add_aborted(rewrite->segment, &aborted);
    }
    return rewrite->pending.size >= WRITE_BYTES ? write_pending(rewrite) : KL_OK;
}

/* The segments to be replaced. They stay where they are while sync_mutex is held. */
struct group {
    size_t index;
    size_t count;
    int64_t size;
    int64_t modified_ms;
};

static enum kl_status find_group(const struct rewrite *rewrite, struct group *group)
{
    struct kl_log *log = rewrite->log;
    KL_TRY(kl_log_check_usable(log, rewrite->cleaning->error));
    pthread_mutex_lock(&log->mutex);
    const bool is_void = log->truncation_count != rewrite->cleaning->truncation_count ||
                         !log->config.cleanup_compact ||
                         !kl_log_find_segment(log, rewrite->segment->base_offset);
    *group = (struct group){ .index = kl_log_segment_index(log, rewrite->segment->base_offset) };
    for (size_t i = group->index;
         !is_void && log->segments.items[i]->base_offset < rewrite->end_offset; i++) {
        group->count++;
        group->size += log->segments.items[i]->size;
        group->modified_ms = log->segments.items[i]->modified_ms;
    }
    pthread_mutex_unlock(&log->mutex);
    return is_void ? KL_CANCELLED : KL_OK;
}

static enum kl_status rename_parts(const struct rewrite *rewrite, const char *from, const char *to)
{
    for (enum kl_part part = 0; part < KL_PART_COUNT; part++) {
        if (part != KL_PART_ABORTED || rewrite->segment->last_aborted_offset >= 0) {
            KL_TRY(kl_path_rename(path_of(rewrite, part, from).text,
                                  path_of(rewrite, part, to).text, rewrite->cleaning->error));
        }
    }
    return KL_OK;
}

static enum kl_status discard(const struct rewrite *rewrite, const struct group *group,
                              unsigned parts)
{
    struct kl_log *log = rewrite->log;
    const struct kl_cleaning *cleaning = rewrite->cleaning;
    const int64_t due_ms = kl_deadline_ms(cleaning->now_ms, cleaning->config.file_delete_delay_ms);
    for (size_t i = group->index; i < group->index + group->count; i++) {
        KL_TRY(kl_log_discard_parts(log, log->segments.items[i]->base_offset, parts, due_ms,
                                    cleaning->error));
    }
    return kl_dir_sync(log->identity.path, cleaning->error);
}

/* Hold layout_mutex. */
static enum kl_status replace(struct rewrite *rewrite, const struct group *group)
{
    struct kl_log *log = rewrite->log;
    struct kl_cleaning *cleaning = rewrite->cleaning;
    /* An index that outlived its .log would be taken for the new segment's. */
    KL_TRY(discard(rewrite, group, KL_INDEX_PARTS));
    KL_TRY(discard(rewrite, group, KL_LOG_PART));
    KL_TRY(rename_parts(rewrite, ".swap", ""));

    cleaning->freed_bytes += group->size - rewrite->segment->size;
    pthread_mutex_lock(&log->mutex);
    kl_log_replace_segments(log, group->index, group->count, rewrite->segment);
    pthread_mutex_unlock(&log->mutex);
    rewrite->segment = NULL;
    return KL_OK;
}

static enum kl_status swap(struct rewrite *rewrite, const struct group *group)
{
    struct kl_log *log = rewrite->log;
    struct kl_error *error = rewrite->cleaning->error;
    enum kl_status status = rename_parts(rewrite, ".cleaned", ".swap");
    if (status == KL_OK) {
        status = kl_dir_sync(log->identity.path, error);
    }
    pthread_mutex_lock(&log->layout_mutex);
    if (status == KL_OK) {
        status = replace(rewrite, group);
    }
    /* Only loading can sort out a swap that stopped half way. */
    status = kl_log_dir_report(log->dir, status == KL_OK ? KL_OK : KL_IO, error);
    pthread_mutex_unlock(&log->layout_mutex);
    return status;
}

/* Hold sync_mutex. */
static enum kl_status commit(struct rewrite *rewrite)
{
    struct kl_log *log = rewrite->log;
    struct kl_segment *segment = rewrite->segment;
    struct kl_error *error = rewrite->cleaning->error;
    struct group group;
    KL_TRY(find_group(rewrite, &group));
    if (!rewrite->has_changes && group.count == 1) {
        return KL_OK;
    }
    kl_segment_index_max_timestamp(segment);
    segment->indexes[KL_PART_OFFSETS].is_missing = segment->indexes[KL_PART_TIMES].is_missing =
        true;
    KL_TRY(kl_log_store_indexes(log, segment, ".cleaned", true, error));
    segment->modified_ms = group.modified_ms;
    KL_TRY(kl_path_set_modified(rewrite->file.path, group.modified_ms, error));
    /* A *.cleaned file that a power cut lost would make a half-renamed swap look decided. */
    KL_TRY(kl_dir_sync(log->identity.path, error));

    const int64_t base_offset = segment->base_offset;
    KL_TRY(swap(rewrite, &group));
    KL_TRY(kl_log_remove_snapshots(log, base_offset, rewrite->end_offset - 1, false, error));
    return kl_dir_sync(log->identity.path, error);
}

/* Hold sync_mutex, without which the directory could by now be another log's. */
static enum kl_status remove_cleaned(struct kl_log *log, int64_t base_offset,
                                     struct kl_error *error)
{
    KL_TRY(kl_log_check_usable(log, error));
    return kl_log_remove_parts(log->identity.path, base_offset, KL_ALL_PARTS, ".cleaned", error);
}

static enum kl_status write_segment(struct rewrite *rewrite)
{
    struct kl_log *log = rewrite->log;
    struct kl_error *error = rewrite->cleaning->error;
    const int64_t base_offset = rewrite->segment->base_offset;
    pthread_mutex_lock(&log->sync_mutex);
    enum kl_status status = remove_cleaned(log, base_offset, error);
    if (status == KL_OK) {
        status = kl_file_open(&rewrite->file, path_of(rewrite, KL_PART_LOG, ".cleaned").text,
                              KL_FILE_REPLACE, error);
    }
    pthread_mutex_unlock(&log->sync_mutex);
    KL_TRY(status);
    KL_TRY(
        kl_cleaning_walk(rewrite->cleaning, base_offset, rewrite->end_offset, take_batch, rewrite));
    KL_TRY(write_pending(rewrite));
    return kl_file_sync(&rewrite->file, error);
}

enum kl_status kl_cleaning_rewrite(struct kl_cleaning *cleaning, int64_t base_offset,
                                   int64_t end_offset)
{
    struct kl_log *log = cleaning->log;
    struct rewrite rewrite = { .cleaning = cleaning,
                               .log = log,
                               .end_offset = end_offset,
                               .segment = kl_segment_new(base_offset) };
    enum kl_status status = write_segment(&rewrite);
    pthread_mutex_lock(&log->sync_mutex);
    if (status == KL_OK) {
        status = commit(&rewrite);
    }
    if (rewrite.segment) {
        const enum kl_status removal =
            remove_cleaned(log, base_offset, status == KL_OK ? cleaning->error : NULL);
        status = status == KL_OK ? removal : status;
        kl_segment_free(rewrite.segment);
    }
    pthread_mutex_unlock(&log->sync_mutex);
    kl_file_close(&rewrite.file);
    kl_buf_fini(&rewrite.pending);
    return status;
}
