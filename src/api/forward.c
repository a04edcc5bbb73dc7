/* The broker's side of request forwarding (KIP-590): sends a client's request to the active
 * controller in an Envelope, and relays the response. */
#include "klamm/cluster/calls.h"
#include "klamm/protocol/frame.h"
#include "request_internal.h"

/* Shorter than clients' default request.timeout.ms of 30 seconds, so that the client receives the
 * error before it gives up. */
#define TIMEOUT_MS 25000

struct forwarding {
    struct kl_request *request;
    struct kl_forwarded_call call;
};

/* The controller's response is decoded rather than relayed as bytes, so that its errors can be
 * counted and its throttle time set. */
static void *decode_answer(const struct forwarding *forwarding, struct kl_bytes answer)
{
    struct kl_request *request = forwarding->request;
    const struct kl_api_schema *schema = forwarding->call.schema;
    const int16_t version = forwarding->call.version;
    struct kl_decoder decoder = {
        .rest = kl_arena_bytes(request->arena, answer),
        .arena = request->arena,
    };
    void *response = kl_arena_alloc(request->arena, schema->response.size);
    int32_t correlation_id;
    const bool is_valid = kl_decode_response_header(&decoder, schema, version, &correlation_id) &&
                          kl_decode(&decoder, &schema->response, version, response);
    return is_valid ? response : NULL;
}

static void on_reply(void *arg, enum kl_status status, struct kl_bytes answer)
{
    const struct forwarding *forwarding = arg;
    struct kl_request *request = forwarding->request;
    void *response = status == KL_OK ? decode_answer(forwarding, answer) : NULL;

    enum kl_wire_error error = KL_WIRE_UNKNOWN_SERVER_ERROR;
    if (response) {
        error = KL_WIRE_NONE;
    } else if (status == KL_TIMEOUT || status == KL_CLOSED || status == KL_LIMIT) {
        error = KL_WIRE_REQUEST_TIMED_OUT;
    } else if (status == KL_UNSUPPORTED) {
        error = KL_WIRE_UNSUPPORTED_VERSION;
    }
    forwarding->call.on_answered(request, forwarding->call.arg, response, error);
}

static struct kl_bytes address_of(const struct kl_ip *ip)
{
    const size_t size = kl_ip_is_v4(ip) ? sizeof(uint32_t) : sizeof(ip->bytes);
    return (struct kl_bytes){ ip->bytes + sizeof(ip->bytes) - size, size };
}

static void send_frame(struct kl_bytes frame, struct forwarding how)
{
    struct kl_request *request = how.request;
    struct forwarding *forwarding = kl_arena_alloc(request->arena, sizeof(*forwarding));
    *forwarding = how;
    const struct kl_cluster_forward forward = {
        .request = frame,
        .principal_type = request->principal.type,
        .principal_name = request->principal.name,
        .token_authenticated = request->principal.is_token_authenticated,
        .client_address = address_of(&kl_call_peer(request->call)->ip),
        .timeout_ms = how.call.timeout_ms,
        .on_reply = on_reply,
        .arg = forwarding,
    };
    kl_cluster_forward(request->services->cluster, &forward);
}

static void relay(struct kl_request *request, void *arg, void *response, enum kl_wire_error error)
{
    (void)arg;
    const struct kl_api *api = kl_request_context_of(request)->route->api;
    if (response) {
        kl_request_finish(request, response);
    } else if (error == KL_WIRE_UNSUPPORTED_VERSION) {
        kl_request_close_connection(request, "the controller does not serve %s version %d",
                                    api->schema->name, request->version);
    } else {
        kl_route_find(KL_ON_CONTROLLER, api->schema->key)->api->refuse(request, error);
    }
}

/* Describes a call with the API and version of the request itself. */
static struct kl_forwarded_call same_call(struct kl_request *request)
{
    return (struct kl_forwarded_call){
        .schema = kl_request_context_of(request)->route->api->schema,
        .version = request->version,
        .timeout_ms = TIMEOUT_MS,
        .on_answered = relay,
    };
}

void kl_request_forward(struct kl_request *request)
{
    send_frame(kl_request_context_of(request)->frame,
               (struct forwarding){ request, same_call(request) });
}

void kl_request_forward_call(struct kl_request *request, const struct kl_forwarded_call *call)
{
    struct kl_buf frame = { 0 };
    kl_encode_request_header(&frame, call->schema, call->version,
                             kl_request_context_of(request)->correlation_id, request->client_id);
    kl_encode_buf(&frame, &call->schema->request, call->version, call->body);
    send_frame(kl_buf_bytes(&frame), (struct forwarding){ request, *call });
    kl_buf_fini(&frame);
}

void kl_request_forward_body(struct kl_request *request, const void *body,
                             void (*on_answered)(struct kl_request *, void *, void *,
                                                 enum kl_wire_error),
                             void *arg)
{
    struct kl_forwarded_call call = same_call(request);
    call.body = body;
    call.on_answered = on_answered;
    call.arg = arg;
    kl_request_forward_call(request, &call);
}
