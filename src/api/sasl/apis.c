/* Rejects SaslHandshake and SaslAuthenticate requests that are not part of a SASL exchange. The
 * network layer handles those that are. These handlers therefore run only on a listener without
 * SASL, or for an unexpected request after authentication. */
#include "klamm/protocol/messages/sasl_authenticate.h"
#include "klamm/protocol/messages/sasl_handshake.h"
#include "table.h"

static void handle_handshake(struct kl_request *request)
{
    struct kl_sasl_handshake_response response = kl_sasl_handshake_response_defaults;
    response.error_code = KL_WIRE_ILLEGAL_SASL_STATE;
    kl_request_finish(request, &response);
}

static void handle_authenticate(struct kl_request *request)
{
    struct kl_sasl_authenticate_response response = kl_sasl_authenticate_response_defaults;
    response.error_code = KL_WIRE_ILLEGAL_SASL_STATE;
    response.error_message = KL_STR("No SASL exchange is under way on this connection.");
    kl_request_finish(request, &response);
}

const struct kl_api kl_sasl_apis[] = {
    {
        .schema = &kl_sasl_handshake_schema,
        .versions = { 0, 1 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .handle = handle_handshake,
    },
    {
        .schema = &kl_sasl_authenticate_schema,
        .versions = { 0, 2 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .handle = handle_authenticate,
    },
    { 0 },
};
