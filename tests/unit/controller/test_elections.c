/* Tests leader election, the ISR and the ELR. Brokers 1 and 2 are in rack a, and brokers 3 and 4 in
 * rack b. */
#include "fixture.h"
#include "klamm/metadata/records.h"

#define ELR "eligible.leader.replicas.version"
#define CANCEL ((struct kl_i32_array){ .is_null = true })

static void set_up(void)
{
    fixture_open_cluster("leader.imbalance.check.interval.seconds=10", "aabb");
}

static int16_t configure_topic(const char *key, const char *value)
{
    return fixture_configure(KL_IMAGE_TOPIC_CONFIG, "t", key, value);
}

START_TEST(the_next_leader_is_the_first_in_assignment_order_and_not_in_isr_order)
{
    fixture_create_on(IDS(1, 3, 2), "");
    ck_assert_error(fixture_set_isr(IDS(2, 1, 3)), NONE);
    ck_assert_int_eq(fixture_partition()->leader_epoch, 0);
    fixture_fence(1);
    ck_assert_str_eq(fixture_state(), "leader=3 isr=2,3");
    ck_assert_int_eq(fixture_partition()->leader_epoch, 1);
}
END_TEST

START_TEST(an_isr_request_is_checked_against_every_epoch)
{
    fixture_create_on(IDS(1, 2, 3), "");
    struct kl_alter_partition_request request = fixture_isr_request(
        kl_image_topic(fixture_live_image(), KL_STR("t")), fixture_partition(), IDS(1, 2));
    struct kl_alter_partition_request_partition *ask = request.topics.items[0].partitions.items;
    ck_assert_error(fixture_send_isr(&request), NONE);
    ck_assert_error(fixture_send_isr(&request), INVALID_UPDATE_VERSION);
    ask->partition_epoch = 2;
    ck_assert_error(fixture_send_isr(&request), NOT_CONTROLLER);
    ask->partition_epoch = 1;
    ask->leader_epoch = -1;
    ck_assert_error(fixture_send_isr(&request), FENCED_LEADER_EPOCH);
    ask->leader_epoch = 0;
    ask->new_isr_with_epochs.items[1].broker_epoch--;
    ck_assert_error(fixture_send_isr(&request), INELIGIBLE_REPLICA);
    ask->leader_recovery_state = KL_LEADER_RECOVERING;
    ck_assert_error(fixture_send_isr(&request), INVALID_REQUEST);
    ask->partition_index = 1;
    ck_assert_error(fixture_send_isr(&request), UNKNOWN_TOPIC_OR_PARTITION);
    request.topics.items[0].topic_id = kl_uuid_random();
    ck_assert_error(fixture_send_isr(&request), UNKNOWN_TOPIC_ID);
    request.broker_epoch--;
    ck_assert_error(fixture_send_isr(&request), STALE_BROKER_EPOCH);

    ck_assert_error(fixture_set_isr(IDS(2, 3)), INVALID_REQUEST);
    ck_assert_error(fixture_set_isr(IDS(1, 4)), INVALID_REQUEST);
    ck_assert_error(fixture_set_isr(IDS(1, 2, 2)), INVALID_REQUEST);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2");
}
END_TEST

START_TEST(replicas_that_leave_an_isr_below_its_minimum_may_still_lead)
{
    fixture_create_on(IDS(1, 2, 3), "min.insync.replicas=2");
    fixture_fence(3);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2");
    fixture_fence(2);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1 elr=2");
    fixture_fence(1);
    ck_assert_str_eq(fixture_state(), "leader=-1 elr=1,2");
    fixture_restart(3, true);
    ck_assert_str_eq(fixture_state(), "leader=-1 elr=1,2");
    fixture_restart(2, true);
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2 elr=1");
    ck_assert_error(fixture_set_isr(IDS(2, 3)), NONE);
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2,3");
}
END_TEST

