/* Handles JoinGroup, SyncGroup, Heartbeat and LeaveGroup for classic groups, and validates their
 * offset commits. */
#include "classic/requests.h"

#include "classic/rebalance.h"
#include "klamm/config/config.h"

#define MAX_ID_PREFIX_BYTES 512

void kl_join_reject(struct kl_coordinator_context *context, struct kl_join_call *call,
                    enum kl_wire_error error)
{
    call->response.error_code = (int16_t)error;
    call->response.member_id =
        error == KL_WIRE_GROUP_MAX_SIZE_REACHED ? KL_STR("") : call->request->member_id;
    kl_context_answer(context, &call->op);
}

struct kl_str kl_join_new_member_id(const struct kl_join_call *call)
{
    const struct kl_str instance_id = call->request->group_instance_id;
    struct kl_str prefix = instance_id.data ? instance_id : call->client.id;
    /* The client decodes the member id as text and sends it back, so the prefix must be valid
     * UTF-8. */
    prefix.size = KL_MIN(prefix.size, MAX_ID_PREFIX_BYTES);
    if (!kl_str_is_utf8(prefix) || (prefix.size > 0 && memchr(prefix.data, 0, prefix.size))) {
        prefix = KL_STR("member");
    }
    const struct kl_uuid id = kl_uuid_random();
    const uint8_t *b = id.bytes;
    return kl_arena_format(
        call->op.arena, "%.*s-%02x%02x%02x%02x-%02x%02x-%02x%02x-%02x%02x-%02x%02x%02x%02x%02x%02x",
        KL_STR_ARG(prefix), b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7], b[8], b[9], b[10],
        b[11], b[12], b[13], b[14], b[15]);
}

bool kl_join_needs_member_id(const struct kl_join_call *call)
{
    return call->version >= 4 && call->request->member_id.size == 0 &&
           !call->request->group_instance_id.data;
}

/* Checks group.max.size. member is the existing member that is rejoining or being replaced, or
 * NULL. */
static bool is_within_max_size(const struct kl_coordinator_context *context,
                               const struct kl_classic_group *classic,
                               const struct kl_classic_member *member)
{
    const size_t max_size = (size_t)kl_config_int(context->config, KL_SET_GROUP_MAX_SIZE);
    if (classic->state == KL_GROUP_PREPARING_REBALANCE) {
        /* Admit members in the order in which they join, so that a group over the limit shrinks to
         * it. */
        return (member && member->join) || classic->awaiting_join_count < max_size;
    }
    return member || classic->members.count < max_size;
}

static bool has_memory(const struct kl_coordinator_context *context,
                       const struct kl_classic_member *member,
                       const struct kl_classic_member_metadata *metadata)
{
    const size_t size = kl_protocols_size(metadata->protocols) + metadata->client.id.size;
    if (!member) {
        return kl_group_may_grow(context, KL_ALLOCATION_NEW, sizeof(*member) + size);
    }
    const size_t old_size = kl_protocols_size(member->protocols) + member->client_id.size;
    return size <= old_size || kl_group_may_grow(context, KL_ALLOCATION_GROWTH, size - old_size);
}

static bool is_compatible(const struct kl_classic_group *classic, struct kl_str protocol_type,
                          struct kl_protocols protocols)
{
    if (classic->members.count == 0) {
        return protocol_type.size > 0 && protocols.count > 0;
    }
    return kl_str_equal(classic->protocol_type, protocol_type) &&
           kl_protocols_first_common(protocols, &classic->protocol_counts, classic->members.count);
}

