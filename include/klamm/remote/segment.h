/* Describes a segment in the object store, and names its objects as Aiven's plug-in does:
 *
 *     <topic>-<topic id>/<partition>/<20-digit start offset>-<segment id>.log
 *
 * The same name with ".indexes" and ".rsm-manifest" gives the other two objects. Keys are relative
 * to kl_objectstore_key_prefix.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/buf.h"
#include "klamm/base/uuid.h"
#include "klamm/log/log.h"

/* Kafka's RemoteLogSegmentMetadata. It does not own the memory that it points to. */
struct kl_remote_segment {
    /* These five fields make up the objects' keys. Reading and deleting need only them, and
     * custom_metadata. */
    struct kl_str topic;
    struct kl_uuid topic_id;
    int32_t partition;
    int64_t start_offset;
    struct kl_uuid id; /* Random, and new for each attempt to copy. */

    int64_t end_offset; /* The last offset, inclusive. */
    int64_t max_timestamp;
    int32_t size_bytes; /* The size of the local .log file. */
    int32_t broker_id;
    int64_t event_timestamp_ms;
    /* The leader epochs of the segment's records, ascending, each with its first offset there. */
    struct {
        const struct kl_epoch_offset *items;
        size_t count;
    } epochs;
    bool is_txn_index_empty; /* The segment is known to hold no abort marker (KIP-1058). */
    /* What the copy returned. It is usually empty, and may give the objects another key. */
    struct kl_bytes custom_metadata;
};

/* Returns a copy of segment whose topic, epochs and custom metadata are allocated in arena. */
struct kl_remote_segment kl_remote_segment_copy(const struct kl_remote_segment *segment,
                                                struct kl_arena *arena);

/* A segment's objects, in the order in which they are uploaded. */
enum kl_remote_object {
    KL_REMOTE_LOG,
    KL_REMOTE_INDEXES,
    KL_REMOTE_MANIFEST,
    KL_REMOTE_OBJECT_COUNT,
};

/* What follows the last dot of the object's key, such as "log". */
const char *kl_remote_object_suffix(enum kl_remote_object object);

/* Appends the key of one of the segment's objects to out, followed by a NUL that out's size does
 * not include. */
void kl_remote_key_format(const struct kl_remote_segment *segment, enum kl_remote_object object,
                          struct kl_buf *out);

/* Likewise appends what the segment's three keys have in common, up to the last dot. */
void kl_remote_key_format_stem(const struct kl_remote_segment *segment, struct kl_buf *out);

/* Likewise appends what the keys of a partition's objects start with, up to and including the last
 * slash. With a negative partition, appends what all the topic's keys start with. */
void kl_remote_key_format_directory(struct kl_str topic, struct kl_uuid topic_id, int32_t partition,
                                    struct kl_buf *out);

/* Sets the five key fields of *segment and zeroes the others. The topic points into key. Returns
 * false unless kl_remote_key_format would give exactly this key. */
KL_MUST_USE bool kl_remote_key_parse(struct kl_str key, struct kl_remote_segment *segment,
                                     enum kl_remote_object *object);
