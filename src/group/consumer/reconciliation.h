/* Moves one member of a consumer group towards its target. It first gives up what it is to lose,
 * in its old epoch; it then enters the new epoch, and gets each partition once nobody else has it.
 * So no partition ever has two owners, and no member waits for any but those it takes from. */
#pragma once

#include "consumer/consumer_group_internal.h"

/* The member's next progress, in the turn's scratch. owned is what it says that it has now, or
 * NULL if it has not said. False if it stays as it is. */
bool kl_reconcile(struct kl_coordinator_context *context, const struct kl_consumer_member *member,
                  const struct kl_assignment_set *owned, struct kl_current_assignment *next);

/* Whether the member waits for partitions, none of which anybody else has any more. */
bool kl_reconcile_are_partitions_released(const struct kl_consumer_member *member);
