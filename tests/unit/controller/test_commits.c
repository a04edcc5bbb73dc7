/* When the controller answers, and what it keeps when it loses the lead. */
#include "fixture.h"
#include "klamm/protocol/messages/allocate_producer_ids.h"
#include "klamm/protocol/messages/list_partition_reassignments.h"

static void set_up(void)
{
    rig_open_cluster("", "aaa");
}

static struct rig_call *submit_topic(const char *name)
{
    struct kl_create_topics_request_topic topic = rig_topic(name, 1, 1, "");
    return rig_submit(&kl_decide_create_topics,
                      &(struct kl_create_topics_request){ .topics = { &topic, 1 } });
}

static int16_t error_of(const struct rig_call *creation)
{
    ck_assert_ptr_nonnull(creation->response);
    return ((const struct kl_create_topics_response *)creation->response)
        ->topics.items[0]
        .error_code;
}

START_TEST(a_new_cluster_is_bootstrapped_once)
{
    ck_assert_int_eq(rig_committed()->metadata_version, 29);
    ck_assert_int_eq(kl_image_feature_level(rig_committed(), KL_FEATURE_ELR), 1);
    ck_assert_int_eq(kl_image_feature_level(rig_committed(), KL_FEATURE_KLAMM), 0);
    ck_assert_text(kl_config_image_get(kl_image_broker_config(rig_committed(), -1),
                                       KL_STR("min.insync.replicas")),
                   "1");
    ck_assert_ptr_nonnull(kl_image_scram(rig_committed(), KL_STR("first"), 1));
    rig_depose();
    rig_elect();
    ck_assert_uint_eq(rig.uncommitted.count, 0);
}
END_TEST

START_TEST(an_idle_cluster_writes_nothing_and_sets_off_no_timer)
{
    rig_create_on(IDS(1, 2, 3), "");
    const int64_t end_offset = rig.end_offset;
    rig_pass(600000, "123");
    ck_assert_int_eq(rig.end_offset, end_offset);
    ck_assert_int_gt(rig.wake_at_ms, rig.now_ms);
    ck_assert(!rig.was_overdue[1]);
}
END_TEST

START_TEST(replies_wait_for_the_proposals_that_they_rest_on)
{
    const struct rig_call *first = submit_topic("a");
    const struct rig_call *again = submit_topic("a");
    const struct rig_call *second = submit_topic("b");
    const struct rig_call *read = rig_submit(&kl_decide_list_partition_reassignments,
                                             &kl_list_partition_reassignments_request_defaults);
    kl_controller_core_run(rig.core);
    ck_assert(!first->response && !again->response && !second->response && !read->response);

    rig_commit_some(1);
    ck_assert_error(error_of(first), NONE);
    ck_assert_error(error_of(again), TOPIC_ALREADY_EXISTS);
    ck_assert(!second->response && !read->response);
    rig_commit_some(1);
    ck_assert(second->response && read->response);
}
END_TEST

START_TEST(losing_the_lead_refuses_what_waits_and_forgets_what_was_not_committed)
{
    const struct rig_call *kept = submit_topic("kept");
    const struct rig_call *lost = submit_topic("lost");
    const struct rig_call *again = submit_topic("lost");
    rig_commit_some(1);
    rig_depose();
    ck_assert_error(error_of(kept), NONE);
    ck_assert_error(error_of(lost), NOT_CONTROLLER);
    ck_assert_error(error_of(again), NOT_CONTROLLER);
    ck_assert_error(rig_beat(1)->error_code, NOT_CONTROLLER);
    ck_assert_int_eq(rig.wake_at_ms, INT64_MAX);

    rig_elect();
    ck_assert_error(rig_create(rig_topic("kept", 1, 1, ""))->error_code, TOPIC_ALREADY_EXISTS);
    ck_assert_error(rig_create(rig_topic("lost", 1, 1, ""))->error_code, NONE);
}
END_TEST

START_TEST(producer_ids_are_never_granted_twice)
{
    struct kl_allocate_producer_ids_request request = { 1, rig.brokers[1].epoch };
    const struct rig_call *first = rig_submit(&kl_decide_allocate_producer_ids, &request);
    const struct kl_allocate_producer_ids_response *reply =
        rig_ask(&kl_decide_allocate_producer_ids, &request);
    ck_assert_int_eq(
        ((struct kl_allocate_producer_ids_response *)first->response)->producer_id_start, 0);
    ck_assert_int_eq(reply->producer_id_start, 1000);
    ck_assert_int_eq(reply->producer_id_len, 1000);
    rig_depose();
    rig_elect();
    reply = rig_ask(&kl_decide_allocate_producer_ids, &request);
    ck_assert_int_eq(reply->producer_id_start, 2000);
    request.broker_epoch--;
    reply = rig_ask(&kl_decide_allocate_producer_ids, &request);
    ck_assert_error(reply->error_code, STALE_BROKER_EPOCH);
}
END_TEST

