#include "client/handshake.h"

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/base/workers.h"
#include "klamm/config/config.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/protocol/messages/sasl_authenticate.h"
#include "klamm/protocol/messages/sasl_handshake.h"

/* Every release that we can talk to has these. */
#define API_VERSIONS_VERSION 3
#define SASL_HANDSHAKE_VERSION 1
#define SASL_AUTHENTICATE_VERSION 2

/* The rest of a session's life is left for a request to reach the peer. */
#define RENEW_AT_PERCENT 75

struct kl_greeting {
    const struct kl_client_options *options;
    struct kl_wire *wire;
    struct kl_credentials *credentials;
    void (*on_moved)(void *arg, enum kl_status status, const struct kl_error *error);
    void *arg;

    const struct kl_api_schema *asked; /* NULL unless a response is due. */
    int16_t asked_version;
    int32_t correlation_id;
    struct kl_response *versions;
    int64_t login_began_ms;
    int64_t renew_at_ms;

    /* What a job uses, which may outlast the options and the wire. */
    struct kl_job job;
    struct kl_task task;
    bool is_working;
    bool is_abandoned;
    struct kl_config *config;
    bool is_for_controller;
    struct kl_credentials loaded;
    struct kl_sasl *sasl;
    struct kl_buf challenge;
    struct kl_buf token;
    int64_t lifetime_ms;
    enum kl_status status; /* Of the last job. */
    struct kl_error error;
};

static void end_login(struct kl_greeting *greeting)
{
    if (greeting->sasl) {
        kl_sasl_free(greeting->sasl);
        greeting->sasl = NULL;
    }
    kl_buf_fini(&greeting->challenge);
    kl_buf_fini(&greeting->token);
}

void kl_greeting_free(struct kl_greeting *greeting)
{
    if (!greeting) {
        return;
    }
    if (greeting->is_working) {
        greeting->is_abandoned = true;
        return;
    }
    if (greeting->versions) {
        kl_reply_release(&greeting->versions->reply);
    }
    end_login(greeting);
    kl_credentials_fini(&greeting->loaded);
    kl_config_release(greeting->config);
    free(greeting);
}

static void free_outgoing(struct kl_outgoing *outgoing)
{
    kl_chain_fini(&outgoing->chain);
    free(outgoing);
}

static enum kl_status ask(struct kl_greeting *greeting, const struct kl_api_schema *api,
                          int16_t version, const void *request)
{
    struct kl_outgoing *outgoing = KL_NEW(struct kl_outgoing);
    outgoing->on_done = free_outgoing;
    greeting->asked = api;
    greeting->asked_version = version;
    kl_encode_request(&outgoing->chain, api, version, ++greeting->correlation_id,
                      kl_str_from(greeting->options->client_id), request);
    kl_output_push(&greeting->wire->output, outgoing);
    return KL_AGAIN;
}

static enum kl_status ask_versions(struct kl_greeting *greeting)
{
    struct kl_api_versions_request request = kl_api_versions_request_defaults;
    request.client_software_name = KL_STR("klamm");
    request.client_software_version = KL_STR(KL_SOFTWARE_VERSION);
    return ask(greeting, &kl_api_versions_schema, API_VERSIONS_VERSION, &request);
}

static struct kl_str mechanism_of(const struct kl_greeting *greeting)
{
    size_t count = 0;
    return kl_sasl_mechanisms(greeting->credentials->contexts.sasl, &count)[0];
}

static enum kl_status ask_handshake(struct kl_greeting *greeting)
{
    const struct kl_sasl_handshake_request request = { .mechanism = mechanism_of(greeting) };
    greeting->sasl = kl_sasl_new(greeting->credentials->contexts.sasl, request.mechanism,
                                 greeting->options->host);
    greeting->login_began_ms = kl_loop_now_ms(greeting->options->loop);
    return ask(greeting, &kl_sasl_handshake_schema, SASL_HANDSHAKE_VERSION, &request);
}

static enum kl_status finish_login(struct kl_greeting *greeting)
{
    end_login(greeting);
    greeting->renew_at_ms = greeting->lifetime_ms > 0
                                ? kl_deadline_ms(greeting->login_began_ms,
                                                 greeting->lifetime_ms / 100 * RENEW_AT_PERCENT)
                                : INT64_MAX;
    return KL_OK;
}

