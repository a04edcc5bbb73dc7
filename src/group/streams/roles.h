/* Declares what the roles of tasks add to reconciliation (modern/reconciliation.h). A task is
 * active on at most one member, and no process holds it twice. A member that keeps a task in
 * another role is told both changes at once, so that it does not close the task's state stores in
 * between.
 *
 * The functions implement the kl_modern_ops fields of the same names. */
#pragma once

#include "streams/streams_group_internal.h"

bool kl_streams_is_unreleased(const struct kl_modern_member *member,
                              const struct kl_assigned_partition *entry);
bool kl_streams_is_replaced_in_place(const struct kl_modern_member *member,
                                     const struct kl_assigned_partition *entry);
void kl_streams_amend_step(struct kl_coordinator_context *context,
                           const struct kl_modern_member *member,
                           struct kl_current_assignment *next);
