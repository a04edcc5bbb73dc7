/* Compares a *.swap segment, batch by batch, with the segments that it was compacted from. */
#include "swap/check.h"

#include "klamm/base/endian.h"
#include "producer/state_table.h"
#include "segment/scanner.h"
#include "segment/segment.h"

#define BATCH_CRC_AT 17

/* The original segment that should contain the swap segment's current batch. */
struct original {
    int64_t base_offset; /* -1 if no original segment starts at or below the batch. */
    int64_t next_base_offset;
    struct kl_scanner scanner;
    struct kl_stored_batch parsed;
    enum kl_status status;    /* Of the last read. parsed is valid while this is KL_OK. */
    int64_t lost_base_offset; /* At the end of the segment: the next lost segment's base offset. */
};

struct comparison {
    const char *dir;
    struct kl_dir_listing listing;
    int64_t base_offset;
    struct kl_scanner swap;
    struct original original;
    struct kl_error *error;
};

/* The base offset of the first segment at or after from that existed before the swap, or INT64_MAX.
 * Each replaced segment's producer snapshot remains until the swap has finished, so snapshots show
 * where segments started. */
static int64_t first_lost_base_offset(const struct comparison *comparison, int64_t from)
{
    if (comparison->base_offset >= from) {
        return comparison->base_offset;
    }
    KL_EACH(entry, comparison->listing) {
        int64_t offset;
        struct kl_str suffix;
        if (kl_name_parse_offset(kl_str_from(entry->name), &offset, &suffix) && offset >= from &&
            (kl_str_is(suffix, KL_SNAPSHOT_SUFFIX) || kl_str_is(suffix, ".log.deleted"))) {
            return offset;
        }
    }
    return INT64_MAX;
}

static enum kl_status read_original(struct comparison *comparison)
{
    struct original *original = &comparison->original;
    original->status = kl_scanner_next(&original->scanner, &original->parsed, comparison->error);
    if (original->status == KL_NOT_FOUND) {
        const int64_t end = KL_MAX(original->scanner.next_offset, original->base_offset + 1);
        original->lost_base_offset = first_lost_base_offset(comparison, end);
    }
    const bool has_ended = original->status == KL_NOT_FOUND || original->status == KL_CORRUPT;
    return has_ended ? KL_OK : original->status;
}

static enum kl_status open_original(struct comparison *comparison, int64_t offset)
{
    struct original *original = &comparison->original;
    kl_scanner_close(&original->scanner);
    *original = (struct original){ .base_offset = -1,
                                   .next_base_offset = INT64_MAX,
                                   .status = KL_NOT_FOUND };
    KL_EACH(entry, comparison->listing) {
        int64_t base_offset;
        struct kl_str suffix;
        if (entry->is_directory ||
            !kl_name_parse_offset(kl_str_from(entry->name), &base_offset, &suffix) ||
            !kl_str_is(suffix, ".log")) {
            continue;
        }
        if (base_offset > offset) {
            original->next_base_offset = base_offset;
            break;
        }
        original->base_offset = base_offset;
    }
    if (original->base_offset < 0) {
        return KL_OK;
    }
    const struct kl_path path =
        kl_segment_path(comparison->dir, original->base_offset, KL_SEGMENT_LOG, "");
    KL_TRY(kl_scanner_open(&original->scanner, path.text, original->base_offset, 0,
                           comparison->error));
    return read_original(comparison);
}

/* The CRC field of the batch that the scanner has just read, which is still in the scanner's
 * buffer. */
static int32_t stored_crc(const struct kl_scanner *scanner, const struct kl_stored_batch *parsed)
{
    const uint8_t *end = scanner->window.data + (scanner->position - scanner->window_position);
    return kl_load_i32(end - parsed->header.size_bytes + BATCH_CRC_AT);
}

/* Whether copy could be the compacted form of the original batch. Compaction copies a batch,
 * removes records from it, or sets its delete horizon. It preserves the offsets and the producer,
 * except in message formats v0 and v1, whose message sets Kafka repacks. */
