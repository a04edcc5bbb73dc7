/* Joins a consumer group, sends heartbeats, commits offsets and leaves. */
#include "records/group_membership.h"

#include "interrupt.h"
#include "klamm/base/clock.h"
#include "klamm/protocol/messages/find_coordinator.h"
#include "klamm/protocol/messages/heartbeat.h"
#include "klamm/protocol/messages/leave_group.h"
#include "klamm/protocol/messages/offset_commit.h"
#include "klamm/protocol/messages/offset_fetch.h"
#include "records/range_assignor.h"

#define HEARTBEAT_INTERVAL_MS 1000

/* The defaults of Kafka's Java consumer. */
#define SESSION_TIMEOUT_MS 45000
#define REBALANCE_TIMEOUT_MS 300000

static void set_member_id(struct kl_group_membership *membership, struct kl_str id)
{
    kl_str_free(membership->member_id);
    membership->member_id = kl_str_dup(id);
}

void kl_group_membership_init(struct kl_group_membership *membership,
                              struct kl_cli_consumer *consumer, struct kl_str group,
                              struct kl_str_array topics)
{
    *membership = (struct kl_group_membership){
        .consumer = consumer, .group = group, .topics = topics, .coordinator_id = -1
    };
    set_member_id(membership, KL_STR(""));
}

/* Returns whether the code is KL_WIRE_NONE, and otherwise decides what to do next. */
static bool check(struct kl_group_membership *membership, int16_t code)
{
    struct kl_cli *cli = membership->consumer->cli;
    if (code == KL_WIRE_NONE || membership->state == KL_MEMBERSHIP_FAILED) {
        return code == KL_WIRE_NONE;
    }
    if (code == KL_WIRE_UNKNOWN_MEMBER_ID) {
        set_member_id(membership, KL_STR(""));
    }
    if (code == KL_WIRE_UNKNOWN_MEMBER_ID || code == KL_WIRE_ILLEGAL_GENERATION ||
        code == KL_WIRE_REBALANCE_IN_PROGRESS || code == KL_WIRE_MEMBER_ID_REQUIRED) {
        membership->state = KL_MEMBERSHIP_JOINING;
    } else if (kl_wire_error_is_retriable(code)) {
        membership->coordinator_id = -1;
        kl_retry_fail(&membership->retry, cli, kl_wire_error_message(code));
    } else {
        kl_cli_succeeded(cli, code, KL_STR_NULL, "group %s", membership->group.data);
        membership->state = KL_MEMBERSHIP_FAILED;
    }
    return false;
}

static void *attempt(struct kl_group_membership *membership, int32_t broker_id,
                     const struct kl_api_schema *api, const void *request)
{
    struct kl_cli *cli = membership->consumer->cli;
    const bool awaits_members = api == &kl_join_group_schema || api == &kl_sync_group_schema;
    const struct kl_admin_answer answer = kl_admin_attempt(
        cli->admin, broker_id, api, request, awaits_members ? REBALANCE_TIMEOUT_MS : 0);
    if (!answer.body) {
        membership->coordinator_id = -1;
        kl_retry_fail(&membership->retry, cli, answer.cause);
    }
    return answer.body;
}

/* Returns the coordinator's response, or NULL after recording the failure. */
static void *call(struct kl_group_membership *membership, const struct kl_api_schema *api,
                  const void *request)
{
    if (membership->coordinator_id < 0) {
        struct kl_find_coordinator_request find = kl_find_coordinator_request_defaults;
        find.key = membership->group;
        const struct kl_find_coordinator_response *found =
            attempt(membership, KL_ANY_BROKER, &kl_find_coordinator_schema, &find);
        if (!found || !check(membership, found->error_code)) {
            return NULL;
        }
        membership->coordinator_id = found->node_id;
    }
    return attempt(membership, membership->coordinator_id, api, request);
}

static bool has_progressed(const struct kl_cursor *cursor)
{
    return cursor->state != KL_CURSOR_UNASSIGNED && cursor->position >= 0 &&
           cursor->position != cursor->committed;
}

