/* Declares the functions that write and replay the records that modern groups have in common. A
 * write function returns false, having changed nothing, if its record is too large. */
#pragma once

#include "modern/modern_group.h"

/* The keys of all modern groups' records have one of two layouts, so the types share two schemas.
 * Use these macros for the key in a kl_group_record_type. */
typedef struct kl_consumer_group_metadata_key kl_modern_group_key;
typedef struct kl_consumer_group_member_metadata_key kl_modern_member_key;
#define KL_MODERN_GROUP_KEY .key = &kl_consumer_group_metadata_key_schema
#define KL_MODERN_MEMBER_KEY .key = &kl_consumer_group_member_metadata_key_schema

/* The kl_group_record_type of the assignment epoch, which has one layout for all types. */
#define KL_MODERN_ASSIGNMENT_EPOCH_RECORD                                                         \
    {                                                                                             \
        KL_MODERN_GROUP_KEY, .value = &kl_consumer_group_target_assignment_metadata_value_schema, \
                             .replay = kl_modern_replay_assignment_epoch                          \
    }

/* The kl_group_record_type of a member's target, for the types that assign partitions. */
#define KL_MODERN_PARTITION_TARGET_RECORD                                                        \
    {                                                                                            \
        KL_MODERN_MEMBER_KEY, .value = &kl_consumer_group_target_assignment_member_value_schema, \
                              .replay = kl_modern_replay_partition_target                        \
    }

/* Returns the group that a record belongs to. A record with a value creates the group, or gives it
 * the record's type, if necessary. For a tombstone the result may be NULL. */
struct kl_group *kl_modern_group_of_record(const struct kl_group_record *record,
                                           struct kl_str group_id);

/* The same for the member of a record whose key is a kl_modern_member_key. */
struct kl_modern_member *kl_modern_member_of_record(const struct kl_group_record *record);

/* Applies a group epoch record, and returns the group. A tombstone removes the group's membership,
 * and returns NULL. */
struct kl_group *kl_modern_replay_epoch(const struct kl_group_record *record, int32_t epoch,
                                        int64_t metadata_hash);

/* Returns the member whose metadata the record sets. A tombstone removes the member, and returns
 * NULL. */
struct kl_modern_member *kl_modern_replay_member(const struct kl_group_record *record);

/* Applies a current assignment record. current is NULL for a tombstone. */
void kl_modern_replay_current(const struct kl_group_record *record,
                              const struct kl_current_assignment *current);

bool kl_modern_write_assignment_epoch(struct kl_coordinator_context *context,
                                      const struct kl_group *group, int32_t epoch, int64_t wall_ms);
void kl_modern_replay_assignment_epoch(const struct kl_group_record *record);

bool kl_modern_write_partition_target(struct kl_coordinator_context *context,
                                      const struct kl_modern_member *member,
                                      struct kl_assignment_set target);
void kl_modern_replay_partition_target(const struct kl_group_record *record);

/* Writes the member's tombstones. If it returns true, the member has been freed. */
bool kl_modern_write_removal(struct kl_coordinator_context *context,
                             struct kl_modern_member *member);

/* Writes tombstones for the group's members, for its assignment epoch, for the type's own record
 * with the number own_record, and last for its epoch, which may free the group. Kafka's replay
 * requires that order. */
void kl_modern_write_tombstones(struct kl_coordinator_context *context, struct kl_group *group,
                                int own_record);
