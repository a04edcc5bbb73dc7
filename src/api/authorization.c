/* Authorises a request's operations against the ACLs. Everything is allowed if no authorizer is
 * configured. */
#include "klamm/api/request.h"

#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/security/acl.h"
#include "klamm/security/authorizer.h"
#include "request_internal.h"

#define BIT(operation) (1 << KL_ACL_##operation)

KL_METRIC(denials, "klamm_authorization_denials_total", KL_COUNTER,
          .help = "Operations that a client asked for and was not allowed.");

static struct kl_acl_action action_of(const struct kl_request *request,
                                      enum kl_acl_operation operation, enum kl_resource_type type,
                                      struct kl_str name)
{
    return (struct kl_acl_action){ request->principal, request->client_host, operation, type,
                                   name };
}

/* Brokers read and write __remote_log_metadata as ordinary clients. ClusterAction covers that, so
 * that tiered storage needs no ACL beyond those that replication needs. */
static bool is_granted_to_brokers(const struct kl_acl_action *action)
{
    return action->type == KL_RESOURCE_TOPIC &&
           (1 << action->operation & (BIT(READ) | BIT(WRITE) | BIT(DESCRIBE))) &&
           kl_str_is(action->name, KL_REMOTE_METADATA_TOPIC);
}

static enum kl_authorization_result authorize(const struct kl_request *request,
                                              enum kl_acl_operation operation,
                                              enum kl_resource_type type, struct kl_str name)
{
    if (!request->services->authorizer) {
        return KL_ALLOWED;
    }
    const struct kl_acl_action action = action_of(request, operation, type, name);
    const struct kl_authorizer *authorizer = request->services->authorizer;
    const enum kl_authorization_result result =
        kl_authorizer_authorize(authorizer, kl_request_image(request), &action);
    if (result != KL_DENIED_BY_DEFAULT || !is_granted_to_brokers(&action)) {
        return result;
    }
    const struct kl_acl_action as_broker =
        action_of(request, KL_ACL_CLUSTER_ACTION, KL_RESOURCE_CLUSTER, KL_CLUSTER_NAME);
    return kl_authorizer_authorize(authorizer, kl_request_image(request), &as_broker);
}

bool kl_request_authorize_unlogged(const struct kl_request *request,
                                   enum kl_acl_operation operation, enum kl_resource_type type,
                                   struct kl_str name)
{
    return authorize(request, operation, type, name) == KL_ALLOWED;
}

bool kl_request_authorize(const struct kl_request *request, enum kl_acl_operation operation,
                          enum kl_resource_type type, struct kl_str name)
{
    static const char *const reasons[] = {
        [KL_DENIED_BY_ACL] = "an ACL denies it",
        [KL_DENIED_BY_DEFAULT] = "no ACL allows it",
        [KL_DENIED_UNTIL_LOADED] = "only super.users are let in until the ACLs are loaded",
    };
    const enum kl_authorization_result result = authorize(request, operation, type, name);
    if (result == KL_ALLOWED) {
        return true;
    }
    kl_metric_add(&denials, 1);
    KL_LOG_LIMITED(SECURITY, INFO, "denied %s on %s %.*s to %.*s:%.*s from %.*s in %s: %s",
                   kl_acl_operation_name(operation), kl_resource_type_name(type), KL_STR_ARG(name),
                   KL_STR_ARG(request->principal.type), KL_STR_ARG(request->principal.name),
                   KL_STR_ARG(request->client_host),
                   kl_request_context_of(request)->route->api->schema->name, reasons[result]);
    return false;
}

bool kl_request_authorize_cluster(const struct kl_request *request, enum kl_acl_operation operation)
{
    return kl_request_authorize(request, operation, KL_RESOURCE_CLUSTER, KL_CLUSTER_NAME);
}

bool kl_request_authorize_by_resource_type(const struct kl_request *request,
                                           enum kl_acl_operation operation,
                                           enum kl_resource_type type)
{
    const struct kl_authorizer *authorizer = request->services->authorizer;
    const struct kl_acl_action action = action_of(request, operation, type, KL_STR_NULL);
    return !authorizer ||
           kl_authorizer_authorize_by_resource_type(authorizer, kl_request_image(request), &action);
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
    const struct kl_authorizer *authorizer = request->services->authorizer;
    if (!authorizer) {
        return applicable[type];
    }
    const struct kl_acl_action action = action_of(request, KL_ACL_DESCRIBE, type, name);
    uint32_t allowed =
        kl_authorizer_allowed_operations(authorizer, kl_request_image(request), &action);
    if (is_granted_to_brokers(&action)) {
        for (int operation = 0; operation < KL_ACL_OPERATION_COUNT; operation++) {
            allowed |= (uint32_t)kl_request_authorize_unlogged(request, operation, type, name)
                       << operation;
        }
    }
    return (int32_t)(allowed & (uint32_t)applicable[type]);
}
