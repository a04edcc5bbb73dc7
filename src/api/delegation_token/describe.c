/* Answers DescribeDelegationToken from this node's metadata image. The response holds the HMACs, so
 * whoever may describe a token can log in with it. */
#include "delegation_token/describe.h"

#include "klamm/base/map.h"
#include "klamm/base/vec.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/describe_delegation_token.h"
#include "klamm/security/delegation_token.h"

static void add_principal(struct kl_map *set, struct kl_principal principal, struct kl_arena *arena)
{
    kl_map_put(set, kl_str_bytes(kl_principal_format(principal, arena)), set);
}

/* Whether the token's owner, its requester or one of its renewers is in the set. */
static bool names_any(const struct kl_token_image *token, const struct kl_map *principals)
{
    KL_EACH(renewer, token->renewers) {
        if (kl_map_get(principals, kl_str_bytes(*renewer))) {
            return true;
        }
    }
    return kl_map_get(principals, kl_str_bytes(token->owner)) ||
           kl_map_get(principals, kl_str_bytes(token->requester));
}

static bool has_acl(const struct kl_request *request, const struct kl_token_image *token)
{
    return kl_request_authorize_unlogged(request, KL_ACL_DESCRIBE, KL_RESOURCE_DELEGATION_TOKEN,
                                         token->id) ||
           kl_request_authorize_unlogged(request, KL_ACL_DESCRIBE_TOKENS, KL_RESOURCE_USER,
                                         token->owner);
}

static void add_token(const struct kl_request *request, const struct kl_token_image *token,
                      struct kl_describe_delegation_token_response *response)
{
    struct kl_arena *arena = request->arena;
    const struct kl_principal owner = kl_principal_parse(token->owner);
    const struct kl_principal requester = kl_principal_parse(token->requester);
    struct kl_describe_delegation_token_response_token *result =
        kl_describe_delegation_token_response_token_push(arena, &response->tokens);
    *result = (struct kl_describe_delegation_token_response_token){
        .principal_type = owner.type,
        .principal_name = owner.name,
        .token_requester_principal_type = requester.type,
        .token_requester_principal_name = requester.name,
        .issue_timestamp = token->issue_ms,
        .expiry_timestamp = token->expiry_ms,
        .max_timestamp = token->max_ms,
        .token_id = token->id,
        .hmac = kl_token_hmac(kl_token_secret(kl_request_config(request)), token->id, arena),
    };
    KL_EACH(text, token->renewers) {
        const struct kl_principal renewer = kl_principal_parse(*text);
        *kl_describe_delegation_token_response_renewer_push(arena, &result->renewers) =
            (struct kl_describe_delegation_token_response_renewer){ renewer.type, renewer.name };
    }
}

/* A null list of owners asks for every token that the client may see. */
static void add_tokens(const struct kl_request *request,
                       struct kl_describe_delegation_token_response *response)
{
    const struct kl_describe_delegation_token_request *body = request->body;
    struct kl_map wanted = { 0 };
    KL_EACH(owner, body->owners) {
        add_principal(&wanted,
                      (struct kl_principal){ owner->principal_type, owner->principal_name },
                      request->arena);
    }
    struct kl_map client = { 0 };
    add_principal(&client, request->principal, request->arena);

    KL_TREE_EACH(struct kl_token_image, token, &kl_request_image(request)->delegation_tokens) {
        if ((body->owners.is_null || names_any(token, &wanted)) &&
            (names_any(token, &client) || has_acl(request, token))) {
            add_token(request, token, response);
        }
    }
    kl_map_fini(&client);
    kl_map_fini(&wanted);
}

void kl_api_describe_tokens(struct kl_request *request)
{
    struct kl_describe_delegation_token_response response =
        kl_describe_delegation_token_response_defaults;
    if (kl_token_secret(kl_request_config(request)).size == 0) {
        response.error_code = KL_WIRE_DELEGATION_TOKEN_AUTH_DISABLED;
    } else {
        add_tokens(request, &response);
    }
    kl_request_finish(request, &response);
}
