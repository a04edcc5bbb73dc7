/* The special timestamps of a ListOffsets request.
 * Threads: any. */
#pragma once

#include <stdint.h>

enum kl_list_offsets_query {
    KL_OFFSET_LATEST = -1,
    KL_OFFSET_EARLIEST = -2,
    KL_OFFSET_MAX_TIMESTAMP = -3,
    KL_OFFSET_EARLIEST_LOCAL = -4,
    KL_OFFSET_LATEST_TIERED = -5,
    KL_OFFSET_EARLIEST_PENDING_UPLOAD = -6,
};

/* The first version of ListOffsets that has the query. */
static inline int16_t kl_list_offsets_first_version(enum kl_list_offsets_query query)
{
    static const int16_t versions[] = {
        [-KL_OFFSET_LATEST] = 1,        [-KL_OFFSET_EARLIEST] = 1,
        [-KL_OFFSET_MAX_TIMESTAMP] = 7, [-KL_OFFSET_EARLIEST_LOCAL] = 8,
        [-KL_OFFSET_LATEST_TIERED] = 9, [-KL_OFFSET_EARLIEST_PENDING_UPLOAD] = 11,
    };
    return versions[-query];
}
