/* Encodes, decodes and validates the records of __remote_log_metadata. */
#include "klamm/tiering/metadata_record.h"

#include "klamm/protocol/messages/remote_log_records.h"

/* A value starts with three numbers: this one, the record's type and its version. */
#define FRAME_VERSION 1

/* Kafka's types for the deletion of a partition and for a snapshot entry. */
#define PARTITION_DELETE_TYPE 2
#define SNAPSHOT_TYPE 3

/* Bounds what a malformed record can make the decoder allocate. */
#define MAX_DECODED_BYTES (4 * KL_MIB)

/* Both types of record have these fields, in structs of their own. */
#define ENCODE_COMMON_FIELDS(out, record)                                           \
    do {                                                                            \
        const struct kl_remote_segment *from = &(record)->segment;                  \
        (out).remote_log_segment_id.topic_id_partition.name = from->topic;          \
        (out).remote_log_segment_id.topic_id_partition.id = from->topic_id;         \
        (out).remote_log_segment_id.topic_id_partition.partition = from->partition; \
        (out).remote_log_segment_id.id = from->id;                                  \
        (out).broker_id = from->broker_id;                                          \
        (out).event_timestamp_ms = from->event_timestamp_ms;                        \
        (out).custom_metadata =                                                     \
            from->custom_metadata.size > 0 ? from->custom_metadata : KL_BYTES_NULL; \
        (out).remote_log_segment_state = (int8_t)(record)->state;                   \
    } while (0)

#define DECODE_COMMON_FIELDS(in)                                                                \
    (struct kl_remote_segment)                                                                  \
    {                                                                                           \
        .topic = (in).remote_log_segment_id.topic_id_partition.name,                            \
        .topic_id = (in).remote_log_segment_id.topic_id_partition.id,                           \
        .partition = (in).remote_log_segment_id.topic_id_partition.partition,                   \
        .id = (in).remote_log_segment_id.id, .broker_id = (in).broker_id,                       \
        .event_timestamp_ms = (in).event_timestamp_ms, .custom_metadata = (in).custom_metadata, \
    }

static void encode_framed(const struct kl_schema *schema, const void *message, struct kl_buf *out)
{
    kl_encode_uvarint(out, FRAME_VERSION);
    kl_encode_uvarint(out, (uint32_t)schema->key);
    kl_encode_uvarint(out, 0);
    kl_encode_buf(out, schema, 0, message);
}

static void encode_new_segment(const struct kl_segment_record *record, struct kl_buf *out)
{
    const struct kl_remote_segment *segment = &record->segment;
    struct kl_arena arena = { 0 };
    struct kl_remote_segment_record message = kl_remote_segment_record_defaults;
    ENCODE_COMMON_FIELDS(message, record);
    message.start_offset = segment->start_offset;
    message.end_offset = segment->end_offset;
    message.max_timestamp_ms = segment->max_timestamp;
    message.segment_size_in_bytes = segment->size_bytes;
    message.txn_index_empty = segment->is_txn_index_empty;
    KL_EACH(epoch, segment->epochs) {
        *kl_remote_segment_record_epoch_push(&arena, &message.segment_leader_epochs) =
            (struct kl_remote_segment_record_epoch){ epoch->epoch, epoch->offset };
    }
    encode_framed(&kl_remote_segment_record_schema, &message, out);
    kl_arena_fini(&arena);
}

void kl_segment_record_encode(const struct kl_segment_record *record, struct kl_buf *out)
{
    if (record->state == KL_SEGMENT_COPY_STARTED) {
        encode_new_segment(record, out);
        return;
    }
    struct kl_remote_segment_update_record message = kl_remote_segment_update_record_defaults;
    ENCODE_COMMON_FIELDS(message, record);
    encode_framed(&kl_remote_segment_update_record_schema, &message, out);
}

static int compare_epochs(const void *a, const void *b)
{
    const struct kl_epoch_offset *left = a;
    const struct kl_epoch_offset *right = b;
    return (left->epoch > right->epoch) - (left->epoch < right->epoch);
}

