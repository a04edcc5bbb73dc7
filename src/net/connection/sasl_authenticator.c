/* Handles SaslHandshake, SaslAuthenticate and raw SASL tokens on an accepted connection. */
#include "connection/sasl_authenticator.h"

#include "klamm/base/clock.h"
#include "klamm/base/endian.h"
#include "klamm/base/rcu.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/sasl_authenticate.h"
#include "klamm/protocol/messages/sasl_handshake.h"
#include "klamm/security/delegation_token.h"

/* The offset of the error code in an ApiVersions response of any version: after the size and the
 * correlation id. */
#define VERSIONS_ERROR_OFFSET 8

enum authenticator_state {
    EXPECT_API_VERSIONS, /* SaslHandshake is allowed too. */
    EXPECT_HANDSHAKE,
    EXPECT_TOKEN,
    EXPECT_RAW_TOKEN,
    AUTHENTICATED,
    FAILED,
};

struct kl_authenticator {
    struct kl_conn *conn;
    enum authenticator_state state;
    struct kl_sasl *sasl;
    char *mechanism;
    int64_t max_lifetime_ms; /* connections.max.reauth.ms; zero or less for no limit. */
    int64_t expires_at_ms;
    struct kl_str token_id; /* Null unless the session began with a delegation token. */
};

/* The state of one SaslHandshake, SaslAuthenticate or raw token. It is allocated in the call's
 * arena. */
struct sasl_request {
    struct kl_authenticator *authenticator;
    struct kl_call *call;
    struct kl_request_header header; /* Zeroed for a raw token. */
    bool is_raw_token;

    struct kl_job job;
    struct kl_bytes client_token;
    struct kl_buf server_token;
    enum kl_status status;
    struct kl_error error;

    struct kl_timer delay;
    bool has_error_response; /* The error response is in the call's reply chain. */
};

struct kl_authenticator *kl_authenticator_new(struct kl_conn *conn)
{
    struct kl_authenticator *authenticator = KL_NEW(struct kl_authenticator);
    authenticator->conn = conn;
    return authenticator;
}

static void end_exchange(struct kl_authenticator *authenticator)
{
    if (authenticator->sasl) {
        kl_sasl_free(authenticator->sasl);
        authenticator->sasl = NULL;
    }
}

void kl_authenticator_free(struct kl_authenticator *authenticator)
{
    if (authenticator) {
        end_exchange(authenticator);
        free(authenticator->mechanism);
        kl_str_free(authenticator->token_id);
        free(authenticator);
    }
}

void kl_authenticator_limit_frames(const struct kl_authenticator *authenticator,
                                   struct kl_frame_limits *limits)
{
    const size_t max_bytes =
        authenticator->conn->conn_set->listener_policy->security.max_sasl_frame_bytes;
    if (authenticator->state != AUTHENTICATED && max_bytes < limits->max_bytes) {
        limits->max_bytes = max_bytes;
        limits->max_name = "the limit before authentication, sasl.server.max.receive.size";
    }
    if (authenticator->state == EXPECT_RAW_TOKEN) {
        limits->min_bytes = 0;
    }
}

void kl_authenticator_on_api_versions_reply(struct kl_authenticator *authenticator,
                                            struct kl_bytes reply)
{
    if (authenticator->state == EXPECT_API_VERSIONS &&
        reply.size >= VERSIONS_ERROR_OFFSET + sizeof(int16_t) &&
        kl_load_i16(reply.data + VERSIONS_ERROR_OFFSET) == KL_WIRE_NONE) {
        authenticator->state = EXPECT_HANDSHAKE;
    }
}

static void encode_reply(struct sasl_request *request, const struct kl_api_schema *api,
                         const void *response)
{
    const int16_t version = request->header.request_api_version;
    struct kl_chain *chain = kl_call_begin_reply(request->call);
    kl_encode_response_header(&chain->buf, api, version, request->header.correlation_id);
    kl_encode(chain, &api->response, version, response);
}

static void send_failure(void *arg)
{
    struct sasl_request *request = arg;
    kl_timer_stop(&request->delay);
    if (request->has_error_response) {
        kl_call_reply(request->call);
    } else {
        kl_call_skip_reply(request->call);
    }
}

