/* Writes metadata log batches and snapshots in Kafka's format (KIP-630).
 * Threads: any. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/metadata/loader.h"
#include "klamm/metadata/voters.h"

/* Each of these appends one batch with base offset at.offset and leader epoch at.epoch. */
void kl_metadata_write_batch(struct kl_buf *out, struct kl_position at, int64_t timestamp_ms,
                             const struct kl_bytes *values, size_t count);
void kl_metadata_write_leader_change(struct kl_buf *out, struct kl_position at,
                                     int64_t timestamp_ms, int32_t leader_id,
                                     struct kl_broker_ids voters);

/* Appends a batch with a VotersRecord. With raises_kraft_version, a KRaftVersionRecord for level 1
 * comes first in the same batch. Returns the number of records. */
int32_t kl_metadata_write_voters(struct kl_buf *out, struct kl_position at, int64_t timestamp_ms,
                                 const struct kl_voters_record *voters, bool raises_kraft_version);

/* Appends the contents of the snapshot file for capture->image_end. capture->tail is not
 * included. */
void kl_metadata_write_snapshot(struct kl_buf *out, const struct kl_capture *capture);

/* Passes the same contents to on_piece, a batch or so at a time. Stops at the first failure, and
 * returns it. */
KL_MUST_USE enum kl_status
kl_metadata_stream_snapshot(const struct kl_capture *capture,
                            enum kl_status (*on_piece)(void *arg, struct kl_bytes piece),
                            void *arg);
