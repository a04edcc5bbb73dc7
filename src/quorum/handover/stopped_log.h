/* A stopped voter's metadata log, together with the tail of batches that are only in its raft
 * directory. Handing a quorum back to Kafka and recovering from a lost majority both move that tail
 * into the log.
 * Threads: owner only. Every function blocks. */
#pragma once

#include "klamm/config/config.h"
#include "klamm/metadata/loader.h"
#include "klamm/quorum/inspect.h"

struct kl_stopped_log {
    const struct kl_node_config *node;
    struct kl_log_manager *log_manager;
    struct kl_arena arena;
    const char *log_path;
    const char *raft_path;
    int32_t epoch; /* The highest that this voter has seen. */

    /* Set by kl_stopped_log_read. */
    const struct kl_image *image; /* Without the tail. */
    struct kl_position log_end;   /* Of the metadata log, as it was found. */
    struct kl_position tail_end;  /* Where that log will end with the tail. */
    struct kl_buf tail;
    bool may_lack_entries;                 /* The voter has lost some of what it had stored. */
    struct kl_inspected_raft_log raft_log; /* Zeroed if there is no raft directory. */
};

/* Locks the metadata directory. Returns KL_BUSY if the voter is running. Retains config. Call
 * kl_stopped_log_close even after a failure. */
KL_MUST_USE enum kl_status kl_stopped_log_open(struct kl_stopped_log *log,
                                               const struct kl_config *config,
                                               struct kl_error *error);
void kl_stopped_log_close(struct kl_stopped_log *log);

bool kl_stopped_log_has_raft_dir(const struct kl_stopped_log *log);

KL_MUST_USE enum kl_status kl_stopped_log_read(struct kl_stopped_log *log, struct kl_error *error);

/* Durably appends the tail to the metadata log. */
KL_MUST_USE enum kl_status kl_stopped_log_append_tail(struct kl_stopped_log *log,
                                                      struct kl_error *error);
