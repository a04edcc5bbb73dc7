/* The state machine of the client handshake: credentials, TLS, ApiVersions and SASL. */
#include "client/handshake.h"

#include "klamm/base/clock.h"
#include "klamm/base/executors.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/protocol/messages/sasl_authenticate.h"
#include "klamm/protocol/messages/sasl_handshake.h"

/* Every Kafka and Klamm release that this node can work with supports these versions. */
#define API_VERSIONS_VERSION 3
#define SASL_HANDSHAKE_VERSION 1
#define SASL_AUTHENTICATE_VERSION 2

/* Re-authenticate after this share of the session's lifetime (KIP-368). The remainder allows a
 * request that was just sent to reach the peer before the session expires. */
#define REAUTHENTICATE_AT_PERCENT 75

/* What the handshake is waiting for. */
enum handshake_state {
    HANDSHAKE_IDLE, /* Nothing: it has finished or failed, or is handling a result right now. */
    HANDSHAKE_LOADING_CREDENTIALS,
    HANDSHAKE_AWAITING_API_VERSIONS,
    HANDSHAKE_AWAITING_SASL_HANDSHAKE,
    HANDSHAKE_COMPUTING_TOKEN,
    HANDSHAKE_AWAITING_SASL_AUTHENTICATE,
    HANDSHAKE_ABANDONED, /* Its owner freed it during a job; the end of the job frees it. */
    HANDSHAKE_STATE_COUNT,
};

/* The request that is in flight in each state; api is NULL in the states that have none. */
static const struct {
    const struct kl_api_schema *api;
    int16_t version;
} in_flight[HANDSHAKE_STATE_COUNT] = {
    [HANDSHAKE_AWAITING_API_VERSIONS] = { &kl_api_versions_schema, API_VERSIONS_VERSION },
    [HANDSHAKE_AWAITING_SASL_HANDSHAKE] = { &kl_sasl_handshake_schema, SASL_HANDSHAKE_VERSION },
    [HANDSHAKE_AWAITING_SASL_AUTHENTICATE] = { &kl_sasl_authenticate_schema,
                                               SASL_AUTHENTICATE_VERSION },
};

struct kl_client_handshake {
    const struct kl_client_options *options;
    struct kl_client_socket *sock;
    struct kl_credentials *credentials;
    void (*on_progress)(void *arg, enum kl_status status, const struct kl_error *error);
    void *arg;

    enum handshake_state state;
    int32_t correlation_id;
    struct kl_response *versions;
    int64_t sasl_began_ms;
    int64_t reauthenticate_at_ms;

    /* A worker job uses only the following fields, because options and sock may be freed while
     * the job runs. */
    struct kl_job job;
    struct kl_task task;

    struct kl_config *config;
    bool is_for_controller;
    struct kl_credentials loaded;
    struct kl_sasl *sasl;
    struct kl_buf challenge;
    struct kl_buf token;
    int64_t lifetime_ms;
    enum kl_status status; /* The result of the last job. */
    struct kl_error error;
};

static void free_sasl_exchange(struct kl_client_handshake *handshake)
{
    if (handshake->sasl) {
        kl_sasl_free(handshake->sasl);
        handshake->sasl = NULL;
    }
    kl_buf_fini(&handshake->challenge);
    kl_buf_fini(&handshake->token);
}

void kl_client_handshake_free(struct kl_client_handshake *handshake)
{
    if (!handshake) {
        return;
    }
    if (handshake->state == HANDSHAKE_LOADING_CREDENTIALS ||
        handshake->state == HANDSHAKE_COMPUTING_TOKEN) {
        handshake->state = HANDSHAKE_ABANDONED;
        return;
    }
    if (handshake->versions) {
        kl_reply_release(&handshake->versions->reply);
    }
    free_sasl_exchange(handshake);
    kl_credentials_fini(&handshake->loaded);
    kl_config_release(handshake->config);
    free(handshake);
}

static void free_outgoing(struct kl_outgoing *outgoing)
{
    kl_chain_fini(&outgoing->chain);
    free(outgoing);
}

