/* Evaluates the ACLs in a metadata image for an action. DENY takes precedence over ALLOW. */
#include "klamm/security/authorizer.h"

#include "klamm/base/buf.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/security/acl.h"

#define ANY_USER KL_STR("User:*")
#define BIT(operation) (UINT32_C(1) << (operation))

struct kl_authorizer {
    bool allows_without_acls;
    KL_VEC(struct kl_str) super_users;
};

struct kl_authorizer *kl_authorizer_new(const struct kl_config *config)
{
    if (*kl_config_text(config, KL_SET_AUTHORIZER_CLASS_NAME) == '\0') {
        return NULL;
    }
    struct kl_authorizer *authorizer = KL_NEW(struct kl_authorizer);
    authorizer->allows_without_acls = kl_config_bool(config, KL_SET_ALLOW_EVERYONE_IF_NO_ACL_FOUND);
    struct kl_str rest = kl_str_from(kl_config_text(config, KL_SET_SUPER_USERS));
    for (struct kl_str user; kl_str_split(&rest, ';', &user);) {
        KL_VEC_PUSH(&authorizer->super_users, kl_str_dup(kl_str_trim(user)));
    }
    return authorizer;
}

void kl_authorizer_free(struct kl_authorizer *authorizer)
{
    if (!authorizer) {
        return;
    }
    KL_EACH(user, authorizer->super_users) {
        kl_str_free(*user);
    }
    KL_VEC_FINI(&authorizer->super_users);
    free(authorizer);
}

/* Whether text is "Type:name" for this principal. */
static bool is_principal(struct kl_str text, const struct kl_principal *principal)
{
    return text.size == principal->type.size + 1 + principal->name.size &&
           text.data[principal->type.size] == ':' && kl_str_ends_with(text, principal->name) &&
           kl_str_starts_with(text, principal->type);
}

static bool is_super_user(const struct kl_authorizer *authorizer,
                          const struct kl_principal *principal)
{
    KL_EACH(user, authorizer->super_users) {
        if (is_principal(*user, principal)) {
            return true;
        }
    }
    return principal->is_this_node;
}

/* An ALLOW of Read, Write, Delete or Alter implies Describe, and an ALLOW of AlterConfigs implies
 * DescribeConfigs. A DENY implies no other operation. */
static uint32_t covered_operations(const struct kl_acl_image *acl)
{
    if (acl->operation == KL_ACL_ALL) {
        return UINT32_MAX;
    }
    const bool is_known = acl->operation >= 0 && acl->operation < KL_ACL_OPERATION_COUNT;
    const uint32_t own = is_known ? BIT(acl->operation) : 0;
    if (acl->permission_type != KL_PERMISSION_ALLOW) {
        return own;
    }
    if (own & (BIT(KL_ACL_READ) | BIT(KL_ACL_WRITE) | BIT(KL_ACL_DELETE) | BIT(KL_ACL_ALTER))) {
        return own | BIT(KL_ACL_DESCRIBE);
    }
    return own == BIT(KL_ACL_ALTER_CONFIGS) ? own | BIT(KL_ACL_DESCRIBE_CONFIGS) : own;
}

/* Whether the ACL matches the action's operation, principal and host. The resource is not
 * checked. */
static bool applies(const struct kl_acl_image *acl, const struct kl_acl_action *action)
{
    return (covered_operations(acl) & BIT(action->operation)) &&
           (is_principal(acl->principal, &action->principal) ||
            kl_str_equal(acl->principal, ANY_USER)) &&
           kl_acl_host_covers(acl->host, action->host);
}

struct search {
    const struct kl_tree *acls;
    const struct kl_acl_action *action;
    bool has_acls; /* Some ACL matches the resource, for any principal. */
    /* A bit for each operation that a matching ACL covers. */
    uint32_t allowed;
    uint32_t denied;
};

