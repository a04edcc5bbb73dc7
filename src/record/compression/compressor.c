/* Streaming compression with gzip, snappy, lz4 and zstd, in blocks of 64 KiB. */
#include "compression/compressor.h"

#include <lz4frame.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "klamm/base/endian.h"
#include "klamm/record/builder.h"
#include "layout.h"

#define BLOCK_BYTES (64 * KL_KIB)

#define GZIP_MEMORY_LEVEL 8

/* Kafka's default lz4 level. Kafka maps it to the fast compressor rather than to LZ4 HC. */
#define KAFKA_LZ4_FAST_LEVEL 9

/* Above this level, zstd's hash and chain tables are capped at 2^ZSTD_TABLE_LOG entries. */
#define MAX_UNCAPPED_ZSTD_LEVEL 6
#define ZSTD_TABLE_LOG 19

struct kl_compressor {
    const struct codec *codec;
    struct kl_buf *out;
    union {
        z_stream gzip;
        struct {
            LZ4F_cctx *context;
            LZ4F_preferences_t preferences;
        } lz4;
        ZSTD_CCtx *zstd;
    };
    size_t block_size;
    uint8_t block[BLOCK_BYTES];
};

/* The libraries can fail here only when out of memory or misused, so failures are asserted. */
struct codec {
    void (*start)(struct kl_compressor *compressor, int level);
    /* With is_last, this also frees the state that start allocated. */
    void (*write_block)(struct kl_compressor *compressor, bool is_last);
};

static void start_gzip(struct kl_compressor *compressor, int level)
{
    compressor->gzip = (z_stream){ 0 };
    const int result = deflateInit2(&compressor->gzip, level < 1 ? Z_DEFAULT_COMPRESSION : level,
                                    Z_DEFLATED, GZIP_WINDOW_BITS, GZIP_MEMORY_LEVEL, 0);
    KL_ASSERT(result == Z_OK);
}

static void write_gzip(struct kl_compressor *compressor, bool is_last)
{
    z_stream *stream = &compressor->gzip;
    stream->next_in = compressor->block;
    stream->avail_in = (uInt)compressor->block_size;
    do {
        stream->next_out = kl_buf_reserve(compressor->out, BLOCK_BYTES);
        stream->avail_out = BLOCK_BYTES;
        const int result = deflate(stream, is_last ? Z_FINISH : Z_NO_FLUSH);
        KL_ASSERT(result != Z_STREAM_ERROR);
        compressor->out->size += BLOCK_BYTES - stream->avail_out;
    } while (stream->avail_out == 0);
    if (is_last) {
        deflateEnd(stream);
    }
}

static void start_snappy(struct kl_compressor *compressor, int level)
{
    (void)level;
    uint8_t *header = kl_buf_extend(compressor->out, XERIAL_HEADER_BYTES);
    memcpy(header, XERIAL_MAGIC, sizeof(XERIAL_MAGIC));
    kl_store_i32(header + sizeof(XERIAL_MAGIC), 1);
    kl_store_i32(header + sizeof(XERIAL_MAGIC) + sizeof(int32_t), 1);
}

static void write_snappy(struct kl_compressor *compressor, bool is_last)
{
    (void)is_last;
    size_t size = snappy_max_compressed_length(compressor->block_size);
    uint8_t *at = kl_buf_reserve(compressor->out, sizeof(int32_t) + size);
    const snappy_status result =
        snappy_compress((const char *)compressor->block, compressor->block_size,
                        (char *)at + sizeof(int32_t), &size);
    KL_ASSERT(result == SNAPPY_OK);
    kl_store_i32(at, (int32_t)size);
    compressor->out->size += sizeof(int32_t) + size;
}

static void add_lz4_output(struct kl_compressor *compressor, size_t result)
{
    KL_ASSERT(!LZ4F_isError(result));
    compressor->out->size += result;
}