static bool matches_original(const struct comparison *comparison,
                             const struct kl_stored_batch *copy)
{
    const struct kl_stored_batch *original = &comparison->original.parsed;
    const struct kl_batch_header *after = &copy->header;
    const struct kl_batch_header *before = &original->header;
    if (copy->is_legacy || original->is_legacy) {
        return copy->is_legacy == original->is_legacy;
    }
    const bool was_rewritten = after->record_count < before->record_count ||
                               after->has_delete_horizon || after->record_count == 0;
    return after->base_offset == before->base_offset &&
           after->last_offset_delta == before->last_offset_delta &&
           after->producer_id == before->producer_id &&
           after->base_sequence == before->base_sequence &&
           (was_rewritten || stored_crc(&comparison->swap, copy) ==
                                 stored_crc(&comparison->original.scanner, original));
}

static enum kl_status compare_batch(struct comparison *comparison,
                                    const struct kl_stored_batch *parsed,
                                    struct kl_swap_check *check)
{
    struct original *original = &comparison->original;
    const int64_t offset = parsed->header.base_offset;
    if (offset >= original->next_base_offset) {
        KL_TRY(open_original(comparison, offset));
    }
    while (original->status == KL_OK && kl_stored_batch_last_offset(&original->parsed) < offset) {
        KL_TRY(read_original(comparison));
    }
    if (original->status == KL_CORRUPT ||
        (original->status == KL_NOT_FOUND && offset >= original->lost_base_offset)) {
        check->needed_bytes = comparison->swap.position;
        check->needed_end_offset = kl_stored_batch_last_offset(parsed) + 1;
    } else if (original->status != KL_OK || !matches_original(comparison, parsed)) {
        check->fault = "has a batch that the original segments do not have at that offset";
    }
    return KL_OK;
}

/* Gives the offset in the last entry of the swap segment's time index, or -1. Both Kafka and Klamm
 * end that index with the segment's largest timestamp, which is usually in its last batch. */
static enum kl_status read_last_indexed_offset(const struct comparison *comparison, int64_t *offset)
{
    const size_t entry_bytes = kl_file_formats[KL_TIME_INDEX].entry_bytes;
    const struct kl_path path =
        kl_segment_path(comparison->dir, comparison->base_offset, KL_TIME_INDEX, ".swap");
    struct kl_buf index = { 0 };
    const enum kl_status status = kl_path_read(path.text, INT32_MAX, &index, comparison->error);
    *offset = -1;
    if (status == KL_OK && index.size > 0 && index.size % entry_bytes == 0) {
        const struct kl_segment segment = { .base_offset = comparison->base_offset };
        const struct kl_index_entry last =
            kl_segment_decode(&segment, KL_TIME_INDEX, index.data + index.size - entry_bytes);
        *offset = last.timestamp > 0 ? last.offset : -1;
    }
    kl_buf_fini(&index);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

static enum kl_status compare(struct comparison *comparison, struct kl_swap_check *check)
{
    struct kl_scanner *swap = &comparison->swap;
    int64_t indexed_offset;
    KL_TRY(read_last_indexed_offset(comparison, &indexed_offset));
    bool matches_index = indexed_offset < 0;
    struct kl_stored_batch parsed;
    enum kl_status status;
    while ((status = kl_scanner_next(swap, &parsed, comparison->error)) == KL_OK) {
        KL_TRY(compare_batch(comparison, &parsed, check));
        matches_index |= indexed_offset <= kl_stored_batch_last_offset(&parsed) &&
                         (indexed_offset >= parsed.header.base_offset || parsed.is_legacy);
    }
    check->end_offset = swap->next_offset;
    if (!matches_index) {
        check->fault = "lacks a batch that its time index lists";
    }
    return status == KL_NOT_FOUND ? KL_OK : status;
}

enum kl_status kl_swap_check(const char *dir, struct kl_dir_listing listing, int64_t base_offset,
                             struct kl_swap_check *check, struct kl_error *error)
{
    *check = (struct kl_swap_check){ .needed_end_offset = base_offset };
    struct comparison comparison = {
        .dir = dir, .listing = listing, .base_offset = base_offset, .error = error
    };
    KL_TRY(kl_scanner_open(&comparison.swap,
                           kl_segment_path(dir, base_offset, KL_SEGMENT_LOG, ".swap").text,
                           base_offset, 0, error));
    const enum kl_status status = compare(&comparison, check);
    kl_scanner_close(&comparison.original.scanner);
    kl_scanner_close(&comparison.swap);
    return status;
}
