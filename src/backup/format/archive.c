/* Packs backup records into record batches, and unpacks them. A record's key is its type and its
 * version, and its value is the message. */
#include "format/archive.h"

#define BATCH_BYTES KL_MIB
#define MAX_EXPANDED_BATCH_BYTES (256 * KL_MIB)

static const struct kl_schema *const schemas[] = {
    &kl_backup_header_schema, &kl_backup_footer_schema,     &kl_backup_metadata_schema,
    &kl_backup_secret_schema, &kl_backup_partition_schema,  &kl_backup_offset_schema,
    &kl_backup_shard_schema,  &kl_restore_partition_schema, &kl_restore_internal_record_schema,
    &kl_restore_note_schema,
};

void kl_archive_writer_init(struct kl_archive_writer *writer, const struct kl_backup_header *header)
{
    *writer = (struct kl_archive_writer){ .time_ms = header->time_ms };
    kl_archive_add(writer, &kl_backup_header_schema, header);
}

static void end_batch(struct kl_archive_writer *writer)
{
    if (writer->batch_bytes > 0) {
        kl_batch_builder_finish(&writer->batch);
        writer->batch_bytes = 0;
    }
}

void kl_archive_add(struct kl_archive_writer *writer, const struct kl_schema *schema,
                    const void *message)
{
    if (writer->bytes.size > KL_ARCHIVE_MAX_BYTES) {
        return;
    }
    if (writer->batch_bytes == 0) {
        struct kl_batch_header header = kl_batch_header_empty();
        header.base_offset = writer->record_count;
        header.compression = KL_COMPRESSION_ZSTD;
        kl_batch_builder_init(&writer->batch, &writer->bytes, &header, KL_DEFAULT_LEVEL);
    }
    struct kl_buf record = { 0 };
    kl_encode_i16(&record, schema->key);
    kl_encode_i16(&record, 0);
    const size_t key_size = record.size;
    kl_encode_buf(&record, schema, 0, message);
    kl_batch_builder_append(&writer->batch, writer->time_ms,
                            (struct kl_bytes){ record.data, key_size },
                            (struct kl_bytes){ record.data + key_size, record.size - key_size });
    writer->record_count++;
    writer->batch_bytes += record.size;
    kl_buf_fini(&record);
    if (writer->batch_bytes >= BATCH_BYTES) {
        end_batch(writer);
    }
}

enum kl_status kl_archive_writer_finish(struct kl_archive_writer *writer, struct kl_error *error)
{
    kl_archive_add(writer, &kl_backup_footer_schema,
                   &(struct kl_backup_footer){ writer->record_count });
    end_batch(writer);
    return writer->bytes.size <= KL_ARCHIVE_MAX_BYTES
               ? KL_OK
               : kl_fail(error, KL_LIMIT, "the backup is larger than %zu MiB",
                         KL_ARCHIVE_MAX_BYTES / KL_MIB);
}

struct reading {
    kl_archive_visitor *visit;
    void *arg;
    int64_t record_count;
    bool has_ended;
};

static enum kl_status read_record(struct reading *reading, const struct kl_record *record,
                                  struct kl_arena *scratch, struct kl_error *error)
{
    struct kl_decoder decoder = { .rest = record->key, .arena = scratch };
    int16_t type;
    int16_t version;
    if (!kl_decode_i16(&decoder, &type) || !kl_decode_i16(&decoder, &version) || type < 0) {
        return kl_fail(error, KL_CORRUPT, "a record has no type");
    }
    if ((size_t)type >= KL_COUNT_OF(schemas) || version != 0) {
        return kl_fail(error, KL_UNSUPPORTED, "it was written by a newer version of Klamm");
    }
    const struct kl_schema *schema = schemas[type];
    void *message = kl_message_new(schema, scratch);
    decoder.rest = record->value;
    if (!kl_decode(&decoder, schema, version, message)) {
        return kl_fail(error, KL_CORRUPT, "%s", decoder.error);
    }
    const bool is_footer = schema == &kl_backup_footer_schema;
    if (reading->has_ended ||
        (reading->record_count == 0) != (schema == &kl_backup_header_schema) ||
        (is_footer &&
         ((struct kl_backup_footer *)message)->record_count != reading->record_count)) {
        return kl_fail(error, KL_CORRUPT, "records are missing or out of order");
    }
    reading->has_ended = is_footer;
    reading->record_count++;
    return reading->visit(reading->arg, schema, message, error);
}

static enum kl_status read_batch(struct reading *reading, struct kl_bytes *rest,
                                 struct kl_error *error)
{
    struct kl_bytes batch;
    struct kl_batch_header header;
    if (kl_batch_next(rest, &batch, &header, NULL) != KL_OK || !kl_batch_crc_matches(batch)) {
        return kl_fail(error, KL_CORRUPT, "it is damaged or incomplete");
    }
    enum kl_status status = KL_OK;
    struct kl_arena scratch = { 0 };
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch, &header, KL_READ_CONTENTS);
    reader.max_expanded_bytes = MAX_EXPANDED_BATCH_BYTES;
    for (struct kl_record record; status == KL_OK && kl_batch_reader_next(&reader, &record);) {
        status = read_record(reading, &record, &scratch, error);
    }
    if (status == KL_OK && reader.status != KL_OK) {
        status = kl_fail(error, KL_CORRUPT, "%s", reader.fault);
    }
    kl_batch_reader_fini(&reader);
    kl_arena_fini(&scratch);
    return status;
}

enum kl_status kl_archive_read(struct kl_bytes archive, kl_archive_visitor *visit, void *arg,
                               struct kl_error *error)
{
    struct reading reading = { .visit = visit, .arg = arg };
    while (!reading.has_ended) {
        KL_TRY(read_batch(&reading, &archive, error));
    }
    return KL_OK;
}

struct header_copy {
    struct kl_arena *arena;
    struct kl_backup_header *header;
};

static enum kl_status copy_header(void *arg, const struct kl_schema *schema, const void *message,
                                  struct kl_error *error)
{
    (void)error;
    const struct header_copy *copy = arg;
    if (schema == &kl_backup_header_schema) {
        *copy->header = *(const struct kl_backup_header *)message;
        copy->header->cluster_id = kl_arena_str(copy->arena, copy->header->cluster_id);
    }
    return KL_OK;
}

enum kl_status kl_archive_check(struct kl_bytes archive, struct kl_arena *arena,
                                struct kl_backup_header *header, struct kl_error *error)
{
    return kl_archive_read(archive, copy_header, &(struct header_copy){ arena, header }, error);
}
