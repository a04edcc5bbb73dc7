/* The chunk index of a manifest, which says where each chunk of a segment is in its ".log" object.
 * A segment is cut into chunks of one size, except for the last. Each chunk is then transformed:
 * compressed, encrypted, both or neither.
 * Threads: immutable. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/json.h"
#include "klamm/base/status.h"

/* A chunk is transformed in memory, which limits its size unless it is stored as it is. */
#define KL_MAX_TRANSFORMED_CHUNK_BYTES ((int64_t)(64 * KL_MIB))

/* The smallest chunk size for compression. It keeps the list of the sizes of a 2 GiB segment below
 * the 10 MiB that the plug-in reads. */
#define KL_MIN_COMPRESSED_CHUNK_BYTES 1024

struct kl_chunk_index {
    int64_t chunk_bytes;   /* Before the transformation. */
    int64_t segment_bytes; /* Likewise. */
    /* In a variable index, where each chunk ends in the object. NULL in a fixed index. */
    const int64_t *stored_ends;
    /* In a fixed index, the size in the object of each chunk but the last, and of the last. */
    int64_t stored_chunk_bytes;
    int64_t stored_last_bytes;
};

static inline int64_t kl_chunk_count(const struct kl_chunk_index *index)
{
    return (index->segment_bytes + index->chunk_bytes - 1) / index->chunk_bytes;
}

/* The chunk's size before the transformation. */
static inline int64_t kl_chunk_size(const struct kl_chunk_index *index, int64_t chunk)
{
    return KL_MIN(index->chunk_bytes, index->segment_bytes - chunk * index->chunk_bytes);
}

/* Where the chunk starts in the object. For the chunk count, returns the object's size. */
int64_t kl_chunk_stored_position(const struct kl_chunk_index *index, int64_t chunk);

/* Returns a new reference. */
json_t *kl_chunk_index_to_json(const struct kl_chunk_index *index);

/* Allocates stored_ends in arena. */
KL_MUST_USE enum kl_status kl_chunk_index_from_json(json_t *json, struct kl_arena *arena,
                                                    struct kl_chunk_index *index,
                                                    struct kl_error *error);