/* Returns whether everything that was printed is now committed. */
static bool commit(struct kl_group_membership *membership)
{
    struct kl_cli_consumer *consumer = membership->consumer;
    struct kl_arena *arena = consumer->cli->arena;
    struct kl_offset_commit_request request = kl_offset_commit_request_defaults;
    request.group_id = membership->group;
    request.generation_id_or_member_epoch = membership->generation;
    request.member_id = membership->member_id;
    KL_EACH(cursor, consumer->cursors) {
        if (has_progressed(*cursor)) {
            const struct kl_named_partition name = (*cursor)->tracked->name;
            struct kl_offset_commit_request_topic *topic = KL_TOPIC_ENTRY(
                arena, kl_offset_commit_request_topic_push, request.topics, name, name.topic);
            struct kl_offset_commit_request_partition *entry =
                kl_offset_commit_request_partition_push(arena, &topic->partitions);
            entry->partition_index = name.index;
            entry->committed_offset = (*cursor)->position;
        }
    }
    if (request.topics.count == 0) {
        return true;
    }
    const struct kl_offset_commit_response *response =
        call(membership, &kl_offset_commit_schema, &request);
    bool is_committed = response != NULL;
    for (size_t i = 0; response && i < response->topics.count; i++) {
        const struct kl_offset_commit_response_topic *topic = &response->topics.items[i];
        KL_EACH(result, topic->partitions) {
            struct kl_cursor *cursor = kl_cli_consumer_cursor(
                consumer, (struct kl_named_partition){ topic->name, result->partition_index });
            is_committed = is_committed && check(membership, result->error_code);
            if (cursor && result->error_code == KL_WIRE_NONE) {
                cursor->committed = cursor->position;
            }
        }
    }
    return is_committed;
}

static size_t partition_count_of(const struct kl_metadata_response *metadata)
{
    size_t count = 0;
    KL_EACH(topic, metadata->topics) {
        count += topic->partitions.count;
    }
    return count;
}

/* Computes every member's assignment, as the group's leader. */
static bool assign(struct kl_group_membership *membership,
                   struct kl_join_group_response_member_array members,
                   struct kl_sync_group_request *sync)
{
    struct kl_cli *cli = membership->consumer->cli;
    membership->assigned_topics = kl_subscribed_topics(&membership->leader_arena, members);
    const struct kl_metadata_response *metadata =
        kl_admin_attempt_metadata(cli->admin, &membership->assigned_topics);
    if (!metadata) {
        kl_retry_fail(&membership->retry, cli, "no broker gave the metadata");
        return false;
    }
    /* The other members would get no partition of a topic that this user cannot describe. */
    KL_EACH(topic, metadata->topics) {
        if (topic->error_code == KL_WIRE_TOPIC_AUTHORIZATION_FAILED) {
            return check(membership, topic->error_code);
        }
    }
    membership->assigned_partition_count = partition_count_of(metadata);
    sync->assignments = kl_range_assign(cli->arena, members, metadata);
    return true;
}

