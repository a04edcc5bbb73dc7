/* Begins the changes to a share group's state with the share coordinators (share_calls.h): for
 * heartbeats, for operators, and after the shard is activated. */
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "modern/membership.h"
#include "modern/target_assignment.h"
#include "share/partition_sets.h"

/* By this time every call of a change has been answered or given up, even a last attempt that
 * waited behind other requests. */
#define CHANGE_LIFETIME_MS (INT64_C(3) * KL_SHARE_CHANGE_TIMEOUT_MS)

struct kl_share_requests kl_share_requests_for(struct kl_str group_id,
                                               struct kl_assignment_set partitions,
                                               enum kl_share_operation operation,
                                               struct kl_arena *arena)
{
    struct kl_share_requests requests = {
        .items = KL_ARENA_ARRAY(arena, struct kl_share_request, partitions.count),
    };
    KL_EACH(entry, partitions) {
        requests.items[requests.count++] = (struct kl_share_request){
            .operation = operation,
            .key = { group_id, entry->topic_id, entry->partition },
            .state.start_offset = -1,
        };
    }
    return requests;
}

enum kl_share_change_kind kl_share_pending_change(const struct kl_coordinator_context *context,
                                                  const struct kl_share_group *share)
{
    return context->now_ms < share->change_deadline_ms ? share->change_kind : KL_SHARE_CHANGE_NONE;
}

/* The group epoch serves as the state epoch, so that new state fences the leaders of older
 * state. */
static void begin(const struct kl_coordinator_context *context, const struct kl_group *group,
                  enum kl_share_change_kind kind, struct kl_share_change *change)
{
    struct kl_share_group *share = kl_share_of(group);
    share->change_kind = change->kind = kind;
    share->change_deadline_ms = context->now_ms + CHANGE_LIFETIME_MS;
    share->change_id = change->id = KL_MAX(context->now_ms, share->change_id + 1);
    KL_EACH(request, change->requests) {
        request->state.state_epoch = share->modern.epoch;
    }
}

/* Records that the partitions, apart from those that are initialized, are being initialized.
 * Returns false if that exceeds a limit. */
static bool write_initializing(struct kl_coordinator_context *context, const struct kl_group *group,
                               struct kl_assignment_set wanted)
{
    const struct kl_share_partitions *old = &kl_share_of(group)->partitions;
    const struct kl_share_partitions next = {
        .initializing = kl_share_set_union(
            context, old->initializing, kl_share_set_difference(context, wanted, old->initialized)),
        .initialized = old->initialized,
        .deleting =
            kl_share_set_difference(context, old->deleting, kl_share_set_topics(context, wanted)),
    };
    const size_t added = next.initializing.count - old->initializing.count;
    return (added == 0 || kl_group_may_grow(context, KL_ALLOCATION_GROWTH,
                                            added * sizeof(struct kl_assigned_partition))) &&
           kl_share_write_partitions(context, group, &next);
}

void kl_share_refuse_initialization(const struct kl_coordinator_context *context,
                                    struct kl_share_group *share, const char *refusal)
{
    share->refusal = refusal;
    share->next_attempt_ms =
        context->now_ms +
        kl_config_long(context->config, KL_SET_GROUP_SHARE_INITIALIZE_RETRY_INTERVAL_MS);
}

static struct kl_assignment_set missing_partitions(struct kl_coordinator_context *context,
                                                   const struct kl_share_group *share)
{
    struct kl_assignment_set subscribed = { 0 };
    KL_MAP_EACH(struct kl_name_count, entry, &share->modern.topics.entries) {
        kl_share_set_add_topic(context, &subscribed, kl_image_topic(context->image, entry->name));
    }
    kl_assignment_set_sort(&subscribed);
    return kl_share_set_difference(context, subscribed, share->partitions.initialized);
}

/* A partition that was added to a topic which the group already reads starts at offset 0. With
 * share.auto.offset.reset=latest, it would otherwise skip whatever was produced to it before a
 * member's first fetch. */
