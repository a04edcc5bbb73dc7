/* Finds what liblz4 reads in a frame, but the Java client's own frame parser does not.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/slice.h"

/* Whether the frame has no dictionary id and no empty block. The Java client refuses the first, and
 * takes the second for the end of the data. Takes any bytes; damage is for liblz4 to find. */
bool kl_lz4_frame_is_portable(struct kl_bytes frame);
