/* Finds batches in a segment's cached blocks. The scanner holds one block at a time. */
#include "fetch/scanner.h"

#include <inttypes.h>

#include "format/index_entries.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(damaged_reads, "klamm_tiered_damaged_reads_total", KL_COUNTER,
          .help = "Reads of remote segments that found an object damaged.");

enum kl_status kl_remote_scanner_open(struct kl_remote_scanner *scanner,
                                      struct kl_remote_caches *caches,
                                      const struct kl_remote_segment *segment,
                                      struct kl_error *error)
{
    *scanner = (struct kl_remote_scanner){ .place.offset = segment->start_offset };
    const enum kl_status status =
        kl_cached_segment_acquire(caches, segment, &scanner->segment, &scanner->has_waited, error);
    kl_metric_add(&damaged_reads, status == KL_CORRUPT);
    return status;
}

static void release_block(struct kl_remote_scanner *scanner)
{
    if (scanner->block) {
        kl_cache_release(&scanner->block->entry);
        scanner->block = NULL;
    }
}

enum kl_status kl_remote_scanner_close(struct kl_remote_scanner *scanner, enum kl_status status,
                                       struct kl_error *error)
{
    struct kl_cached_segment *segment = scanner->segment;
    if (status == KL_CORRUPT) {
        kl_error_prefix(error, "the remote segment %s is damaged", segment->objects.stem.data);
        kl_remote_caches_forget(segment->caches, segment->description.id);
        kl_metric_add(&damaged_reads, 1);
    }
    const struct kl_cached_block *block = scanner->block;
    if (scanner->will_continue && block &&
        scanner->place.position < block->position + block->size) {
        kl_cache_release_pending(&scanner->block->entry);
    } else {
        release_block(scanner);
    }
    kl_buf_fini(&scanner->gathered);
    kl_cache_release(&segment->entry);
    return status;
}

/* Sets *bytes to the bytes from position to the end of its block. */
static enum kl_status view_block(struct kl_remote_scanner *scanner, int64_t position,
                                 struct kl_bytes *bytes, struct kl_error *error)
{
    const struct kl_cached_block *held = scanner->block;
    if (!held || position < held->position || position >= held->position + held->size) {
        release_block(scanner);
        KL_TRY(kl_cached_block_acquire(scanner->segment, position, &scanner->block,
                                       &scanner->has_waited, error));
    }
    const int64_t start = position - scanner->block->position;
    *bytes = (struct kl_bytes){ scanner->block->mapping.data + start,
                                (size_t)(scanner->block->size - start) };
    return KL_OK;
}

/* Sets *bytes to a range of the segment, which is copied only if it spans blocks. */
static enum kl_status view(struct kl_remote_scanner *scanner, int64_t position, size_t size,
                           struct kl_bytes *bytes, struct kl_error *error)
{
    struct kl_buf *gathered = &scanner->gathered;
    for (gathered->size = 0; gathered->size < size;) {
        struct kl_bytes part;
        KL_TRY(view_block(scanner, position + (int64_t)gathered->size, &part, error));
        if (gathered->size == 0 && part.size >= size) {
            *bytes = (struct kl_bytes){ part.data, size };
            return KL_OK;
        }
        kl_buf_reserve(gathered, size - gathered->size);
        kl_buf_append(gathered, part.data, KL_MIN(part.size, size - gathered->size));
    }
    *bytes = kl_buf_bytes(gathered);
    return KL_OK;
}

static enum kl_status peek_at(struct kl_remote_scanner *scanner, struct kl_batch_place place,
                              struct kl_stored_batch *parsed, struct kl_error *error)
{
    const struct kl_remote_segment *segment = &scanner->segment->description;
    struct kl_bytes header;
    KL_TRY(view(scanner, place.position, kl_header_bytes_at(segment, place), &header, error));
    return kl_check_batch_header(segment, place, header, parsed, error);
}

enum kl_status kl_remote_scanner_peek(struct kl_remote_scanner *scanner,
                                      struct kl_stored_batch *parsed, struct kl_error *error)
{
    return peek_at(scanner, scanner->place, parsed, error);
}

