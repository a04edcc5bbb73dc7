/* Traffic estimates the work that sockets cause, without reading a clock. It is the bytes that were
 * transferred, plus a fixed amount for each read or write. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/macros.h"

/* A read or a write, with its half of a small request, costs about as much as this many bytes. */
#define KL_TRAFFIC_PER_TRANSFER (8 * KL_KIB)

/* The traffic of all this thread's sockets, accepted and outgoing, since it was last reset. */
extern _Thread_local uint64_t kl_thread_traffic;

/* Counts a read or a write of size bytes, and returns its traffic. */
static inline uint64_t kl_traffic_count(size_t size)
{
    const uint64_t traffic = size > 0 ? size + KL_TRAFFIC_PER_TRANSFER : 0;
    kl_thread_traffic += traffic;
    return traffic;
}
