/* Declares the share groups that have state on this broker, and the memory limit on that state.
 * Threads: the group's loop, except where a function says otherwise. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "klamm/base/loop.h"
#include "klamm/base/map.h"
#include "klamm/base/uuid.h"
#include "klamm/share/config.h"
#include "klamm/share/partition_manager.h"

struct kl_share_partition_manager {
    struct kl_share_partition_manager_options options;
    struct kl_broker_clients *dead_letter_clients;
    struct kl_share_resumer *resumer;
    atomic_size_t used_bytes;
    atomic_size_t session_count;

    pthread_mutex_t mutex;
    struct kl_map groups; /* kl_leader_group by id. */
};

/* A map key, so it has no padding. */
struct kl_share_partition_id {
    struct kl_uuid topic_id;
    int32_t index;
};

/* A share group, as a partition leader knows it. */
struct kl_leader_group {
    struct kl_share_partition_manager *manager;
    struct kl_str id;
    struct kl_loop *loop;
    /* One for each request, session and share-partition. Under the manager's mutex. */
    size_t reference_count;

    struct kl_map sessions;   /* kl_share_session by member id. */
    struct kl_map partitions; /* kl_leader_partition by kl_share_partition_id. */
};

/* Returns a new reference. A group that does not exist yet is created on the calling loop.
 * Threads: any processor loop. */
struct kl_leader_group *kl_leader_group_acquire(struct kl_share_partition_manager *manager,
                                                struct kl_str id);
void kl_leader_group_retain(struct kl_leader_group *group);
void kl_leader_group_release(struct kl_leader_group *group);

/* These three are valid until the loop's current callback returns. */
const struct kl_config *kl_leader_group_broker_config(const struct kl_leader_group *group);
const struct kl_image *kl_leader_group_image(const struct kl_leader_group *group);
struct kl_share_config kl_leader_group_config(const struct kl_leader_group *group);

/* Whether the memory limit allows a new session, partition in a session, or share-partition. These
 * may fill three quarters of it, so that the existing ones can go on delivering records. A refusal
 * is logged and counted. */
bool kl_leader_group_admits(const struct kl_leader_group *group, size_t size_bytes);

/* Whether all of the memory limit is used. */
bool kl_leader_group_is_out_of_memory(const struct kl_leader_group *group);

/* Changes *charged_bytes to size_bytes, and the broker's total by the difference. */
void kl_leader_group_charge(const struct kl_leader_group *group, size_t *charged_bytes,
                            size_t size_bytes);

#define KL_SHARE_OUT_OF_MEMORY_MESSAGE "The broker has used up klamm.share.leader.max.memory.bytes."
