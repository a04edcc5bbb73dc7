/* Tests unclean recovery: who is elected after all replicas that were known to be complete have
 * crashed. A log is written as one digit for each record, which is the record's leader epoch. */
#include "fixture.h"

#define ELR "eligible.leader.replicas.version"

static void set_up(void)
{
    fixture_open_cluster("klamm.unclean.recovery.wait.ms=10000", "aabb");
    fixture_enable_reports();
}

static struct kl_report_log_ends_request report_of(int32_t id, const char *log)
{
    int32_t epochs[64];
    for (size_t i = 0; log[i]; i++) {
        epochs[i] = log[i] - '0';
    }
    return fixture_log_end_report(id, epochs, strlen(log));
}

static void report(int32_t id, const char *log)
{
    const struct kl_report_log_ends_request request = report_of(id, log);
    ck_assert_error(fixture_send_report(&request), NONE);
}

static void crash_all(const char *configs)
{
    fixture_create_on(IDS(1, 2, 3), configs);
    for (int32_t id = 1; id <= 3; id++) {
        fixture_restart(id, false);
    }
}

static void lose_disk(int32_t id, const char *others)
{
    fixture_advance_clock(3000, others);
    fixture_replace_disks(id);
    fixture_restart(id, false);
}

START_TEST(the_longest_log_leads_whichever_replica_lost_its_end)
{
    crash_all("min.insync.replicas=2");
    ck_assert_str_eq(fixture_state(), "leader=-1 last=2,3");
    report(1, "00");
    report(2, _i ? "0" : "0000");
    ck_assert_str_eq(fixture_state(), "leader=-1 last=2,3");
    report(3, _i ? "0000" : "0");
    ck_assert_str_eq(fixture_state(), _i ? "leader=3 isr=3 last=2" : "leader=2 isr=2 last=3");
    ck_assert_error(fixture_set_isr(IDS(2, 3)), NONE);
    ck_assert_uint_eq(fixture_partition()->last_known_elr.count, 0);
}
END_TEST

START_TEST(equal_logs_give_the_lead_to_the_first_replica)
{
    crash_all("min.insync.replicas=2");
    report(3, "0011");
    report(2, "0011");
    report(1, "0011");
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1 last=2,3");
}
END_TEST

START_TEST(a_required_replica_is_waited_for_until_an_unclean_election_is_requested)
{
    crash_all("min.insync.replicas=2");
    report(1, "00");
    report(2, "000");
    fixture_advance_clock(600000, "124");
    report(1, "00");
    report(2, "000");
    ck_assert_str_eq(fixture_state(), "leader=-1 last=2,3");
    ck_assert_error(fixture_elect_leader(true), NONE);
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2 recovering");
}
END_TEST

START_TEST(a_replica_that_is_not_required_is_waited_for_until_a_timeout)
{
    crash_all("min.insync.replicas=2");
    fixture_fence(1);
    report(2, "00");
    fixture_advance_clock(20000, "234");
    report(3, "000");
    fixture_advance_clock(9999, "234");
    report(2, "00");
    ck_assert_int_eq(fixture_partition()->leader, KL_NO_LEADER);
    fixture_advance_clock(1, "234");
    report(2, "00");
    ck_assert_str_eq(fixture_state(), "leader=3 isr=3 last=2");
}
END_TEST

START_TEST(a_replica_outside_the_last_isr_leads_only_if_it_continues_the_longest_log)
{
    static const struct {
        const char *last_in_isr;
        const char *other;
        int32_t leader;
    } cases[] = {
        { "00", "0000", 1 },
        { "00", "0012", 1 },
        { "", "0", 1 },
        { "000", "00111", 3 },
        { "0022", "00111", 3 },
        { "0022", "00000", 3 },
        { "00", "00:;<=>?@ABCDEFGHIJK", 1 },
    };
    crash_all("min.insync.replicas=1");
    ck_assert_str_eq(fixture_state(), "leader=-1 last=3");
    report(3, cases[_i].last_in_isr);
    report(2, "");
    report(1, cases[_i].other);
    ck_assert_int_eq(fixture_partition()->leader, cases[_i].leader);
}
END_TEST

