/* Replays metadata log batches and snapshots: verifies their CRCs and offsets, handles the control
 * records, and passes the metadata records to an image builder. */
#include "klamm/metadata/loader.h"

#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/vec.h"
#include "klamm/metadata/builder.h"
#include "klamm/protocol/messages/control_records.h"
#include "klamm/record/control.h"
#include "klamm/record/reader.h"

struct kl_loader {
    struct kl_image_builder *builder;
    struct kl_position position;
    struct kl_position image_end;
    struct kl_buf kraft_version;
    struct kl_buf voters;
    struct kl_buf tail;
    KL_VEC(int32_t) voter_ids;

    /* These are used only while a snapshot is being read. */
    int64_t snapshot_timestamp_ms;
    bool has_header;
    bool has_footer;
};

void kl_capture_fini(struct kl_capture *capture)
{
    kl_image_release(capture->image);
    capture->image = NULL;
    kl_buf_fini(&capture->kraft_version);
    kl_buf_fini(&capture->voters);
    kl_buf_fini(&capture->tail);
}

struct kl_loader *kl_loader_new(void)
{
    struct kl_loader *loader = KL_NEW(struct kl_loader);
    loader->builder = kl_image_builder_new(NULL);
    return loader;
}

void kl_loader_free(struct kl_loader *loader)
{
    if (!loader) {
        return;
    }
    kl_image_builder_free(loader->builder);
    kl_buf_fini(&loader->kraft_version);
    kl_buf_fini(&loader->voters);
    kl_buf_fini(&loader->tail);
    KL_VEC_FINI(&loader->voter_ids);
    free(loader);
}

static void replace(struct kl_buf *buf, struct kl_bytes bytes)
{
    buf->size = 0;
    kl_buf_append(buf, bytes.data, bytes.size);
}

/* A control record's value begins with its own version, which is also its first field. */
static enum kl_status decode_control(struct kl_bytes value, const struct kl_schema *schema,
                                     struct kl_arena *arena, void *message, struct kl_error *error)
{
    struct kl_decoder peek = { .rest = value };
    struct kl_decoder decoder = { .rest = value, .arena = arena, .arena_limit = KL_MIB };
    int16_t version = 0;
    if (!kl_decode_i16(&peek, &version)) {
        return kl_fail(error, KL_CORRUPT, "a %s is empty", schema->name);
    }
    if (!kl_decode(&decoder, schema, version, message)) {
        return kl_fail(error, KL_CORRUPT, "%s", decoder.error);
    }
    return KL_OK;
}

static enum kl_status note_leader_change(struct kl_loader *loader, struct kl_bytes value,
                                         struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_leader_change_message change = kl_leader_change_message_defaults;
    const enum kl_status status =
        decode_control(value, &kl_leader_change_message_schema, &arena, &change, error);
    if (status == KL_OK) {
        loader->voter_ids.count = 0;
        KL_EACH(voter, change.voters) {
            KL_VEC_PUSH(&loader->voter_ids, voter->voter_id);
        }
    }
    kl_arena_fini(&arena);
    return status;
}

static enum kl_status note_snapshot_header(struct kl_loader *loader, struct kl_bytes value,
                                           struct kl_error *error)
{
    struct kl_snapshot_header_record header = kl_snapshot_header_record_defaults;
    const enum kl_status status =
        decode_control(value, &kl_snapshot_header_record_schema, NULL, &header, error);
    loader->snapshot_timestamp_ms = header.last_contained_log_timestamp;
    loader->has_header = true;
    return status;
}

static enum kl_status note_voters(struct kl_loader *loader, struct kl_bytes value,
                                  struct kl_error *error)
{
    struct kl_arena arena = { 0 };
    struct kl_voters_record record = kl_voters_record_defaults;
    const enum kl_status status =
        decode_control(value, &kl_voters_record_schema, &arena, &record, error);
    if (status == KL_OK) {
        replace(&loader->voters, value);
        kl_image_builder_set_voters(loader->builder, &record);
    }
    kl_arena_fini(&arena);
    return status;
}

static enum kl_status apply_control(struct kl_loader *loader, const struct kl_record *record,
                                    struct kl_error *error)
{
    int16_t type = 0;
    if (!kl_control_key_parse(record->key, &type)) {
        return kl_fail(error, KL_CORRUPT, "a control record has no type");
    }
    switch (type) {
    case KL_CONTROL_LEADER_CHANGE:
        return note_leader_change(loader, record->value, error);
    case KL_CONTROL_SNAPSHOT_HEADER:
        return note_snapshot_header(loader, record->value, error);
    case KL_CONTROL_SNAPSHOT_FOOTER:
        loader->has_footer = true;
        return KL_OK;
    case KL_CONTROL_KRAFT_VERSION:
        replace(&loader->kraft_version, record->value);
        return KL_OK;
    case KL_CONTROL_KRAFT_VOTERS:
        return note_voters(loader, record->value, error);
    default:
        return kl_fail(error, KL_UNSUPPORTED, "control record type %d is unknown", type);
    }
}

