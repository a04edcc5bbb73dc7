/* Handles DescribeAcls from this node's metadata image. */
#include "describe.h"

#include "klamm/controller/operation.h"
#include "klamm/protocol/messages/describe_acls.h"
#include "klamm/security/acl.h"

static struct kl_api_error check(const struct kl_request *request,
                                 const struct kl_acl_filter *filter)
{
    if (!kl_request_authorize_cluster(request, KL_ACL_DESCRIBE)) {
        return kl_api_error_of(KL_WIRE_CLUSTER_AUTHORIZATION_FAILED);
    }
    if (!request->services->authorizer) {
        return (struct kl_api_error){ KL_WIRE_SECURITY_DISABLED,
                                      KL_STR("ACLs are off: authorizer.class.name is not set.") };
    }
    const char *fault = kl_acl_filter_validation_error(filter);
    return fault ? (struct kl_api_error){ KL_WIRE_INVALID_REQUEST, kl_str_from(fault) }
                 : KL_SUCCESS;
}

static void list(const struct kl_request *request, const struct kl_acl_filter *filter,
                 struct kl_describe_acls_response *response)
{
    struct kl_describe_acls_response_resource *resource = NULL;
    struct kl_tree_cursor cursor;
    for (const struct kl_acl_image *acl =
             kl_acl_filter_first(filter, kl_request_image(request), &cursor);
         acl; acl = kl_acl_filter_next(filter, &cursor)) {
        if (!resource || resource->resource_type != acl->resource_type ||
            resource->pattern_type != acl->pattern_type ||
            !kl_str_equal(resource->resource_name, acl->resource_name)) {
            resource =
                kl_describe_acls_response_resource_push(request->arena, &response->resources);
            resource->resource_type = acl->resource_type;
            resource->pattern_type = acl->pattern_type;
            resource->resource_name = acl->resource_name;
        }
        *kl_describe_acls_response_acl_push(request->arena, &resource->acls) =
            (struct kl_describe_acls_response_acl){
                .principal = acl->principal,
                .host = acl->host,
                .operation = acl->operation,
                .permission_type = acl->permission_type,
            };
    }
}

void kl_api_describe_acls(struct kl_request *request)
{
    const struct kl_describe_acls_request *body = request->body;
    const struct kl_acl_filter filter = {
        .resource_type = body->resource_type_filter,
        .pattern_type = body->pattern_type_filter,
        .resource_name = body->resource_name_filter,
        .principal = body->principal_filter,
        .host = body->host_filter,
        .operation = body->operation,
        .permission_type = body->permission_type,
    };
    struct kl_describe_acls_response response = kl_describe_acls_response_defaults;
    KL_FILL_ERROR(&response, check(request, &filter));
    if (response.error_code == KL_WIRE_NONE) {
        list(request, &filter, &response);
    }
    kl_request_finish(request, &response);
}
