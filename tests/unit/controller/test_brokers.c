/* Tests broker registration, sessions, controlled shutdown and log directories. */
#include "fixture.h"
#include "klamm/protocol/messages/assign_replicas_to_dirs.h"
#include "klamm/protocol/messages/unregister_broker.h"

static void set_up(void)
{
    fixture_open_cluster("", "aaa");
    fixture_create_on(IDS(1, 2, 3), "");
}

static bool is_fenced(int32_t id)
{
    return kl_image_broker(fixture_live_image(), id)->fenced;
}

static const struct kl_broker_registration_response *
send_registration(struct kl_broker_registration_request request)
{
    return fixture_submit_and_commit(&kl_decide_broker_registration, &request);
}

static const struct kl_broker_heartbeat_response *
send_heartbeat(struct kl_broker_heartbeat_request request)
{
    return fixture_submit_and_commit(&kl_decide_broker_heartbeat, &request);
}

START_TEST(a_broker_is_unfenced_only_once_it_has_seen_its_registration)
{
    ck_assert_error(fixture_register(4, false), NONE);
    ck_assert_int_eq(fixture.brokers[4].epoch, fixture.committed_offset - 1);
    struct kl_broker_heartbeat_request request = fixture_heartbeat_request(4);
    request.current_metadata_offset--;
    ck_assert(!send_heartbeat(request)->is_caught_up && is_fenced(4));
    request.current_metadata_offset++;
    request.want_fence = true;
    ck_assert(send_heartbeat(request)->is_caught_up && is_fenced(4));
    ck_assert(!fixture_send_heartbeat(4)->is_fenced && !is_fenced(4));
    request.broker_epoch--;
    ck_assert_error(send_heartbeat(request)->error_code, STALE_BROKER_EPOCH);
}
END_TEST

START_TEST(a_registration_that_does_not_fit_the_cluster_is_refused)
{
    struct kl_broker_registration_request request = fixture_registration(4, false);
    request.cluster_id = KL_STR("another");
    ck_assert_error(send_registration(request)->error_code, INCONSISTENT_CLUSTER_ID);

    request = fixture_registration(4, false);
    request.features.items[0].max_supported_version = 28;
    ck_assert_error(send_registration(request)->error_code, UNSUPPORTED_VERSION);
    request = fixture_registration(4, false);
    request.features.count = 1;
    ck_assert_error(send_registration(request)->error_code, UNSUPPORTED_VERSION);
    request.features.count = 0;
    ck_assert_error(send_registration(request)->error_code, INVALID_REGISTRATION);

    const struct kl_uuid id = kl_uuid_random();
    struct kl_uuid bad[][2] = { { id, id },
                                { id, KL_DIRECTORY_LOST },
                                { id, fixture.brokers[1].directories[0] } };
    request = fixture_registration(4, false);
    for (size_t i = 0; i < KL_COUNT_OF(bad); i++) {
        request.log_dirs = (struct kl_uuid_array){ bad[i], 2 };
        ck_assert_error(send_registration(request)->error_code, INVALID_REGISTRATION);
    }
    request.log_dirs.count = 0;
    ck_assert_error(send_registration(request)->error_code, INVALID_REGISTRATION);
    ck_assert_ptr_null(kl_image_broker(fixture_live_image(), 4));
}
END_TEST

START_TEST(only_proof_that_the_old_process_ended_may_cut_a_session_short)
{
    const int64_t old_epoch = fixture.brokers[1].epoch;
    ck_assert_error(fixture_register(1, false), NONE);
    ck_assert_int_gt(fixture.brokers[1].epoch, old_epoch);
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2,3");

    struct kl_broker_registration_request copy = fixture_registration(3, false);
    copy.incarnation_id = kl_uuid_random();
    ck_assert_error(send_registration(copy)->error_code, DUPLICATE_BROKER_REGISTRATION);
    copy.previous_broker_epoch = fixture.brokers[3].epoch - 1;
    ck_assert_error(send_registration(copy)->error_code, DUPLICATE_BROKER_REGISTRATION);
    copy.previous_broker_epoch = fixture.brokers[3].epoch;
    ck_assert_error(send_registration(copy)->error_code, NONE);

    fixture_replace_disks(2);
    ck_assert_error(fixture_register(2, false), DUPLICATE_BROKER_REGISTRATION);
    fixture_advance_clock(3000, "13");
    ck_assert_error(fixture_register(2, false), NONE);
}
END_TEST