static enum kl_status apply_records(struct kl_loader *loader, struct kl_bytes batch,
                                    const struct kl_batch_header *header, struct kl_error *error)
{
    if (!kl_batch_crc_matches(batch)) {
        return kl_fail(error, KL_CORRUPT, "the batch at offset %" PRId64 " fails its checksum",
                       header->base_offset);
    }
    enum kl_status status = KL_OK;
    struct kl_batch_reader reader;
    struct kl_record record = { .offset = header->base_offset };
    kl_batch_reader_init(&reader, batch, header, KL_READ_CONTENTS);
    reader.max_expanded_bytes = KL_MAX_EXPANDED_BYTES;
    while (status == KL_OK && kl_batch_reader_next(&reader, &record)) {
        status = header->is_control ? apply_control(loader, &record, error)
                                    : kl_image_builder_apply(loader->builder, record.value, error);
    }
    if (status == KL_OK && reader.status != KL_OK) {
        status = kl_fail(error, KL_CORRUPT, "%s", reader.fault);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "the record at offset %" PRId64, record.offset);
    }
    kl_batch_reader_fini(&reader);
    return status;
}

enum kl_status kl_loader_read_snapshot(struct kl_loader *loader, struct kl_bytes *rest,
                                       struct kl_error *error)
{
    while (!loader->has_footer) {
        struct kl_bytes batch;
        struct kl_batch_header header;
        enum kl_status status = kl_batch_next(rest, &batch, &header, error);
        if (status == KL_AGAIN) {
            return KL_OK;
        }
        if (status == KL_OK) {
            status = apply_records(loader, batch, &header, error);
        }
        if (status != KL_OK) {
            return status;
        }
        if (!loader->has_header) {
            return kl_fail(error, KL_CORRUPT, "it does not begin with a snapshot header");
        }
    }
    return rest->size == 0 ? KL_OK : kl_fail(error, KL_CORRUPT, "it goes on after its footer");
}

enum kl_status kl_loader_end_snapshot(struct kl_loader *loader, struct kl_position id,
                                      struct kl_error *error)
{
    if (!loader->has_footer) {
        return kl_fail(error, KL_CORRUPT, "it ends before its footer");
    }
    kl_image_builder_end_batch(loader->builder, id.offset - 1, id.epoch,
                               loader->snapshot_timestamp_ms);
    loader->position = loader->image_end = id;
    return KL_OK;
}

enum kl_status kl_loader_from_snapshot(struct kl_bytes snapshot, struct kl_position id,
                                       struct kl_loader **loader, struct kl_error *error)
{
    struct kl_loader *fresh = kl_loader_new();
    enum kl_status status = kl_loader_read_snapshot(fresh, &snapshot, error);
    if (status == KL_OK) {
        status = kl_loader_end_snapshot(fresh, id, error);
    }
    if (status != KL_OK) {
        kl_loader_free(fresh);
        return status;
    }
    *loader = fresh;
    return KL_OK;
}

static enum kl_status apply_batch(struct kl_loader *loader, struct kl_bytes batch,
                                  const struct kl_batch_header *header, struct kl_error *error)
{
    if (header->base_offset != loader->position.offset ||
        header->leader_epoch < loader->position.epoch) {
        return kl_fail(error, KL_CORRUPT,
                       "offset %" PRId64 " of epoch %d follows a batch of epoch %d that ends "
                       "before offset %" PRId64,
                       header->base_offset, header->leader_epoch, loader->position.epoch,
                       loader->position.offset);
    }
    const enum kl_status status = apply_records(loader, batch, header, error);
    if (status != KL_OK) {
        return status;
    }
    const int64_t last_offset = kl_batch_last_offset(header);
    kl_image_builder_end_batch(loader->builder, last_offset, header->leader_epoch,
                               header->max_timestamp);
    loader->position = (struct kl_position){ last_offset + 1, header->leader_epoch };
    if (kl_image_builder_in_transaction(loader->builder)) {
        kl_buf_append(&loader->tail, batch.data, batch.size);
    } else {
        loader->image_end = loader->position;
        kl_buf_fini(&loader->tail);
    }
    return KL_OK;
}

enum kl_status kl_loader_apply(struct kl_loader *loader, struct kl_bytes *batches,
                               int64_t end_offset, struct kl_error *error)
{
    for (;;) {
        struct kl_bytes rest = *batches;
        struct kl_bytes batch;
        struct kl_batch_header header;
        enum kl_status status = kl_batch_next(&rest, &batch, &header, error);
        if (status == KL_AGAIN ||
            (status == KL_OK && kl_batch_last_offset(&header) >= end_offset)) {
            return KL_OK;
        }
        if (status == KL_OK && kl_batch_last_offset(&header) >= loader->position.offset) {
            status = apply_batch(loader, batch, &header, error);
        }
        if (status != KL_OK) {
            return status;
        }
        *batches = rest;
    }
}

struct kl_position kl_loader_position(const struct kl_loader *loader)
{
    return loader->position;
}

const struct kl_image *kl_loader_image(const struct kl_loader *loader)
{
    return kl_image_builder_image(loader->builder);
}

struct kl_broker_ids kl_loader_voters(const struct kl_loader *loader)
{
    return (struct kl_broker_ids){ loader->voter_ids.items, loader->voter_ids.count };
}

struct kl_capture kl_loader_capture(const struct kl_loader *loader)
{
    struct kl_capture capture = {
        .image = kl_image_retain(kl_loader_image(loader)),
        .image_end = loader->image_end,
    };
    replace(&capture.kraft_version, kl_buf_bytes(&loader->kraft_version));
    replace(&capture.voters, kl_buf_bytes(&loader->voters));
    replace(&capture.tail, kl_buf_bytes(&loader->tail));
    return capture;
}
