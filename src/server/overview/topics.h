/* Combines the metadata image and the brokers' reports into the status page's lists of topics and
 * partitions.
 * Threads: any but a loop, because the cost is proportional to the number of partitions. */
#pragma once

#include "klamm/base/json.h"
#include "klamm/base/map.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/describe_node.h"
#include "report/query.h"

struct kl_config;

struct kl_topic_sources {
    const struct kl_image *image;
    const struct kl_config *config;
    struct kl_map reports; /* kl_describe_node_response by node id, for those that gave one. */
    struct kl_broker_ids unreachable; /* The nodes that do not answer. */
    struct kl_arena *arena;
};

/* Chooses the partitions to list for a topic, the least healthy first. */
struct kl_i32_array kl_topics_choose_partitions(const struct kl_image *image, struct kl_str topic,
                                                struct kl_arena *arena);

/* Adds the lists of matching topics and of unhealthy topics to page, with their totals. */
void kl_topics_list(const struct kl_topic_sources *sources, struct kl_str search, json_t *page);

/* Describes the partitions that kl_topics_choose_partitions chose from the same image. */
json_t *kl_topics_describe_partitions(const struct kl_topic_sources *sources, struct kl_str topic,
                                      struct kl_i32_array chosen);
