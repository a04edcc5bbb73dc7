/* Declares reconciliation (KIP-848), which moves one member's current assignment towards its
 * target.
 *
 * The member first revokes the partitions that it must lose, while keeping its old epoch. It then
 * moves to the new epoch, and is assigned each new partition once the previous owner has revoked
 * it. A partition therefore never has two owners, and a member waits only for the members whose
 * partitions it takes over. */
#pragma once

#include "modern/modern_group.h"

/* Computes the member's next assignment in *next, allocated in context->scratch. owned is the
 * partitions that the member reports owning, or NULL if it did not report them. Returns false if
 * nothing changes. */
bool kl_reconcile(struct kl_coordinator_context *context, const struct kl_modern_member *member,
                  const struct kl_assignment_set *owned, struct kl_current_assignment *next);

/* Whether the member is waiting for unreleased partitions and all of them have now been
 * released. */
bool kl_reconcile_are_partitions_released(const struct kl_modern_member *member);

/* Whether another member has been assigned the partition and has not revoked it yet. */
bool kl_reconcile_is_held_by_another(const struct kl_modern_member *member,
                                     const struct kl_assigned_partition *entry);
