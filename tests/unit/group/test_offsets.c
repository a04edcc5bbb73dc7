/* Tests committing, fetching, deleting and expiring offsets. */
#include "classic.h"

#define MINUTE_MS 60000

static void retain_for_a_minute(void)
{
    configure("offsets.retention.minutes=1\noffsets.retention.check.interval.ms=1000");
}

static void stay_for(const struct client *client, int64_t duration_ms)
{
    for (; duration_ms > 0; duration_ms -= 1000) {
        ck_assert_error(heartbeat(client), NONE);
        pass_ms(1000);
    }
}

START_TEST(a_commit_comes_back_whole_after_a_failover)
{
    ck_assert_error(COMMIT(.partition = 2, .offset = 7, .metadata = "note"), NONE);
    fail_over();
    const struct kl_offset_fetch_response_group_partition result = fetch("g", "a", 2, true);
    ck_assert_int_eq(result.committed_offset, 7);
    ck_assert_int_eq(result.committed_leader_epoch, 5);
    ck_assert_text(result.metadata, "note");
    ck_assert_int_eq(committed("a", 1), -1);
    ck_assert_state("g", "Empty");
}
END_TEST

START_TEST(the_metadata_limit_counts_as_java_does)
{
    configure("offset.metadata.max.bytes=3");
    ck_assert_error(COMMIT(.metadata = "abc"), NONE);
    ck_assert_error(COMMIT(.metadata = "€€€"), NONE);
    ck_assert_error(COMMIT(.metadata = "abcd"), OFFSET_METADATA_TOO_LARGE);
    ck_assert_error(COMMIT(.metadata = "😀😀"), OFFSET_METADATA_TOO_LARGE);
    ck_assert_text(fetch("g", "a", 0, false).metadata, "€€€");
}
END_TEST

START_TEST(who_may_commit_depends_on_the_phase)
{
    ck_assert_error(COMMIT(.member = "x", .generation = 1, .version = 8), ILLEGAL_GENERATION);
    ck_assert_error(COMMIT(.member = "x", .generation = 1), GROUP_ID_NOT_FOUND);

    struct client clients[2] = { 0 };
    complete_rebalance(clients, 2);
    const char *id = clients[1].id;
    ck_assert_error(COMMIT(.offset = 1), UNKNOWN_MEMBER_ID);
    ck_assert_error(COMMIT(.member = id, .generation = 2), ILLEGAL_GENERATION);
    send_join(&clients[0]);
    ck_assert_error(COMMIT(.member = id, .generation = 1, .offset = 2), NONE);
    send_join(&clients[1]);
    ck_assert_error(COMMIT(.member = id, .generation = 2, .offset = 3), REBALANCE_IN_PROGRESS);
    ck_assert_int_eq(committed("a", 0), 2);
    ck_assert_error(COMMIT(.member = id, .generation = 2, .producer_id = 9), NONE);
    ck_assert_error(COMMIT(.member = id, .generation = 1, .producer_id = 9), ILLEGAL_GENERATION);
    ck_assert_error(COMMIT(.producer_id = 9), NONE);
}
END_TEST

START_TEST(a_transactional_offset_shows_only_once_committed)
{
    COMMIT(.offset = 1);
    COMMIT(.offset = 2, .producer_id = 8);
    COMMIT(.offset = 3, .partition = 1, .producer_id = 9);
    fail_over();
    ck_assert_int_eq(committed("a", 0), 1);
    ck_assert_error(fetch("g", "a", 0, true).error_code, UNSTABLE_OFFSET_COMMIT);

    end_transaction(8, true);
    end_transaction(9, false);
    ck_assert_int_eq(fetch("g", "a", 0, true).committed_offset, 2);
    ck_assert_error(fetch("g", "a", 1, true).error_code, NONE);
    ck_assert_int_eq(committed("a", 1), -1);
}
END_TEST

START_TEST(the_later_record_wins_over_a_transaction_that_ends_after_it)
{
    COMMIT(.offset = 1, .producer_id = 8);
    COMMIT(.offset = 2);
    COMMIT(.offset = 3, .partition = 1, .producer_id = 8);
    ck_assert_error(delete_offset("g", "a", 1), NONE);
    end_transaction(8, true);
    ck_assert_int_eq(committed("a", 0), 2);
    ck_assert_int_eq(committed("a", 1), -1);
}
END_TEST

START_TEST(offsets_without_members_age_from_their_commit)
{
    retain_for_a_minute();
    COMMIT(.offset = 1);
    COMMIT(.offset = 2, .partition = 2, .retention_ms = 5000);
    COMMIT(.offset = 3, .partition = 3, .producer_id = 8);
    fail_over();
    pass_ms(MINUTE_MS / 2);
    ck_assert_int_eq(committed("a", 2), -1);
    COMMIT(.offset = 4, .partition = 1);
    pass_ms(MINUTE_MS / 2 - 1);
    ck_assert_int_eq(committed("a", 0), 1);
    pass_ms(1);
    ck_assert_int_eq(committed("a", 0), -1);
    ck_assert_int_eq(committed("a", 1), 4);
    pass_ms(MINUTE_MS);
    ck_assert_error(fetch("g", "a", 3, true).error_code, UNSTABLE_OFFSET_COMMIT);
    end_transaction(8, false);
    pass_ms(1000);
    ck_assert_state("g", "Dead");
    fail_over();
    ck_assert_state("g", "Dead");
}
END_TEST

