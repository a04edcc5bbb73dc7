/* Sends the broker's own requests, and clients' forwarded requests, over a controller channel. */
#include "forwarding.h"

#include "cross_loop_call.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/protocol/messages/envelope.h"
#include "klamm/protocol/messages/principal.h"

/* The longest that a forwarded request's response waits for the image to catch up. */
#define READ_OWN_WRITE_MS 1000

#define SYNC_TIMEOUT_MS 30000

struct plain_call {
    struct kl_cross_loop_call cross_loop;
    struct kl_channel *channel;
    struct kl_controller_request pending;
    struct kl_cluster_call call;
    enum kl_status status;
    struct kl_reply *reply;
};

static void on_plain_response(struct kl_controller_request *pending, enum kl_status status,
                              struct kl_reply *reply)
{
    struct plain_call *plain = KL_CONTAINER_OF(pending, struct plain_call, pending);
    plain->status = status;
    plain->reply = reply;
    if (reply) {
        kl_reply_retain(reply);
    }
    kl_cross_loop_call_return(&plain->cross_loop);
}

static void send_plain(struct kl_cross_loop_call *cross_loop)
{
    struct plain_call *plain = KL_CONTAINER_OF(cross_loop, struct plain_call, cross_loop);
    kl_channel_send(plain->channel, &plain->pending);
}

static void complete_plain(struct kl_cross_loop_call *cross_loop)
{
    struct plain_call *plain = KL_CONTAINER_OF(cross_loop, struct plain_call, cross_loop);
    plain->call.on_reply(plain->call.arg, plain->status, plain->reply ? plain->reply->body : NULL);
    if (plain->reply) {
        kl_reply_release(plain->reply);
    }
    free(plain);
}

void kl_forwarding_send(struct kl_cluster_context *context, struct kl_channel *channel,
                        const struct kl_cluster_call *call)
{
    struct plain_call *plain = KL_NEW(struct plain_call);
    plain->cross_loop = (struct kl_cross_loop_call){ context, .on_control = send_plain,
                                                     .on_caller = complete_plain };
    plain->pending = (struct kl_controller_request){
        .api = call->schema,
        .versions = call->schema->versions,
        .request = call->request,
        .deadline_ms = kl_deadline_ms(kl_monotonic_ms(), KL_MAX(call->timeout_ms, 0)),
        .on_done = on_plain_response,
    };
    plain->channel = channel;
    plain->call = *call;
    plain->status = KL_CLOSED;
    kl_cross_loop_call_start(&plain->cross_loop);
}

struct forwarded_call {
    struct kl_cross_loop_call cross_loop;
    struct kl_channel *channel;
    struct kl_metadata_sync *sync;
    struct kl_controller_request pending;
    struct kl_metadata_sync_wait wait;
    struct kl_envelope_request envelope;
    struct kl_arena arena;
    void (*on_reply)(void *arg, enum kl_status status, struct kl_bytes response);
    void *arg;
    enum kl_status status;
    struct kl_bytes response;
};

static enum kl_status envelope_status(int16_t code)
{
    switch (code) {
    case KL_WIRE_NONE:
        return KL_OK;
    case KL_WIRE_UNSUPPORTED_VERSION:
        return KL_UNSUPPORTED;
    case KL_WIRE_CLUSTER_AUTHORIZATION_FAILED:
        return KL_DENIED;
    default:
        return KL_INVALID;
    }
}

/* The controller's response is returned even if the image did not catch up in time. */
static void on_synced(struct kl_metadata_sync_wait *wait)
{
    kl_cross_loop_call_return(&KL_CONTAINER_OF(wait, struct forwarded_call, wait)->cross_loop);
}

static void on_envelope_response(struct kl_controller_request *pending, enum kl_status status,
                                 struct kl_reply *reply)
{
    struct forwarded_call *call = KL_CONTAINER_OF(pending, struct forwarded_call, pending);
    const struct kl_envelope_response *response = reply ? reply->body : NULL;
    call->status = response ? envelope_status(response->error_code) : status;
    if (response && call->status == KL_OK) {
        call->response = kl_arena_bytes(&call->arena, response->response_data);
        call->wait.deadline_ms = kl_monotonic_ms() + READ_OWN_WRITE_MS;
        call->wait.on_done = on_synced;
        kl_metadata_sync_add(call->sync, &call->wait);
        return;
    }
    if (response) {
        KL_LOG_LIMITED(CLUSTER, WARN, "the controller refused a forwarded request: %s",
                       kl_wire_error_name(response->error_code));
    }
    kl_cross_loop_call_return(&call->cross_loop);
}

