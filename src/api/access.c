/* What a request may do. Without an authorizer, everything is allowed. */
#include "klamm/api/request.h"

#define BIT(operation) (1 << KL_ACL_##operation)

bool kl_request_may_quietly(const struct kl_request *request, enum kl_acl_operation operation,
                            enum kl_resource_type type, struct kl_str name)
{
    (void)name;
    return kl_request_may_on_any(request, operation, type);
}

bool kl_request_may(const struct kl_request *request, enum kl_acl_operation operation,
                    enum kl_resource_type type, struct kl_str name)
{
    return kl_request_may_quietly(request, operation, type, name);
}

bool kl_request_may_on_cluster(const struct kl_request *request, enum kl_acl_operation operation)
{
    return kl_request_may(request, operation, KL_RESOURCE_CLUSTER, KL_CLUSTER_NAME);
}

bool kl_request_may_on_any(const struct kl_request *request, enum kl_acl_operation operation,
                           enum kl_resource_type type)
{
    (void)operation;
    (void)type;
    return !request->services->authorizer;
}

int32_t kl_request_authorized_operations(const struct kl_request *request,
                                         enum kl_resource_type type, struct kl_str name)
{
    static const int32_t applicable[KL_RESOURCE_TYPE_COUNT] = {
        [KL_RESOURCE_TOPIC] = BIT(READ) | BIT(WRITE) | BIT(CREATE) | BIT(DELETE) | BIT(ALTER) |
                              BIT(DESCRIBE) | BIT(DESCRIBE_CONFIGS) | BIT(ALTER_CONFIGS),
        [KL_RESOURCE_GROUP] =
            BIT(READ) | BIT(DELETE) | BIT(DESCRIBE) | BIT(DESCRIBE_CONFIGS) | BIT(ALTER_CONFIGS),
        [KL_RESOURCE_CLUSTER] = BIT(CREATE) | BIT(ALTER) | BIT(DESCRIBE) | BIT(CLUSTER_ACTION) |
                                BIT(DESCRIBE_CONFIGS) | BIT(ALTER_CONFIGS) | BIT(IDEMPOTENT_WRITE),
    };
    int32_t allowed = 0;
    for (int operation = 0; operation < KL_ACL_OPERATION_COUNT; operation++) {
        if ((applicable[type] & 1 << operation) &&
            kl_request_may_quietly(request, operation, type, name)) {
            allowed |= 1 << operation;
        }
    }
    return allowed;
}
