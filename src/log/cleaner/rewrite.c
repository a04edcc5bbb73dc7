/* Writing a compacted segment and swapping it in, by the renames that leftovers.c describes. */
#include "cleaner/internal.h"
#include "klamm/base/clock.h"

#define WRITE_BYTES (256 * KL_KIB)

/* Compaction may use the reserved space, which it tends to repay, but leaves this much of it. */
#define MAX_SPARED_BYTES ((int64_t)(16 * KL_MIB))
#define SPARED_DIVISOR 100

struct rewrite {
    struct kl_cleaning *cleaning;
    struct kl_cleaned_segment cleaned;
    struct kl_buf
        pending; /* Batches that the segment's size counts, but that are not yet written. */
};

static enum kl_status write_pending(struct rewrite *rewrite)
{
    struct kl_error *error = rewrite->cleaning->error;
    const size_t size = rewrite->pending.size;
    int64_t total;
    int64_t usable;
    KL_TRY(
        kl_dir_space(kl_log_dir_path(kl_log_dir_of(rewrite->cleaned.log)), &total, &usable, error));
    if (total > 0 && usable - (int64_t)size < KL_MIN(total / SPARED_DIVISOR, MAX_SPARED_BYTES)) {
        return kl_fail(error, KL_LIMIT, "there is no room to compact %s",
                       kl_log_identity(rewrite->cleaned.log)->path);
    }
    KL_TRY(kl_file_write(&rewrite->cleaned.file, rewrite->cleaned.segment->size - (int64_t)size,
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
    rewrite->cleaned.has_changes |= !kl_bytes_equal(kept, batch->bytes);
    if (kept.size == 0) {
        return KL_OK;
    }
    struct kl_stored_batch frame;
    if (kl_stored_batch_parse(kept, &frame) != KL_OK ||
        rewrite->cleaned.segment->size + (int64_t)kept.size > INT32_MAX) {
        return kl_fail(cleaning->error, KL_CORRUPT, "%s would grow beyond what a segment can hold",
                       rewrite->cleaned.file.path);
    }
    kl_segment_add_batch(rewrite->cleaned.segment, &frame,
                         cleaning->plan.config.index_interval_bytes);
    /* An entry must last exactly as long as its marker, which is where a reader stops skipping. */
    if (batch->frame.is_marker && batch->aborted) {
        const struct kl_entry aborted = { .producer_id = batch->aborted->producer_id,
                                          .first_offset = batch->aborted->first_offset,
                                          .offset = batch->aborted->last_offset,
                                          .last_stable = batch->aborted->last_stable };
        kl_segment_add_aborted(rewrite->cleaned.segment, &aborted);
    }
    return rewrite->pending.size >= WRITE_BYTES ? write_pending(rewrite) : KL_OK;
}

static enum kl_status write_segment(struct rewrite *rewrite, int64_t base_offset)
{
    struct kl_cleaned_segment *cleaned = &rewrite->cleaned;
    KL_TRY(kl_cleaned_segment_open(cleaned, base_offset));
    KL_TRY(
        kl_cleaning_walk(rewrite->cleaning, base_offset, cleaned->end_offset, take_batch, rewrite));
    KL_TRY(write_pending(rewrite));
    return kl_file_sync(&cleaned->file, cleaned->error);
}

enum kl_status kl_cleaning_rewrite(struct kl_cleaning *cleaning, int64_t base_offset,
                                   int64_t end_offset)
{
    const struct kl_compaction_plan *plan = &cleaning->plan;
    struct rewrite rewrite = {
.cleaning = cleaning,
.cleaned = {
.log = cleaning->log,
.truncation_count = plan->truncation_count,
.end_offset = end_offset,
.delete_due_ms = kl_deadline_ms(cleaning->now_ms, plan->config.file_delete_delay_ms),
.error = cleaning->error,
},
};
    enum kl_status status = write_segment(&rewrite, base_offset);
    status = kl_cleaned_segment_finish(&rewrite.cleaned, status);
    cleaning->freed_bytes += rewrite.cleaned.freed_bytes;
    kl_buf_fini(&rewrite.pending);
    return status;
}
