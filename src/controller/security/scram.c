/* Handles AlterUserScramCredentials (KIP-554), and emits the SCRAM credentials that a new cluster
 * is bootstrapped with. */
#include "klamm/security/scram.h"

#include "klamm/base/map.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/features.h"
#include "klamm/protocol/messages/alter_user_scram_credentials.h"

/* One user's change: an upsertion, or a deletion if upsertion is NULL. */
struct change {
    struct kl_str user;
    int8_t mechanism;
    const struct kl_alter_user_scram_credentials_request_upsertion *upsertion;
    bool is_repeated;
};

struct changes {
    struct change *items;
    size_t count;
};

static void add_change(struct changes *changes, struct kl_map *by_user, struct change change)
{
    struct change *earlier = kl_map_get(by_user, kl_str_bytes(change.user));
    if (earlier) {
        earlier->is_repeated = true;
        return;
    }
    struct change *added = &changes->items[changes->count++];
    *added = change;
    kl_map_put(by_user, kl_str_bytes(added->user), added);
}

/* Returns one change for each user. A user that the request names more than once is marked
 * is_repeated. */
static struct changes list_changes(const struct kl_alter_user_scram_credentials_request *request,
                                   struct kl_arena *arena)
{
    struct changes changes = {
        .items = KL_ARENA_ARRAY(arena, struct change,
                                request->deletions.count + request->upsertions.count),
    };
    struct kl_map by_user = { 0 };
    KL_EACH(deletion, request->deletions) {
        add_change(&changes, &by_user, (struct change){ deletion->name, deletion->mechanism });
    }
    KL_EACH(upsertion, request->upsertions) {
        add_change(&changes, &by_user,
                   (struct change){ upsertion->name, upsertion->mechanism, upsertion });
    }
    kl_map_fini(&by_user);
    return changes;
}

static struct kl_api_error check(const struct kl_operation *op, const struct change *change)
{
    if (change->is_repeated) {
        return KL_API_ERRORF(op, DUPLICATE_RESOURCE, "A request can alter a user only once.");
    }
    if (op->image->metadata_version < KL_METADATA_SCRAM) {
        return KL_API_ERRORF(op, UNSUPPORTED_VERSION, "SCRAM needs a higher metadata.version.");
    }
    if (change->user.size == 0) {
        return KL_API_ERRORF(op, UNACCEPTABLE_CREDENTIAL, "The user's name is empty.");
    }
    if (change->mechanism != KL_SCRAM_SHA_256 && change->mechanism != KL_SCRAM_SHA_512) {
        return KL_API_ERRORF(op, UNSUPPORTED_SASL_MECHANISM, "The SCRAM mechanism is unknown.");
    }
    if (!change->upsertion) {
        return kl_image_scram(op->image, change->user, change->mechanism)
                   ? KL_SUCCESS
                   : KL_API_ERRORF(op, RESOURCE_NOT_FOUND, "The user has no such credential.");
    }
    if (change->upsertion->iterations < KL_SCRAM_MIN_ITERATIONS ||
        change->upsertion->iterations > KL_SCRAM_MAX_ITERATIONS) {
        return KL_API_ERRORF(op, UNACCEPTABLE_CREDENTIAL, "Iterations must be from %d to %d.",
                             KL_SCRAM_MIN_ITERATIONS, KL_SCRAM_MAX_ITERATIONS);
    }
    return KL_SUCCESS;
}

void kl_operation_emit_scram(struct kl_operation *op, const struct kl_scram_credential *credential)
{
    const struct kl_user_scram_credential_record record = {
        .name = credential->user,
        .mechanism = (int8_t)credential->hash,
        .salt = credential->salt,
        .stored_key = credential->stored_key,
        .server_key = credential->server_key,
        .iterations = credential->iterations,
    };
    kl_operation_emit(op, &kl_user_scram_credential_record_schema, &record);
}

static void emit(struct kl_operation *op, const struct change *change)
{
    if (!change->upsertion) {
        const struct kl_remove_user_scram_credential_record record = {
            .name = change->user,
            .mechanism = change->mechanism,
        };
        kl_operation_emit(op, &kl_remove_user_scram_credential_record_schema, &record);
        return;
    }
    struct kl_scram_credential credential = {
        .user = change->user,
        .hash = (enum kl_scram_hash)change->mechanism,
        .iterations = change->upsertion->iterations,
        .salt = change->upsertion->salt,
    };
    kl_scram_derive_keys(&credential, change->upsertion->salted_password, op->arena);
    kl_operation_emit_scram(op, &credential);
}

static void add_result(struct kl_alter_user_scram_credentials_response *response,
                       struct kl_str user, struct kl_api_error outcome, struct kl_arena *arena)
{
    struct kl_alter_user_scram_credentials_response_result *result =
        kl_alter_user_scram_credentials_response_result_push(arena, &response->results);
    result->user = user;
    KL_FILL_ERROR(result, outcome);
}

static struct kl_api_error decide(struct kl_operation *op, const void *request, void *response)
{
    const struct changes changes = list_changes(request, op->arena);
    KL_EACH(change, changes) {
        const struct kl_api_error outcome = check(op, change);
        if (outcome.error == KL_WIRE_NONE) {
            emit(op, change);
        }
        add_result(response, change->user, outcome, op->arena);
    }
    return KL_SUCCESS;
}

static void refuse(const void *request, struct kl_api_error outcome, struct kl_arena *arena,
                   void *response)
{
    const struct changes changes = list_changes(request, arena);
    KL_EACH(change, changes) {
        add_result(response, change->user, outcome, arena);
    }
}

const struct kl_decision kl_decide_alter_user_scram_credentials = {
    .api = &kl_alter_user_scram_credentials_schema,
    .cluster_operation = KL_ACL_ALTER,
    .decide = decide,
    .refuse = refuse,
};
