/* Reads batches, aborted transactions and whole indexes from a remote segment. */
#include "klamm/remote/read.h"

#include "fetch/read_ahead.h"
#include "format/index_entries.h"
#include "storage.h"

/* A larger result grows as its batches arrive. */
#define MAX_RESERVED_BYTES (8 * KL_MIB)

static enum kl_status copy_batches(struct kl_remote_scanner *scanner,
                                   const struct kl_remote_read_request *read,
                                   struct kl_read_result *result, struct kl_error *error)
{
    struct kl_buf *out = &result->copy;
    while (!kl_remote_scanner_is_at_end(scanner)) {
        const bool is_owed = out->size == 0 && read->at_least_one;
        if (!is_owed && out->size >= read->max_bytes) {
            break;
        }
        struct kl_stored_batch parsed;
        KL_TRY(kl_remote_scanner_peek(scanner, &parsed, error));
        if (parsed.header.base_offset >= read->until_offset ||
            (!is_owed && parsed.header.size_bytes > read->max_bytes - out->size)) {
            break;
        }
        if (out->size == 0) {
            const size_t rest =
                (size_t)(scanner->segment->description.size_bytes - scanner->place.position);
            kl_buf_reserve(out, KL_MIN(KL_MIN(read->max_bytes, rest), MAX_RESERVED_BYTES));
        }
        struct kl_bytes batch;
        KL_TRY(kl_remote_scanner_take(scanner, &parsed, &batch, error));
        kl_buf_append(out, batch.data, batch.size);
        result->next_offset = scanner->place.offset;
    }
    return KL_OK;
}

enum kl_status kl_remote_read(struct kl_remote_storage *storage,
                              const struct kl_remote_segment *segment,
                              const struct kl_remote_read_request *read,
                              struct kl_read_result *result, struct kl_error *error)
{
    *result = (struct kl_read_result){ .next_offset = read->offset };
    struct kl_remote_scanner scanner;
    KL_TRY(kl_remote_scanner_open(&scanner, storage->caches, segment, error));
    const struct kl_chunk_read_ahead ahead =
        kl_read_ahead_begin(storage->positions, &scanner, read->offset);
    enum kl_status status =
        ahead.is_placed ? KL_OK : kl_remote_scanner_seek(&scanner, read->offset, error);
    if (status == KL_OK) {
        kl_read_ahead_prefetch(&ahead, &scanner, read->max_bytes, read->next);
        status = copy_batches(&scanner, read, result, error);
    }
    if (result->copy.size > 0) {
        kl_read_ahead_end(storage->positions, &ahead, &scanner);
    }
    scanner.will_continue = ahead.window_bytes > 0;
    result->has_more = !kl_remote_scanner_is_at_end(&scanner);
    status = kl_remote_scanner_close(&scanner, status, error);

    /* The batches before a failure are good. The next read starts at the failure, and reports it.
     */
    if (result->copy.size > 0) {
        return KL_OK;
    }
    kl_buf_fini(&result->copy);
    return status;
}

static int compare_aborted(const void *left, const void *right)
{
    const struct kl_aborted_txn *a = left;
    const struct kl_aborted_txn *b = right;
    return (a->first_offset > b->first_offset) - (a->first_offset < b->first_offset);
}

/* Remote segments may overlap, so a transaction can be found twice. No two transactions start at
 * one offset. */
static void sort_without_duplicates(struct kl_read_result *result)
{
    struct kl_aborted_txn *items = result->aborted.items;
    if (result->aborted.count == 0) {
        return;
    }
    qsort(items, result->aborted.count, sizeof(*items), compare_aborted);
    size_t kept = 1;
    for (size_t i = 1; i < result->aborted.count; i++) {
        if (items[i].first_offset != items[kept - 1].first_offset) {
            items[kept++] = items[i];
        }
    }
    result->aborted.count = kept;
}

/* Holds one of the segment's indexes in *cached. */
static enum kl_status acquire_index(struct kl_remote_storage *storage,
                                    const struct kl_remote_segment *segment,
                                    enum kl_remote_index index, struct kl_cached_index **cached,
                                    struct kl_error *error)
{
    struct kl_remote_scanner scanner;
    KL_TRY(kl_remote_scanner_open(&scanner, storage->caches, segment, error));
    const enum kl_status status = kl_cached_index_acquire(scanner.segment, index, cached, error);
    kl_remote_scanner_close(&scanner, status, error);
    return status;
}

enum kl_status kl_remote_collect_aborted(struct kl_remote_storage *storage,
                                         const struct kl_remote_segment *segment,
                                         int64_t from_offset, int64_t until_offset,
                                         struct kl_read_result *result, bool *is_complete,
                                         struct kl_error *error)
{
    *is_complete = false;
    if (segment->is_txn_index_empty) {
        return KL_OK;
    }
    struct kl_cached_index *index;
    KL_TRY(acquire_index(storage, segment, KL_REMOTE_TXN_INDEX, &index, error));
    struct kl_bytes rest = kl_txn_index_from(index->bytes, from_offset);
    for (struct kl_aborted_txn aborted; !*is_complete && kl_txn_index_next(&rest, &aborted);) {
        if (aborted.first_offset < until_offset) {
            KL_VEC_PUSH(&result->aborted, aborted);
        }
        /* Every transaction that began below the last stable offset had ended by this marker. */
        *is_complete = aborted.last_stable >= until_offset;
    }
    kl_cache_release(&index->entry);
    sort_without_duplicates(result);
    return KL_OK;
}

enum kl_status kl_remote_read_index(struct kl_remote_storage *storage,
                                    const struct kl_remote_segment *segment,
                                    enum kl_remote_index index, struct kl_buf *out,
                                    struct kl_error *error)
{
    struct kl_cached_index *cached;
    KL_TRY(acquire_index(storage, segment, index, &cached, error));
    kl_buf_append(out, cached->bytes.data, cached->bytes.size);
    kl_cache_release(&cached->entry);
    return KL_OK;
}
