/* Opens, deletes, mends and sets aside logs on a worker. The chores run one after another, in the
 * order of asking, because a new topic may take the directory name of one that was just deleted.
 * Threads: the control loop. */
#pragma once

#include "manager/replica_manager.h"

struct kl_log_lifecycle *kl_log_lifecycle_new(struct kl_replica_manager *replicas);

/* Each retains its second argument. An open that fails for want of space or descriptors is tried
 * again; meanwhile the partition is offline. */
void kl_log_lifecycle_open(struct kl_log_lifecycle *lifecycle, struct kl_partition *partition);
void kl_log_lifecycle_delete(struct kl_log_lifecycle *lifecycle, struct kl_partition *partition);
void kl_log_lifecycle_set_aside(struct kl_log_lifecycle *lifecycle, struct kl_log *log);

/* A replica whose directory is missing is not created again while its partition has no leader: the
 * disk may only be unmounted, and hold the only complete replica. This opens those for which that
 * has changed. Call it after new metadata or settings. */
void kl_log_lifecycle_resume(struct kl_log_lifecycle *lifecycle);

/* For a replica that the metadata counts as lost: sets its damaged records aside, and reports it
 * as found once it follows its leader again. */
void kl_log_lifecycle_repair(struct kl_log_lifecycle *lifecycle, struct kl_partition *partition);

/* Has the leader try its sync again in a while. Threads: any. */
void kl_log_lifecycle_retry_sync(struct kl_partition *partition);

/* Opens nothing more. The remaining deletions hold the manager's stop back. */
void kl_log_lifecycle_stop(struct kl_log_lifecycle *lifecycle);

/* Threads: any. */
void kl_log_lifecycle_free(struct kl_log_lifecycle *lifecycle);
