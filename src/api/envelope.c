/* Handles Envelope, the controller's side of request forwarding (KIP-590). The embedded request
 * runs with the original client's principal and address. */
#include "klamm/protocol/messages/envelope.h"

#include <arpa/inet.h>

#include "klamm/base/logging.h"
#include "klamm/protocol/messages/principal.h"
#include "request_internal.h"

static void refuse(struct kl_request *request, enum kl_wire_error error)
{
    struct kl_envelope_response response = kl_envelope_response_defaults;
    response.error_code = error;
    kl_request_finish(request, &response);
}

static bool read_principal(struct kl_bytes bytes, struct kl_principal *principal)
{
    struct kl_decoder decoder = { .rest = bytes };
    struct kl_principal_data data;
    int16_t version;
    if (!kl_decode_i16(&decoder, &version) ||
        !kl_decode(&decoder, &kl_principal_data_schema, version, &data)) {
        return false;
    }
    *principal = (struct kl_principal){
        .type = data.type,
        .name = data.name,
        .is_token_authenticated = data.token_authenticated,
    };
    return true;
}

static bool read_host(struct kl_bytes address, struct kl_arena *arena, struct kl_str *host)
{
    const bool is_v4 = address.size == sizeof(struct in_addr);
    if (!is_v4 && address.size != sizeof(struct in6_addr)) {
        return false;
    }
    char *text = kl_arena_alloc(arena, INET6_ADDRSTRLEN);
    *host =
        kl_str_from(inet_ntop(is_v4 ? AF_INET : AF_INET6, address.data, text, INET6_ADDRSTRLEN));
    return true;
}

static enum kl_wire_error unwrap(struct kl_request *envelope, struct kl_request_context *inner)
{
    const struct kl_envelope_request *body = envelope->body;
    if (!kl_request_authorize_cluster(envelope, KL_ACL_CLUSTER_ACTION)) {
        return KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    }
    *inner = (struct kl_request_context){
        .request = *envelope,
        .frame = body->request_data,
        .envelope = envelope,
    };
    inner->request.is_forwarded = true;
    if (!read_principal(body->request_principal, &inner->request.principal)) {
        return KL_WIRE_PRINCIPAL_DESERIALIZATION_FAILURE;
    }
    if (!read_host(body->client_host_address, envelope->arena, &inner->request.client_host)) {
        return KL_WIRE_INVALID_REQUEST;
    }
    struct kl_error error;
    const enum kl_status status = kl_request_decode(inner, &error);
    if (status != KL_OK) {
        KL_LOG_LIMITED(API, WARN, "refused an Envelope from %.*s: %s",
                       KL_STR_ARG(envelope->client_host), error.message);
        return status == KL_UNSUPPORTED ? KL_WIRE_UNSUPPORTED_VERSION : KL_WIRE_INVALID_REQUEST;
    }
    return inner->route->api->is_forwarded ? KL_WIRE_NONE : KL_WIRE_INVALID_REQUEST;
}

static void handle(struct kl_request *request)
{
    struct kl_request_context *inner = KL_ARENA_NEW(request->arena, struct kl_request_context);
    const enum kl_wire_error error = unwrap(request, inner);
    if (error == KL_WIRE_NONE) {
        inner->route->handle(&inner->request);
    } else {
        refuse(request, error);
    }
}

const struct kl_api kl_envelope_apis[] = {
    {
        .schema = &kl_envelope_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_CONTROLLER,
        .handle = handle,
    },
    { 0 },
};