static void on_delay_over(struct kl_timer *timer)
{
    send_failure(KL_CONTAINER_OF(timer, struct sasl_request, delay));
}

/* Fails the authentication, and logs request->error. The response and the close are delayed by
 * connection.failed.authentication.delay.ms, to slow down password guessing (KIP-306). response
 * is NULL for a raw token, which has no error response. */
static void fail_authentication(struct sasl_request *request, const struct kl_api_schema *api,
                                const void *response)
{
    struct kl_conn *conn = request->authenticator->conn;
    request->has_error_response = response != NULL;
    if (response) {
        encode_reply(request, api, response);
    }
    request->authenticator->state = FAILED;
    end_exchange(request->authenticator);
    kl_conn_close_later(conn, KL_CLOSE_AUTHENTICATION, request->error.message);
    kl_timer_init(&request->delay, conn->processor->loop, on_delay_over);
    kl_timer_start(&request->delay, conn->processor->policy->failed_authentication_delay_ms);
    kl_call_on_abandoned(request->call, send_failure, request);
}

static void reject_token(struct sasl_request *request, const char *message)
{
    struct kl_sasl_authenticate_response response = kl_sasl_authenticate_response_defaults;
    response.error_code = KL_WIRE_SASL_AUTHENTICATION_FAILED;
    response.error_message = kl_str_from(message);
    kl_error_prefix(&request->error, "SASL %s failed", request->authenticator->mechanism);
    fail_authentication(request, &kl_sasl_authenticate_schema,
                        request->is_raw_token ? NULL : &response);
}

/* Marks the connection as authenticated. Returns the session's lifetime in milliseconds, or zero
 * if the session never expires. */
static int64_t complete_authentication(struct kl_authenticator *authenticator)
{
    struct kl_conn *conn = authenticator->conn;
    int64_t lifetime_ms =
        authenticator->max_lifetime_ms > 0 ? authenticator->max_lifetime_ms : INT64_MAX;
    const int64_t expiry_ms = kl_sasl_expiry_ms(authenticator->sasl);
    if (expiry_ms != INT64_MAX) {
        /* A token may have expired already and been accepted only because of the allowed clock
         * skew. Give it 1 ms, because a lifetime of zero means no expiry. */
        const int64_t now_ms = kl_wall_ms();
        lifetime_ms = KL_MIN(lifetime_ms, expiry_ms > now_ms ? expiry_ms - now_ms : 1);
    }
    authenticator->expires_at_ms = kl_deadline_ms(kl_monotonic_ms(), lifetime_ms);
    authenticator->state = AUTHENTICATED;
    if (!conn->user) {
        kl_conn_assign_user(conn, kl_sasl_user(authenticator->sasl));
    }
    kl_str_free(authenticator->token_id);
    authenticator->token_id = kl_str_dup(kl_sasl_token_id(authenticator->sasl));
    conn->principal.is_token_authenticated = authenticator->token_id.data != NULL;
    conn->auth_state = KL_CONN_AUTHENTICATED;
    kl_series_add(conn->listener->metrics.authenticated, 1);
    end_exchange(authenticator);
    return lifetime_ms == INT64_MAX ? 0 : lifetime_ms;
}

static void send_token_response(struct sasl_request *request)
{
    struct kl_sasl_authenticate_response response = kl_sasl_authenticate_response_defaults;
    response.auth_bytes = kl_buf_bytes(&request->server_token);
    response.error_message = KL_STR_NULL;
    const bool is_kerberos = strcmp(request->authenticator->mechanism, "GSSAPI") == 0;
    if (request->status == KL_OK) {
        response.session_lifetime_ms = complete_authentication(request->authenticator);
    }
    if (!request->is_raw_token) {
        encode_reply(request, &kl_sasl_authenticate_schema, &response);
    } else if (request->status == KL_OK && is_kerberos && request->server_token.size == 0) {
        /* A GSSAPI client expects no final empty raw token. Clients of every other mechanism
         * wait for one. */
        kl_call_skip_reply(request->call);
        return;
    } else {
        kl_buf_append(&kl_call_begin_reply(request->call)->buf, request->server_token.data,
                      request->server_token.size);
    }
    kl_call_reply(request->call);
}

