/* Writes the record batches of the metadata log and of its snapshots, including their control
 * records. */
#include "klamm/metadata/snapshot.h"

#include "klamm/base/assert.h"
#include "klamm/metadata/builder.h"
#include "klamm/protocol/messages/control_records.h"
#include "klamm/record/builder.h"
#include "klamm/record/control.h"

/* A snapshot's batch is closed once it has reached this size. */
#define SNAPSHOT_BATCH_BYTES (256 * KL_KIB)

static void begin_batch(struct kl_batch_builder *builder, struct kl_buf *out, struct kl_position at)
{
    struct kl_batch_header header = kl_batch_header_empty();
    header.base_offset = at.offset;
    header.leader_epoch = at.epoch;
    kl_batch_builder_init(builder, out, &header, KL_DEFAULT_LEVEL);
}

void kl_metadata_write_batch(struct kl_buf *out, struct kl_position at, int64_t timestamp_ms,
                             const struct kl_bytes *values, size_t count)
{
    struct kl_batch_builder builder;
    begin_batch(&builder, out, at);
    for (size_t i = 0; i < count; i++) {
        kl_batch_builder_append(&builder, timestamp_ms, KL_BYTES_NULL, values[i]);
    }
    kl_batch_builder_finish(&builder);
}

static void write_control(struct kl_buf *out, struct kl_position at, int64_t timestamp_ms,
                          enum kl_control_type type, struct kl_bytes value)
{
    const size_t start = out->size;
    kl_control_batch_write(out, type, timestamp_ms, value);
    kl_batch_assign(out->data + start, at.offset, at.epoch);
}

void kl_metadata_write_leader_change(struct kl_buf *out, struct kl_position at,
                                     int64_t timestamp_ms, int32_t leader_id,
                                     struct kl_broker_ids voters)
{
    struct kl_arena arena = { 0 };
    struct kl_leader_change_message change = kl_leader_change_message_defaults;
    change.leader_id = leader_id;
    KL_EACH(id, voters) {
        kl_leader_change_message_voter_push(&arena, &change.voters)->voter_id = *id;
    }
    /* libraft does not expose who voted for the leader, so only the leader itself is listed. */
    kl_leader_change_message_voter_push(&arena, &change.granting_voters)->voter_id = leader_id;

    struct kl_buf value = { 0 };
    kl_encode_buf(&value, &kl_leader_change_message_schema, 0, &change);
    write_control(out, at, timestamp_ms, KL_CONTROL_LEADER_CHANGE, kl_buf_bytes(&value));
    kl_buf_fini(&value);
    kl_arena_fini(&arena);
}

static void append_control(struct kl_batch_builder *builder, int64_t timestamp_ms,
                           enum kl_control_type type, const struct kl_schema *schema,
                           const void *record)
{
    const uint8_t key[] = { 0, 0, 0, (uint8_t)type }; /* A 16-bit version and a 16-bit type. */
    struct kl_buf value = { 0 };
    kl_encode_buf(&value, schema, 0, record);
    kl_batch_builder_append(builder, timestamp_ms, KL_BYTES_OF(key), kl_buf_bytes(&value));
    kl_buf_fini(&value);
}

int32_t kl_metadata_write_voters(struct kl_buf *out, struct kl_position at, int64_t timestamp_ms,
                                 const struct kl_voters_record *voters, bool raises_kraft_version)
{
    struct kl_batch_header header = kl_batch_header_empty();
    header.base_offset = at.offset;
    header.leader_epoch = at.epoch;
    header.is_control = true;
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, out, &header, KL_DEFAULT_LEVEL);
    if (raises_kraft_version) {
        append_control(&builder, timestamp_ms, KL_CONTROL_KRAFT_VERSION,
                       &kl_kraft_version_record_schema,
                       &(struct kl_kraft_version_record){ .kraft_version = 1 });
    }
    append_control(&builder, timestamp_ms, KL_CONTROL_KRAFT_VOTERS, &kl_voters_record_schema,
                   voters);
    kl_batch_builder_finish(&builder);
    return raises_kraft_version ? 2 : 1;
}

struct snapshot_writer {
    struct kl_buf out; /* What has not yet been passed to on_piece. */
    enum kl_status (*on_piece)(void *arg, struct kl_bytes piece);
    void *arg;
    struct kl_position next; /* Offsets in a snapshot count from zero. */
    int64_t timestamp_ms;
    struct kl_batch_builder builder;
    bool has_open_batch;
};

static void close_batch(struct snapshot_writer *writer)
{
    if (writer->has_open_batch) {
        kl_batch_builder_finish(&writer->builder);
        writer->has_open_batch = false;
    }
}

static enum kl_status flush(struct snapshot_writer *writer)
{
    close_batch(writer);
    const enum kl_status status = writer->on_piece(writer->arg, kl_buf_bytes(&writer->out));
    writer->out.size = 0;
    return status;
}

static enum kl_status add_record(void *arg, struct kl_bytes record)
{
    struct snapshot_writer *writer = arg;
    if (!writer->has_open_batch) {
        begin_batch(&writer->builder, &writer->out, writer->next);
        writer->has_open_batch = true;
    }
    kl_batch_builder_append(&writer->builder, writer->timestamp_ms, KL_BYTES_NULL, record);
    writer->next.offset++;
    return writer->out.size >= SNAPSHOT_BATCH_BYTES ? flush(writer) : KL_OK;
}

/* Adds a control batch, unless value is empty. */
static void add_control(struct snapshot_writer *writer, enum kl_control_type type,
                        const struct kl_buf *value)
{
    if (value->size > 0) {
        close_batch(writer);
        write_control(&writer->out, writer->next, writer->timestamp_ms, type, kl_buf_bytes(value));
        writer->next.offset++;
    }
}

enum kl_status
kl_metadata_stream_snapshot(const struct kl_capture *capture,
                            enum kl_status (*on_piece)(void *arg, struct kl_bytes piece), void *arg)
{
    struct snapshot_writer writer = {
        .on_piece = on_piece,
        .arg = arg,
        .next = { .epoch = capture->image_end.epoch },
        .timestamp_ms = KL_MAX(capture->image->timestamp_ms, 0),
    };
    struct kl_buf value = { 0 };

    struct kl_snapshot_header_record header = kl_snapshot_header_record_defaults;
    header.last_contained_log_timestamp = writer.timestamp_ms;
    kl_encode_buf(&value, &kl_snapshot_header_record_schema, 0, &header);
    add_control(&writer, KL_CONTROL_SNAPSHOT_HEADER, &value);
    add_control(&writer, KL_CONTROL_KRAFT_VERSION, &capture->kraft_version);
    add_control(&writer, KL_CONTROL_KRAFT_VOTERS, &capture->voters);

    enum kl_status status = kl_image_write(capture->image, add_record, &writer);
    if (status == KL_OK) {
        value.size = 0;
        kl_encode_buf(&value, &kl_snapshot_footer_record_schema, 0,
                      &kl_snapshot_footer_record_defaults);
        add_control(&writer, KL_CONTROL_SNAPSHOT_FOOTER, &value);
        status = flush(&writer);
    }
    kl_buf_fini(&value);
    kl_buf_fini(&writer.out);
    return status;
}

static enum kl_status append_piece(void *out, struct kl_bytes piece)
{
    kl_buf_append(out, piece.data, piece.size);
    return KL_OK;
}

void kl_metadata_write_snapshot(struct kl_buf *out, const struct kl_capture *capture)
{
    const enum kl_status status = kl_metadata_stream_snapshot(capture, append_piece, out);
    KL_ASSERT(status == KL_OK);
}
