/* Runs the join and sync phases of a classic group's rebalance, and its members' session
 * timeouts. */
#include "classic/rebalance.h"

#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metrics/metrics.h"

/* The session timeout of a member that is waiting for its first generation. After this long, its
 * client has probably timed out and rejoined with another member id. */
#define NEW_MEMBER_TIMEOUT_MS 300000

KL_METRIC(rebalances, "klamm_group_classic_rebalances_total", KL_COUNTER,
          .help = "Rebalances that classic groups have completed.");

static void set_phase_timer(struct kl_group *group, int64_t deadline_ms,
                            void (*on_expired)(struct kl_coordinator_timer *,
                                               struct kl_coordinator_context *))
{
    kl_classic_of(group)->phase_timer.on_expired = on_expired;
    kl_coordinator_timer_set(group->shard->timers, &kl_classic_of(group)->phase_timer, deadline_ms);
}

static struct kl_group *group_of_phase(struct kl_coordinator_timer *timer)
{
    return KL_CONTAINER_OF(timer, struct kl_classic_group, phase_timer)->group;
}

static int64_t phase_deadline_ms(const struct kl_coordinator_context *context,
                                 const struct kl_group *group)
{
    int32_t longest_ms = 0;
    KL_CLASSIC_EACH(member, kl_classic_of(group)) {
        longest_ms = KL_MAX(longest_ms, member->rebalance_timeout_ms);
    }
    return context->now_ms + longest_ms;
}

static void answer_join(struct kl_coordinator_context *context, struct kl_classic_member *member)
{
    kl_context_answer(context, &member->join->op);
    member->join = NULL;
    kl_classic_of(member->group)->awaiting_join_count--;
}

static void fail_join(struct kl_coordinator_context *context, struct kl_classic_member *member,
                      enum kl_wire_error error)
{
    if (!member->join) {
        return;
    }
    member->join->response.error_code = (int16_t)error;
    if (error != KL_WIRE_UNKNOWN_MEMBER_ID) {
        member->join->response.member_id = kl_arena_str(member->join->op.arena, member->id);
    }
    answer_join(context, member);
}

static void answer_sync(struct kl_coordinator_context *context, struct kl_classic_member *member,
                        enum kl_wire_error error)
{
    struct kl_sync_call *call = member->sync;
    if (!call) {
        return;
    }
    call->response.error_code = (int16_t)error;
    if (error == KL_WIRE_NONE) {
        const struct kl_classic_group *classic = kl_classic_of(member->group);
        call->response.protocol_type = kl_arena_str(call->op.arena, classic->protocol_type);
        call->response.protocol_name = kl_arena_str(call->op.arena, classic->protocol);
        call->response.assignment = kl_arena_bytes(call->op.arena, member->assignment);
    }
    member->sync = NULL;
    kl_context_answer(context, &call->op);
    kl_rebalance_renew_session(context, member);
}

void kl_rebalance_fail_requests(struct kl_coordinator_context *context,
                                struct kl_classic_member *member, enum kl_wire_error error)
{
    fail_join(context, member, error);
    answer_sync(context, member, error);
}

void kl_rebalance_remove_member(struct kl_coordinator_context *context,
                                struct kl_classic_member *member)
{
    kl_rebalance_fail_requests(context, member, KL_WIRE_UNKNOWN_MEMBER_ID);
    kl_classic_remove(member);
}

static void on_session_timeout(struct kl_coordinator_timer *timer,
                               struct kl_coordinator_context *context)
{
    struct kl_classic_member *member =
        KL_CONTAINER_OF(timer, struct kl_classic_member, session_timer);
    if (!member->is_new && (member->join || member->sync)) {
        /* A member cannot heartbeat while its JoinGroup or SyncGroup is unanswered. Answering the
         * request restarts its session. */
        return;
    }
    struct kl_group *group = member->group;
    const struct kl_str id = kl_arena_str(&context->scratch, member->id);
    kl_rebalance_remove_member(context, member);
    kl_rebalance_start(context, group, id, "let its session expire");
}

