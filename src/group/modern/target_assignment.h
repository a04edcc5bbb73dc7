/* Declares how a modern group's epoch and target assignment are updated. */
#pragma once

#include "modern/modern_group.h"

/* Returns the group's metadata hash, which covers the id and partition count of each subscribed
 * topic. */
int64_t kl_target_hash_topics(const struct kl_coordinator_context *context,
                              const struct kl_group *group);

/* Whether the subscribed topics have changed since the group epoch was bumped. It recomputes the
 * hash only if some topic has changed since the hash was last found current. */
bool kl_target_have_topics_changed(const struct kl_coordinator_context *context,
                                   struct kl_group *group);

/* Bumps the group epoch if the subscribed topics have changed, or if the caller sets has_changed
 * because members or subscriptions have. */
void kl_target_maybe_bump_epoch(struct kl_coordinator_context *context, struct kl_group *group,
                                bool has_changed);

/* Computes and stores the target assignment for the group epoch, if that is not done yet. A group
 * with several members skips this if the last computation was less than interval_ms ago, so that a
 * burst of joins shares one run of the assignor. Returns false if the assignment exceeds the record
 * size limit or the memory limit. */
KL_MUST_USE bool kl_target_update(struct kl_coordinator_context *context, struct kl_group *group,
                                  int64_t interval_ms);
