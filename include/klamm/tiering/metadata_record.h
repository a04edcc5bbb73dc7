/* The records of __remote_log_metadata, in Kafka's format and partitioning. A copy is recorded as
 * KL_SEGMENT_COPY_STARTED, with the whole description of the segment, and each later state as an
 * update. To register a segment that is already in the store, write the first two states.
 * Threads: any. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/cluster/calls.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/remote/segment.h"

/* Numbered as in the records. Only a finished copy may be read. */
enum kl_segment_state {
    KL_SEGMENT_COPY_STARTED,
    KL_SEGMENT_COPY_FINISHED,
    KL_SEGMENT_DELETE_STARTED,
    KL_SEGMENT_DELETE_FINISHED,
};

/* Two updates to KL_SEGMENT_DELETE_FINISHED have ids that no segment has, so Kafka ignores them. A
 * purge notice says that the partition's segments which were recorded before it may be purged. A
 * barrier says nothing: a broker that has replayed its own has replayed every earlier record. */
#define KL_PURGE_NOTICE_ID ((struct kl_uuid){ "klamm-purge-note" })
#define KL_BARRIER_ID ((struct kl_uuid){ "klamm-no-segment" })

struct kl_segment_record {
    enum kl_segment_state state;
    /* An update has only the topic, topic id, partition, id, broker id, event timestamp and custom
     * metadata. */
    struct kl_remote_segment segment;
};

/* Appends the record's value to out. Its key is null. */
void kl_segment_record_encode(const struct kl_segment_record *record, struct kl_buf *out);

/* The result points into value and arena. Returns KL_NOT_FOUND for one of Kafka's other types of
 * record, which describe no segment, KL_UNSUPPORTED for an unknown type or version, and KL_CORRUPT
 * for a malformed record or an impossible segment. */
KL_MUST_USE enum kl_status kl_segment_record_decode(struct kl_bytes value, struct kl_arena *arena,
                                                    struct kl_segment_record *record,
                                                    struct kl_error *error);

/* The partition of __remote_log_metadata, out of count, that holds a partition's records. */
int32_t kl_remote_metadata_partition(struct kl_uuid topic_id, int32_t partition, int32_t count);

struct kl_config;

/* Describes __remote_log_metadata as it is to be created in a cluster of broker_count brokers. The
 * settings are allocated in arena. */
struct kl_topic_creation kl_remote_metadata_topic(const struct kl_config *config,
                                                  size_t broker_count, struct kl_arena *arena);