static void start_added_partitions_at_zero(struct kl_coordinator_context *context,
                                           const struct kl_share_group *share,
                                           struct kl_share_requests requests)
{
    const struct kl_assignment_set topics =
        kl_share_set_topics(context, share->partitions.initialized);
    KL_EACH(request, requests) {
        const struct kl_assigned_partition topic = { .topic_id = request->key.topic_id };
        if (kl_assignment_set_find(topics, &topic)) {
            request->state.start_offset = 0;
        }
    }
}

/* Every change of subscriptions or topics bumps the group epoch, so the partitions need checking
 * only once in an epoch. */
void kl_share_begin_due_change(struct kl_coordinator_context *context, struct kl_group *group,
                               struct kl_share_change *change, struct kl_arena *arena)
{
    struct kl_share_group *share = kl_share_of(group);
    if ((share->complete_epoch == share->modern.epoch && !share->needs_verification) ||
        context->now_ms < share->next_attempt_ms ||
        kl_share_pending_change(context, share) != KL_SHARE_CHANGE_NONE) {
        return;
    }
    change->group_id = kl_arena_str(arena, group->id);
    const struct kl_assignment_set missing = missing_partitions(context, share);
    if (missing.count == 0) {
        share->complete_epoch = share->modern.epoch;
        share->refusal = NULL;
        if (share->needs_verification) {
            change->requests = kl_share_requests_for(
                change->group_id, share->partitions.initialized, KL_SHARE_READ_SUMMARY, arena);
            begin(context, group, KL_SHARE_CHANGE_VERIFY, change);
        }
    } else if (write_initializing(context, group, missing)) {
        change->requests =
            kl_share_requests_for(change->group_id, missing, KL_SHARE_INITIALIZE, arena);
        start_added_partitions_at_zero(context, share, change->requests);
        begin(context, group, KL_SHARE_CHANGE_INITIALIZE, change);
    } else {
        kl_share_refuse_initialization(context, share, KL_SHARE_TOO_MANY_PARTITIONS);
    }
}

/* Checks that an operator may change the group's offsets now. */
static enum kl_wire_error check_idle(const struct kl_coordinator_context *context,
                                     const struct kl_group *group, const char **message)
{
    if (!kl_share_of(group)) {
        *message = group ? "The group is not a share group." : NULL;
        return KL_WIRE_GROUP_ID_NOT_FOUND;
    }
    if (!kl_group_is_empty(group)) {
        return KL_WIRE_NON_EMPTY_GROUP;
    }
    if (kl_share_pending_change(context, kl_share_of(group)) != KL_SHARE_CHANGE_NONE) {
        *message = "Another change to the group's offsets is in progress.";
        return KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS;
    }
    return KL_WIRE_NONE;
}

static enum kl_wire_error alter_offsets(struct kl_coordinator_context *context,
                                        struct kl_share_offsets_call *call)
{
    struct kl_group *group = kl_group_find(context->state, call->change.group_id);
    const enum kl_wire_error error =
        group ? check_idle(context, group, &call->message) : KL_WIRE_NONE;
    if (error != KL_WIRE_NONE) {
        return error;
    }
    /* A new epoch fences the partition leaders that still have the old offsets. */
    if (group) {
        kl_target_maybe_bump_epoch(context, group, true);
    } else if (!(group = kl_group_create(context, call->change.group_id))) {
        call->message = KL_GROUP_MEMORY_MESSAGE;
        return KL_WIRE_GROUP_MAX_SIZE_REACHED;
    } else if (!kl_share_write_epoch(context, group, 1, 0)) {
        return KL_WIRE_INVALID_GROUP_ID;
    }
    if (!write_initializing(context, group,
                            kl_share_set_of_requests(context, call->change.requests, NULL))) {
        call->message = KL_SHARE_TOO_MANY_PARTITIONS;
        return KL_WIRE_GROUP_MAX_SIZE_REACHED;
    }
    begin(context, group, KL_SHARE_CHANGE_ALTER_OFFSETS, &call->change);
    return KL_WIRE_NONE;
}

void kl_group_share_alter_offsets(struct kl_coordinator_op *op,
                                  struct kl_coordinator_context *context)
{
    struct kl_share_offsets_call *call = KL_CONTAINER_OF(op, struct kl_share_offsets_call, op);
    call->error = alter_offsets(context, call);
    kl_context_answer(context, op);
}

