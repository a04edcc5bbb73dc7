/* Handles CreateAcls and DeleteAcls. */
#include "klamm/base/map.h"
#include "klamm/controller/decisions.h"
#include "klamm/metadata/features.h"
#include "klamm/protocol/messages/create_acls.h"
#include "klamm/protocol/messages/delete_acls.h"
#include "klamm/protocol/messages/metadata_records.h"
#include "klamm/security/acl.h"

/* The most ACLs that one request may create or match, as in Kafka. */
#define MAX_ACLS_PER_REQUEST 10000

static bool is_stored(const struct kl_image *image, const struct kl_acl_image *wanted)
{
    KL_TREE_EACH_FROM(struct kl_acl_image, acl, &image->acls, wanted) {
        if (acl->resource_type != wanted->resource_type ||
            acl->pattern_type != wanted->pattern_type ||
            !kl_str_equal(acl->resource_name, wanted->resource_name) ||
            !kl_str_equal(acl->principal, wanted->principal) ||
            kl_ip_range_compare(&acl->addresses, &wanted->addresses) != 0) {
            break;
        }
        if (acl->operation == wanted->operation &&
            acl->permission_type == wanted->permission_type &&
            kl_str_equal(acl->host, wanted->host)) {
            return true;
        }
    }
    return false;
}

static struct kl_api_error create_one(struct kl_operation *op,
                                      const struct kl_create_acls_request_creation *creation)
{
    const struct kl_acl_image acl = {
        .resource_type = creation->resource_type,
        .pattern_type = creation->resource_pattern_type,
        .resource_name = creation->resource_name,
        .principal = creation->principal,
        .host = creation->host,
        .operation = creation->operation,
        .permission_type = creation->permission_type,
        .addresses = kl_acl_addresses(creation->host),
    };
    const char *fault = kl_acl_validation_error(&acl);
    if (fault) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "%s", fault);
    }
    if (kl_acl_host_is_range(acl.host) && op->image->metadata_version < KL_METADATA_CIDR_ACLS) {
        return KL_API_ERRORF(op, UNSUPPORTED_VERSION,
                             "A CIDR range as an ACL's host needs metadata.version %d.",
                             KL_METADATA_CIDR_ACLS);
    }
    if (!is_stored(op->image, &acl)) {
        const struct kl_access_control_entry_record record = {
            .id = kl_uuid_random(),
            .resource_type = acl.resource_type,
            .resource_name = acl.resource_name,
            .pattern_type = acl.pattern_type,
            .principal = acl.principal,
            .host = acl.host,
            .operation = acl.operation,
            .permission_type = acl.permission_type,
        };
        kl_operation_emit(op, &kl_access_control_entry_record_schema, &record);
        kl_operation_refresh(op);
    }
    return KL_SUCCESS;
}

static struct kl_api_error create(struct kl_operation *op, const void *body, void *response_arg)
{
    const struct kl_create_acls_request *request = body;
    struct kl_create_acls_response *response = response_arg;
    if (request->creations.count > MAX_ACLS_PER_REQUEST) {
        return KL_API_ERRORF(op, POLICY_VIOLATION, "One request can create at most %d ACLs.",
                             MAX_ACLS_PER_REQUEST);
    }
    KL_EACH(creation, request->creations) {
        struct kl_create_acls_response_result *result =
            kl_create_acls_response_result_push(op->arena, &response->results);
        KL_FILL_ERROR(result, create_one(op, creation));
    }
    return KL_SUCCESS;
}

static void refuse_creations(const void *body, struct kl_api_error outcome, struct kl_arena *arena,
                             void *response_arg)
{
    const struct kl_create_acls_request *request = body;
    struct kl_create_acls_response *response = response_arg;
    response->results = kl_create_acls_response_result_array(arena, request->creations.count);
    KL_EACH(result, response->results) {
        KL_FILL_ERROR(result, outcome);
    }
}

