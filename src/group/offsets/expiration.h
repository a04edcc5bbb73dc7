/* Removes the offsets that nobody uses any more, and the groups that are left with nothing. */
#pragma once

#include "group.h"

/* Has the group checked at every offsets.retention.check.interval.ms from now. */
void kl_offsets_schedule_expiration(struct kl_coordinator_context *context, struct kl_group *group);

/* Removes the offsets of topics that the turn's image lacks, or has under another id than they
 * were committed for. old_image, which may be NULL, gives that id for offsets stored without. */
void kl_offsets_delete_for_deleted_topics(struct kl_coordinator_context *context,
                                          const struct kl_image *old_image);
