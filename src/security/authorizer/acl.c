/* Validates ACLs and ACL filters, selects ACLs by filter, and matches ACL hosts. */
#include "klamm/security/acl.h"

#include "klamm/base/address.h"

const char *kl_acl_operation_name(enum kl_acl_operation operation)
{
    static const char *const names[KL_ACL_OPERATION_COUNT] = {
        [KL_ACL_UNKNOWN] = "Unknown",
        [KL_ACL_ANY] = "Any",
        [KL_ACL_ALL] = "All",
        [KL_ACL_READ] = "Read",
        [KL_ACL_WRITE] = "Write",
        [KL_ACL_CREATE] = "Create",
        [KL_ACL_DELETE] = "Delete",
        [KL_ACL_ALTER] = "Alter",
        [KL_ACL_DESCRIBE] = "Describe",
        [KL_ACL_CLUSTER_ACTION] = "ClusterAction",
        [KL_ACL_DESCRIBE_CONFIGS] = "DescribeConfigs",
        [KL_ACL_ALTER_CONFIGS] = "AlterConfigs",
        [KL_ACL_IDEMPOTENT_WRITE] = "IdempotentWrite",
        [KL_ACL_CREATE_TOKENS] = "CreateTokens",
        [KL_ACL_DESCRIBE_TOKENS] = "DescribeTokens",
        [KL_ACL_TWO_PHASE_COMMIT] = "TwoPhaseCommit",
    };
    return names[operation];
}

const char *kl_resource_type_name(enum kl_resource_type type)
{
    static const char *const names[KL_RESOURCE_TYPE_COUNT] = {
        [KL_RESOURCE_UNKNOWN] = "Unknown",
        [KL_RESOURCE_ANY] = "Any",
        [KL_RESOURCE_TOPIC] = "Topic",
        [KL_RESOURCE_GROUP] = "Group",
        [KL_RESOURCE_CLUSTER] = "Cluster",
        [KL_RESOURCE_TRANSACTIONAL_ID] = "TransactionalId",
        [KL_RESOURCE_DELEGATION_TOKEN] = "DelegationToken",
        [KL_RESOURCE_USER] = "User",
    };
    return names[type];
}

static bool has_char(struct kl_str text, char wanted)
{
    return text.size > 0 && memchr(text.data, wanted, text.size);
}

/* A range matches only addresses of its own family. IPv4 addresses are stored as IPv4-mapped IPv6
 * addresses, and "::/0" would otherwise match them. */
static bool range_contains(const struct kl_ip_range *range, const struct kl_ip *ip)
{
    const bool is_v4_range = range->prefix_bits >= 96 && kl_ip_is_v4(&range->base);
    return is_v4_range == kl_ip_is_v4(ip) && kl_ip_range_contains(range, ip);
}

bool kl_acl_host_is_range(struct kl_str host)
{
    return has_char(host, '/');
}

/* Addresses are also compared in parsed form, because Java writes IPv6 addresses without
 * abbreviating zeros, and so do ACLs that were written for Kafka. */
bool kl_acl_host_covers(struct kl_str host, struct kl_str address)
{
    struct kl_ip_range range;
    struct kl_ip peer;
    return kl_str_is(host, KL_ACL_WILDCARD) || kl_str_equal(host, address) ||
           (kl_ip_range_parse(host, &range) && kl_ip_parse(address, &peer) &&
            range_contains(&range, &peer));
}

const char *kl_acl_validation_error(const struct kl_acl_image *acl)
{
    if (acl->resource_type <= KL_RESOURCE_ANY || acl->resource_type >= KL_RESOURCE_TYPE_COUNT) {
        return "An ACL needs one known resource type.";
    }
    if (acl->pattern_type != KL_PATTERN_LITERAL && acl->pattern_type != KL_PATTERN_PREFIXED) {
        return "An ACL's pattern must be LITERAL or PREFIXED.";
    }
    if (acl->operation <= KL_ACL_ANY || acl->operation >= KL_ACL_OPERATION_COUNT) {
        return "An ACL needs one known operation, or ALL.";
    }
    if (acl->permission_type != KL_PERMISSION_ALLOW && acl->permission_type != KL_PERMISSION_DENY) {
        return "An ACL must either ALLOW or DENY.";
    }
    if (acl->resource_name.size == 0) {
        return "An ACL's resource name cannot be empty.";
    }
    if (acl->resource_type == KL_RESOURCE_CLUSTER &&
        !kl_str_equal(acl->resource_name, KL_CLUSTER_NAME)) {
        return "The cluster resource is named kafka-cluster.";
    }
    if (!has_char(acl->principal, ':')) {
        return "A principal has the form Type:name, as in User:alice.";
    }
    struct kl_ip_range range;
    if (acl->host.size == 0 ||
        (kl_acl_host_is_range(acl->host) && !kl_ip_range_parse(acl->host, &range))) {
        return "An ACL's host must be *, an IP address, or a CIDR range such as 10.0.0.0/8.";
    }
    return NULL;
}

