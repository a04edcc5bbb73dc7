/* The outgoing client: connects on demand, and matches responses to requests. Requests stay in
 * one list in send order. The public functions only queue or fail requests; a posted task
 * connects, sends, and runs the callbacks. */
#include "klamm/net/client.h"

#include "client/dialer.h"
#include "client/handshake.h"
#include "klamm/base/endian.h"
#include "klamm/config/config.h"
#include "klamm/net/socket_server.h"
#include "klamm/protocol/frame.h"

/* The response size limit during the handshake. It is small because the peer may not be a Kafka
 * node at all, and its first bytes could read as a huge size. */
#define HANDSHAKE_MAX_FRAME_BYTES KL_MIB

enum request_state {
    REQUEST_WAITING, /* Waiting for the client to become ready. */
    REQUEST_SENDING,
    REQUEST_SENT,
    REQUEST_COMPLETE,
};

struct request {
    struct kl_list link;
    struct kl_client *client;
    struct kl_client_request spec;
    enum request_state state;
    int32_t correlation_id;
    int16_t version;
    struct kl_outgoing outgoing;
    struct kl_timer timer;
    struct kl_response *response;
};

/* Any failure returns the client to CLIENT_DISCONNECTED. */
enum client_state {
    CLIENT_DISCONNECTED,
    CLIENT_CONNECTING,  /* The dialer is resolving the host or connecting. */
    CLIENT_HANDSHAKING, /* The handshake uses the socket, and requests wait. */
    CLIENT_READY,       /* SASL re-authentication goes from here back to CLIENT_HANDSHAKING. */
};

struct kl_client {
    enum client_state state;
    struct kl_client_options options;
    struct kl_arena texts;
    const char *peer_name;

    struct kl_dialer *dialer;
    struct kl_client_socket sock;
    struct kl_credentials credentials;
    struct kl_client_handshake *handshake;

    struct kl_list requests;
    size_t request_count;
    int32_t next_correlation_id;

    struct kl_task task;
    bool is_task_posted;
    bool is_closed;
};

static struct request *request_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct request, link);
}

static void run_soon(struct kl_client *client)
{
    if (!client->is_task_posted) {
        client->is_task_posted = true;
        kl_loop_post(client->options.loop, &client->task);
    }
}

static void complete(struct request *request, struct kl_response *response)
{
    response->reply.version = request->version;
    request->response = response;
    request->state = REQUEST_COMPLETE;
    kl_timer_stop(&request->timer);
    run_soon(request->client);
}

static void fail(struct request *request, enum kl_reply_outcome outcome, const char *cause)
{
    struct kl_response *response = kl_response_new(0);
    response->reply.outcome = outcome;
    response->reply.cause =
        kl_arena_format(&response->arena, "%s: %s", request->client->peer_name, cause).data;
    complete(request, response);
}

static void disconnect(struct kl_client *client, enum kl_reply_outcome outcome, const char *cause)
{
    KL_LIST_EACH(link, &client->requests) {
        if (request_of(link)->state != REQUEST_COMPLETE) {
            fail(request_of(link), outcome, cause);
        }
    }
    if (client->dialer) {
        kl_dialer_cancel(client->dialer);
        client->dialer = NULL;
    }
    kl_client_socket_close(&client->sock);
    kl_client_handshake_free(client->handshake);
    client->handshake = NULL;
    client->state = CLIENT_DISCONNECTED;
}

static void disconnect_on_failure(struct kl_client *client, enum kl_status status,
                                  const struct kl_error *error)
{
    if (status == KL_DENIED) {
        client->credentials.were_rejected = true;
        disconnect(client, KL_REPLY_DENIED, error->message);
    } else if (status == KL_INVALID) {
        disconnect(client, KL_REPLY_MALFORMED, error->message);
    } else if (status != KL_OK) {
        disconnect(client, KL_REPLY_DISCONNECTED, error->message);
    }
}

static void on_sent(struct kl_outgoing *outgoing)
{
    struct request *request = KL_CONTAINER_OF(outgoing, struct request, outgoing);
    kl_chain_fini(&outgoing->chain);
    if (request->state == REQUEST_SENDING) {
        request->state = REQUEST_SENT;
    }
}

static void queue_for_sending(struct request *request)
{
    struct kl_client *client = request->client;
    const struct kl_client_request *spec = &request->spec;
    request->version = spec->versions.max;
    if (!spec->is_unadvertised) {
        request->version =
            kl_client_handshake_version(client->handshake, spec->api, spec->versions);
    }
    if (request->version < 0) {
        struct kl_error cause;
        kl_fail(&cause, KL_UNSUPPORTED, "it supports no version of %s from %d to %d",
                spec->api->name, spec->versions.min, spec->versions.max);
        fail(request, KL_REPLY_UNSUPPORTED, cause.message);
        return;
    }
    if (spec->body) {
        kl_encode_request(&request->outgoing.chain, spec->api, request->version,
                          request->correlation_id, kl_str_from(client->options.client_id),
                          spec->body);
    }
    request->state = REQUEST_SENDING;
    kl_output_push(&client->sock.output, &request->outgoing);
}