static void evaluate_token(struct kl_job *job)
{
    struct sasl_request *request = KL_CONTAINER_OF(job, struct sasl_request, job);
    request->status = kl_sasl_step(request->authenticator->sasl, request->client_token,
                                   &request->server_token, &request->error);
}

static void on_token_evaluated(struct sasl_request *request)
{
    const struct kl_authenticator *authenticator = request->authenticator;
    const char *known_user = authenticator->conn->user;
    if (request->status != KL_OK && request->status != KL_AGAIN) {
        reject_token(request, kl_sasl_client_error(authenticator->sasl));
    } else if (request->status == KL_OK && known_user &&
               strcmp(known_user, kl_sasl_user(authenticator->sasl)) != 0) {
        kl_fail(&request->error, KL_DENIED, "user %s tried to re-authenticate as %s", known_user,
                kl_sasl_user(authenticator->sasl));
        reject_token(request, "Re-authentication cannot change the principal");
    } else {
        send_token_response(request);
    }
}

static void on_token_evaluated_by_worker(struct kl_job *job)
{
    struct sasl_request *request = KL_CONTAINER_OF(job, struct sasl_request, job);
    struct kl_socket_server *server = request->authenticator->conn->processor->server;
    on_token_evaluated(request);
    kl_socket_server_end_operation(server);
}

static void free_server_token(void *server_token)
{
    kl_buf_fini(server_token);
}

static void handle_token(struct sasl_request *request, struct kl_bytes client_token)
{
    const struct kl_processor *processor = request->authenticator->conn->processor;
    request->client_token = client_token;
    request->job = (struct kl_job){ .work = evaluate_token, .done = on_token_evaluated_by_worker };
    kl_arena_on_fini(kl_call_arena(request->call), free_server_token, &request->server_token);
    if (!kl_sasl_step_blocks(request->authenticator->sasl)) {
        evaluate_token(&request->job);
        on_token_evaluated(request);
    } else if (kl_socket_server_begin_operation(processor->server)) {
        kl_executors_submit(processor->server->options.executors, KL_WORK_LOGINS, &request->job,
                            processor->loop);
    } else {
        kl_call_close(request->call, KL_CLOSE_SHUTDOWN, "the server is stopping");
    }
}

static void begin_exchange(struct sasl_request *request, struct kl_str mechanism)
{
    struct kl_authenticator *authenticator = request->authenticator;
    struct kl_conn *conn = authenticator->conn;
    const struct kl_socket_policy *policy = conn->processor->policy;
    if (!authenticator->mechanism) {
        authenticator->mechanism = kl_format("%.*s", KL_STR_ARG(mechanism));
    }
    authenticator->max_lifetime_ms =
        kl_config_for_mechanism(policy->config, KL_SET_CONNECTIONS_MAX_REAUTH_MS,
                                conn->listener->name, authenticator->mechanism)
            ->number;
    authenticator->state =
        request->header.request_api_version == 0 ? EXPECT_RAW_TOKEN : EXPECT_TOKEN;
    if (conn->auth_state == KL_CONN_AUTHENTICATED) {
        conn->auth_state = KL_CONN_SASL_EXCHANGE;
        conn->auth_deadline_ms =
            kl_loop_now_ms(conn->processor->loop) + policy->authentication_timeout_ms;
    }
}

static void handle_sasl_handshake(struct sasl_request *request, struct kl_str mechanism)
{
    struct kl_authenticator *authenticator = request->authenticator;
    struct kl_sasl_context *context = authenticator->conn->conn_set->listener_policy->security.sasl;
    struct kl_sasl_handshake_response response = kl_sasl_handshake_response_defaults;
    size_t count = 0;
    const struct kl_str *enabled = kl_sasl_mechanisms(context, &count);
    response.mechanisms = kl_str_array(kl_call_arena(request->call), count);
    for (size_t i = 0; i < count; i++) {
        response.mechanisms.items[i] = enabled[i];
    }
    const bool is_change =
        authenticator->mechanism && !kl_str_is(mechanism, authenticator->mechanism);
    authenticator->sasl = is_change ? NULL : kl_sasl_new(context, mechanism, NULL);
    if (!authenticator->sasl) {
        response.error_code = KL_WIRE_UNSUPPORTED_SASL_MECHANISM;
        mechanism.size = KL_MIN(mechanism.size, 40);
        kl_fail(&request->error, KL_DENIED, "it asked for SASL mechanism '%.*s', %s",
                KL_STR_ARG(mechanism),
                is_change ? "but re-authentication cannot change the mechanism"
                          : "which is not among sasl.enabled.mechanisms");
        fail_authentication(request, &kl_sasl_handshake_schema, &response);
        return;
    }
    begin_exchange(request, mechanism);
    encode_reply(request, &kl_sasl_handshake_schema, &response);
    kl_call_reply(request->call);
}

