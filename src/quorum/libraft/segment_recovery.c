/* Saves the bytes that libraft truncates at startup, and sets aside segments that it cannot
 * load. */
#include "libraft/segment_recovery.h"

#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"

static enum kl_status copy_segment(struct kl_segment_recovery *recovery, const char *path,
                                   struct kl_error *error)
{
    KL_VEC_PUSH(&recovery->segments, (struct kl_open_segment){ 0 });
    struct kl_open_segment *segment = &recovery->segments.items[recovery->segments.count - 1];
    const enum kl_status status = kl_file_open(&segment->file, path, KL_FILE_READ, error);
    return status == KL_OK ? kl_path_read(path, SIZE_MAX, &segment->contents, error) : status;
}

enum kl_status kl_segment_recovery_begin(struct kl_segment_recovery *recovery, const char *dir,
                                         struct kl_error *error)
{
    *recovery = (struct kl_segment_recovery){ 0 };
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing;
    enum kl_status status = kl_dir_list(dir, &arena, &listing, error);
    KL_EACH(entry, listing) {
        if (status == KL_OK && kl_str_starts_with(kl_str_from(entry->name), KL_STR("open-"))) {
            status = copy_segment(recovery, kl_arena_format(&arena, "%s/%s", dir, entry->name).data,
                                  error);
        }
    }
    kl_arena_fini(&arena);
    return status;
}

static void save_truncated_bytes(const struct kl_open_segment *segment, const char *dir)
{
    const struct kl_bytes all = kl_buf_bytes(&segment->contents);
    int64_t size;
    if (kl_file_size(&segment->file, &size, NULL) != KL_OK) {
        return;
    }
    /* Trailing zeros are padding, and are not saved. libraft deletes a segment with no valid entry
     * instead of truncating it, so if the size is unchanged, everything from position 0 was
     * dropped. */
    const size_t position = (size_t)size < all.size ? (size_t)size : 0;
    size_t end = all.size;
    while (end > position && all.data[end - 1] == 0) {
        end--;
    }
    if (end == position) {
        return;
    }
    struct kl_error error;
    char *path = kl_format("%s/cut-%s.%zu-%" PRId64 ".damaged", dir,
                           strrchr(segment->file.path, '/') + 1, position, kl_wall_ms());
    const struct kl_bytes rest = { all.data + position, end - position };
    const bool is_kept = kl_path_replace(path, rest, &error) == KL_OK;
    KL_ERROR(QUORUM, "%s is torn or damaged at position %zu; %s%s", segment->file.path, position,
             is_kept ? "the rest is kept in " : "", is_kept ? path : error.message);
    free(path);
}

void kl_segment_recovery_end(struct kl_segment_recovery *recovery, const char *dir)
{
    KL_EACH(segment, recovery->segments) {
        if (dir) {
            save_truncated_bytes(segment, dir);
        }
        kl_file_close(&segment->file);
        kl_buf_fini(&segment->contents);
    }
    KL_VEC_FINI(&recovery->segments);
}

/* A closed segment is named "<first index>-<last index>". */
static bool parse_closed_segment(const char *name, int64_t *first_index, int64_t *last_index)
{
    struct kl_str rest = kl_str_from(name);
    struct kl_str first;
    return kl_str_split(&rest, '-', &first) && kl_str_to_i64(first, first_index) &&
           kl_str_to_i64(rest, last_index);
}

/* The index in a name of the form "snapshot-<term>-<index>-<time>.meta", or 0 for any other
 * name. */
static int64_t snapshot_index_of(const char *name)
{
    struct kl_str rest = kl_str_from(name);
    struct kl_str kind;
    struct kl_str term;
    struct kl_str index;
    int64_t value = 0;
    const bool is_snapshot = kl_str_split(&rest, '-', &kind) && kl_str_is(kind, "snapshot") &&
                             kl_str_split(&rest, '-', &term) && kl_str_split(&rest, '-', &index) &&
                             kl_str_ends_with(rest, KL_STR(".meta")) &&
                             kl_str_to_i64(index, &value);
    return is_snapshot ? value : 0;
}

/* Every open segment is set aside, because open segments come after all closed ones, and libraft
 * closes each open segment that it loads successfully. Segments are renamed newest first, with a
 * sync after each, so that a crash leaves no gap. */
enum kl_status kl_raft_segments_set_aside_from(const char *dir, struct kl_str name,
                                               struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing = { 0 };
    const char *first_name = kl_arena_format(&arena, "%.*s", KL_STR_ARG(name)).data;
    const int64_t now_ms = kl_wall_ms();
    enum kl_status status = kl_dir_list(dir, &arena, &listing, error);
    for (size_t i = listing.count; status == KL_OK && i > 0; i--) {
        const char *segment = listing.items[i - 1].name;
        int64_t first_index;
        int64_t last_index;
        if (kl_str_starts_with(kl_str_from(segment), KL_STR("open-")) ||
            (parse_closed_segment(segment, &first_index, &last_index) &&
             strcmp(segment, first_name) >= 0)) {
            status = kl_path_rename(
                kl_arena_format(&arena, "%s/%s", dir, segment).data,
                kl_arena_format(&arena, "%s/cut-%s.0-%" PRId64 ".damaged", dir, segment, now_ms)
                    .data,
                error);
            status = status == KL_OK ? kl_dir_sync(dir, error) : status;
        }
    }
    if (status == KL_OK) {
        KL_WARN(QUORUM, "starting without segment %s and those after it; they are in %s/*.damaged",
                first_name, dir);
    }
    kl_arena_fini(&arena);
    return status;
}

enum kl_status kl_raft_segments_set_aside_after_gap(const char *dir, struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing = { 0 };
    enum kl_status status = kl_dir_list(dir, &arena, &listing, error);
    int64_t covered_index = 0;
    KL_EACH(entry, listing) {
        covered_index = KL_MAX(covered_index, snapshot_index_of(entry->name));
    }
    KL_EACH(entry, listing) {
        int64_t first_index;
        int64_t last_index;
        if (!parse_closed_segment(entry->name, &first_index, &last_index)) {
            continue;
        }
        if (first_index - 1 > covered_index) {
            status = kl_raft_segments_set_aside_from(dir, kl_str_from(entry->name), error);
            break;
        }
        covered_index = KL_MAX(covered_index, last_index);
    }
    kl_arena_fini(&arena);
    return status;
}
