/* Implements the steps of a heartbeat, with which a member of a modern group joins, keeps its
 * session, receives assignments and leaves. */
#include "modern/heartbeat.h"

#include "modern/target_assignment.h"

#define TOO_LARGE_MESSAGE                                                                        \
    "The assignment is too large for klamm.group.max.memory.bytes, or for max.message.bytes of " \
    "the offsets topic."

enum kl_wire_error kl_heartbeat_refuse(struct kl_heartbeat *heartbeat, enum kl_wire_error error,
                                       const char *message)
{
    heartbeat->message = message;
    return error;
}

static enum kl_wire_error refuse_other_type(struct kl_heartbeat *heartbeat)
{
    const struct kl_str message =
        kl_arena_format(&heartbeat->context->scratch, "The group is not a %s group.",
                        kl_group_types[heartbeat->type]->name);
    return kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_ID_NOT_FOUND, message.data);
}

static enum kl_wire_error validate_member(struct kl_heartbeat *heartbeat)
{
    heartbeat->group = kl_group_find(heartbeat->context->state, heartbeat->group_id);
    if (!heartbeat->group) {
        return KL_WIRE_GROUP_ID_NOT_FOUND;
    }
    if (heartbeat->group->type != heartbeat->type) {
        return refuse_other_type(heartbeat);
    }
    return kl_modern_validate_member(heartbeat->group, heartbeat->member_id,
                                     heartbeat->sent.instance_id, &heartbeat->member);
}

enum kl_wire_error kl_heartbeat_leave(struct kl_heartbeat *heartbeat)
{
    const enum kl_wire_error error = validate_member(heartbeat);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    struct kl_modern_member *member = heartbeat->member;
    if (heartbeat->member_epoch == KL_LEAVE_GROUP_STATIC_EPOCH) {
        struct kl_current_assignment current = member->current;
        current.epoch = KL_LEAVE_GROUP_STATIC_EPOCH;
        current.pending_revocation.count = 0;
        kl_modern_ops(heartbeat->group)->write_current(heartbeat->context, member, &current);
        kl_modern_cancel_rebalance_timer(member);
    } else {
        heartbeat->member = NULL;
        kl_modern_fence_member(heartbeat->context, member, "left");
        kl_modern_after_removals(heartbeat->context, heartbeat->group);
    }
    return KL_WIRE_NONE;
}

static enum kl_wire_error check_epoch(struct kl_heartbeat *heartbeat)
{
    const struct kl_current_assignment *current = &heartbeat->member->current;
    const int32_t epoch = heartbeat->member_epoch;
    /* The response that bumped the member's epoch may have been lost. Accept the previous epoch if
     * every partition that the member owns is still assigned to it. */
    const bool has_missed_reply =
        epoch == current->previous_epoch && current->epoch > 0 && heartbeat->owned &&
        kl_assignment_set_count_common(*heartbeat->owned, current->assigned) ==
            heartbeat->owned->count;
    if (epoch == current->epoch || has_missed_reply) {
        return KL_WIRE_NONE;
    }
    return kl_heartbeat_refuse(
        heartbeat, KL_WIRE_FENCED_MEMBER_EPOCH,
        "That is not the member's epoch. It must give up its partitions and rejoin.");
}

/* For a join, finds the existing member with this member id, or the static member that the sender
 * replaces. Fails if the instance id is still in use. */
static enum kl_wire_error find_joining_member(struct kl_heartbeat *heartbeat)
{
    heartbeat->group = kl_group_find(heartbeat->context->state, heartbeat->group_id);
    if (!heartbeat->group || heartbeat->group->type != heartbeat->type) {
        return KL_WIRE_NONE;
    }
    struct kl_modern_member *self = kl_modern_find(heartbeat->group, heartbeat->member_id);
    struct kl_modern_member *holder =
        kl_modern_find_static(heartbeat->group, heartbeat->sent.instance_id);
    if (holder && holder != self &&
        (self ||
         (holder->current.epoch != KL_LEAVE_GROUP_STATIC_EPOCH && !holder->metadata.is_classic))) {
        return kl_heartbeat_refuse(heartbeat, KL_WIRE_UNRELEASED_INSTANCE_ID,
                                   "Another member has that instance id, and has not left.");
    }
    heartbeat->member = holder ? holder : self;
    return KL_WIRE_NONE;
}

enum kl_wire_error kl_heartbeat_find_sender(struct kl_heartbeat *heartbeat)
{
    if (heartbeat->member_epoch == 0) {
        return find_joining_member(heartbeat);
    }
    const enum kl_wire_error error = validate_member(heartbeat);
    return error != KL_WIRE_NONE ? error : check_epoch(heartbeat);
}

