/* Represents a Streams group's tasks in a kl_assignment_set, so that they are reconciled like
 * partitions. A task is a partition of a subtopology, and a member holds it in a role. An entry's
 * topic id is not a real one: it packs the role and a number for the subtopology. */
#pragma once

#include "klamm/base/map.h"
#include "modern/sets.h"

enum kl_task_role {
    KL_TASK_ACTIVE,
    KL_TASK_STANDBY,
    KL_TASK_WARMUP, /* The protocol has this role, but no assignor uses it. */
    KL_TASK_ROLE_COUNT,
};

/* Numbers a group's subtopology ids in the order of their first use. The numbers are not stored.
 * They are apart from the topology because a compacted log can hold assignments before it. Zeroed,
 * the table is empty. */
struct kl_subtopology_ids {
    KL_VEC(struct kl_subtopology_id *) by_number;
    struct kl_map by_name;
    size_t size_bytes; /* An estimate of the memory in use. */
};

#define KL_NO_SUBTOPOLOGY UINT32_MAX

/* Returns the id's number, adding the id if it is new. */
uint32_t kl_subtopology_ids_add(struct kl_subtopology_ids *ids, struct kl_str id);

/* Returns the id's number, or KL_NO_SUBTOPOLOGY. */
uint32_t kl_subtopology_ids_find(const struct kl_subtopology_ids *ids, struct kl_str id);

void kl_subtopology_ids_fini(struct kl_subtopology_ids *ids);

struct kl_assigned_partition kl_task_entry(enum kl_task_role role, uint32_t subtopology,
                                           int32_t partition);
enum kl_task_role kl_task_role(const struct kl_assigned_partition *entry);
struct kl_str kl_task_subtopology_id(const struct kl_subtopology_ids *ids,
                                     const struct kl_assigned_partition *entry);

/* Returns an entry for the same task in another role. */
struct kl_assigned_partition kl_task_as(const struct kl_assigned_partition *entry,
                                        enum kl_task_role role);

/* The tasks of one subtopology in one role, in the form that requests and records use. */
struct kl_task_run {
    enum kl_task_role role;
    struct kl_str subtopology_id;
    struct kl_i32_array partitions;
    struct kl_i32_array epochs;
};

/* Moves the first run of *rest to *run, which is allocated in arena. Returns false if *rest is
 * empty. */
bool kl_tasks_next_run(const struct kl_subtopology_ids *ids, struct kl_assignment_set *rest,
                       struct kl_arena *arena, struct kl_task_run *run);