static enum kl_status send_request(struct kl_client_handshake *handshake,
                                   enum handshake_state state, const void *request)
{
    struct kl_outgoing *outgoing = KL_NEW(struct kl_outgoing);
    outgoing->on_done = free_outgoing;
    handshake->state = state;
    kl_encode_request(&outgoing->chain, in_flight[state].api, in_flight[state].version,
                      ++handshake->correlation_id, kl_str_from(handshake->options->client_id),
                      request);
    kl_output_push(&handshake->sock->output, outgoing);
    return KL_AGAIN;
}

static enum kl_status send_api_versions(struct kl_client_handshake *handshake)
{
    struct kl_api_versions_request request = kl_api_versions_request_defaults;
    request.client_software_name = KL_STR("klamm");
    request.client_software_version = KL_STR(KL_SOFTWARE_VERSION);
    return send_request(handshake, HANDSHAKE_AWAITING_API_VERSIONS, &request);
}

static struct kl_str mechanism_of(const struct kl_client_handshake *handshake)
{
    size_t count = 0;
    return kl_sasl_mechanisms(handshake->credentials->contexts.sasl, &count)[0];
}

static enum kl_status send_sasl_handshake(struct kl_client_handshake *handshake)
{
    const struct kl_sasl_handshake_request request = { .mechanism = mechanism_of(handshake) };
    handshake->sasl = kl_sasl_new(handshake->credentials->contexts.sasl, request.mechanism,
                                  handshake->options->host);
    handshake->sasl_began_ms = kl_loop_now_ms(handshake->options->loop);
    return send_request(handshake, HANDSHAKE_AWAITING_SASL_HANDSHAKE, &request);
}

static enum kl_status finish_authentication(struct kl_client_handshake *handshake)
{
    free_sasl_exchange(handshake);
    handshake->reauthenticate_at_ms =
        handshake->lifetime_ms > 0
            ? kl_deadline_ms(handshake->sasl_began_ms,
                             handshake->lifetime_ms / 100 * REAUTHENTICATE_AT_PERCENT)
            : INT64_MAX;
    return KL_OK;
}

static void submit(struct kl_client_handshake *handshake, void (*work)(struct kl_job *),
                   void (*done)(struct kl_job *))
{
    handshake->job = (struct kl_job){ .work = work, .done = done };
    kl_executors_submit(handshake->options->executors, KL_WORK_CREDENTIALS, &handshake->job,
                        handshake->options->loop);
}

/* Returns the handshake of a finished job. If its owner abandoned it meanwhile, frees it and
 * returns NULL. */
static struct kl_client_handshake *finish_job(struct kl_job *job)
{
    struct kl_client_handshake *handshake = KL_CONTAINER_OF(job, struct kl_client_handshake, job);
    const bool is_abandoned = handshake->state == HANDSHAKE_ABANDONED;
    handshake->state = HANDSHAKE_IDLE;
    if (is_abandoned) {
        kl_client_handshake_free(handshake);
        return NULL;
    }
    return handshake;
}

/* Calls on_progress with a copy of the error, because the callback may free the handshake and
 * then read the error. */
static void report(struct kl_client_handshake *handshake, enum kl_status status)
{
    const struct kl_error error = handshake->error;
    handshake->on_progress(handshake->arg, status, &error);
}

static enum kl_status use_credentials(struct kl_client_handshake *handshake)
{
    if (handshake->versions) {
        return send_sasl_handshake(handshake);
    }
    enum kl_status status = KL_OK;
    if (handshake->credentials->contexts.tls) {
        struct kl_tls *tls =
            kl_tls_new(handshake->credentials->contexts.tls, handshake->options->host);
        status = kl_stream_begin_tls(&handshake->sock->stream, tls, &handshake->error);
    }
    return status == KL_OK ? send_api_versions(handshake) : status;
}