struct kl_modern_metadata kl_heartbeat_metadata(const struct kl_heartbeat *heartbeat)
{
    const struct kl_modern_metadata *sent = &heartbeat->sent;
    struct kl_modern_metadata metadata = { 0 };
    if (heartbeat->member && heartbeat->member_epoch != 0) {
        metadata = heartbeat->member->metadata;
    } else if (heartbeat->member) {
        metadata.instance_id = heartbeat->member->metadata.instance_id;
    }
    metadata.client = sent->client;
    metadata.is_classic = false;
    metadata.session_timeout_ms = 0;
    metadata.instance_id = sent->instance_id.data ? sent->instance_id : metadata.instance_id;
    metadata.rack_id = sent->rack_id.data ? sent->rack_id : metadata.rack_id;
    if (!sent->topics.is_null) {
        metadata.topics = kl_names_sorted(&heartbeat->context->scratch, sent->topics);
    }
    if (sent->rebalance_timeout_ms >= 0) {
        metadata.rebalance_timeout_ms = sent->rebalance_timeout_ms;
    }
    return metadata;
}

static enum kl_wire_error create_or_convert_group(struct kl_heartbeat *heartbeat)
{
    struct kl_group *group = heartbeat->group;
    if (!group) {
        heartbeat->group = kl_group_create(heartbeat->context, heartbeat->group_id);
        return heartbeat->group ? KL_WIRE_NONE
                                : kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_MAX_SIZE_REACHED,
                                                      KL_GROUP_MEMORY_MESSAGE);
    }
    if (group->type == heartbeat->type) {
        return KL_WIRE_NONE;
    }
    if (group->type != KL_GROUP_TYPE_CLASSIC || !kl_group_is_empty(group)) {
        return refuse_other_type(heartbeat);
    }
    kl_group_write_conversion(heartbeat->context, group);
    return KL_WIRE_NONE;
}

enum kl_wire_error kl_heartbeat_write_member(struct kl_heartbeat *heartbeat,
                                             const struct kl_modern_metadata *metadata,
                                             size_t metadata_bytes)
{
    const struct kl_member_update update = {
        .member_id = heartbeat->member_id,
        .member = heartbeat->member,
        .metadata = metadata,
        .metadata_bytes = metadata_bytes,
    };
    enum kl_wire_error error = kl_modern_check_limits(
        heartbeat->context, heartbeat->type, heartbeat->group_id, &update, &heartbeat->message);
    error = error != KL_WIRE_NONE ? error : create_or_convert_group(heartbeat);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    heartbeat->member =
        kl_modern_write_update(heartbeat->context, heartbeat->type, heartbeat->group, &update);
    return heartbeat->member
               ? KL_WIRE_NONE
               : kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_MAX_SIZE_REACHED, TOO_LARGE_MESSAGE);
}

enum kl_wire_error kl_heartbeat_reconcile(struct kl_heartbeat *heartbeat, bool may_assign)
{
    struct kl_coordinator_context *context = heartbeat->context;
    struct kl_modern_member *member = heartbeat->member;
    kl_modern_renew_session(context, member);
    if (kl_modern_is_reconciled(member)) {
        return KL_WIRE_NONE;
    }
    const struct kl_assignment_set before =
        kl_assignment_set_copy(&context->scratch, member->current.assigned);
    const int32_t interval_ms = kl_modern_setting(
        context, member->group, kl_modern_ops(member->group)->assignment_interval);
    if ((may_assign && !kl_target_update(context, member->group, interval_ms)) ||
        !kl_modern_reconcile(context, member, heartbeat->owned)) {
        return kl_heartbeat_refuse(heartbeat, KL_WIRE_GROUP_MAX_SIZE_REACHED, TOO_LARGE_MESSAGE);
    }
    heartbeat->has_assignment_changed = !kl_assignment_set_equal(before, member->current.assigned);
    return KL_WIRE_NONE;
}

int32_t kl_heartbeat_interval_ms(const struct kl_heartbeat *heartbeat)
{
    return kl_modern_setting(heartbeat->context, heartbeat->group,
                             kl_modern_ops(heartbeat->group)->heartbeat_interval);
}

struct kl_str kl_heartbeat_error_message(const struct kl_heartbeat *heartbeat,
                                         enum kl_wire_error error, struct kl_arena *arena)
{
    return heartbeat->message ? kl_arena_str(arena, kl_str_from(heartbeat->message))
                              : kl_str_from(kl_wire_error_message(error));
}