static void become_ready(struct kl_client *client)
{
    const size_t max_bytes = client->options.max_response_bytes;
    client->sock.max_frame_bytes = max_bytes > 0 ? max_bytes : INT32_MAX;
    client->state = CLIENT_READY;
    KL_LIST_EACH(link, &client->requests) {
        if (request_of(link)->state == REQUEST_WAITING) {
            queue_for_sending(request_of(link));
        }
    }
}

static enum kl_status on_frame(void *arg, struct kl_response *response, struct kl_error *error)
{
    struct kl_client *client = arg;
    if (client->state == CLIENT_HANDSHAKING) {
        const enum kl_status status =
            kl_client_handshake_continue(client->handshake, response, error);
        if (status == KL_OK) {
            become_ready(client);
        }
        return status == KL_AGAIN ? KL_OK : status;
    }
    struct kl_list *link = client->requests.next;
    while (link != &client->requests && request_of(link)->state == REQUEST_COMPLETE) {
        link = link->next;
    }
    struct request *request = link != &client->requests ? request_of(link) : NULL;
    const enum kl_status status =
        request && request->state == REQUEST_SENT
            ? kl_response_decode(response, request->spec.api, request->version,
                                 request->correlation_id, error)
            : kl_fail(error, KL_INVALID, "it sent a response while no request was in flight");
    if (request && status == KL_OK) {
        complete(request, response);
    } else {
        kl_reply_release(&response->reply);
    }
    return status;
}

static void on_ready(void *arg, unsigned events)
{
    struct kl_client *client = arg;
    struct kl_error error;
    enum kl_status status = KL_OK;
    if (events & (KL_READABLE | KL_FAILED)) {
        status = kl_client_socket_receive(&client->sock, on_frame, client, &error);
    }
    if (status == KL_OK) {
        status = kl_client_socket_send(&client->sock, &error);
    }
    disconnect_on_failure(client, status, &error);
}

static void on_handshake_progress(void *arg, enum kl_status status, const struct kl_error *error)
{
    struct kl_client *client = arg;
    if (status == KL_OK) {
        become_ready(client);
    }
    run_soon(client);
    disconnect_on_failure(client, status == KL_AGAIN ? KL_OK : status, error);
}

static void start_handshake(struct kl_client *client, int fd)
{
    struct kl_error error;
    if (kl_client_socket_open(&client->sock, client->options.loop, fd, on_ready, client, &error) !=
        KL_OK) {
        disconnect(client, KL_REPLY_UNREACHABLE, error.message);
        return;
    }
    client->sock.max_frame_bytes = HANDSHAKE_MAX_FRAME_BYTES;
    client->state = CLIENT_HANDSHAKING;
    client->handshake = kl_client_handshake_start(
        &client->options, &client->sock, &client->credentials, on_handshake_progress, client);
    run_soon(client);
}

static void on_dialed(void *arg, const struct kl_dial_result *result)
{
    struct kl_client *client = arg;
    client->dialer = NULL;
    if (result->fd >= 0) {
        start_handshake(client, result->fd);
    } else {
        disconnect(client, result->is_refused ? KL_REPLY_REFUSED : KL_REPLY_UNREACHABLE,
                   result->error.message);
    }
}

static void connect_to_peer(struct kl_client *client)
{
    const struct kl_client_options *options = &client->options;
    if (options->local) {
        struct kl_dial_result result = { .fd = -1 };
        result.is_refused =
            kl_socket_server_connect_local(options->local, &result.fd, &result.error) == KL_CLOSED;
        on_dialed(client, &result);
        return;
    }
    const struct kl_config *config = kl_rcu_read(options->config);
    client->state = CLIENT_CONNECTING;
    client->dialer = kl_dialer_start(&(struct kl_dial_options){
        .loop = options->loop,
        .executors = options->executors,
        .host = options->host,
        .port = options->port,
        .socket = { .keepalive = { kl_config_int(config, KL_SET_KEEPALIVE_IDLE_SECONDS),
                                   kl_config_int(config, KL_SET_KEEPALIVE_INTERVAL_SECONDS),
                                   kl_config_int(config, KL_SET_KEEPALIVE_PROBES) },
                    .receive_buffer_bytes = options->receive_buffer_bytes },
        .on_done = on_dialed,
        .arg = client,
    });
}

static bool first_is_complete(const struct kl_client *client)
{
    return client->request_count > 0 &&
           request_of(client->requests.next)->state == REQUEST_COMPLETE;
}

static void deliver_first(struct kl_client *client)
{
    struct request *request = request_of(kl_list_pop_front(&client->requests));
    client->request_count--;
    request->spec.on_reply(request->spec.arg, &request->response->reply);
    kl_reply_release(&request->response->reply);
    kl_chain_fini(&request->outgoing.chain);
    free(request);
}

/* Starts SASL re-authentication (KIP-368) once the first request is waiting for it. All earlier
 * requests have completed by then, so no other response is in flight. */
