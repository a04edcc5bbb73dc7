/* The API table's rows and handlers for delegation tokens (KIP-48, KIP-373). Only the node that the
 * client is connected to knows how it authenticated, so a broker checks a request before it
 * forwards it, and the controller checks it again. */
#include "admin/controller_handler.h"
#include "delegation_token/describe.h"
#include "klamm/base/vec.h"
#include "klamm/net/call.h"
#include "klamm/protocol/messages/create_delegation_token.h"
#include "klamm/protocol/messages/describe_delegation_token.h"
#include "klamm/protocol/messages/expire_delegation_token.h"
#include "klamm/protocol/messages/renew_delegation_token.h"
#include "klamm/security/delegation_token.h"

#define NO_TIMESTAMP (-1)

/* The client must have proved its identity with SASL or a certificate. A token does not count,
 * because its holder could otherwise extend it or replace it. */
static bool may_use_token_apis(const struct kl_request *request)
{
    if (request->principal.is_token_authenticated) {
        return false;
    }
    if (request->is_forwarded) {
        return true;
    }
    const char *protocol = kl_call_peer(request->call)->protocol;
    const bool is_anonymous = kl_str_equal(request->principal.name, KL_ANONYMOUS.name);
    return strcmp(protocol, "PLAINTEXT") != 0 && !(strcmp(protocol, "SSL") == 0 && is_anonymous);
}

static void pass_to_controller(struct kl_request *request, const struct kl_decision *decision)
{
    if (request->is_on_controller) {
        kl_api_submit_to_controller(request, decision, NULL);
    } else {
        kl_request_forward(request);
    }
}

static struct kl_principal owner_of(const struct kl_request *request)
{
    const struct kl_create_delegation_token_request *body = request->body;
    return kl_token_choose_owner(request->principal, body->owner_principal_type,
                                 body->owner_principal_name);
}

static enum kl_wire_error check_create(const struct kl_request *request)
{
    const struct kl_create_delegation_token_request *body = request->body;
    if (!may_use_token_apis(request)) {
        return KL_WIRE_DELEGATION_TOKEN_REQUEST_NOT_ALLOWED;
    }
    const struct kl_principal owner = owner_of(request);
    const bool is_own = kl_str_equal(owner.type, request->principal.type) &&
                        kl_str_equal(owner.name, request->principal.name);
    if (!is_own && !kl_request_authorize(request, KL_ACL_CREATE_TOKENS, KL_RESOURCE_USER,
                                         kl_principal_format(owner, request->arena))) {
        return KL_WIRE_DELEGATION_TOKEN_AUTHORIZATION_FAILED;
    }
    KL_EACH(renewer, body->renewers) {
        if (!kl_str_is(renewer->principal_type, "User")) {
            return KL_WIRE_INVALID_PRINCIPAL_TYPE;
        }
    }
    return kl_token_owner_is_valid(owner) ? KL_WIRE_NONE : KL_WIRE_INVALID_PRINCIPAL_TYPE;
}

static void refuse_create(struct kl_request *request, enum kl_wire_error error)
{
    const struct kl_principal owner = owner_of(request);
    struct kl_create_delegation_token_response response =
        kl_create_delegation_token_response_defaults;
    response.error_code = error;
    response.principal_type = owner.type;
    response.principal_name = owner.name;
    response.token_requester_principal_type = request->principal.type;
    response.token_requester_principal_name = request->principal.name;
    response.issue_timestamp_ms = NO_TIMESTAMP;
    response.expiry_timestamp_ms = NO_TIMESTAMP;
    response.max_timestamp_ms = NO_TIMESTAMP;
    kl_request_finish(request, &response);
}

static void handle_create(struct kl_request *request)
{
    const enum kl_wire_error error = check_create(request);
    if (error == KL_WIRE_NONE) {
        pass_to_controller(request, &kl_decide_create_delegation_token);
    } else {
        refuse_create(request, error);
    }
}

static void refuse_renew(struct kl_request *request, enum kl_wire_error error)
{
    kl_request_finish(request, &(struct kl_renew_delegation_token_response){
                                   .error_code = error, .expiry_timestamp_ms = NO_TIMESTAMP });
}

static void handle_renew(struct kl_request *request)
{
    if (may_use_token_apis(request)) {
        pass_to_controller(request, &kl_decide_renew_delegation_token);
    } else {
        refuse_renew(request, KL_WIRE_DELEGATION_TOKEN_REQUEST_NOT_ALLOWED);
    }
}

static void refuse_expire(struct kl_request *request, enum kl_wire_error error)
{
    kl_request_finish(request, &(struct kl_expire_delegation_token_response){
                                   .error_code = error, .expiry_timestamp_ms = NO_TIMESTAMP });
}

static void handle_expire(struct kl_request *request)
{
    if (may_use_token_apis(request)) {
        pass_to_controller(request, &kl_decide_expire_delegation_token);
    } else {
        refuse_expire(request, KL_WIRE_DELEGATION_TOKEN_REQUEST_NOT_ALLOWED);
    }
}

static void handle_describe(struct kl_request *request)
{
    if (may_use_token_apis(request)) {
        kl_api_describe_tokens(request);
        return;
    }
    struct kl_describe_delegation_token_response response =
        kl_describe_delegation_token_response_defaults;
    response.error_code = KL_WIRE_DELEGATION_TOKEN_REQUEST_NOT_ALLOWED;
    kl_request_finish(request, &response);
}

const struct kl_api kl_delegation_token_apis[] = {
    {
        .schema = &kl_create_delegation_token_schema,
        .versions = { 1, 3 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .is_forwarded = true,
        .handle = handle_create,
        .refuse = refuse_create,
    },
    {
        .schema = &kl_renew_delegation_token_schema,
        .versions = { 1, 2 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .is_forwarded = true,
        .handle = handle_renew,
        .refuse = refuse_renew,
    },
    {
        .schema = &kl_expire_delegation_token_schema,
        .versions = { 1, 2 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .is_forwarded = true,
        .handle = handle_expire,
        .refuse = refuse_expire,
    },
    {
        .schema = &kl_describe_delegation_token_schema,
        .versions = { 1, 3 },
        .listeners = KL_ON_BROKER | KL_ON_CONTROLLER,
        .handle = handle_describe,
    },
    { 0 },
};
