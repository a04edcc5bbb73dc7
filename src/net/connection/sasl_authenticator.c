#include "connection/sasl_authenticator.h"

#include "klamm/base/clock.h"
#include "klamm/base/endian.h"
#include "klamm/config/config.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/sasl_authenticate.h"
#include "klamm/protocol/messages/sasl_handshake.h"

/* In a reply to ApiVersions of any version: behind the size and the correlation id. */
#define VERSIONS_ERROR_OFFSET 8

enum login_state {
    EXPECT_VERSIONS, /* Or the handshake. */
    EXPECT_HANDSHAKE,
    EXPECT_TOKEN,
    EXPECT_BARE_TOKEN,
    LOGGED_IN,
    FAILED,
};

struct kl_login {
    struct kl_conn *conn;
    enum login_state state;
    struct kl_sasl *sasl;
    char *mechanism;
    int64_t max_lifetime_ms; /* Zero or less for no limit. */
    int64_t expires_at_ms;
};

/* One frame of the login. It lives in its call's arena. */
struct turn {
    struct kl_login *login;
    struct kl_call *call;
    struct kl_request_header header; /* Zeroed for a bare token. */
    bool is_bare;

    struct kl_job job;
    struct kl_bytes token;
    struct kl_buf answer;
    enum kl_status status;
    struct kl_error error;

    struct kl_timer delay;
    bool has_refusal; /* It is in the call's reply chain. */
};

struct kl_login *kl_login_new(struct kl_conn *conn)
{
    struct kl_login *login = KL_NEW(struct kl_login);
    login->conn = conn;
    return login;
}

static void end_exchange(struct kl_login *login)
{
    if (login->sasl) {
        kl_sasl_free(login->sasl);
        login->sasl = NULL;
    }
}

void kl_login_free(struct kl_login *login)
{
    if (login) {
        end_exchange(login);
        free(login->mechanism);
        free(login);
    }
}

void kl_login_limit_frames(const struct kl_login *login, struct kl_frame_limits *limits)
{
    const size_t max_bytes = login->conn->lane->rules->security.max_login_frame_bytes;
    if (login->state != LOGGED_IN && max_bytes < limits->max_bytes) {
        limits->max_bytes = max_bytes;
        limits->max_name = "the limit before authentication, sasl.server.max.receive.size";
    }
    if (login->state == EXPECT_BARE_TOKEN) {
        limits->min_bytes = 0;
    }
}

void kl_login_note_versions(struct kl_login *login, struct kl_bytes reply)
{
    if (login->state == EXPECT_VERSIONS && reply.size >= VERSIONS_ERROR_OFFSET + sizeof(int16_t) &&
        kl_load_i16(reply.data + VERSIONS_ERROR_OFFSET) == KL_WIRE_NONE) {
        login->state = EXPECT_HANDSHAKE;
    }
}

static void encode_reply(struct turn *turn, const struct kl_api_schema *api, const void *response)
{
    const int16_t version = turn->header.request_api_version;
    struct kl_chain *chain = kl_call_begin_reply(turn->call);
    kl_encode_response_header(&chain->buf, api, version, turn->header.correlation_id);
    kl_encode(chain, &api->response, version, response);
}

static void send_refusal(void *arg)
{
    struct turn *turn = arg;
    kl_timer_stop(&turn->delay);
    if (turn->has_refusal) {
        kl_call_reply(turn->call);
    } else {
        kl_call_skip_reply(turn->call);
    }
}

static void on_delay_over(struct kl_timer *timer)
{
    send_refusal(KL_CONTAINER_OF(timer, struct turn, delay));
}

/* Logs turn->error. The refusal and the close come late, to slow down guessing. response is NULL
 * where the protocol has no way to say why. */
static void refuse(struct turn *turn, const struct kl_api_schema *api, const void *response)
{
    struct kl_conn *conn = turn->login->conn;
    turn->has_refusal = response != NULL;
    if (response) {
        encode_reply(turn, api, response);
    }
    turn->login->state = FAILED;
    end_exchange(turn->login);
    kl_conn_close_later(conn, KL_CLOSE_AUTHENTICATION, turn->error.message);
    kl_timer_init(&turn->delay, conn->processor->loop, on_delay_over);
    kl_timer_start(&turn->delay, conn->processor->policy->failed_authentication_delay_ms);
    kl_call_on_abandoned(turn->call, send_refusal, turn);
}

static void refuse_token(struct turn *turn, const char *message)
{
    struct kl_sasl_authenticate_response response = kl_sasl_authenticate_response_defaults;
    response.error_code = KL_WIRE_SASL_AUTHENTICATION_FAILED;
    response.error_message = kl_str_from(message);
    kl_error_prefix(&turn->error, "SASL %s failed", turn->login->mechanism);
    refuse(turn, &kl_sasl_authenticate_schema, turn->is_bare ? NULL : &response);
}

