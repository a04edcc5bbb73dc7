/* Converts between struct kl_state_batches and the arrays of batches in generated messages, which
 * have the same fields but a type of their own in each message.
 * Threads: any. */
#pragma once

#include "klamm/protocol/types.h"
#include "klamm/share/state.h"

/* Sets the array to, which has items and count fields, to a copy of from that is allocated in
 * arena. */
#define KL_COPY_STATE_BATCHES(to, from, arena)                                       \
    do {                                                                             \
        (to).count = (from).count;                                                   \
        (to).items = kl_arena_calloc((arena), (to).count, sizeof(*(to).items));      \
        for (size_t copied = 0; copied < (to).count; copied++) {                     \
            (to).items[copied].first_offset = (from).items[copied].first_offset;     \
            (to).items[copied].last_offset = (from).items[copied].last_offset;       \
            (to).items[copied].delivery_state = (from).items[copied].delivery_state; \
            (to).items[copied].delivery_count = (from).items[copied].delivery_count; \
        }                                                                            \
    } while (0)
