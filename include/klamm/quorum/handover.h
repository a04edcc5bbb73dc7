/* Passes a voter's metadata log between Kafka and Klamm. Their voters cannot share a quorum, so
 * each must be kept from starting on a log that the other is responsible for.
 * Threads: any. Every function blocks. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/config/node.h"

#define KL_METADATA_LOG_NAME "__cluster_metadata-0"

/* The subdirectory of a log directory to which `klamm migrate split` moves the metadata log. */
#define KL_SPLIT_CONTROLLER_DIR_NAME "__cluster_metadata-1"

/* Whether the metadata log in that log directory belongs to a quorum of several Klamm voters, so
 * that Kafka cannot start on it before a hand-back. */
bool kl_handover_is_held_by_klamm(const char *metadata_dir);

/* Whether the log directory has a plain file in place of the metadata log. `klamm migrate split`
 * leaves that file, which makes a start fail where an empty log would be created. */
bool kl_handover_has_placeholder(const char *dir);

/* Fails if a controller with these settings would find a placeholder. */
KL_MUST_USE enum kl_status kl_handover_check_not_split(const struct kl_node_config *node,
                                                       struct kl_error *error);

/* Runs that check, and also fails if a hand-back is unfinished. */
KL_MUST_USE enum kl_status kl_handover_check_start(const struct kl_node_config *node,
                                                   struct kl_error *error);

/* Moves a stopped voter's Raft entries into its metadata log, deletes its raft directory, and lets
 * Kafka start there. After a crash, neither Kafka nor Klamm starts until this is called again.
 * Returns KL_BUSY if the voter is running. */
KL_MUST_USE enum kl_status kl_handover_hand_back(const struct kl_config *config,
                                                 struct kl_error *error);
