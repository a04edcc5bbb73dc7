/* Streaming decompression of gzip, snappy, lz4 and zstd, with limits on memory use and checks that
 * Kafka's clients can read the data. */
#include "compression/decompressor.h"

#include <lz4frame.h>
#include <pthread.h>
#include <snappy-c.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "compression/gzip_member.h"
#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "klamm/base/endian.h"
#include "layout.h"
#include "portability/lz4_frame.h"
#include "portability/zstd_frame.h"

#define STEP_BYTES (128 * KL_KIB)

/* A released decompressor is cached only if its buffers are within these sizes. */
#define MAX_KEPT_WINDOW_BYTES (1 * KL_MIB)
#define MAX_KEPT_ZSTD_BYTES (10 * KL_MIB)

/* Snappy's best case is a 64-byte copy written in 3 bytes. */
#define MAX_SNAPPY_RATIO 22

#define LZ4_FLAGS_AT 4
#define LZ4_FLAG_INDEPENDENT_BLOCKS 0x20

struct kl_decompressor {
    enum kl_compression compression;
    struct kl_bytes input; /* The input that is not yet consumed. */
    bool has_started;
    bool is_between_frames;
    bool is_xerial;
    bool is_over_limit;
    struct kl_decompressor_limits limits;
    struct kl_buf window;

    bool checks_portability;
    bool needs_recompression;

    const uint8_t *zstd_frame; /* Where the current frame starts. */

    /* Each codec's state is created on first use. */
    struct kl_gzip_member *gzip;
    LZ4F_dctx *lz4;
    ZSTD_DCtx *zstd;
};

static pthread_key_t cache_key;
static pthread_once_t cache_key_once = PTHREAD_ONCE_INIT;

static void free_decompressor(void *arg)
{
    struct kl_decompressor *decompressor = arg;
    kl_buf_fini(&decompressor->window);
    kl_gzip_member_free(decompressor->gzip);
    LZ4F_freeDecompressionContext(decompressor->lz4);
    ZSTD_freeDCtx(decompressor->zstd);
    free(decompressor);
}

static void create_cache_key(void)
{
    const int result = pthread_key_create(&cache_key, free_decompressor);
    KL_ASSERT(result == 0);
}

struct kl_decompressor *kl_decompressor_acquire(enum kl_compression compression,
                                                struct kl_bytes input)
{
    pthread_once(&cache_key_once, create_cache_key);
    struct kl_decompressor *decompressor = pthread_getspecific(cache_key);
    pthread_setspecific(cache_key, NULL);
    if (!decompressor) {
        decompressor = KL_NEW(struct kl_decompressor);
    }
    decompressor->compression = compression;
    decompressor->input = input;
    decompressor->has_started = false;
    decompressor->is_over_limit = false;
    decompressor->checks_portability = false;
    decompressor->needs_recompression = false;
    decompressor->is_between_frames = true;
    decompressor->window.size = 0;
    return decompressor;
}

void kl_decompressor_release(struct kl_decompressor *decompressor)
{
    /* Free an lz4 context that stopped in the middle of a frame. Resetting it would not clear that
     * frame's declared content size. */
    if (decompressor->compression == KL_COMPRESSION_LZ4 && !decompressor->is_between_frames) {
        LZ4F_freeDecompressionContext(decompressor->lz4);
        decompressor->lz4 = NULL;
    }
    const bool is_large = decompressor->window.capacity > MAX_KEPT_WINDOW_BYTES ||
                          ZSTD_sizeof_DCtx(decompressor->zstd) > MAX_KEPT_ZSTD_BYTES;
    if (is_large || pthread_getspecific(cache_key) ||
        pthread_setspecific(cache_key, decompressor) != 0) {
        free_decompressor(decompressor);
    }
}

struct kl_buf *kl_decompressor_window(struct kl_decompressor *decompressor)
{
    return &decompressor->window;
}

void kl_decompressor_check_portability(struct kl_decompressor *decompressor)
{
    KL_ASSERT(!decompressor->has_started);
    decompressor->checks_portability = true;
}

