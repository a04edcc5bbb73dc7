/* Copies segments to the object store and deletes them: with read.h, the counterpart of Kafka's
 * RemoteStorageManager. The objects are those of Aiven's plug-in; docs/internals/remote-objects.md
 * describes them.
 *
 * Besides the object store's own statuses, any function here and in read.h may return:
 * KL_NOT_FOUND: one of the segment's objects does not exist.
 * KL_CORRUPT: an object, or the local segment, is damaged.
 * KL_DENIED: the segment is encrypted for a key pair that this node does not have.
 * KL_CANCELLED: kl_objectstore_shutdown was called, or the caller cancelled the copy.
 *
 * Threads: any but a loop, because the functions block, except where one says otherwise. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/file.h"
#include "klamm/base/status.h"
#include "klamm/remote/segment.h"

struct kl_config;
struct kl_objectstore;
struct kl_remote_storage;

/* Takes the format of new objects and the cache limits from config, and reads the key files that it
 * names. Makes no request to the store. Retains store, which must outlive the result. */
KL_MUST_USE enum kl_status kl_remote_storage_new(const struct kl_config *config,
                                                 struct kl_objectstore *store,
                                                 struct kl_remote_storage **storage,
                                                 struct kl_error *error);

/* Waits for read-ahead to end, and frees the cache. No call may be in progress. It returns
 * sooner after kl_objectstore_shutdown. Accepts NULL. */
void kl_remote_storage_free(struct kl_remote_storage *storage);

/* The files that are stored beside a segment's log, in their order in the ".indexes" object. */
enum kl_remote_index {
    KL_REMOTE_OFFSET_INDEX,
    KL_REMOTE_TIME_INDEX,
    KL_REMOTE_PRODUCER_SNAPSHOT, /* The .snapshot file at the segment's end offset plus one. */
    KL_REMOTE_LEADER_EPOCHS,     /* A leader-epoch-checkpoint file, up to the segment's end. */
    KL_REMOTE_TXN_INDEX,
    KL_REMOTE_INDEX_COUNT,
};

struct kl_remote_copy {
    /* The segment's .log file, of which the first size_bytes are copied. */
    const struct kl_file *log;
    /* The contents of each file. The transaction index is empty if the segment has none. */
    struct kl_bytes indexes[KL_REMOTE_INDEX_COUNT];
    /* If not NULL, setting this from any thread ends the copy soon. */
    const atomic_bool *is_cancelled;
};

/* Uploads the segment's three objects, the manifest last. All the fields of segment must be set,
 * except custom_metadata. Every batch's CRC is checked on the way, so a damaged local segment gives
 * KL_CORRUPT. KL_OK means that the store has all three objects in full. Appends the bytes for the
 * COPY_SEGMENT_FINISHED record to custom_metadata; with the default settings there are none.
 *
 * After a failure, some of the objects may exist. The caller deletes them. */
KL_MUST_USE enum kl_status kl_remote_copy_segment(struct kl_remote_storage *storage,
                                                  const struct kl_remote_segment *segment,
                                                  const struct kl_remote_copy *copy,
                                                  struct kl_buf *custom_metadata,
                                                  struct kl_error *error);

/* Deletes the segment's objects, the manifest first. Succeeds if they do not exist. */
KL_MUST_USE enum kl_status kl_remote_delete_segment(struct kl_remote_storage *storage,
                                                    const struct kl_remote_segment *segment,
                                                    struct kl_error *error);

/* Given the key fields of *segment, as from kl_remote_key_parse, reads the manifest and sets the
 * other fields from it. The epochs are allocated in arena. KL_NOT_FOUND means that the segment's
 * copy did not finish, or that its deletion has begun. Needs no key pair. */
KL_MUST_USE enum kl_status kl_remote_describe_segment(struct kl_remote_storage *storage,
                                                      struct kl_remote_segment *segment,
                                                      struct kl_arena *arena,
                                                      struct kl_error *error);
