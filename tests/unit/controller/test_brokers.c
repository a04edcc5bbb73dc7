/* Registration, sessions, controlled shutdown and directories. */
#include "fixture.h"
#include "klamm/protocol/messages/assign_replicas_to_dirs.h"
#include "klamm/protocol/messages/unregister_broker.h"

static void set_up(void)
{
    rig_open_cluster("", "aaa");
    rig_create_on(IDS(1, 2, 3), "");
}

static bool is_fenced(int32_t id)
{
    return kl_image_broker(rig_live(), id)->fenced;
}

static const struct kl_broker_registration_response *
send_registration(struct kl_broker_registration_request request)
{
    return rig_ask(&kl_decide_broker_registration, &request);
}

static const struct kl_broker_heartbeat_response *
send_heartbeat(struct kl_broker_heartbeat_request request)
{
    return rig_ask(&kl_decide_broker_heartbeat, &request);
}

START_TEST(a_broker_is_unfenced_only_once_it_has_seen_its_registration)
{
    ck_assert_error(rig_register(4, false), NONE);
    ck_assert_int_eq(rig.brokers[4].epoch, rig.committed_offset - 1);
    struct kl_broker_heartbeat_request request = rig_heartbeat(4);
    request.current_metadata_offset--;
    ck_assert(!send_heartbeat(request)->is_caught_up && is_fenced(4));
    request.current_metadata_offset++;
    request.want_fence = true;
    ck_assert(send_heartbeat(request)->is_caught_up && is_fenced(4));
    ck_assert(!rig_beat(4)->is_fenced && !is_fenced(4));
    request.broker_epoch--;
    ck_assert_error(send_heartbeat(request)->error_code, STALE_BROKER_EPOCH);
}
END_TEST

START_TEST(a_registration_that_does_not_fit_the_cluster_is_refused)
{
    struct kl_broker_registration_request request = rig_registration(4, false);
    request.cluster_id = KL_STR("another");
    ck_assert_error(send_registration(request)->error_code, INCONSISTENT_CLUSTER_ID);

    request = rig_registration(4, false);
    request.features.items[0].max_supported_version = 28;
    ck_assert_error(send_registration(request)->error_code, UNSUPPORTED_VERSION);
    request = rig_registration(4, false);
    request.features.count = 1;
    ck_assert_error(send_registration(request)->error_code, UNSUPPORTED_VERSION);
    request.features.count = 0;
    ck_assert_error(send_registration(request)->error_code, INVALID_REGISTRATION);

    const struct kl_uuid id = kl_uuid_random();
    struct kl_uuid bad[][2] = { { id, id },
                                { id, KL_DIRECTORY_LOST },
                                { id, rig.brokers[1].directories[0] } };
    request = rig_registration(4, false);
    for (size_t i = 0; i < KL_COUNT_OF(bad); i++) {
        request.log_dirs = (struct kl_uuid_array){ bad[i], 2 };
        ck_assert_error(send_registration(request)->error_code, INVALID_REGISTRATION);
    }
    request.log_dirs.count = 0;
    ck_assert_error(send_registration(request)->error_code, INVALID_REGISTRATION);
    ck_assert_ptr_null(kl_image_broker(rig_live(), 4));
}
END_TEST

START_TEST(only_proof_that_the_old_process_ended_may_cut_a_session_short)
{
    const int64_t old_epoch = rig.brokers[1].epoch;
    ck_assert_error(rig_register(1, false), NONE);
    ck_assert_int_gt(rig.brokers[1].epoch, old_epoch);
    ck_assert_str_eq(rig_state(), "leader=2 isr=2,3");

    struct kl_broker_registration_request copy = rig_registration(3, false);
    copy.incarnation_id = kl_uuid_random();
    ck_assert_error(send_registration(copy)->error_code, DUPLICATE_BROKER_REGISTRATION);
    copy.previous_broker_epoch = rig.brokers[3].epoch - 1;
    ck_assert_error(send_registration(copy)->error_code, DUPLICATE_BROKER_REGISTRATION);
    copy.previous_broker_epoch = rig.brokers[3].epoch;
    ck_assert_error(send_registration(copy)->error_code, NONE);

    rig_replace_disks(2);
    ck_assert_error(rig_register(2, false), DUPLICATE_BROKER_REGISTRATION);
    rig_pass(3000, "13");
    ck_assert_error(rig_register(2, false), NONE);
}
END_TEST

