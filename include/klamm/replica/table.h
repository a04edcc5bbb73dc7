/* An immutable table of the partitions that this broker hosts, as of one metadata image. A request
 * looks up each of its topics once, without taking a lock.
 * Threads: immutable. Everything reached through a table lasts as long as it does. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/ref.h"
#include "klamm/config/topic.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/errors.h"

struct kl_partition;
struct kl_replica_manager;

/* A topic of which this broker has, or had, at least one replica. */
struct kl_hosted_topic {
    struct kl_tree_entry entry;
    struct kl_str name;
    struct kl_uuid id;
    struct kl_topic_config config;
    size_t partition_count;
    /* By index; NULL for a partition that is not hosted here. */
    struct kl_partition *partitions[];
};

struct kl_replica_table {
    struct kl_ref ref;
    const struct kl_image *image;
    struct kl_tree topics;       /* kl_hosted_topic by name. */
    struct kl_tree topics_by_id; /* The same entries. */
    struct kl_tree peers;        /* Private. */
};

/* Borrowed until the calling loop's current callback returns. Threads: any loop. */
const struct kl_replica_table *kl_replica_manager_table(struct kl_replica_manager *replicas);

/* The result of looking up a topic by name or id. */
struct kl_found_topic {
    enum kl_wire_error error; /* UNKNOWN_TOPIC_OR_PARTITION or UNKNOWN_TOPIC_ID. */
    struct kl_str name;       /* Null for an unknown id. */
    size_t partition_count;
    const struct kl_hosted_topic *hosted; /* NULL if no partition of it is here. */
};

struct kl_found_topic kl_table_topic(const struct kl_replica_table *table, struct kl_str name);
struct kl_found_topic kl_table_topic_by_id(const struct kl_replica_table *table, struct kl_uuid id);

/* Returns NULL if the partition is not hosted here, and sets *error as kl_replica_manager_find
 * does. */
struct kl_partition *kl_found_partition(const struct kl_found_topic *topic, int32_t index,
                                        enum kl_wire_error *error);