static void load_credentials(struct kl_job *job)
{
    struct kl_client_handshake *handshake = KL_CONTAINER_OF(job, struct kl_client_handshake, job);
    handshake->status = kl_credentials_init(&handshake->loaded, handshake->config,
                                            handshake->is_for_controller, &handshake->error);
}

static void on_credentials(struct kl_job *job)
{
    struct kl_client_handshake *handshake = finish_job(job);
    if (!handshake) {
        return;
    }
    if (handshake->status == KL_OK) {
        kl_credentials_fini(handshake->credentials);
        *handshake->credentials = handshake->loaded;
        handshake->loaded = (struct kl_credentials){ 0 };
    } else if (handshake->credentials->config) {
        KL_LOG_LIMITED(NET, ERROR, "the earlier credentials stay in use: %s",
                       handshake->error.message);
    }
    report(handshake, handshake->credentials->config ? use_credentials(handshake) : KL_DENIED);
}

static void on_fresh_credentials(struct kl_task *task)
{
    struct kl_client_handshake *handshake =
        finish_job(&KL_CONTAINER_OF(task, struct kl_client_handshake, task)->job);
    if (handshake) {
        report(handshake, use_credentials(handshake));
    }
}

static void fetch_credentials(struct kl_client_handshake *handshake)
{
    kl_config_release(handshake->config);
    handshake->config = kl_rcu_acquire(handshake->options->config);
    handshake->state = HANDSHAKE_LOADING_CREDENTIALS;
    if (kl_credentials_are_fresh(handshake->credentials, handshake->config)) {
        handshake->task.run = on_fresh_credentials;
        kl_loop_post(handshake->options->loop, &handshake->task);
    } else {
        submit(handshake, load_credentials, on_credentials);
    }
}

static void compute_token(struct kl_job *job)
{
    struct kl_client_handshake *handshake = KL_CONTAINER_OF(job, struct kl_client_handshake, job);
    handshake->token.size = 0;
    handshake->status = kl_sasl_step(handshake->sasl, kl_buf_bytes(&handshake->challenge),
                                     &handshake->token, &handshake->error);
}

static enum kl_status send_token(struct kl_client_handshake *handshake)
{
    if (handshake->status != KL_OK && handshake->status != KL_AGAIN) {
        return KL_DENIED;
    }
    if (handshake->status == KL_OK && handshake->token.size == 0) {
        return finish_authentication(handshake);
    }
    const struct kl_sasl_authenticate_request request = { kl_buf_bytes(&handshake->token) };
    return send_request(handshake, HANDSHAKE_AWAITING_SASL_AUTHENTICATE, &request);
}

static void on_token_computed(struct kl_job *job)
{
    struct kl_client_handshake *handshake = finish_job(job);
    if (handshake) {
        report(handshake, send_token(handshake));
    }
}

static enum kl_status handle_challenge(struct kl_client_handshake *handshake,
                                       struct kl_bytes challenge, struct kl_error *error)
{
    handshake->challenge.size = 0;
    kl_buf_append(&handshake->challenge, challenge.data, challenge.size);
    if (kl_sasl_step_blocks(handshake->sasl)) {
        handshake->state = HANDSHAKE_COMPUTING_TOKEN;
        submit(handshake, compute_token, on_token_computed);
        return KL_AGAIN;
    }
    compute_token(&handshake->job);
    *error = handshake->error;
    return send_token(handshake);
}

static enum kl_status handle_api_versions(struct kl_client_handshake *handshake,
                                          struct kl_response *response, struct kl_error *error)
{
    const struct kl_api_versions_response *body = response->reply.body;
    if (body->error_code != KL_WIRE_NONE) {
        return kl_fail(error, KL_INVALID, "it answered ApiVersions with %s",
                       kl_wire_error_name(body->error_code));
    }
    kl_reply_retain(&response->reply);
    handshake->versions = response;
    return handshake->credentials->contexts.sasl ? send_sasl_handshake(handshake) : KL_OK;
}

