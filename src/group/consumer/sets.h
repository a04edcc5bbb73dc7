/* Sorted sets of partitions and of names, which is how assignments and subscriptions are held. */
#pragma once

#include "klamm/protocol/types.h"

struct kl_slot {
    struct kl_uuid topic_id;
    int32_t partition;
    int32_t epoch; /* The member's, when it was given the partition (KIP-1251). Not compared. */
};

/* The key of a slot in a map. */
static inline struct kl_bytes kl_slot_key(const struct kl_slot *slot)
{
    return (struct kl_bytes){ (const uint8_t *)slot, offsetof(struct kl_slot, epoch) };
}

/* By topic id, then partition. Zeroed is empty. */
struct kl_slots {
    struct kl_slot *items;
    size_t count;
    uint32_t room;
};

/* To build a set in an arena: add in any order and then sort, or add in order. */
void kl_slots_add(struct kl_arena *arena, struct kl_slots *slots, struct kl_slot slot);
void kl_slots_add_topic(struct kl_arena *arena, struct kl_slots *slots, struct kl_uuid topic_id,
                        struct kl_i32_array partitions, int32_t epoch);
void kl_slots_sort(struct kl_slots *slots);

/* NULL if it is not there. */
const struct kl_slot *kl_slots_find(struct kl_slots slots, const struct kl_slot *slot);

bool kl_slots_equal(struct kl_slots a, struct kl_slots b);

/* How many of a are in b too. */
size_t kl_slots_count_common(struct kl_slots a, struct kl_slots b);

struct kl_slots kl_slots_copy(struct kl_arena *arena, struct kl_slots slots);

/* Replaces the heap copy in *field. An empty value frees it. */
void kl_slots_set(struct kl_slots *field, struct kl_slots value);

/* One topic's part of a set, as messages list it. */
struct kl_slot_run {
    struct kl_uuid topic_id;
    struct kl_i32_array partitions;
    struct kl_i32_array epochs;
};

/* Moves the first topic from *rest to *run, whose arrays live in arena. False at the end. */
bool kl_slots_next_run(struct kl_slots *rest, struct kl_arena *arena, struct kl_slot_run *run);

/* A sorted view of the names, without repeats. */
struct kl_str_array kl_names_sorted(struct kl_arena *arena, struct kl_str_array names);

struct kl_str_array kl_names_copy(struct kl_arena *arena, struct kl_str_array names);
bool kl_names_have(struct kl_str_array names, struct kl_str name);
bool kl_names_equal(struct kl_str_array a, struct kl_str_array b);
size_t kl_names_size(struct kl_str_array names);

/* Replaces the heap copy in *field, and its names in tally. An empty value frees it. */
struct kl_name_counts;
void kl_names_set(struct kl_str_array *field, struct kl_str_array value,
                  struct kl_name_counts *tally);
