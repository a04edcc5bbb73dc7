/* Fuzzes the validation of produced record batches, with every compression codec. The first piece
 * is three bytes of options, and the second is a batch. */
#include <endian.h>
#include <isa-l/igzip_lib.h>

#include "fuzz.h"
#include "klamm/base/endian.h"
#include "klamm/record/builder.h"
#include "klamm/record/control.h"
#include "klamm/record/validate.h"
#include "message_generator.h"
#include "record/compression/compressor.h"
#include "record/layout.h"
#include "reference_decoders.h"

#define WALL_MS 1700000000000
#define MAX_READ_BYTES (4 * KL_MIB)

enum option {
    KEEPS_CHECKSUM = 1,
    REQUIRES_KEYS = 2,
    REFUSES_ZSTD = 4,
    STAMPS_TIME = 8,
    HAS_TIGHT_LIMITS = 16,
};

/* Rewrites the gzip trailer's CRC and size to match the output of ISA-L, which accepts more streams
 * than zlib does. */
static void fix_gzip_trailer(uint8_t *data, size_t size)
{
    static struct inflate_state state;
    static uint8_t content[256 * KL_KIB];
    isal_inflate_init(&state);
    struct isal_gzip_header header;
    isal_gzip_header_init(&header);
    state.next_in = data;
    state.avail_in = (uint32_t)size;
    if (isal_read_gzip_header(&state, &header) != ISAL_DECOMP_OK) {
        return;
    }
    state.next_out = content;
    state.avail_out = sizeof(content);
    state.crc_flag = ISAL_GZIP_NO_HDR;
    if (isal_inflate_stateless(&state) == ISAL_DECOMP_OK && state.avail_in >= 8) {
        const uint32_t trailer[] = { htole32(state.crc), htole32(state.total_out) };
        memcpy(state.next_in, trailer, sizeof(trailer));
    }
}

/* Builds the batch to validate. Compressing after the mutation lets corrupt records get past the
 * codec's own checksum. */
static struct kl_buf assemble(struct kl_bytes batch, enum kl_compression packing,
                              bool fixes_checksums)
{
    struct kl_buf out = { 0 };
    kl_buf_append(&out, batch.data, batch.size);
    if (batch.size < KL_BATCH_HEADER_BYTES || !fixes_checksums) {
        return out;
    }
    if (packing != KL_COMPRESSION_NONE) {
        out.size = KL_BATCH_HEADER_BYTES;
        out.data[AT_ATTRIBUTES + 1] =
            (out.data[AT_ATTRIBUTES + 1] & ~ATTRIBUTE_COMPRESSION) | packing;
        struct kl_compressor *compressor = kl_compressor_new(packing, KL_DEFAULT_LEVEL, &out);
        kl_compressor_write(compressor, (struct kl_bytes){ batch.data + KL_BATCH_HEADER_BYTES,
                                                           batch.size - KL_BATCH_HEADER_BYTES });
        kl_compressor_finish(compressor);
    } else if ((out.data[AT_ATTRIBUTES + 1] & ATTRIBUTE_COMPRESSION) == KL_COMPRESSION_GZIP) {
        fix_gzip_trailer(out.data + KL_BATCH_HEADER_BYTES, out.size - KL_BATCH_HEADER_BYTES);
    }
    kl_store_i32(out.data + AT_LENGTH, (int32_t)(out.size - AT_LEADER_EPOCH));
    fuzz_fix_batch_checksums(kl_buf_bytes(&out));
    return out;
}

struct summary {
    enum kl_status status;
    int32_t count;
    int64_t max_timestamp;
    bool has_regular_offsets;
    uint32_t contents; /* A checksum of the keys, values and headers. */
};

static uint32_t mix(uint32_t crc, struct kl_bytes field)
{
    const int64_t size = field.data ? (int64_t)field.size : -1;
    return kl_crc32c(kl_crc32c(crc, KL_BYTES_OF(size)), field);
}

