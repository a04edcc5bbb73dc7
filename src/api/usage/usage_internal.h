/* The state behind struct kl_usage, which the meters write and the reports read.
 * Threads: as each member says. */
#pragma once

#include <pthread.h>

#include "klamm/api/usage.h"
#include "klamm/base/loop.h"
#include "klamm/base/uuid.h"
#include "klamm/metrics/metrics.h"
#include "usage/totals.h"

struct kl_usage {
    struct kl_uuid run_id;
    struct kl_collector *collector;

    /* By kl_loop_index. Each belongs to its loop, and exists while the loop has a meter. */
    struct kl_loop_meters *loops[KL_MAX_LOOPS];

    pthread_mutex_t mutex;
    struct kl_usage_totals totals;
};
