/* Tests share groups together with the share coordinator's state machine: the assignor, changes
 * that overlap or fail, and a seeded simulation with failovers. */
#include "klamm/group/share_calls.h"
#include "klamm/metadata/image.h"
#include "state_shard.h"

#define MAX_MEMBERS 24
#define SETTINGS "group.share.assignment.interval.ms=0\n"

/* Short names for generated types. */
typedef struct kl_share_group_heartbeat_response heartbeat_response;
typedef struct kl_share_group_describe_response_group described_group;

struct member {
    int32_t epoch; /* 0 if it is not in the group. */
    const char *topics;
    struct kl_share_group_heartbeat_response_topic_array assigned;
};

static struct member members[MAX_MEMBERS];

/* The change that has begun and has not been ended. */
static struct kl_share_change pending;

static void start(void)
{
    shard_start();
    configure(SETTINGS);
    memset(members, 0, sizeof(members));
    pending = (struct kl_share_change){ 0 };
}

static void note_change(const struct kl_share_change *change)
{
    if (change && change->kind != KL_SHARE_CHANGE_NONE) {
        pending = *change;
    }
}

/* Sends the member's epoch, and its topics unless they are NULL. */
static heartbeat_response send(size_t number, int32_t epoch, const char *topics)
{
    struct kl_share_group_heartbeat_request request = kl_share_group_heartbeat_request_defaults;
    request.group_id = KL_STR("g");
    request.member_id = kl_arena_format(&fixture.arena, "m%02zu", number);
    request.member_epoch = epoch;
    if (topics) {
        request.subscribed_topic_names = split_commas(topics);
    }
    struct kl_share_heartbeat_call call = {
        .op = { .run = kl_group_share_heartbeat, .may_write = true },
        .client = { KL_STR("client"), KL_STR("/127.0.0.1") },
        .request = &request,
        .response = kl_share_group_heartbeat_response_defaults,
    };
    run(&call.op);
    note_change(&call.change);
    return call.response;
}

static enum kl_wire_error heartbeat(size_t number, const char *topics)
{
    struct member *member = &members[number];
    const heartbeat_response response = send(number, member->epoch, topics);
    if (response.error_code != KL_WIRE_NONE) {
        *member = (struct member){ 0 };
        return response.error_code;
    }
    member->epoch = response.member_epoch;
    member->topics = topics ? topics : member->topics;
    if (response.assignment) {
        member->assigned = response.assignment->topic_partitions;
    }
    return KL_WIRE_NONE;
}

static void leave(size_t number)
{
    send(number, -1, NULL);
    members[number] = (struct member){ 0 };
}

/* Runs the pending change. Each request fails with the given chance, before or after it has taken
 * effect. */
static enum kl_wire_error end_change(struct kl_rng *rng, uint64_t failure_percent)
{
    KL_EACH(request, pending.requests) {
        const bool fails = rng && kl_rng_below(rng, 100) < failure_percent;
        if (!fails || kl_rng_below(rng, 2) == 0) {
            serve(request);
        }
        request->error = fails ? KL_WIRE_COORDINATOR_NOT_AVAILABLE : request->error;
    }
    const struct kl_share_change change = pending;
    pending = (struct kl_share_change){ 0 };
    struct kl_share_end_call call = {
        .op = { .run = kl_group_share_end_change, .may_write = true },
        .change = &change,
    };
    run(&call.op);
    return call.error;
}

/* Sends heartbeats and runs changes until every member has its final assignment. */
static void settle(void)
{
    for (int round = 0; round < 4; round++) {
        for (size_t number = 0; number < MAX_MEMBERS; number++) {
            if (pending.kind != KL_SHARE_CHANGE_NONE) {
                end_change(NULL, 0);
            }
            if (members[number].epoch > 0) {
                heartbeat(number, NULL);
            }
        }
    }
}

static bool holds(size_t number, const char *topic, int32_t partition)
{
    KL_EACH(assigned, members[number].assigned) {
        KL_EACH(index, assigned->partitions) {
            if (*index == partition && kl_uuid_equal(assigned->topic_id, topic_id(topic))) {
                return true;
            }
        }
    }
    return false;
}

static size_t holder_count(const char *topic, int32_t partition)
{
    size_t count = 0;
    for (size_t number = 0; number < MAX_MEMBERS; number++) {
        count += holds(number, topic, partition);
    }
    return count;
}