enum kl_status kl_remote_scanner_take(struct kl_remote_scanner *scanner,
                                      const struct kl_stored_batch *parsed, struct kl_bytes *batch,
                                      struct kl_error *error)
{
    const struct kl_batch_place place = scanner->place;
    const struct kl_batch_place next = kl_place_after(place, parsed);
    /* A gap before the batch may be left by compaction, or may be a damaged base offset. In the
     * second case the batch overlaps the one after it. */
    if ((parsed->header.base_offset != place.offset ||
         parsed->header.size_bytes > KL_TRUSTED_BATCH_BYTES) &&
        next.position < scanner->segment->description.size_bytes) {
        struct kl_stored_batch following;
        KL_TRY(peek_at(scanner, next, &following, error));
    }
    KL_TRY(view(scanner, place.position, parsed->header.size_bytes, batch, error));
    KL_TRY(kl_check_batch_crc(place, parsed, batch->data, error));
    scanner->place = next;
    return KL_OK;
}

/* Moves past a batch that is not wanted. If the batch after it continues at the next offset, then
 * its header is right, and its CRC does not matter. So a reader can start after a damaged batch. */
static enum kl_status skip(struct kl_remote_scanner *scanner, const struct kl_stored_batch *parsed,
                           struct kl_error *error)
{
    const struct kl_batch_place next = kl_place_after(scanner->place, parsed);
    if (next.position < scanner->segment->description.size_bytes) {
        struct kl_stored_batch following;
        KL_TRY(peek_at(scanner, next, &following, error));
        if (following.header.base_offset == next.offset) {
            scanner->place = next;
            return KL_OK;
        }
    }
    struct kl_bytes batch;
    return kl_remote_scanner_take(scanner, parsed, &batch, error);
}

/* Moves to an indexed batch that ends below offset. Such a batch is never returned, which matters
 * because no batch before it is read to check its base offset. */
static enum kl_status seek_in_index(struct kl_remote_scanner *scanner, int64_t offset,
                                    struct kl_error *error)
{
    const struct kl_remote_segment *segment = &scanner->segment->description;
    struct kl_cached_index *index;
    struct kl_offset_entry entry;
    KL_TRY(kl_cached_index_acquire(scanner->segment, KL_REMOTE_OFFSET_INDEX, &index, error));
    const bool has_entry = kl_offset_index_find(segment, index->bytes, offset, &entry);
    kl_cache_release(&index->entry);
    if (!has_entry || entry.position == 0) {
        return KL_OK;
    }
    if (entry.position > 0 && entry.position < segment->size_bytes) {
        struct kl_stored_batch parsed;
        scanner->place.position = entry.position;
        KL_TRY(kl_remote_scanner_peek(scanner, &parsed, error));
        if (kl_stored_batch_last_offset(&parsed) <= entry.offset) {
            return KL_OK;
        }
    }
    return kl_fail(error, KL_CORRUPT,
                   "the offset index does not agree with the batch at position %" PRId64,
                   entry.position);
}

enum kl_status kl_remote_scanner_seek(struct kl_remote_scanner *scanner, int64_t offset,
                                      struct kl_error *error)
{
    const struct kl_remote_segment *segment = &scanner->segment->description;
    if (offset > segment->end_offset) {
        scanner->place = (struct kl_batch_place){ segment->size_bytes, segment->end_offset + 1 };
        return KL_OK;
    }
    scanner->place = (struct kl_batch_place){ .offset = segment->start_offset };
    if (offset <= segment->start_offset) {
        return KL_OK;
    }
    KL_TRY(seek_in_index(scanner, offset, error));
    while (!kl_remote_scanner_is_at_end(scanner)) {
        struct kl_stored_batch parsed;
        KL_TRY(kl_remote_scanner_peek(scanner, &parsed, error));
        if (kl_stored_batch_last_offset(&parsed) >= offset) {
            break;
        }
        KL_TRY(skip(scanner, &parsed, error));
    }
    return KL_OK;
}