START_TEST(a_replica_that_crashed_is_no_longer_eligible)
{
    fixture_create_on(IDS(1, 2), "min.insync.replicas=2");
    fixture_fence(2);
    fixture_restart(1, false);
    ck_assert_str_eq(fixture_state(), "leader=-1 elr=2 last=1");
    fixture_restart(2, false);
    ck_assert_str_eq(fixture_state(), "leader=-1 last=1,2");
    ck_assert_error(fixture_elect_leader(true), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1 recovering");
    ck_assert_error(fixture_set_isr(IDS(1)), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1");
}
END_TEST

START_TEST(a_replica_on_a_new_disk_is_never_taken_to_have_the_data)
{
    ck_assert_error(fixture_set_feature(ELR, _i % 2, _i % 2 == 0), NONE);
    fixture_create_on(_i < 2 ? IDS(1, 2) : IDS(1), "");
    ck_assert_error(fixture_set_isr(IDS(1)), NONE);
    fixture_advance_clock(3000, "234");
    fixture_replace_disks(1);
    fixture_restart(1, false);
    ck_assert_str_eq(fixture_state(), "leader=-1");
    ck_assert_error(fixture_elect_leader(true), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1 recovering");
}
END_TEST

START_TEST(without_eligible_leader_replicas_the_last_member_stays_in_the_isr)
{
    fixture_create_on(IDS(1, 2), "");
    fixture_fence(2);
    fixture_fence(1);
    ck_assert_str_eq(fixture_state(), "leader=-1 elr=1");
    ck_assert_error(fixture_set_feature(ELR, 0, true), NONE);
    ck_assert_str_eq(fixture_state(), "leader=-1 isr=1");
    fixture_restart(2, true);
    fixture_restart(1, true);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1");
    fixture_fence(1);
    ck_assert_str_eq(fixture_state(), "leader=-1 isr=1");
}
END_TEST

START_TEST(changing_a_minimum_clears_the_elr_only_if_the_isr_then_suffices)
{
    fixture_create_on(IDS(1, 2, 3), "min.insync.replicas=3");
    fixture_fence(3);
    ck_assert_error(configure_topic("retention.ms", "1"), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2 elr=3");
    ck_assert_error(configure_topic("min.insync.replicas", "2"), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2");
    fixture_fence(2);
    ck_assert_error(configure_topic("min.insync.replicas", "3"), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1 elr=2");
    fixture_fence(1);
    ck_assert_error(configure_topic("min.insync.replicas", "1"), NONE);
    ck_assert_str_eq(fixture_state(), "leader=-1 elr=1,2");
}
END_TEST

START_TEST(a_leader_cannot_shrink_its_isr_before_it_knows_of_a_higher_minimum)
{
    fixture_create_on(IDS(1, 3), "");
    const struct kl_alter_partition_request early = fixture_isr_request(
        kl_image_topic(fixture_live_image(), KL_STR("t")), fixture_partition(), IDS(1));
    ck_assert_error(configure_topic(_i ? "min.insync.replicas" : "klamm.min.insync.racks", "2"),
                    NONE);
    ck_assert_error(fixture_send_isr(&early), INVALID_UPDATE_VERSION);
    ck_assert_error(fixture_set_isr(IDS(1)), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1 elr=3");
    ck_assert_int_eq(fixture_partition()->leader_epoch, 0);
}
END_TEST

/* Otherwise the leader could then shrink that ISR, with the epochs from the AlterPartition
 * response, while still not knowing the new minimum. */
START_TEST(a_leader_cannot_grow_its_isr_before_it_knows_of_a_higher_minimum)
{
    fixture_create_on(IDS(1, 3), "");
    ck_assert_error(fixture_set_isr(IDS(1)), NONE);
    const struct kl_alter_partition_request early = fixture_isr_request(
        kl_image_topic(fixture_live_image(), KL_STR("t")), fixture_partition(), IDS(1, 3));
    ck_assert_error(configure_topic("min.insync.replicas", "2"), NONE);
    ck_assert_error(fixture_send_isr(&early), INVALID_UPDATE_VERSION);
}
END_TEST

START_TEST(a_leader_learns_of_its_minimum_before_replicas_can_become_eligible)
{
    ck_assert_error(fixture_set_feature(ELR, 0, true), NONE);
    fixture_create_on(IDS(1, 3), "");
    const struct kl_alter_partition_request early = fixture_isr_request(
        kl_image_topic(fixture_live_image(), KL_STR("t")), fixture_partition(), IDS(1));
    ck_assert_error(configure_topic("min.insync.replicas", "2"), NONE);
    ck_assert_error(fixture_set_feature(ELR, 1, false), NONE);
    ck_assert_error(fixture_send_isr(&early), INVALID_UPDATE_VERSION);
}
END_TEST

START_TEST(a_leader_learns_of_a_minimum_that_a_new_controller_imposes)
{
    fixture_create_on(IDS(1, 3), "");
    const struct kl_alter_partition_request early = fixture_isr_request(
        kl_image_topic(fixture_live_image(), KL_STR("t")), fixture_partition(), IDS(1));
    fixture_lose_leadership();

    /* Simulate a previous controller that stored no cluster default, so that each broker used its
     * own value. */
    const struct kl_config_record deletion = { KL_IMAGE_BROKER_CONFIG, KL_STR(""),
                                               KL_STR("min.insync.replicas") };
    struct kl_buf record = { 0 };
    ck_assert(kl_metadata_record_encode(&record, &kl_config_record_schema, KL_METADATA_DEFAULT,
                                        &deletion));
    ck_assert_ok(kl_image_builder_apply(fixture.replayed, kl_buf_bytes(&record), NULL));
    kl_buf_fini(&record);

    fixture_elect();
    ck_assert_error(fixture_send_isr(&early), INVALID_UPDATE_VERSION);
    fixture_lose_leadership();
    fixture_elect();
    fixture_commit();
    ck_assert_int_eq(fixture_partition()->partition_epoch, 1);
}
END_TEST

START_TEST(an_unclean_election_follows_at_once_when_it_is_allowed)
{
    fixture_create_on(IDS(1, 2, 3), "");
    ck_assert_error(fixture_elect_leader(true), ELECTION_NOT_NEEDED);
    ck_assert_error(fixture_set_isr(IDS(1)), NONE);
    fixture_fence(1);
    ck_assert_str_eq(fixture_state(), "leader=-1 elr=1");
    ck_assert_error(fixture_elect_leader(false), PREFERRED_LEADER_NOT_AVAILABLE);
    ck_assert_error(
        fixture_configure(KL_IMAGE_BROKER_CONFIG, "", "unclean.leader.election.enable", "TRUE"),
        NONE);
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2 recovering");

    ck_assert_error(configure_topic("unclean.leader.election.enable", "false"), NONE);
    fixture_fence(2);
    ck_assert_int_eq(fixture_partition()->leader, KL_NO_LEADER);
    fixture_fence(3);
    ck_assert_error(fixture_elect_leader(true), ELIGIBLE_LEADERS_NOT_AVAILABLE);
}
END_TEST

START_TEST(leadership_returns_to_the_first_replica_on_request_or_in_time)
{
    fixture_create_on(IDS(1, 2), "");
    ck_assert_error(fixture_elect_leader(false), ELECTION_NOT_NEEDED);
    fixture_restart(1, true);
    ck_assert_error(fixture_elect_leader(false), PREFERRED_LEADER_NOT_AVAILABLE);
    ck_assert_error(fixture_set_isr(IDS(2, 1)), NONE);
    fixture_advance_clock(9999, "1234");
    ck_assert_int_eq(fixture_partition()->leader, 2);
    fixture_advance_clock(1, "1234");
    ck_assert_int_eq(fixture_partition()->leader, 1);

    const int32_t epoch = fixture_partition()->leader_epoch;
    ck_assert_error(fixture_reassign(IDS(2, 1)), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=2,1");
    ck_assert_int_eq(fixture_partition()->leader_epoch, epoch);
    ck_assert_error(fixture_elect_leader(false), NONE);
    ck_assert_int_eq(fixture_partition()->leader, 2);
}
END_TEST

START_TEST(automatic_balance_can_be_turned_off)
{
    fixture_close();
    fixture_open_cluster(
        "auto.leader.rebalance.enable=false\nleader.imbalance.check.interval.seconds=1", "aa");
    fixture_create_on(IDS(1, 2), "");
    ck_assert_error(fixture_reassign(IDS(2, 1)), NONE);
    fixture_advance_clock(5000, "12");
    ck_assert_int_eq(fixture_partition()->leader, 1);
}
END_TEST

START_TEST(the_other_site_stays_eligible_when_the_isr_spans_too_few_racks)
{
    fixture_create_on(IDS(1, 2, 3, 4), "min.insync.replicas=2 klamm.min.insync.racks=2");
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3)), NONE);
    ck_assert_error(fixture_set_isr(IDS(1, 2)), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2 elr=3");
    fixture_advance_clock(3000, "34");
    ck_assert_int_eq(fixture_partition()->leader, 3);
    ck_assert_uint_eq(fixture_partition()->elr.count, 2);
}
END_TEST

START_TEST(racks_do_not_count_under_a_java_leader)
{
    fixture.brokers[1].is_java = true;
    fixture_restart(1, true);
    fixture_create_on(IDS(1, 2, 3), "klamm.min.insync.racks=2");
    ck_assert_error(fixture_set_isr(IDS(1, 2)), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2");
}
END_TEST

START_TEST(the_preferred_rack_takes_the_lead_and_gets_it_back)
{
    fixture_create_on(IDS(1, 4, 2, 3), "");
    ck_assert_error(
        fixture_configure(KL_IMAGE_BROKER_CONFIG, "", "klamm.preferred.leader.rack", "b"), NONE);
    ck_assert_int_eq(fixture_partition()->leader, 4);
    ck_assert_error(fixture_elect_leader(false), ELECTION_NOT_NEEDED);
    fixture_advance_clock(30000, "1234");
    ck_assert_int_eq(fixture_partition()->leader, 4);

    fixture_fence(4);
    ck_assert_int_eq(fixture_partition()->leader, 3);
    fixture_restart(3, true);
    ck_assert_int_eq(fixture_partition()->leader, 1);
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3)), NEW_LEADER_ELECTED);
    ck_assert_str_eq(fixture_state(), "leader=3 isr=1,2,3");

    ck_assert_error(configure_topic("klamm.preferred.leader.rack", "a"), NONE);
    ck_assert_int_eq(fixture_partition()->leader, 1);
    ck_assert_error(fixture_create(fixture_topic("new", 8, 3, ""))->error_code, NONE);
    KL_TREE_EACH(struct kl_partition_image, partition,
                 &kl_image_topic(fixture_live_image(), KL_STR("new"))->partitions) {
        ck_assert_int_eq(partition->leader, 3);
    }
}
END_TEST

START_TEST(a_reassignment_completes_when_its_target_is_in_sync)
{
    fixture_create_on(IDS(1, 2), "");
    ck_assert_error(fixture_reassign(IDS(4, 3, 2)), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2 replicas=4,3,2,1 adding=4,3 removing=1");
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3)), NONE);
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3, 4)), NEW_LEADER_ELECTED);
    ck_assert_str_eq(fixture_state(), "leader=4 isr=2,3,4");
    ck_assert(kl_broker_ids_equal(fixture_partition()->replicas, kl_broker_ids_of(IDS(4, 3, 2))));
    ck_assert(kl_uuid_equal(kl_partition_image_directory(fixture_partition(), 3),
                            fixture.brokers[3].directories[0]));

    const int32_t epoch = fixture_partition()->leader_epoch;
    ck_assert_error(fixture_reassign(IDS(4, 3)), NONE);
    ck_assert_str_eq(fixture_state(), "leader=4 isr=3,4");
    ck_assert_int_eq(fixture_partition()->leader_epoch, epoch + 1);
}
END_TEST

