/* Manages libraft's directory, __cluster_metadata-0/raft. Besides libraft's files it holds `id`,
 * with this voter's raft id, and `charter`, with the bootstrap config. The directory is built as
 * raft.new and then renamed, so a crash leaves the voter either a full member or not a member.
 * Threads: any. Functions that take a path block. */
#pragma once

#include <raft.h>
#include <raft/uv.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/base/uuid.h"
#include "klamm/metadata/voters.h"

/* The values that were fixed when the quorum was bootstrapped. They never change. In the file
 * `charter`, the key `founders` lists initial_voters. */
struct kl_bootstrap_config {
    struct kl_uuid quorum_id; /* Distinguishes two bootstraps of the same cluster. */
    int32_t epoch_base;       /* A Kafka leader epoch is epoch_base plus libraft's term. */
    int64_t initial_voters[KL_MAX_VOTERS];
    size_t initial_voter_count;
    struct kl_voter_set addresses; /* Empty unless the initial voters were bootstrap servers. */
};

void kl_bootstrap_config_format(const struct kl_bootstrap_config *bootstrap_config,
                                struct kl_buf *out);
KL_MUST_USE enum kl_status kl_bootstrap_config_parse(struct kl_bytes text,
                                                     struct kl_bootstrap_config *bootstrap_config,
                                                     struct kl_error *error);

struct kl_membership {
    int64_t raft_id;
    bool is_member;
    struct kl_bootstrap_config bootstrap_config; /* Valid only if is_member. */
};

/* Reads the directory at path. If it does not exist, the voter is not a member, and gets a raft id
 * that is stored in raft.new so that it survives restarts. */
KL_MUST_USE enum kl_status kl_raft_dir_open(const char *path, int32_t node_id,
                                            struct kl_membership *membership,
                                            struct kl_error *error);

/* Creates the directory, which makes the voter a member. The Raft log of an initial voter starts
 * with a configuration of all the initial voters. The log of any other voter is empty until the
 * leader adds that voter. */
KL_MUST_USE enum kl_status kl_raft_dir_create(const char *path, int64_t raft_id,
                                              const struct kl_bootstrap_config *bootstrap_config,
                                              struct kl_error *error);

/* Durably deletes libraft's log entries, and keeps its snapshots, term and vote. */
KL_MUST_USE enum kl_status kl_raft_dir_drop_entries(const char *path, struct kl_error *error);

/* Initializes io for the files at path, without libraft's network transport: the caller supplies
 * the send function. Release io with raft_uv_close, and keep transport valid until then. */
KL_MUST_USE enum kl_status kl_raft_dir_attach(const char *path, struct uv_loop_s *loop,
                                              struct raft_uv_transport *transport,
                                              struct raft_io *io, struct kl_error *error);

/* Completes a truncation that a crash interrupted. libraft truncates a segment by writing a shorter
 * copy, and then deleting the original and the later segments. If it finds both the copy and the
 * original, it refuses to start. */
KL_MUST_USE enum kl_status kl_raft_dir_finish_truncation(const char *path, struct kl_error *error);
