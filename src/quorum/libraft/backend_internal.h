/* The state of the libraft backend, shared by backend.c, member.c and catch_up.c.
 * Threads: the control loop. */
#pragma once

#include "backend.h"
#include "libraft/bootstrap.h"
#include "libraft/disk_step.h"
#include "libraft/state_transfer.h"
#include "libraft/thread/raft_thread.h"

enum kl_libraft_state {
    KL_LIBRAFT_IDLE,       /* Not started, stopped, or this node is the sole voter. */
    KL_LIBRAFT_OPENING,    /* Reading the raft directory. */
    KL_LIBRAFT_NO_MEMBER,  /* Bootstrap is running. */
    KL_LIBRAFT_MEMBER,     /* The Raft thread is running. */
    KL_LIBRAFT_REMOVED,    /* Closing libraft and deleting its directory, to become an observer. */
    KL_LIBRAFT_LAST_VOTER, /* The same, to become the sole voter. */
};

/* The state that another voter reported in its last message. */
struct kl_voter_status {
    struct kl_replica_progress progress;
    int64_t raft_id; /* 0 for a free slot. */
    bool has_vote;
    int8_t protocol_level;
};

/* libraft's snapshots hold no metadata, only the offset up to which the metadata log must reach. */
struct kl_catch_up {
    /* libraft has applied entries up to here. It is ahead of the log only if the log lost its end.
     */
    int64_t applied_offset;

    /* An InstallSnapshot message, which libraft gets once the log has reached held_offset. */
    struct kl_raft_delivery *held;
    int64_t held_offset;
    int32_t held_from_id;
    struct kl_disk_step sync;
    bool is_syncing;
};

struct kl_libraft_backend {
    struct kl_quorum_backend backend;
    const struct kl_quorum_context *context;
    char *path;
    enum kl_libraft_state state;
    struct kl_membership membership;
    struct kl_disk_step step; /* Opens or deletes the directory. */
    struct kl_log_fetcher *fetcher;
    struct kl_quorum_bootstrap *bootstrap;

    /* The loop outlives each membership, because a host name look-up may still be running for it.
     */
    struct kl_loop *raft_loop;
    struct kl_raft_thread *raft_thread;

    /* In KL_LIBRAFT_MEMBER. */
    uint64_t leadership_id;
    int32_t
        elected_epoch; /* libraft has made this node the leader, but its log is behind; or -1. */
    struct kl_voter_status voters[KL_MAX_PEERS];
    struct kl_catch_up catch_up;
    struct kl_disk_step snapshot_step;
    struct kl_position snapshot_end;
    struct kl_state_export_request export_request;
    bool is_exporting;
};

/* backend.c */

/* Starts to leave the quorum. state is KL_LIBRAFT_REMOVED or KL_LIBRAFT_LAST_VOTER. */
void kl_libraft_leave(struct kl_libraft_backend *libraft, enum kl_libraft_state state);
void kl_libraft_on_thread_closed(struct kl_libraft_backend *libraft);

/* member.c */

void kl_member_start(struct kl_libraft_backend *libraft);
void kl_member_poll(struct kl_libraft_backend *libraft);
void kl_member_receive(struct kl_libraft_backend *libraft,
                       const struct kl_quorum_message_request *request,
                       struct kl_quorum_message_response *response);

/* NULL if that node has sent no message. */
struct kl_voter_status *kl_member_voter_status(struct kl_libraft_backend *libraft, int32_t node_id);

/* catch_up.c */

/* Whether libraft has applied entries that the metadata log lacks. */
bool kl_catch_up_is_behind(const struct kl_libraft_backend *libraft);

/* Appends a batch that libraft has committed, or leaves it to be fetched if the log is behind. */
void kl_catch_up_append(struct kl_libraft_backend *libraft, struct kl_bytes batch);

/* Consumes delivery, an InstallSnapshot message from node_id that needs the log up to end_offset.
 */
void kl_catch_up_hold(struct kl_libraft_backend *libraft, struct kl_raft_delivery *delivery,
                      int32_t node_id, int64_t end_offset);

/* Starts or stops the fetcher, and delivers the held message when it is due. */
void kl_catch_up_poll(struct kl_libraft_backend *libraft);
void kl_catch_up_stop(struct kl_libraft_backend *libraft);
