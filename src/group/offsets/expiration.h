/* Declares offset expiration (offsets.retention.minutes, KIP-211) and the cleanup after a topic is
 * deleted. */
#pragma once

#include "group.h"

/* Schedules the group's expiration check, which repeats every
 * offsets.retention.check.interval.ms. */
void kl_offsets_schedule_expiration(struct kl_coordinator_context *context, struct kl_group *group);

/* Deletes the offsets of topics that are missing from context->image, or that have been recreated
 * with another topic id. For offsets stored without a topic id, a recreation is detected by
 * comparing with old_image, which may be NULL. */
void kl_offsets_delete_for_deleted_topics(struct kl_coordinator_context *context,
                                          const struct kl_image *old_image);
