/* Compresses a batch's records incrementally, in formats that every client can read.
 * Threads: owner only. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/record/compression.h"

struct kl_compressor;

/* Retains out, and appends the compressed data to it. */
struct kl_compressor *kl_compressor_new(enum kl_compression compression, int level,
                                        struct kl_buf *out);

void kl_compressor_write(struct kl_compressor *compressor, struct kl_bytes bytes);

/* Flushes the remaining data and frees compressor. */
void kl_compressor_finish(struct kl_compressor *compressor);