START_TEST(subscribed_offsets_age_only_once_the_group_is_empty)
{
    retain_for_a_minute();
    struct client client = { 0 };
    complete_rebalance(&client, 1);
    COMMIT(.member = client.id, .generation = 1, .topic = "a", .offset = 1);
    COMMIT(.member = client.id, .generation = 1, .topic = "b", .offset = 2);
    stay_for(&client, 2 * MINUTE_MS);
    ck_assert_int_eq(committed("b", 0), -1);

    leave(&client);
    pass_ms(MINUTE_MS / 2);
    fail_over();
    COMMIT(.partition = 1, .offset = 3);
    pass_ms(MINUTE_MS / 2 - 1);
    ck_assert_int_eq(committed("a", 0), 1);
    pass_ms(1);
    ck_assert_int_eq(committed("a", 0), -1);
    ck_assert_int_eq(committed("a", 1), 3);
}
END_TEST

START_TEST(members_whose_metadata_is_opaque_keep_every_offset)
{
    retain_for_a_minute();
    struct client client = {
        .type = _i ? "connect" : "consumer",
        .metadata = kl_str_bytes(KL_STR("?")),
    };
    complete_rebalance(&client, 1);
    COMMIT(.member = client.id, .generation = 1, .offset = 1);
    stay_for(&client, 2 * MINUTE_MS);
    ck_assert_int_eq(delete_offset("g", "a", 0),
                     _i ? KL_WIRE_NON_EMPTY_GROUP : KL_WIRE_GROUP_SUBSCRIBED_TO_TOPIC);
    ck_assert_int_eq(committed("a", 0), 1);
}
END_TEST

START_TEST(only_unsubscribed_offsets_can_be_deleted)
{
    ck_assert_error(delete_offset("g", "a", 0), GROUP_ID_NOT_FOUND);
    COMMIT(.topic = "a", .offset = 1);
    COMMIT(.topic = "b", .offset = 2);
    struct client client = { 0 };
    complete_rebalance(&client, 1);
    ck_assert_error(delete_offset("g", "a", 0), GROUP_SUBSCRIBED_TO_TOPIC);
    ck_assert_error(delete_offset("g", "b", 0), NONE);
    ck_assert_int_eq(committed("b", 0), -1);

    leave(&client);
    ck_assert_error(delete_group("g"), NONE);
    ck_assert_error(delete_group("g"), GROUP_ID_NOT_FOUND);
    fail_over();
    ck_assert_int_eq(committed("a", 0), -1);
    ck_assert_int_eq(fixture.leader->memory.used_bytes, 0);
}
END_TEST

START_TEST(deleting_a_topic_deletes_its_offsets)
{
    COMMIT(.topic = "a", .offset = 1);
    COMMIT(.topic = "a", .partition = 1, .offset = 2, .producer_id = 8);
    COMMIT(.topic = "b", .offset = 3);
    delete_topic("a");
    ck_assert_error(COMMIT(.topic = "a"), UNKNOWN_TOPIC_OR_PARTITION);
    create_topic("a", 4);
    end_transaction(8, true);
    ck_assert_int_eq(committed("a", 0), -1);
    ck_assert_int_eq(committed("a", 1), -1);
    ck_assert_int_eq(committed("b", 0), 3);
}
END_TEST

START_TEST(a_new_leader_removes_the_offsets_of_a_topic_replaced_unseen)
{
    COMMIT(.topic = "a", .offset = 1);
    COMMIT(.topic = "b", .offset = 2);
    replica_free(fixture.leader);
    fixture.leader = NULL;
    delete_topic("a");
    create_topic("a", 4);
    delete_topic("b");
    fail_over();
    ck_assert_uint_eq(fixture.log.count, 4);
    ck_assert_int_eq(committed("a", 0), -1);
    ck_assert_int_eq(committed("b", 0), -1);
}
END_TEST

UNIT_CASE(offsets, tc)
{
    tcase_add_checked_fixture(tc, fixture_start, fixture_stop);
    tcase_add_test(tc, a_commit_comes_back_whole_after_a_failover);
    tcase_add_test(tc, the_metadata_limit_counts_as_java_does);
    tcase_add_test(tc, who_may_commit_depends_on_the_phase);
    tcase_add_test(tc, a_transactional_offset_shows_only_once_committed);
    tcase_add_test(tc, the_later_record_wins_over_a_transaction_that_ends_after_it);
    tcase_add_test(tc, offsets_without_members_age_from_their_commit);
    tcase_add_test(tc, subscribed_offsets_age_only_once_the_group_is_empty);
    tcase_add_loop_test(tc, members_whose_metadata_is_opaque_keep_every_offset, 0, 2);
    tcase_add_test(tc, only_unsubscribed_offsets_can_be_deleted);
    tcase_add_test(tc, deleting_a_topic_deletes_its_offsets);
    tcase_add_test(tc, a_new_leader_removes_the_offsets_of_a_topic_replaced_unseen);
}
