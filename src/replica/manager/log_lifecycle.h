/* Opens, deletes, repairs and sets aside logs on a worker. The operations on one partition run in
 * the order requested, because a new topic may need the directory name of a topic that was just
 * deleted.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

struct kl_log_lifecycle *kl_log_lifecycle_new(struct kl_replica_manager *replicas);

/* Each of these retains its second argument. An open that fails for lack of space or file
 * descriptors is retried, and the partition is offline meanwhile. */
void kl_log_lifecycle_open(struct kl_log_lifecycle *lifecycle, struct kl_partition *partition);
void kl_log_lifecycle_delete(struct kl_log_lifecycle *lifecycle, struct kl_partition *partition);
void kl_log_lifecycle_set_aside(struct kl_log_lifecycle *lifecycle, struct kl_log *log);

/* Retries the opens that were waiting for a leader. A replica whose log directory is missing is not
 * created again while its partition has no leader, because the disk may only be unmounted and may
 * hold the only complete replica. Call this after new metadata or settings. */
void kl_log_lifecycle_resume(struct kl_log_lifecycle *lifecycle);

/* Repairs a damaged replica that the metadata assigns to the lost directory. Sets the damaged
 * records aside, and reports the replica's real directory once it has fetched from its leader
 * again. */
void kl_log_lifecycle_repair(struct kl_log_lifecycle *lifecycle, struct kl_partition *partition);

/* Calls kl_partition_retry_sync after a delay. Threads: any. */
void kl_log_lifecycle_retry_sync(struct kl_partition *partition);

/* Cancels the retries and the waiting opens. kl_replica_manager_stop waits for the queued
 * deletions. */
void kl_log_lifecycle_stop(struct kl_log_lifecycle *lifecycle);

/* Threads: any. */
void kl_log_lifecycle_free(struct kl_log_lifecycle *lifecycle);