static void add_member(struct kl_coordinator_context *context, struct kl_group *group,
                       struct kl_join_call *call, const struct kl_classic_member_metadata *metadata,
                       struct kl_str member_id)
{
    struct kl_classic_group *classic = kl_classic_of(group);
    kl_classic_set_protocol(group, call->request->protocol_type, classic->protocol);
    struct kl_classic_member *member =
        kl_classic_add(group, member_id, call->request->group_instance_id);
    kl_classic_update(member, metadata);
    member->is_new = true;
    if (classic->initial_delay == KL_INITIAL_DELAY_RUNNING) {
        classic->initial_delay = KL_INITIAL_DELAY_EXTEND;
    }
    kl_rebalance_renew_session(context, member);
    kl_rebalance_await_join(context, member, call);
    kl_rebalance_start(context, group, member_id, "joined");
}

static void rejoin(struct kl_coordinator_context *context, struct kl_classic_member *member,
                   struct kl_join_call *call, const struct kl_classic_member_metadata *metadata)
{
    const struct kl_classic_group *classic = kl_classic_of(member->group);
    const bool is_same = kl_protocols_equal(member->protocols, metadata->protocols);
    /* A member that rejoins with unchanged metadata has lost its response, so resend it. The
     * exception is the leader of a Stable group, which rejoins to request a rebalance, for example
     * after partitions were added. */
    if (is_same && (classic->state == KL_GROUP_COMPLETING_REBALANCE ||
                    (classic->state == KL_GROUP_STABLE && member != classic->leader))) {
        kl_rebalance_fill_join_response(member, call);
        kl_rebalance_renew_session(context, member);
        kl_context_answer(context, &call->op);
        return;
    }
    kl_classic_update(member, metadata);
    kl_rebalance_await_join(context, member, call);
    kl_rebalance_start(context, member->group, call->request->member_id,
                       is_same ? "requested a rebalance" : "changed its metadata");
}

/* Lets a restarted static member keep its assignment without a rebalance (KIP-345). Returns false,
 * without answering the call, if a rebalance is needed. */
static bool rejoin_without_rebalance(struct kl_coordinator_context *context,
                                     struct kl_classic_member *member, struct kl_join_call *call,
                                     struct kl_str old_id)
{
    struct kl_group *group = member->group;
    if (kl_classic_of(group)->state != KL_GROUP_STABLE ||
        !kl_str_equal(kl_classic_select_protocol(group), kl_classic_of(group)->protocol)) {
        return false;
    }
    const struct kl_group_metadata_value value = kl_classic_to_record(context, group);
    if (!kl_classic_write(context, group, &value)) {
        return false;
    }
    kl_rebalance_fill_join_response(member, call);
    if (member == kl_classic_of(group)->leader && call->version >= 9) {
        /* The leader must not compute an assignment (KIP-814). */
        call->response.skip_assignment = true;
    } else if (member == kl_classic_of(group)->leader) {
        /* An older client cannot skip the assignment, and a Stable group would ignore its result.
         * Report the old member id as the leader, so that the client acts as a follower. */
        call->response.leader = old_id;
        call->response.members.count = 0;
    }
    kl_context_answer(context, &call->op);
    return true;
}

static void replace_static_member(struct kl_coordinator_context *context,
                                  struct kl_classic_member *member, struct kl_join_call *call,
                                  const struct kl_classic_member_metadata *metadata)
{
    const struct kl_str old_id = kl_arena_str(call->op.arena, member->id);
    const struct kl_str new_id = kl_join_new_member_id(call);
    kl_rebalance_fail_requests(context, member, KL_WIRE_FENCED_INSTANCE_ID);
    kl_classic_set_member_id(member, new_id);
    kl_classic_update(member, metadata);
    kl_rebalance_renew_session(context, member);
    if (!rejoin_without_rebalance(context, member, call, old_id)) {
        /* Rebalance even in CompletingRebalance, because the leader's assignment uses the old
         * member id. */
        kl_rebalance_await_join(context, member, call);
        kl_rebalance_start(context, member->group, new_id, "took over a static instance");
    }
}