static void submit(struct kl_greeting *greeting, void (*work)(struct kl_job *),
                   void (*done)(struct kl_job *))
{
    greeting->job = (struct kl_job){ .work = work, .done = done };
    greeting->is_working = true;
    kl_workers_submit(greeting->options->workers, &greeting->job, greeting->options->loop);
}

/* NULL if nobody wants the greeting any more. */
static struct kl_greeting *take_back(struct kl_job *job)
{
    struct kl_greeting *greeting = KL_CONTAINER_OF(job, struct kl_greeting, job);
    greeting->is_working = false;
    if (greeting->is_abandoned) {
        kl_greeting_free(greeting);
        return NULL;
    }
    return greeting;
}

/* The owner may free the greeting, and still use the error. */
static void report(struct kl_greeting *greeting, enum kl_status status)
{
    const struct kl_error error = greeting->error;
    greeting->on_moved(greeting->arg, status, &error);
}

static enum kl_status use_credentials(struct kl_greeting *greeting)
{
    if (greeting->versions) {
        return ask_handshake(greeting);
    }
    enum kl_status status = KL_OK;
    if (greeting->credentials->contexts.tls) {
        struct kl_tls *tls =
            kl_tls_new(greeting->credentials->contexts.tls, greeting->options->host);
        status = kl_stream_begin_tls(&greeting->wire->stream, tls, &greeting->error);
    }
    return status == KL_OK ? ask_versions(greeting) : status;
}

static void load_credentials(struct kl_job *job)
{
    struct kl_greeting *greeting = KL_CONTAINER_OF(job, struct kl_greeting, job);
    greeting->status = kl_credentials_init(&greeting->loaded, greeting->config,
                                           greeting->is_for_controller, &greeting->error);
}

static void on_credentials(struct kl_job *job)
{
    struct kl_greeting *greeting = take_back(job);
    if (!greeting) {
        return;
    }
    if (greeting->status == KL_OK) {
        kl_credentials_fini(greeting->credentials);
        *greeting->credentials = greeting->loaded;
        greeting->loaded = (struct kl_credentials){ 0 };
    } else if (greeting->credentials->config) {
        KL_LOG_LIMITED(NET, ERROR, "the earlier credentials stay in use: %s",
                       greeting->error.message);
    }
    report(greeting, greeting->credentials->config ? use_credentials(greeting) : KL_DENIED);
}

static void on_fresh_credentials(struct kl_task *task)
{
    struct kl_greeting *greeting = take_back(&KL_CONTAINER_OF(task, struct kl_greeting, task)->job);
    if (greeting) {
        report(greeting, use_credentials(greeting));
    }
}

static void fetch_credentials(struct kl_greeting *greeting)
{
    kl_config_release(greeting->config);
    greeting->config = kl_rcu_acquire(greeting->options->config);
    if (kl_credentials_are_fresh(greeting->credentials, greeting->config)) {
        greeting->is_working = true;
        greeting->task.run = on_fresh_credentials;
        kl_loop_post(greeting->options->loop, &greeting->task);
    } else {
        submit(greeting, load_credentials, on_credentials);
    }
}

static void step(struct kl_job *job)
{
    struct kl_greeting *greeting = KL_CONTAINER_OF(job, struct kl_greeting, job);
    greeting->token.size = 0;
    greeting->status = kl_sasl_step(greeting->sasl, kl_buf_bytes(&greeting->challenge),
                                    &greeting->token, &greeting->error);
}

static enum kl_status send_token(struct kl_greeting *greeting)
{
    if (greeting->status != KL_OK && greeting->status != KL_AGAIN) {
        return KL_DENIED;
    }
    if (greeting->status == KL_OK && greeting->token.size == 0) {
        return finish_login(greeting);
    }
    const struct kl_sasl_authenticate_request request = { kl_buf_bytes(&greeting->token) };
    return ask(greeting, &kl_sasl_authenticate_schema, SASL_AUTHENTICATE_VERSION, &request);
}

static void on_stepped(struct kl_job *job)
{
    struct kl_greeting *greeting = take_back(job);
    if (greeting) {
        report(greeting, send_token(greeting));
    }
}

