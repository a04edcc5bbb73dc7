/* What an ACL means, and which ACLs a filter selects. The ACLs themselves are in the image.
 * Threads: any. */
#pragma once

#include "klamm/metadata/image.h"
#include "klamm/security/access.h"

/* The values are Kafka's. The first three occur only in filters. */
enum kl_acl_pattern {
    KL_PATTERN_UNKNOWN,
    KL_PATTERN_ANY,
    KL_PATTERN_MATCH, /* Every pattern that covers the filter's name. */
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

/* As a literal name or a host it stands for all, as "User:*" does for principals. */
#define KL_ACL_WILDCARD "*"

/* A null text matches anything. The numbers are as they came off the wire. */
struct kl_acl_filter {
    int8_t resource_type;
    int8_t pattern_type;
    struct kl_str resource_name;
    struct kl_str principal;
    struct kl_str host;
    int8_t operation;
    int8_t permission_type;
};

/* Why the ACL cannot be stored, or the filter cannot be used, as a sentence; NULL if it can. */
const char *kl_acl_fault(const struct kl_acl_image *acl);
const char *kl_acl_filter_fault(const struct kl_acl_filter *filter);

/* The ACLs that a sound filter selects, those of one pattern together, and then NULL. */
const struct kl_acl_image *kl_acl_filter_first(const struct kl_acl_filter *filter,
                                               const struct kl_image *image,
                                               struct kl_tree_cursor *cursor);
const struct kl_acl_image *kl_acl_filter_next(const struct kl_acl_filter *filter,
                                              struct kl_tree_cursor *cursor);

/* Whether an ACL's host is meant as a CIDR range (KIP-1276). */
bool kl_acl_host_is_range(struct kl_str host);

/* Whether an ACL's host is the wildcard, this address in any spelling, or a range that holds it. */
bool kl_acl_host_covers(struct kl_str host, struct kl_str address);

/* As Kafka's tools spell them. */
const char *kl_acl_operation_name(enum kl_acl_operation operation);
const char *kl_resource_type_name(enum kl_resource_type type);
