/* Reads and writes quorum-state, the file in __cluster_metadata-0 in which a Kafka node keeps its
 * election state.
 *
 * Kafka cannot see the entries that are only in raft/, so a majority of Kafka's controllers on such
 * directories could lose committed changes. A libraft voter therefore replaces the file with one
 * that Kafka cannot parse. Kafka then refuses to start, and quotes the file's advice in its error.
 * Threads: any. Every function blocks. */
#pragma once

#include <stdint.h>

#include "klamm/base/status.h"

enum kl_quorum_state_owner {
    KL_QUORUM_STATE_ABSENT,
    KL_QUORUM_STATE_KAFKA,
    KL_QUORUM_STATE_KLAMM,        /* Kafka does not start. */
    KL_QUORUM_STATE_HANDING_BACK, /* Neither Kafka nor Klamm starts. */
};

struct kl_quorum_state_file {
    enum kl_quorum_state_owner owner;
    int32_t epoch; /* 0 if the file is absent or unreadable. */
};

/* In all of these, log_path is the path of __cluster_metadata-0. */
struct kl_quorum_state_file kl_quorum_state_read(const char *log_path);

/* Durably replaces the file. With KL_QUORUM_STATE_KAFKA, the file tells Kafka that this voter has
 * already voted in that epoch, so that Kafka's first leader has a later one. */
KL_MUST_USE enum kl_status kl_quorum_state_write(const char *log_path,
                                                 struct kl_quorum_state_file state,
                                                 struct kl_error *error);

/* A voter calls one of these before it takes part in the quorum. The second is for a sole voter,
 * whose metadata log always has every committed change. */
KL_MUST_USE enum kl_status kl_quorum_state_block_kafka(const char *log_path,
                                                       struct kl_error *error);
KL_MUST_USE enum kl_status kl_quorum_state_unblock_kafka(const char *log_path,
                                                         struct kl_error *error);