START_TEST(cancelling_returns_to_the_replicas_before_the_first_reassignment)
{
    fixture_create_on(IDS(1, 2), "");
    ck_assert_error(fixture_reassign(CANCEL), NO_REASSIGNMENT_IN_PROGRESS);
    ck_assert_error(fixture_reassign(IDS(1, 9)), INVALID_REPLICA_ASSIGNMENT);
    ck_assert_error(fixture_reassign(IDS(1, 1)), INVALID_REPLICA_ASSIGNMENT);
    ck_assert_error(fixture_reassign(IDS(1, 3)), NONE);
    ck_assert_error(fixture_reassign(IDS(3, 4)), NONE);
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3)), NONE);
    ck_assert_error(fixture_reassign(CANCEL), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2");
    ck_assert(kl_broker_ids_equal(fixture_partition()->replicas, kl_broker_ids_of(IDS(1, 2))));
}
END_TEST

START_TEST(a_cancellation_that_would_lose_records_is_refused)
{
    fixture_create_on(IDS(1), "");
    ck_assert_error(fixture_reassign(IDS(2, 3)), NONE);
    ck_assert_error(fixture_set_isr(IDS(1, 2)), NONE);
    fixture_restart(1, true);
    ck_assert_error(fixture_reassign(CANCEL), INVALID_REPLICA_ASSIGNMENT);
    ck_assert_error(configure_topic("unclean.leader.election.enable", "true"), NONE);
    ck_assert_error(fixture_reassign(CANCEL), NONE);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1 recovering");
}
END_TEST

