/* The process's metrics. An area declares each one at file scope, which also registers it:
 *
 *     KL_METRIC(bytes_in, "klamm_topic_bytes_in_total", KL_COUNTER, .labels = { "topic" },
 *               .max_series = 10000, .help = "Bytes appended by producers.");
 *
 * Each thread records into memory of its own, and a scrape adds the threads up, so recording
 * takes no lock and shares no cache line.
 * Threads: any. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"

#define KL_MAX_LABELS 4

enum kl_metric_kind {
    KL_COUNTER,
    KL_GAUGE,
    KL_HISTOGRAM,
};

/* The upper bounds of a histogram's buckets, ascending, in the unit that is recorded. */
struct kl_buckets {
    const int64_t *bounds;
    size_t count;
};

/* From 50 microseconds to 30 seconds, recorded in nanoseconds. */
extern const struct kl_buckets kl_latency_buckets;

/* Values of per_unit for a metric that is exposed in seconds. */
#define KL_FROM_MS 1000
#define KL_FROM_NS 1000000000

struct kl_metric {
    const char *name; /* In base units; a counter's ends in "_total". */
    enum kl_metric_kind kind;
    const char *help;
    const char *labels[KL_MAX_LABELS];
    /* With labels, the most series that may exist; 1000 unless given. Further ones share a
     * single series whose labels all read "(other)". */
    size_t max_series;
    /* For one label with a fixed set of values: those values, ending with NULL. */
    const char *const *label_values;
    int64_t per_unit; /* Recorded values are divided by this when exposed; 1 unless given. */
    const struct kl_buckets *buckets;
    bool is_collected; /* Its samples come only from kl_scrape_emit. */

    struct kl_family *family; /* Private. */
};

void kl_metric_register(struct kl_metric *metric);

#define KL_METRIC(variable, metric_name, metric_kind, ...)             \
    static struct kl_metric variable;                                  \
    __attribute__((constructor)) static void register_##variable(void) \
    {                                                                  \
        kl_metric_register(&(variable));                               \
    }                                                                  \
    static struct kl_metric variable = { .name = (metric_name), .kind = (metric_kind), __VA_ARGS__ }

/* A metric with a value for each of its labels. */
struct kl_series;

/* The only series of a metric without labels, and the one for label_values[index]. These always
 * exist, and finding them takes no lock. */
struct kl_series *kl_metric_series(const struct kl_metric *metric);
struct kl_series *kl_metric_series_at(const struct kl_metric *metric, size_t index);

/* Finds or makes the series with these label values, which may be any bytes, and gives the caller
 * a reference. It takes a lock, so keep the series beside whatever it counts. */
struct kl_series *kl_series_acquire(const struct kl_metric *metric, const struct kl_str *values);

/* KL_SERIES(&bytes_in, topic_name), with a struct kl_str for each label. */
#define KL_SERIES(metric, ...) \
    kl_series_acquire((metric), (const struct kl_str[KL_MAX_LABELS]){ __VA_ARGS__ })

/* The series disappears with its last reference. Harmless on NULL. */
void kl_series_release(struct kl_series *series);

/* For counters and gauges; only a gauge may go down. */
void kl_series_add(struct kl_series *series, int64_t amount);

/* For a gauge that has one writer at a time, and is never added to. */
void kl_series_set(struct kl_series *series, int64_t value);

/* For histograms. */
void kl_series_observe(struct kl_series *series, int64_t value);

/* The value as recorded, or how many observations a histogram has. Takes a lock. */
int64_t kl_series_read(const struct kl_series *series);

static inline void kl_metric_add(const struct kl_metric *metric, int64_t amount)
{
    kl_series_add(kl_metric_series(metric), amount);
}

/* Values that are cheaper to compute when asked for than to keep current. */
struct kl_collector;
struct kl_scrape;

/* collect runs during each scrape, on the scraping thread, which is neither a loop nor a worker.
 * It may take locks, and may use kl_loop_call_and_wait. Retains arg. */
struct kl_collector *kl_collector_new(void (*collect)(void *arg, struct kl_scrape *scrape),
                                      void *arg);

/* Waits if this collector is running, so a loop that it calls on may free it only once scraping
 * has stopped. Harmless on NULL. */
void kl_collector_free(struct kl_collector *collector);

/* Adds a sample, in the recorded unit, to a counter or gauge that is_collected. Samples with the
 * same label values are summed, and max_series applies. Threads: one at a time, within collect. */
void kl_scrape_emit(struct kl_scrape *scrape, const struct kl_metric *metric, int64_t value,
                    const struct kl_str *values);

/* KL_EMIT(scrape, &log_size, bytes, topic_name); without labels, call kl_scrape_emit with NULL. */
#define KL_EMIT(scrape, metric, value, ...) \
    kl_scrape_emit((scrape), (metric), (value), (const struct kl_str[KL_MAX_LABELS]){ __VA_ARGS__ })

/* Runs the collectors and appends every metric in Prometheus's text format.
 * Threads: any that is neither a loop's nor a worker. */
void kl_metrics_scrape(struct kl_buf *out);

/* Appends the reference page, in Markdown. */
void kl_metrics_document(struct kl_buf *out);
