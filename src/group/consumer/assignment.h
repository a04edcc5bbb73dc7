/* Declares how a consumer group's partitions are assigned. The functions implement the
 * kl_modern_ops fields of the same names. */
#pragma once

#include "consumer/consumer_group_internal.h"

void kl_consumer_assign(struct kl_coordinator_context *context, struct kl_group *group,
                        struct kl_modern_members members, struct kl_assignment_set *targets);

bool kl_consumer_is_subscribed(const struct kl_coordinator_context *context,
                               const struct kl_modern_member *member, struct kl_uuid topic_id);
