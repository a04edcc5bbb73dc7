/* Serves the replicas' reads of the remote tier: fetches, searches by time, and the state with
 * which a follower starts. It finds the segments through klamm/tiering/tiering.h, and reads them
 * through klamm/remote/read.h. Threads: any. */
#pragma once

#include "klamm/replica/remote_tier.h"

struct kl_config;
struct kl_executors;
struct kl_remote_storage;
struct kl_tiered_reader;
struct kl_tiering;

/* Retains all but config until kl_tiered_reader_free. */
struct kl_tiered_reader *kl_tiered_reader_new(struct kl_tiering *tiering,
                                              struct kl_remote_storage *storage,
                                              struct kl_executors *executors,
                                              const struct kl_config *config);

/* Applies a new version of the settings. */
void kl_tiered_reader_configure(struct kl_tiered_reader *reader, const struct kl_config *config);

/* For kl_replica_manager_set_remote_tier. */
const struct kl_remote_tier *kl_tiered_reader_tier(const struct kl_tiered_reader *reader);

/* Once the executors have been drained, and every response has been freed. Accepts NULL. */
void kl_tiered_reader_free(struct kl_tiered_reader *reader);

/* If the log has lost its leader-epoch-checkpoint, and so the epochs of its remote records,
 * restores them from a remote segment. KL_OK also if none are missing. KL_NOT_FOUND if no remote
 * segment holds the record before the first known epoch, and KL_CORRUPT if segments of several
 * epochs do. Blocks. */
KL_MUST_USE enum kl_status kl_tiered_restore_epochs(struct kl_tiering *tiering,
                                                    struct kl_remote_storage *storage,
                                                    struct kl_partition *partition,
                                                    struct kl_log *log, struct kl_error *error);
