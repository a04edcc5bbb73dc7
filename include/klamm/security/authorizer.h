/* Decides who may do what, as Kafka's StandardAuthorizer does. It reads the ACLs straight from a
 * metadata image, so a decision takes no lock and nothing has to be kept in step.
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
    KL_DENIED_UNTIL_LOADED, /* Before any metadata, only super users are let in. */
};

/* NULL unless authorizer.class.name is set. */
struct kl_authorizer *kl_authorizer_new(const struct kl_config *config);

/* Harmless on NULL. */
void kl_authorizer_free(struct kl_authorizer *authorizer);

/* Costs a few look-ups, and a step for each ACL whose pattern covers the name. */
enum kl_authorization_result kl_authorizer_rule(const struct kl_authorizer *authorizer,
                                                const struct kl_image *image,
                                                const struct kl_acl_action *action);

/* Whether the operation is allowed on at least one resource of the type; the name is ignored. It
 * may read every ACL of that type. */
bool kl_authorizer_allows_any(const struct kl_authorizer *authorizer, const struct kl_image *image,
                              const struct kl_acl_action *action);