/* Decodes the request. On failure, closes the connection, ends the call and returns false. */
static bool decode(struct sasl_request *request, const struct kl_api_schema *api, void *body)
{
    struct kl_call *call = request->call;
    struct kl_decoder decoder = { .rest = { kl_call_frame(call), kl_call_frame_size(call) } };
    if (!kl_decode_request_header(&decoder, &request->header) ||
        !kl_decode(&decoder, &api->request, request->header.request_api_version, body)) {
        kl_call_close(call, KL_CLOSE_MALFORMED, "%s", decoder.error);
        return false;
    }
    kl_call_set_client_id(call, request->header.client_id);
    return true;
}

static void close_for_unexpected_request(const struct kl_authenticator *authenticator,
                                         struct kl_call *call, int16_t key)
{
    if (authenticator->state == AUTHENTICATED) {
        kl_call_close(call, KL_CLOSE_AUTHENTICATION,
                      "its SASL session expired (connections.max.reauth.ms, or its token's life)");
        return;
    }
    const struct kl_api_schema *api = kl_api_schema_find(key);
    kl_call_close(call, KL_CLOSE_AUTHENTICATION, "it sent %s where this SASL listener expects %s",
                  api ? api->name : "an unknown request",
                  authenticator->state == EXPECT_TOKEN ? "SaslAuthenticate" : "SaslHandshake");
}

static struct sasl_request *new_request(struct kl_authenticator *authenticator,
                                        struct kl_call *call)
{
    struct sasl_request *request = KL_ARENA_NEW(kl_call_arena(call), struct sasl_request);
    request->authenticator = authenticator;
    request->call = call;
    request->is_raw_token = authenticator->state == EXPECT_RAW_TOKEN;
    return request;
}

/* A delegation token can be revoked or cut short during a session, so each request checks it. */
static bool is_session_valid(const struct kl_authenticator *authenticator,
                             const struct kl_call *call)
{
    if (kl_call_received_ns(call) / 1000000 > authenticator->expires_at_ms) {
        return false;
    }
    if (!authenticator->token_id.data) {
        return true;
    }
    const struct kl_token_image *token =
        kl_image_token(kl_rcu_read(authenticator->conn->processor->server->options.image),
                       authenticator->token_id);
    return token && !kl_token_is_expired(token, kl_wall_ms());
}

bool kl_authenticator_intercept(struct kl_authenticator *authenticator, struct kl_call *call)
{
    if (authenticator->state == EXPECT_RAW_TOKEN) {
        handle_token(new_request(authenticator, call),
                     (struct kl_bytes){ kl_call_frame(call), kl_call_frame_size(call) });
        return true;
    }
    const int16_t key = kl_load_i16(kl_call_frame(call));
    if (key == KL_API_SASL_HANDSHAKE && authenticator->state != EXPECT_TOKEN) {
        struct sasl_request *request = new_request(authenticator, call);
        struct kl_sasl_handshake_request body;
        if (decode(request, &kl_sasl_handshake_schema, &body)) {
            handle_sasl_handshake(request, body.mechanism);
        }
    } else if (key == KL_API_SASL_AUTHENTICATE && authenticator->state == EXPECT_TOKEN) {
        struct sasl_request *request = new_request(authenticator, call);
        struct kl_sasl_authenticate_request body;
        if (decode(request, &kl_sasl_authenticate_schema, &body)) {
            handle_token(request, body.auth_bytes);
        }
    } else if (authenticator->state == AUTHENTICATED
                   ? is_session_valid(authenticator, call)
                   : authenticator->state == EXPECT_API_VERSIONS && key == KL_API_API_VERSIONS) {
        return false;
    } else {
        close_for_unexpected_request(authenticator, call, key);
    }
    return true;
}
