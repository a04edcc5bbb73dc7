/* Handles CreateDelegationToken, RenewDelegationToken and ExpireDelegationToken (KIP-48, KIP-373),
 * and removes expired tokens. The API handler has already checked how the client authenticated, and
 * that it may create a token for the owner. */
#include "security/delegation_tokens.h"

#include "configs/effective_config.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/base/uuid.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/builder.h"
#include "klamm/metadata/features.h"
#include "klamm/protocol/messages/create_delegation_token.h"
#include "klamm/protocol/messages/expire_delegation_token.h"
#include "klamm/protocol/messages/renew_delegation_token.h"
#include "klamm/security/delegation_token.h"
#include "security/token_index.h"

#define TOKENS_PER_STEP 1000

static enum kl_wire_error check_enabled(const struct kl_operation *op)
{
    if (kl_token_secret(op->config).size == 0) {
        return KL_WIRE_DELEGATION_TOKEN_AUTH_DISABLED;
    }
    return op->image->metadata_version < KL_METADATA_DELEGATION_TOKENS ? KL_WIRE_UNSUPPORTED_VERSION
                                                                       : KL_WIRE_NONE;
}

/* Returns the end of a period that starts now. It lasts as long as the setting says, unless
 * requested_ms is positive and shorter. */
static int64_t end_of_period(const struct kl_operation *op, enum kl_setting longest,
                             int64_t requested_ms)
{
    const int64_t longest_ms = kl_config_long(op->config, longest);
    return kl_deadline_ms(op->wall_ms,
                          requested_ms > 0 ? KL_MIN(requested_ms, longest_ms) : longest_ms);
}

/* The response has no error message, so the log says which limit was reached. */
static struct kl_api_error check_room(struct kl_operation *op, struct kl_str requester)
{
    const int64_t limit = kl_config_long(kl_effective_config(op), KL_SET_TOKEN_MAX_MEMORY_BYTES);
    const size_t count = op->image->delegation_tokens.count;
    kl_operation_refresh(op);
    if (op->image->token_bytes <= (size_t)limit) {
        return KL_SUCCESS;
    }
    KL_LOG_LIMITED(CONTROLLER, WARN,
                   "refused a delegation token to %.*s: with the %zu that exist, it would exceed "
                   "klamm.delegation.token.max.memory.bytes (%lld)",
                   KL_STR_ARG(requester), count, (long long)limit);
    return kl_api_error_of(KL_WIRE_POLICY_VIOLATION);
}

static struct kl_delegation_token_record
new_token(const struct kl_operation *op, const struct kl_create_delegation_token_request *request,
          struct kl_principal owner)
{
    const struct kl_uuid_text id = kl_uuid_format(kl_uuid_random());
    const int64_t max_ms =
        end_of_period(op, KL_SET_TOKEN_MAX_LIFETIME_MS, request->max_lifetime_ms);
    const int64_t expiry_ms = end_of_period(op, KL_SET_TOKEN_EXPIRY_TIME_MS, 0);
    struct kl_delegation_token_record record = {
        .owner = kl_principal_format(owner, op->arena),
        .requester = kl_principal_format(op->permissions.principal, op->arena),
        .issue_timestamp = op->wall_ms,
        .max_timestamp = max_ms,
        .expiration_timestamp = KL_MIN(expiry_ms, max_ms),
        .token_id = kl_arena_str(op->arena, kl_str_from(id.text)),
    };
    KL_EACH(renewer, request->renewers) {
        *kl_str_push(op->arena, &record.renewers) = kl_principal_format(
            (struct kl_principal){ renewer->principal_type, renewer->principal_name }, op->arena);
    }
    return record;
}

static struct kl_api_error decide_create(struct kl_operation *op, const void *body, void *result)
{
    const struct kl_create_delegation_token_request *request = body;
    struct kl_create_delegation_token_response *response = result;
    const struct kl_principal requester = op->permissions.principal;
    const struct kl_principal owner = kl_token_choose_owner(
        requester, request->owner_principal_type, request->owner_principal_name);
    response->principal_type = owner.type;
    response->principal_name = owner.name;
    response->token_requester_principal_type = requester.type;
    response->token_requester_principal_name = requester.name;
    response->error_code = (int16_t)check_enabled(op);
    if (response->error_code != KL_WIRE_NONE) {
        return KL_SUCCESS; /* Kafka names the principals in this refusal too. */
    }

    const struct kl_delegation_token_record record = new_token(op, request, owner);
    kl_operation_emit(op, &kl_delegation_token_record_schema, &record);
    const struct kl_api_error outcome = check_room(op, record.requester);
    if (outcome.error != KL_WIRE_NONE || !kl_operation_takes_effect(op)) {
        return outcome;
    }
    kl_token_index_add(op, record.token_id);
    KL_INFO(CONTROLLER, "%.*s created delegation token %s for %.*s", KL_STR_ARG(record.requester),
            record.token_id.data, KL_STR_ARG(record.owner));
    response->issue_timestamp_ms = record.issue_timestamp;
    response->expiry_timestamp_ms = record.expiration_timestamp;
    response->max_timestamp_ms = record.max_timestamp;
    response->token_id = record.token_id;
    response->hmac = kl_token_hmac(kl_token_secret(op->config), record.token_id, op->arena);
    return KL_SUCCESS;
}