static void send_envelope(struct kl_cross_loop_call *cross_loop)
{
    struct forwarded_call *call = KL_CONTAINER_OF(cross_loop, struct forwarded_call, cross_loop);
    kl_channel_send(call->channel, &call->pending);
}

static void complete_forwarded(struct kl_cross_loop_call *cross_loop)
{
    struct forwarded_call *call = KL_CONTAINER_OF(cross_loop, struct forwarded_call, cross_loop);
    call->on_reply(call->arg, call->status, call->response);
    kl_arena_fini(&call->arena);
    free(call);
}

static struct kl_bytes encode_principal(const struct kl_cluster_forward *forward,
                                        struct kl_arena *arena)
{
    const struct kl_principal_data principal = {
        .type = forward->principal_type,
        .name = forward->principal_name,
        .token_authenticated = forward->token_authenticated,
    };
    struct kl_buf encoded = { 0 };
    kl_encode_i16(&encoded, 0);
    kl_encode_buf(&encoded, &kl_principal_data_schema, 0, &principal);
    const struct kl_bytes bytes = kl_arena_bytes(arena, kl_buf_bytes(&encoded));
    kl_buf_fini(&encoded);
    return bytes;
}

void kl_forwarding_send_envelope(struct kl_cluster_context *context, struct kl_channel *channel,
                                 struct kl_metadata_sync *sync,
                                 const struct kl_cluster_forward *forward)
{
    struct forwarded_call *call = KL_NEW(struct forwarded_call);
    call->cross_loop = (struct kl_cross_loop_call){ context, .on_control = send_envelope,
                                                    .on_caller = complete_forwarded };
    call->envelope = (struct kl_envelope_request){
        .request_data = kl_arena_bytes(&call->arena, forward->request),
        .request_principal = encode_principal(forward, &call->arena),
        .client_host_address = kl_arena_bytes(&call->arena, forward->client_address),
    };
    call->pending = (struct kl_controller_request){
        .api = &kl_envelope_schema,
        .versions = kl_envelope_schema.versions,
        .request = &call->envelope,
        .deadline_ms = kl_deadline_ms(kl_monotonic_ms(), KL_MAX(forward->timeout_ms, 0)),
        .on_done = on_envelope_response,
    };
    call->channel = channel;
    call->sync = sync;
    call->on_reply = forward->on_reply;
    call->arg = forward->arg;
    call->status = KL_CLOSED;
    kl_cross_loop_call_start(&call->cross_loop);
}

struct sync_call {
    struct kl_cross_loop_call cross_loop;
    struct kl_metadata_sync *sync;
    struct kl_metadata_sync_wait wait;
    void (*on_done)(void *arg, bool is_synced);
    void *arg;
};

static void on_sync_done(struct kl_metadata_sync_wait *wait)
{
    kl_cross_loop_call_return(&KL_CONTAINER_OF(wait, struct sync_call, wait)->cross_loop);
}

static void start_sync(struct kl_cross_loop_call *cross_loop)
{
    struct sync_call *call = KL_CONTAINER_OF(cross_loop, struct sync_call, cross_loop);
    kl_metadata_sync_add(call->sync, &call->wait);
}

static void complete_sync(struct kl_cross_loop_call *cross_loop)
{
    struct sync_call *call = KL_CONTAINER_OF(cross_loop, struct sync_call, cross_loop);
    call->on_done(call->arg, call->wait.is_synced);
    free(call);
}

void kl_forwarding_sync_image(struct kl_cluster_context *context, struct kl_metadata_sync *sync,
                              void (*on_done)(void *arg, bool is_synced), void *arg)
{
    struct sync_call *call = KL_NEW(struct sync_call);
    *call = (struct sync_call){
        .cross_loop = { context, .on_control = start_sync, .on_caller = complete_sync },
        .sync = sync,
        .wait = { .deadline_ms = kl_monotonic_ms() + SYNC_TIMEOUT_MS, .on_done = on_sync_done },
        .on_done = on_done,
        .arg = arg,
    };
    kl_cross_loop_call_start(&call->cross_loop);
}
