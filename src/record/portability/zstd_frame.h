/* Checks a zstd frame against the rules of RFC 8878 that libzstd does not always enforce.
 *
 * What libzstd makes of a frame that breaks them depends on its version, on the CPU, and on whether
 * it is called once, as by librdkafka, or in a stream, as by the Java client. So a frame that our
 * libzstd decodes may still stop a consumer, or give it other bytes. One that keeps the rules reads
 * the same everywhere. The check walks the bitstreams, but produces no content.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/slice.h"

/* False for a skippable frame, and for the formats from before zstd 0.8. */
bool kl_zstd_frame_is_standard(struct kl_bytes frame);

/* Returns what is wrong with a standard frame, or NULL. Safe on any bytes, but the time that it
 * takes follows the size of the content, so have libzstd decode the frame first, within limits. */
const char *kl_zstd_frame_check(struct kl_bytes bytes);
