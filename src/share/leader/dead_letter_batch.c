/* Walks the archived offsets and the log's records together, and encodes a dead letter for each
 * offset. */
#include "leader/dead_letter_batch.h"

#include <inttypes.h>

#include "klamm/record/builder.h"

#define TARGET_BATCH_BYTES (512 * KL_KIB)

struct building {
    const struct kl_dead_letter_source *source;
    struct kl_dead_letter_batch *batch;
    struct kl_batch_builder builder;
    size_t range_index;
    int64_t offset; /* The next one to write. */
    size_t size_bytes;
};

static bool wants_more(const struct building *building)
{
    const struct kl_dead_letter_source *source = building->source;
    return building->range_index < source->ranges.count && building->offset < source->end_offset &&
           building->batch->count < source->max_count && building->size_bytes < TARGET_BATCH_BYTES;
}

/* The header names and the two messages are Kafka's, since tools match on them. */
static void add_letter(struct building *building, struct kl_record record)
{
    const struct kl_dead_letter_source *source = building->source;
    const struct kl_share_range *range = &source->ranges.items[building->range_index];
    struct kl_arena arena = { 0 };
    const struct kl_record_header added[] = {
        { KL_STR("__dlq.errors.topic"), source->topic },
        { KL_STR("__dlq.errors.partition"), kl_arena_format(&arena, "%d", source->partition) },
        { KL_STR("__dlq.errors.offset"), kl_arena_format(&arena, "%" PRId64, building->offset) },
        { KL_STR("__dlq.errors.group"), source->group_id },
        { KL_STR("__dlq.errors.delivery.count"),
          kl_arena_format(&arena, "%d", range->delivery_count) },
        { KL_STR("__dlq.errors.message"),
          range->is_rejected ? KL_STR("Offset rejected by client.")
                             : KL_STR("Offset delivery count exceeded the threshold.") },
    };
    struct kl_buf headers = { 0 };
    kl_record_headers_extend(&headers, record.headers, added, KL_COUNT_OF(added));
    record.headers = kl_buf_bytes(&headers);
    record.offset = (int64_t)building->batch->count++;
    record.timestamp = source->timestamp;
    kl_batch_builder_add(&building->builder, &record);
    building->size_bytes += record.key.size + record.value.size + headers.size;
    kl_buf_fini(&headers);
    kl_arena_fini(&arena);

    building->batch->last_offset = building->offset++;
    if (building->offset > range->last_offset && ++building->range_index < source->ranges.count) {
        building->offset = range[1].first_offset;
    }
}

static void add_empty_letters_below(struct building *building, int64_t end_offset)
{
    while (wants_more(building) && building->offset < end_offset) {
        add_letter(building, (struct kl_record){ 0 });
    }
}

static enum kl_status copy_batch(struct building *building, struct kl_bytes bytes,
                                 const struct kl_batch_header *header, struct kl_error *error)
{
    if (!kl_batch_crc_matches(bytes)) {
        return kl_fail(error, KL_CORRUPT, "the batch at offset %" PRId64 " has a wrong checksum",
                       header->base_offset);
    }
    struct kl_batch_reader reader;
    struct kl_record record;
    kl_batch_reader_init(&reader, bytes, header, KL_READ_CONTENTS);
    while (wants_more(building) && building->offset <= kl_batch_last_offset(header) &&
           kl_batch_reader_next(&reader, &record)) {
        add_empty_letters_below(building, record.offset);
        if (wants_more(building) && building->offset == record.offset) {
            add_letter(building, record);
        }
    }
    const enum kl_status status =
        reader.status == KL_OK ? KL_OK : kl_fail(error, reader.status, "%s", reader.fault);
    kl_batch_reader_fini(&reader);
    return status;
}

enum kl_status kl_dead_letter_batch_build(const struct kl_dead_letter_source *source,
                                          struct kl_dead_letter_batch *batch,
                                          struct kl_error *error)
{
    *batch = (struct kl_dead_letter_batch){ 0 };
    struct building building = { .source = source,
                                 .batch = batch,
                                 .offset = source->ranges.items[0].first_offset };
    /* With the source's codec, a record that fitted its topic only when compressed fits again. */
    struct kl_batch_header header;
    struct kl_batch_header own_header = kl_batch_header_empty();
    if (kl_batch_header_parse(source->batches, &header, NULL) == KL_OK) {
        own_header.compression = header.compression;
    }
    kl_batch_builder_init(&building.builder, &batch->bytes, &own_header, KL_DEFAULT_LEVEL);

    enum kl_status status = KL_OK;
    struct kl_bytes rest = source->batches;
    while (status == KL_OK && rest.size > 0 && wants_more(&building)) {
        struct kl_bytes bytes;
        status = kl_batch_next(&rest, &bytes, &header, error);
        if (status == KL_OK && !header.is_control &&
            kl_batch_last_offset(&header) >= building.offset) {
            status = copy_batch(&building, bytes, &header, error);
        }
    }
    add_empty_letters_below(&building, source->end_offset);
    kl_batch_builder_finish(&building.builder);
    return status;
}
