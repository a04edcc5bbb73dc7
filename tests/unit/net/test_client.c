/* Tests the outgoing client against a minimal Kafka protocol server. */
#include <unistd.h>

#include "klamm/net/client.h"
#include "klamm/net/probe.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/protocol/messages/envelope.h"
#include "klamm/protocol/messages/heartbeat.h"
#include "klamm/security/access.h"
#include "rig.h"

#define MAX_REPLIES 64

static struct kl_loop *loop;
static struct kl_rcu_pointer *config;
static struct kl_client *client;
static struct kl_reply *replies[MAX_REPLIES];
static size_t reply_count;
static atomic_bool saw_this_node;

static void answer(struct kl_call *call, const struct kl_request_header *header, const void *body)
{
    struct kl_chain *chain = kl_call_begin_reply(call);
    const struct kl_api_schema *api = kl_api_schema_find(header->request_api_key);
    kl_encode_response_header(&chain->buf, api, header->request_api_version,
                              header->correlation_id);
    kl_encode(chain, &api->response, header->request_api_version, body);
    kl_call_reply(call);
}

/* Echoes an Envelope's data, unless the data names a fault to simulate. */
static void serve_envelope(struct kl_call *call, struct kl_request_header *header,
                           struct kl_decoder *decoder)
{
    struct kl_envelope_request request;
    ck_assert(kl_decode(decoder, &kl_envelope_schema.request, 0, &request));
    const struct kl_str order = kl_bytes_str(request.request_data);
    if (kl_str_is(order, "be silent")) {
        kl_call_skip_reply(call);
    } else if (kl_str_is(order, "hang up")) {
        kl_call_close(call, KL_CLOSE_FAILED, "it asked for that");
    } else {
        header->correlation_id += kl_str_is(order, "miscount");
        answer(call, header,
               &(struct kl_envelope_response){ .response_data = request.request_data });
    }
}

static void serve(struct kl_call *call)
{
    struct kl_decoder decoder = { .rest = { kl_call_frame(call), kl_call_frame_size(call) } };
    struct kl_request_header header;
    ck_assert(kl_decode_request_header(&decoder, &header));
    saw_this_node = kl_call_principal(call)->is_this_node;
    if (header.request_api_key == KL_API_API_VERSIONS) {
        struct kl_api_versions_response_api_key keys[] = { { KL_API_HEARTBEAT, 1, 2 },
                                                           { KL_API_ENVELOPE, 0, 0 } };
        struct kl_api_versions_response response = kl_api_versions_response_defaults;
        response.api_keys.items = keys;
        response.api_keys.count = KL_COUNT_OF(keys);
        answer(call, &header, &response);
    } else if (header.request_api_key == KL_API_HEARTBEAT) {
        answer(call, &header, &kl_heartbeat_response_defaults);
    } else {
        serve_envelope(call, &header, &decoder);
    }
}

static void open_client(const char *host, bool is_local)
{
    client = kl_client_new(&(struct kl_client_options){
        .loop = loop,
        .executors = rig.executors,
        .config = config,
        .host = host,
        .port = (uint16_t)kl_socket_server_port(rig.server, "MAIN"),
        .local = is_local ? rig.server : NULL,
        .client_id = "test",
        .max_response_bytes = 8 * KL_MIB,
    });
}

static void open_both(void)
{
    rig.handler = serve;
    rig_open("");
    loop = kl_loop_new("client");
    kl_loop_step(loop, 0);
    config = kl_config_rcu_new(rig_config(""));
}

static void close_both(void)
{
    if (client) {
        kl_client_close(client);
    }
    kl_executors_drain(rig.executors);
    kl_loop_free(loop);
    kl_rcu_free(config);
    for (size_t i = 0; i < reply_count; i++) {
        kl_reply_release(replies[i]);
    }
    rig_close();
}

static void on_reply(void *arg, struct kl_reply *reply)
{
    (void)arg;
    kl_reply_retain(reply);
    replies[reply_count++] = reply;
}

static struct kl_reply *await_reply(size_t index)
{
    for (int passes = 0; reply_count <= index; passes++) {
        ck_assert_int_lt(passes, RIG_TIMEOUT_MS);
        kl_loop_step(loop, 10);
    }
    return replies[index];
}

static void send_heartbeat(int16_t min, int16_t max)
{
    kl_client_send(client, &(struct kl_client_request){ &kl_heartbeat_schema,
                                                        { min, max },
                                                        &kl_heartbeat_request_defaults,
                                                        .timeout_ms = RIG_TIMEOUT_MS,
                                                        .on_reply = on_reply });
}

static void send_envelope(struct kl_str data, int64_t timeout_ms)
{
    struct kl_envelope_request request = kl_envelope_request_defaults;
    request.request_data = kl_str_bytes(data);
    struct kl_buf body = { 0 };
    kl_encode_buf(&body, &kl_envelope_schema.request, 0, &request);
    kl_client_send(
        client, &(struct kl_client_request){ &kl_envelope_schema, .raw_body = kl_buf_bytes(&body),
                                             .timeout_ms = timeout_ms, .on_reply = on_reply });
    kl_buf_fini(&body);
}

