/* Compresses and encrypts chunks, and decrypts and decompresses them. */
#include "format/transform.h"

#include "klamm/base/assert.h"

void kl_transform_fini(struct kl_transform *transform)
{
    ZSTD_freeCCtx(transform->compressor);
    ZSTD_freeDCtx(transform->decompressor);
    kl_buf_fini(&transform->frame);
}

/* The frame's header holds the content size, which the plug-in needs to decompress it. */
static void compress_chunk(struct kl_transform *transform, struct kl_bytes chunk,
                           struct kl_buf *out)
{
    if (!transform->compressor) {
        transform->compressor = ZSTD_createCCtx();
        KL_ASSERT(transform->compressor);
    }
    const size_t room = ZSTD_compressBound(chunk.size);
    const size_t size = ZSTD_compressCCtx(transform->compressor, kl_buf_reserve(out, room), room,
                                          chunk.data, chunk.size, ZSTD_CLEVEL_DEFAULT);
    KL_ASSERT(!ZSTD_isError(size));
    out->size += size;
}

void kl_transform_apply(struct kl_transform *transform, struct kl_bytes chunk, struct kl_buf *out)
{
    if (!transform->manifest->is_encrypted) {
        compress_chunk(transform, chunk, out);
        return;
    }
    if (transform->manifest->is_compressed) {
        transform->frame.size = 0;
        compress_chunk(transform, chunk, &transform->frame);
        chunk = kl_buf_bytes(&transform->frame);
    }
    kl_encrypt_chunk(transform->key, chunk, out);
}

static enum kl_status decompress_chunk(struct kl_transform *transform, struct kl_bytes frame,
                                       uint8_t *chunk, size_t size, struct kl_error *error)
{
    if (!transform->decompressor) {
        transform->decompressor = ZSTD_createDCtx();
        KL_ASSERT(transform->decompressor);
    }
    const size_t result =
        ZSTD_decompressDCtx(transform->decompressor, chunk, size, frame.data, frame.size);
    if (result != size) {
        return kl_fail(error, KL_CORRUPT, "it cannot be decompressed: %s",
                       ZSTD_isError(result) ? ZSTD_getErrorName(result) : "it is too short");
    }
    return KL_OK;
}

enum kl_status kl_transform_reverse(struct kl_transform *transform, struct kl_bytes stored,
                                    uint8_t *chunk, size_t size, struct kl_error *error)
{
    const bool is_compressed = transform->manifest->is_compressed;
    if (transform->manifest->is_encrypted) {
        const size_t plain_size = stored.size - KL_ENCRYPTION_OVERHEAD_BYTES;
        KL_ASSERT(is_compressed || plain_size == size);
        uint8_t *plain = is_compressed ? kl_buf_reserve(&transform->frame, plain_size) : chunk;
        if (!kl_decrypt_chunk(transform->key, stored, plain)) {
            return kl_fail(error, KL_CORRUPT, "its authentication tag does not match");
        }
        stored = (struct kl_bytes){ plain, plain_size };
    }
    return is_compressed ? decompress_chunk(transform, stored, chunk, size, error) : KL_OK;
}
