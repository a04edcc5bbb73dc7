/* Declares how a Streams group's tasks are assigned. The function implements
 * kl_modern_ops.assign. */
#pragma once

#include "streams/streams_group_internal.h"

/* While the topology's topics are not in order, every target is empty. */
void kl_streams_assign(struct kl_coordinator_context *context, struct kl_group *group,
                       struct kl_modern_members members, struct kl_assignment_set *targets);
