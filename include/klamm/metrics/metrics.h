/* Declares, records and exposes the process's Prometheus metrics. Declaring a metric at file
 * scope also registers it:
 *
 *     KL_METRIC(bytes_in, "klamm_topic_bytes_in_total", KL_COUNTER, .labels = { "topic" },
 *               .max_series = 10000, .help = "Bytes appended by producers.");
 *
 * Each thread records into its own counters, and a scrape sums them, so recording takes no lock
 * and shares no cache line.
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
    const char *name; /* Names a base unit, such as seconds. A counter's name ends in "_total". */
    enum kl_metric_kind kind;
    const char *help;
    const char *labels[KL_MAX_LABELS];
    /* For a metric with labels, the maximum number of series; 1000 by default. Further label
     * values share one series whose labels are all "(other)". SIZE_MAX if something else bounds
     * them. */
    size_t max_series;
    /* If the metric has one label with a fixed set of values: those values, terminated by NULL. */
    const char *const *label_values;
    int64_t per_unit; /* Recorded values are divided by this when exposed; 1 by default. */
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

/* A series is a metric together with one value for each of its labels. */
struct kl_series;

/* These return the only series of a metric without labels, and the series for
 * label_values[index]. Such series always exist, and the look-up takes no lock. */
struct kl_series *kl_metric_series(const struct kl_metric *metric);
struct kl_series *kl_metric_series_at(const struct kl_metric *metric, size_t index);

/* Finds or creates the series with these label values, which may be any bytes, and returns a new
 * reference. It takes a lock, so store the result in the object that is being measured. */
struct kl_series *kl_series_acquire(const struct kl_metric *metric, const struct kl_str *values);

/* KL_SERIES(&bytes_in, topic_name), with a struct kl_str for each label. */
#define KL_SERIES(metric, ...) \
    kl_series_acquire((metric), (const struct kl_str[KL_MAX_LABELS]){ __VA_ARGS__ })

/* Releases a reference. A series is removed when its last reference is released. Accepts NULL. */
void kl_series_release(struct kl_series *series);

/* Removes a series at once, because what it measures is gone. Its references stay valid and must
 * still be released, and its labels get a new series when they are next acquired. Does nothing to
 * the "(other)" series, or to one that is already removed. */
void kl_series_remove(struct kl_series *series);

/* Adds to a counter or a gauge. Only a gauge may decrease. */
void kl_series_add(struct kl_series *series, int64_t amount);

/* Sets a gauge. The gauge must have one writer at a time, and must not be used with
 * kl_series_add. */
void kl_series_set(struct kl_series *series, int64_t value);

/* Records one observation in a histogram. */
void kl_series_observe(struct kl_series *series, int64_t value);

/* Returns the value in the recorded unit or, for a histogram, the number of observations. Takes
 * a lock. */
int64_t kl_series_read(const struct kl_series *series);

/* Writes the number of a histogram's observations in each of its buckets, and then the number
 * above the last bound. Takes a lock. */
void kl_series_read_buckets(const struct kl_series *series, int64_t *counts);

/* Whether this is the series that the label values beyond max_series share. Takes a lock. */
bool kl_series_is_other(const struct kl_series *series);

static inline void kl_metric_add(const struct kl_metric *metric, int64_t amount)
{
    kl_series_add(kl_metric_series(metric), amount);
}

/* A collector computes values during a scrape, when that is cheaper than keeping them up to
 * date. */
struct kl_collector;
struct kl_scrape;

/* collect runs during each scrape, on the scraping thread, which is neither a loop nor a worker.
 * It may take locks, and may use kl_loop_call_and_wait. Retains arg. */
struct kl_collector *kl_collector_new(void (*collect)(void *arg, struct kl_scrape *scrape),
                                      void *arg);

/* Frees the collector, after waiting for it if it is running. If collect waits for a loop, that
 * loop may call this only after scraping has stopped, or the two would deadlock. Accepts NULL. */
void kl_collector_free(struct kl_collector *collector);

/* Adds a sample, in the recorded unit, to a counter or gauge that is_collected. Samples with the
 * same label values are summed, and max_series applies. Threads: one at a time, within collect. */
void kl_scrape_emit(struct kl_scrape *scrape, const struct kl_metric *metric, int64_t value,
                    const struct kl_str *values);

/* Like kl_scrape_emit, for a value that need not be a whole number. Use only one of the two for a
 * metric. per_unit does not apply. */
void kl_scrape_emit_real(struct kl_scrape *scrape, const struct kl_metric *metric, double value,
                         const struct kl_str *values);

/* KL_EMIT(scrape, &log_size, bytes, topic_name); without labels, call kl_scrape_emit with NULL. */
#define KL_EMIT(scrape, metric, value, ...) \
    kl_scrape_emit((scrape), (metric), (value), (const struct kl_str[KL_MAX_LABELS]){ __VA_ARGS__ })

/* Runs the collectors and appends every metric in Prometheus's text format.
 * Threads: any that is neither a loop's nor a worker. */
void kl_metrics_scrape(struct kl_buf *out);

/* Appends the reference page that lists all metrics, in Markdown. */
void kl_metrics_document(struct kl_buf *out);
