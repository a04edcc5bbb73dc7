/* Authorizes actions against ACLs, as Kafka's StandardAuthorizer does (KIP-801). It reads the ACLs
 * directly from a metadata image, so it takes no lock and has no cache to update.
 * Threads: immutable. */
#pragma once

#include "klamm/security/access.h"

struct kl_authorizer;
struct kl_config;
struct kl_image;

struct kl_acl_action {
    struct kl_principal principal;
    struct kl_str host; /* The client's address as text. */
    enum kl_acl_operation operation;
    enum kl_resource_type type;
    struct kl_str name;
};

enum kl_authorization_result {
    KL_ALLOWED,
    KL_DENIED_BY_ACL,
    KL_DENIED_BY_DEFAULT,
    KL_DENIED_UNTIL_LOADED, /* Until metadata is loaded, only super users are allowed. */
};

/* NULL unless authorizer.class.name is set. */
struct kl_authorizer *kl_authorizer_new(const struct kl_config *config);

/* Does nothing for NULL. */
void kl_authorizer_free(struct kl_authorizer *authorizer);

/* Authorizes one action. The cost is a few tree lookups for each pattern that matches the resource
 * name. ACLs for other principals or other addresses are not read. */
enum kl_authorization_result kl_authorizer_authorize(const struct kl_authorizer *authorizer,
                                                     const struct kl_image *image,
                                                     const struct kl_acl_action *action);

/* Returns the bit 1 << operation for each operation that kl_authorizer_authorize would allow, at
 * the cost of one such call. action->operation is ignored. */
uint32_t kl_authorizer_allowed_operations(const struct kl_authorizer *authorizer,
                                          const struct kl_image *image,
                                          const struct kl_acl_action *action);

/* Whether the operation is allowed on at least one resource of the type; action->name is ignored.
 * It may scan every ACL of that resource type. */
bool kl_authorizer_authorize_by_resource_type(const struct kl_authorizer *authorizer,
                                              const struct kl_image *image,
                                              const struct kl_acl_action *action);