/* Returns the session's lifetime, or zero if it has no end. */
static int64_t log_in(struct kl_login *login)
{
    struct kl_conn *conn = login->conn;
    int64_t lifetime_ms = login->max_lifetime_ms > 0 ? login->max_lifetime_ms : INT64_MAX;
    const int64_t expiry_ms = kl_sasl_expiry_ms(login->sasl);
    if (expiry_ms != INT64_MAX) {
        /* A token that only the allowed clock skew lets in must not read as "no end". */
        const int64_t now_ms = kl_wall_ms();
        lifetime_ms = KL_MIN(lifetime_ms, expiry_ms > now_ms ? expiry_ms - now_ms : 1);
    }
    login->expires_at_ms = kl_deadline_ms(kl_monotonic_ms(), lifetime_ms);
    login->state = LOGGED_IN;
    if (!conn->user) {
        kl_conn_set_user(conn, kl_sasl_user(login->sasl));
    }
    conn->trusted_by_ms = 0;
    kl_series_add(conn->listener->meters.authenticated, 1);
    end_exchange(login);
    return lifetime_ms == INT64_MAX ? 0 : lifetime_ms;
}

static void answer_token(struct turn *turn)
{
    struct kl_sasl_authenticate_response response = kl_sasl_authenticate_response_defaults;
    response.auth_bytes = kl_buf_bytes(&turn->answer);
    response.error_message = KL_STR_NULL;
    const bool is_kerberos = strcmp(turn->login->mechanism, "GSSAPI") == 0;
    if (turn->status == KL_OK) {
        response.session_lifetime_ms = log_in(turn->login);
    }
    if (!turn->is_bare) {
        encode_reply(turn, &kl_sasl_authenticate_schema, &response);
    } else if (turn->status == KL_OK && is_kerberos && turn->answer.size == 0) {
        /* Clients await a last bare frame, even an empty one, after every other mechanism. */
        kl_call_skip_reply(turn->call);
        return;
    } else {
        kl_buf_append(&kl_call_begin_reply(turn->call)->buf, turn->answer.data, turn->answer.size);
    }
    kl_call_reply(turn->call);
}

static void step(struct kl_job *job)
{
    struct turn *turn = KL_CONTAINER_OF(job, struct turn, job);
    turn->status = kl_sasl_step(turn->login->sasl, turn->token, &turn->answer, &turn->error);
}

static void on_stepped(struct turn *turn)
{
    const struct kl_login *login = turn->login;
    const char *known_user = login->conn->user;
    if (turn->status != KL_OK && turn->status != KL_AGAIN) {
        refuse_token(turn, kl_sasl_refusal(login->sasl));
    } else if (turn->status == KL_OK && known_user &&
               strcmp(known_user, kl_sasl_user(login->sasl)) != 0) {
        kl_fail(&turn->error, KL_DENIED, "user %s tried to re-authenticate as %s", known_user,
                kl_sasl_user(login->sasl));
        refuse_token(turn, "Re-authentication cannot change the principal");
    } else {
        answer_token(turn);
    }
}

static void on_stepped_by_worker(struct kl_job *job)
{
    struct turn *turn = KL_CONTAINER_OF(job, struct turn, job);
    struct kl_socket_server *net = turn->login->conn->processor->net;
    on_stepped(turn);
    kl_socket_server_end_errand(net);
}

static void free_answer(void *answer)
{
    kl_buf_fini(answer);
}

static void take_token(struct turn *turn, struct kl_bytes token)
{
    const struct kl_processor *processor = turn->login->conn->processor;
    turn->token = token;
    turn->job = (struct kl_job){ .work = step, .done = on_stepped_by_worker };
    kl_arena_on_fini(kl_call_arena(turn->call), free_answer, &turn->answer);
    if (!kl_sasl_step_blocks(turn->login->sasl)) {
        step(&turn->job);
        on_stepped(turn);
    } else if (kl_socket_server_begin_errand(processor->net)) {
        kl_workers_submit(processor->net->options.workers, &turn->job, processor->loop);
    } else {
        kl_call_close(turn->call, KL_CLOSE_SHUTDOWN, "the server is stopping");
    }
}

static void begin_exchange(struct turn *turn, struct kl_str mechanism)
{
    struct kl_login *login = turn->login;
    struct kl_conn *conn = login->conn;
    const struct kl_socket_policy *policy = conn->processor->policy;
    if (!login->mechanism) {
        login->mechanism = kl_format("%.*s", KL_STR_ARG(mechanism));
    }
    login->max_lifetime_ms =
        kl_config_for_mechanism(policy->config, KL_SET_CONNECTIONS_MAX_REAUTH_MS,
                                conn->listener->name, login->mechanism)
            ->number;
    login->state = turn->header.request_api_version == 0 ? EXPECT_BARE_TOKEN : EXPECT_TOKEN;
    if (conn->trusted_by_ms == 0) {
        conn->trusted_by_ms =
            kl_loop_now_ms(conn->processor->loop) + policy->authentication_timeout_ms;
    }
}

