/* Converts an image into the metadata records of a snapshot. */
#include "klamm/metadata/builder.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"

struct writer {
    const struct kl_image *image;
    enum kl_status (*on_record)(void *arg, struct kl_bytes record);
    void *arg;
    struct kl_buf encoded;
    struct kl_arena scratch; /* Emptied after each record. */
    enum kl_status status;   /* After a failure, nothing more is written. */
};

static void put(struct writer *writer, const struct kl_schema *schema, const void *record)
{
    writer->encoded.size = 0;
    if (!kl_metadata_record_encode(&writer->encoded, schema, writer->image->metadata_version,
                                   record)) {
        writer->status = KL_INVALID;
    } else if (writer->status == KL_OK) {
        writer->status = writer->on_record(writer->arg, kl_buf_bytes(&writer->encoded));
    }
    kl_arena_fini(&writer->scratch);
}

static void write_features(struct writer *writer)
{
    /* Kafka requires metadata.version to be the first record. */
    if (writer->image->metadata_version > 0) {
        put(writer, &kl_feature_level_record_schema,
            &(struct kl_feature_level_record){ KL_FEATURE_METADATA,
                                               writer->image->metadata_version });
    }
    KL_TREE_EACH(struct kl_feature_image, feature, &writer->image->features) {
        if (!kl_str_equal(feature->name, KL_FEATURE_METADATA)) {
            put(writer, &kl_feature_level_record_schema,
                &(struct kl_feature_level_record){ feature->name, feature->level });
        }
    }
}

static void write_nodes(struct writer *writer)
{
    KL_TREE_EACH(struct kl_node_image, broker, &writer->image->brokers) {
        const struct kl_register_broker_record record =
            kl_broker_image_record(broker, &writer->scratch);
        put(writer, &kl_register_broker_record_schema, &record);
    }
    KL_TREE_EACH(struct kl_node_image, controller, &writer->image->controllers) {
        const struct kl_register_controller_record record =
            kl_controller_image_record(controller, &writer->scratch);
        put(writer, &kl_register_controller_record_schema, &record);
    }
}

static void write_topics(struct writer *writer)
{
    KL_TREE_EACH(struct kl_topic_image, topic, &writer->image->topics) {
        put(writer, &kl_topic_record_schema, &(struct kl_topic_record){ topic->name, topic->id });
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            const struct kl_partition_record record =
                kl_partition_image_record(partition, topic->id);
            put(writer, &kl_partition_record_schema, &record);
        }
    }
}

static void write_configs(struct writer *writer)
{
    KL_TREE_EACH(struct kl_config_image, config, &writer->image->configs) {
        KL_TREE_EACH(struct kl_config_entry_image, entry, &config->entries) {
            const struct kl_config_record record = {
                .resource_type = config->resource_type,
                .resource_name = config->resource_name,
                .name = entry->name,
                .value = entry->value,
            };
            put(writer, &kl_config_record_schema, &record);
        }
    }
}

static void write_quota(struct writer *writer, const struct kl_quota_image *quota)
{
    struct kl_client_quota_record_entity parts[KL_QUOTA_DIMENSION_COUNT];
    struct kl_client_quota_record record = { .entity.items = parts };
    for (enum kl_quota_dimension i = 0; i < KL_QUOTA_DIMENSION_COUNT; i++) {
        if (quota->entity.parts[i].present) {
            parts[record.entity.count++] = (struct kl_client_quota_record_entity){
                .entity_type = kl_str_from(kl_quota_dimension_name(i)),
                .entity_name = quota->entity.parts[i].name,
            };
        }
    }
    KL_TREE_EACH(struct kl_quota_value_image, value, &quota->values) {
        record.key = value->key;
        record.value = value->value;
        put(writer, &kl_client_quota_record_schema, &record);
    }
}

struct kl_delegation_token_record kl_token_record(const struct kl_token_image *token)
{
    return (struct kl_delegation_token_record){
        .owner = token->owner,
        .requester = token->requester,
        .renewers = { .items = (struct kl_str *)token->renewers.items,
                      .count = token->renewers.count },
        .issue_timestamp = token->issue_ms,
        .max_timestamp = token->max_ms,
        .expiration_timestamp = token->expiry_ms,
        .token_id = token->id,
    };
}

static void write_security(struct writer *writer)
{
    KL_TREE_EACH(struct kl_acl_image, acl, &writer->image->acls) {
        const struct kl_access_control_entry_record record = {
            .id = acl->id,
            .resource_type = acl->resource_type,
            .resource_name = acl->resource_name,
            .pattern_type = acl->pattern_type,
            .principal = acl->principal,
            .host = acl->host,
            .operation = acl->operation,
            .permission_type = acl->permission_type,
        };
        put(writer, &kl_access_control_entry_record_schema, &record);
    }
    KL_TREE_EACH(struct kl_scram_image, credential, &writer->image->scram_credentials) {
        const struct kl_user_scram_credential_record record = {
            .name = credential->user,
            .mechanism = credential->mechanism,
            .salt = credential->salt,
            .stored_key = credential->stored_key,
            .server_key = credential->server_key,
            .iterations = credential->iterations,
        };
        put(writer, &kl_user_scram_credential_record_schema, &record);
    }
    KL_TREE_EACH(struct kl_token_image, token, &writer->image->delegation_tokens) {
        const struct kl_delegation_token_record record = kl_token_record(token);
        put(writer, &kl_delegation_token_record_schema, &record);
    }
}

enum kl_status kl_image_write(const struct kl_image *image,
                              enum kl_status (*on_record)(void *arg, struct kl_bytes record),
                              void *arg)
{
    struct writer writer = { .image = image, .on_record = on_record, .arg = arg };
    write_features(&writer);
    write_nodes(&writer);
    write_topics(&writer);
    write_configs(&writer);
    KL_TREE_EACH(struct kl_quota_image, quota, &image->quotas) {
        write_quota(&writer, quota);
    }
    if (image->next_producer_id > 0) {
        const struct kl_producer_ids_record record = {
            .broker_id = -1, .broker_epoch = -1, .next_producer_id = image->next_producer_id
        };
        put(&writer, &kl_producer_ids_record_schema, &record);
    }
    write_security(&writer);
    kl_buf_fini(&writer.encoded);
    return writer.status;
}
