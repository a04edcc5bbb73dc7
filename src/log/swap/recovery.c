/* Recovers from a crash, of Klamm or of Kafka, during compaction or segment deletion.
 *
 * Compaction writes a segment as *.cleaned, renames all its files to *.swap, renames the segments
 * that it replaces to *.deleted, and finally removes the .swap suffix. A swap segment is complete
 * once no .cleaned file is left. Recovery still prefers the original segments, for the reason given
 * in swap/check.h: it restores them, and the cleaner later compacts them again. */
#include "swap/recovery.h"

#include "klamm/base/logging.h"
#include "producer/state_table.h"
#include "segment/files.h"
#include "segment/scanner.h"
#include "swap/check.h"

#define DELETED ".deleted"
#define CLEANED ".cleaned"
#define SWAP ".swap"

/* Whether the entry is a file that is named after an offset, and whose name ends in stage. */
static bool is_staged(const struct kl_dir_entry *entry, const char *stage, int64_t *offset)
{
    struct kl_str suffix;
    return !entry->is_directory &&
           kl_name_parse_offset(kl_str_from(entry->name), offset, &suffix) &&
           kl_str_ends_with(suffix, kl_str_from(stage));
}

static bool is_named(const struct kl_dir_entry *entry, const char *whole_suffix, int64_t *offset)
{
    struct kl_str suffix;
    return !entry->is_directory &&
           kl_name_parse_offset(kl_str_from(entry->name), offset, &suffix) &&
           kl_str_is(suffix, whole_suffix);
}

static int64_t first_swap_offset(struct kl_dir_listing listing)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, ".log" SWAP, &offset)) {
            return offset;
        }
    }
    return INT64_MAX;
}

static int64_t lowest_offset(struct kl_dir_listing listing, const char *stage)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_staged(entry, stage, &offset)) {
            return offset;
        }
    }
    return INT64_MAX;
}

static enum kl_status remove_staged(const char *dir, struct kl_dir_listing listing,
                                    const char *stage, int64_t from, struct kl_error *error)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_staged(entry, stage, &offset) && offset >= from) {
            KL_TRY(kl_path_remove(kl_path_of("%s/%s", dir, entry->name).text, error));
        }
    }
    return KL_OK;
}

static enum kl_status find_end_of_swap(const char *dir, int64_t base_offset, int64_t *end,
                                       struct kl_error *error)
{
    struct kl_scanner scanner;
    KL_TRY(kl_scanner_open(&scanner, kl_segment_path(dir, base_offset, KL_SEGMENT_LOG, SWAP).text,
                           base_offset, 0, error));
    struct kl_stored_batch parsed;
    enum kl_status status = KL_OK;
    while (status == KL_OK) {
        status = kl_scanner_next(&scanner, &parsed, error);
    }
    *end = scanner.next_offset;
    kl_scanner_close(&scanner);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

static enum kl_status set_aside_from(const char *dir, struct kl_dir_listing listing,
                                     const char *whole_suffix, int64_t from, int64_t except,
                                     struct kl_error *error)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, whole_suffix, &offset) && offset >= from && offset != except) {
            KL_TRY(kl_path_rename_damaged(kl_path_of("%s/%s", dir, entry->name).text,
                                          "follows records that are damaged or lost", error));
        }
    }
    return kl_dir_sync(dir, error);
}

/* Handles a damaged swap segment. It is then unknown which segments it replaces, and how much of
 * them remains, so the log is ended before the first swap segment, and all later segments are
 * renamed to *.damaged. The damaged swap segment is renamed last, so that recovery repeats these
 * steps if it is interrupted. */
static enum kl_status abandon_swaps(const char *dir, struct kl_dir_listing listing, int64_t damaged,
                                    struct kl_error *error)
{
    const int64_t from = first_swap_offset(listing);
    KL_TRY(set_aside_from(dir, listing, ".log" DELETED, from, -1, error));
    KL_TRY(set_aside_from(dir, listing, ".log", from, -1, error));
    KL_TRY(set_aside_from(dir, listing, ".log" SWAP, from, damaged, error));
    KL_TRY(kl_path_rename_damaged(kl_segment_path(dir, damaged, KL_SEGMENT_LOG, SWAP).text,
                                  "cannot be swapped in", error));
    return remove_staged(dir, listing, SWAP, from, error);
}