static bool is_known(int8_t code, int count)
{
    return code > 0 && code < count;
}

const char *kl_acl_filter_validation_error(const struct kl_acl_filter *filter)
{
    const bool is_valid = is_known(filter->resource_type, KL_RESOURCE_TYPE_COUNT) &&
                          is_known(filter->pattern_type, KL_PATTERN_COUNT) &&
                          is_known(filter->operation, KL_ACL_OPERATION_COUNT) &&
                          is_known(filter->permission_type, KL_PERMISSION_COUNT);
    return is_valid ? NULL
                    : "The filter has an unknown resource type, pattern, operation or permission.";
}

static bool matches_text(struct kl_str wanted, struct kl_str text)
{
    return !wanted.data || kl_str_equal(wanted, text);
}

static bool matches_pattern(const struct kl_acl_filter *filter, const struct kl_acl_image *acl)
{
    if (filter->pattern_type != KL_PATTERN_MATCH) {
        return (filter->pattern_type == KL_PATTERN_ANY ||
                filter->pattern_type == acl->pattern_type) &&
               matches_text(filter->resource_name, acl->resource_name);
    }
    if (matches_text(filter->resource_name, acl->resource_name)) {
        return true;
    }
    return acl->pattern_type == KL_PATTERN_PREFIXED
               ? kl_str_starts_with(filter->resource_name, acl->resource_name)
               : kl_str_is(acl->resource_name, KL_ACL_WILDCARD);
}

static bool matches(const struct kl_acl_filter *filter, const struct kl_acl_image *acl)
{
    return (filter->operation == KL_ACL_ANY || filter->operation == acl->operation) &&
           (filter->permission_type == KL_PERMISSION_ANY ||
            filter->permission_type == acl->permission_type) &&
           matches_pattern(filter, acl) && matches_text(filter->principal, acl->principal) &&
           matches_text(filter->host, acl->host);
}

/* Whether the filter selects a single resource pattern, whose ACLs are adjacent in the tree. Tools
 * that manage ACLs usually send such filters. */
static bool names_one_pattern(const struct kl_acl_filter *filter)
{
    return filter->resource_type != KL_RESOURCE_ANY && filter->pattern_type >= KL_PATTERN_LITERAL &&
           filter->resource_name.data;
}

static const struct kl_acl_image *skip_to_match(const struct kl_acl_filter *filter,
                                                const struct kl_acl_image *acl,
                                                struct kl_tree_cursor *cursor)
{
    for (; acl; acl = kl_tree_next(cursor)) {
        if ((filter->resource_type != KL_RESOURCE_ANY &&
             filter->resource_type != acl->resource_type) ||
            (names_one_pattern(filter) && !matches_pattern(filter, acl))) {
            return NULL;
        }
        if (matches(filter, acl)) {
            return acl;
        }
    }
    return NULL;
}

const struct kl_acl_image *kl_acl_filter_first(const struct kl_acl_filter *filter,
                                               const struct kl_image *image,
                                               struct kl_tree_cursor *cursor)
{
    struct kl_acl_image probe = { .resource_type = filter->resource_type };
    if (names_one_pattern(filter)) {
        probe.pattern_type = filter->pattern_type;
        probe.resource_name = filter->resource_name;
    }
    return skip_to_match(filter, kl_tree_seek(cursor, &image->acls, &probe), cursor);
}

const struct kl_acl_image *kl_acl_filter_next(const struct kl_acl_filter *filter,
                                              struct kl_tree_cursor *cursor)
{
    return skip_to_match(filter, kl_tree_next(cursor), cursor);
}