static enum kl_wire_error find_token(const struct kl_operation *op, struct kl_bytes hmac,
                                     const struct kl_token_image **token)
{
    const enum kl_wire_error error = check_enabled(op);
    if (error != KL_WIRE_NONE) {
        return error;
    }
    *token = kl_token_index_find(op, hmac);
    return *token ? KL_WIRE_NONE : KL_WIRE_DELEGATION_TOKEN_NOT_FOUND;
}

static bool is_owner_or_renewer(const struct kl_operation *op, const struct kl_token_image *token)
{
    const struct kl_str client = kl_principal_format(op->permissions.principal, op->arena);
    KL_EACH(renewer, token->renewers) {
        if (kl_str_equal(*renewer, client)) {
            return true;
        }
    }
    return kl_str_equal(token->owner, client);
}

/* Returns the new expiry, which is wanted_ms unless that is past the token's maximum lifetime. */
static int64_t set_expiry(struct kl_operation *op, const struct kl_token_image *token,
                          int64_t wanted_ms)
{
    struct kl_delegation_token_record record = kl_token_record(token);
    record.expiration_timestamp = KL_MIN(wanted_ms, token->max_ms);
    kl_operation_emit(op, &kl_delegation_token_record_schema, &record);
    return record.expiration_timestamp;
}

static void remove_token(struct kl_operation *op, const struct kl_token_image *token)
{
    kl_operation_emit(op, &kl_remove_delegation_token_record_schema,
                      &(struct kl_remove_delegation_token_record){ .token_id = token->id });
    kl_token_index_remove(op, token->id);
}

static struct kl_api_error decide_renew(struct kl_operation *op, const void *body, void *result)
{
    const struct kl_renew_delegation_token_request *request = body;
    struct kl_renew_delegation_token_response *response = result;
    const struct kl_token_image *token = NULL;
    const enum kl_wire_error error = find_token(op, request->hmac, &token);
    if (error != KL_WIRE_NONE) {
        return kl_api_error_of(error);
    }
    if (kl_token_is_expired(token, op->wall_ms)) {
        return kl_api_error_of(KL_WIRE_DELEGATION_TOKEN_EXPIRED);
    }
    if (!is_owner_or_renewer(op, token)) {
        return kl_api_error_of(KL_WIRE_DELEGATION_TOKEN_OWNER_MISMATCH);
    }
    response->expiry_timestamp_ms = set_expiry(
        op, token, end_of_period(op, KL_SET_TOKEN_EXPIRY_TIME_MS, request->renew_period_ms));
    return KL_SUCCESS;
}

static struct kl_api_error decide_expire(struct kl_operation *op, const void *body, void *result)
{
    const struct kl_expire_delegation_token_request *request = body;
    struct kl_expire_delegation_token_response *response = result;
    const struct kl_token_image *token = NULL;
    const enum kl_wire_error error = find_token(op, request->hmac, &token);
    if (error != KL_WIRE_NONE) {
        return kl_api_error_of(error);
    }
    if (!is_owner_or_renewer(op, token)) {
        return kl_api_error_of(KL_WIRE_DELEGATION_TOKEN_OWNER_MISMATCH);
    }
    if (request->expiry_time_period_ms < 0) {
        KL_INFO(CONTROLLER, "%.*s:%.*s revoked delegation token %.*s",
                KL_STR_ARG(op->permissions.principal.type),
                KL_STR_ARG(op->permissions.principal.name), KL_STR_ARG(token->id));
        remove_token(op, token);
        response->expiry_timestamp_ms = op->wall_ms;
    } else if (kl_token_is_expired(token, op->wall_ms)) {
        return kl_api_error_of(KL_WIRE_DELEGATION_TOKEN_EXPIRED);
    } else {
        response->expiry_timestamp_ms =
            set_expiry(op, token, kl_deadline_ms(op->wall_ms, request->expiry_time_period_ms));
    }
    return KL_SUCCESS;
}

void kl_remove_expired_tokens(struct kl_operation *op, struct kl_str *next_id)
{
    kl_token_index_fill(op, TOKENS_PER_STEP);
    struct kl_tree_cursor cursor;
    const struct kl_token_image *token = kl_tree_seek(&cursor, &op->image->delegation_tokens,
                                                      &(struct kl_token_image){ .id = *next_id });
    size_t removed = 0;
    for (size_t i = 0; token && i < TOKENS_PER_STEP; token = kl_tree_next(&cursor), i++) {
        if (kl_token_is_expired(token, op->wall_ms)) {
            remove_token(op, token);
            removed++;
        }
    }
    if (removed > 0) {
        KL_INFO(CONTROLLER, "removed %zu expired delegation tokens", removed);
    }
    kl_str_free(*next_id);
    *next_id = token ? kl_str_dup(token->id) : KL_STR_NULL;
}

KL_DEFINE_REFUSE(refuse_create, struct kl_create_delegation_token_response)
KL_DEFINE_REFUSE(refuse_renew, struct kl_renew_delegation_token_response)
KL_DEFINE_REFUSE(refuse_expire, struct kl_expire_delegation_token_response)

const struct kl_decision kl_decide_create_delegation_token = {
    .api = &kl_create_delegation_token_schema,
    .decide = decide_create,
    .refuse = refuse_create,
};

const struct kl_decision kl_decide_renew_delegation_token = {
    .api = &kl_renew_delegation_token_schema,
    .decide = decide_renew,
    .refuse = refuse_renew,
};

const struct kl_decision kl_decide_expire_delegation_token = {
    .api = &kl_expire_delegation_token_schema,
    .decide = decide_expire,
    .refuse = refuse_expire,
};