/* Begins to delete the state of all the partitions of the topics. */
static enum kl_wire_error begin_deleting(struct kl_coordinator_context *context,
                                         const struct kl_group *group,
                                         struct kl_assignment_set topics,
                                         enum kl_share_change_kind kind,
                                         struct kl_share_change *change, struct kl_arena *arena)
{
    struct kl_assignment_set partitions = { 0 };
    KL_EACH(topic, topics) {
        kl_share_set_add_topic(context, &partitions,
                               kl_image_topic_by_id(context->image, topic->topic_id));
    }
    const struct kl_share_partitions *old = &kl_share_of(group)->partitions;
    const struct kl_share_partitions next = {
        .initializing = kl_share_set_difference(context, old->initializing, partitions),
        .initialized = kl_share_set_difference(context, old->initialized, partitions),
        .deleting = kl_share_set_union(context, old->deleting, topics),
    };
    if (!kl_share_write_partitions(context, group, &next)) {
        return KL_WIRE_UNKNOWN_SERVER_ERROR;
    }
    change->requests = kl_share_requests_for(change->group_id, partitions, KL_SHARE_DELETE, arena);
    begin(context, group, kind, change);
    return KL_WIRE_NONE;
}

void kl_group_share_delete_offsets(struct kl_coordinator_op *op,
                                   struct kl_coordinator_context *context)
{
    struct kl_share_offsets_call *call = KL_CONTAINER_OF(op, struct kl_share_offsets_call, op);
    const struct kl_group *group = kl_group_find(context->state, call->change.group_id);
    call->error = check_idle(context, group, &call->message);
    if (call->error == KL_WIRE_NONE) {
        const struct kl_assignment_set asked = kl_share_set_topics(
            context, kl_share_set_of_requests(context, call->change.requests, NULL));
        const struct kl_assignment_set unknown = kl_share_set_difference(
            context, asked, kl_share_known_topics(context, &kl_share_of(group)->partitions));
        call->error =
            begin_deleting(context, group, kl_share_set_difference(context, asked, unknown),
                           KL_SHARE_CHANGE_DELETE_OFFSETS, &call->change, op->arena);
    }
    kl_context_answer(context, op);
}

void kl_share_begin_deletion(struct kl_coordinator_context *context, struct kl_group *group,
                             struct kl_delete_call *call)
{
    const char *message = NULL;
    enum kl_wire_error error = check_idle(context, group, &message);
    if (error == KL_WIRE_NONE) {
        struct kl_share_change *change = KL_ARENA_NEW(call->op.arena, struct kl_share_change);
        change->group_id = call->result->group_id;
        error = begin_deleting(context, group,
                               kl_share_known_topics(context, &kl_share_of(group)->partitions),
                               KL_SHARE_CHANGE_DELETE_GROUP, change, call->op.arena);
        call->share_change = error == KL_WIRE_NONE ? change : NULL;
    }
    call->result->error_code = (int16_t)error;
}

/* The share coordinators delete the state of a deleted topic by themselves. */
void kl_share_on_topics_deleted(struct kl_coordinator_context *context, struct kl_group *group)
{
    const struct kl_share_partitions *partitions = &kl_share_of(group)->partitions;
    const struct kl_assignment_set topics = kl_share_known_topics(context, partitions);
    KL_EACH(topic, topics) {
        if (!kl_image_topic_by_id(context->image, topic->topic_id)) {
            kl_share_write_partitions(context, group, partitions);
            return;
        }
    }
}

void kl_share_activate(struct kl_coordinator_context *context, struct kl_group *group)
{
    struct kl_share_group *share = kl_share_of(group);
    kl_modern_activate(context, group);
    kl_share_on_topics_deleted(context, group);
    /* The two internal topics are written back to disk independently, so a power cut can keep the
     * record that a partition is initialized and lose its state. No leader could read it then. */
    share->needs_verification = share->partitions.initialized.count > 0;
    /* The previous coordinator may still be retrying a deletion, which would remove new state. */
    if (share->partitions.deleting.count > 0) {
        share->next_attempt_ms = context->now_ms + CHANGE_LIFETIME_MS;
    }
}