/* Validates a swap segment's batches. No checksum covers their offsets, so it also checks that a
 * segment follows the last of them, which must hold because the active segment is never
 * compacted. */
static enum kl_status verify_swap(const char *dir, struct kl_dir_listing listing,
                                  int64_t base_offset, struct kl_error *error)
{
    int64_t end;
    KL_TRY(find_end_of_swap(dir, base_offset, &end, error));
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, ".log", &offset) && offset >= end) {
            return KL_OK;
        }
    }
    return kl_fail(error, KL_CORRUPT, "%s is damaged: no segment follows its last offset",
                   kl_segment_path(dir, base_offset, KL_SEGMENT_LOG, SWAP).text);
}

static enum kl_status verify_swaps(const char *dir, struct kl_dir_listing listing,
                                   bool *was_damaged, struct kl_error *error)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        const enum kl_status status = is_named(entry, ".log" SWAP, &offset)
                                          ? verify_swap(dir, listing, offset, error)
                                          : KL_OK;
        if (status == KL_CORRUPT) {
            KL_ERROR(STORAGE, "%s", error->message);
            *was_damaged = true;
            return abandon_swaps(dir, listing, offset, error);
        }
        KL_TRY(status);
    }
    return KL_OK;
}

static bool has_file(struct kl_dir_listing listing, const char *whole_suffix, int64_t from,
                     int64_t up_to)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, whole_suffix, &offset) && offset >= from && offset <= up_to) {
            return true;
        }
    }
    return false;
}

/* Renames the segments that an interrupted swap was replacing back from *.deleted. Other *.deleted
 * segments may remain from an earlier, finished swap, and must not be restored. They can be told
 * apart because a finished swap deletes their producer snapshots. */
static enum kl_status restore_originals(const char *dir, struct kl_dir_listing listing,
                                        struct kl_error *error)
{
    const int64_t from = first_swap_offset(listing);
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, ".log" DELETED, &offset) && offset >= from &&
            !has_file(listing, ".log", offset, offset) &&
            (offset == from || has_file(listing, KL_SNAPSHOT_SUFFIX, offset, offset))) {
            /* The indexes at this base offset may already be the swap segment's. */
            KL_TRY(kl_segment_remove_files(dir, offset, KL_INDEXES_MASK, "", error));
            KL_TRY(kl_dir_sync(dir, error));
            KL_TRY(kl_path_rename(kl_segment_path(dir, offset, KL_SEGMENT_LOG, DELETED).text,
                                  kl_segment_path(dir, offset, KL_SEGMENT_LOG, "").text, error));
        }
    }
    return kl_dir_sync(dir, error);
}

/* Deletes the indexes of the swap segment and of the segments that it covers, because they may be
 * incomplete. Log recovery rebuilds missing indexes. */
static enum kl_status remove_indexes(const char *dir, struct kl_dir_listing listing,
                                     int64_t base_offset, int64_t end_offset,
                                     struct kl_error *error)
{
    KL_TRY(kl_segment_remove_files(dir, base_offset, KL_INDEXES_MASK, SWAP, error));
    KL_TRY(kl_segment_remove_files(dir, base_offset, KL_INDEXES_MASK, "", error));
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, ".log", &offset) && offset > base_offset && offset < end_offset) {
            KL_TRY(kl_segment_remove_files(dir, offset, KL_INDEXES_MASK, "", error));
        }
    }
    return kl_dir_sync(dir, error);
}

/* Turns the needed prefix of the swap file into a live segment. An original segment overlaps that
 * prefix only if it is damaged or a later original is lost. Such originals are kept as
 * *.damaged. */
static enum kl_status swap_in(const char *dir, struct kl_dir_listing listing, int64_t base_offset,
                              const struct kl_swap_check *check, struct kl_error *error)
{
    const struct kl_path swap = kl_segment_path(dir, base_offset, KL_SEGMENT_LOG, SWAP);
    const struct kl_path live = kl_segment_path(dir, base_offset, KL_SEGMENT_LOG, "");
    KL_INFO(STORAGE, "finishing the compaction of %s", live.text);
    if (check->needed_end_offset < check->end_offset) {
        KL_TRY(kl_path_truncate(swap.text, check->needed_bytes, true, error));
    }
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, ".log", &offset) && offset >= base_offset &&
            offset < check->needed_end_offset) {
            KL_TRY(kl_path_rename_damaged(kl_path_of("%s/%s", dir, entry->name).text,
                                          "is replaced by a compacted segment", error));
        }
    }
    KL_TRY(kl_dir_sync(dir, error));
    return kl_path_rename(swap.text, live.text, error);
}

