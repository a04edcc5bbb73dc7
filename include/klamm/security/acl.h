/* Validates ACLs, and matches them against filters and client addresses. The ACLs themselves are
 * stored in the metadata image.
 * Threads: any. */
#pragma once

#include "klamm/metadata/image.h"
#include "klamm/security/access.h"

/* The values are Kafka's. The first three occur only in filters. */
enum kl_acl_pattern {
    KL_PATTERN_UNKNOWN,
    KL_PATTERN_ANY,
    KL_PATTERN_MATCH, /* Selects every pattern that applies to the filter's name. */
    KL_PATTERN_LITERAL,
    KL_PATTERN_PREFIXED,
    KL_PATTERN_COUNT,
};

/* The values are Kafka's. */
enum kl_acl_permission {
    KL_PERMISSION_UNKNOWN,
    KL_PERMISSION_ANY,
    KL_PERMISSION_DENY,
    KL_PERMISSION_ALLOW,
    KL_PERMISSION_COUNT,
};

/* As a literal resource name or as a host, this matches everything. "User:*" does the same for
 * principals. */
#define KL_ACL_WILDCARD "*"

/* A null string matches anything. The enum fields hold the unvalidated values from the request. */
struct kl_acl_filter {
    int8_t resource_type;
    int8_t pattern_type;
    struct kl_str resource_name;
    struct kl_str principal;
    struct kl_str host;
    int8_t operation;
    int8_t permission_type;
};

/* Return an error message for the client if the ACL or the filter is invalid, and otherwise
 * NULL. */
const char *kl_acl_validation_error(const struct kl_acl_image *acl);
const char *kl_acl_filter_validation_error(const struct kl_acl_filter *filter);

/* Iterate over the ACLs that a valid filter selects, and return NULL at the end. ACLs with the same
 * resource pattern are adjacent. */
const struct kl_acl_image *kl_acl_filter_first(const struct kl_acl_filter *filter,
                                               const struct kl_image *image,
                                               struct kl_tree_cursor *cursor);
const struct kl_acl_image *kl_acl_filter_next(const struct kl_acl_filter *filter,
                                              struct kl_tree_cursor *cursor);

/* Whether an ACL's host is written as a CIDR range (KIP-1276). */
bool kl_acl_host_is_range(struct kl_str host);

/* Whether an ACL's host is the wildcard, is this address in any notation, or is a range that
 * contains it. */
bool kl_acl_host_covers(struct kl_str host, struct kl_str address);

/* The names that Kafka's tools use. */
const char *kl_acl_operation_name(enum kl_acl_operation operation);
const char *kl_resource_type_name(enum kl_resource_type type);