static bool is_possible(const struct kl_remote_segment *segment)
{
    struct kl_epoch_offset previous = { .epoch = -1, .offset = 0 };
    KL_EACH(epoch, segment->epochs) {
        if (epoch->epoch <= previous.epoch || epoch->offset < previous.offset) {
            return false;
        }
        previous = *epoch;
    }
    return segment->epochs.count > 0 && segment->start_offset >= 0 &&
           segment->start_offset <= segment->end_offset && segment->end_offset < INT64_MAX &&
           segment->size_bytes >= 0;
}

static enum kl_status decode_new_segment(struct kl_decoder *decoder,
                                         struct kl_segment_record *record, struct kl_error *error)
{
    struct kl_remote_segment_record message;
    if (!kl_decode(decoder, &kl_remote_segment_record_schema, 0, &message)) {
        return kl_fail(error, KL_CORRUPT, "%s", decoder->error);
    }
    const size_t count = message.segment_leader_epochs.count;
    struct kl_epoch_offset *epochs = KL_ARENA_ARRAY(decoder->arena, struct kl_epoch_offset, count);
    for (size_t i = 0; i < count; i++) {
        epochs[i].epoch = message.segment_leader_epochs.items[i].leader_epoch;
        epochs[i].offset = message.segment_leader_epochs.items[i].offset;
    }
    /* The format does not promise an order. */
    qsort(epochs, count, sizeof(*epochs), compare_epochs);

    struct kl_remote_segment *segment = &record->segment;
    record->state = KL_SEGMENT_COPY_STARTED;
    *segment = DECODE_COMMON_FIELDS(message);
    segment->start_offset = message.start_offset;
    segment->end_offset = message.end_offset;
    segment->max_timestamp = message.max_timestamp_ms;
    segment->size_bytes = message.segment_size_in_bytes;
    segment->is_txn_index_empty = message.txn_index_empty;
    segment->epochs.items = epochs;
    segment->epochs.count = count;
    return message.remote_log_segment_state == KL_SEGMENT_COPY_STARTED && is_possible(segment)
               ? KL_OK
               : kl_fail(error, KL_CORRUPT,
                         "a new segment has an impossible state, offset, size or leader epoch");
}

static enum kl_status decode_update(struct kl_decoder *decoder, struct kl_segment_record *record,
                                    struct kl_error *error)
{
    struct kl_remote_segment_update_record message;
    if (!kl_decode(decoder, &kl_remote_segment_update_record_schema, 0, &message)) {
        return kl_fail(error, KL_CORRUPT, "%s", decoder->error);
    }
    if (message.remote_log_segment_state < KL_SEGMENT_COPY_FINISHED ||
        message.remote_log_segment_state > KL_SEGMENT_DELETE_FINISHED) {
        return kl_fail(error, KL_CORRUPT, "an update has the state %d",
                       message.remote_log_segment_state);
    }
    record->state = (enum kl_segment_state)message.remote_log_segment_state;
    record->segment = DECODE_COMMON_FIELDS(message);
    return KL_OK;
}

enum kl_status kl_segment_record_decode(struct kl_bytes value, struct kl_arena *arena,
                                        struct kl_segment_record *record, struct kl_error *error)
{
    struct kl_decoder decoder = { .rest = value, .arena = arena, .arena_limit = MAX_DECODED_BYTES };
    uint32_t frame = 0;
    uint32_t type = 0;
    uint32_t version = 0;
    if (!kl_decode_uvarint(&decoder, &frame) || frame != FRAME_VERSION ||
        !kl_decode_uvarint(&decoder, &type) || !kl_decode_uvarint(&decoder, &version)) {
        return kl_fail(error, KL_CORRUPT, "the value does not start with a record type");
    }
    if (type == PARTITION_DELETE_TYPE || type == SNAPSHOT_TYPE) {
        return KL_NOT_FOUND;
    }
    if (type > SNAPSHOT_TYPE || version != 0) {
        return kl_fail(error, KL_UNSUPPORTED, "version %u of the record type %u is unknown",
                       version, type);
    }
    const enum kl_status status = type == (uint32_t)kl_remote_segment_record_schema.key
                                      ? decode_new_segment(&decoder, record, error)
                                      : decode_update(&decoder, record, error);
    /* The name becomes part of the objects' keys, which the file back end uses as paths. */
    if (status == KL_OK &&
        (kl_topic_name_fault(record->segment.topic) || record->segment.partition < 0)) {
        return kl_fail(error, KL_CORRUPT, "the topic name or the partition is invalid");
    }
    return status;
}
