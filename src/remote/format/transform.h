/* Transforms the chunks of one segment as its manifest says, and reverses that. A chunk is first
 * compressed into one zstd frame, and then encrypted.
 * Threads: owner only. */
#pragma once

#include <zstd.h>

#include "format/encryption.h"
#include "format/manifest.h"

/* Set the first two fields and zero the others. */
struct kl_transform {
    const struct kl_manifest *manifest; /* Compressed, encrypted or both. */
    const struct kl_data_key *key;

    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    struct kl_buf frame; /* A chunk that is compressed but not encrypted. */
};

void kl_transform_fini(struct kl_transform *transform);

/* Appends the stored form of a chunk to out. */
void kl_transform_apply(struct kl_transform *transform, struct kl_bytes chunk, struct kl_buf *out);

/* Restores a chunk of size bytes from its stored form, whose size is the manifest's. */
KL_MUST_USE enum kl_status kl_transform_reverse(struct kl_transform *transform,
                                                struct kl_bytes stored, uint8_t *chunk, size_t size,
                                                struct kl_error *error);
