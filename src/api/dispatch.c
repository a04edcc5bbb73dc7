/* Decodes each request frame, finds its API in the table, and runs the handler. */
#include "klamm/api/dispatch.h"

#include "discovery/discovery.h"
#include "klamm/protocol/frame.h"
#include "request_internal.h"
#include "request_memory.h"
#include "throttle.h"
#include "usage/meter.h"

static enum kl_status decode_body(struct kl_request_context *context, struct kl_decoder *decoder,
                                  struct kl_error *error)
{
    struct kl_request *request = &context->request;
    const struct kl_schema *schema = &context->route->api->schema->request;
    request->body = kl_arena_alloc(request->arena, schema->size);
    /* Bytes after the body are ignored, as in Kafka: some clients send them. */
    if (kl_decode(decoder, schema, request->version, request->body)) {
        return kl_request_reserve_memory(request, decoder, error);
    }
    return kl_fail(error, decoder->over_limit ? KL_LIMIT : KL_INVALID, "%s", decoder->error);
}

enum kl_status kl_request_decode(struct kl_request_context *context, struct kl_error *error)
{
    struct kl_request *request = &context->request;
    struct kl_decoder decoder = { .rest = context->frame, .arena = request->arena };
    kl_request_set_decode_limits(request, &decoder);
    struct kl_request_header header;
    if (!kl_decode_request_header(&decoder, &header)) {
        return kl_fail(error, KL_INVALID, "%s", decoder.error);
    }
    request->version = header.request_api_version;
    request->client_id = header.client_id.data ? header.client_id : KL_STR("");
    context->correlation_id = header.correlation_id;
    context->route = kl_route_find(request->is_on_controller ? KL_ON_CONTROLLER : KL_ON_BROKER,
                                   header.request_api_key);
    if (!context->route) {
        const struct kl_api_schema *known = kl_api_schema_find(header.request_api_key);
        return kl_fail(error, KL_UNSUPPORTED, "API key %d (%s) is not served on a %s listener",
                       header.request_api_key, known ? known->name : "unknown",
                       request->is_on_controller ? "controller" : "broker");
    }
    const struct kl_api *api = context->route->api;
    if (!kl_versions_have(api->versions, request->version)) {
        return kl_fail(error, KL_UNSUPPORTED, "%s version %d is not served, only %d to %d",
                       api->schema->name, request->version, api->versions.min, api->versions.max);
    }
    return decode_body(context, &decoder, error);
}

static void dispatch(const struct kl_services *services, struct kl_call *call,
                     bool is_on_controller)
{
    const struct kl_peer *peer = kl_call_peer(call);
    struct kl_request_context *context = kl_arena_alloc(kl_call_arena(call), sizeof(*context));
    struct kl_request *request = &context->request;
    *context = (struct kl_request_context){
        .request.services = services,
        .request.loop = kl_call_loop(call),
        .request.call = call,
        .request.arena = kl_call_arena(call),
        .request.client_host = kl_str_from(peer->host),
        .request.listener = kl_str_from(peer->listener),
        .request.principal = *kl_call_principal(call),
        .request.is_on_controller = is_on_controller,
        .frame = { kl_call_frame(call), kl_call_frame_size(call) },
    };
    request->principal.is_this_node = peer->is_local;

    struct kl_error error;
    const enum kl_status status = kl_request_decode(context, &error);
    if (status == KL_OK) {
        kl_call_set_client_id(call, request->client_id);
        context->is_metered = !peer->is_local && !kl_throttle_is_exempt(request);
        if (context->is_metered) {
            kl_meter_count_request(request, sizeof(int32_t) + context->frame.size);
        }
        kl_throttle_handle(request);
    } else if (status == KL_UNSUPPORTED && context->route &&
               context->route->api->schema->key == KL_API_API_VERSIONS) {
        kl_api_versions_refuse_version(request, context->route->api->versions);
    } else {
        kl_call_close(call, KL_CLOSE_MALFORMED, "%s", error.message);
    }
}

void kl_api_on_broker_call(void *services, struct kl_call *call)
{
    dispatch(services, call, false);
}

void kl_api_on_controller_call(void *services, struct kl_call *call)
{
    dispatch(services, call, true);
}
