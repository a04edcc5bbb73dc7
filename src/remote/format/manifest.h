/* A segment's ".rsm-manifest" object: JSON that says how to read the other two objects.
 * Threads: immutable. */
#pragma once

#include "format/chunk_index.h"
#include "klamm/remote/storage.h"

#define KL_MAX_MANIFEST_BYTES (16 * KL_MIB)

/* An index is read into memory. Kafka's default limit for the two that grow is 10 MiB. */
#define KL_MAX_REMOTE_INDEX_BYTES ((int64_t)(256 * KL_MIB))

/* Where an index is in the ".indexes" object. The size is the stored one, and 0 if it is empty. */
struct kl_index_location {
    int64_t position;
    int64_t size;
    uint32_t crc; /* The CRC-32C of the stored bytes, if the manifest has_index_crcs. */
};

struct kl_manifest {
    struct kl_chunk_index chunks;
    struct kl_index_location indexes[KL_REMOTE_INDEX_COUNT];
    bool has_index_crcs; /* Klamm writes them, and the plug-in does not. */
    bool is_compressed;

    bool is_encrypted;
    struct kl_str key_pair_id;
    struct kl_bytes wrapped_key; /* The segment's AES key, encrypted for that key pair. */
    struct kl_bytes aad;

    /* Early releases of the plug-in wrote no description. It never has custom metadata. */
    bool has_description;
    struct kl_remote_segment description;
};

/* Whether the ".log" object differs from the segment's file. */
static inline bool kl_manifest_is_transformed(const struct kl_manifest *manifest)
{
    return manifest->is_compressed || manifest->is_encrypted;
}

/* The manifest must have a description and index CRCs. */
void kl_manifest_format(const struct kl_manifest *manifest, struct kl_buf *out);

/* Allocates all that the manifest points to in arena. Sizes that contradict each other give
 * KL_CORRUPT, and chunks or indexes that are too large to hold in memory give KL_LIMIT. */
KL_MUST_USE enum kl_status kl_manifest_parse(struct kl_bytes text, struct kl_arena *arena,
                                             struct kl_manifest *manifest, struct kl_error *error);