START_TEST(registering_again_from_the_same_process_keeps_its_epoch)
{
    struct kl_broker_registration_request request = fixture_registration(1, false);
    request.incarnation_id = kl_image_broker(fixture_live_image(), 1)->incarnation_id;
    kl_broker_registration_request_listener_push(&fixture.arena, &request.listeners)->name =
        KL_STR("NEW");
    ck_assert_int_eq(send_registration(request)->broker_epoch, fixture.brokers[1].epoch);
    ck_assert_ptr_nonnull(
        kl_node_image_endpoint(kl_image_broker(fixture_live_image(), 1), KL_STR("NEW")));
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2,3");
}
END_TEST

START_TEST(a_silent_broker_is_fenced_after_three_seconds_and_a_java_one_after_nine)
{
    fixture.brokers[2].is_java = true;
    fixture_restart(2, true);
    fixture_advance_clock(2999, "3");
    ck_assert(!is_fenced(1));
    fixture_advance_clock(1, "3");
    ck_assert(is_fenced(1));
    ck_assert_str_eq(fixture_state(), "leader=3 isr=3");
    fixture_advance_clock(5999, "3");
    ck_assert(!is_fenced(2));
    fixture_advance_clock(1, "3");
    ck_assert(is_fenced(2) && !is_fenced(3));
    ck_assert(!fixture_send_heartbeat(1)->is_fenced);
}
END_TEST

START_TEST(a_session_timeout_that_was_set_applies_to_java_brokers_too)
{
    fixture_close();
    fixture_open("broker.session.timeout.ms=5000");
    fixture.brokers[1].is_java = true;
    fixture_restart(1, false);
    fixture_advance_clock(4999, "");
    ck_assert(!is_fenced(1));
    fixture_advance_clock(1, "");
    ck_assert(is_fenced(1));
}
END_TEST

START_TEST(a_refusing_listener_fences_a_broker_only_while_its_heartbeat_is_overdue)
{
    const int64_t epoch = fixture.brokers[1].epoch;
    fixture_advance_clock(749, "23");
    kl_controller_core_on_connection_refused(fixture.core, 1, epoch);
    ck_assert(!fixture.was_overdue[1] && !is_fenced(1));

    fixture_advance_clock(1, "23");
    ck_assert(fixture.was_overdue[1] && !fixture.was_overdue[2]);
    kl_controller_core_on_connection_refused(fixture.core, 1, epoch - 1);
    ck_assert(!is_fenced(1));
    kl_controller_core_on_connection_refused(fixture.core, 1, epoch);
    fixture_commit();
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2,3");
}
END_TEST

START_TEST(a_new_controller_probes_every_broker_that_has_not_heartbeated)
{
    fixture_lose_leadership();
    fixture.now_ms += 60000;
    fixture_elect();
    fixture_advance_clock(750, "2");
    ck_assert(fixture.was_overdue[1] && !fixture.was_overdue[2] && fixture.was_overdue[3] &&
              !is_fenced(1));
    fixture_advance_clock(2250, "2");
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2");
}
END_TEST

START_TEST(the_silence_of_the_last_controller_counts_for_up_to_half_a_session)
{
    fixture.brokers[1].silence_as_controller_ms = _i == 0 ? 1000 : 60000;
    fixture_lose_leadership();
    fixture_elect();
    fixture_commit();
    ck_assert(fixture.was_overdue[1] && !fixture.was_overdue[2]);
    fixture_advance_clock(_i == 0 ? 1999 : 1499, "");
    ck_assert(!is_fenced(1));
    fixture_advance_clock(1, "");
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2,3");
}
END_TEST

START_TEST(a_controller_stall_does_not_count_toward_session_timeouts)
{
    fixture.now_ms += _i == 0 ? 3001 : 60000;
    fixture_commit();
    ck_assert(!is_fenced(1) && !is_fenced(2) && !is_fenced(3));
    fixture_advance_clock(2249, "12");
    ck_assert(!is_fenced(3));
    fixture_advance_clock(1, "12");
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2");
}
END_TEST

