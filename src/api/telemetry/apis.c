/* Handles GetTelemetrySubscriptions and PushTelemetry (KIP-714). As in Kafka, they need no ACL.
 * Both match the client against the subscriptions' patterns, so they run on that executor. */
#include "klamm/base/clock.h"
#include "klamm/base/executors.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/net/call.h"
#include "klamm/protocol/messages/get_telemetry_subscriptions.h"
#include "klamm/protocol/messages/push_telemetry.h"
#include "klamm/record/compression.h"
#include "klamm/telemetry/store.h"
#include "table.h"

struct telemetry_request {
    struct kl_request *request;
    struct kl_job job;
    const struct kl_image *image; /* Retained. */
    struct kl_uuid instance_id;
    struct kl_str client[KL_CLIENT_PROPERTY_COUNT];
    int32_t max_push_bytes;
    size_t max_memory_bytes;
    void *response;
};

static struct telemetry_request *request_of(struct kl_job *job)
{
    return KL_CONTAINER_OF(job, struct telemetry_request, job);
}

static void respond(struct kl_job *job)
{
    const struct telemetry_request *self = request_of(job);
    kl_image_release(self->image);
    kl_request_finish(self->request, self->response);
}

static void start(struct kl_request *request, struct kl_uuid instance_id,
                  void (*work)(struct kl_job *))
{
    const struct kl_config *config = kl_request_config(request);
    struct kl_arena *arena = request->arena;
    struct kl_str software_version = kl_arena_str(arena, kl_call_client_software(request->call));
    struct kl_str software_name = KL_STR("");
    kl_str_split(&software_version, ' ', &software_name);

    struct telemetry_request *self = kl_arena_alloc(arena, sizeof(*self));
    *self = (struct telemetry_request){
        .request = request,
        .job = { .work = work, .done = respond },
        .image = kl_image_retain(kl_request_image(request)),
        .instance_id = instance_id,
        .client = {
            [KL_CLIENT_INSTANCE_ID] = kl_arena_format(arena, "%s", kl_uuid_format(instance_id).text),
            [KL_CLIENT_ID] = request->client_id,
            [KL_CLIENT_SOFTWARE_NAME] = software_name,
            [KL_CLIENT_SOFTWARE_VERSION] = software_version.data ? software_version : KL_STR(""),
            [KL_CLIENT_SOURCE_ADDRESS] = request->client_host,
            [KL_CLIENT_SOURCE_PORT] = kl_arena_format(arena, "%d", kl_call_peer(request->call)->port),
        },
        .max_push_bytes = kl_config_int(config, KL_SET_TELEMETRY_MAX_BYTES),
        .max_memory_bytes = (size_t)kl_config_long(config, KL_SET_TELEMETRY_MAX_MEMORY_BYTES),
    };
    if (kl_telemetry_has_subscriptions(self->image)) {
        kl_executors_submit(request->services->executors, KL_WORK_PATTERNS, &self->job,
                            request->loop);
    } else {
        work(&self->job);
        respond(&self->job);
    }
}

/* Offers no compression, so a push cannot expand beyond telemetry.max.bytes, and asks for
 * cumulative sums, which are what Prometheus calls counters. */
static void find_subscription(struct kl_job *job)
{
    struct telemetry_request *self = request_of(job);
    struct kl_arena *arena = self->request->arena;
    const struct kl_telemetry_subscription subscription =
        kl_telemetry_subscription_of(self->image, self->client, arena);
    struct kl_get_telemetry_subscriptions_response *response =
        kl_message_new(&kl_get_telemetry_subscriptions_schema.response, arena);
    response->client_instance_id = self->instance_id;
    response->subscription_id = subscription.id;
    response->push_interval_ms = subscription.interval_ms;
    response->telemetry_max_bytes = self->max_push_bytes;
    response->requested_metrics = subscription.prefixes;
    self->response = response;
}

static void get_subscriptions(struct kl_request *request)
{
    const struct kl_get_telemetry_subscriptions_request *body = request->body;
    const struct kl_uuid id = body->client_instance_id;
    start(request, kl_uuid_is_zero(id) ? kl_uuid_random() : id, find_subscription);
}

static enum kl_wire_error store_metrics(const struct telemetry_request *self)
{
    const struct kl_request *request = self->request;
    const struct kl_push_telemetry_request *body = request->body;
    if (kl_uuid_is_zero(self->instance_id)) {
        return KL_WIRE_INVALID_REQUEST;
    }
    const struct kl_telemetry_subscription subscription =
        kl_telemetry_subscription_of(self->image, self->client, request->arena);
    if (body->subscription_id != subscription.id) {
        return KL_WIRE_UNKNOWN_SUBSCRIPTION_ID;
    }
    if (body->compression_type != KL_COMPRESSION_NONE) {
        return KL_WIRE_UNSUPPORTED_COMPRESSION_TYPE;
    }
    if (body->metrics.size > (size_t)self->max_push_bytes) {
        return KL_WIRE_TELEMETRY_TOO_LARGE;
    }
    if (subscription.prefixes.count == 0) {
        return KL_WIRE_NONE;
    }
    const struct kl_telemetry_push push = {
        .instance_id = self->instance_id,
        .user = request->principal.name,
        .client_id = request->client_id,
        .subscription = &subscription,
        .metrics = body->metrics,
        .is_terminating = body->terminating,
    };
    return kl_telemetry_store_put(request->services->telemetry, &push, self->max_memory_bytes,
                                  kl_monotonic_ms());
}

static void take_push(struct kl_job *job)
{
    struct telemetry_request *self = request_of(job);
    struct kl_push_telemetry_response *response =
        kl_message_new(&kl_push_telemetry_schema.response, self->request->arena);
    response->error_code = store_metrics(self);
    self->response = response;
}

static void push_telemetry(struct kl_request *request)
{
    const struct kl_push_telemetry_request *body = request->body;
    start(request, body->client_instance_id, take_push);
}

const struct kl_api kl_telemetry_apis[] = {
    {
        .schema = &kl_get_telemetry_subscriptions_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_BROKER,
        .handle = get_subscriptions,
    },
    {
        .schema = &kl_push_telemetry_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_BROKER,
        .handle = push_telemetry,
    },
    { 0 },
};