const struct kl_decision kl_decide_create_acls = {
    .api = &kl_create_acls_schema,
    .cluster_operation = KL_ACL_ALTER,
    .decide = create,
    .refuse = refuse_creations,
};

struct deletion {
    struct kl_operation *op;
    /* The ids of the ACLs removed so far. Several filters may match the same ACL. */
    struct kl_map removed;
    size_t match_count;
};

static void remove_acl(struct deletion *deletion, const struct kl_acl_image *acl,
                       struct kl_delete_acls_response_filter_result *result)
{
    struct kl_arena *arena = deletion->op->arena;
    *kl_delete_acls_response_matching_acl_push(arena, &result->matching_acls) =
        (struct kl_delete_acls_response_matching_acl){
            .resource_type = acl->resource_type,
            .resource_name = kl_arena_str(arena, acl->resource_name),
            .pattern_type = acl->pattern_type,
            .principal = kl_arena_str(arena, acl->principal),
            .host = kl_arena_str(arena, acl->host),
            .operation = acl->operation,
            .permission_type = acl->permission_type,
        };
    if (!kl_map_put(&deletion->removed, KL_BYTES_OF(acl->id), deletion)) {
        const struct kl_remove_access_control_entry_record record = { .id = acl->id };
        kl_operation_emit(deletion->op, &kl_remove_access_control_entry_record_schema, &record);
    }
}

static struct kl_api_error apply_filter(struct deletion *deletion,
                                        const struct kl_delete_acls_request_filter *given,
                                        struct kl_delete_acls_response_filter_result *result)
{
    const struct kl_acl_filter filter = {
        .resource_type = given->resource_type_filter,
        .pattern_type = given->pattern_type_filter,
        .resource_name = given->resource_name_filter,
        .principal = given->principal_filter,
        .host = given->host_filter,
        .operation = given->operation,
        .permission_type = given->permission_type,
    };
    const char *fault = kl_acl_filter_validation_error(&filter);
    if (fault) {
        return KL_API_ERRORF(deletion->op, INVALID_REQUEST, "%s", fault);
    }
    struct kl_tree_cursor cursor;
    for (const struct kl_acl_image *acl =
             kl_acl_filter_first(&filter, deletion->op->image, &cursor);
         acl && deletion->match_count++ < MAX_ACLS_PER_REQUEST;
         acl = kl_acl_filter_next(&filter, &cursor)) {
        remove_acl(deletion, acl, result);
    }
    return KL_SUCCESS;
}

static struct kl_api_error delete_matches(struct kl_operation *op, const void *body,
                                          void *response_arg)
{
    const struct kl_delete_acls_request *request = body;
    struct kl_delete_acls_response *response = response_arg;
    struct deletion deletion = { .op = op };
    KL_EACH(filter, request->filters) {
        struct kl_delete_acls_response_filter_result *result =
            kl_delete_acls_response_filter_result_push(op->arena, &response->filter_results);
        KL_FILL_ERROR(result, apply_filter(&deletion, filter, result));
    }
    kl_map_fini(&deletion.removed);
    if (deletion.match_count > MAX_ACLS_PER_REQUEST) {
        return KL_API_ERRORF(op, INVALID_REQUEST, "One request can delete at most %d ACLs.",
                             MAX_ACLS_PER_REQUEST);
    }
    return KL_SUCCESS;
}

static void refuse_deletions(const void *body, struct kl_api_error outcome, struct kl_arena *arena,
                             void *response_arg)
{
    const struct kl_delete_acls_request *request = body;
    struct kl_delete_acls_response *response = response_arg;
    response->filter_results =
        kl_delete_acls_response_filter_result_array(arena, request->filters.count);
    KL_EACH(result, response->filter_results) {
        KL_FILL_ERROR(result, outcome);
    }
}

const struct kl_decision kl_decide_delete_acls = {
    .api = &kl_delete_acls_schema,
    .cluster_operation = KL_ACL_ALTER,
    .decide = delete_matches,
    .refuse = refuse_deletions,
};