static bool join_and_sync(struct kl_group_membership *membership,
                          struct kl_named_partition_array *assigned)
{
    struct kl_arena *arena = membership->consumer->cli->arena;
    struct kl_join_group_request join = kl_join_group_request_defaults;
    join.group_id = membership->group;
    join.session_timeout_ms = SESSION_TIMEOUT_MS;
    join.rebalance_timeout_ms = REBALANCE_TIMEOUT_MS;
    join.member_id = membership->member_id;
    join.protocol_type = KL_STR("consumer");
    *kl_join_group_request_protocol_push(arena, &join.protocols) =
        (struct kl_join_group_request_protocol){
            .name = KL_STR("range"), .metadata = kl_subscription_encode(arena, membership->topics)
        };
    const struct kl_join_group_response *joined = call(membership, &kl_join_group_schema, &join);
    if (joined && joined->member_id.size > 0) {
        set_member_id(membership, joined->member_id);
    }
    if (!joined || !check(membership, joined->error_code)) {
        return false;
    }
    membership->generation = joined->generation_id;
    kl_arena_fini(&membership->leader_arena);
    membership->assigned_topics = (struct kl_str_array){ 0 };
    struct kl_sync_group_request sync = kl_sync_group_request_defaults;
    sync.group_id = membership->group;
    sync.generation_id = membership->generation;
    sync.member_id = membership->member_id;
    sync.protocol_type = join.protocol_type;
    sync.protocol_name = joined->protocol_name;
    if (joined->members.count > 0 && !assign(membership, joined->members, &sync)) {
        return false;
    }
    const struct kl_sync_group_response *synced = call(membership, &kl_sync_group_schema, &sync);
    if (!synced || !check(membership, synced->error_code)) {
        return false;
    }
    *assigned = kl_assignment_decode(arena, synced->assignment);
    return true;
}

/* Returns NULL unless the response has every partition's offset, and each has a cursor. */
static const struct kl_offset_fetch_response *
fetch_offsets(struct kl_group_membership *membership, struct kl_named_partition_array assigned)
{
    struct kl_cli_consumer *consumer = membership->consumer;
    struct kl_arena *arena = consumer->cli->arena;
    struct kl_offset_fetch_request request = kl_offset_fetch_request_defaults;
    request.group_id = membership->group;
    request.require_stable = true;
    KL_EACH(partition, assigned) {
        if (!kl_cli_consumer_cursor(consumer, *partition)) {
            kl_leaders_invalidate(&consumer->leaders);
            kl_retry_fail(&membership->retry, consumer->cli, "an assigned partition is unknown");
            return NULL;
        }
        struct kl_offset_fetch_request_topic *topic = KL_TOPIC_ENTRY(
            arena, kl_offset_fetch_request_topic_push, request.topics, name, partition->topic);
        *kl_i32_push(arena, &topic->partition_indexes) = partition->index;
    }
    const struct kl_offset_fetch_response *response =
        call(membership, &kl_offset_fetch_schema, &request);
    if (!response || !check(membership, response->error_code)) {
        return NULL;
    }
    KL_EACH(topic, response->topics) {
        KL_EACH(result, topic->partitions) {
            if (!check(membership, result->error_code)) {
                return NULL;
            }
        }
    }
    return response;
}

/* The cursor keeps its own position if it has printed everything from the group's offset up to
 * there. So a commit that failed, or whose response was lost, makes no record print twice. */
static void resume_at(struct kl_cursor *cursor, int64_t committed)
{
    const int64_t printed_from = cursor->committed >= 0 ? cursor->committed : cursor->start_offset;
    const bool is_within_printed = committed >= printed_from && committed <= cursor->position;
    if (committed != cursor->committed && !is_within_printed) {
        cursor->position = committed;
    }
    cursor->committed = committed;
}

static void join(struct kl_group_membership *membership)
{
    struct kl_cli_consumer *consumer = membership->consumer;
    kl_leaders_refresh_if_due(&consumer->leaders);
    struct kl_named_partition_array assigned;
    const struct kl_offset_fetch_response *offsets =
        join_and_sync(membership, &assigned) ? fetch_offsets(membership, assigned) : NULL;
    if (!offsets) {
        return;
    }
    KL_EACH(cursor, consumer->cursors) {
        (*cursor)->state = KL_CURSOR_UNASSIGNED;
    }
    KL_EACH(topic, offsets->topics) {
        KL_EACH(result, topic->partitions) {
            struct kl_cursor *cursor = kl_cli_consumer_cursor(
                consumer, (struct kl_named_partition){ topic->name, result->partition_index });
            if (!cursor) {
                continue;
            }
            resume_at(cursor, result->committed_offset);
            cursor->state = KL_CURSOR_RESOLVING;
        }
    }
    membership->state = KL_MEMBERSHIP_STABLE;
    membership->next_heartbeat_ms = kl_monotonic_ms() + HEARTBEAT_INTERVAL_MS;
    kl_retry_succeed(&membership->retry);
}

