/* Applies the records for ACLs, SCRAM credentials and delegation tokens. Removing an absent entry
 * is not an error, because Kafka's controller can remove the same entry twice in one batch. */
#include "image/entries.h"
#include "replay/internal.h"
#include "replay/stored_size.h"

enum kl_status kl_apply_acl(const struct kl_replay_context *context, const void *message)
{
    const struct kl_access_control_entry_record *record = message;
    if (kl_image_acl(context->image, record->id)) {
        return kl_fail(context->error, KL_INVALID, "there is already an ACL with id %s",
                       kl_uuid_format(record->id).text);
    }
    const struct kl_acl_image *acl = kl_acl_image_new(&(struct kl_acl_image){
        .id = record->id,
        .resource_type = record->resource_type,
        .pattern_type = record->pattern_type,
        .resource_name = record->resource_name,
        .principal = record->principal,
        .host = record->host,
        .operation = record->operation,
        .permission_type = record->permission_type,
    });
    context->image->stored_bytes += kl_acl_stored_size(acl);
    kl_tree_entry_retain(acl);
    kl_tree_put(&context->image->acls, acl);
    kl_tree_put(&context->image->acls_by_id, acl);
    return KL_OK;
}

enum kl_status kl_apply_remove_acl(const struct kl_replay_context *context, const void *message)
{
    const struct kl_remove_access_control_entry_record *record = message;
    const struct kl_acl_image *acl = kl_image_acl(context->image, record->id);
    if (acl) {
        context->image->stored_bytes -= kl_acl_stored_size(acl);
        kl_tree_remove(&context->image->acls, acl);
        kl_tree_remove(&context->image->acls_by_id, &(struct kl_acl_image){ .id = record->id });
    }
    return KL_OK;
}

enum kl_status kl_apply_scram(const struct kl_replay_context *context, const void *message)
{
    const struct kl_user_scram_credential_record *record = message;
    const struct kl_scram_image credential = {
        .user = record->name,
        .mechanism = record->mechanism,
        .iterations = record->iterations,
        .salt = record->salt,
        .stored_key = record->stored_key,
        .server_key = record->server_key,
    };
    context->image->stored_bytes -=
        kl_scram_stored_size(kl_image_scram(context->image, record->name, record->mechanism));
    context->image->stored_bytes += kl_scram_stored_size(&credential);
    kl_tree_put(&context->image->scram_credentials, kl_scram_image_new(&credential));
    return KL_OK;
}

enum kl_status kl_apply_remove_scram(const struct kl_replay_context *context, const void *message)
{
    const struct kl_remove_user_scram_credential_record *record = message;
    const struct kl_scram_image probe = { .user = record->name, .mechanism = record->mechanism };
    context->image->stored_bytes -=
        kl_scram_stored_size(kl_image_scram(context->image, record->name, record->mechanism));
    kl_tree_remove(&context->image->scram_credentials, &probe);
    return KL_OK;
}

enum kl_status kl_apply_token(const struct kl_replay_context *context, const void *message)
{
    const struct kl_delegation_token_record *record = message;
    const struct kl_token_image token = {
        .id = record->token_id,
        .owner = record->owner,
        .requester = record->requester,
        .renewers = { record->renewers.items, record->renewers.count },
        .issue_ms = record->issue_timestamp,
        .expiry_ms = record->expiration_timestamp,
        .max_ms = record->max_timestamp,
    };
    context->image->token_bytes -= kl_token_stored_size(kl_image_token(context->image, token.id));
    context->image->token_bytes += kl_token_stored_size(&token);
    kl_tree_put(&context->image->delegation_tokens, kl_token_image_new(&token));
    return KL_OK;
}

enum kl_status kl_apply_remove_token(const struct kl_replay_context *context, const void *message)
{
    const struct kl_remove_delegation_token_record *record = message;
    context->image->token_bytes -=
        kl_token_stored_size(kl_image_token(context->image, record->token_id));
    kl_tree_remove(&context->image->delegation_tokens,
                   &(struct kl_token_image){ .id = record->token_id });
    return KL_OK;
}
