/* Writes records to __remote_log_metadata, like Kafka's ProducerManager.
 * Threads: the tiering loop. */
#pragma once

#include "manager/internal.h"

/* cause is NULL if the records are committed and the partition's index reflects them. Otherwise
 * they may or may not have been written. */
typedef void kl_metadata_written_fn(void *arg, const char *cause);

/* Records that each of count segments of the partition has reached state, in one batch. It sets the
 * records' broker id and event timestamp itself, and makes one attempt. on_written runs once, and
 * never inside this call. The caller keeps the partition alive until then. */
void kl_metadata_write(struct kl_tiered_partition *partition, enum kl_segment_state state,
                       const struct kl_remote_segment *segments, size_t count,
                       kl_metadata_written_fn *on_written, void *arg);

/* The same for the record with KL_PURGE_NOTICE_ID or KL_BARRIER_ID. */
void kl_metadata_write_marker(struct kl_tiered_partition *partition, struct kl_uuid id,
                              kl_metadata_written_fn *on_written, void *arg);
