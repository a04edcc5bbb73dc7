/* Encodes and decodes the records of __share_group_state. */
#include "coordinator/records.h"

#include "klamm/protocol/messages/share_state_records.h"
#include "state_batches.h"

static bool decode_snapshot(struct kl_decoder *decoder, int16_t version,
                            struct kl_share_record *record)
{
    struct kl_share_snapshot_value value;
    if (!kl_decode(decoder, &kl_share_snapshot_value_schema, version, &value)) {
        return false;
    }
    record->snapshot_epoch = value.snapshot_epoch;
    record->created_ms = value.create_timestamp;
    record->written_ms = value.write_timestamp;
    record->state.state_epoch = value.state_epoch;
    record->state.leader_epoch = value.leader_epoch;
    record->state.start_offset = value.start_offset;
    record->state.delivery_complete_count = value.delivery_complete_count;
    KL_COPY_STATE_BATCHES(record->state.batches, value.state_batches, decoder->arena);
    return true;
}

static bool decode_update(struct kl_decoder *decoder, int16_t version,
                          struct kl_share_record *record)
{
    struct kl_share_update_value value;
    if (!kl_decode(decoder, &kl_share_update_value_schema, version, &value)) {
        return false;
    }
    record->snapshot_epoch = value.snapshot_epoch;
    record->state.leader_epoch = value.leader_epoch;
    record->state.start_offset = value.start_offset;
    record->state.delivery_complete_count = value.delivery_complete_count;
    KL_COPY_STATE_BATCHES(record->state.batches, value.state_batches, decoder->arena);
    return true;
}

enum kl_status kl_share_record_decode(const struct kl_coordinator_record *stored,
                                      struct kl_arena *arena, struct kl_share_record *record,
                                      struct kl_error *error)
{
    struct kl_decoder decoder = { .rest = stored->key, .arena = arena };
    int16_t type;
    if (!kl_decode_i16(&decoder, &type) || (type != KL_SHARE_SNAPSHOT && type != KL_SHARE_UPDATE)) {
        return KL_NOT_FOUND;
    }
    struct kl_share_snapshot_key key; /* The keys of both types have the same fields. */
    if (!kl_decode(&decoder, &kl_share_snapshot_key_schema, 0, &key)) {
        return kl_fail(error, KL_CORRUPT, "%s", decoder.error);
    }
    *record = (struct kl_share_record){
        .type = (enum kl_share_record_type)type,
        .key = { key.group_id, key.topic_id, key.partition },
        .is_tombstone = !stored->value.data,
    };
    if (record->is_tombstone) {
        return KL_OK;
    }
    decoder.rest = stored->value;
    int16_t version;
    const bool is_decoded = kl_decode_i16(&decoder, &version) &&
                            (type == KL_SHARE_SNAPSHOT ? decode_snapshot(&decoder, version, record)
                                                       : decode_update(&decoder, version, record));
    return is_decoded ? KL_OK : kl_fail(error, KL_CORRUPT, "%s", decoder.error);
}

static void encode_snapshot(struct kl_buf *out, const struct kl_share_record *record,
                            struct kl_arena *scratch)
{
    struct kl_share_snapshot_value value = {
        .snapshot_epoch = record->snapshot_epoch,
        .state_epoch = record->state.state_epoch,
        .leader_epoch = record->state.leader_epoch,
        .start_offset = record->state.start_offset,
        .delivery_complete_count = record->state.delivery_complete_count,
        .create_timestamp = record->created_ms,
        .write_timestamp = record->written_ms,
    };
    KL_COPY_STATE_BATCHES(value.state_batches, record->state.batches, scratch);
    kl_encode_buf(out, &kl_share_snapshot_value_schema, 0, &value);
}

static void encode_update(struct kl_buf *out, const struct kl_share_record *record,
                          struct kl_arena *scratch)
{
    struct kl_share_update_value value = {
        .snapshot_epoch = record->snapshot_epoch,
        .leader_epoch = record->state.leader_epoch,
        .start_offset = record->state.start_offset,
        .delivery_complete_count = record->state.delivery_complete_count,
    };
    KL_COPY_STATE_BATCHES(value.state_batches, record->state.batches, scratch);
    kl_encode_buf(out, &kl_share_update_value_schema, 0, &value);
}

bool kl_share_record_write(struct kl_coordinator_context *context,
                           const struct kl_share_record *record)
{
    /* The key and the value share one buffer. */
    struct kl_buf out = { 0 };
    const struct kl_share_snapshot_key key = { record->key.group_id, record->key.topic_id,
                                               record->key.partition };
    kl_encode_i16(&out, (int16_t)record->type);
    const bool has_whole_key = kl_encode_buf(&out, &kl_share_snapshot_key_schema, 0, &key);
    const size_t key_size = out.size;

    struct kl_bytes value = KL_BYTES_NULL;
    if (!record->is_tombstone) {
        kl_encode_i16(&out, 0);
        if (record->type == KL_SHARE_SNAPSHOT) {
            encode_snapshot(&out, record, &context->scratch);
        } else {
            encode_update(&out, record, &context->scratch);
        }
        value = (struct kl_bytes){ out.data + key_size, out.size - key_size };
    }
    const bool is_written =
        has_whole_key && kl_context_write(context, (struct kl_bytes){ out.data, key_size }, value);
    kl_buf_fini(&out);
    return is_written;
}