START_TEST(a_report_is_void_after_a_restart_or_a_failover)
{
    crash_all("min.insync.replicas=2");
    const struct kl_report_log_ends_request early = report_of(2, "0000");
    report(1, "0");
    report(2, "0000");
    if (_i == 0) {
        fixture_restart(2, false);
        ck_assert_error(fixture_send_report(&early), STALE_BROKER_EPOCH);
    } else {
        fixture_lose_leadership();
        fixture_elect();
        report(1, "0");
    }
    report(3, "000");
    ck_assert_int_eq(fixture_partition()->leader, KL_NO_LEADER);
    report(2, "00");
    ck_assert_int_eq(fixture_partition()->leader, 3);
}
END_TEST

START_TEST(a_report_from_another_epoch_or_directory_does_not_count)
{
    crash_all("min.insync.replicas=2");
    report(1, "0");
    report(3, "00");
    const struct kl_report_log_ends_request wrong = report_of(2, "0000");
    if (_i == 0) {
        wrong.partitions.items[0].leader_epoch--;
    } else {
        wrong.partitions.items[0].directory = kl_uuid_random();
    }
    ck_assert_error(fixture_send_report(&wrong), NONE);
    ck_assert_int_eq(fixture_partition()->leader, KL_NO_LEADER);
}
END_TEST

START_TEST(a_malformed_report_is_refused)
{
    crash_all("");
    const struct kl_report_log_ends_request request = report_of(3, "0011");
    struct kl_report_log_ends_request_partition *partition = request.partitions.items;
    partition->end_offset = 2;
    ck_assert_error(fixture_send_report(&request), INVALID_REQUEST);
    partition->end_offset = 4;
    partition->epoch_start_offsets.count = 1;
    ck_assert_error(fixture_send_report(&request), INVALID_REQUEST);
}
END_TEST

START_TEST(a_new_leader_that_crashes_alone_is_compared_again)
{
    crash_all("min.insync.replicas=2");
    report(1, "00");
    report(2, "0000");
    report(3, "0000");
    fixture_restart(2, false);
    report(1, "00");
    report(2, "0");
    ck_assert_str_eq(fixture_state(), "leader=-1 last=2,3");
    report(3, "0000");
    ck_assert_int_eq(fixture_partition()->leader, 3);
}
END_TEST

START_TEST(after_a_lost_disk_every_replica_must_report)
{
    crash_all("min.insync.replicas=2");
    lose_disk(3, "24");
    report(2, "000");
    report(3, "");
    fixture_advance_clock(60000, "234");
    report(2, "000");
    ck_assert_int_eq(fixture_partition()->leader, KL_NO_LEADER);
    fixture_restart(1, false);
    report(1, "00");
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2");
}
END_TEST

START_TEST(without_eligible_leader_replicas_every_replica_must_report)
{
    ck_assert_error(fixture_set_feature(ELR, 0, true), NONE);
    crash_all("min.insync.replicas=2");
    ck_assert_str_eq(fixture_state(), "leader=-1 isr=3 recovering");
    fixture_lose_leadership();
    fixture_elect();
    report(3, "0");
    report(1, "00");
    fixture_advance_clock(60000, "1234");
    report(1, "00");
    ck_assert_int_eq(fixture_partition()->leader, KL_NO_LEADER);
    report(2, "000");
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2");
}
END_TEST

START_TEST(a_log_that_lost_everything_since_its_start_offset_does_not_lead)
{
    ck_assert_error(fixture_set_feature(ELR, 0, true), NONE);
    crash_all("min.insync.replicas=2");
    struct kl_report_log_ends_request emptied = report_of(3, "");
    emptied.partitions.items[0].end_offset = 2;
    ck_assert_error(fixture_send_report(&emptied), NONE);
    report(1, "000");
    report(2, "0000");
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2");
}
END_TEST

