/* Encodes and decodes the records of __transaction_state, in Kafka's format. */
#include "klamm/metadata/features.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/txn_records.h"
#include "state/shard_internal.h"

int kl_txn_partition_compare(const void *a, const void *b)
{
    const struct kl_txn_partition *left = a;
    const struct kl_txn_partition *right = b;
    const int order = kl_str_compare(left->topic, right->topic);
    return order != 0 ? order : (left->index > right->index) - (left->index < right->index);
}

struct kl_txn_partition *kl_txn_partition_find(struct kl_txn_partitions sorted,
                                               const struct kl_txn_partition *partition)
{
    return sorted.count > 0 ? bsearch(partition, sorted.items, sorted.count, sizeof(*partition),
                                      kl_txn_partition_compare)
                            : NULL;
}

void kl_txn_encode_key(struct kl_buf *out, struct kl_str id)
{
    const struct kl_transaction_log_key key = { .transactional_id = id };
    kl_encode_i16(out, kl_transaction_log_key_schema.key);
    kl_encode_buf(out, &kl_transaction_log_key_schema, 0, &key);
}

void kl_txn_encode_value(struct kl_buf *out, const struct kl_txn_status *status,
                         const struct kl_image *image, struct kl_arena *scratch)
{
    struct kl_transaction_log_value value = kl_transaction_log_value_defaults;
    value.producer_id = status->producer.id;
    value.producer_epoch = status->producer.epoch;
    value.previous_producer_id = status->previous_producer_id;
    value.next_producer_id = status->next_producer_id;
    value.transaction_timeout_ms = status->timeout_ms;
    value.transaction_status = (int8_t)status->state;
    value.transaction_last_update_timestamp_ms = status->updated_ms;
    value.transaction_start_timestamp_ms = status->started_ms;
    value.client_transaction_version = status->version;
    value.transaction_partitions.is_null = status->state == KL_TXN_EMPTY;

    struct kl_transaction_log_value_topic *topic = NULL;
    KL_EACH(partition, status->partitions) {
        if (!topic || !kl_str_equal(topic->topic, partition->topic)) {
            topic = kl_transaction_log_value_topic_push(scratch, &value.transaction_partitions);
            topic->topic = partition->topic;
        }
        *kl_i32_push(scratch, &topic->partition_ids) = partition->index;
    }
    const int16_t version = kl_image_feature_level(image, KL_FEATURE_TRANSACTION) >= 1 ? 1 : 0;
    kl_encode_i16(out, version);
    kl_encode_buf(out, &kl_transaction_log_value_schema, version, &value);
}

enum kl_status kl_txn_decode_key(struct kl_bytes key, struct kl_str *id, struct kl_error *error)
{
    struct kl_decoder decoder = { .rest = key };
    struct kl_transaction_log_key decoded;
    int16_t type;
    if (!kl_decode_i16(&decoder, &type) || type != kl_transaction_log_key_schema.key) {
        return KL_NOT_FOUND;
    }
    if (!kl_decode(&decoder, &kl_transaction_log_key_schema, 0, &decoded)) {
        return kl_fail(error, KL_CORRUPT, "%s", decoder.error);
    }
    *id = decoded.transactional_id;
    return KL_OK;
}

static struct kl_txn_partitions flatten(const struct kl_transaction_log_value *value,
                                        struct kl_arena *arena)
{
    struct kl_txn_partitions partitions = { 0 };
    size_t count = 0;
    KL_EACH(topic, value->transaction_partitions) {
        count += topic->partition_ids.count;
    }
    if (count == 0) {
        return partitions;
    }
    partitions.items = KL_ARENA_ARRAY(arena, struct kl_txn_partition, count);
    KL_EACH(topic, value->transaction_partitions) {
        const struct kl_str name = kl_arena_str(arena, topic->topic);
        KL_EACH(index, topic->partition_ids) {
            partitions.items[partitions.count++] = (struct kl_txn_partition){ name, *index };
        }
    }
    qsort(partitions.items, count, sizeof(*partitions.items), kl_txn_partition_compare);
    return partitions;
}

enum kl_status kl_txn_decode_value(struct kl_bytes value, struct kl_arena *arena,
                                   struct kl_txn_status *status, struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    struct kl_decoder decoder = { .rest = value, .arena = &scratch };
    struct kl_transaction_log_value decoded;
    int16_t version;
    enum kl_status result = KL_OK;
    if (!kl_decode_i16(&decoder, &version) ||
        !kl_decode(&decoder, &kl_transaction_log_value_schema, version, &decoded)) {
        result = kl_fail(error, KL_CORRUPT, "%s", decoder.error);
    } else if (decoded.transaction_status < 0 || decoded.transaction_status >= KL_TXN_DEAD) {
        result = kl_fail(error, KL_CORRUPT, "a transaction is in the unknown state %d",
                         decoded.transaction_status);
    } else {
        *status = (struct kl_txn_status){
            .state = (enum kl_txn_state)decoded.transaction_status,
            .producer = { decoded.producer_id, decoded.producer_epoch },
            .previous_producer_id = decoded.previous_producer_id,
            .next_producer_id = decoded.next_producer_id,
            .version = decoded.client_transaction_version,
            .timeout_ms = decoded.transaction_timeout_ms,
            .started_ms = decoded.transaction_start_timestamp_ms,
            .updated_ms = decoded.transaction_last_update_timestamp_ms,
            .partitions = flatten(&decoded, arena),
        };
    }
    kl_arena_fini(&scratch);
    return result;
}