static struct kl_api_error emit_filler(struct kl_operation *op, const void *request, void *response)
{
    (void)request;
    (void)response;
    const struct kl_str value = kl_arena_format(op->arena, "%30000d", 0);
    for (int i = 0; i < 400; i++) {
        kl_operation_emit(op, &kl_config_record_schema,
                          &(struct kl_config_record){ 99, KL_STR("r"),
                                                      kl_arena_format(op->arena, "%d", i), value });
    }
    return KL_SUCCESS;
}

static struct kl_api_error emit_misfit(struct kl_operation *op, const void *request, void *response)
{
    (void)request;
    (void)response;
    kl_operation_emit(op, &kl_topic_record_schema,
                      &(struct kl_topic_record){ KL_STR("half"), kl_uuid_random() });
    kl_operation_emit(op, &kl_remove_topic_record_schema,
                      &(struct kl_remove_topic_record){ kl_uuid_random() });
    return KL_SUCCESS;
}

START_TEST(only_a_divisible_decision_may_outgrow_a_batch)
{
    struct kl_decision decision = kl_decide_broker_heartbeat;
    decision.decide = emit_filler;
    decision.is_divisible = false;
    const struct kl_broker_heartbeat_response *reply =
        rig_ask(&decision, &kl_broker_heartbeat_request_defaults);
    ck_assert_error(reply->error_code, POLICY_VIOLATION);
    ck_assert_ptr_null(kl_image_config(rig_live(), 99, KL_STR("r")));

    decision.is_divisible = true;
    const struct rig_call *call = rig_submit(&decision, &kl_broker_heartbeat_request_defaults);
    ck_assert_uint_eq(rig.uncommitted.count, 2);
    rig_commit_some(1);
    ck_assert_ptr_null(call->response);
    rig_commit_some(1);
    ck_assert_ptr_nonnull(call->response);
    ck_assert_uint_eq(kl_image_config(rig_committed(), 99, KL_STR("r"))->entries.count, 400);
}
END_TEST

START_TEST(a_decision_with_a_record_that_does_not_fit_leaves_no_trace)
{
    struct kl_decision decision = kl_decide_broker_heartbeat;
    decision.decide = emit_misfit;
    const int64_t end_offset = rig.end_offset;
    const struct kl_broker_heartbeat_response *reply =
        rig_ask(&decision, &kl_broker_heartbeat_request_defaults);
    ck_assert_error(reply->error_code, UNKNOWN_SERVER_ERROR);
    ck_assert_int_eq(rig.end_offset, end_offset);
    ck_assert_uint_eq(rig_live()->topics.count, 0);
}
END_TEST

START_TEST(a_new_controller_finishes_a_fencing_that_was_cut_short)
{
    rig_create_on(IDS(1, 2, 3), "");
    struct kl_broker_heartbeat_request request = rig_heartbeat(1);
    request.want_fence = true;
    rig_submit(&kl_decide_broker_heartbeat, &request);
    rig.uncommitted.items[0].sizes.count = 1;
    rig_commit_some(1);
    rig_depose();
    ck_assert(kl_image_broker(rig_committed(), 1)->fenced);
    ck_assert_str_eq(rig_state(), "leader=1 isr=1,2,3");

    rig_elect();
    rig_commit();
    ck_assert_str_eq(rig_state(), "leader=2 isr=2,3");
}
END_TEST

UNIT_CASE(commits, tc)
{
    tcase_add_checked_fixture(tc, set_up, rig_close);
    tcase_add_test(tc, a_new_cluster_is_bootstrapped_once);
    tcase_add_test(tc, an_idle_cluster_writes_nothing_and_sets_off_no_timer);
    tcase_add_test(tc, replies_wait_for_the_proposals_that_they_rest_on);
    tcase_add_test(tc, losing_the_lead_refuses_what_waits_and_forgets_what_was_not_committed);
    tcase_add_test(tc, producer_ids_are_never_granted_twice);
    tcase_add_test(tc, only_a_divisible_decision_may_outgrow_a_batch);
    tcase_add_test(tc, a_decision_with_a_record_that_does_not_fit_leaves_no_trace);
    tcase_add_test(tc, a_new_controller_finishes_a_fencing_that_was_cut_short);
}