START_TEST(it_uses_the_highest_common_version_and_completes_in_order)
{
    open_client("localhost", false);
    send_heartbeat(0, 4);
    send_heartbeat(3, 4);
    send_envelope(KL_STR("echo"), RIG_TIMEOUT_MS);
    send_heartbeat(0, 1);
    ck_assert_uint_eq(kl_client_outstanding(client), 4);
    await_reply(3);
    ck_assert_int_eq(replies[0]->version, 2);
    ck_assert_int_eq(replies[1]->outcome, KL_REPLY_UNSUPPORTED);
    ck_assert_int_eq(replies[2]->outcome, KL_REPLY_OK);
    ck_assert_int_eq(replies[3]->outcome, KL_REPLY_OK);
    ck_assert_int_eq(replies[3]->version, 1);
    ck_assert(!saw_this_node);
}
END_TEST

START_TEST(pipelined_responses_of_any_size_arrive_intact)
{
    open_client("127.0.0.1", _i == 1);
    struct kl_rng rng = unit_rng();
    char *data = kl_alloc(4 * KL_MIB);
    kl_random_fill(data, 4 * KL_MIB);
    size_t sizes[40];
    for (size_t i = 0; i < KL_COUNT_OF(sizes); i++) {
        sizes[i] = kl_rng_below(&rng, 1U << kl_rng_below(&rng, 23));
        send_envelope((struct kl_str){ data, sizes[i] }, RIG_TIMEOUT_MS);
    }
    for (size_t i = 0; i < KL_COUNT_OF(sizes); i++) {
        const struct kl_envelope_response *response = await_reply(i)->body;
        ck_assert_int_eq(replies[i]->outcome, KL_REPLY_OK);
        ck_assert(
            kl_str_equal(kl_bytes_str(response->response_data), (struct kl_str){ data, sizes[i] }));
    }
    ck_assert(saw_this_node == (_i == 1));
    free(data);
}
END_TEST

static const struct {
    const char *order;
    int64_t timeout_ms;
    enum kl_reply_outcome outcome;
} failures[] = {
    { "be silent", 50, KL_REPLY_TIMEOUT },
    { "hang up", RIG_TIMEOUT_MS, KL_REPLY_DISCONNECTED },
    { "miscount", RIG_TIMEOUT_MS, KL_REPLY_MALFORMED },
};

START_TEST(a_failure_ends_all_that_is_outstanding_and_the_next_send_reconnects)
{
    open_client("127.0.0.1", false);
    send_heartbeat(0, 4);
    await_reply(0);
    send_envelope(kl_str_from(failures[_i].order), failures[_i].timeout_ms);
    send_envelope(KL_STR("be silent"), RIG_TIMEOUT_MS);
    ck_assert_int_eq(await_reply(1)->outcome, failures[_i].outcome);
    ck_assert_int_eq(await_reply(2)->outcome, failures[_i].outcome);
    ck_assert_ptr_nonnull(strstr(replies[1]->cause, "127.0.0.1:"));
    send_heartbeat(0, 4);
    ck_assert_int_eq(await_reply(3)->outcome, KL_REPLY_OK);
}
END_TEST

START_TEST(a_response_past_the_limit_is_refused)
{
    open_client("127.0.0.1", false);
    char *data = kl_calloc(8, KL_MIB);
    send_envelope((struct kl_str){ data, 8 * KL_MIB }, RIG_TIMEOUT_MS);
    free(data);
    ck_assert_int_eq(await_reply(0)->outcome, KL_REPLY_MALFORMED);
}
END_TEST

START_TEST(closing_at_any_stage_cancels_exactly_once)
{
    open_client("localhost", false);
    send_envelope(KL_STR("be silent"), RIG_TIMEOUT_MS);
    for (int i = 0; i < _i; i++) {
        kl_loop_step(loop, 5);
    }
    kl_client_close(client);
    client = NULL;
    ck_assert_uint_eq(reply_count, 0);
    ck_assert_int_eq(await_reply(0)->outcome, KL_REPLY_CANCELLED);
    kl_loop_step(loop, 5);
    ck_assert_uint_eq(reply_count, 1);
}
END_TEST

static void on_probed(void *arg, enum kl_probe_result result)
{
    *(int *)arg = result == KL_PROBE_REFUSED;
}

static bool probe_is_refused(void)
{
    int answer = -1;
    kl_probe_start(loop, rig.executors, "127.0.0.1",
                   (uint16_t)kl_socket_server_port(rig.server, "MAIN"), RIG_TIMEOUT_MS, on_probed,
                   &answer);
    while (answer < 0) {
        kl_loop_step(loop, 10);
    }
    return answer == 1;
}

START_TEST(a_refused_connection_is_reported_as_refused)
{
    open_client("127.0.0.1", false);
    ck_assert(!probe_is_refused());
    kl_socket_server_stop_accepting(rig.server);
    rig_settle();
    ck_assert(probe_is_refused());
    send_heartbeat(0, 4);
    ck_assert_int_eq(await_reply(0)->outcome, KL_REPLY_REFUSED);
}
END_TEST

UNIT_CASE(client, tc)
{
    tcase_add_checked_fixture(tc, open_both, close_both);
    tcase_add_test(tc, it_uses_the_highest_common_version_and_completes_in_order);
    tcase_add_loop_test(tc, pipelined_responses_of_any_size_arrive_intact, 0, 2);
    tcase_add_loop_test(tc, a_failure_ends_all_that_is_outstanding_and_the_next_send_reconnects, 0,
                        KL_COUNT_OF(failures));
    tcase_add_test(tc, a_response_past_the_limit_is_refused);
    tcase_add_loop_test(tc, closing_at_any_stage_cancels_exactly_once, 0, 6);
    tcase_add_test(tc, a_refused_connection_is_reported_as_refused);
}
