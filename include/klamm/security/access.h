/* The basic types of authorization: principals, ACL operations and resource types.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/slice.h"

struct kl_principal {
    struct kl_str type; /* "User", unless a Kafka broker forwarded a request with another type. */
    struct kl_str name;
    bool is_this_node; /* This node's in-process connection, which is allowed every operation. */
    bool is_token_authenticated; /* The client logged in with a delegation token. */
};

#define KL_ANONYMOUS ((struct kl_principal){ .type = KL_STR("User"), .name = KL_STR("ANONYMOUS") })

/* The name of the one resource of type KL_RESOURCE_CLUSTER. */
#define KL_CLUSTER_NAME KL_STR("kafka-cluster")

/* The values are Kafka's. */
enum kl_acl_operation {
    KL_ACL_UNKNOWN,
    KL_ACL_ANY,
    KL_ACL_ALL,
    KL_ACL_READ,
    KL_ACL_WRITE,
    KL_ACL_CREATE,
    KL_ACL_DELETE,
    KL_ACL_ALTER,
    KL_ACL_DESCRIBE,
    KL_ACL_CLUSTER_ACTION,
    KL_ACL_DESCRIBE_CONFIGS,
    KL_ACL_ALTER_CONFIGS,
    KL_ACL_IDEMPOTENT_WRITE,
    KL_ACL_CREATE_TOKENS,
    KL_ACL_DESCRIBE_TOKENS,
    KL_ACL_TWO_PHASE_COMMIT,
    KL_ACL_OPERATION_COUNT,
};

/* The values are Kafka's. */
enum kl_resource_type {
    KL_RESOURCE_UNKNOWN,
    KL_RESOURCE_ANY,
    KL_RESOURCE_TOPIC,
    KL_RESOURCE_GROUP,
    KL_RESOURCE_CLUSTER,
    KL_RESOURCE_TRANSACTIONAL_ID,
    KL_RESOURCE_DELEGATION_TOKEN,
    KL_RESOURCE_USER,
    KL_RESOURCE_TYPE_COUNT,
};