static void take_handshake(struct turn *turn, struct kl_str mechanism)
{
    struct kl_login *login = turn->login;
    struct kl_sasl_context *context = login->conn->lane->rules->security.sasl;
    struct kl_sasl_handshake_response response = kl_sasl_handshake_response_defaults;
    size_t count = 0;
    const struct kl_str *enabled = kl_sasl_mechanisms(context, &count);
    response.mechanisms = kl_str_array(kl_call_arena(turn->call), count);
    for (size_t i = 0; i < count; i++) {
        response.mechanisms.items[i] = enabled[i];
    }
    const bool is_change = login->mechanism && !kl_str_is(mechanism, login->mechanism);
    login->sasl = is_change ? NULL : kl_sasl_new(context, mechanism, NULL);
    if (!login->sasl) {
        response.error_code = KL_WIRE_UNSUPPORTED_SASL_MECHANISM;
        mechanism.size = KL_MIN(mechanism.size, 40);
        kl_fail(&turn->error, KL_DENIED, "it asked for SASL mechanism '%.*s', %s",
                KL_STR_ARG(mechanism),
                is_change ? "but re-authentication cannot change the mechanism"
                          : "which is not among sasl.enabled.mechanisms");
        refuse(turn, &kl_sasl_handshake_schema, &response);
        return;
    }
    begin_exchange(turn, mechanism);
    encode_reply(turn, &kl_sasl_handshake_schema, &response);
    kl_call_reply(turn->call);
}

/* Ends the call if it fails. */
static bool decode(struct turn *turn, const struct kl_api_schema *api, void *body)
{
    struct kl_call *call = turn->call;
    struct kl_decoder decoder = { .rest = { kl_call_frame(call), kl_call_frame_size(call) } };
    if (!kl_decode_request_header(&decoder, &turn->header) ||
        !kl_decode(&decoder, &api->request, turn->header.request_api_version, body)) {
        kl_call_close(call, KL_CLOSE_MALFORMED, "%s", decoder.error);
        return false;
    }
    kl_call_note_client_id(call, turn->header.client_id);
    return true;
}

static void close_unearned(const struct kl_login *login, struct kl_call *call, int16_t key)
{
    if (login->state == LOGGED_IN) {
        kl_call_close(call, KL_CLOSE_AUTHENTICATION,
                      "its SASL session expired (connections.max.reauth.ms, or its token's life)");
        return;
    }
    const struct kl_api_schema *api = kl_api_schema_find(key);
    kl_call_close(call, KL_CLOSE_AUTHENTICATION, "it sent %s where this SASL listener expects %s",
                  api ? api->name : "an unknown request",
                  login->state == EXPECT_TOKEN ? "SaslAuthenticate" : "SaslHandshake");
}

static struct turn *begin_turn(struct kl_login *login, struct kl_call *call)
{
    struct turn *turn = KL_ARENA_NEW(kl_call_arena(call), struct turn);
    turn->login = login;
    turn->call = call;
    turn->is_bare = login->state == EXPECT_BARE_TOKEN;
    return turn;
}

bool kl_login_intercept(struct kl_login *login, struct kl_call *call)
{
    if (login->state == EXPECT_BARE_TOKEN) {
        take_token(begin_turn(login, call),
                   (struct kl_bytes){ kl_call_frame(call), kl_call_frame_size(call) });
        return true;
    }
    const int16_t key = kl_load_i16(kl_call_frame(call));
    if (key == KL_API_SASL_HANDSHAKE && login->state != EXPECT_TOKEN) {
        struct turn *turn = begin_turn(login, call);
        struct kl_sasl_handshake_request request;
        if (decode(turn, &kl_sasl_handshake_schema, &request)) {
            take_handshake(turn, request.mechanism);
        }
    } else if (key == KL_API_SASL_AUTHENTICATE && login->state == EXPECT_TOKEN) {
        struct turn *turn = begin_turn(login, call);
        struct kl_sasl_authenticate_request request;
        if (decode(turn, &kl_sasl_authenticate_schema, &request)) {
            take_token(turn, request.auth_bytes);
        }
    } else if (login->state == LOGGED_IN
                   ? kl_call_received_ns(call) / 1000000 <= login->expires_at_ms
                   : login->state == EXPECT_VERSIONS && key == KL_API_API_VERSIONS) {
        return false;
    } else {
        close_unearned(login, call, key);
    }
    return true;
}
