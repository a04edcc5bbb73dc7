/* Calls from any loop: plain requests, and forwarded ones. */
#include "klamm/cluster/calls.h"

#include "internal.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/protocol/messages/envelope.h"
#include "klamm/protocol/messages/principal.h"

/* The longest that a forwarded request's reply waits for the image. */
#define READ_OWN_WRITE_MS 1000

static void on_trip_home(struct kl_task *task)
{
    struct kl_trip *trip = KL_CONTAINER_OF(task, struct kl_trip, task);
    trip->on_home(trip);
}

void kl_trip_return(struct kl_trip *trip)
{
    trip->task.run = on_trip_home;
    kl_loop_post(trip->home, &trip->task);
}

static void on_trip_arrived(struct kl_task *task)
{
    struct kl_trip *trip = KL_CONTAINER_OF(task, struct kl_trip, task);
    if (trip->cluster->is_stopped) {
        kl_trip_return(trip);
    } else {
        trip->on_control(trip);
    }
}

void kl_trip_start(struct kl_trip *trip)
{
    trip->home = kl_loop_current();
    KL_ASSERT(trip->home != NULL);
    trip->task.run = on_trip_arrived;
    kl_loop_post(trip->cluster->is_stopped ? trip->home : trip->cluster->options.loop, &trip->task);
}

struct plain_call {
    struct kl_trip trip;
    struct kl_controller_request errand;
    struct kl_cluster_call call;
    enum kl_status status;
    struct kl_reply *reply;
};

static void on_plain_answered(struct kl_controller_request *errand, enum kl_status status,
                              struct kl_reply *reply)
{
    struct plain_call *plain = KL_CONTAINER_OF(errand, struct plain_call, errand);
    plain->status = status;
    plain->reply = reply;
    if (reply) {
        kl_reply_keep(reply);
    }
    kl_trip_return(&plain->trip);
}

static void send_plain(struct kl_trip *trip)
{
    struct plain_call *plain = KL_CONTAINER_OF(trip, struct plain_call, trip);
    const int16_t key = plain->call.schema->key;
    const bool is_urgent = key == KL_API_ALTER_PARTITION || key == KL_API_ALLOCATE_PRODUCER_IDS;
    kl_channel_send(&trip->cluster->channels[is_urgent ? KL_CHANNEL_URGENT : KL_CHANNEL_ADMIN],
                    &plain->errand);
}

static void complete_plain(struct kl_trip *trip)
{
    struct plain_call *plain = KL_CONTAINER_OF(trip, struct plain_call, trip);
    plain->call.on_reply(plain->call.arg, plain->status, plain->reply ? plain->reply->body : NULL);
    if (plain->reply) {
        kl_reply_release(plain->reply);
    }
    free(plain);
}

void kl_cluster_send(struct kl_cluster *cluster, const struct kl_cluster_call *call)
{
    struct plain_call *plain = KL_NEW(struct plain_call);
    plain->trip = (struct kl_trip){ cluster, .on_control = send_plain, .on_home = complete_plain };
    plain->errand = (struct kl_controller_request){
        .api = call->schema,
        .versions = call->schema->versions,
        .request = call->request,
        .deadline_ms = kl_deadline_ms(kl_monotonic_ms(), KL_MAX(call->timeout_ms, 0)),
        .on_done = on_plain_answered,
    };
    plain->call = *call;
    plain->status = KL_CLOSED;
    kl_trip_start(&plain->trip);
}

struct forwarded_call {
    struct kl_trip trip;
    struct kl_controller_request errand;
    struct kl_sync_wait wait;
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

/* The controller's answer stands even if the image did not catch up in time. */
static void on_synced(struct kl_sync_wait *wait)
{
    kl_trip_return(&KL_CONTAINER_OF(wait, struct forwarded_call, wait)->trip);
}

static void on_envelope_answered(struct kl_controller_request *errand, enum kl_status status,
                                 struct kl_reply *reply)
{
    struct forwarded_call *call = KL_CONTAINER_OF(errand, struct forwarded_call, errand);
    const struct kl_envelope_response *response = reply ? reply->body : NULL;
    call->status = response ? envelope_status(response->error_code) : status;
    if (response && call->status == KL_OK) {
        call->response = kl_arena_bytes(&call->arena, response->response_data);
        call->wait.deadline_ms = kl_monotonic_ms() + READ_OWN_WRITE_MS;
        call->wait.on_done = on_synced;
        kl_sync_add(call->trip.cluster->sync, &call->wait);
        return;
    }
    if (response) {
        KL_LOG_LIMITED(CLUSTER, WARN, "the controller refused a forwarded request: %s",
                       kl_wire_error_name(response->error_code));
    }
    kl_trip_return(&call->trip);
}

static void send_envelope(struct kl_trip *trip)
{
    struct forwarded_call *call = KL_CONTAINER_OF(trip, struct forwarded_call, trip);
    kl_channel_send(&trip->cluster->channels[KL_CHANNEL_ADMIN], &call->errand);
}

static void complete_forwarded(struct kl_trip *trip)
{
    struct forwarded_call *call = KL_CONTAINER_OF(trip, struct forwarded_call, trip);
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

void kl_cluster_forward(struct kl_cluster *cluster, const struct kl_cluster_forward *forward)
{
    struct forwarded_call *call = KL_NEW(struct forwarded_call);
    call->trip =
        (struct kl_trip){ cluster, .on_control = send_envelope, .on_home = complete_forwarded };
    call->envelope = (struct kl_envelope_request){
        .request_data = kl_arena_bytes(&call->arena, forward->request),
        .request_principal = encode_principal(forward, &call->arena),
        .client_host_address = kl_arena_bytes(&call->arena, forward->client_address),
    };
    call->errand = (struct kl_controller_request){
        .api = &kl_envelope_schema,
        .versions = kl_envelope_schema.versions,
        .request = &call->envelope,
        .deadline_ms = kl_deadline_ms(kl_monotonic_ms(), KL_MAX(forward->timeout_ms, 0)),
        .on_done = on_envelope_answered,
    };
    call->on_reply = forward->on_reply;
    call->arg = forward->arg;
    call->status = KL_CLOSED;
    kl_trip_start(&call->trip);
}
