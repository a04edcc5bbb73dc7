/* Declares the sticky task assignor of Streams groups (KIP-1071). Members and processes are
 * identified by indexes from 0, and the caller must order them the same way on every run. A member
 * is one stream thread. The members of a process share its local state.
 * Threads: any. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/group/assignors.h"

struct kl_member_indexes {
    uint32_t *items;
    size_t count;
};

struct kl_assigned_task {
    int32_t partition;
    bool is_stateful;
    /* The member that runs the task. On input: the previous one, or KL_NO_OWNER. */
    uint32_t active;
    /* Input: the other members whose processes have some of the task's state, best first. */
    struct kl_member_indexes state_holders;
    /* Output: the members with a standby replica, allocated in the arena. */
    struct kl_member_indexes standbys;
};

struct kl_task_problem {
    struct kl_assigned_task *items; /* By subtopology, then partition. */
    size_t count;
    const uint32_t *process_of; /* The process of each member. Every process has a member. */
    size_t member_count;
    size_t process_count;
    size_t standby_count; /* The standby replicas wanted for each stateful task. */
    /* For each process in turn, tag_count numbers that stand for its values of the rack-aware
     * tags. */
    const uint32_t *tags;
    size_t tag_count;
};

/* Gives each task to one member. The members' numbers of active tasks differ by at most one, and no
 * process has more than its members' share, rounded up. Within those limits a task stays with its
 * previous member, or else goes to a process that has its state.
 *
 * Each stateful task also gets standby_count standbys, or as many as there are other processes. No
 * process has a task twice. A standby goes where it shares the fewest tag values with the task's
 * other copies, then to a process that has the state, and then to the least loaded process. */
void kl_assign_sticky(const struct kl_task_problem *problem, struct kl_arena *arena);