START_TEST(a_broker_is_not_fenced_while_its_reply_waits_for_a_slow_commit)
{
    struct kl_create_topics_request_topic topic = fixture_topic("slow", 1, 1, "");
    fixture_submit(&kl_decide_create_topics,
                   &(struct kl_create_topics_request){ .topics = { &topic, 1 } });
    const struct kl_broker_heartbeat_request request = fixture_heartbeat_request(1);
    fixture_submit(&kl_decide_broker_heartbeat, &request);
    for (const int64_t end_ms = fixture.now_ms + 10000; fixture.now_ms < end_ms;) {
        fixture.now_ms = fixture.wake_at_ms;
        fixture_commit_some(0);
    }
    ck_assert(!is_fenced(1) && !fixture.was_overdue[1] && is_fenced(2));
    fixture_commit();
    fixture_advance_clock(2999, "");
    ck_assert(!is_fenced(1));
    fixture_advance_clock(1, "");
    ck_assert(is_fenced(1));
}
END_TEST

START_TEST(a_shutdown_is_approved_once_the_others_know_the_new_leaders)
{
    struct kl_broker_heartbeat_request request = fixture_heartbeat_request(1);
    request.want_shut_down = true;
    ck_assert(!send_heartbeat(request)->should_shut_down);
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2,3");
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3)), INELIGIBLE_REPLICA);
    if (_i == 1) {
        fixture_lose_leadership();
        fixture_elect();
    }
    fixture_send_heartbeat(2);
    ck_assert(!send_heartbeat(request)->should_shut_down && !is_fenced(1));
    fixture_send_heartbeat(3);
    ck_assert(send_heartbeat(request)->should_shut_down && is_fenced(1));
    ck_assert(send_heartbeat(request)->should_shut_down);
}
END_TEST

START_TEST(a_lone_broker_stops_at_once_and_leads_again_however_it_stopped)
{
    fixture_close();
    fixture_open_cluster("", "a");
    fixture_create_on(IDS(1), "");
    struct kl_broker_heartbeat_request request = fixture_heartbeat_request(1);
    request.want_shut_down = true;
    ck_assert(send_heartbeat(request)->should_shut_down);
    fixture_restart(1, true);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1");

    const int32_t epoch = fixture_partition()->leader_epoch;
    fixture_lose_leadership();
    fixture_elect();
    fixture_restart(1, false);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1");
    ck_assert_int_gt(fixture_partition()->leader_epoch, epoch);
}
END_TEST

START_TEST(an_unregistered_broker_loses_its_partitions_and_its_epoch)
{
    const struct kl_unregister_broker_request request = { 1 };
    const struct kl_unregister_broker_response *reply =
        fixture_submit_and_commit(&kl_decide_unregister_broker, &request);
    ck_assert_error(reply->error_code, NONE);
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2,3");
    ck_assert_error(fixture_send_heartbeat(1)->error_code, STALE_BROKER_EPOCH);
    reply = fixture_submit_and_commit(&kl_decide_unregister_broker, &request);
    ck_assert_error(reply->error_code, BROKER_ID_NOT_REGISTERED);
}
END_TEST

START_TEST(a_new_machine_under_an_unregistered_id_can_rejoin_its_partitions)
{
    fixture_submit_and_commit(&kl_decide_unregister_broker,
                              &(struct kl_unregister_broker_request){ 1 });
    fixture_replace_disks(1);
    fixture_restart(1, false);
    ck_assert_error(fixture_set_isr(IDS(1, 2, 3)), NONE);
}
END_TEST

static int16_t assign(int32_t broker_id, size_t directory_index)
{
    struct kl_assign_replicas_to_dirs_request_partition partition = { 0 };
    struct kl_assign_replicas_to_dirs_request_topic topic = {
        kl_image_topic(fixture_live_image(), KL_STR("t"))->id, { &partition, 1 }
    };
    struct kl_assign_replicas_to_dirs_request_directory directory = {
        fixture.brokers[broker_id].directories[directory_index], { &topic, 1 }
    };
    const struct kl_assign_replicas_to_dirs_request request = { broker_id,
                                                                fixture.brokers[broker_id].epoch,
                                                                { &directory, 1 } };
    const struct kl_assign_replicas_to_dirs_response *reply =
        fixture_submit_and_commit(&kl_decide_assign_replicas_to_dirs, &request);
    return reply->directories.items[0].topics.items[0].partitions.items[0].error_code;
}