START_TEST(registering_again_from_the_same_process_keeps_its_place)
{
    struct kl_broker_registration_request request = rig_registration(1, false);
    request.incarnation_id = kl_image_broker(rig_live(), 1)->incarnation_id;
    kl_broker_registration_request_listener_push(&rig.arena, &request.listeners)->name =
        KL_STR("NEW");
    ck_assert_int_eq(send_registration(request)->broker_epoch, rig.brokers[1].epoch);
    ck_assert_ptr_nonnull(kl_node_image_endpoint(kl_image_broker(rig_live(), 1), KL_STR("NEW")));
    ck_assert_str_eq(rig_state(), "leader=1 isr=1,2,3");
}
END_TEST

START_TEST(a_silent_broker_is_fenced_after_three_seconds_and_a_java_one_after_nine)
{
    rig.brokers[2].is_java = true;
    rig_restart(2, true);
    rig_pass(2999, "3");
    ck_assert(!is_fenced(1));
    rig_pass(1, "3");
    ck_assert(is_fenced(1));
    ck_assert_str_eq(rig_state(), "leader=3 isr=3");
    rig_pass(5999, "3");
    ck_assert(!is_fenced(2));
    rig_pass(1, "3");
    ck_assert(is_fenced(2) && !is_fenced(3));
    ck_assert(!rig_beat(1)->is_fenced);
}
END_TEST

START_TEST(a_session_timeout_that_was_set_applies_to_java_brokers_too)
{
    rig_close();
    rig_open("broker.session.timeout.ms=5000");
    rig.brokers[1].is_java = true;
    rig_restart(1, false);
    rig_pass(4999, "");
    ck_assert(!is_fenced(1));
    rig_pass(1, "");
    ck_assert(is_fenced(1));
}
END_TEST

START_TEST(a_refusing_listener_fences_a_broker_only_while_its_heartbeat_is_overdue)
{
    const int64_t epoch = rig.brokers[1].epoch;
    rig_pass(749, "23");
    kl_controller_core_on_refused(rig.core, 1, epoch);
    ck_assert(!rig.was_overdue[1] && !is_fenced(1));

    rig_pass(1, "23");
    ck_assert(rig.was_overdue[1] && !rig.was_overdue[2]);
    kl_controller_core_on_refused(rig.core, 1, epoch - 1);
    ck_assert(!is_fenced(1));
    kl_controller_core_on_refused(rig.core, 1, epoch);
    rig_commit();
    ck_assert_str_eq(rig_state(), "leader=2 isr=2,3");
}
END_TEST

START_TEST(a_new_controller_suspects_every_broker_that_it_has_not_heard)
{
    rig_depose();
    rig.now_ms += 60000;
    rig_elect();
    rig_pass(750, "2");
    ck_assert(rig.was_overdue[1] && !rig.was_overdue[2] && rig.was_overdue[3] && !is_fenced(1));
    rig_pass(2250, "2");
    ck_assert_str_eq(rig_state(), "leader=2 isr=2");
}
END_TEST

START_TEST(the_silence_of_the_last_controller_counts_for_up_to_half_a_session)
{
    rig.brokers[1].silence_as_controller_ms = _i == 0 ? 1000 : 60000;
    rig_depose();
    rig_elect();
    rig_commit();
    ck_assert(rig.was_overdue[1] && !rig.was_overdue[2]);
    rig_pass(_i == 0 ? 1999 : 1499, "");
    ck_assert(!is_fenced(1));
    rig_pass(1, "");
    ck_assert_str_eq(rig_state(), "leader=2 isr=2,3");
}
END_TEST

START_TEST(time_in_which_the_controller_stalled_counts_against_nobody)
{
    rig.now_ms += _i == 0 ? 3001 : 60000;
    rig_commit();
    ck_assert(!is_fenced(1) && !is_fenced(2) && !is_fenced(3));
    rig_pass(2249, "12");
    ck_assert(!is_fenced(3));
    rig_pass(1, "12");
    ck_assert_str_eq(rig_state(), "leader=1 isr=1,2");
}
END_TEST