void kl_rebalance_renew_session(struct kl_coordinator_context *context,
                                struct kl_classic_member *member)
{
    const int64_t timeout_ms = member->is_new ? NEW_MEMBER_TIMEOUT_MS : member->session_timeout_ms;
    member->session_timer.on_expired = on_session_timeout;
    kl_coordinator_timer_set(member->group->shard->timers, &member->session_timer,
                             context->now_ms + timeout_ms);
}

static void on_pending_member_timeout(struct kl_coordinator_timer *timer,
                                      struct kl_coordinator_context *context)
{
    struct kl_pending_member *pending =
        KL_CONTAINER_OF(timer, struct kl_pending_member, expiration_timer);
    struct kl_group *group = pending->group;
    kl_classic_remove_pending(pending);
    kl_rebalance_try_complete_join(context, group);
}

void kl_rebalance_add_pending_member(struct kl_coordinator_context *context, struct kl_group *group,
                                     struct kl_str member_id, int32_t timeout_ms)
{
    struct kl_pending_member *pending = kl_classic_add_pending(group, member_id);
    pending->expiration_timer.on_expired = on_pending_member_timeout;
    kl_coordinator_timer_set(group->shard->timers, &pending->expiration_timer,
                             context->now_ms + timeout_ms);
}

void kl_rebalance_await_join(struct kl_coordinator_context *context,
                             struct kl_classic_member *member, struct kl_join_call *call)
{
    /* If an earlier JoinGroup is still waiting, the client has abandoned it, so fail it. */
    fail_join(context, member, KL_WIRE_REBALANCE_IN_PROGRESS);
    member->join = call;
    kl_classic_of(member->group)->awaiting_join_count++;
}

void kl_rebalance_fill_join_response(const struct kl_classic_member *member,
                                     struct kl_join_call *call)
{
    const struct kl_classic_group *classic = kl_classic_of(member->group);
    struct kl_arena *arena = call->op.arena;
    struct kl_join_group_response *response = &call->response;
    response->generation_id = classic->generation;
    response->protocol_type = kl_arena_str(arena, classic->protocol_type);
    response->protocol_name = kl_arena_str(arena, classic->protocol);
    response->leader = kl_arena_str(arena, classic->leader->id);
    response->member_id = kl_arena_str(arena, member->id);
    if (member != classic->leader) {
        return;
    }
    response->members = kl_join_group_response_member_array(arena, classic->members.count);
    struct kl_join_group_response_member *listed = response->members.items;
    KL_CLASSIC_EACH(other, classic) {
        listed->member_id = kl_arena_str(arena, other->id);
        listed->group_instance_id = kl_arena_str(arena, other->instance_id);
        listed->metadata = kl_arena_bytes(arena, kl_classic_protocol_metadata(other));
        listed++;
    }
}

static void on_sync_timeout(struct kl_coordinator_timer *timer,
                            struct kl_coordinator_context *context)
{
    struct kl_group *group = group_of_phase(timer);
    struct kl_str removed_id = KL_STR_NULL;
    KL_CLASSIC_EACH(member, kl_classic_of(group)) {
        if (member->is_sync_pending) {
            removed_id = kl_arena_str(&context->scratch, member->id);
            kl_rebalance_remove_member(context, member);
        }
    }
    kl_rebalance_start(context, group, removed_id, "joined but never sent SyncGroup");
}

static void start_generation(struct kl_coordinator_context *context, struct kl_group *group)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    kl_classic_set_protocol(group, classic->protocol_type, kl_classic_select_protocol(group));
    classic->state = KL_GROUP_COMPLETING_REBALANCE;
    classic->pending_sync_count = classic->members.count;
    KL_CLASSIC_EACH(member, classic) {
        member->is_new = false;
        member->is_sync_pending = true;
        if (member->join) {
            kl_rebalance_fill_join_response(member, member->join);
            answer_join(context, member);
            kl_rebalance_renew_session(context, member);
        }
    }
    set_phase_timer(group, phase_deadline_ms(context, group), on_sync_timeout);
}

