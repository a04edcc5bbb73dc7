/* Share sessions. A session belongs to one member of a group, lists the partitions that the member
 * fetches from this broker, and ends with its connection. Ending it releases the member's records.
 * Unlike a fetch session it is never evicted, because that would take records from a live member.
 * Threads: the group's loop, except where a function says otherwise. */
#pragma once

#include "leader/partition.h"

#define KL_SHARE_INITIAL_EPOCH 0
#define KL_SHARE_FINAL_EPOCH (-1)

/* Ties a session to a connection, which may be on another loop. */
struct kl_session_connection;

struct kl_session_partition {
    struct kl_share_partition_id id;
    struct kl_share_session *session;
    struct kl_list link;
    struct kl_leader_partition *partition; /* NULL until a fetch has found it. */
    struct kl_share_waiter waiter;
    struct kl_share_failure failure;   /* In the current fetch. */
    enum kl_wire_error reported_error; /* In the previous response. */
};

/* The fetch that is using a session. */
struct kl_session_user {
    /* Runs when the session ends, or another request needs it. The fetch must detach from it. */
    void (*on_displaced)(struct kl_session_user *user);
};

struct kl_share_session {
    struct kl_leader_group *group;
    struct kl_str member_id;
    int32_t next_epoch;
    struct kl_session_connection *connection;
    struct kl_session_user *user;
    struct kl_map partitions_by_id;
    struct kl_list partitions; /* In the order in which they are served. */
    size_t charged_bytes;
};

/* What identifies a member in a share-partition's locks: a keyed hash, so that a client cannot
 * choose an id that collides with another member's. */
static inline uint64_t kl_share_member_key(struct kl_str member_id)
{
    return kl_hash(kl_str_bytes(member_id)) | 1;
}

/* Call before passing a request that opens a session to the group's loop. Returns NULL if the
 * connection has closed. Threads: the call's loop. */
struct kl_session_connection *kl_session_connection_new(struct kl_call *call,
                                                        struct kl_loop *group_loop);

/* Checks the request's epoch, and returns its session with the request's partitions added and
 * removed. Epoch 0 opens the session; it alone has a connection, which is consumed. With epoch -1,
 * the caller must close the session. Returns NULL and sets *failure if the request is refused. */
struct kl_share_session *kl_share_session_resolve(struct kl_leader_group *group,
                                                  const struct kl_share_fetch_options *options,
                                                  struct kl_session_connection *connection,
                                                  struct kl_share_failure *failure);

/* Releases the member's records, and frees the session. */
void kl_share_session_close(struct kl_share_session *session);

/* Drops the entry's share-partition, if it has one. */
void kl_session_partition_unbind(struct kl_session_partition *entry);