START_TEST(a_broker_is_not_fenced_while_its_reply_waits_for_a_slow_commit)
{
    struct kl_create_topics_request_topic topic = rig_topic("slow", 1, 1, "");
    rig_submit(&kl_decide_create_topics,
               &(struct kl_create_topics_request){ .topics = { &topic, 1 } });
    const struct kl_broker_heartbeat_request request = rig_heartbeat(1);
    rig_submit(&kl_decide_broker_heartbeat, &request);
    for (const int64_t end_ms = rig.now_ms + 10000; rig.now_ms < end_ms;) {
        rig.now_ms = rig.wake_at_ms;
        rig_commit_some(0);
    }
    ck_assert(!is_fenced(1) && !rig.was_overdue[1] && is_fenced(2));
    rig_commit();
    rig_pass(2999, "");
    ck_assert(!is_fenced(1));
    rig_pass(1, "");
    ck_assert(is_fenced(1));
}
END_TEST

START_TEST(a_shutdown_is_approved_once_the_others_know_the_new_leaders)
{
    struct kl_broker_heartbeat_request request = rig_heartbeat(1);
    request.want_shut_down = true;
    ck_assert(!send_heartbeat(request)->should_shut_down);
    ck_assert_str_eq(rig_state(), "leader=2 isr=2,3");
    ck_assert_error(rig_set_isr(IDS(1, 2, 3)), INELIGIBLE_REPLICA);
    if (_i == 1) {
        rig_depose();
        rig_elect();
    }
    rig_beat(2);
    ck_assert(!send_heartbeat(request)->should_shut_down && !is_fenced(1));
    rig_beat(3);
    ck_assert(send_heartbeat(request)->should_shut_down && is_fenced(1));
    ck_assert(send_heartbeat(request)->should_shut_down);
}
END_TEST

START_TEST(a_lone_broker_stops_at_once_and_leads_again_however_it_stopped)
{
    rig_close();
    rig_open_cluster("", "a");
    rig_create_on(IDS(1), "");
    struct kl_broker_heartbeat_request request = rig_heartbeat(1);
    request.want_shut_down = true;
    ck_assert(send_heartbeat(request)->should_shut_down);
    rig_restart(1, true);
    ck_assert_str_eq(rig_state(), "leader=1 isr=1");

    const int32_t epoch = rig_partition()->leader_epoch;
    rig_depose();
    rig_elect();
    rig_restart(1, false);
    ck_assert_str_eq(rig_state(), "leader=1 isr=1");
    ck_assert_int_gt(rig_partition()->leader_epoch, epoch);
}
END_TEST

START_TEST(an_unregistered_broker_loses_its_partitions_and_its_epoch)
{
    const struct kl_unregister_broker_request request = { 1 };
    const struct kl_unregister_broker_response *reply =
        rig_ask(&kl_decide_unregister_broker, &request);
    ck_assert_error(reply->error_code, NONE);
    ck_assert_str_eq(rig_state(), "leader=2 isr=2,3");
    ck_assert_error(rig_beat(1)->error_code, STALE_BROKER_EPOCH);
    reply = rig_ask(&kl_decide_unregister_broker, &request);
    ck_assert_error(reply->error_code, BROKER_ID_NOT_REGISTERED);
}
END_TEST

START_TEST(a_new_machine_under_an_unregistered_id_can_rejoin_its_partitions)
{
    rig_ask(&kl_decide_unregister_broker, &(struct kl_unregister_broker_request){ 1 });
    rig_replace_disks(1);
    rig_restart(1, false);
    ck_assert_error(rig_set_isr(IDS(1, 2, 3)), NONE);
}
END_TEST

static int16_t assign(int32_t broker_id, size_t directory_index)
{
    struct kl_assign_replicas_to_dirs_request_partition partition = { 0 };
    struct kl_assign_replicas_to_dirs_request_topic topic = {
        kl_image_topic(rig_live(), KL_STR("t"))->id, { &partition, 1 }
    };
    struct kl_assign_replicas_to_dirs_request_directory directory = {
        rig.brokers[broker_id].directories[directory_index], { &topic, 1 }
    };
    const struct kl_assign_replicas_to_dirs_request request = { broker_id,
                                                                rig.brokers[broker_id].epoch,
                                                                { &directory, 1 } };
    const struct kl_assign_replicas_to_dirs_response *reply =
        rig_ask(&kl_decide_assign_replicas_to_dirs, &request);
    return reply->directories.items[0].topics.items[0].partitions.items[0].error_code;
}

