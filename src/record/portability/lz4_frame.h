/* Detects lz4 frames that liblz4 can read but the Java client's own frame parser cannot.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/slice.h"

/* Whether the frame has no dictionary id and no empty block. The Java client rejects a dictionary
 * id, and treats an empty block as the end of the data. Safe on any input; detecting corruption is
 * left to liblz4. */
bool kl_lz4_frame_is_portable(struct kl_bytes frame);