static struct summary summarise(struct kl_bytes batch, const struct kl_batch_header *header,
                                enum kl_read_depth depth)
{
    struct summary summary = { .max_timestamp = KL_NO_TIMESTAMP, .has_regular_offsets = true };
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch, header, depth);
    reader.max_expanded_bytes = MAX_READ_BYTES;
    for (struct kl_record record; kl_batch_reader_next(&reader, &record); summary.count++) {
        summary.max_timestamp = KL_MAX(summary.max_timestamp, record.timestamp);
        summary.has_regular_offsets &= record.offset == summary.count;
        summary.contents =
            mix(mix(mix(summary.contents, record.key), record.value), record.headers);
    }
    summary.status = reader.status;
    KL_ASSERT(reader.status == KL_OK || reader.fault);
    kl_batch_reader_fini(&reader);
    return summary;
}

/* Each client's decompressor must get from the stored batch the records that the broker
 * validated. */
static void check_with_clients(struct kl_bytes batch, struct kl_batch_header header,
                               struct summary stored)
{
    const enum kl_compression codec = header.compression;
    const struct kl_bytes compressed = { batch.data + KL_BATCH_HEADER_BYTES,
                                         batch.size - KL_BATCH_HEADER_BYTES };
    header.compression = KL_COMPRESSION_NONE;
    for (enum fuzz_client client = 0; client < FUZZ_CLIENT_COUNT; client++) {
        struct kl_buf plain = { 0 };
        kl_buf_append(&plain, batch.data, KL_BATCH_HEADER_BYTES);
        fuzz_must_decompress(client, codec, compressed, &plain);
        header.size_bytes = plain.size;
        const struct summary read = summarise(kl_buf_bytes(&plain), &header, KL_READ_CONTENTS);
        KL_ASSERT(read.status == KL_OK && read.count == stored.count);
        KL_ASSERT(read.contents == stored.contents && read.max_timestamp == stored.max_timestamp);
        kl_buf_fini(&plain);
    }
}

/* The batch to be stored must be readable, match its header, and hold the records that were
 * sent. */
static void check_stored(const struct kl_validated_batch *result, struct summary sent)
{
    const struct kl_bytes batch = { result->data, result->header.size_bytes };
    struct kl_batch_header header;
    struct kl_error error;
    FUZZ_MUST(kl_batch_header_parse(batch, &header, &error), error);
    KL_ASSERT(header.size_bytes == batch.size && kl_batch_crc_matches(batch));

    const struct summary stored = summarise(batch, &header, KL_READ_CONTENTS);
    KL_ASSERT(sent.status == KL_OK && stored.status == KL_OK);
    KL_ASSERT(stored.count == sent.count && stored.contents == sent.contents);
    KL_ASSERT(stored.has_regular_offsets && header.last_offset_delta == stored.count - 1);
    KL_ASSERT(header.max_timestamp == stored.max_timestamp);
    KL_ASSERT(stored.max_timestamp == (header.has_log_append_time ? WALL_MS : sent.max_timestamp));
    if (header.compression != KL_COMPRESSION_NONE) {
        check_with_clients(batch, header, stored);
    }
}

static struct summary read_as_stored(struct kl_bytes rest)
{
    struct kl_bytes batch;
    struct kl_batch_header header;
    if (kl_batch_next(&rest, &batch, &header, NULL) != KL_OK) {
        return (struct summary){ .status = KL_CORRUPT };
    }
    const struct summary whole = summarise(batch, &header, KL_READ_CONTENTS);
    const struct summary outline = summarise(batch, &header, KL_READ_OUTLINE);
    if (whole.status == KL_LIMIT || outline.status == KL_LIMIT) {
        return (struct summary){ .status = KL_LIMIT };
    }
    KL_ASSERT(whole.status == outline.status);
    KL_ASSERT(whole.status != KL_OK || whole.max_timestamp == outline.max_timestamp);

    struct kl_marker marker;
    const bool is_marker = kl_marker_parse(batch, &header, &marker) == KL_OK;
    KL_ASSERT(!is_marker || (header.is_control && marker.producer_id == header.producer_id));
    return whole;
}