static void store_empty(struct kl_coordinator_context *context, struct kl_group *group)
{
    const struct kl_group_metadata_value value = kl_classic_to_record(context, group);
    if (!kl_classic_write(context, group, &value)) {
        /* The record is too large, so become Empty in memory only. After a reload, the members in
         * the previous record time out again. */
        kl_classic_of(group)->state = KL_GROUP_EMPTY;
        kl_classic_of(group)->state_since_ms = context->wall_ms;
    }
}

static void on_join_timeout(struct kl_coordinator_timer *timer,
                            struct kl_coordinator_context *context);

static void complete_join(struct kl_coordinator_context *context, struct kl_group *group)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    kl_coordinator_timer_cancel(group->shard->timers, &classic->phase_timer);
    classic->initial_delay = KL_INITIAL_DELAY_NONE;
    /* Remove the dynamic members that did not rejoin. A static member stays until its session
     * expires, but cannot be the leader unless it has rejoined. */
    KL_CLASSIC_EACH(member, classic) {
        if (!member->join && !member->instance_id.data) {
            KL_LOG_LIMITED(GROUP, INFO, "group %.*s: member %.*s did not rejoin in time",
                           KL_STR_ARG(group->id), KL_STR_ARG(member->id));
            kl_rebalance_remove_member(context, member);
        } else if (member->join && !classic->leader->join) {
            classic->leader = member;
        }
    }
    if (classic->leader && !classic->leader->join) {
        set_phase_timer(group, KL_MAX(phase_deadline_ms(context, group), context->now_ms + 1000),
                        on_join_timeout);
        return;
    }
    classic->generation = classic->generation == INT32_MAX ? 1 : classic->generation + 1;
    if (classic->leader) {
        start_generation(context, group);
    } else {
        store_empty(context, group);
    }
}

static void on_join_timeout(struct kl_coordinator_timer *timer,
                            struct kl_coordinator_context *context)
{
    complete_join(context, group_of_phase(timer));
}

void kl_rebalance_try_complete_join(struct kl_coordinator_context *context, struct kl_group *group)
{
    const struct kl_classic_group *classic = kl_classic_of(group);
    if (classic->state == KL_GROUP_PREPARING_REBALANCE &&
        classic->initial_delay == KL_INITIAL_DELAY_NONE &&
        classic->awaiting_join_count == classic->members.count &&
        classic->pending_members.count == 0) {
        complete_join(context, group);
    }
}

static int64_t initial_delay_ms(const struct kl_coordinator_context *context)
{
    return kl_config_long(context->config, KL_SET_GROUP_INITIAL_REBALANCE_DELAY_MS);
}

static void on_initial_delay_expired(struct kl_coordinator_timer *timer,
                                     struct kl_coordinator_context *context)
{
    struct kl_group *group = group_of_phase(timer);
    struct kl_classic_group *classic = kl_classic_of(group);
    if (classic->initial_delay == KL_INITIAL_DELAY_EXTEND &&
        context->now_ms < classic->initial_delay_limit_ms) {
        classic->initial_delay = KL_INITIAL_DELAY_RUNNING;
        set_phase_timer(
            group,
            KL_MIN(context->now_ms + initial_delay_ms(context), classic->initial_delay_limit_ms),
            on_initial_delay_expired);
    } else {
        complete_join(context, group);
    }
}

static void prepare_rebalance(struct kl_coordinator_context *context, struct kl_group *group)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    KL_CLASSIC_EACH(member, classic) {
        member->is_sync_pending = false;
        answer_sync(context, member, KL_WIRE_REBALANCE_IN_PROGRESS);
    }
    classic->pending_sync_count = 0;
    classic->initial_delay =
        classic->state == KL_GROUP_EMPTY ? KL_INITIAL_DELAY_RUNNING : KL_INITIAL_DELAY_NONE;
    classic->state = KL_GROUP_PREPARING_REBALANCE;
    if (classic->initial_delay == KL_INITIAL_DELAY_RUNNING) {
        classic->initial_delay_limit_ms = phase_deadline_ms(context, group);
        set_phase_timer(group, context->now_ms + initial_delay_ms(context),
                        on_initial_delay_expired);
    } else {
        set_phase_timer(group, phase_deadline_ms(context, group), on_join_timeout);
    }
}

