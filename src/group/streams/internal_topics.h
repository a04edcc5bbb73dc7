/* Declares how the partition counts of a topology's repartition and changelog topics, and its
 * numbers of tasks, follow from its source topics. */
#pragma once

#include "streams/topology.h"

struct kl_image;

/* Sets the topology's partition counts, task counts and status for the topics in image. */
void kl_topology_configure(struct kl_topology *topology, const struct kl_image *image);

/* Returns a repartition topic whose partition count cannot be derived even when all source topics
 * exist, or NULL. Overwrites the results of kl_topology_configure. */
const struct kl_topology_topic *kl_topology_find_unsized_topic(struct kl_topology *topology);

/* Lists the internal topics that a configured topology lacks, copied into arena. */
struct kl_create_topics_request_topic_array
kl_topology_missing_topics(const struct kl_topology *topology, struct kl_arena *arena);
