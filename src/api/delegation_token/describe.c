/* Answers DescribeDelegationToken from this node's metadata image. The response holds the HMACs, so
 * whoever may describe a token can log in with it. The tokens are visited in steps, so that a long
 * listing does not hold up the loop's other connections. */
#include "delegation_token/describe.h"

#include "klamm/base/loop.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/describe_delegation_token.h"
#include "klamm/security/delegation_token.h"
#include "request_memory.h"

#define TOKENS_PER_STEP 256

/* Allocated in the request's arena. */
struct listing {
    struct kl_request *request;
    const struct kl_image *image;
    struct kl_tree_cursor cursor;
    const struct kl_token_image *next;
    struct kl_timer timer;

    /* Sets of principals. */
    struct kl_map wanted;
    struct kl_map client;

    struct kl_arena *results; /* Holds the response's arrays and HMACs. */
    size_t charged_bytes;
    struct kl_describe_delegation_token_response response;
};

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

static void add_token(struct listing *listing, const struct kl_token_image *token)
{
    struct kl_arena *arena = listing->results;
    const struct kl_bytes secret = kl_token_secret(kl_request_config(listing->request));
    const struct kl_principal owner = kl_principal_parse(token->owner);
    const struct kl_principal requester = kl_principal_parse(token->requester);
    struct kl_describe_delegation_token_response_token *result =
        kl_describe_delegation_token_response_token_push(arena, &listing->response.tokens);
    *result = (struct kl_describe_delegation_token_response_token){
        .principal_type = owner.type,
        .principal_name = owner.name,
        .token_requester_principal_type = requester.type,
        .token_requester_principal_name = requester.name,
        .issue_timestamp = token->issue_ms,
        .expiry_timestamp = token->expiry_ms,
        .max_timestamp = token->max_ms,
        .token_id = token->id,
        .hmac = kl_token_hmac(secret, token->id, arena),
    };
    KL_EACH(text, token->renewers) {
        const struct kl_principal renewer = kl_principal_parse(*text);
        *kl_describe_delegation_token_response_renewer_push(arena, &result->renewers) =
            (struct kl_describe_delegation_token_response_renewer){ renewer.type, renewer.name };
    }
}

/* A null list of owners asks for every token that the client may see. */
static bool is_listed(const struct listing *listing, const struct kl_token_image *token)
{
    const struct kl_describe_delegation_token_request *body = listing->request->body;
    return (body->owners.is_null || names_any(token, &listing->wanted)) &&
           (names_any(token, &listing->client) || has_acl(listing->request, token));
}

static void on_abandoned(void *arg)
{
    struct listing *listing = arg;
    kl_timer_stop(&listing->timer);
    kl_request_finish_without_response(listing->request);
}

static void take_step(struct kl_timer *timer)
{
    struct listing *listing = KL_CONTAINER_OF(timer, struct listing, timer);
    struct kl_request *request = listing->request;
    for (size_t i = 0; listing->next && i < TOKENS_PER_STEP; i++) {
        if (is_listed(listing, listing->next)) {
            add_token(listing, listing->next);
        }
        listing->next = kl_tree_next(&listing->cursor);
    }
    if (!kl_request_reserve_results(request, listing->results, &listing->charged_bytes)) {
        kl_request_close_over_budget(request);
    } else if (listing->next) {
        kl_timer_start(timer, 0);
        kl_request_on_abandoned(request, on_abandoned, listing);
    } else {
        kl_request_finish(request, &listing->response);
    }
}

static void release_listing(void *arg)
{
    struct listing *listing = arg;
    kl_image_release(listing->image);
    kl_map_fini(&listing->wanted);
    kl_map_fini(&listing->client);
}

void kl_api_describe_tokens(struct kl_request *request)
{
    const struct kl_describe_delegation_token_request *body = request->body;
    struct listing *listing = KL_ARENA_NEW(request->arena, struct listing);
    listing->response = kl_describe_delegation_token_response_defaults;
    if (kl_token_secret(kl_request_config(request)).size == 0) {
        listing->response.error_code = KL_WIRE_DELEGATION_TOKEN_AUTH_DISABLED;
        kl_request_finish(request, &listing->response);
        return;
    }
    listing->request = request;
    listing->image = kl_image_retain(kl_request_image(request));
    listing->next = kl_tree_seek(&listing->cursor, &listing->image->delegation_tokens, NULL);
    listing->results = kl_arena_new_child(request->arena);
    kl_arena_on_fini(request->arena, release_listing, listing);
    KL_EACH(owner, body->owners) {
        add_principal(&listing->wanted,
                      (struct kl_principal){ owner->principal_type, owner->principal_name },
                      request->arena);
    }
    add_principal(&listing->client, request->principal, request->arena);
    kl_timer_init(&listing->timer, request->loop, take_step);
    take_step(&listing->timer);
}
