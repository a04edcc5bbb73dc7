/* The compression codecs that a record batch may use.
 * Threads: any. */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "klamm/base/macros.h"

/* The values are those of the batch's attribute bits. */
enum kl_compression {
    KL_COMPRESSION_NONE,
    KL_COMPRESSION_GZIP,
    KL_COMPRESSION_SNAPPY,
    KL_COMPRESSION_LZ4,
    KL_COMPRESSION_ZSTD,
    KL_COMPRESSION_COUNT,
};

/* The largest decompressed size of a produced batch. It bounds the time that validating one batch
 * can take. */
#define KL_MAX_EXPANDED_BYTES (256 * KL_MIB)

const char *kl_compression_name(enum kl_compression compression);
