/* Declares online migration between classic groups and consumer groups (KIP-848), subject to
 * group.consumer.migration.policy. An empty group can always be converted. */
#pragma once

#include "consumer/consumer_group_internal.h"

/* Upgrades a classic group that has members. Returns NULL on success, or an error message with the
 * group unchanged. */
const char *kl_migrate_to_consumer(struct kl_coordinator_context *context, struct kl_group *group);

/* Whether the consumer group has members, all of them use the classic protocol, and the migration
 * policy and group.max.size allow a downgrade. */
bool kl_migration_should_downgrade(const struct kl_coordinator_context *context,
                                   const struct kl_group *group);

/* Downgrades a consumer group that is empty or for which kl_migration_should_downgrade is true. The
 * classic group starts a rebalance only if needs_rebalance is set, the consumer group was not
 * Stable, or the classic record is too large. */
void kl_migrate_to_classic(struct kl_coordinator_context *context, struct kl_group *group,
                           bool needs_rebalance);