static enum kl_status resolve_swap(const char *dir, struct kl_dir_listing listing,
                                   int64_t base_offset, bool *was_damaged, struct kl_error *error)
{
    const struct kl_path swap = kl_segment_path(dir, base_offset, KL_SEGMENT_LOG, SWAP);
    struct kl_swap_check check;
    KL_TRY(kl_swap_check(dir, listing, base_offset, &check, error));
    const bool is_needed = check.needed_bytes > 0;
    if (check.fault && (is_needed || !has_file(listing, ".log", base_offset, base_offset))) {
        KL_ERROR(STORAGE, "%s is damaged: it %s", swap.text, check.fault);
        *was_damaged = true;
        return abandon_swaps(dir, listing, base_offset, error);
    }
    KL_TRY(remove_indexes(dir, listing, base_offset, check.end_offset, error));
    /* Use the swap segment even if it is empty when it is the first segment, because the log starts
     * at its base offset. */
    if (is_needed || !has_file(listing, ".log", 0, base_offset)) {
        return swap_in(dir, listing, base_offset, &check, error);
    }
    KL_INFO(STORAGE, "undoing the unfinished compaction in %s", swap.text);
    return check.fault ? kl_path_rename_damaged(swap.text, check.fault, error)
                       : kl_path_remove(swap.text, error);
}

/* Kafka removes the .swap suffix from a segment's .log before its indexes, so a crash can leave
 * only the indexes to be renamed. */
static enum kl_status rename_swapped_indexes(const char *dir, struct kl_dir_listing listing,
                                             struct kl_error *error)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        for (enum kl_file_type type = 0; type < KL_INDEX_COUNT; type++) {
            if (is_named(entry, kl_path_of("%s" SWAP, kl_file_formats[type].suffix).text,
                         &offset)) {
                KL_TRY(kl_path_rename(kl_segment_path(dir, offset, type, SWAP).text,
                                      kl_segment_path(dir, offset, type, "").text, error));
            }
        }
    }
    return KL_OK;
}

static enum kl_status resolve_swaps(const char *dir, struct kl_arena *arena,
                                    struct kl_dir_listing *listing, bool *was_damaged,
                                    struct kl_error *error)
{
    KL_TRY(restore_originals(dir, *listing, error));
    KL_TRY(kl_dir_list(dir, arena, listing, error));
    const struct kl_dir_listing swaps = *listing;
    int64_t offset;
    KL_EACH(entry, swaps) {
        if (is_named(entry, ".log" SWAP, &offset) && !*was_damaged) {
            KL_TRY(resolve_swap(dir, *listing, offset, was_damaged, error));
            KL_TRY(kl_dir_sync(dir, error));
            KL_TRY(kl_dir_list(dir, arena, listing, error));
        }
    }
    return rename_swapped_indexes(dir, *listing, error);
}

enum kl_status kl_swap_recover(const char *dir, struct kl_arena *arena,
                               struct kl_dir_listing *listing, bool *was_damaged,
                               struct kl_error *error)
{
    KL_TRY(kl_dir_list(dir, arena, listing, error));
    const int64_t first_incomplete = lowest_offset(*listing, CLEANED);
    if (first_incomplete == INT64_MAX && lowest_offset(*listing, SWAP) == INT64_MAX) {
        return remove_staged(dir, *listing, DELETED, 0, error);
    }
    /* Make the current file names durable first, because the steps below depend on them. */
    KL_TRY(kl_dir_sync(dir, error));
    /* Delete incomplete *.swap files before the *.cleaned files. In the other order, a second crash
     * would make an incomplete swap look complete. */
    KL_TRY(remove_staged(dir, *listing, SWAP, first_incomplete, error));
    KL_TRY(kl_dir_list(dir, arena, listing, error));
    KL_TRY(verify_swaps(dir, *listing, was_damaged, error));
    KL_TRY(kl_dir_list(dir, arena, listing, error));
    KL_TRY(resolve_swaps(dir, arena, listing, was_damaged, error));
    KL_TRY(remove_staged(dir, *listing, DELETED, 0, error));
    KL_TRY(remove_staged(dir, *listing, CLEANED, 0, error));
    return kl_dir_list(dir, arena, listing, error);
}