static size_t partition_count(size_t number)
{
    size_t count = 0;
    KL_EACH(assigned, members[number].assigned) {
        count += assigned->partitions.count;
    }
    return count;
}

static enum kl_wire_error change_offsets(bool is_deletion, const char *topic, int64_t start_offset)
{
    struct kl_share_request *request = KL_ARENA_NEW(&fixture.arena, struct kl_share_request);
    request->key = (struct kl_share_key){ KL_STR("g"), topic_id(topic), 0 };
    request->state.start_offset = start_offset;
    struct kl_share_offsets_call call = {
        .op = { .run = is_deletion ? kl_group_share_delete_offsets : kl_group_share_alter_offsets,
                .may_write = true },
        .change = { .group_id = KL_STR("g"), .requests = { request, 1 } },
    };
    run(&call.op);
    note_change(&call.change);
    return call.error;
}

static enum kl_wire_error begin_deletion(void)
{
    struct kl_delete_groups_response_result result = { .group_id = KL_STR("g") };
    struct kl_delete_call call = {
        .op = { .run = kl_group_delete, .may_write = true },
        .result = &result,
    };
    run(&call.op);
    note_change(call.share_change);
    return result.error_code;
}

static bool has_state(struct kl_uuid id, int32_t partition)
{
    struct kl_share_request request = {
        .operation = KL_SHARE_READ,
        .key = { KL_STR("g"), id, partition },
    };
    return serve(&request) != KL_WIRE_INVALID_REQUEST;
}

START_TEST(every_partition_has_the_same_number_of_members)
{
    const size_t count = (size_t)_i;
    create_topic("t", (int32_t)count);
    for (size_t size = 1; size <= MAX_MEMBERS; size++) {
        ck_assert_error(heartbeat(size - 1, "t"), NONE);
        settle();
        const size_t sharing = (size + count - 1) / count;
        for (size_t partition = 0; partition < count; partition++) {
            ck_assert_uint_eq(holder_count("t", (int32_t)partition), sharing);
        }
        const size_t least = sharing * count / size;
        for (size_t number = 0; number < size; number++) {
            ck_assert_uint_ge(partition_count(number), least);
            ck_assert_uint_le(partition_count(number), least + 1);
        }
    }
}
END_TEST

START_TEST(members_that_share_partitions_keep_them_when_another_joins)
{
    for (size_t number = 1; number <= 7; number++) {
        ck_assert_error(heartbeat(number, "a"), NONE);
    }
    settle();
    bool held[8][4];
    for (size_t i = 0; i < 32; i++) {
        held[i / 4][i % 4] = holds(i / 4, "a", (int32_t)(i % 4));
    }
    ck_assert_error(heartbeat(0, "a"), NONE);
    settle();
    for (size_t i = 4; i < 32; i++) {
        ck_assert(held[i / 4][i % 4] || !holds(i / 4, "a", (int32_t)(i % 4)));
    }
}
END_TEST

START_TEST(a_member_that_missed_a_response_gets_its_assignment_again)
{
    ck_assert_error(heartbeat(0, "a"), NONE);
    ck_assert_error(end_change(NULL, 0), NONE);
    ck_assert_ptr_nonnull(send(0, members[0].epoch, NULL).assignment);
    ck_assert_error(heartbeat(0, NULL), NONE);
    ck_assert_uint_eq(partition_count(0), 4);
}
END_TEST

START_TEST(nothing_else_changes_a_group_while_its_offsets_are_deleted)
{
    ck_assert_error(heartbeat(0, "a"), NONE);
    settle();
    leave(0);
    ck_assert_error(change_offsets(true, "a", 0), NONE);

    ck_assert_error(heartbeat(0, "a"), COORDINATOR_LOAD_IN_PROGRESS);
    ck_assert_error(change_offsets(false, "a", 5), COORDINATOR_LOAD_IN_PROGRESS);
    ck_assert_error(begin_deletion(), COORDINATOR_LOAD_IN_PROGRESS);

    ck_assert_error(end_change(NULL, 0), NONE);
    ck_assert_str_eq(state_text(shard.leader), "");
    ck_assert_error(heartbeat(0, "a"), NONE);
}
END_TEST