static enum kl_status handle_sasl_handshake(struct kl_client_handshake *handshake,
                                            const struct kl_sasl_handshake_response *body,
                                            struct kl_error *error)
{
    if (body->error_code != KL_WIRE_NONE) {
        return kl_fail(error, KL_DENIED, "it refused SASL mechanism %.*s: %s",
                       KL_STR_ARG(mechanism_of(handshake)), kl_wire_error_name(body->error_code));
    }
    return handle_challenge(handshake, KL_BYTES_EMPTY, error);
}

static enum kl_status handle_sasl_authenticate(struct kl_client_handshake *handshake,
                                               const struct kl_sasl_authenticate_response *body,
                                               struct kl_error *error)
{
    if (body->error_code != KL_WIRE_NONE) {
        return kl_fail(error, KL_DENIED, "it refused our %.*s credentials: %.*s",
                       KL_STR_ARG(mechanism_of(handshake)), KL_STR_ARG(body->error_message));
    }
    handshake->lifetime_ms = body->session_lifetime_ms;
    return handshake->status == KL_OK ? finish_authentication(handshake)
                                      : handle_challenge(handshake, body->auth_bytes, error);
}

enum kl_status kl_client_handshake_continue(struct kl_client_handshake *handshake,
                                            struct kl_response *response, struct kl_error *error)
{
    const enum handshake_state state = handshake->state;
    if (!in_flight[state].api) {
        kl_reply_release(&response->reply);
        return kl_fail(error, KL_INVALID, "it sent a response while no request was in flight");
    }
    handshake->state = HANDSHAKE_IDLE;
    enum kl_status status = kl_response_decode(
        response, in_flight[state].api, in_flight[state].version, handshake->correlation_id, error);
    if (status == KL_OK && state == HANDSHAKE_AWAITING_API_VERSIONS) {
        status = handle_api_versions(handshake, response, error);
    } else if (status == KL_OK && state == HANDSHAKE_AWAITING_SASL_HANDSHAKE) {
        status = handle_sasl_handshake(handshake, response->reply.body, error);
    } else if (status == KL_OK) {
        status = handle_sasl_authenticate(handshake, response->reply.body, error);
    }
    kl_reply_release(&response->reply);
    return status;
}

struct kl_client_handshake *
kl_client_handshake_start(const struct kl_client_options *options, struct kl_client_socket *sock,
                          struct kl_credentials *credentials,
                          void (*on_progress)(void *, enum kl_status, const struct kl_error *),
                          void *arg)
{
    struct kl_client_handshake *handshake = KL_NEW(struct kl_client_handshake);
    handshake->options = options;
    handshake->sock = sock;
    handshake->credentials = credentials;
    handshake->on_progress = on_progress;
    handshake->arg = arg;
    handshake->reauthenticate_at_ms = INT64_MAX;
    handshake->is_for_controller = options->target == KL_TO_CONTROLLER;
    if (options->local ||
        kl_credentials_protocol(kl_rcu_read(options->config), handshake->is_for_controller) ==
            KL_PROTOCOL_PLAINTEXT) {
        send_api_versions(handshake);
    } else {
        fetch_credentials(handshake);
    }
    return handshake;
}

bool kl_client_handshake_needs_reauthentication(const struct kl_client_handshake *handshake,
                                                int64_t now_ms)
{
    return now_ms >= handshake->reauthenticate_at_ms;
}

void kl_client_handshake_reauthenticate(struct kl_client_handshake *handshake)
{
    fetch_credentials(handshake);
}

int16_t kl_client_handshake_version(const struct kl_client_handshake *handshake,
                                    const struct kl_api_schema *api, struct kl_versions versions)
{
    if (!handshake->versions) {
        return -1;
    }
    const struct kl_api_versions_response *body = handshake->versions->reply.body;
    KL_EACH(theirs, body->api_keys) {
        if (theirs->api_key == api->key) {
            const int lowest = KL_MAX(KL_MAX(versions.min, api->versions.min), theirs->min_version);
            const int highest =
                KL_MIN(KL_MIN(versions.max, api->versions.max), theirs->max_version);
            return (int16_t)(highest >= lowest ? highest : -1);
        }
    }
    return -1;
}
