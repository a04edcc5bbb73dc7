/* Writes the retained batches of a group of segments to one *.cleaned segment. */
#include "cleaner/budget.h"
#include "cleaner/internal.h"
#include "klamm/base/clock.h"
#include "writeback.h"

#define WRITE_BYTES (256 * KL_KIB)

/* Compaction may use the reserved disk space, because it usually frees more than it writes. It
 * always leaves 1% of the disk free, up to this many bytes. */
#define MAX_KEPT_FREE_BYTES ((int64_t)(16 * KL_MIB))
#define KEPT_FREE_DIVISOR 100

struct rewrite {
    struct kl_cleaner_round *round;
    struct kl_cleaned_segment cleaned;
    struct kl_buf
        pending; /* Batches that the segment's size counts, but that are not yet written. */
    int64_t written_back;
};

static enum kl_status write_pending(struct rewrite *rewrite)
{
    struct kl_error *error = rewrite->round->error;
    const size_t size = rewrite->pending.size;
    int64_t total;
    int64_t usable;
    KL_TRY(
        kl_dir_space(kl_log_dir_path(kl_log_dir_of(rewrite->cleaned.log)), &total, &usable, error));
    if (total > 0 &&
        usable - (int64_t)size < KL_MIN(total / KEPT_FREE_DIVISOR, MAX_KEPT_FREE_BYTES)) {
        return kl_fail(error, KL_LIMIT, "there is no room to compact %s",
                       kl_log_identity(rewrite->cleaned.log)->path);
    }
    KL_TRY(kl_file_write(&rewrite->cleaned.file, rewrite->cleaned.segment->size - (int64_t)size,
                         rewrite->pending.data, size, error));
    rewrite->pending.size = 0;
    kl_writeback_advance(&rewrite->cleaned.file, rewrite->cleaned.segment->size,
                         &rewrite->written_back);
    return kl_cleaner_throttle(kl_log_manager_of(rewrite->cleaned.log), size);
}

static enum kl_status take_batch(void *arg, const struct kl_cleaner_batch *batch)
{
    struct rewrite *rewrite = arg;
    struct kl_cleaner_round *round = rewrite->round;
    const size_t at = rewrite->pending.size;
    KL_TRY(kl_cleaner_filter(round, batch, &rewrite->pending));
    const struct kl_bytes kept = { kl_buf_bytes(&rewrite->pending).data + at,
                                   rewrite->pending.size - at };
    rewrite->cleaned.has_changes |= !kl_bytes_equal(kept, batch->bytes);
    if (kept.size == 0) {
        return KL_OK;
    }
    struct kl_stored_batch parsed;
    if (kl_stored_batch_parse(kept, &parsed) != KL_OK ||
        rewrite->cleaned.segment->size + (int64_t)kept.size > INT32_MAX) {
        return kl_fail(round->error, KL_CORRUPT, "%s would grow beyond what a segment can hold",
                       rewrite->cleaned.file.path);
    }
    kl_segment_add_batch(rewrite->cleaned.segment, &parsed,
                         round->plan.config.index_interval_bytes);
    /* Index an aborted transaction for exactly as long as its marker is retained, because a
     * consumer skips the producer's records until it reads that marker. */
    if (batch->parsed.is_marker && batch->aborted) {
        const struct kl_index_entry aborted = { .producer_id = batch->aborted->producer_id,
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
    KL_TRY(kl_cleaner_walk(rewrite->round, base_offset, cleaned->end_offset, take_batch, rewrite));
    KL_TRY(write_pending(rewrite));
    return kl_file_sync(&cleaned->file, cleaned->error);
}

enum kl_status kl_cleaner_rewrite(struct kl_cleaner_round *round, int64_t base_offset,
                                  int64_t end_offset)
{
    const struct kl_compaction_plan *plan = &round->plan;
    struct rewrite rewrite = {
        .round = round,
        .cleaned = {
            .log = round->log,
            .truncation_count = plan->truncation_count,
            .end_offset = end_offset,
            .delete_due_ms = kl_deadline_ms(round->now_ms, plan->config.file_delete_delay_ms),
            .error = round->error,
        },
    };
    enum kl_status status = write_segment(&rewrite, base_offset);
    status = kl_cleaned_segment_finish(&rewrite.cleaned, status);
    round->freed_bytes += rewrite.cleaned.freed_bytes;
    kl_buf_fini(&rewrite.pending);
    return status;
}