bool kl_decompressor_needs_recompression(const struct kl_decompressor *decompressor)
{
    return decompressor->needs_recompression;
}

static void advance(struct kl_decompressor *decompressor, size_t consumed, size_t produced)
{
    decompressor->input.data += consumed;
    decompressor->input.size -= consumed;
    decompressor->window.size += produced;
}

/* Each step function returns an error message, or NULL on success. */

static const char *step_gzip(struct kl_decompressor *decompressor)
{
    if (!decompressor->gzip) {
        decompressor->gzip = kl_gzip_member_new();
    }
    if (decompressor->is_between_frames) {
        /* librdkafka reads only the first gzip member, so input with more members must be
         * recompressed. */
        decompressor->needs_recompression = decompressor->has_started;
        kl_gzip_member_reset(decompressor->gzip);
    }
    return kl_gzip_member_inflate(decompressor->gzip, &decompressor->input, &decompressor->window,
                                  STEP_BYTES, &decompressor->is_between_frames);
}

static const char *step_snappy(struct kl_decompressor *decompressor)
{
    static const char *const damaged = "the snappy data is damaged";
    if (!decompressor->has_started) {
        decompressor->is_xerial =
            decompressor->input.size >= XERIAL_HEADER_BYTES &&
            memcmp(decompressor->input.data, XERIAL_MAGIC, sizeof(XERIAL_MAGIC)) == 0;
        if (decompressor->is_xerial) {
            /* The Java client refuses a version below 1. */
            const int32_t version = kl_load_i32(decompressor->input.data + sizeof(XERIAL_MAGIC));
            advance(decompressor, XERIAL_HEADER_BYTES, 0);
            return version >= 1 ? NULL : damaged;
        }
    }
    size_t block_bytes = decompressor->input.size;
    if (decompressor->is_xerial) {
        if (block_bytes < sizeof(int32_t)) {
            return damaged;
        }
        block_bytes = (uint32_t)kl_load_i32(decompressor->input.data);
        advance(decompressor, sizeof(int32_t), 0);
    }
    const char *block = (const char *)decompressor->input.data;
    size_t size = 0;
    if (block_bytes > decompressor->input.size ||
        snappy_uncompressed_length(block, block_bytes, &size) != SNAPPY_OK ||
        size > block_bytes * MAX_SNAPPY_RATIO) {
        return damaged;
    }
    if (size > KL_MIN(decompressor->limits.step_bytes, KL_MAX_EXPANDED_BYTES)) {
        decompressor->is_over_limit = true;
        return KL_DECOMPRESSION_LIMIT_MESSAGE;
    }
    char *out = (char *)kl_buf_reserve(&decompressor->window, size);
    if (snappy_uncompress(block, block_bytes, out, &size) != SNAPPY_OK) {
        return damaged;
    }
    advance(decompressor, block_bytes, size);
    return NULL;
}

static const char *step_lz4(struct kl_decompressor *decompressor)
{
    if (decompressor->is_between_frames) {
        /* The Java client can read neither data after the first frame nor linked blocks, so storing
         * such a batch would block Java consumers. */
        if (decompressor->has_started) {
            return "data follows the lz4 frame";
        }
        if (decompressor->input.size > LZ4_FLAGS_AT &&
            !(decompressor->input.data[LZ4_FLAGS_AT] & LZ4_FLAG_INDEPENDENT_BLOCKS)) {
            return "the lz4 frame has linked blocks";
        }
        decompressor->needs_recompression =
            decompressor->checks_portability && !kl_lz4_frame_is_portable(decompressor->input);
        if (!decompressor->lz4) {
            const size_t result = LZ4F_createDecompressionContext(&decompressor->lz4, LZ4F_VERSION);
            KL_ASSERT(!LZ4F_isError(result));
        }
    }
    size_t consumed = decompressor->input.size;
    size_t produced = STEP_BYTES;
    uint8_t *out = kl_buf_reserve(&decompressor->window, STEP_BYTES);
    const size_t wanted = LZ4F_decompress(decompressor->lz4, out, &produced,
                                          decompressor->input.data, &consumed, NULL);
    decompressor->is_between_frames = wanted == 0;
    if (LZ4F_isError(wanted)) {
        return "the lz4 data is damaged";
    }
    advance(decompressor, consumed, produced);
    return NULL;
}

