/* A consumer group's epoch, and the target assignment that goes with it. */
#pragma once

#include "consumer/consumer_group_internal.h"

/* Changes with the id or the size of any topic that the group subscribes to. */
int64_t kl_target_hash_topics(const struct kl_coordinator_context *context,
                              const struct kl_consumer_group *consumer);

/* Since the group's epoch began. Cheap unless some topic has changed since the last look. */
bool kl_target_have_topics_changed(const struct kl_coordinator_context *context,
                                   struct kl_group *group);

/* Raises the group's epoch if has_changed says that members or subscriptions have, or if its
 * topics have. */
void kl_target_maybe_bump_epoch(struct kl_coordinator_context *context, struct kl_group *group,
                                bool has_changed);

/* Computes the targets for the group's epoch, unless that is done or the last time is less than
 * interval_ms ago: members that come in a crowd then share one run of the assignor, while one that
 * is alone never waits. False if the targets are too large to store or to hold. */
KL_MUST_USE bool kl_target_update(struct kl_coordinator_context *context, struct kl_group *group,
                                  int64_t interval_ms);
