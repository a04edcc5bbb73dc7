/* Converts a group between the two protocols while its members go on working, as
 * group.consumer.migration.policy allows. A group without members may always change. */
#pragma once

#include "consumer/consumer_group_internal.h"

/* Returns NULL, or else why the classic group has been left as it was. A group without members is
 * only cleared: the first consumer record does the rest. */
const char *kl_migrate_to_consumer(struct kl_coordinator_context *context, struct kl_group *group);

/* Whether the group has members, and they all speak the classic protocol and may go back to it. */
bool kl_migration_should_downgrade(const struct kl_coordinator_context *context,
                                   const struct kl_group *group);

/* For a consumer group that has no members, or should downgrade. Unless it needs_rebalance, or
 * some member has not reached its target, the members notice nothing. */
void kl_migrate_to_classic(struct kl_coordinator_context *context, struct kl_group *group,
                           bool needs_rebalance);
