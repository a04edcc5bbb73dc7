/* A segment with all its indexes, built in memory, for the unit tests and the fuzz target. */
#pragma once

#include "klamm/record/compression.h"
#include "klamm/remote/read.h"

struct sample_batch {
    int64_t first_offset;
    int64_t last_offset;
    size_t position;
    size_t size;
};

struct sample {
    struct kl_remote_segment segment;
    struct kl_epoch_offset epochs[2];
    struct kl_buf log;
    struct kl_buf indexes[KL_REMOTE_INDEX_COUNT];
    KL_VEC(struct sample_batch) batches;
};

struct sample_shape {
    int64_t start_offset;
    size_t batch_count; /* At least 2. The second half has the second leader epoch. */
    size_t value_bytes; /* Of each record. A batch has one, two or three, in turn. */
    int64_t gap;        /* The offsets left out before each batch but the first. */
    enum kl_compression compression;
};

/* Each record's timestamp. */
static inline int64_t sample_timestamp(int64_t offset)
{
    return 1000000 + 10 * offset;
}

/* Every second batch is indexed. The sample must not move afterwards. */
void sample_init(struct sample *sample, struct sample_shape shape);
void sample_fini(struct sample *sample);

void sample_add_aborted(struct sample *sample, struct kl_aborted_txn aborted);

/* Writes the log to path, and copies the segment. */
enum kl_status sample_copy(const struct sample *sample, struct kl_remote_storage *storage,
                           const char *path, const atomic_bool *is_cancelled,
                           struct kl_buf *custom_metadata, struct kl_error *error);

/* Writes a new RSA key pair to the files "<id>.public" and "<id>.private" in directory, and appends
 * the two settings that name them. */
void sample_key_pair(const char *directory, const char *id, unsigned bits, struct kl_buf *settings);
