/* A consumer's membership of a group, under the classic protocol. It assigns the consumer's
 * cursors, and commits the positions of records that have been printed. Its requests block.
 * Threads: the main thread. */
#pragma once

#include "records/consumer.h"

enum kl_membership_state {
    KL_MEMBERSHIP_JOINING,
    KL_MEMBERSHIP_STABLE,
    KL_MEMBERSHIP_FAILED, /* An error has been reported. */
};

struct kl_group_membership {
    enum kl_membership_state state;

    /* Private. */
    struct kl_cli_consumer *consumer;
    struct kl_str group;
    struct kl_str_array topics;
    int32_t coordinator_id; /* -1 if it is not known. */
    struct kl_str member_id;
    int32_t generation;
    int64_t next_heartbeat_ms;
    struct kl_retry retry;

    /* If this member leads: what its assignment was based on. */
    struct kl_arena leader_arena;
    struct kl_str_array assigned_topics;
    size_t assigned_partition_count;
};

/* Retains its arguments. group is NUL-terminated. */
void kl_group_membership_init(struct kl_group_membership *membership,
                              struct kl_cli_consumer *consumer, struct kl_str group,
                              struct kl_str_array topics);

/* Joins the group, or commits and sends a heartbeat, when that is due. The consumer may be polled
 * only while the state is stable. */
void kl_group_membership_poll(struct kl_group_membership *membership);

/* Commits for the last time, and leaves the group. */
void kl_group_membership_fini(struct kl_group_membership *membership);