static void join_without_id(struct kl_coordinator_context *context, struct kl_group *group,
                            struct kl_join_call *call,
                            const struct kl_classic_member_metadata *metadata)
{
    const struct kl_str member_id = kl_join_new_member_id(call);
    if (!kl_join_needs_member_id(call)) {
        add_member(context, group, call, metadata, member_id);
        return;
    }
    kl_rebalance_add_pending_member(context, group, member_id, metadata->session_timeout_ms);
    call->response.error_code = KL_WIRE_MEMBER_ID_REQUIRED;
    call->response.member_id = member_id;
    kl_context_answer(context, &call->op);
}

static void join_with_id(struct kl_coordinator_context *context, struct kl_group *group,
                         struct kl_join_call *call,
                         const struct kl_classic_member_metadata *metadata)
{
    const struct kl_join_group_request *request = call->request;
    struct kl_pending_member *pending = kl_classic_find_pending(group, request->member_id);
    if (pending && !request->group_instance_id.data) {
        kl_classic_remove_pending(pending);
        add_member(context, group, call, metadata, request->member_id);
        return;
    }
    struct kl_classic_member *member = NULL;
    const enum kl_wire_error error =
        kl_classic_validate_member(group, request->member_id, request->group_instance_id, &member);
    if (error == KL_WIRE_NONE) {
        rejoin(context, member, call, metadata);
    } else {
        kl_join_reject(context, call, error);
    }
}

/* Rejects a join with GROUP_MAX_SIZE_REACHED. Also removes the member or pending member, so that
 * the rebalance does not wait for it. */
static void reject_for_size(struct kl_coordinator_context *context, struct kl_group *group,
                            struct kl_join_call *call)
{
    const struct kl_str member_id = call->request->member_id;
    struct kl_pending_member *pending = kl_classic_find_pending(group, member_id);
    struct kl_classic_member *member = kl_classic_find(group, member_id);
    if (member) {
        kl_rebalance_remove_member(context, member);
        kl_rebalance_start(context, group, member_id, "was removed at the size or memory limit");
    } else if (pending) {
        kl_classic_remove_pending(pending);
        kl_rebalance_try_complete_join(context, group);
    }
    kl_join_reject(context, call, KL_WIRE_GROUP_MAX_SIZE_REACHED);
}

void kl_classic_join(struct kl_coordinator_context *context, struct kl_group *group,
                     struct kl_join_call *call)
{
    const struct kl_join_group_request *request = call->request;
    const struct kl_protocols protocols = kl_protocols_of_request(request, &context->scratch);
    const struct kl_classic_member_metadata metadata = {
        .client = call->client,
        .rebalance_timeout_ms = request->rebalance_timeout_ms,
        .session_timeout_ms = request->session_timeout_ms,
        .protocols = protocols,
    };
    const bool has_id = request->member_id.size > 0;
    struct kl_classic_member *member =
        has_id ? kl_classic_find(group, request->member_id)
               : kl_classic_find_static(group, request->group_instance_id);
    if (!is_within_max_size(context, kl_classic_of(group), member) ||
        !has_memory(context, member, &metadata)) {
        reject_for_size(context, group, call);
    } else if (!is_compatible(kl_classic_of(group), request->protocol_type, protocols)) {
        kl_join_reject(context, call, KL_WIRE_INCONSISTENT_GROUP_PROTOCOL);
    } else if (has_id) {
        join_with_id(context, group, call, &metadata);
    } else if (member) {
        replace_static_member(context, member, call, &metadata);
    } else {
        join_without_id(context, group, call, &metadata);
    }
}

static enum kl_wire_error validate_member_and_generation(const struct kl_group *group,
                                                         struct kl_str member_id,
                                                         struct kl_str instance_id,
                                                         int32_t generation,
                                                         struct kl_classic_member **member)
{
    const enum kl_wire_error error =
        kl_classic_validate_member(group, member_id, instance_id, member);
    if (error == KL_WIRE_NONE && generation != kl_classic_of(group)->generation) {
        return KL_WIRE_ILLEGAL_GENERATION;
    }
    return error;
}