static bool has_same_types(const struct kl_acl_image *acl, const struct kl_acl_image *probe)
{
    return acl && acl->resource_type == probe->resource_type &&
           acl->pattern_type == probe->pattern_type;
}

/* Evaluates one principal's ACLs on a pattern. They are ordered by the prefix length of their
 * hosts, and for each length only one range can contain the client's address, so the others are
 * skipped. */
static void match_principal(struct search *search, const struct kl_acl_image *pattern,
                            struct kl_str principal)
{
    struct kl_acl_image probe = {
        .resource_type = pattern->resource_type,
        .pattern_type = pattern->pattern_type,
        .resource_name = pattern->resource_name,
        .principal = principal,
    };
    struct kl_tree_cursor cursor;
    const struct kl_acl_image *acl = kl_tree_seek(&cursor, search->acls, &probe);
    while (has_same_types(acl, &probe) && kl_str_equal(acl->principal, principal) &&
           kl_str_equal(acl->resource_name, probe.resource_name)) {
        const unsigned prefix_bits = acl->addresses.prefix_bits;
        if (prefix_bits > 0) {
            probe.addresses =
                kl_ip_range_of(kl_acl_addresses(search->action->host).base, prefix_bits);
        }
        const int order = kl_ip_range_compare(&acl->addresses, &probe.addresses);
        if (order > 0) {
            probe.addresses = (struct kl_ip_range){ .prefix_bits = prefix_bits + 1 };
        } else if (order == 0 && kl_acl_host_covers(acl->host, search->action->host)) {
            const bool allows = acl->permission_type == KL_PERMISSION_ALLOW;
            *(allows ? &search->allowed : &search->denied) |= covered_operations(acl);
        }
        acl = order == 0 ? kl_tree_next(&cursor) : kl_tree_seek(&cursor, search->acls, &probe);
    }
}

/* Evaluates the ACLs that have the same resource pattern as this one, and updates search. */
static void match_pattern(struct search *search, const struct kl_acl_image *pattern)
{
    const struct kl_principal *principal = &search->action->principal;
    struct kl_buf text = { 0 };
    kl_buf_append_str(&text, principal->type);
    kl_buf_append_str(&text, KL_STR(":"));
    kl_buf_append_str(&text, principal->name);
    search->has_acls = true;
    match_principal(search, pattern, kl_buf_str(&text));
    match_principal(search, pattern, ANY_USER);
    kl_buf_fini(&text);
}

/* The first ACL of the action's resource type and of this pattern type whose name is not less than
 * name, or NULL. */
static const struct kl_acl_image *seek_pattern(const struct search *search,
                                               enum kl_acl_pattern pattern, struct kl_str name)
{
    const struct kl_acl_image probe = {
        .resource_type = (int8_t)search->action->type,
        .pattern_type = (int8_t)pattern,
        .resource_name = name,
    };
    struct kl_tree_cursor cursor;
    const struct kl_acl_image *acl = kl_tree_seek(&cursor, search->acls, &probe);
    return has_same_types(acl, &probe) ? acl : NULL;
}

static void match_literal(struct search *search, struct kl_str name)
{
    const struct kl_acl_image *acl = seek_pattern(search, KL_PATTERN_LITERAL, name);
    if (acl && kl_str_equal(acl->resource_name, name)) {
        match_pattern(search, acl);
    }
}

static size_t common_prefix_size(struct kl_str a, struct kl_str b)
{
    size_t size = 0;
    while (size < a.size && size < b.size && a.data[size] == b.data[size]) {
        size++;
    }
    return size;
}

/* Evaluates the PREFIXED ACLs for every prefix of name. Those prefixes sort in order of length, so
 * the stored pattern that follows one prefix shows which is the next prefix that could be stored,
 * and most lengths need no lookup. */