static struct kl_batch_policy policy_of(unsigned options, unsigned codec)
{
    const bool is_tight = options & HAS_TIGHT_LIMITS;
    return (struct kl_batch_policy){
        .max_batch_bytes = is_tight ? 200 : KL_MIB,
        .max_compressed_record_bytes = is_tight ? 20 : KL_MIB,
        .requires_keys = options & REQUIRES_KEYS,
        .allows_zstd = !(options & REFUSES_ZSTD),
        .uses_log_append_time = options & STAMPS_TIME,
        .timestamp_before_max_ms = is_tight ? 1000 : INT64_MAX,
        .timestamp_after_max_ms = is_tight ? 1000 : INT64_MAX,
        .forces_compression = codec < KL_COMPRESSION_COUNT,
        .compression = codec % KL_COMPRESSION_COUNT,
        .compression_level = KL_DEFAULT_LEVEL,
    };
}

static bool run(const struct fuzz_input *input)
{
    struct kl_bytes choices = input->items[0];
    const unsigned options = fuzz_take_byte(&choices);
    const enum kl_compression packing = fuzz_take_byte(&choices) % KL_COMPRESSION_COUNT;
    const struct kl_batch_policy policy = policy_of(options, fuzz_take_byte(&choices));

    struct kl_buf assembled = assemble(fuzz_piece(input, 1), packing, !(options & KEEPS_CHECKSUM));
    const size_t size = assembled.size;
    uint8_t *data = kl_arena_alloc(input->arena, size);
    memcpy(data, kl_buf_bytes(&assembled).data, size);
    kl_buf_fini(&assembled);

    const struct summary sent = read_as_stored((struct kl_bytes){ data, size });
    if (sent.status == KL_LIMIT) {
        return false; /* A decompression bomb would use up the fuzzing time. */
    }
    struct kl_validated_batch result = { 0 };
    const bool is_valid = kl_batch_validate(data, size, &policy, WALL_MS, &result) == KL_WIRE_NONE;
    if (is_valid) {
        check_stored(&result, sent);
    }
    KL_ASSERT(is_valid || result.fault);
    kl_buf_fini(&result.rewritten);
    return is_valid;
}

/* Writes enough text for gzip and zstd to use dynamic Huffman tables. */
static void write_text_batch(struct kl_buf *out, enum kl_compression codec, struct kl_rng *rng)
{
    static const uint8_t one_header[] = { 2, 2, 'h', 2, 'v' };
    struct kl_batch_header header = kl_batch_header_empty();
    header.compression = codec;
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, out, &header, KL_DEFAULT_LEVEL);
    for (int64_t offset = 0; offset < 2; offset++) {
        uint8_t value[150];
        for (size_t i = 0; i < sizeof(value); i++) {
            value[i] = (uint8_t)('a' + kl_rng_below(rng, 1 + (i % 5)));
        }
        kl_batch_builder_add(&builder, &(struct kl_record){ .offset = offset,
                                                            .timestamp = WALL_MS,
                                                            .value = KL_BYTES_OF(value),
                                                            .headers = KL_BYTES_OF(one_header) });
    }
    kl_batch_builder_finish(&builder);
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)arena;
    for (int codec = 0; codec < KL_COMPRESSION_COUNT; codec++) {
        kl_buf_printf(fuzz_seed_piece(), "%c%c%c", 0, 0, 0xff);
        write_text_batch(fuzz_seed_piece(), codec, rng);
        fuzz_seed_end();
        kl_buf_printf(fuzz_seed_piece(), "%c%c%c", 0, codec, 0xff);
        write_text_batch(fuzz_seed_piece(), KL_COMPRESSION_NONE, rng);
        fuzz_seed_end();
        kl_buf_printf(fuzz_seed_piece(), "%c%c%c", codec % 2 ? STAMPS_TIME : 0, 0, codec);
        fuzz_write_batch(fuzz_seed_piece(), rng);
        fuzz_seed_end();
    }
}

const struct fuzz_target fuzz_batches = { "batches", seed, run };