START_TEST(a_group_outlives_a_failed_deletion_of_its_state)
{
    struct kl_rng rng = unit_rng();
    ck_assert_error(heartbeat(0, "a,b"), NONE);
    settle();
    leave(0);
    ck_assert_error(begin_deletion(), NONE);
    ck_assert_error(end_change(&rng, 100), COORDINATOR_NOT_AVAILABLE);
    fail_over();
    ck_assert_uint_eq(list_groups(NULL, "share").count, 1);

    ck_assert_error(begin_deletion(), NONE);
    ck_assert_error(end_change(NULL, 0), NONE);
    ck_assert_uint_eq(list_groups(NULL, NULL).count, 0);
    ck_assert_str_eq(state_text(shard.leader), "");
}
END_TEST

START_TEST(only_added_partitions_start_at_offset_zero)
{
    struct kl_rng rng = unit_rng();
    ck_assert_error(heartbeat(0, "a"), NONE);
    while (partition_count(0) == 0) {
        end_change(&rng, 30);
        pass_ms(1000);
        ck_assert_error(heartbeat(0, NULL), NONE);
    }
    ck_assert_ptr_null(strstr(state_text(shard.leader), "from 0"));
    add_partition("a");
    settle();
    ck_assert_ptr_nonnull(strstr(state_text(shard.leader), "from 0"));
}
END_TEST

START_TEST(a_group_adopts_state_with_a_higher_epoch)
{
    struct kl_share_request request = {
        .key = { KL_STR("g"), topic_id("a"), 0 },
        .state = { .state_epoch = 50, .start_offset = 9 },
    };
    ck_assert_error(serve(&request), NONE);
    ck_assert_error(heartbeat(0, "a"), NONE);
    settle();
    ck_assert_uint_eq(partition_count(0), 4);
    ck_assert_ptr_nonnull(strstr(state_text(shard.leader), "epochs 50 0, from 9"));
}
END_TEST

START_TEST(too_many_partitions_are_refused_with_the_limit_named)
{
    configure(SETTINGS "klamm.group.max.memory.bytes=65536");
    create_topic("wide", 5000);
    const heartbeat_response response = send(0, 0, "wide");
    ck_assert_error(response.error_code, GROUP_MAX_SIZE_REACHED);
    ck_assert_ptr_nonnull(strstr(response.error_message.data, "klamm.group.max.memory.bytes"));
    ck_assert_int_eq(pending.kind, KL_SHARE_CHANGE_NONE);
}
END_TEST

/* Returns the group's description and its initialized partitions, encoded. */
static struct kl_bytes encoded_state(struct replica *replica)
{
    struct kl_share_group_describe_response response = { 0 };
    described_group *group =
        kl_share_group_describe_response_group_push(&fixture.arena, &response.groups);
    group->group_id = KL_STR("g");
    struct kl_share_describe_call describe = { .op.run = kl_group_share_describe, .result = group };
    run_on(replica, &describe.op);
    struct kl_share_offsets_call list = {
        .op.run = kl_group_share_list_partitions,
        .change.group_id = KL_STR("g"),
    };
    run_on(replica, &list.op);

    struct kl_buf out = { 0 };
    kl_encode_buf(&out, &kl_share_group_describe_schema.response, 1, &response);
    KL_EACH(request, list.change.requests) {
        kl_buf_printf(&out, "%s%d", kl_uuid_format(request->key.topic_id).text,
                      request->key.partition);
    }
    const struct kl_bytes copy = kl_arena_bytes(&fixture.arena, kl_buf_bytes(&out));
    kl_buf_fini(&out);
    return copy;
}

static void assert_replay_matches(bool is_compacted)
{
    struct replica *replica = replica_load(is_compacted);
    ck_assert(kl_bytes_equal(encoded_state(replica), encoded_state(fixture.leader)));
    replica_free(replica);
}

static void random_heartbeat(struct kl_rng *rng, size_t number)
{
    static const char *const subscriptions[] = { "a", "b", "a,b", "a,c", "c" };
    const bool subscribes = members[number].epoch == 0 || kl_rng_below(rng, 10) == 0;
    const char *topics = subscriptions[kl_rng_below(rng, KL_COUNT_OF(subscriptions))];
    heartbeat(number, subscribes ? topics : NULL);
    KL_EACH(assigned, members[number].assigned) {
        KL_EACH(index, assigned->partitions) {
            if (kl_image_topic_by_id(kl_image_builder_image(fixture.metadata),
                                     assigned->topic_id) &&
                !has_state(assigned->topic_id, *index)) {
                ck_abort_msg("a member was assigned a partition that has no state");
            }
        }
    }
}

