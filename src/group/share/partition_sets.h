/* Computes with the sets of partitions that a share group keeps. Each result is sorted, and is
 * allocated in the context's scratch arena. */
#pragma once

#include "klamm/metadata/image.h"
#include "share/share_group_internal.h"

struct kl_assignment_set kl_share_set_union(struct kl_coordinator_context *context,
                                            struct kl_assignment_set a, struct kl_assignment_set b);

struct kl_assignment_set kl_share_set_difference(struct kl_coordinator_context *context,
                                                 struct kl_assignment_set a,
                                                 struct kl_assignment_set b);

/* Returns partition 0 of each topic in partitions. */
struct kl_assignment_set kl_share_set_topics(struct kl_coordinator_context *context,
                                             struct kl_assignment_set partitions);

/* Adds all the partitions of topic, which may be NULL. The caller sorts the set. */
void kl_share_set_add_topic(struct kl_coordinator_context *context, struct kl_assignment_set *set,
                            const struct kl_topic_image *topic);

/* Returns the partitions of those of the requests for which matches is true; all if it is NULL. */
struct kl_assignment_set kl_share_set_of_requests(struct kl_coordinator_context *context,
                                                  struct kl_share_requests requests,
                                                  bool (*matches)(const struct kl_share_request *));

/* Returns the topics for which the share coordinators may hold state. */
struct kl_assignment_set kl_share_known_topics(struct kl_coordinator_context *context,
                                               const struct kl_share_partitions *partitions);