/* The leader starts a rebalance when a topic that it assigned has grown. */
static bool is_assignment_outdated(const struct kl_group_membership *membership)
{
    if (membership->assigned_topics.count == 0) {
        return false;
    }
    const struct kl_metadata_response *metadata =
        kl_admin_attempt_metadata(membership->consumer->cli->admin, &membership->assigned_topics);
    return metadata && partition_count_of(metadata) > membership->assigned_partition_count;
}

/* The commit comes first, so that a rebalance hands the partitions on at their latest positions. */
static void commit_and_heartbeat(struct kl_group_membership *membership)
{
    if (!commit(membership)) {
        return;
    }
    struct kl_heartbeat_request request = kl_heartbeat_request_defaults;
    request.group_id = membership->group;
    request.generation_id = membership->generation;
    request.member_id = membership->member_id;
    const struct kl_heartbeat_response *response = call(membership, &kl_heartbeat_schema, &request);
    if (response && check(membership, response->error_code)) {
        membership->next_heartbeat_ms = kl_monotonic_ms() + HEARTBEAT_INTERVAL_MS;
        kl_retry_succeed(&membership->retry);
        if (is_assignment_outdated(membership)) {
            membership->state = KL_MEMBERSHIP_JOINING;
        }
    }
}

void kl_group_membership_poll(struct kl_group_membership *membership)
{
    struct kl_cli *cli = membership->consumer->cli;
    if (membership->retry.is_exhausted && membership->consumer->options.is_following) {
        kl_retry_warn(&membership->retry, "the group's coordinator");
    } else if (membership->retry.is_exhausted) {
        kl_cli_problem(cli, KL_EXIT_UNREACHABLE, "gave up on the coordinator of group %s: %s",
                       membership->group.data, membership->retry.cause);
        membership->state = KL_MEMBERSHIP_FAILED;
    }
    const bool is_due = kl_retry_is_due(&membership->retry);
    if (membership->state == KL_MEMBERSHIP_JOINING && is_due) {
        join(membership);
    } else if (membership->state == KL_MEMBERSHIP_JOINING) {
        kl_admin_pause(cli->admin, KL_INTERRUPT_POLL_MS);
    } else if (membership->state == KL_MEMBERSHIP_STABLE && is_due &&
               kl_monotonic_ms() >= membership->next_heartbeat_ms) {
        commit_and_heartbeat(membership);
    }
}

static void commit_finally(struct kl_group_membership *membership)
{
    struct kl_cli *cli = membership->consumer->cli;
    while (membership->state == KL_MEMBERSHIP_STABLE && !membership->retry.is_exhausted &&
           !commit(membership)) {
        kl_admin_pause(cli->admin, membership->retry.backoff_ms);
    }
    KL_EACH(cursor, membership->consumer->cursors) {
        if (has_progressed(*cursor)) {
            kl_cli_problem(cli, KL_EXIT_FAILED,
                           "the last offsets were not committed, so group %s will read some "
                           "records again",
                           membership->group.data);
            return;
        }
    }
}

void kl_group_membership_fini(struct kl_group_membership *membership)
{
    /* After a failed write, the positions are past records that nobody has seen. */
    if (membership->consumer->printer->write_errno == 0) {
        commit_finally(membership);
    }
    if (membership->member_id.size > 0 && !membership->retry.is_exhausted) {
        struct kl_leave_group_request request = kl_leave_group_request_defaults;
        request.group_id = membership->group;
        request.member_id = membership->member_id;
        kl_leave_group_request_member_push(membership->consumer->cli->arena, &request.members)
            ->member_id = membership->member_id;
        call(membership, &kl_leave_group_schema, &request);
    }
    kl_str_free(membership->member_id);
    kl_arena_fini(&membership->leader_arena);
}
