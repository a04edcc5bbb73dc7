/* libraft's directory, __cluster_metadata-0/raft. Beside libraft's files it holds `id`, this
 * voter's raft id, and `charter`. It is put together as raft.new and then renamed, so a voter is
 * a member entirely or not at all, whenever it is killed.
 * Threads: any. Functions that take a path block. */
#pragma once

#include <raft.h>
#include <raft/uv.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/base/uuid.h"

#define KL_MAX_VOTERS 9

/* What the voters agreed on when they founded the quorum. It never changes. */
struct kl_bootstrap_config {
    struct kl_uuid quorum_id; /* Tells apart two foundings of one cluster. */
    int32_t epoch_base;       /* An epoch is this plus libraft's term. */
    int64_t initial_voters[KL_MAX_VOTERS];
    size_t initial_voter_count;
};

void kl_bootstrap_config_format(const struct kl_bootstrap_config *bootstrap_config,
                                struct kl_buf *out);
KL_MUST_USE enum kl_status kl_bootstrap_config_parse(struct kl_bytes text,
                                                     struct kl_bootstrap_config *bootstrap_config,
                                                     struct kl_error *error);

struct kl_membership {
    int64_t raft_id;
    bool is_member;
    struct kl_bootstrap_config bootstrap_config; /* Of a member. */
};

/* Reads the directory at path. If there is none, the voter gets a raft id, which it keeps through
 * restarts until it is a member. */
KL_MUST_USE enum kl_status kl_raft_dir_open(const char *path, int32_t node_id,
                                            struct kl_membership *membership,
                                            struct kl_error *error);

/* Makes the voter a member. A founder's log begins with all the founders as voters; any other's
 * is empty until the leader admits it. */
KL_MUST_USE enum kl_status kl_raft_dir_create(const char *path, int64_t raft_id,
                                              const struct kl_bootstrap_config *bootstrap_config,
                                              struct kl_error *error);

/* Durably removes libraft's entries, and leaves its snapshots, term and vote. */
KL_MUST_USE enum kl_status kl_raft_dir_drop_entries(const char *path, struct kl_error *error);

/* Sets up io for the files at path, with no network of its own: the caller supplies send. Release
 * it with raft_uv_close. transport must last until then. */
KL_MUST_USE enum kl_status kl_raft_dir_attach(const char *path, struct uv_loop_s *loop,
                                              struct raft_uv_transport *transport,
                                              struct raft_io *io, struct kl_error *error);

/* libraft cuts a segment by writing a shorter copy, and then removing it and those that follow. If
 * it finds both, it refuses to start. This finishes the removal. */
KL_MUST_USE enum kl_status kl_raft_dir_finish_truncation(const char *path, struct kl_error *error);
