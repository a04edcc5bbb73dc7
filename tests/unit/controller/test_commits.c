/* Tests when the controller sends responses, and which state survives a loss of leadership. */
#include "fixture.h"
#include "klamm/protocol/messages/allocate_producer_ids.h"
#include "klamm/protocol/messages/list_partition_reassignments.h"

static void set_up(void)
{
    fixture_open_cluster("", "aaa");
}

static struct fixture_call *submit_topic(const char *name)
{
    struct kl_create_topics_request_topic topic = fixture_topic(name, 1, 1, "");
    return fixture_submit(&kl_decide_create_topics,
                          &(struct kl_create_topics_request){ .topics = { &topic, 1 } });
}

static int16_t error_of(const struct fixture_call *creation)
{
    ck_assert_ptr_nonnull(creation->response);
    return ((const struct kl_create_topics_response *)creation->response)
        ->topics.items[0]
        .error_code;
}

START_TEST(a_new_cluster_is_bootstrapped_once)
{
    ck_assert_int_eq(fixture_committed_image()->metadata_version, 29);
    ck_assert_int_eq(kl_image_feature_level(fixture_committed_image(), KL_FEATURE_ELR), 1);
    ck_assert_int_eq(kl_image_feature_level(fixture_committed_image(), KL_FEATURE_KLAMM), 0);
    ck_assert_text(kl_config_image_get(kl_image_broker_config(fixture_committed_image(), -1),
                                       KL_STR("min.insync.replicas")),
                   "1");
    ck_assert_ptr_nonnull(kl_image_scram(fixture_committed_image(), KL_STR("first"), 1));
    fixture_lose_leadership();
    fixture_elect();
    ck_assert_uint_eq(fixture.uncommitted.count, 0);
}
END_TEST

START_TEST(an_idle_cluster_writes_no_records_and_fires_no_timer)
{
    fixture_create_on(IDS(1, 2, 3), "");
    const int64_t end_offset = fixture.end_offset;
    fixture_advance_clock(600000, "123");
    ck_assert_int_eq(fixture.end_offset, end_offset);
    ck_assert_int_gt(fixture.wake_at_ms, fixture.now_ms);
    ck_assert(!fixture.was_overdue[1]);
}
END_TEST

START_TEST(responses_wait_for_earlier_records_to_commit)
{
    const struct fixture_call *first = submit_topic("a");
    const struct fixture_call *again = submit_topic("a");
    const struct fixture_call *second = submit_topic("b");
    const struct fixture_call *read = fixture_submit(
        &kl_decide_list_partition_reassignments, &kl_list_partition_reassignments_request_defaults);
    kl_controller_core_run(fixture.core);
    ck_assert(!first->response && !again->response && !second->response && !read->response);

    fixture_commit_some(1);
    ck_assert_error(error_of(first), NONE);
    ck_assert_error(error_of(again), TOPIC_ALREADY_EXISTS);
    ck_assert(!second->response && !read->response);
    fixture_commit_some(1);
    ck_assert(second->response && read->response);
}
END_TEST

START_TEST(losing_leadership_fails_pending_calls_and_drops_uncommitted_state)
{
    const struct fixture_call *kept = submit_topic("kept");
    const struct fixture_call *lost = submit_topic("lost");
    const struct fixture_call *again = submit_topic("lost");
    fixture_commit_some(1);
    fixture_lose_leadership();
    ck_assert_error(error_of(kept), NONE);
    ck_assert_error(error_of(lost), NOT_CONTROLLER);
    ck_assert_error(error_of(again), NOT_CONTROLLER);
    ck_assert_error(fixture_send_heartbeat(1)->error_code, NOT_CONTROLLER);
    ck_assert_int_eq(fixture.wake_at_ms, INT64_MAX);

    fixture_elect();
    ck_assert_error(fixture_create(fixture_topic("kept", 1, 1, ""))->error_code,
                    TOPIC_ALREADY_EXISTS);
    ck_assert_error(fixture_create(fixture_topic("lost", 1, 1, ""))->error_code, NONE);
}
END_TEST

