/* Declares the implementations of kl_group_ops that modern groups share. Each is named after its
 * field. */
#pragma once

#include "modern/membership.h"

/* The fields of kl_group_ops that are the same for every modern type. */
#define KL_MODERN_GROUP_OPS                                                 \
    .is_empty = kl_modern_is_empty, .member_count = kl_modern_member_count, \
    .can_expire_offsets = kl_modern_can_expire_offsets,                     \
    .empty_since_ms = kl_modern_empty_since_ms,                             \
    .has_pending_members = kl_modern_has_pending_members

/* The fields for a type that has no classic members, and so rejects their requests. */
#define KL_MODERN_WITHOUT_CLASSIC_MEMBERS                                   \
    .sync = kl_modern_reject_sync, .heartbeat = kl_modern_reject_heartbeat, \
    .leave = kl_modern_reject_leave

/* Returns Empty, Assigning, Reconciling or Stable. */
enum kl_group_state kl_modern_state(const struct kl_group *group);
bool kl_modern_is_empty(const struct kl_group *group);
size_t kl_modern_member_count(const struct kl_group *group);
bool kl_modern_can_expire_offsets(const struct kl_group *group);
int64_t kl_modern_empty_since_ms(const struct kl_group *group);
bool kl_modern_has_pending_members(const struct kl_group *group);

/* Returns the member's entry for a partition that it has been assigned and has not revoked yet, or
 * NULL. */
const struct kl_assigned_partition *kl_modern_find_owned(const struct kl_modern_member *member,
                                                         const struct kl_assigned_partition *probe);

/* find_owned maps a committed partition to the member's entry for it, or to NULL. */
enum kl_wire_error kl_modern_validate_offset_commit(
    const struct kl_group *group, const struct kl_commit_call *call,
    const struct kl_assigned_partition *(*find_owned)(const struct kl_modern_member *member,
                                                      const struct kl_offset_change *change));
enum kl_wire_error kl_modern_validate_offset_fetch(const struct kl_group *group,
                                                   const struct kl_offset_fetch_call *call);
enum kl_wire_error kl_modern_validate_offset_delete(const struct kl_group *group);

void kl_modern_reject_join(struct kl_coordinator_context *context, struct kl_group *group,
                           struct kl_join_call *call);
enum kl_wire_error kl_modern_reject_sync(struct kl_coordinator_context *context,
                                         struct kl_group *group, struct kl_sync_call *call);
enum kl_wire_error kl_modern_reject_heartbeat(struct kl_coordinator_context *context,
                                              struct kl_group *group,
                                              const struct kl_heartbeat_request *request);
void kl_modern_reject_leave(struct kl_coordinator_context *context, struct kl_group *group,
                            struct kl_leave_call *call);
