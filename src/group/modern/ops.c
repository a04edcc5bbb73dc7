/* Implements the operations that modern groups share: their state, and the checks of their offset
 * requests. */
#include "modern/ops.h"

#include "classic/requests.h"

enum kl_group_state kl_modern_state(const struct kl_group *group)
{
    const struct kl_modern_group *modern = kl_modern_of(group);
    if (modern->members.count == 0) {
        return KL_GROUP_EMPTY;
    }
    if (modern->epoch != modern->assignment_epoch) {
        return KL_GROUP_ASSIGNING;
    }
    KL_MAP_EACH(struct kl_modern_member, member, &modern->members) {
        if (member->current.state != KL_MEMBER_STABLE ||
            member->current.epoch != modern->assignment_epoch) {
            return KL_GROUP_RECONCILING;
        }
    }
    return KL_GROUP_STABLE;
}

size_t kl_modern_member_count(const struct kl_group *group)
{
    return kl_modern_of(group)->members.count;
}

bool kl_modern_is_empty(const struct kl_group *group)
{
    return kl_modern_member_count(group) == 0;
}

/* The subscriptions are always known, so OffsetDelete can decide for each topic. */
enum kl_wire_error kl_modern_validate_offset_delete(const struct kl_group *group)
{
    (void)group;
    return KL_WIRE_NONE;
}

/* The subscriptions are up to date in every state. */
bool kl_modern_can_expire_offsets(const struct kl_group *group)
{
    (void)group;
    return true;
}

/* The removal of the last member writes a target assignment record with the current time. */
int64_t kl_modern_empty_since_ms(const struct kl_group *group)
{
    return kl_modern_of(group)->assigned_wall_ms;
}

/* A modern group accepts any member id, so it does not track the ids that it hands out. */
bool kl_modern_has_pending_members(const struct kl_group *group)
{
    (void)group;
    return false;
}

static enum kl_wire_error stale_epoch_error(const struct kl_modern_member *member)
{
    return member->metadata.is_classic ? KL_WIRE_ILLEGAL_GENERATION : KL_WIRE_STALE_MEMBER_EPOCH;
}

const struct kl_assigned_partition *kl_modern_find_owned(const struct kl_modern_member *member,
                                                         const struct kl_assigned_partition *probe)
{
    const struct kl_assigned_partition *entry =
        kl_assignment_set_find(member->current.assigned, probe);
    return entry ? entry : kl_assignment_set_find(member->current.pending_revocation, probe);
}

enum kl_wire_error kl_modern_validate_offset_commit(
    const struct kl_group *group, const struct kl_commit_call *call,
    const struct kl_assigned_partition *(*find_owned)(const struct kl_modern_member *member,
                                                      const struct kl_offset_change *change))
{
    const bool is_transactional = call->producer.id >= 0;
    const bool is_anonymous = call->member_id.size == 0 && !call->instance_id.data;
    if (call->generation < 0 && (kl_group_is_empty(group) || (is_transactional && is_anonymous))) {
        return KL_WIRE_NONE;
    }
    const struct kl_modern_member *member = kl_modern_find(group, call->member_id);
    if (!member) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    if (!is_transactional && call->version < 9 && !member->metadata.is_classic) {
        return KL_WIRE_UNSUPPORTED_VERSION;
    }
    if (call->generation == member->current.epoch) {
        return KL_WIRE_NONE;
    }
    /* A commit with an older member epoch is valid if the member has owned each of the partitions
     * continuously since that epoch (KIP-1251). */
    bool has_held_since = call->generation < member->current.epoch;
    for (size_t i = 0; has_held_since && i < call->changes.count; i++) {
        const struct kl_assigned_partition *entry = find_owned(member, &call->changes.items[i]);
        has_held_since = entry && entry->epoch <= call->generation;
    }
    if (has_held_since) {
        return KL_WIRE_NONE;
    }
    return is_transactional && call->version < 6 ? KL_WIRE_ILLEGAL_GENERATION
                                                 : stale_epoch_error(member);
}

enum kl_wire_error kl_modern_validate_offset_fetch(const struct kl_group *group,
                                                   const struct kl_offset_fetch_call *call)
{
    if (!call->member_id.data && call->member_epoch < 0) {
        return KL_WIRE_NONE;
    }
    const struct kl_modern_member *member = kl_modern_find(group, call->member_id);
    if (!member) {
        return KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    return call->member_epoch == member->current.epoch ? KL_WIRE_NONE : stale_epoch_error(member);
}

void kl_modern_reject_join(struct kl_coordinator_context *context, struct kl_group *group,
                           struct kl_join_call *call)
{
    (void)group;
    kl_join_reject(context, call, KL_WIRE_INCONSISTENT_GROUP_PROTOCOL);
}

enum kl_wire_error kl_modern_reject_sync(struct kl_coordinator_context *context,
                                         struct kl_group *group, struct kl_sync_call *call)
{
    (void)context;
    (void)group;
    (void)call;
    return KL_WIRE_UNKNOWN_MEMBER_ID;
}

enum kl_wire_error kl_modern_reject_heartbeat(struct kl_coordinator_context *context,
                                              struct kl_group *group,
                                              const struct kl_heartbeat_request *request)
{
    (void)context;
    (void)group;
    (void)request;
    return KL_WIRE_UNKNOWN_MEMBER_ID;
}

void kl_modern_reject_leave(struct kl_coordinator_context *context, struct kl_group *group,
                            struct kl_leave_call *call)
{
    (void)context;
    (void)group;
    KL_EACH(member, call->members) {
        member->error_code = KL_WIRE_UNKNOWN_MEMBER_ID;
    }
}
