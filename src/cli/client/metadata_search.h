/* Finds topics and partitions in a Metadata response, by binary search.
 * Threads: any. */
#pragma once

#include "klamm/protocol/messages/metadata.h"

/* Sorts the topics by name, and each topic's partitions by index. */
void kl_metadata_response_sort(struct kl_metadata_response *metadata);

/* These search a sorted response, and return NULL if it has no such entry. topic may be NULL. */
const struct kl_metadata_response_topic *
kl_metadata_response_find_topic(const struct kl_metadata_response *metadata, struct kl_str name);
const struct kl_metadata_response_partition *
kl_metadata_response_find_partition(const struct kl_metadata_response_topic *topic, int32_t index);
