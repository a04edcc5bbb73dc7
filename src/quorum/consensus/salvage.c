#include "salvage.h"

#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"

static enum kl_status remember(struct kl_salvage *salvage, const char *path, struct kl_error *error)
{
    KL_VEC_PUSH(&salvage->segments, (struct kl_open_segment){ 0 });
    struct kl_open_segment *segment = &salvage->segments.items[salvage->segments.count - 1];
    const enum kl_status status = kl_file_open(&segment->file, path, KL_FILE_READ, error);
    return status == KL_OK ? kl_path_read(path, SIZE_MAX, &segment->contents, error) : status;
}

enum kl_status kl_salvage_begin(struct kl_salvage *salvage, const char *dir, struct kl_error *error)
{
    *salvage = (struct kl_salvage){ 0 };
    struct kl_arena arena = { 0 };
    struct kl_dir_listing listing;
    enum kl_status status = kl_dir_list(dir, &arena, &listing, error);
    KL_EACH(entry, listing) {
        if (status == KL_OK && kl_str_starts_with(kl_str_from(entry->name), KL_STR("open-"))) {
            status =
                remember(salvage, kl_arena_format(&arena, "%s/%s", dir, entry->name).data, error);
        }
    }
    kl_arena_fini(&arena);
    return status;
}

static void keep_what_was_cut(const struct kl_open_segment *segment, const char *dir)
{
    const struct kl_bytes all = kl_buf_bytes(&segment->contents);
    int64_t size;
    if (kl_file_size(&segment->file, &size, NULL) != KL_OK) {
        return;
    }
    /* A segment is padded with zeros. One with no sound entry is removed instead of being cut. */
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

void kl_salvage_end(struct kl_salvage *salvage, const char *dir)
{
    KL_EACH(segment, salvage->segments) {
        if (dir) {
            keep_what_was_cut(segment, dir);
        }
        kl_file_close(&segment->file);
        kl_buf_fini(&segment->contents);
    }
    KL_VEC_FINI(&salvage->segments);
}