UNIT_CASE(elections, tc)
{
    tcase_add_checked_fixture(tc, set_up, fixture_close);
    tcase_add_test(tc, the_next_leader_is_the_first_in_assignment_order_and_not_in_isr_order);
    tcase_add_test(tc, an_isr_request_is_checked_against_every_epoch);
    tcase_add_test(tc, replicas_that_leave_an_isr_below_its_minimum_may_still_lead);
    tcase_add_test(tc, a_replica_that_crashed_is_no_longer_eligible);
    tcase_add_loop_test(tc, a_replica_on_a_new_disk_is_never_taken_to_have_the_data, 0, 4);
    tcase_add_test(tc, without_eligible_leader_replicas_the_last_member_stays_in_the_isr);
    tcase_add_test(tc, changing_a_minimum_clears_the_elr_only_if_the_isr_then_suffices);
    tcase_add_loop_test(tc, a_leader_cannot_shrink_its_isr_before_it_knows_of_a_higher_minimum, 0,
                        2);
    tcase_add_test(tc, a_leader_cannot_grow_its_isr_before_it_knows_of_a_higher_minimum);
    tcase_add_test(tc, a_leader_learns_of_its_minimum_before_replicas_can_become_eligible);
    tcase_add_test(tc, a_leader_learns_of_a_minimum_that_a_new_controller_imposes);
    tcase_add_test(tc, an_unclean_election_follows_at_once_when_it_is_allowed);
    tcase_add_test(tc, leadership_returns_to_the_first_replica_on_request_or_in_time);
    tcase_add_test(tc, automatic_balance_can_be_turned_off);
    tcase_add_test(tc, the_other_site_stays_eligible_when_the_isr_spans_too_few_racks);
    tcase_add_test(tc, racks_do_not_count_under_a_java_leader);
    tcase_add_test(tc, the_preferred_rack_takes_the_lead_and_gets_it_back);
    tcase_add_test(tc, a_reassignment_completes_when_its_target_is_in_sync);
    tcase_add_test(tc, cancelling_returns_to_the_replicas_before_the_first_reassignment);
    tcase_add_test(tc, a_cancellation_that_would_lose_records_is_refused);
}
