/* Checks a zstd frame against the rules of RFC 8878 that libzstd does not always enforce.
 *
 * How libzstd decodes a frame that breaks these rules depends on its version, on the CPU, and on
 * whether it decodes in one call (librdkafka) or as a stream (the Java client). So a frame that the
 * broker's libzstd decodes may still fail in a consumer, or decode to different bytes there. A
 * frame that follows the rules decodes the same everywhere. The check parses the bitstreams but
 * produces no output.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/slice.h"

/* False for a skippable frame, and for the formats from before zstd 0.8. */
bool kl_zstd_frame_is_standard(struct kl_bytes frame);

/* Returns an error message if a standard frame breaks the rules, or NULL. Safe on any input, but
 * its running time is proportional to the decompressed size, so first decode the frame with libzstd
 * under a size limit. */
const char *kl_zstd_frame_check(struct kl_bytes bytes);