START_TEST(producer_ids_are_never_granted_twice)
{
    struct kl_allocate_producer_ids_request request = { 1, fixture.brokers[1].epoch };
    const struct fixture_call *first = fixture_submit(&kl_decide_allocate_producer_ids, &request);
    const struct kl_allocate_producer_ids_response *reply =
        fixture_submit_and_commit(&kl_decide_allocate_producer_ids, &request);
    ck_assert_int_eq(
        ((struct kl_allocate_producer_ids_response *)first->response)->producer_id_start, 0);
    ck_assert_int_eq(reply->producer_id_start, 1000);
    ck_assert_int_eq(reply->producer_id_len, 1000);
    fixture_lose_leadership();
    fixture_elect();
    reply = fixture_submit_and_commit(&kl_decide_allocate_producer_ids, &request);
    ck_assert_int_eq(reply->producer_id_start, 2000);
    request.broker_epoch--;
    reply = fixture_submit_and_commit(&kl_decide_allocate_producer_ids, &request);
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

static struct kl_api_error emit_invalid_record(struct kl_operation *op, const void *request,
                                               void *response)
{
    (void)request;
    (void)response;
    kl_operation_emit(op, &kl_topic_record_schema,
                      &(struct kl_topic_record){ KL_STR("half"), kl_uuid_random() });
    kl_operation_emit(op, &kl_remove_topic_record_schema,
                      &(struct kl_remove_topic_record){ kl_uuid_random() });
    return KL_SUCCESS;
}

START_TEST(only_a_decision_that_may_span_batches_can_exceed_one)
{
    struct kl_decision decision = kl_decide_broker_heartbeat;
    decision.decide = emit_filler;
    decision.may_span_batches = false;
    const struct kl_broker_heartbeat_response *reply =
        fixture_submit_and_commit(&decision, &kl_broker_heartbeat_request_defaults);
    ck_assert_error(reply->error_code, POLICY_VIOLATION);
    ck_assert_ptr_null(kl_image_config(fixture_live_image(), 99, KL_STR("r")));

    decision.may_span_batches = true;
    const struct fixture_call *call =
        fixture_submit(&decision, &kl_broker_heartbeat_request_defaults);
    ck_assert_uint_eq(fixture.uncommitted.count, 2);
    fixture_commit_some(1);
    ck_assert_ptr_null(call->response);
    fixture_commit_some(1);
    ck_assert_ptr_nonnull(call->response);
    ck_assert_uint_eq(kl_image_config(fixture_committed_image(), 99, KL_STR("r"))->entries.count,
                      400);
}
END_TEST

START_TEST(a_decision_with_an_invalid_record_changes_nothing)
{
    struct kl_decision decision = kl_decide_broker_heartbeat;
    decision.decide = emit_invalid_record;
    const int64_t end_offset = fixture.end_offset;
    const struct kl_broker_heartbeat_response *reply =
        fixture_submit_and_commit(&decision, &kl_broker_heartbeat_request_defaults);
    ck_assert_error(reply->error_code, UNKNOWN_SERVER_ERROR);
    ck_assert_int_eq(fixture.end_offset, end_offset);
    ck_assert_uint_eq(fixture_live_image()->topics.count, 0);
}
END_TEST

START_TEST(a_new_controller_finishes_a_partly_committed_fencing)
{
    fixture_create_on(IDS(1, 2, 3), "");
    struct kl_broker_heartbeat_request request = fixture_heartbeat_request(1);
    request.want_fence = true;
    fixture_submit(&kl_decide_broker_heartbeat, &request);
    fixture.uncommitted.items[0].sizes.count = 1;
    fixture_commit_some(1);
    fixture_lose_leadership();
    ck_assert(kl_image_broker(fixture_committed_image(), 1)->fenced);
    ck_assert_str_eq(fixture_state(), "leader=1 isr=1,2,3");

    fixture_elect();
    fixture_commit();
    ck_assert_str_eq(fixture_state(), "leader=2 isr=2,3");
}
END_TEST

UNIT_CASE(commits, tc)
{
    tcase_add_checked_fixture(tc, set_up, fixture_close);
    tcase_add_test(tc, a_new_cluster_is_bootstrapped_once);
    tcase_add_test(tc, an_idle_cluster_writes_no_records_and_fires_no_timer);
    tcase_add_test(tc, responses_wait_for_earlier_records_to_commit);
    tcase_add_test(tc, losing_leadership_fails_pending_calls_and_drops_uncommitted_state);
    tcase_add_test(tc, producer_ids_are_never_granted_twice);
    tcase_add_test(tc, only_a_decision_that_may_span_batches_can_exceed_one);
    tcase_add_test(tc, a_decision_with_an_invalid_record_changes_nothing);
    tcase_add_test(tc, a_new_controller_finishes_a_partly_committed_fencing);
}
