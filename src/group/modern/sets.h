/* Defines sorted sets of partitions, for assignments, and of topic names, for subscriptions. */
#pragma once

#include "klamm/base/name_counts.h"
#include "klamm/protocol/types.h"

struct kl_assigned_partition {
    struct kl_uuid topic_id;
    int32_t partition;
    /* The member epoch at which the partition was assigned (KIP-1251). Comparisons ignore it. */
    int32_t epoch;
};

/* Returns the topic id and partition as a map key, which points into entry. */
static inline struct kl_bytes kl_assigned_partition_key(const struct kl_assigned_partition *entry)
{
    return (struct kl_bytes){ (const uint8_t *)entry,
                              offsetof(struct kl_assigned_partition, epoch) };
}

/* Sorted by topic id, then partition. A zeroed set is empty. */
struct kl_assignment_set {
    struct kl_assigned_partition *items;
    size_t count;
    uint32_t capacity;
};

/* These three build a set in an arena. Either add in sorted order, or sort after adding. */
void kl_assignment_set_add(struct kl_arena *arena, struct kl_assignment_set *set,
                           struct kl_assigned_partition entry);
void kl_assignment_set_add_topic(struct kl_arena *arena, struct kl_assignment_set *set,
                                 struct kl_uuid topic_id, struct kl_i32_array partitions,
                                 int32_t epoch);
void kl_assignment_set_sort(struct kl_assignment_set *set);

/* Returns NULL if the partition is not in the set. */
const struct kl_assigned_partition *
kl_assignment_set_find(struct kl_assignment_set set, const struct kl_assigned_partition *entry);

bool kl_assignment_set_equal(struct kl_assignment_set a, struct kl_assignment_set b);

/* Returns the number of partitions that are in both sets. */
size_t kl_assignment_set_count_common(struct kl_assignment_set a, struct kl_assignment_set b);

struct kl_assignment_set kl_assignment_set_copy(struct kl_arena *arena,
                                                struct kl_assignment_set set);

/* Replaces *field with a heap copy of value. An empty value just frees *field. */
void kl_assignment_set_replace(struct kl_assignment_set *field, struct kl_assignment_set value);

/* One topic's partitions in a set, in the form that requests and records use. */
struct kl_assignment_topic {
    struct kl_uuid topic_id;
    struct kl_i32_array partitions;
    struct kl_i32_array epochs;
};

/* Moves the partitions of the first topic in *rest to *run, whose arrays are allocated in arena.
 * Returns false if *rest is empty. */
bool kl_assignment_set_next_topic(struct kl_assignment_set *rest, struct kl_arena *arena,
                                  struct kl_assignment_topic *run);

/* Returns the names sorted and without duplicates. The strings are not copied. */
struct kl_str_array kl_names_sorted(struct kl_arena *arena, struct kl_str_array names);

struct kl_str_array kl_names_copy(struct kl_arena *arena, struct kl_str_array names);
bool kl_names_have(struct kl_str_array names, struct kl_str name);
bool kl_names_equal(struct kl_str_array a, struct kl_str_array b);
size_t kl_names_size(struct kl_str_array names);

/* Replaces *field with a heap copy of value, and updates the count of each name in counts. An empty
 * value just frees *field. */
void kl_names_set(struct kl_str_array *field, struct kl_str_array value,
                  struct kl_name_counts *counts);
