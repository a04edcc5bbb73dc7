/* Finds a segment's three objects in the store, and reads from them.
 * Threads: immutable. The reads block. */
#pragma once

#include "format/manifest.h"
#include "klamm/objectstore/objectstore.h"

struct kl_segment_objects {
    struct kl_objectstore *store;
    struct kl_str prefix;
    struct kl_str stem; /* Names the segment in messages, since the prefix may be a secret. */
    const char *keys[KL_REMOTE_OBJECT_COUNT];
};

/* Builds the keys in arena. A prefix or a stem in the segment's custom metadata takes precedence,
 * so such a segment is still found after the configured prefix has changed. */
KL_MUST_USE enum kl_status kl_segment_objects_init(struct kl_segment_objects *objects,
                                                   struct kl_objectstore *store,
                                                   const struct kl_remote_segment *segment,
                                                   struct kl_arena *arena, struct kl_error *error);

/* Runs op, frees its result, and copies its message to error. */
KL_MUST_USE enum kl_status kl_segment_objects_run(const struct kl_segment_objects *objects,
                                                  struct kl_object_op *op, struct kl_error *error);

/* In these two, retry_ms is as in struct kl_object_op. */
KL_MUST_USE enum kl_status kl_segment_objects_read(const struct kl_segment_objects *objects,
                                                   enum kl_remote_object object, int64_t position,
                                                   void *into, size_t size, int64_t retry_ms,
                                                   struct kl_error *error);

/* Reads and parses the manifest, and checks that it describes segment: its key fields and, if its
 * size is set, that size and the end offset. */
KL_MUST_USE enum kl_status kl_segment_objects_read_manifest(
    const struct kl_segment_objects *objects, const struct kl_remote_segment *segment,
    int64_t retry_ms, struct kl_arena *arena, struct kl_manifest *manifest, struct kl_error *error);
