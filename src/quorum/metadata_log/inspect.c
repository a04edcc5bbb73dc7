/* Loads a metadata image from a log directory, read-only. */
#include "klamm/quorum/inspect.h"

#include "handover/quorum_state.h"
#include "klamm/base/file.h"
#include "klamm/base/vec.h"
#include "klamm/log/inspect.h"
#include "metadata_log/snapshot_store.h"

bool kl_inspect_metadata_used_by_kafka(const char *metadata_dir)
{
    char *path = kl_format("%s/" KL_METADATA_LOG_NAME, metadata_dir);
    const enum kl_quorum_state_owner owner = kl_quorum_state_read(path).owner;
    free(path);
    return owner == KL_QUORUM_STATE_KAFKA;
}

/* Snapshot file names sort by offset, so the last one in the listing is the newest. */
static enum kl_status load_newest_snapshot(const char *dir, struct kl_dir_listing listing,
                                           struct kl_loader **loader, struct kl_error *error)
{
    for (size_t i = listing.count; i-- > 0;) {
        struct kl_position id;
        struct kl_str suffix;
        if (!kl_snapshot_file_parse_name(kl_str_from(listing.items[i].name), &id, &suffix) ||
            !kl_str_is(suffix, ".checkpoint")) {
            continue;
        }
        char *path = kl_format("%s/%s", dir, listing.items[i].name);
        const enum kl_status status = kl_snapshot_file_load(path, id, loader, error);
        free(path);
        return status;
    }
    *loader = kl_loader_new();
    return KL_OK;
}

static enum kl_status apply(void *loader, struct kl_bytes batch,
                            const struct kl_batch_header *header, struct kl_error *error)
{
    return kl_loader_apply(loader, &batch, kl_batch_last_offset(header) + 1, error);
}

enum kl_status kl_inspect_metadata_image(const char *metadata_dir, const struct kl_image **image,
                                         struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    const char *dir = kl_arena_format(&arena, "%s/" KL_METADATA_LOG_NAME, metadata_dir).data;
    struct kl_dir_listing listing = { 0 };
    struct kl_loader *loader = NULL;
    enum kl_status status = kl_handover_has_placeholder(metadata_dir)
                                ? KL_NOT_FOUND
                                : kl_dir_list(dir, &arena, &listing, error);
    const bool has_log = status != KL_NOT_FOUND;
    if (status == KL_OK || !has_log) {
        status = load_newest_snapshot(dir, listing, &loader, error);
    }
    if (status == KL_OK && has_log) {
        status = kl_inspect_batches(dir, apply, loader, error);
    }
    if (status == KL_OK) {
        *image = kl_image_retain(kl_loader_image(loader));
    } else {
        kl_error_prefix(error, "cannot read %s", dir);
    }
    kl_loader_free(loader);
    kl_arena_fini(&arena);
    return status;
}