/* Checks the frame that libzstd has just finished decoding. */
static const char *check_zstd_frame(struct kl_decompressor *decompressor)
{
    const struct kl_bytes frame = { decompressor->zstd_frame,
                                    (size_t)(decompressor->input.data - decompressor->zstd_frame) };
    const bool is_standard = kl_zstd_frame_is_standard(frame);
    /* Producers normally write exactly one standard frame, so consumers cannot be relied on to read
     * anything else. */
    decompressor->needs_recompression |= !is_standard || decompressor->input.size > 0;
    return is_standard ? kl_zstd_frame_check(frame) : NULL;
}

static const char *step_zstd(struct kl_decompressor *decompressor)
{
    if (!decompressor->zstd) {
        decompressor->zstd = ZSTD_createDCtx();
        KL_ASSERT(decompressor->zstd);
    }
    if (!decompressor->has_started) {
        ZSTD_DCtx_reset(decompressor->zstd, ZSTD_reset_session_only);
        const size_t limit = decompressor->limits.window_bytes;
        const int limit_log = limit > 0 ? 63 - __builtin_clzll(limit) : 0;
        ZSTD_DCtx_setParameter(decompressor->zstd, ZSTD_d_windowLogMax, limit_log);
    }
    if (decompressor->is_between_frames) {
        decompressor->zstd_frame = decompressor->input.data;
    }
    ZSTD_inBuffer in = { .src = decompressor->input.data, .size = decompressor->input.size };
    ZSTD_outBuffer out = { .dst = kl_buf_reserve(&decompressor->window, STEP_BYTES),
                           .size = STEP_BYTES };
    const size_t wanted = ZSTD_decompressStream(decompressor->zstd, &out, &in);
    if (ZSTD_getErrorCode(wanted) == ZSTD_error_frameParameter_windowTooLarge) {
        decompressor->is_over_limit = true;
        return "the zstd frame needs too large a window for queued.max.request.bytes; use a "
               "compression level of 19 or less";
    }
    if (ZSTD_getErrorCode(wanted) == ZSTD_error_dictionary_wrong) {
        return "the zstd frame needs a dictionary, which consumers do not have";
    }
    if (ZSTD_isError(wanted)) {
        return "the zstd data is damaged";
    }
    advance(decompressor, in.pos, out.pos);
    decompressor->is_between_frames = wanted == 0;
    return wanted == 0 && decompressor->checks_portability ? check_zstd_frame(decompressor) : NULL;
}

enum kl_status kl_decompressor_step(struct kl_decompressor *decompressor,
                                    struct kl_decompressor_limits limits, const char **fault)
{
    static const char *(*const steps[KL_COMPRESSION_COUNT])(struct kl_decompressor *) = {
        [KL_COMPRESSION_GZIP] = step_gzip,
        [KL_COMPRESSION_SNAPPY] = step_snappy,
        [KL_COMPRESSION_LZ4] = step_lz4,
        [KL_COMPRESSION_ZSTD] = step_zstd,
    };
    if (decompressor->input.size == 0 && decompressor->is_between_frames) {
        return KL_CLOSED;
    }
    const size_t input_before = decompressor->input.size;
    const size_t window_before = decompressor->window.size;
    decompressor->limits = limits;
    *fault = steps[decompressor->compression](decompressor);
    decompressor->has_started = true;
    if (!*fault && !decompressor->is_between_frames && decompressor->input.size == input_before &&
        decompressor->window.size == window_before) {
        *fault = "the compressed data ends early";
    }
    if (!*fault) {
        return KL_OK;
    }
    return decompressor->is_over_limit ? KL_LIMIT : KL_CORRUPT;
}
