/* Ends a change to a share group's state (share_calls.h), and brings the group's record of its
 * partitions in step with what the share coordinators answered. */
#include "klamm/base/logging.h"
#include "modern/target_assignment.h"
#include "share/partition_sets.h"

/* How soon an initialization is tried again after a share coordinator was unavailable. */
#define RETRY_MS 1000

/* A fenced initialization has found state that outlived the group's own records, as after a power
 * cut. The group carries on from that state. */
static bool is_initialized(const struct kl_share_request *request)
{
    return request->error == KL_WIRE_NONE || request->error == KL_WIRE_FENCED_STATE_EPOCH;
}

static bool is_uninitialized(const struct kl_share_request *request)
{
    return !is_initialized(request);
}

/* A deleted topic has no state left. */
static bool has_failed(const struct kl_share_request *request)
{
    return request->error != KL_WIRE_NONE && request->error != KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
}

/* This is what ReadSummary returns for a partition that has no state. State that really has these
 * values holds no progress, so initializing it again does no harm. */
static bool has_no_state(const struct kl_share_request *request)
{
    return request->error == KL_WIRE_NONE && request->state.state_epoch == 0 &&
           request->state.start_offset == -1;
}

/* Returns the first request that failed, or NULL. */
static const struct kl_share_request *find_failure(const struct kl_share_change *change)
{
    KL_EACH(request, change->requests) {
        if (has_failed(request) && !is_initialized(request)) {
            return request;
        }
    }
    return NULL;
}

/* Stores new sets of partitions. If other partitions can be assigned now, bumps the group epoch. */
static bool write_outcome(struct kl_coordinator_context *context, struct kl_group *group,
                          const struct kl_share_partitions *next)
{
    const struct kl_share_partitions *old = &kl_share_of(group)->partitions;
    const bool affects_members = !kl_assignment_set_equal(old->initialized, next->initialized);
    if (!affects_members && old->deleting.count == next->deleting.count) {
        return true;
    }
    if (!kl_share_write_partitions(context, group, next)) {
        return false;
    }
    if (affects_members && !kl_group_is_empty(group)) {
        kl_target_maybe_bump_epoch(context, group, true);
    }
    return true;
}

/* Returns the partitions that now count as initialized. A heartbeat's initialization succeeds for a
 * whole topic or not at all, so that a retry does not take the rest for added partitions. */
static struct kl_assignment_set initialized_by(struct kl_coordinator_context *context,
                                               const struct kl_share_change *change)
{
    struct kl_assignment_set held_back = { 0 };
    if (change->kind == KL_SHARE_CHANGE_INITIALIZE) {
        const struct kl_assignment_set failed = kl_share_set_topics(
            context, kl_share_set_of_requests(context, change->requests, is_uninitialized));
        KL_EACH(topic, failed) {
            kl_share_set_add_topic(context, &held_back,
                                   kl_image_topic_by_id(context->image, topic->topic_id));
        }
    }
    return kl_share_set_difference(
        context, kl_share_set_of_requests(context, change->requests, is_initialized), held_back);
}

static struct kl_share_partitions outcome_of(struct kl_coordinator_context *context,
                                             const struct kl_group *group,
                                             const struct kl_share_change *change)
{
    struct kl_share_partitions next = kl_share_of(group)->partitions;
    if (change->kind == KL_SHARE_CHANGE_VERIFY) {
        const struct kl_assignment_set lost =
            kl_share_set_of_requests(context, change->requests, has_no_state);
        if (lost.count > 0) {
            KL_WARN(
                GROUP,
                "share group %.*s has lost the state of %zu partitions, and initializes them again",
                KL_STR_ARG(group->id), lost.count);
        }
        next.initialized = kl_share_set_difference(context, next.initialized, lost);
    } else if (change->kind >= KL_SHARE_CHANGE_DELETE_OFFSETS) {
        const struct kl_assignment_set deleted = kl_share_set_difference(
            context,
            kl_share_set_topics(context, kl_share_set_of_requests(context, change->requests, NULL)),
            kl_share_set_topics(context,
                                kl_share_set_of_requests(context, change->requests, has_failed)));
        next.deleting = kl_share_set_difference(context, next.deleting, deleted);
    } else {
        const struct kl_assignment_set done = initialized_by(context, change);
        next.initializing = kl_share_set_difference(context, next.initializing, done);
        next.initialized = kl_share_set_union(context, next.initialized, done);
    }
    return next;
}

/* Decides when heartbeats try again after a verification or an initialization. */
static void schedule_retry(const struct kl_coordinator_context *context, struct kl_group *group,
                           const struct kl_share_request *failure)
{
    struct kl_share_group *share = kl_share_of(group);
    share->refusal = NULL;
    if (!failure) {
        return;
    }
    KL_LOG_LIMITED(GROUP, WARN, "share group %.*s cannot reach the state of some partitions: %s",
                   KL_STR_ARG(group->id), kl_wire_error_name(failure->error));
    if (failure->error == KL_WIRE_POLICY_VIOLATION) {
        kl_share_refuse_initialization(
            context, share, "A share coordinator has reached klamm.share.state.max.memory.bytes.");
    } else {
        share->next_attempt_ms = context->now_ms + RETRY_MS;
    }
}

static enum kl_wire_error end_change(struct kl_coordinator_context *context,
                                     const struct kl_share_change *change)
{
    struct kl_group *group = kl_group_find(context->state, change->group_id);
    struct kl_share_group *share = kl_share_of(group);
    /* The shard may have been loaded again meanwhile, and have begun other changes since. */
    if (!share || share->change_id != change->id ||
        kl_share_pending_change(context, share) != change->kind) {
        return KL_WIRE_COORDINATOR_NOT_AVAILABLE;
    }
    share->change_kind = KL_SHARE_CHANGE_NONE;
    const struct kl_share_request *failure = find_failure(change);
    if (change->kind == KL_SHARE_CHANGE_DELETE_GROUP && !failure) {
        KL_LOG_LIMITED(GROUP, INFO, "deleting group %.*s", KL_STR_ARG(group->id));
        kl_group_write_deletion(context, group);
        return KL_WIRE_NONE;
    }
    if (change->kind < KL_SHARE_CHANGE_ALTER_OFFSETS) {
        share->needs_verification &= change->kind != KL_SHARE_CHANGE_VERIFY || failure;
        schedule_retry(context, group, failure);
    }
    const struct kl_share_partitions next = outcome_of(context, group, change);
    if (!write_outcome(context, group, &next)) {
        kl_share_refuse_initialization(context, share, KL_SHARE_TOO_MANY_PARTITIONS);
        return KL_WIRE_UNKNOWN_SERVER_ERROR;
    }
    return failure && (change->kind == KL_SHARE_CHANGE_DELETE_GROUP ||
                       failure->error == KL_WIRE_COORDINATOR_NOT_AVAILABLE)
               ? failure->error
               : KL_WIRE_NONE;
}

void kl_group_share_end_change(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_share_end_call *call = KL_CONTAINER_OF(op, struct kl_share_end_call, op);
    call->error = end_change(context, call->change);
    kl_context_answer(context, op);
}
