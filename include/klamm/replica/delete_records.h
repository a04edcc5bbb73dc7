/* Handles DeleteRecords on a leader: raises the log start offset durably, then waits until the
 * unfenced followers have raised theirs (KIP-107).
 * Threads: any loop. */
#pragma once

#include <stdint.h>

#include "klamm/replica/partition.h"

/* Deletes the records below offset; -1 means the high watermark. on_done runs exactly once, on this
 * loop and never inside this call. low_watermark is the lowest log start offset among the replicas.
 * It is -1 if error is anything other than KL_WIRE_NONE or REQUEST_TIMED_OUT. */
void kl_partition_delete_records(struct kl_partition *partition, int64_t offset, int64_t timeout_ms,
                                 void (*on_done)(void *arg, enum kl_wire_error error,
                                                 int64_t low_watermark),
                                 void *arg);
