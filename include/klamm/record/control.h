/* Writes and parses control records: transaction markers, and the KRaft control records of the
 * metadata log.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/record/batch.h"

enum kl_control_type {
    KL_CONTROL_ABORT = 0,
    KL_CONTROL_COMMIT = 1,
    KL_CONTROL_LEADER_CHANGE = 2,
    KL_CONTROL_SNAPSHOT_HEADER = 3,
    KL_CONTROL_SNAPSHOT_FOOTER = 4,
    KL_CONTROL_KRAFT_VERSION = 5,
    KL_CONTROL_KRAFT_VOTERS = 6,
};

struct kl_marker {
    int64_t producer_id;
    int16_t producer_epoch;
    int32_t coordinator_epoch;
    bool is_commit;
};

/* Reads the type from a control record's key. The type may be a value that enum kl_control_type
 * lacks. */
bool kl_control_key_parse(struct kl_bytes key, int16_t *type);

/* Appends a control batch of one record, at offset 0 with no leader epoch. */
void kl_control_batch_write(struct kl_buf *out, enum kl_control_type type, int64_t timestamp,
                            struct kl_bytes value);
void kl_marker_write(struct kl_buf *out, const struct kl_marker *marker, int64_t timestamp);

/* Parses a transaction marker. Returns KL_NOT_FOUND if the batch is not a marker, or if compaction
 * has removed its record. */
KL_MUST_USE enum kl_status kl_marker_parse(struct kl_bytes batch,
                                           const struct kl_batch_header *header,
                                           struct kl_marker *marker);
