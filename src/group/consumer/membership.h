/* Declares what follows a membership change in a consumer group, for members of both protocols. */
#pragma once

#include "consumer/consumer_group_internal.h"
#include "modern/membership.h"

/* Whether storing metadata for the member, which is NULL for a new one, needs a new target
 * assignment. group may be NULL or of another type. */
bool kl_consumer_needs_new_epoch(const struct kl_group *group,
                                 const struct kl_modern_member *member,
                                 const struct kl_consumer_metadata *metadata);

/* Implements kl_modern_ops.after_removals. It downgrades the group to a classic group if only
 * classic members remain. */
void kl_consumer_after_removals(struct kl_coordinator_context *context, struct kl_group *group);