static enum kl_status take_challenge(struct kl_greeting *greeting, struct kl_bytes challenge,
                                     struct kl_error *error)
{
    greeting->challenge.size = 0;
    kl_buf_append(&greeting->challenge, challenge.data, challenge.size);
    if (kl_sasl_step_blocks(greeting->sasl)) {
        submit(greeting, step, on_stepped);
        return KL_AGAIN;
    }
    step(&greeting->job);
    *error = greeting->error;
    return send_token(greeting);
}

static enum kl_status take_versions(struct kl_greeting *greeting, struct kl_response *response,
                                    struct kl_error *error)
{
    const struct kl_api_versions_response *body = response->reply.body;
    if (body->error_code != KL_WIRE_NONE) {
        return kl_fail(error, KL_INVALID, "it answered ApiVersions with %s",
                       kl_wire_error_name(body->error_code));
    }
    kl_reply_keep(&response->reply);
    greeting->versions = response;
    return greeting->credentials->contexts.sasl ? ask_handshake(greeting) : KL_OK;
}

static enum kl_status take_handshake(struct kl_greeting *greeting,
                                     const struct kl_sasl_handshake_response *body,
                                     struct kl_error *error)
{
    if (body->error_code != KL_WIRE_NONE) {
        return kl_fail(error, KL_DENIED, "it refused SASL mechanism %.*s: %s",
                       KL_STR_ARG(mechanism_of(greeting)), kl_wire_error_name(body->error_code));
    }
    return take_challenge(greeting, KL_BYTES_EMPTY, error);
}

static enum kl_status take_answer(struct kl_greeting *greeting,
                                  const struct kl_sasl_authenticate_response *body,
                                  struct kl_error *error)
{
    if (body->error_code != KL_WIRE_NONE) {
        return kl_fail(error, KL_DENIED, "it refused our %.*s credentials: %.*s",
                       KL_STR_ARG(mechanism_of(greeting)), KL_STR_ARG(body->error_message));
    }
    greeting->lifetime_ms = body->session_lifetime_ms;
    return greeting->status == KL_OK ? finish_login(greeting)
                                     : take_challenge(greeting, body->auth_bytes, error);
}

enum kl_status kl_greeting_continue(struct kl_greeting *greeting, struct kl_response *response,
                                    struct kl_error *error)
{
    const struct kl_api_schema *api = greeting->asked;
    greeting->asked = NULL;
    enum kl_status status =
        api ? kl_response_decode(response, api, greeting->asked_version, greeting->correlation_id,
                                 error)
            : kl_fail(error, KL_INVALID, "it sent a response that nothing asked for");
    if (status == KL_OK && api == &kl_api_versions_schema) {
        status = take_versions(greeting, response, error);
    } else if (status == KL_OK && api == &kl_sasl_handshake_schema) {
        status = take_handshake(greeting, response->reply.body, error);
    } else if (status == KL_OK) {
        status = take_answer(greeting, response->reply.body, error);
    }
    kl_reply_release(&response->reply);
    return status;
}

struct kl_greeting *
kl_greeting_start(const struct kl_client_options *options, struct kl_wire *wire,
                  struct kl_credentials *credentials,
                  void (*on_moved)(void *, enum kl_status, const struct kl_error *), void *arg)
{
    struct kl_greeting *greeting = KL_NEW(struct kl_greeting);
    greeting->options = options;
    greeting->wire = wire;
    greeting->credentials = credentials;
    greeting->on_moved = on_moved;
    greeting->arg = arg;
    greeting->renew_at_ms = INT64_MAX;
    greeting->is_for_controller = options->target == KL_TO_CONTROLLER;
    if (options->local ||
        kl_credentials_protocol(kl_rcu_read(options->config), greeting->is_for_controller) ==
            KL_PROTOCOL_PLAINTEXT) {
        ask_versions(greeting);
    } else {
        fetch_credentials(greeting);
    }
    return greeting;
}

bool kl_greeting_is_stale(const struct kl_greeting *greeting, int64_t now_ms)
{
    return now_ms >= greeting->renew_at_ms;
}

void kl_greeting_renew(struct kl_greeting *greeting)
{
    fetch_credentials(greeting);
}

int16_t kl_greeting_version(const struct kl_greeting *greeting, const struct kl_api_schema *api,
                            struct kl_versions versions)
{
    if (!greeting->versions) {
        return -1;
    }
    const struct kl_api_versions_response *body = greeting->versions->reply.body;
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