static void reauthenticate_if_due(struct kl_client *client)
{
    if (client->state == CLIENT_READY && client->request_count > 0 &&
        request_of(client->requests.next)->state == REQUEST_WAITING) {
        client->state = CLIENT_HANDSHAKING;
        kl_client_handshake_reauthenticate(client->handshake);
    }
}

static void on_task(struct kl_task *task)
{
    struct kl_client *client = KL_CONTAINER_OF(task, struct kl_client, task);
    client->is_task_posted = false;
    /* Deliver at most as many results as there were requests at the start. Otherwise a callback
     * that immediately retries a request that fails immediately could block the loop forever. */
    for (size_t left = client->request_count; left > 0 && first_is_complete(client); left--) {
        deliver_first(client);
    }
    if (client->is_task_posted) {
        return;
    }
    if (client->is_closed) {
        kl_credentials_fini(&client->credentials);
        kl_arena_fini(&client->texts);
        free(client);
    } else if (client->state == CLIENT_HANDSHAKING || client->state == CLIENT_READY) {
        reauthenticate_if_due(client);
        struct kl_error error;
        disconnect_on_failure(client, kl_client_socket_send(&client->sock, &error), &error);
    } else if (client->state == CLIENT_DISCONNECTED && client->request_count > 0) {
        connect_to_peer(client);
    }
}

static void on_timeout(struct kl_timer *timer)
{
    const struct request *request = KL_CONTAINER_OF(timer, struct request, timer);
    struct kl_error cause;
    kl_fail(&cause, KL_TIMEOUT, "%s timed out after %lld ms%s", request->spec.api->name,
            (long long)request->spec.timeout_ms,
            request->state == REQUEST_WAITING ? ", while connecting" : "");
    disconnect(request->client, KL_REPLY_TIMEOUT, cause.message);
}

struct kl_client *kl_client_new(const struct kl_client_options *options)
{
    struct kl_client *client = KL_NEW(struct kl_client);
    struct kl_arena *texts = &client->texts;
    char endpoint[KL_ENDPOINT_TEXT_SIZE];
    const char *peer_name =
        options->local ? "this node" : kl_endpoint_format(options->host, options->port, endpoint);
    client->options = *options;
    client->options.host = kl_arena_str(texts, kl_str_from(options->host)).data;
    client->options.client_id = kl_arena_str(texts, kl_str_from(options->client_id)).data;
    client->peer_name = kl_arena_str(texts, kl_str_from(peer_name)).data;
    client->task.run = on_task;
    kl_list_init(&client->requests);
    return client;
}

static void encode_raw(struct request *request, struct kl_bytes body)
{
    const struct kl_client_request *spec = &request->spec;
    KL_ASSERT(spec->versions.min == spec->versions.max);
    struct kl_buf *out = &request->outgoing.chain.buf;
    kl_buf_extend(out, KL_FRAME_PREFIX_SIZE);
    kl_encode_request_header(out, spec->api, spec->versions.max, request->correlation_id,
                             kl_str_from(request->client->options.client_id));
    kl_buf_append(out, body.data, body.size);
    kl_store_i32(out->data, (int32_t)(out->size - KL_FRAME_PREFIX_SIZE));
}

static bool is_ready(const struct kl_client *client)
{
    return client->state == CLIENT_READY &&
           !kl_client_handshake_needs_reauthentication(client->handshake,
                                                       kl_loop_now_ms(client->options.loop));
}

void kl_client_send(struct kl_client *client, const struct kl_client_request *request)
{
    KL_ASSERT_OWNER(client->options.loop);
    KL_ASSERT(!client->is_closed && request->timeout_ms > 0);
    struct request *queued = KL_NEW(struct request);
    queued->client = client;
    queued->spec = *request;
    queued->version = -1;
    queued->outgoing.on_done = on_sent;
    queued->correlation_id = client->next_correlation_id;
    client->next_correlation_id =
        queued->correlation_id == INT32_MAX ? 0 : queued->correlation_id + 1;
    kl_timer_init(&queued->timer, client->options.loop, on_timeout);
    kl_timer_start(&queued->timer, request->timeout_ms);
    kl_list_push_back(&client->requests, &queued->link);
    client->request_count++;
    if (!request->body) {
        encode_raw(queued, request->raw_body);
    }
    if (is_ready(client)) {
        queue_for_sending(queued);
    }
    run_soon(client);
}

int16_t kl_client_version(const struct kl_client *client, const struct kl_api_schema *api,
                          struct kl_versions versions)
{
    if (!client->handshake) {
        return -1;
    }
    return kl_client_handshake_version(client->handshake, api, versions);
}

size_t kl_client_outstanding(const struct kl_client *client)
{
    return client->request_count;
}

void kl_client_reset(struct kl_client *client)
{
    KL_ASSERT_OWNER(client->options.loop);
    disconnect(client, KL_REPLY_CANCELLED, "the request was cancelled");
}

void kl_client_close(struct kl_client *client)
{
    kl_client_reset(client);
    client->is_closed = true;
    run_soon(client);
}
