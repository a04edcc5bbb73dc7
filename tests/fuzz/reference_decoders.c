/* Decompresses each codec the way that librdkafka and the Java client do. */
#include "reference_decoders.h"

#include <endian.h>
#include <lz4.h>
#include <lz4frame.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "klamm/base/assert.h"
#include "klamm/base/endian.h"

#define CHUNK_BYTES (16 * KL_KIB) /* The size of the Java client's reads. */

static const uint8_t *take(struct kl_bytes *input, size_t size)
{
    KL_ASSERT(size <= input->size);
    input->data += size;
    input->size -= size;
    return input->data - size;
}

static uint32_t take_le32(struct kl_bytes *input)
{
    uint32_t value;
    memcpy(&value, take(input, sizeof(value)), sizeof(value));
    return le32toh(value);
}

/* Both clients use zlib. They treat data after the first gzip member differently, so no such data
 * is allowed. */
static void read_gzip(struct kl_bytes input, struct kl_buf *out)
{
    z_stream stream = { .next_in = (Bytef *)input.data, .avail_in = (uInt)input.size };
    int result = inflateInit2(&stream, MAX_WBITS + 16);
    while (result == Z_OK) {
        stream.next_out = kl_buf_reserve(out, CHUNK_BYTES);
        stream.avail_out = CHUNK_BYTES;
        result = inflate(&stream, Z_NO_FLUSH);
        out->size += CHUNK_BYTES - stream.avail_out;
    }
    if (result != Z_STREAM_END) {
        kl_panic(__FILE__, __LINE__, stream.msg ? stream.msg : "zlib wants more input");
    }
    KL_ASSERT(stream.avail_in == 0);
    inflateEnd(&stream);
}

static void read_snappy_block(const uint8_t *block, size_t block_bytes, struct kl_buf *out)
{
    size_t size;
    snappy_status status = snappy_uncompressed_length((const char *)block, block_bytes, &size);
    KL_ASSERT(status == SNAPPY_OK);
    status = snappy_uncompress((const char *)block, block_bytes, (char *)kl_buf_extend(out, size),
                               &size);
    KL_ASSERT(status == SNAPPY_OK);
}

/* Both clients read one raw block, or snappy-java's header followed by blocks with lengths. */
static void read_snappy(struct kl_bytes input, struct kl_buf *out)
{
    static const uint8_t magic[] = { 0x82, 'S', 'N', 'A', 'P', 'P', 'Y', 0 };
    const size_t header_bytes = 16;
    if (input.size <= header_bytes + 4 || memcmp(input.data, magic, sizeof(magic)) != 0) {
        read_snappy_block(input.data, input.size, out);
        return;
    }
    take(&input, header_bytes);
    while (input.size > 0) {
        const size_t size = (uint32_t)kl_load_i32(take(&input, 4));
        read_snappy_block(take(&input, size), size, out);
    }
}

static void read_lz4_as_librdkafka(struct kl_bytes input, struct kl_buf *out)
{
    LZ4F_dctx *context;
    size_t result = LZ4F_createDecompressionContext(&context, LZ4F_VERSION);
    KL_ASSERT(!LZ4F_isError(result));
    do {
        size_t consumed = input.size;
        size_t produced = CHUNK_BYTES;
        result = LZ4F_decompress(context, kl_buf_reserve(out, CHUNK_BYTES), &produced, input.data,
                                 &consumed, NULL);
        KL_ASSERT(!LZ4F_isError(result) && consumed + produced > 0);
        take(&input, consumed);
        out->size += produced;
    } while (result != 0);
    KL_ASSERT(input.size == 0);
    LZ4F_freeDecompressionContext(context);
}

/* The Java client parses the frame itself, and gives only the blocks to the library. The checksums
 * that it verifies are among those that librdkafka verifies. */
static void read_lz4_as_java(struct kl_bytes input, struct kl_buf *out)
{
    const uint32_t magic = take_le32(&input);
    const uint8_t flags = *take(&input, 1);
    const uint8_t descriptor = *take(&input, 1);
    /* Version 1, independent blocks, no dictionary id, and no reserved bit. */
    KL_ASSERT(magic == 0x184d2204 && (flags & 0xe3) == 0x60 && (descriptor & 0xcf) == 0x40);
    const int max_block_bytes = 1 << (8 + (2 * (descriptor >> 4)));
    take(&input, flags & 0x08 ? 9 : 1);
    for (uint32_t header; ((header = take_le32(&input)) & INT32_MAX) != 0;) {
        const int size = (int)(header & INT32_MAX);
        KL_ASSERT(size <= max_block_bytes);
        const uint8_t *block = take(&input, (size_t)size);
        if (header > INT32_MAX) {
            kl_buf_append(out, block, (size_t)size);
        } else {
            char *room = (char *)kl_buf_reserve(out, (size_t)max_block_bytes);
            const int produced =
                LZ4_decompress_safe((const char *)block, room, size, max_block_bytes);
            KL_ASSERT(produced > 0);
            out->size += (size_t)produced;
        }
        take(&input, flags & 0x10 ? 4 : 0);
    }
}

static void read_zstd_as_librdkafka(struct kl_bytes input, struct kl_buf *out)
{
    const unsigned long long declared = ZSTD_getFrameContentSize(input.data, input.size);
    KL_ASSERT(declared != ZSTD_CONTENTSIZE_ERROR);
    size_t room = declared == ZSTD_CONTENTSIZE_UNKNOWN ? 2 * input.size : declared;
    for (;; room = (3 * room) + 4000) {
        KL_ASSERT(room < 100 * KL_MIB);
        const size_t size =
            ZSTD_decompress(kl_buf_reserve(out, room), room, input.data, input.size);
        if (!ZSTD_isError(size)) {
            out->size += size;
            return;
        }
        KL_ASSERT(ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall);
    }
}

static void read_zstd_as_java(struct kl_bytes input, struct kl_buf *out)
{
    ZSTD_DCtx *context = ZSTD_createDCtx();
    ZSTD_inBuffer in = { .src = input.data, .size = input.size };
    size_t wanted;
    do {
        const size_t start = in.pos;
        ZSTD_outBuffer chunk = { .dst = kl_buf_reserve(out, CHUNK_BYTES), .size = CHUNK_BYTES };
        wanted = ZSTD_decompressStream(context, &chunk, &in);
        KL_ASSERT(!ZSTD_isError(wanted) && (chunk.pos > 0 || in.pos > start));
        out->size += chunk.pos;
    } while (wanted != 0 || in.pos < in.size);
    ZSTD_freeDCtx(context);
}

void fuzz_must_decompress(enum fuzz_client client, enum kl_compression codec, struct kl_bytes input,
                          struct kl_buf *out)
{
    static void (*const readers[KL_COMPRESSION_COUNT][FUZZ_CLIENT_COUNT])(struct kl_bytes,
                                                                          struct kl_buf *) = {
        [KL_COMPRESSION_GZIP] = { read_gzip, read_gzip },
        [KL_COMPRESSION_SNAPPY] = { read_snappy, read_snappy },
        [KL_COMPRESSION_LZ4] = { read_lz4_as_librdkafka, read_lz4_as_java },
        [KL_COMPRESSION_ZSTD] = { read_zstd_as_librdkafka, read_zstd_as_java },
    };
    readers[codec][client](input, out);
}
