/* Encodes a metadata record in the version that the cluster's metadata.version requires, and
 * converts image entries to records. */
#include "klamm/metadata/records.h"

#include "klamm/metadata/features.h"

/* For records with several versions: since[i] is the first metadata.version that uses record
 * version i + 1. */
static const struct {
    const struct kl_schema *schema;
    int16_t since[4];
} later_versions[] = {
    { &kl_partition_change_record_schema, { KL_METADATA_DIRECTORIES, KL_METADATA_ELR } },
    { &kl_partition_record_schema, { KL_METADATA_DIRECTORIES, KL_METADATA_ELR } },
    { &kl_broker_registration_change_record_schema,
      { KL_METADATA_MIN, KL_METADATA_DIRECTORIES, KL_METADATA_CORDONS } },
    { &kl_register_broker_record_schema,
      { KL_METADATA_MIN, KL_METADATA_ZK_MIGRATION, KL_METADATA_DIRECTORIES, KL_METADATA_CORDONS } },
};

static int16_t version_for(const struct kl_schema *schema, int16_t metadata_version)
{
    int16_t version = 0;
    for (size_t i = 0; i < KL_COUNT_OF(later_versions); i++) {
        if (later_versions[i].schema != schema) {
            continue;
        }
        for (size_t j = 0; j < KL_COUNT_OF(later_versions[i].since); j++) {
            const int16_t since = later_versions[i].since[j];
            if (since > 0 && metadata_version >= since) {
                version++;
            }
        }
    }
    return version;
}

bool kl_metadata_record_encode(struct kl_buf *out, const struct kl_schema *schema,
                               int16_t metadata_version, const void *record)
{
    const int16_t version = version_for(schema, metadata_version);
    kl_encode_uvarint(out, KL_METADATA_FRAME_VERSION);
    kl_encode_uvarint(out, (uint32_t)schema->key);
    kl_encode_uvarint(out, (uint32_t)version);
    return kl_encode_buf(out, schema, version, record);
}

struct kl_partition_record kl_partition_image_record(const struct kl_partition_image *partition,
                                                     struct kl_uuid topic_id)
{
    struct kl_partition_record record = kl_partition_record_defaults;
    record.partition_id = partition->index;
    record.topic_id = topic_id;
    record.replicas = kl_broker_ids_array(partition->replicas);
    record.isr = kl_broker_ids_array(partition->isr);
    record.removing_replicas = kl_broker_ids_array(partition->removing);
    record.adding_replicas = kl_broker_ids_array(partition->adding);
    record.leader = partition->leader;
    record.leader_recovery_state = (int8_t)partition->leader_recovery;
    record.leader_epoch = partition->leader_epoch;
    record.partition_epoch = partition->partition_epoch;
    record.directories = kl_directory_ids_array(partition->directories);
    if (partition->elr.count > 0) {
        record.eligible_leader_replicas = kl_broker_ids_array(partition->elr);
    }
    if (partition->last_known_elr.count > 0) {
        record.last_known_elr = kl_broker_ids_array(partition->last_known_elr);
    }
    return record;
}

/* Copies a node's endpoints and features into a record whose type is struct prefix. This is the
 * reverse of KL_NODE_IMAGE_SET_ENDPOINTS. */
#define SET_RECORD_ENDPOINTS(prefix, record, node, arena)                                  \
    do {                                                                                   \
        KL_EACH(from, (node)->endpoints) {                                                 \
            *prefix##_endpoint_push((arena), &(record).end_points) =                       \
                (struct prefix##_endpoint){ from->listener, from->host, from->port,        \
                                            from->security_protocol };                     \
        }                                                                                  \
        KL_EACH(from, (node)->features) {                                                  \
            *prefix##_feature_push((arena), &(record).features) =                          \
                (struct prefix##_feature){ from->name, from->min_level, from->max_level }; \
        }                                                                                  \
    } while (0)

struct kl_register_broker_record kl_broker_image_record(const struct kl_node_image *broker,
                                                        struct kl_arena *arena)
{
    struct kl_register_broker_record record = kl_register_broker_record_defaults;
    record.broker_id = broker->id;
    record.is_migrating_zk_broker = broker->zk_migration;
    record.incarnation_id = broker->incarnation_id;
    record.broker_epoch = broker->epoch;
    record.rack = broker->rack;
    record.fenced = broker->fenced;
    record.in_controlled_shutdown = broker->in_controlled_shutdown;
    record.log_dirs = kl_directory_ids_array(broker->directories);
    if (broker->has_reported_cordons) {
        record.cordoned_log_dirs = kl_directory_ids_array(broker->cordoned);
    }
    SET_RECORD_ENDPOINTS(kl_register_broker_record, record, broker, arena);
    return record;
}

struct kl_register_controller_record
kl_controller_image_record(const struct kl_node_image *controller, struct kl_arena *arena)
{
    struct kl_register_controller_record record = kl_register_controller_record_defaults;
    record.controller_id = controller->id;
    record.incarnation_id = controller->incarnation_id;
    record.zk_migration_ready = controller->zk_migration;
    SET_RECORD_ENDPOINTS(kl_register_controller_record, record, controller, arena);
    return record;
}
