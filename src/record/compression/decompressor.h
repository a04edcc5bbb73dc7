/* Decompresses a batch's records a piece at a time.
 * Threads: owner only. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/record/compression.h"

struct kl_decompressor;

/* Retains input. Each thread keeps one released expander for reuse, since a codec's state costs
 * more to set up than a typical batch costs to read. */
struct kl_decompressor *kl_decompressor_acquire(enum kl_compression compression,
                                                struct kl_bytes input);
void kl_decompressor_release(struct kl_decompressor *decompressor);

/* Before the first step: also find out whether the Java client and librdkafka can both read the
 * input. If it is valid but one of them cannot, it needs recompression, which is known at the end.
 */
void kl_decompressor_check_portability(struct kl_decompressor *decompressor);
bool kl_decompressor_needs_recompression(const struct kl_decompressor *decompressor);

/* What has been expanded, for the caller to consume. */
struct kl_buf *kl_decompressor_window(struct kl_decompressor *decompressor);

#define KL_DECOMPRESSION_LIMIT_MESSAGE \
    "the batch expands past the limit, which follows from queued.max.request.bytes"

/* For the codecs that allocate as much as their input says. */
struct kl_decompressor_limits {
    size_t step_bytes;   /* What a snappy block may expand to. */
    size_t window_bytes; /* The history that a zstd frame may ask for; 0 for any. */
};

/* Adds to the window. KL_CLOSED at the proper end of the input; KL_CORRUPT or KL_LIMIT with a
 * fault. */
KL_MUST_USE enum kl_status kl_decompressor_step(struct kl_decompressor *decompressor,
                                                struct kl_decompressor_limits limits,
                                                const char **fault);
