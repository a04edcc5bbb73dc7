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

/* What a thread may keep between batches. */
#define MAX_KEPT_WINDOW_BYTES (1 * KL_MIB)
#define MAX_KEPT_ZSTD_BYTES (10 * KL_MIB)

/* Snappy's best case is a 64-byte copy written in 3 bytes. */
#define MAX_SNAPPY_RATIO 22

#define LZ4_FLAGS_AT 4
#define LZ4_FLAG_INDEPENDENT_BLOCKS 0x20

struct kl_decompressor {
    enum kl_compression compression;
    struct kl_bytes input; /* What is left of it. */
    bool has_started;
    bool is_between_frames;
    bool is_xerial;
    bool is_over_limit;
    struct kl_decompressor_limits limits;
    struct kl_buf window;

    bool checks_portability;
    bool needs_recompression;

    const uint8_t *zstd_frame; /* Where the current frame starts. */

    /* Each is made on first use. */
    struct kl_gzip_member *gzip;
    LZ4F_dctx *lz4;
    ZSTD_DCtx *zstd;
};

static pthread_key_t spare_key;
static pthread_once_t spare_key_once = PTHREAD_ONCE_INIT;

static void free_expander(void *arg)
{
    struct kl_decompressor *expander = arg;
    kl_buf_fini(&expander->window);
    kl_gzip_member_free(expander->gzip);
    LZ4F_freeDecompressionContext(expander->lz4);
    ZSTD_freeDCtx(expander->zstd);
    free(expander);
}

static void make_spare_key(void)
{
    const int result = pthread_key_create(&spare_key, free_expander);
    KL_ASSERT(result == 0);
}

struct kl_decompressor *kl_decompressor_acquire(enum kl_compression compression,
                                                struct kl_bytes input)
{
    pthread_once(&spare_key_once, make_spare_key);
    struct kl_decompressor *expander = pthread_getspecific(spare_key);
    pthread_setspecific(spare_key, NULL);
    if (!expander) {
        expander = KL_NEW(struct kl_decompressor);
    }
    expander->compression = compression;
    expander->input = input;
    expander->has_started = false;
    expander->is_over_limit = false;
    expander->checks_portability = false;
    expander->needs_recompression = false;
    expander->is_between_frames = true;
    expander->window.size = 0;
    return expander;
}

void kl_decompressor_release(struct kl_decompressor *expander)
{
    /* Resetting lz4 in the middle of a frame leaves that frame's declared size behind. */
    if (expander->compression == KL_COMPRESSION_LZ4 && !expander->is_between_frames) {
        LZ4F_freeDecompressionContext(expander->lz4);
        expander->lz4 = NULL;
    }
    const bool is_large = expander->window.capacity > MAX_KEPT_WINDOW_BYTES ||
                          ZSTD_sizeof_DCtx(expander->zstd) > MAX_KEPT_ZSTD_BYTES;
    if (is_large || pthread_getspecific(spare_key) ||
        pthread_setspecific(spare_key, expander) != 0) {
        free_expander(expander);
    }
}

struct kl_buf *kl_decompressor_window(struct kl_decompressor *expander)
{
    return &expander->window;
}

void kl_decompressor_check_portability(struct kl_decompressor *expander)
{
    KL_ASSERT(!expander->has_started);
    expander->checks_portability = true;
}

bool kl_decompressor_needs_recompression(const struct kl_decompressor *expander)
{
    return expander->needs_recompression;
}

static void advance(struct kl_decompressor *expander, size_t consumed, size_t produced)
{
    expander->input.data += consumed;
    expander->input.size -= consumed;
    expander->window.size += produced;
}

/* Each step function returns a fault, or NULL. */

static const char *step_gzip(struct kl_decompressor *expander)
{
    if (!expander->gzip) {
        expander->gzip = kl_gzip_member_new();
    }
    if (expander->is_between_frames) {
        /* librdkafka stops after the first member. */
        expander->needs_recompression = expander->has_started;
        kl_gzip_member_reset(expander->gzip);
    }
    return kl_gzip_member_inflate(expander->gzip, &expander->input, &expander->window, STEP_BYTES,
                                  &expander->is_between_frames);
}

static const char *step_snappy(struct kl_decompressor *expander)
{
    static const char *const damaged = "the snappy data is damaged";
    if (!expander->has_started) {
        expander->is_xerial = expander->input.size >= XERIAL_HEADER_BYTES &&
                              memcmp(expander->input.data, XERIAL_MAGIC, sizeof(XERIAL_MAGIC)) == 0;
        if (expander->is_xerial) {
            /* The Java client refuses a version below 1. */
            const int32_t version = kl_load_i32(expander->input.data + sizeof(XERIAL_MAGIC));
            advance(expander, XERIAL_HEADER_BYTES, 0);
            return version >= 1 ? NULL : damaged;
        }
    }
    size_t block_bytes = expander->input.size;
    if (expander->is_xerial) {
        if (block_bytes < sizeof(int32_t)) {
            return damaged;
        }
        block_bytes = (uint32_t)kl_load_i32(expander->input.data);
        advance(expander, sizeof(int32_t), 0);
    }
    const char *block = (const char *)expander->input.data;
    size_t size = 0;
    if (block_bytes > expander->input.size ||
        snappy_uncompressed_length(block, block_bytes, &size) != SNAPPY_OK ||
        size > block_bytes * MAX_SNAPPY_RATIO) {
        return damaged;
    }
    if (size > KL_MIN(expander->limits.step_bytes, KL_MAX_EXPANDED_BYTES)) {
        expander->is_over_limit = true;
        return KL_EXPANDS_TOO_FAR;
    }
    char *out = (char *)kl_buf_reserve(&expander->window, size);
    if (snappy_uncompress(block, block_bytes, out, &size) != SNAPPY_OK) {
        return damaged;
    }
    advance(expander, block_bytes, size);
    return NULL;
}