START_TEST(a_cancelled_reassignment_cannot_drop_a_replica_that_must_be_compared)
{
    if (_i == 1) {
        ck_assert_error(fixture_set_feature(ELR, 0, true), NONE);
    }
    fixture_create_on(IDS(1, 2), "min.insync.replicas=2");
    ck_assert_error(fixture_reassign(IDS(1, 2, 3)), NONE);
    ck_assert_error(fixture_set_isr(IDS(1, 3)), NONE);
    fixture_restart(3, false);
    fixture_restart(1, false);
    ck_assert_error(fixture_reassign((struct kl_i32_array){ .is_null = true }),
                    INVALID_REPLICA_ASSIGNMENT);
    report(1, "0");
    report(2, "00");
    report(3, "0000");
    ck_assert_int_eq(fixture_partition()->leader, 3);
}
END_TEST

START_TEST(recovery_does_not_guess_the_log_end_of_a_broker_that_cannot_report)
{
    fixture.brokers[3].reports_log_ends = false;
    crash_all("min.insync.replicas=2");
    report(1, "00");
    report(2, "00");
    fixture_advance_clock(60000, "1234");
    report(2, "00");
    ck_assert_str_eq(fixture_state(), "leader=-1 last=2,3");
    fixture.brokers[3].reports_log_ends = true;
    fixture_restart(3, true);
    report(3, "000");
    ck_assert_str_eq(fixture_state(), "leader=3 isr=3 last=2");
}
END_TEST

START_TEST(a_broker_that_cannot_report_leads_if_acknowledgements_relied_on_it_alone)
{
    fixture.brokers[3].reports_log_ends = false;
    crash_all("min.insync.replicas=1");
    ck_assert_str_eq(fixture_state(), "leader=3 isr=3 recovering");
}
END_TEST

START_TEST(a_configured_unclean_election_takes_the_most_complete_replica)
{
    fixture_create_on(IDS(1, 2, 3, 4), "unclean.leader.election.enable=true");
    ck_assert_error(fixture_set_isr(IDS(1)), NONE);
    fixture_fence(1);
    report(2, "00000");
    report(3, "0011");
    ck_assert_int_eq(fixture_partition()->leader, KL_NO_LEADER);
    if (_i == 0) {
        report(4, "00111");
    } else {
        fixture_advance_clock(3000, "234");
        report(2, "00000");
    }
    ck_assert_str_eq(fixture_state(),
                     _i == 0 ? "leader=4 isr=4 recovering" : "leader=3 isr=3 recovering");
}
END_TEST

UNIT_CASE(unclean_recovery, tc)
{
    tcase_add_checked_fixture(tc, set_up, fixture_close);
    tcase_add_loop_test(tc, the_longest_log_leads_whichever_replica_lost_its_end, 0, 2);
    tcase_add_test(tc, equal_logs_give_the_lead_to_the_first_replica);
    tcase_add_test(tc, a_required_replica_is_waited_for_until_an_unclean_election_is_requested);
    tcase_add_test(tc, a_replica_that_is_not_required_is_waited_for_until_a_timeout);
    tcase_add_loop_test(
        tc, a_replica_outside_the_last_isr_leads_only_if_it_continues_the_longest_log, 0, 7);
    tcase_add_loop_test(tc, a_report_is_void_after_a_restart_or_a_failover, 0, 2);
    tcase_add_loop_test(tc, a_report_from_another_epoch_or_directory_does_not_count, 0, 2);
    tcase_add_test(tc, a_malformed_report_is_refused);
    tcase_add_test(tc, a_new_leader_that_crashes_alone_is_compared_again);
    tcase_add_test(tc, after_a_lost_disk_every_replica_must_report);
    tcase_add_test(tc, without_eligible_leader_replicas_every_replica_must_report);
    tcase_add_test(tc, a_log_that_lost_everything_since_its_start_offset_does_not_lead);
    tcase_add_loop_test(tc, a_cancelled_reassignment_cannot_drop_a_replica_that_must_be_compared, 0,
                        2);
    tcase_add_test(tc, recovery_does_not_guess_the_log_end_of_a_broker_that_cannot_report);
    tcase_add_test(tc, a_broker_that_cannot_report_leads_if_acknowledgements_relied_on_it_alone);
    tcase_add_loop_test(tc, a_configured_unclean_election_takes_the_most_complete_replica, 0, 2);
}
