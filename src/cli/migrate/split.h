/* Splits a stopped combined node into a controller and a broker, and merges them again.
 *
 * Two processes cannot lock one directory, so the metadata log gets a directory of its own:
 *
 *     combined                      split
 *     data/meta.properties          data/meta.properties
 *     data/__cluster_metadata-0/    data/__cluster_metadata-0                    (the placeholder)
 *                                   data/__cluster_metadata-1/meta.properties    (a copy)
 *                                   data/__cluster_metadata-1/__cluster_metadata-0/
 *
 * That directory is inside the log directory, because nowhere else is certain to be writable and on
 * the same disk. Kafka refuses most subdirectories there, but ignores any partition of the metadata
 * topic. The copy of meta.properties has the same directory id, by which a dynamic quorum knows the
 * voter.
 *
 * A voter that started without its log would have forgotten its votes and records. The placeholder
 * is a plain file, on which both Kafka and Klamm fail instead. It trades places with the log in one
 * atomic step, so after a crash the node is either combined or split.
 *
 * If metadata.log.dir is outside log.dirs, the log stays there. The placeholder then goes into the
 * first log directory, where Kafka refuses it too.
 * Threads: the main thread. */
#pragma once

#include "migrate/role_files.h"

struct kl_split {
    struct kl_stopped_node *stopped;
    const char *broker_dir;     /* The log directory that has the placeholder while split. */
    const char *controller_dir; /* The controller's metadata directory while split. */
    bool moves_log;
    bool is_split;
    struct kl_role_file files[KL_ROLE_COUNT];
};

/* Locks the node's directories and finds out whether it is split. Fails unless it is a stopped
 * combined node. */
KL_MUST_USE enum kl_status kl_split_open(struct kl_split *split, struct kl_stopped_node *stopped,
                                         struct kl_error *error);

/* The directory that has the metadata log now. */
const char *kl_split_metadata_dir(const struct kl_split *split);

/* Each completes whatever an interrupted run of either has left. */
KL_MUST_USE enum kl_status kl_split_apply(struct kl_split *split, struct kl_error *error);
KL_MUST_USE enum kl_status kl_split_undo(struct kl_split *split, struct kl_error *error);