static void start_lz4(struct kl_compressor *compressor, int level)
{
    compressor->lz4.preferences = (LZ4F_preferences_t){
        .frameInfo = { .blockSizeID = LZ4F_max64KB, .blockMode = LZ4F_blockIndependent },
        .compressionLevel = level == KL_DEFAULT_LEVEL || level == KAFKA_LZ4_FAST_LEVEL ? 0 : level,
        .autoFlush = 1,
    };
    add_lz4_output(compressor,
                   LZ4F_createCompressionContext(&compressor->lz4.context, LZ4F_VERSION));
    uint8_t *at = kl_buf_reserve(compressor->out, LZ4F_HEADER_SIZE_MAX);
    add_lz4_output(compressor, LZ4F_compressBegin(compressor->lz4.context, at, LZ4F_HEADER_SIZE_MAX,
                                                  &compressor->lz4.preferences));
}

static void write_lz4(struct kl_compressor *compressor, bool is_last)
{
    LZ4F_cctx *context = compressor->lz4.context;
    const size_t room = LZ4F_compressBound(compressor->block_size, &compressor->lz4.preferences);
    add_lz4_output(compressor,
                   LZ4F_compressUpdate(context, kl_buf_reserve(compressor->out, room), room,
                                       compressor->block, compressor->block_size, NULL));
    if (is_last) {
        add_lz4_output(compressor, LZ4F_compressEnd(context, kl_buf_reserve(compressor->out, room),
                                                    room, NULL));
        LZ4F_freeCompressionContext(context);
    }
}

static void start_zstd(struct kl_compressor *compressor, int level)
{
    compressor->zstd = ZSTD_createCCtx();
    KL_ASSERT(compressor->zstd);
    ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_compressionLevel,
                           level == KL_DEFAULT_LEVEL ? ZSTD_CLEVEL_DEFAULT : level);
    /* zstd does not know the batch's size in advance, so without these caps level 22 would allocate
     * more than 600 MB. */
    if (level != KL_DEFAULT_LEVEL && level > MAX_UNCAPPED_ZSTD_LEVEL) {
        ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_windowLog, ZSTD_TABLE_LOG + 1);
        ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_hashLog, ZSTD_TABLE_LOG);
        ZSTD_CCtx_setParameter(compressor->zstd, ZSTD_c_chainLog, ZSTD_TABLE_LOG);
    }
}

static void write_zstd(struct kl_compressor *compressor, bool is_last)
{
    ZSTD_inBuffer in = { .src = compressor->block, .size = compressor->block_size };
    size_t unflushed;
    do {
        ZSTD_outBuffer out = { .dst = kl_buf_reserve(compressor->out, BLOCK_BYTES),
                               .size = BLOCK_BYTES };
        unflushed = ZSTD_compressStream2(compressor->zstd, &out, &in,
                                         is_last ? ZSTD_e_end : ZSTD_e_continue);
        KL_ASSERT(!ZSTD_isError(unflushed));
        compressor->out->size += out.pos;
    } while (is_last ? unflushed > 0 : in.pos < in.size);
    if (is_last) {
        ZSTD_freeCCtx(compressor->zstd);
    }
}

struct kl_compressor *kl_compressor_new(enum kl_compression compression, int level,
                                        struct kl_buf *out)
{
    static const struct codec codecs[KL_COMPRESSION_COUNT] = {
        [KL_COMPRESSION_GZIP] = { start_gzip, write_gzip },
        [KL_COMPRESSION_SNAPPY] = { start_snappy, write_snappy },
        [KL_COMPRESSION_LZ4] = { start_lz4, write_lz4 },
        [KL_COMPRESSION_ZSTD] = { start_zstd, write_zstd },
    };
    KL_ASSERT(compression < KL_COMPRESSION_COUNT && codecs[compression].start);
    struct kl_compressor *compressor = kl_alloc(sizeof(*compressor));
    compressor->codec = &codecs[compression];
    compressor->out = out;
    compressor->block_size = 0;
    compressor->codec->start(compressor, level);
    return compressor;
}

void kl_compressor_write(struct kl_compressor *compressor, struct kl_bytes bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        if (compressor->block_size == BLOCK_BYTES) {
            compressor->codec->write_block(compressor, false);
            compressor->block_size = 0;
        }
        const size_t size = KL_MIN(bytes.size - done, BLOCK_BYTES - compressor->block_size);
        memcpy(compressor->block + compressor->block_size, bytes.data + done, size);
        compressor->block_size += size;
        done += size;
    }
}

void kl_compressor_finish(struct kl_compressor *compressor)
{
    compressor->codec->write_block(compressor, true);
    free(compressor);
}
