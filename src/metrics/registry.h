/* The registry's data structures: one family per metric, which holds the metric's series.
 * Threads: any. The list of families is complete before main starts. */
#pragma once

#include <pthread.h>

#include "klamm/base/list.h"
#include "klamm/base/map.h"
#include "klamm/metrics/metrics.h"
#include "thread_counters.h"

struct kl_series {
    struct kl_family *family;
    /* A histogram has one counter per bucket, one for +Inf, and one for the sum. */
    size_t first_counter;
    struct kl_str labels; /* As exposed: a="1",b="2". */
    struct kl_list link;
    size_t references;
    bool is_permanent;
    bool is_removed; /* It is not in by_labels, and scrapes skip it. */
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
    /* The counters for the "(other)" series, reserved in advance so that creating it cannot
     * fail. */
    size_t other_counter;
};

struct kl_family *kl_first_family(void);

const char *kl_metric_kind_name(enum kl_metric_kind kind);
size_t kl_metric_max_series(const struct kl_metric *metric);

/* Appends the labels in Prometheus's text format. If values is NULL, every label is "(other)". */
void kl_metric_format_labels(const struct kl_metric *metric, const struct kl_str *values,
                             struct kl_buf *out);

/* Adds the standard process_* samples. */
void kl_process_collect(struct kl_scrape *scrape);
