/* What a crash leaves of deletion and compaction, ours or Kafka's.
 *
 * Compaction writes a segment as *.cleaned, renames all its files to *.swap, renames the segments
 * that it replaces to *.deleted, and drops the .swap. Once no .cleaned file is left, the swap is
 * decided. */
#include "klamm/base/logging.h"
#include "recovery.h"

#define DELETED ".deleted"
#define CLEANED ".cleaned"
#define SWAP ".swap"

/* Whether the entry is a file named after an offset, with that ending. */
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
    KL_TRY(kl_scanner_open(&scanner, kl_segment_path(dir, base_offset, KL_PART_LOG, SWAP).text,
                           base_offset, 0, error));
    struct kl_frame frame;
    enum kl_status status = KL_OK;
    while (status == KL_OK) {
        status = kl_scanner_next(&scanner, &frame, error);
    }
    *end = scanner.next_offset;
    kl_scanner_close(&scanner);
    return status == KL_NOT_FOUND ? KL_OK : status;
}

static enum kl_status remove_replaced(const char *dir, struct kl_dir_listing listing,
                                      int64_t base_offset, struct kl_error *error)
{
    int64_t end;
    KL_TRY(find_end_of_swap(dir, base_offset, &end, error));
    KL_INFO(STORAGE, "finishing the compaction of %s",
            kl_segment_path(dir, base_offset, KL_PART_LOG, "").text);
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, ".log", &offset) &&
            (offset == base_offset || (offset > base_offset && offset < end))) {
            /* The .log is what would bring a later attempt back here. */
            KL_TRY(kl_log_remove_parts(dir, offset, KL_INDEX_PARTS, "", error));
            KL_TRY(kl_dir_sync(dir, error));
            KL_TRY(kl_log_remove_parts(dir, offset, KL_LOG_PART, "", error));
        }
    }
    return KL_OK;
}

static enum kl_status set_aside_from(const char *dir, struct kl_dir_listing listing,
                                     const char *whole_suffix, int64_t from, int64_t except,
                                     struct kl_error *error)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, whole_suffix, &offset) && offset >= from && offset != except) {
            KL_TRY(kl_log_set_file_aside(kl_path_of("%s/%s", dir, entry->name).text,
                                         "follows records that are damaged or lost", error));
        }
    }
    return kl_dir_sync(dir, error);
}

/* A damaged swap does not say which segments it replaces, nor how much of them is left. So the log
 * ends before the first swap. The damaged one goes last, to bring a later attempt back here. */
static enum kl_status give_up_swaps(const char *dir, struct kl_dir_listing listing, int64_t damaged,
                                    struct kl_error *error)
{
    const int64_t from = lowest_offset(listing, ".log" SWAP);
    KL_TRY(set_aside_from(dir, listing, ".log" DELETED, from, -1, error));
    KL_TRY(set_aside_from(dir, listing, ".log", from, -1, error));
    KL_TRY(set_aside_from(dir, listing, ".log" SWAP, from, damaged, error));
    KL_TRY(kl_log_set_file_aside(kl_segment_path(dir, damaged, KL_PART_LOG, SWAP).text,
                                 "cannot be swapped in", error));
    return remove_staged(dir, listing, SWAP, from, error);
}

/* No checksum covers a batch's offset, but compaction never reaches into the last segment. */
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
                   kl_segment_path(dir, base_offset, KL_PART_LOG, SWAP).text);
}

static enum kl_status verify_swaps(struct kl_log *log, struct kl_dir_listing listing,
                                   struct kl_error *error)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        const enum kl_status status = is_named(entry, ".log" SWAP, &offset)
                                          ? verify_swap(log->identity.path, listing, offset, error)
                                          : KL_OK;
        if (status == KL_CORRUPT) {
            KL_ERROR(STORAGE, "%s", error->message);
            log->identity.was_damaged = true;
            return give_up_swaps(log->identity.path, listing, offset, error);
        }
        KL_TRY(status);
    }
    return KL_OK;
}

static enum kl_status finish_swaps(const char *dir, struct kl_dir_listing listing,
                                   struct kl_error *error)
{
    int64_t offset;
    KL_EACH(entry, listing) {
        if (is_named(entry, ".log" SWAP, &offset)) {
            KL_TRY(remove_replaced(dir, listing, offset, error));
        }
    }
    KL_TRY(kl_dir_sync(dir, error));
    KL_EACH(entry, listing) {
        for (enum kl_part part = 0; part < KL_PART_COUNT; part++) {
            if (is_named(entry, kl_path_of("%s" SWAP, kl_parts[part].suffix).text, &offset)) {
                KL_TRY(kl_path_rename(kl_segment_path(dir, offset, part, SWAP).text,
                                      kl_segment_path(dir, offset, part, "").text, error));
            }
        }
    }
    return KL_OK;
}

enum kl_status kl_log_tidy(struct kl_log *log, struct kl_arena *arena,
                           struct kl_dir_listing *listing, struct kl_error *error)
{
    const char *dir = log->identity.path;
    KL_TRY(kl_dir_list(dir, arena, listing, error));
    const int64_t first_undecided = lowest_offset(*listing, CLEANED);
    if (first_undecided == INT64_MAX && lowest_offset(*listing, SWAP) == INT64_MAX) {
        return remove_staged(dir, *listing, DELETED, 0, error);
    }
    /* What is decided here must rest on names that a power cut cannot take back. */
    KL_TRY(kl_dir_sync(dir, error));
    /* In this order, or a second crash would make an undecided swap look decided. */
    KL_TRY(remove_staged(dir, *listing, SWAP, first_undecided, error));
    KL_TRY(kl_dir_list(dir, arena, listing, error));
    KL_TRY(verify_swaps(log, *listing, error));
    KL_TRY(kl_dir_list(dir, arena, listing, error));
    KL_TRY(remove_staged(dir, *listing, DELETED, 0, error));
    KL_TRY(finish_swaps(dir, *listing, error));
    KL_TRY(remove_staged(dir, *listing, CLEANED, 0, error));
    return kl_dir_list(dir, arena, listing, error);
}
