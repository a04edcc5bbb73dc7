/* Runs one round of log compaction: builds the offset map, and then rewrites each group of
 * segments. */
#include "cleaner/internal.h"

#include <inttypes.h>

#include "cleaner/budget.h"
#include "klamm/base/clock.h"

#define CHUNK_BYTES (256 * KL_KIB)

static const struct kl_aborted_txn *find_aborted(const struct kl_read_result *result,
                                                 const struct kl_batch_header *header)
{
    for (size_t i = 0; header->is_transactional && i < result->aborted.count; i++) {
        const struct kl_aborted_txn *txn = &result->aborted.items[i];
        if (txn->producer_id == header->producer_id && txn->first_offset <= header->base_offset &&
            header->base_offset <= txn->last_offset) {
            return txn;
        }
    }
    return NULL;
}

struct walk {
    struct kl_cleaner_round *round;
    int64_t until;
    enum kl_status (*visit)(void *, const struct kl_cleaner_batch *);
    void *arg;
};

static enum kl_status walk_chunk(const struct walk *walk, struct kl_bytes rest, int64_t offset,
                                 const struct kl_read_result *result)
{
    while (rest.size > 0) {
        struct kl_cleaner_batch batch;
        /* Stop at a corrupt batch. Rewriting it would give it a valid checksum, and hide the
         * damage. */
        if (kl_stored_batch_next(&rest, &batch.bytes, &batch.parsed) != KL_OK ||
            !kl_stored_batch_checksum_matches(&batch.parsed, batch.bytes.data) ||
            kl_stored_batch_last_offset(&batch.parsed) < offset) {
            kl_log_request_scrub(walk->round->log, offset);
            return kl_fail(walk->round->error, KL_CORRUPT,
                           "%s is damaged in the batch at or after offset %" PRId64,
                           kl_log_identity(walk->round->log)->path, offset);
        }
        if (batch.parsed.header.base_offset >= walk->until) {
            return KL_AGAIN;
        }
        batch.aborted = find_aborted(result, &batch.parsed.header);
        KL_TRY(walk->visit(walk->arg, &batch));
        offset = kl_stored_batch_last_offset(&batch.parsed) + 1;
    }
    return result->has_more ? KL_OK : KL_AGAIN;
}

enum kl_status kl_cleaner_walk(struct kl_cleaner_round *round, int64_t from, int64_t until,
                               enum kl_status (*visit)(void *, const struct kl_cleaner_batch *),
                               void *arg)
{
    const struct walk walk = { round, until, visit, arg };
    const int64_t start = kl_log_offsets(round->log).local_start;
    struct kl_read_request read = { .offset = KL_MAX(from, start),
                                    .max_bytes = CHUNK_BYTES,
                                    .at_least_one = true,
                                    .list_aborted = true,
                                    .may_block = true };
    struct kl_buf chunk = { 0 };
    enum kl_status status = KL_OK;
    while (status == KL_OK && read.offset < until) {
        struct kl_read_result result;
        chunk.size = 0;
        status = kl_log_read_into(round->log, &read, &chunk, &result, round->error);
        if (status == KL_NOT_FOUND) {
            status = KL_CANCELLED;
        } else if (status == KL_OK) {
            round->read_bytes += (int64_t)chunk.size;
            status = kl_cleaner_throttle(kl_log_manager_of(round->log), chunk.size);
        }
        if (status == KL_OK) {
            status = walk_chunk(&walk, kl_buf_bytes(&chunk), read.offset, &result);
        }
        read.offset = result.next_offset;
        kl_read_result_fini(&result);
    }
    kl_buf_fini(&chunk);
    return status == KL_AGAIN ? KL_OK : status;
}

static void free_offset_map(struct kl_cleaner_round *round)
{
    kl_offset_map_fini(&round->keys);
    kl_cleaner_release_memory(kl_log_dir_of(round->log), round->keys_bytes);
    round->keys_bytes = 0;
}

static enum kl_status fill_offset_map(struct kl_cleaner_round *round, int64_t size_bytes)
{
    KL_TRY(kl_cleaner_acquire_memory(kl_log_dir_of(round->log), size_bytes));
    round->keys_bytes = size_bytes;
    kl_offset_map_init(&round->keys, size_bytes);
    round->mapped_offset = round->plan.end_offset;
    return kl_cleaner_walk(round, round->plan.dirty_offset, round->plan.end_offset,
                           kl_cleaner_map_batch, round);
}

/* Most logs have far fewer keys than records, and one thread's share of the memory holds them. If
 * it does not, the round starts over with up to the whole directory's share, for which other rounds
 * wait. That costs less than going on, because each further round rewrites the log again. */
static enum kl_status build_offset_map(struct kl_cleaner_round *round)
{
    const struct kl_cleaner_memory_shares shares =
        kl_cleaner_memory_shares(kl_log_manager_of(round->log));
    const int64_t most_bytes =
        kl_offset_map_size_for(round->plan.end_offset - round->plan.dirty_offset);
    KL_TRY(fill_offset_map(round, KL_MIN(most_bytes, shares.thread_bytes)));
    const int64_t larger_bytes = KL_MIN(most_bytes, shares.dir_bytes);
    if (round->mapped_offset == round->plan.end_offset || larger_bytes == round->keys_bytes) {
        return KL_OK;
    }
    free_offset_map(round);
    return fill_offset_map(round, larger_bytes);
}

static enum kl_status run(struct kl_cleaner_round *round)
{
    KL_TRY(build_offset_map(round));
    int64_t end_offset;
    for (int64_t base_offset = 0; kl_log_next_segment_group(
             round->log, &round->plan, round->mapped_offset, &base_offset, &end_offset);
         base_offset = end_offset) {
        /* The round may have waited long for memory or for the rate limit. A delete horizon that
         * counted from its start would leave consumers less than delete.retention.ms. */
        if (round->follows_clock) {
            round->now_ms = kl_wall_ms();
        }
        KL_TRY(kl_cleaner_rewrite(round, base_offset, end_offset));
    }
    return kl_log_finish_compaction(round->log, &round->plan, round->mapped_offset,
                                    round->last_horizon_ms, round->lowest_held_offset);
}

enum kl_status kl_cleaner_run(struct kl_cleaner_round *round)
{
    round->last_horizon_ms = -1;
    round->lowest_held_offset = INT64_MAX;
    kl_cleaner_begin_io(kl_log_manager_of(round->log));
    const enum kl_status status = run(round);
    free_offset_map(round);
    KL_MAP_EACH(int64_t, producer_id, &round->open_txns) {
        free(producer_id);
    }
    kl_map_fini(&round->open_txns);
    KL_VEC_FINI(&round->is_kept);
    return status;
}
