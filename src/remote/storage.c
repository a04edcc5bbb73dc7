/* Creates the remote storage from its parts, and deletes and describes segments. */
#include "storage.h"

#include "copy/uploader.h"
#include "fetch/caches.h"
#include "fetch/read_ahead.h"
#include "objects.h"

enum kl_status kl_remote_storage_new(const struct kl_config *config, struct kl_objectstore *store,
                                     struct kl_remote_storage **storage, struct kl_error *error)
{
    struct kl_remote_storage *created = KL_NEW(struct kl_remote_storage);
    created->store = store;
    created->positions = kl_read_positions_new(config);
    enum kl_status status = kl_keyring_new(config, &created->keyring, error);
    if (status == KL_OK) {
        status = kl_uploader_new(config, &created->uploader, error);
    }
    if (status == KL_OK) {
        status = kl_remote_caches_new(config, store, created->keyring, &created->caches, error);
    }
    if (status != KL_OK) {
        kl_remote_storage_free(created);
        return status;
    }
    *storage = created;
    return KL_OK;
}

void kl_remote_storage_free(struct kl_remote_storage *storage)
{
    if (!storage) {
        return;
    }
    kl_remote_caches_free(storage->caches);
    kl_uploader_free(storage->uploader);
    kl_keyring_free(storage->keyring);
    kl_read_positions_free(storage->positions);
    free(storage);
}

enum kl_status kl_remote_delete_segment(struct kl_remote_storage *storage,
                                        const struct kl_remote_segment *segment,
                                        struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_segment_objects objects;
    enum kl_status status =
        kl_segment_objects_init(&objects, storage->store, segment, &arena, error);
    for (size_t object = KL_REMOTE_OBJECT_COUNT; status == KL_OK && object-- > 0;) {
        status = kl_objectstore_delete(storage->store, objects.keys[object], error);
    }
    kl_remote_caches_forget(storage->caches, segment->id);
    kl_arena_fini(&arena);
    return status;
}

enum kl_status kl_remote_describe_segment(struct kl_remote_storage *storage,
                                          struct kl_remote_segment *segment, struct kl_arena *arena,
                                          struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    struct kl_segment_objects objects;
    struct kl_manifest manifest;
    enum kl_status status =
        kl_segment_objects_init(&objects, storage->store, segment, &scratch, error);
    if (status == KL_OK) {
        status = kl_segment_objects_read_manifest(&objects, segment, 0, &scratch, &manifest, error);
    }
    if (status == KL_OK && !manifest.has_description) {
        status = kl_fail(error, KL_UNSUPPORTED,
                         "%s: an early release of the plug-in wrote the manifest, without the "
                         "segment's offsets and epochs",
                         objects.stem.data);
    }
    if (status == KL_OK) {
        struct kl_remote_segment described = kl_remote_segment_copy(&manifest.description, arena);
        described.topic = segment->topic;
        described.custom_metadata = segment->custom_metadata;
        *segment = described;
    }
    kl_arena_fini(&scratch);
    return status;
}
