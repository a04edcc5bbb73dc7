/* Divides klamm.memory.bytes between the limits on what clients can make a node hold, so that the
 * node has room for all of them at once.
 * Threads: any. */
#pragma once

#include <stdint.h>

#include "klamm/config/settings.h"

/* Calls on_limit with the default of each setting that has a share of memory_bytes. */
void kl_memory_divide(int64_t memory_bytes, bool has_object_store,
                      void (*on_limit)(void *arg, enum kl_setting id, int64_t limit), void *arg);