static void report_failed(int32_t broker_id, size_t first, size_t count)
{
    struct kl_broker_heartbeat_request request = fixture_heartbeat_request(broker_id);
    request.offline_log_dirs =
        (struct kl_uuid_array){ fixture.brokers[broker_id].directories + first, count };
    ck_assert_error(send_heartbeat(request)->error_code, NONE);
}

START_TEST(a_failed_directory_takes_only_its_own_replicas_offline)
{
    fixture_close();
    fixture_open_cluster("", "aaa");
    fixture.brokers[1].directory_count = fixture.brokers[2].directory_count = 2;
    fixture_restart(1, true);
    fixture_restart(2, true);
    fixture_create_on(IDS(1, 2), "min.insync.replicas=2");
    ck_assert(kl_uuid_equal(fixture_partition()->directories.items[0], KL_DIRECTORY_UNASSIGNED));
    ck_assert_error(assign(1, 0), NONE);
    ck_assert_error(assign(2, 0), NONE);
    ck_assert_error(assign(3, 0), NOT_LEADER_OR_FOLLOWER);

    report_failed(2, 1, 1);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2");
    report_failed(1, 0, 1);
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2 elr=1");
    struct kl_broker_registration_request again = fixture_registration(1, false);
    again.incarnation_id = kl_image_broker(fixture_live_image(), 1)->incarnation_id;
    ck_assert_error(send_registration(again)->error_code, NONE);
    ck_assert_error(fixture_set_isr(IDS(2, 1)), INELIGIBLE_REPLICA);

    /* The replica is recreated empty on the other disk, so it must not be elected. */
    ck_assert_error(assign(1, 1), NONE);
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2");
    report_failed(2, 0, 2);
    ck_assert(is_fenced(2));
    ck_assert_str_eq(fixture_state(), "leader=-1 elr=2");
}
END_TEST

UNIT_CASE(brokers, tc)
{
    tcase_add_checked_fixture(tc, set_up, fixture_close);
    tcase_add_test(tc, a_broker_is_unfenced_only_once_it_has_seen_its_registration);
    tcase_add_test(tc, a_registration_that_does_not_fit_the_cluster_is_refused);
    tcase_add_test(tc, only_proof_that_the_old_process_ended_may_cut_a_session_short);
    tcase_add_test(tc, registering_again_from_the_same_process_keeps_its_epoch);
    tcase_add_test(tc, a_silent_broker_is_fenced_after_three_seconds_and_a_java_one_after_nine);
    tcase_add_test(tc, a_session_timeout_that_was_set_applies_to_java_brokers_too);
    tcase_add_test(tc, a_refusing_listener_fences_a_broker_only_while_its_heartbeat_is_overdue);
    tcase_add_test(tc, a_new_controller_probes_every_broker_that_has_not_heartbeated);
    tcase_add_loop_test(tc, the_silence_of_the_last_controller_counts_for_up_to_half_a_session, 0,
                        2);
    tcase_add_loop_test(tc, a_controller_stall_does_not_count_toward_session_timeouts, 0, 2);
    tcase_add_test(tc, a_broker_is_not_fenced_while_its_reply_waits_for_a_slow_commit);
    tcase_add_loop_test(tc, a_shutdown_is_approved_once_the_others_know_the_new_leaders, 0, 2);
    tcase_add_test(tc, a_lone_broker_stops_at_once_and_leads_again_however_it_stopped);
    tcase_add_test(tc, an_unregistered_broker_loses_its_partitions_and_its_epoch);
    tcase_add_test(tc, a_new_machine_under_an_unregistered_id_can_rejoin_its_partitions);
    tcase_add_test(tc, a_failed_directory_takes_only_its_own_replicas_offline);
}
