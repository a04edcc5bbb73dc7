/* Sorted sets of partitions and of names, which is how assignments and subscriptions are held. */
#pragma once

#include "klamm/protocol/types.h"

struct kl_assigned_partition {
    struct kl_uuid topic_id;
    int32_t partition;
    int32_t epoch; /* The member's, when it was given the partition (KIP-1251). Not compared. */
};

/* The key of a slot in a map. */
static inline struct kl_bytes kl_assigned_partition_key(const struct kl_assigned_partition *entry)
{
    return (struct kl_bytes){ (const uint8_t *)entry,
                              offsetof(struct kl_assigned_partition, epoch) };
}

/* By topic id, then partition. Zeroed is empty. */
struct kl_assignment_set {
    struct kl_assigned_partition *items;
    size_t count;
    uint32_t capacity;
};

/* To build a set in an arena: add in any order and then sort, or add in order. */
void kl_assignment_set_add(struct kl_arena *arena, struct kl_assignment_set *set,
                           struct kl_assigned_partition entry);
void kl_assignment_set_add_topic(struct kl_arena *arena, struct kl_assignment_set *set,
                                 struct kl_uuid topic_id, struct kl_i32_array partitions,
                                 int32_t epoch);
void kl_assignment_set_sort(struct kl_assignment_set *set);

/* NULL if it is not there. */
const struct kl_assigned_partition *
kl_assignment_set_find(struct kl_assignment_set set, const struct kl_assigned_partition *entry);

bool kl_assignment_set_equal(struct kl_assignment_set a, struct kl_assignment_set b);

/* How many of a are in b too. */
size_t kl_assignment_set_count_common(struct kl_assignment_set a, struct kl_assignment_set b);

struct kl_assignment_set kl_assignment_set_copy(struct kl_arena *arena,
                                                struct kl_assignment_set set);

/* Replaces the heap copy in *field. An empty value frees it. */
void kl_assignment_set_set(struct kl_assignment_set *field, struct kl_assignment_set value);

/* One topic's part of a set, as messages list it. */
struct kl_assignment_topic {
    struct kl_uuid topic_id;
    struct kl_i32_array partitions;
    struct kl_i32_array epochs;
};

/* Moves the first topic from *rest to *run, whose arrays live in arena. False at the end. */
bool kl_assignment_set_next_topic(struct kl_assignment_set *rest, struct kl_arena *arena,
                                  struct kl_assignment_topic *run);

/* A sorted view of the names, without repeats. */
struct kl_str_array kl_names_sorted(struct kl_arena *arena, struct kl_str_array names);

struct kl_str_array kl_names_copy(struct kl_arena *arena, struct kl_str_array names);
bool kl_names_have(struct kl_str_array names, struct kl_str name);
bool kl_names_equal(struct kl_str_array a, struct kl_str_array b);
size_t kl_names_size(struct kl_str_array names);

/* Replaces the heap copy in *field, and its names in tally. An empty value frees it. */
struct kl_name_counts;
void kl_names_set(struct kl_str_array *field, struct kl_str_array value,
                  struct kl_name_counts *counts);