void kl_rebalance_start(struct kl_coordinator_context *context, struct kl_group *group,
                        struct kl_str member_id, const char *cause)
{
    if (kl_classic_of(group)->state != KL_GROUP_PREPARING_REBALANCE) {
        KL_LOG_LIMITED(GROUP, INFO, "group %.*s rebalances after generation %d: member %.*s %s",
                       KL_STR_ARG(group->id), kl_classic_of(group)->generation,
                       KL_STR_ARG(member_id), cause);
        prepare_rebalance(context, group);
    }
    kl_rebalance_try_complete_join(context, group);
}

/* Writes the group's record with the leader's assignment, which makes the group Stable. A member
 * that the leader omitted gets an empty assignment. Returns false if the assignment is too
 * large. */
static bool store_assignment(struct kl_coordinator_context *context, struct kl_group *group,
                             const struct kl_sync_group_request *request)
{
    struct kl_map assignments_by_member = { 0 };
    size_t size_bytes = 0;
    KL_EACH(assigned, request->assignments) {
        if (kl_classic_find(group, assigned->member_id)) {
            kl_map_put(&assignments_by_member, kl_str_bytes(assigned->member_id), assigned);
            size_bytes += assigned->assignment.size;
        }
    }
    struct kl_group_metadata_value value = kl_classic_to_record(context, group);
    size_t old_bytes = 0;
    KL_EACH(member, value.members) {
        const struct kl_sync_group_request_assignment *assigned =
            kl_map_get(&assignments_by_member, kl_str_bytes(member->member_id));
        old_bytes += member->assignment.size;
        member->assignment = assigned ? assigned->assignment : KL_BYTES_EMPTY;
    }
    kl_map_fini(&assignments_by_member);
    return (size_bytes <= old_bytes ||
            kl_group_may_grow(context, KL_ALLOCATION_GROWTH, size_bytes - old_bytes)) &&
           kl_classic_write(context, group, &value);
}

static void complete_sync(struct kl_coordinator_context *context, struct kl_group *group,
                          const struct kl_sync_group_request *request)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    const bool is_stored = store_assignment(context, group, request);
    KL_CLASSIC_EACH(member, classic) {
        answer_sync(context, member, is_stored ? KL_WIRE_NONE : KL_WIRE_UNKNOWN_SERVER_ERROR);
    }
    if (!is_stored) {
        kl_rebalance_start(context, group, request->member_id, "sent too large an assignment");
        return;
    }
    kl_metric_add(&rebalances, 1);
    KL_LOG_LIMITED(GROUP, INFO, "group %.*s is stable in generation %d, with %zu members",
                   KL_STR_ARG(group->id), classic->generation, classic->members.count);
}

void kl_rebalance_sync(struct kl_coordinator_context *context, struct kl_classic_member *member,
                       struct kl_sync_call *call)
{
    struct kl_group *group = member->group;
    struct kl_classic_group *classic = kl_classic_of(group);
    if (member->is_sync_pending) {
        member->is_sync_pending = false;
        classic->pending_sync_count--;
    }
    if (classic->pending_sync_count == 0) {
        kl_coordinator_timer_cancel(group->shard->timers, &classic->phase_timer);
    }
    answer_sync(context, member, KL_WIRE_REBALANCE_IN_PROGRESS);
    member->sync = call;
    if (classic->state == KL_GROUP_STABLE) {
        answer_sync(context, member, KL_WIRE_NONE);
    } else if (member == classic->leader) {
        complete_sync(context, group, call->request);
    }
}

void kl_rebalance_activate(struct kl_coordinator_context *context, struct kl_group *group)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    KL_CLASSIC_EACH(member, classic) {
        kl_rebalance_renew_session(context, member);
    }
    if (kl_coordinator_timer_is_set(&classic->phase_timer) &&
        classic->initial_delay == KL_INITIAL_DELAY_NONE) {
        set_phase_timer(group, phase_deadline_ms(context, group), classic->phase_timer.on_expired);
    }
    if (classic->members.count > (size_t)kl_config_int(context->config, KL_SET_GROUP_MAX_SIZE)) {
        kl_rebalance_start(context, group, classic->leader->id,
                           "leads a group larger than group.max.size");
    }
}