static void report_failed(int32_t broker_id, size_t first, size_t count)
{
    struct kl_broker_heartbeat_request request = rig_heartbeat(broker_id);
    request.offline_log_dirs =
        (struct kl_uuid_array){ rig.brokers[broker_id].directories + first, count };
    ck_assert_error(send_heartbeat(request)->error_code, NONE);
}

START_TEST(a_failed_directory_takes_only_its_own_replicas_offline)
{
    rig_close();
    rig_open_cluster("", "aaa");
    rig.brokers[1].directory_count = rig.brokers[2].directory_count = 2;
    rig_restart(1, true);
    rig_restart(2, true);
    rig_create_on(IDS(1, 2), "min.insync.replicas=2");
    ck_assert(kl_uuid_equal(rig_partition()->directories.items[0], KL_DIRECTORY_UNASSIGNED));
    ck_assert_error(assign(1, 0), NONE);
    ck_assert_error(assign(2, 0), NONE);
    ck_assert_error(assign(3, 0), NOT_LEADER_OR_FOLLOWER);

    report_failed(2, 1, 1);
    ck_assert_str_eq(rig_state(), "leader=1 isr=1,2");
    report_failed(1, 0, 1);
    ck_assert_str_eq(rig_state(), "leader=2 isr=2 elr=1");
    struct kl_broker_registration_request again = rig_registration(1, false);
    again.incarnation_id = kl_image_broker(rig_live(), 1)->incarnation_id;
    ck_assert_error(send_registration(again)->error_code, NONE);
    ck_assert_error(rig_set_isr(IDS(2, 1)), INELIGIBLE_REPLICA);

    /* Recreated on the other disk, it is empty and must not be elected. */
    ck_assert_error(assign(1, 1), NONE);
    ck_assert_str_eq(rig_state(), "leader=2 isr=2");
    report_failed(2, 0, 2);
    ck_assert(is_fenced(2));
    ck_assert_str_eq(rig_state(), "leader=-1 elr=2");
}
END_TEST

UNIT_CASE(brokers, tc)
{
    tcase_add_checked_fixture(tc, set_up, rig_close);
    tcase_add_test(tc, a_broker_is_unfenced_only_once_it_has_seen_its_registration);
    tcase_add_test(tc, a_registration_that_does_not_fit_the_cluster_is_refused);
    tcase_add_test(tc, only_proof_that_the_old_process_ended_may_cut_a_session_short);
    tcase_add_test(tc, registering_again_from_the_same_process_keeps_its_place);
    tcase_add_test(tc, a_silent_broker_is_fenced_after_three_seconds_and_a_java_one_after_nine);
    tcase_add_test(tc, a_session_timeout_that_was_set_applies_to_java_brokers_too);
    tcase_add_test(tc, a_refusing_listener_fences_a_broker_only_while_its_heartbeat_is_overdue);
    tcase_add_test(tc, a_new_controller_suspects_every_broker_that_it_has_not_heard);
    tcase_add_loop_test(tc, the_silence_of_the_last_controller_counts_for_up_to_half_a_session, 0,
                        2);
    tcase_add_loop_test(tc, time_in_which_the_controller_stalled_counts_against_nobody, 0, 2);
    tcase_add_test(tc, a_broker_is_not_fenced_while_its_reply_waits_for_a_slow_commit);
    tcase_add_loop_test(tc, a_shutdown_is_approved_once_the_others_know_the_new_leaders, 0, 2);
    tcase_add_test(tc, a_lone_broker_stops_at_once_and_leads_again_however_it_stopped);
    tcase_add_test(tc, an_unregistered_broker_loses_its_partitions_and_its_epoch);
    tcase_add_test(tc, a_new_machine_under_an_unregistered_id_can_rejoin_its_partitions);
    tcase_add_test(tc, a_failed_directory_takes_only_its_own_replicas_offline);
}