/* Has every member leave, and begins one of the changes that need an empty group. */
static void random_admin_change(struct kl_rng *rng)
{
    for (size_t number = 0; number < MAX_MEMBERS; number++) {
        leave(number);
    }
    const uint64_t choice = kl_rng_below(rng, 3);
    if (choice == 0) {
        begin_deletion();
    } else {
        change_offsets(choice == 1, kl_rng_below(rng, 2) ? "a" : "b", 3);
    }
}

static void assert_converges(void)
{
    /* Let retries come due, without letting sessions expire. */
    for (int i = 0; i < 2; i++) {
        settle();
        pass_ms(31000);
    }
    settle();
    for (size_t number = 0; number < MAX_MEMBERS; number++) {
        const struct kl_str_array topics = split_commas(members[number].topics);
        KL_EACH(topic, topics) {
            const struct kl_topic_image *image =
                kl_image_topic(kl_image_builder_image(fixture.metadata), *topic);
            for (size_t index = 0; image && index < image->partitions.count; index++) {
                ck_assert_uint_gt(holder_count(topic->data, (int32_t)index), 0);
                ck_assert_uint_gt(partition_count(number), 0);
            }
        }
    }
}

START_TEST(random_events_assign_only_partitions_with_state_and_replay_alike)
{
    struct kl_rng rng = unit_rng();
    for (int step = 0; step < 3000; step++) {
        const size_t number = kl_rng_below(&rng, 8);
        const uint64_t choice = kl_rng_below(&rng, 100);
        if (choice < 55) {
            random_heartbeat(&rng, number);
        } else if (choice < 60) {
            leave(number);
        } else if (choice < 78 && pending.kind != KL_SHARE_CHANGE_NONE) {
            end_change(&rng, kl_rng_below(&rng, 2) * 30);
        } else if (choice < 86 && pending.kind == KL_SHARE_CHANGE_NONE) {
            pass_ms((int64_t)kl_rng_below(&rng, 20000));
        } else if (choice >= 86 && choice < 89) {
            random_admin_change(&rng);
        } else if (choice >= 89 && choice < 92 && kl_uuid_is_zero(topic_id("c"))) {
            create_topic("c", 1 + (int32_t)kl_rng_below(&rng, 3));
        } else if (choice >= 89 && choice < 92) {
            (choice == 89 ? delete_topic : add_partition)("c");
        } else if (choice >= 92 && choice < 95) {
            /* The old coordinator's change still takes effect, and its end is refused. */
            fail_over();
            ck_assert(pending.kind == KL_SHARE_CHANGE_NONE || end_change(&rng, 30) != KL_WIRE_NONE);
        } else if (choice >= 95 && choice < 99) {
            assert_replay_matches(choice % 2 == 0);
        } else if (choice == 99) {
            assert_converges();
        }
    }
    settle();
    for (size_t number = 0; number < MAX_MEMBERS; number++) {
        leave(number);
    }
    if (begin_deletion() != KL_WIRE_GROUP_ID_NOT_FOUND) {
        ck_assert_error(end_change(NULL, 0), NONE);
    }
    shard_fail_over();
    ck_assert_str_eq(state_text(shard.leader), "");
    ck_assert_int_eq(fixture.leader->memory.used_bytes, 0);
}
END_TEST

UNIT_CASE(groups, tc)
{
    tcase_add_checked_fixture(tc, start, shard_stop);
    tcase_add_loop_test(tc, every_partition_has_the_same_number_of_members, 1, 12);
    tcase_add_test(tc, members_that_share_partitions_keep_them_when_another_joins);
    tcase_add_test(tc, a_member_that_missed_a_response_gets_its_assignment_again);
    tcase_add_test(tc, nothing_else_changes_a_group_while_its_offsets_are_deleted);
    tcase_add_test(tc, a_group_outlives_a_failed_deletion_of_its_state);
    tcase_add_test(tc, only_added_partitions_start_at_offset_zero);
    tcase_add_test(tc, a_group_adopts_state_with_a_higher_epoch);
    tcase_add_test(tc, too_many_partitions_are_refused_with_the_limit_named);
    tcase_add_test(tc, random_events_assign_only_partitions_with_state_and_replay_alike);
}