static const char *step_lz4(struct kl_decompressor *expander)
{
    if (expander->is_between_frames) {
        /* The Java client can read neither of these, so storing them would stop its consumers. */
        if (expander->has_started) {
            return "data follows the lz4 frame";
        }
        if (expander->input.size > LZ4_FLAGS_AT &&
            !(expander->input.data[LZ4_FLAGS_AT] & LZ4_FLAG_INDEPENDENT_BLOCKS)) {
            return "the lz4 frame has linked blocks";
        }
        expander->needs_recompression =
            expander->checks_portability && !kl_lz4_frame_is_portable(expander->input);
        if (!expander->lz4) {
            const size_t result = LZ4F_createDecompressionContext(&expander->lz4, LZ4F_VERSION);
            KL_ASSERT(!LZ4F_isError(result));
        }
    }
    size_t consumed = expander->input.size;
    size_t produced = STEP_BYTES;
    uint8_t *out = kl_buf_reserve(&expander->window, STEP_BYTES);
    const size_t wanted =
        LZ4F_decompress(expander->lz4, out, &produced, expander->input.data, &consumed, NULL);
    expander->is_between_frames = wanted == 0;
    if (LZ4F_isError(wanted)) {
        return "the lz4 data is damaged";
    }
    advance(expander, consumed, produced);
    return NULL;
}

/* For a frame that libzstd has just finished. */
static const char *check_zstd_frame(struct kl_decompressor *expander)
{
    const struct kl_bytes frame = { expander->zstd_frame,
                                    (size_t)(expander->input.data - expander->zstd_frame) };
    const bool is_standard = kl_zstd_frame_is_standard(frame);
    /* Producers write one standard frame, so that is all that consumers can be relied on to read.
     */
    expander->needs_recompression |= !is_standard || expander->input.size > 0;
    return is_standard ? kl_zstd_frame_check(frame) : NULL;
}

static const char *step_zstd(struct kl_decompressor *expander)
{
    if (!expander->zstd) {
        expander->zstd = ZSTD_createDCtx();
        KL_ASSERT(expander->zstd);
    }
    if (!expander->has_started) {
        ZSTD_DCtx_reset(expander->zstd, ZSTD_reset_session_only);
        const size_t limit = expander->limits.window_bytes;
        const int limit_log = limit > 0 ? 63 - __builtin_clzll(limit) : 0;
        ZSTD_DCtx_setParameter(expander->zstd, ZSTD_d_windowLogMax, limit_log);
    }
    if (expander->is_between_frames) {
        expander->zstd_frame = expander->input.data;
    }
    ZSTD_inBuffer in = { .src = expander->input.data, .size = expander->input.size };
    ZSTD_outBuffer out = { .dst = kl_buf_reserve(&expander->window, STEP_BYTES),
                           .size = STEP_BYTES };
    const size_t wanted = ZSTD_decompressStream(expander->zstd, &out, &in);
    if (ZSTD_getErrorCode(wanted) == ZSTD_error_frameParameter_windowTooLarge) {
        expander->is_over_limit = true;
        return "the zstd frame needs too large a window for queued.max.request.bytes; use a "
               "compression level of 19 or less";
    }
    if (ZSTD_getErrorCode(wanted) == ZSTD_error_dictionary_wrong) {
        return "the zstd frame needs a dictionary, which consumers do not have";
    }
    if (ZSTD_isError(wanted)) {
        return "the zstd data is damaged";
    }
    advance(expander, in.pos, out.pos);
    expander->is_between_frames = wanted == 0;
    return wanted == 0 && expander->checks_portability ? check_zstd_frame(expander) : NULL;
}

enum kl_status kl_decompressor_step(struct kl_decompressor *expander,
                                    struct kl_decompressor_limits limits, const char **fault)
{
    static const char *(*const steps[KL_COMPRESSION_COUNT])(struct kl_decompressor *) = {
        [KL_COMPRESSION_GZIP] = step_gzip,
        [KL_COMPRESSION_SNAPPY] = step_snappy,
        [KL_COMPRESSION_LZ4] = step_lz4,
        [KL_COMPRESSION_ZSTD] = step_zstd,
    };
    if (expander->input.size == 0 && expander->is_between_frames) {
        return KL_CLOSED;
    }
    const size_t input_before = expander->input.size;
    const size_t window_before = expander->window.size;
    expander->limits = limits;
    *fault = steps[expander->compression](expander);
    expander->has_started = true;
    if (!*fault && !expander->is_between_frames && expander->input.size == input_before &&
        expander->window.size == window_before) {
        *fault = "the compressed data ends early";
    }
    if (!*fault) {
        return KL_OK;
    }
    return expander->is_over_limit ? KL_LIMIT : KL_CORRUPT;
}