static void match_prefixes(struct search *search, struct kl_str name)
{
    for (size_t size = 0; size <= name.size;) {
        const struct kl_acl_image *next =
            seek_pattern(search, KL_PATTERN_PREFIXED, (struct kl_str){ name.data, size });
        const size_t shared = next ? common_prefix_size(next->resource_name, name) : 0;
        if (!next || shared < size) {
            return;
        }
        if (shared == next->resource_name.size) {
            match_pattern(search, next);
        }
        size = shared + 1;
    }
}

static struct search match_resource(const struct kl_authorizer *authorizer,
                                    const struct kl_image *image,
                                    const struct kl_acl_action *action)
{
    struct search search = { .acls = &image->acls, .action = action };
    match_literal(&search, action->name);
    match_literal(&search, KL_STR(KL_ACL_WILDCARD));
    match_prefixes(&search, action->name);
    /* Whoever may create or describe a user's delegation tokens can log in as that user, and so
     * pass every ACL that does exist. Those resources are therefore never open. */
    const bool grants_identity =
        action->type == KL_RESOURCE_USER || action->type == KL_RESOURCE_DELEGATION_TOKEN;
    if (!search.has_acls && authorizer->allows_without_acls && !grants_identity) {
        search.allowed = UINT32_MAX;
    }
    return search;
}

enum kl_authorization_result kl_authorizer_authorize(const struct kl_authorizer *authorizer,
                                                     const struct kl_image *image,
                                                     const struct kl_acl_action *action)
{
    if (is_super_user(authorizer, &action->principal)) {
        return KL_ALLOWED;
    }
    if (image->metadata_version == 0) {
        return KL_DENIED_UNTIL_LOADED;
    }
    const struct search search = match_resource(authorizer, image, action);
    if (search.denied & BIT(action->operation)) {
        return KL_DENIED_BY_ACL;
    }
    return search.allowed & BIT(action->operation) ? KL_ALLOWED : KL_DENIED_BY_DEFAULT;
}

uint32_t kl_authorizer_allowed_operations(const struct kl_authorizer *authorizer,
                                          const struct kl_image *image,
                                          const struct kl_acl_action *action)
{
    if (is_super_user(authorizer, &action->principal)) {
        return UINT32_MAX;
    }
    if (image->metadata_version == 0) {
        return 0;
    }
    const struct search search = match_resource(authorizer, image, action);
    return search.allowed & ~search.denied;
}

/* Whether the ACL allows the action on at least one resource name that no DENY ACL matches. */
static bool allows_some_resource(const struct kl_image *image, const struct kl_acl_image *acl,
                                 const struct kl_acl_action *action)
{
    if (acl->permission_type != KL_PERMISSION_ALLOW || !applies(acl, action)) {
        return false;
    }
    struct search search = { .acls = &image->acls, .action = action };
    match_literal(&search, KL_STR(KL_ACL_WILDCARD));
    match_prefixes(&search, acl->resource_name);
    if (acl->pattern_type == KL_PATTERN_LITERAL) {
        match_literal(&search, acl->resource_name);
    }
    return !(search.denied & BIT(action->operation));
}

bool kl_authorizer_authorize_by_resource_type(const struct kl_authorizer *authorizer,
                                              const struct kl_image *image,
                                              const struct kl_acl_action *action)
{
    /* No ACL has an empty resource name, so the empty name represents a resource that only wildcard
     * ACLs match. */
    struct kl_acl_action unnamed = *action;
    unnamed.name = KL_STR("");
    const enum kl_authorization_result result =
        kl_authorizer_authorize(authorizer, image, &unnamed);
    if (result != KL_DENIED_BY_DEFAULT) {
        return result == KL_ALLOWED;
    }
    const struct kl_acl_image first = { .resource_type = (int8_t)action->type };
    KL_TREE_EACH_FROM(struct kl_acl_image, acl, &image->acls, &first) {
        if (acl->resource_type != first.resource_type) {
            break;
        }
        if (allows_some_resource(image, acl, action)) {
            return true;
        }
    }
    return false;
}