static bool contradicts(struct kl_str claimed, struct kl_str actual)
{
    return claimed.data && actual.data && !kl_str_equal(claimed, actual);
}

enum kl_wire_error kl_classic_sync(struct kl_coordinator_context *context, struct kl_group *group,
                                   struct kl_sync_call *call)
{
    const struct kl_sync_group_request *request = call->request;
    const struct kl_classic_group *classic = kl_classic_of(group);
    struct kl_classic_member *member = NULL;
    const enum kl_wire_error error = validate_member_and_generation(
        group, request->member_id, request->group_instance_id, request->generation_id, &member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    if (contradicts(request->protocol_type, classic->protocol_type) ||
        contradicts(request->protocol_name, classic->protocol)) {
        return KL_WIRE_INCONSISTENT_GROUP_PROTOCOL;
    }
    if (classic->state == KL_GROUP_PREPARING_REBALANCE) {
        return KL_WIRE_REBALANCE_IN_PROGRESS;
    }
    kl_rebalance_sync(context, member, call);
    return KL_WIRE_NONE;
}

enum kl_wire_error kl_classic_heartbeat(struct kl_coordinator_context *context,
                                        struct kl_group *group,
                                        const struct kl_heartbeat_request *request)
{
    struct kl_classic_member *member = NULL;
    const enum kl_wire_error error = validate_member_and_generation(
        group, request->member_id, request->group_instance_id, request->generation_id, &member);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    kl_rebalance_renew_session(context, member);
    return kl_classic_of(group)->state == KL_GROUP_PREPARING_REBALANCE
               ? KL_WIRE_REBALANCE_IN_PROGRESS
               : KL_WIRE_NONE;
}

void kl_classic_leave(struct kl_coordinator_context *context, struct kl_group *group,
                      struct kl_leave_call *call)
{
    struct kl_str removed_id = KL_STR_NULL;
    KL_EACH(entry, call->members) {
        struct kl_pending_member *pending = kl_classic_find_pending(group, entry->member_id);
        if (pending) {
            kl_classic_remove_pending(pending);
            continue;
        }
        struct kl_classic_member *member = NULL;
        const enum kl_wire_error error =
            kl_classic_validate_member(group, entry->member_id, entry->group_instance_id, &member);
        /* An admin client removes a static member by instance id, with an empty member id. */
        if (error == KL_WIRE_NONE || (member && entry->member_id.size == 0)) {
            removed_id = kl_arena_str(&context->scratch, member->id);
            kl_rebalance_remove_member(context, member);
        } else {
            entry->error_code = (int16_t)error;
        }
    }
    if (removed_id.data) {
        kl_rebalance_start(context, group, removed_id, "left");
    } else {
        kl_rebalance_try_complete_join(context, group);
    }
}

enum kl_wire_error kl_classic_validate_offset_commit(struct kl_coordinator_context *context,
                                                     struct kl_group *group,
                                                     const struct kl_commit_call *call)
{
    const enum kl_group_state state = kl_classic_of(group)->state;
    const bool is_transactional = call->producer.id >= 0;
    if (call->generation < 0 && state == KL_GROUP_EMPTY) {
        return KL_WIRE_NONE;
    }
    if (call->generation < 0 && call->member_id.size == 0 && !call->instance_id.data) {
        /* Transactional producers older than KIP-447 send no member id or generation. */
        return is_transactional ? KL_WIRE_NONE : KL_WIRE_UNKNOWN_MEMBER_ID;
    }
    struct kl_classic_member *member = NULL;
    const enum kl_wire_error error = validate_member_and_generation(
        group, call->member_id, call->instance_id, call->generation, &member);
    if (error != KL_WIRE_NONE || is_transactional) {
        return error;
    }
    if (state == KL_GROUP_COMPLETING_REBALANCE) {
        return KL_WIRE_REBALANCE_IN_PROGRESS;
    }
    kl_rebalance_renew_session(context, member);
    return KL_WIRE_NONE;
}
