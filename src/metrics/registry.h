/* The inside of the registry: a family for each metric, holding its series.
 * Threads: any. The list of families is complete before main starts. */
#pragma once

#include <pthread.h>

#include "klamm/base/list.h"
#include "klamm/base/map.h"
#include "klamm/metrics/metrics.h"
#include "thread_counters.h"

struct kl_series {
    struct kl_family *family;
    size_t first_counter; /* A histogram has a cell for each bucket, one for +Inf, then the sum. */
    struct kl_str labels; /* As exposed: a="1",b="2". */
    struct kl_list link;
    size_t references;
    bool is_permanent;
    _Atomic int64_t set_value;
};

struct kl_family {
    const struct kl_metric *metric;
    struct kl_family *next; /* In order of name. */
    struct kl_series **fixed;
    size_t fixed_count;

    pthread_mutex_t mutex;
    struct kl_map by_labels;
    struct kl_list series; /* Oldest first. */
    struct kl_series *other;
    size_t other_counter; /* Reserved in advance, so that there is always room for other. */
};

struct kl_family *kl_first_family(void);

const char *kl_metric_kind_name(enum kl_metric_kind kind);
size_t kl_metric_max_series(const struct kl_metric *metric);

/* Appends the labels as exposed. NULL values stands for the series beyond the bound. */
void kl_metric_format_labels(const struct kl_metric *metric, const struct kl_str *values,
                             struct kl_buf *out);

/* Adds the standard process_* samples. */
void kl_process_collect(struct kl_scrape *scrape);
