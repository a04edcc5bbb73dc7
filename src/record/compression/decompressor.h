/* Decompresses a batch's records incrementally.
 * Threads: owner only. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/record/compression.h"

struct kl_decompressor;

/* Retains input. Each thread caches one released decompressor for reuse, because setting up a
 * codec's state costs more than decompressing a typical batch. */
struct kl_decompressor *kl_decompressor_acquire(enum kl_compression compression,
                                                struct kl_bytes input);
void kl_decompressor_release(struct kl_decompressor *decompressor);

/* Makes the decompressor also check that both the Java client and librdkafka can read the input.
 * Call it before the first step. After the last step, kl_decompressor_needs_recompression returns
 * true if the input is valid but one of those clients cannot read it. */
void kl_decompressor_check_portability(struct kl_decompressor *decompressor);
bool kl_decompressor_needs_recompression(const struct kl_decompressor *decompressor);

/* Returns the buffer of decompressed bytes. The caller removes bytes from it as it reads them. */
struct kl_buf *kl_decompressor_window(struct kl_decompressor *decompressor);

#define KL_DECOMPRESSION_LIMIT_MESSAGE \
    "the batch expands past the limit, which follows from queued.max.request.bytes"

/* Limits for the codecs whose input determines how much memory they allocate. */
struct kl_decompressor_limits {
    size_t step_bytes;   /* The largest decompressed size of a snappy block. */
    size_t window_bytes; /* The largest window of a zstd frame; 0 for no limit. */
};

/* Decompresses more input into the window. Returns KL_CLOSED at the end of valid input. On
 * KL_CORRUPT or KL_LIMIT, sets *fault to a static error message. */
KL_MUST_USE enum kl_status kl_decompressor_step(struct kl_decompressor *decompressor,
                                                struct kl_decompressor_limits limits,
                                                const char **fault);
