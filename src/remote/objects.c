/* Builds the whole keys of a segment's objects, and makes the requests that read them. */
#include "objects.h"

#include "format/custom_metadata.h"

enum kl_status kl_segment_objects_init(struct kl_segment_objects *objects,
                                       struct kl_objectstore *store,
                                       const struct kl_remote_segment *segment,
                                       struct kl_arena *arena, struct kl_error *error)
{
    struct kl_custom_metadata custom;
    KL_TRY(kl_custom_metadata_parse(segment->custom_metadata, &custom, error));
    struct kl_buf stem = { 0 };
    kl_remote_key_format_stem(segment, &stem);
    const struct kl_str prefix = kl_str_from(kl_objectstore_key_prefix(store));
    *objects = (struct kl_segment_objects){
        .store = store,
        .prefix = kl_arena_str(arena, custom.prefix.data ? custom.prefix : prefix),
        .stem = kl_arena_str(arena, custom.stem.data ? custom.stem : kl_buf_str(&stem)),
    };
    kl_buf_fini(&stem);
    for (enum kl_remote_object object = 0; object < KL_REMOTE_OBJECT_COUNT; object++) {
        objects->keys[object] = kl_arena_format(arena, "%s%s.%s", objects->prefix.data,
                                                objects->stem.data, kl_remote_object_suffix(object))
                                    .data;
    }
    return KL_OK;
}

static enum kl_status run(const struct kl_segment_objects *objects, struct kl_object_op *op,
                          struct kl_error *error)
{
    const enum kl_status status = kl_objectstore_run(objects->store, op);
    return status == KL_OK ? KL_OK : kl_fail(error, status, "%s", op->error.message);
}

enum kl_status kl_segment_objects_run(const struct kl_segment_objects *objects,
                                      struct kl_object_op *op, struct kl_error *error)
{
    const enum kl_status status = run(objects, op, error);
    kl_object_op_fini(op);
    return status;
}

enum kl_status kl_segment_objects_read(const struct kl_segment_objects *objects,
                                       enum kl_remote_object object, int64_t position, void *into,
                                       size_t size, int64_t retry_ms, struct kl_error *error)
{
    struct kl_object_op op = { .verb = KL_OBJECT_GET,
                               .key = objects->keys[object],
                               .range = { .position = position, .size = size, .into = into },
                               .retry_ms = retry_ms };
    return kl_segment_objects_run(objects, &op, error);
}

static bool describes(const struct kl_manifest *manifest, const struct kl_remote_segment *segment)
{
    const struct kl_remote_segment *described = &manifest->description;
    const bool is_size_known = segment->size_bytes > 0;
    if (is_size_known && manifest->chunks.segment_bytes != segment->size_bytes) {
        return false;
    }
    return !manifest->has_description ||
           (kl_uuid_equal(described->id, segment->id) &&
            kl_uuid_equal(described->topic_id, segment->topic_id) &&
            described->partition == segment->partition &&
            described->start_offset == segment->start_offset &&
            (!is_size_known || described->end_offset == segment->end_offset));
}

enum kl_status kl_segment_objects_read_manifest(const struct kl_segment_objects *objects,
                                                const struct kl_remote_segment *segment,
                                                int64_t retry_ms, struct kl_arena *arena,
                                                struct kl_manifest *manifest,
                                                struct kl_error *error)
{
    struct kl_object_op op = { .verb = KL_OBJECT_GET,
                               .key = objects->keys[KL_REMOTE_MANIFEST],
                               .range = { .size = KL_MAX_MANIFEST_BYTES, .is_whole_object = true },
                               .retry_ms = retry_ms };
    enum kl_status status = run(objects, &op, error);
    if (status == KL_OK) {
        status = kl_manifest_parse(kl_buf_bytes(&op.data), arena, manifest, error);
        if (status == KL_OK && !describes(manifest, segment)) {
            status = kl_fail(error, KL_CORRUPT, "it describes another segment");
        }
        if (status != KL_OK) {
            kl_error_prefix(error, "%s.%s", objects->stem.data,
                            kl_remote_object_suffix(KL_REMOTE_MANIFEST));
        }
    }
    kl_object_op_fini(&op);
    return status;
}
