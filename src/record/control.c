/* Writes control batches, and parses control record keys and transaction markers. */
#include "klamm/record/control.h"

#include "klamm/base/endian.h"
#include "klamm/record/builder.h"

/* A control record's key and a marker's value both start with a 16-bit version. Later versions may
 * only append fields. */
#define VERSION_BYTES sizeof(int16_t)
#define KEY_BYTES (VERSION_BYTES + sizeof(int16_t))
#define MARKER_BYTES (VERSION_BYTES + sizeof(int32_t))

bool kl_control_key_parse(struct kl_bytes key, int16_t *type)
{
    if (key.size < KEY_BYTES || kl_load_i16(key.data) < 0) {
        return false;
    }
    *type = kl_load_i16(key.data + VERSION_BYTES);
    return true;
}

static void write_batch(struct kl_buf *out, struct kl_batch_header header,
                        enum kl_control_type type, int64_t timestamp, struct kl_bytes value)
{
    uint8_t key[KEY_BYTES] = { 0 };
    kl_store_i16(key + VERSION_BYTES, (int16_t)type);
    header.is_control = true;

    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, out, &header, KL_DEFAULT_LEVEL);
    kl_batch_builder_append(&builder, timestamp, KL_BYTES_OF(key), value);
    kl_batch_builder_finish(&builder);
}

void kl_control_batch_write(struct kl_buf *out, enum kl_control_type type, int64_t timestamp,
                            struct kl_bytes value)
{
    write_batch(out, kl_batch_header_empty(), type, timestamp, value);
}

void kl_marker_write(struct kl_buf *out, const struct kl_marker *marker, int64_t timestamp)
{
    uint8_t value[MARKER_BYTES] = { 0 };
    kl_store_i32(value + VERSION_BYTES, marker->coordinator_epoch);

    struct kl_batch_header header = kl_batch_header_empty();
    header.is_transactional = true;
    header.producer_id = marker->producer_id;
    header.producer_epoch = marker->producer_epoch;
    write_batch(out, header, marker->is_commit ? KL_CONTROL_COMMIT : KL_CONTROL_ABORT, timestamp,
                KL_BYTES_OF(value));
}

static enum kl_status parse_marker(const struct kl_record *record,
                                   const struct kl_batch_header *header, struct kl_marker *marker)
{
    int16_t type;
    if (!kl_control_key_parse(record->key, &type)) {
        return KL_CORRUPT;
    }
    if (type != KL_CONTROL_ABORT && type != KL_CONTROL_COMMIT) {
        return KL_NOT_FOUND;
    }
    if (record->value.size < MARKER_BYTES) {
        return KL_CORRUPT;
    }
    *marker = (struct kl_marker){
        .producer_id = header->producer_id,
        .producer_epoch = header->producer_epoch,
        .coordinator_epoch = kl_load_i32(record->value.data + VERSION_BYTES),
        .is_commit = type == KL_CONTROL_COMMIT,
    };
    return KL_OK;
}

enum kl_status kl_marker_parse(struct kl_bytes batch, const struct kl_batch_header *header,
                               struct kl_marker *marker)
{
    if (!header->is_control || header->record_count == 0) {
        return KL_NOT_FOUND;
    }
    struct kl_batch_reader reader;
    struct kl_record record;
    kl_batch_reader_init(&reader, batch, header, KL_READ_CONTENTS);
    const enum kl_status status =
        kl_batch_reader_next(&reader, &record) ? parse_marker(&record, header, marker) : KL_CORRUPT;
    kl_batch_reader_fini(&reader);
    return status;
}
