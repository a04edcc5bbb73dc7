/* Encodes Kafka's metadata records. An encoded record is three unsigned varints (frame version,
 * record type and record version) followed by the message.
 * Threads: any. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/metadata_records.h"

#define KL_METADATA_FRAME_VERSION 1

/* Values of a BrokerRegistrationChange record's fenced and in_controlled_shutdown. */
enum kl_flag_change {
    KL_FLAG_CLEAR = -1,
    KL_FLAG_KEEP = 0,
    KL_FLAG_SET = 1,
};

/* The values of a PartitionChangeRecord's leader and leader_recovery_state that mean "no
 * change". */
#define KL_KEEP_LEADER (-2)
#define KL_KEEP_RECOVERY (-1)

/* Appends record, a message of that schema, in the record version that metadata_version requires.
 * Returns false if one of its strings is too long to encode. */
KL_MUST_USE bool kl_metadata_record_encode(struct kl_buf *out, const struct kl_schema *schema,
                                           int16_t metadata_version, const void *record);

/* Conversions between an image's arrays and a message's arrays. They do not copy, so the message
 * must not be modified. */
static inline struct kl_broker_ids kl_broker_ids_of(struct kl_i32_array array)
{
    return (struct kl_broker_ids){ array.items, array.count };
}

static inline struct kl_i32_array kl_broker_ids_array(struct kl_broker_ids ids)
{
    return kl_i32_array_of(ids.items, ids.count);
}

static inline struct kl_directory_ids kl_directory_ids_of(struct kl_uuid_array array)
{
    return (struct kl_directory_ids){ array.items, array.count };
}

static inline struct kl_uuid_array kl_directory_ids_array(struct kl_directory_ids ids)
{
    return (struct kl_uuid_array){ .items = (struct kl_uuid *)ids.items, .count = ids.count };
}

/* Each of these returns the record that recreates an image entry. The record points into the
 * arguments. */
struct kl_partition_record kl_partition_image_record(const struct kl_partition_image *partition,
                                                     struct kl_uuid topic_id);
struct kl_register_broker_record kl_broker_image_record(const struct kl_node_image *broker,
                                                        struct kl_arena *arena);
struct kl_register_controller_record
kl_controller_image_record(const struct kl_node_image *controller, struct kl_arena *arena);

/* Fills in the endpoints and features of a kl_node_image from the two arrays of a record or a
 * registration request. Each message has array types of its own, with the same fields. */
#define KL_NODE_IMAGE_SET_ENDPOINTS(node, arena, listeners, ranges)                             \
    do {                                                                                        \
        struct kl_node_endpoint *endpoints_ =                                                   \
            KL_ARENA_ARRAY((arena), struct kl_node_endpoint, (listeners).count);                \
        struct kl_node_feature *features_ =                                                     \
            KL_ARENA_ARRAY((arena), struct kl_node_feature, (ranges).count);                    \
        (node)->endpoints.items = endpoints_;                                                   \
        (node)->endpoints.count = (listeners).count;                                            \
        (node)->features.items = features_;                                                     \
        (node)->features.count = (ranges).count;                                                \
        KL_EACH(from_, listeners) {                                                             \
            *endpoints_++ = (struct kl_node_endpoint){ from_->name, from_->host, from_->port,   \
                                                       from_->security_protocol };              \
        }                                                                                       \
        KL_EACH(from_, ranges) {                                                                \
            *features_++ = (struct kl_node_feature){ from_->name, from_->min_supported_version, \
                                                     from_->max_supported_version };            \
        }                                                                                       \
    } while (0)
