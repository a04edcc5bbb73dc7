/* Defines the state of a share group (KIP-932), beyond what every modern group has.
 *
 * A partition is assigned only once the share coordinator has initialized its state:
 *
 *     (unknown) -> initializing -> initialized -> deleting -> (unknown)
 *
 * The group records each step before it calls the share coordinator, so that a new group
 * coordinator knows of all the state that may exist. */
#pragma once

#include "klamm/group/share_calls.h"
#include "klamm/protocol/messages/share_group_records.h"
#include "modern/modern_group.h"

/* What the group's ShareGroupStatePartitionMetadata record holds. */
struct kl_share_partitions {
    struct kl_assignment_set initializing;
    struct kl_assignment_set initialized;
    /* Whole topics, each of which is represented by its partition 0. */
    struct kl_assignment_set deleting;
};

struct kl_share_group {
    struct kl_modern_group modern;
    struct kl_share_partitions partitions;
    size_t charged_bytes;

    /* The remaining fields are not stored. */
    enum kl_share_change_kind change_kind; /* The change that has begun and not ended. */
    int64_t change_id;
    int64_t change_deadline_ms; /* When the change counts as lost. */
    /* The group epoch at which every subscribed partition was last found to be initialized. */
    int32_t complete_epoch;
    bool needs_verification;
    int64_t next_attempt_ms; /* Heartbeats begin no change before this time. */
    const char *refusal;     /* If not NULL, the limit that the last initialization ran into. */
};

/* NULL if group is NULL or has another type. */
static inline struct kl_share_group *kl_share_of(const struct kl_group *group)
{
    return group && group->type == KL_GROUP_TYPE_SHARE ? group->type_state : NULL;
}

/* share_records.c. A write function returns false if its record is too large. */

bool kl_share_write_epoch(struct kl_coordinator_context *context, const struct kl_group *group,
                          int32_t epoch, int64_t metadata_hash);
bool kl_share_write_member(struct kl_coordinator_context *context, const struct kl_group *group,
                           struct kl_str member_id, const struct kl_modern_metadata *metadata);
bool kl_share_write_current(struct kl_coordinator_context *context,
                            const struct kl_modern_member *member,
                            const struct kl_current_assignment *current);

/* Leaves out the topics that have been deleted. */
bool kl_share_write_partitions(struct kl_coordinator_context *context, const struct kl_group *group,
                               const struct kl_share_partitions *partitions);

void kl_share_replay_epoch(const struct kl_group_record *record);
void kl_share_replay_member(const struct kl_group_record *record);
void kl_share_replay_current(const struct kl_group_record *record);
void kl_share_replay_partitions(const struct kl_group_record *record);

/* Replaces the group's partitions with a copy. Only replay calls this. */
void kl_share_set_partitions(struct kl_group *group, const struct kl_share_partitions *partitions);

/* assignment.c */

void kl_share_assign(struct kl_coordinator_context *context, struct kl_group *group,
                     struct kl_modern_members members, struct kl_assignment_set *targets);
bool kl_share_is_subscribed(const struct kl_coordinator_context *context,
                            const struct kl_modern_member *member, struct kl_uuid topic_id);

/* begin_change.c */

#define KL_SHARE_TOO_MANY_PARTITIONS                                              \
    "The group has too many partitions for klamm.group.max.memory.bytes, or for " \
    "max.message.bytes of the offsets topic."

/* Returns a request for each of the partitions, in arena. The requests point to group_id. */
struct kl_share_requests kl_share_requests_for(struct kl_str group_id,
                                               struct kl_assignment_set partitions,
                                               enum kl_share_operation operation,
                                               struct kl_arena *arena);

/* The kind of the change that is in progress, which may be KL_SHARE_CHANGE_NONE. */
enum kl_share_change_kind kl_share_pending_change(const struct kl_coordinator_context *context,
                                                  const struct kl_share_group *share);

/* If a verification or an initialization is due, begins it and fills in change, in arena. */
void kl_share_begin_due_change(struct kl_coordinator_context *context, struct kl_group *group,
                               struct kl_share_change *change, struct kl_arena *arena);

/* Makes heartbeats report refusal, and delays the next initialization. */
void kl_share_refuse_initialization(const struct kl_coordinator_context *context,
                                    struct kl_share_group *share, const char *refusal);

/* These three implement the fields of kl_group_ops with the same names. */
void kl_share_activate(struct kl_coordinator_context *context, struct kl_group *group);
void kl_share_on_topics_deleted(struct kl_coordinator_context *context, struct kl_group *group);
void kl_share_begin_deletion(struct kl_coordinator_context *context, struct kl_group *group,
                             struct kl_delete_call *call);
