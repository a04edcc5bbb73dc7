/* Runs the collectors, and writes all metrics in Prometheus's text format. */

#include <inttypes.h>
#include <math.h>

#include "klamm/base/arena.h"
#include "klamm/base/assert.h"
#include "registry.h"

struct kl_collector {
    void (*collect)(void *arg, struct kl_scrape *scrape);
    void *arg;
    struct kl_list link;
    unsigned running_count;
};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t finished;
    struct kl_list list;
} collectors = {
    .mutex = PTHREAD_MUTEX_INITIALIZER,
    .finished = PTHREAD_COND_INITIALIZER,
    .list = { &collectors.list, &collectors.list },
};

struct sample {
    struct kl_str labels;
    int64_t value;
    bool is_real; /* The value is real_value. */
    double real_value;
    struct kl_list link;
};

/* The samples that the collectors emitted for one metric. */
struct samples {
    struct kl_map by_labels;
    struct kl_list list;
};

struct kl_scrape {
    struct kl_arena arena;
    struct kl_map by_name;
    struct kl_buf labels;
};

struct kl_collector *kl_collector_new(void (*collect)(void *arg, struct kl_scrape *scrape),
                                      void *arg)
{
    struct kl_collector *collector = KL_NEW(struct kl_collector);
    collector->collect = collect;
    collector->arg = arg;
    pthread_mutex_lock(&collectors.mutex);
    kl_list_push_back(&collectors.list, &collector->link);
    pthread_mutex_unlock(&collectors.mutex);
    return collector;
}

void kl_collector_free(struct kl_collector *collector)
{
    if (!collector) {
        return;
    }
    pthread_mutex_lock(&collectors.mutex);
    while (collector->running_count > 0) {
        pthread_cond_wait(&collectors.finished, &collectors.mutex);
    }
    kl_list_remove(&collector->link);
    pthread_mutex_unlock(&collectors.mutex);
    free(collector);
}

static void run_collectors(struct kl_scrape *scrape)
{
    pthread_mutex_lock(&collectors.mutex);
    for (struct kl_list *link = collectors.list.next; link != &collectors.list; link = link->next) {
        struct kl_collector *collector = KL_CONTAINER_OF(link, struct kl_collector, link);
        collector->running_count++;
        pthread_mutex_unlock(&collectors.mutex);
        collector->collect(collector->arg, scrape);
        pthread_mutex_lock(&collectors.mutex);
        collector->running_count--;
        pthread_cond_broadcast(&collectors.finished);
    }
    pthread_mutex_unlock(&collectors.mutex);
}

static struct samples *samples_of(struct kl_scrape *scrape, const struct kl_metric *metric)
{
    const struct kl_bytes name = kl_str_bytes(kl_str_from(metric->name));
    struct samples *samples = kl_map_get(&scrape->by_name, name);
    if (!samples) {
        samples = KL_ARENA_NEW(&scrape->arena, struct samples);
        kl_list_init(&samples->list);
        kl_map_put(&scrape->by_name, name, samples);
    }
    return samples;
}

/* Finds the sample with these label values, or returns NULL. Leaves the formatted labels in
 * scrape->labels. */
static struct sample *find_sample(struct kl_scrape *scrape, const struct kl_metric *metric,
                                  const struct samples *samples, const struct kl_str *values)
{
    scrape->labels.size = 0;
    kl_metric_format_labels(metric, values, &scrape->labels);
    return kl_map_get(&samples->by_labels, kl_buf_bytes(&scrape->labels));
}

static struct sample *find_or_add_sample(struct kl_scrape *scrape, const struct kl_metric *metric,
                                         const struct kl_str *values)
{
    KL_ASSERT(metric->is_collected && metric->kind != KL_HISTOGRAM);
    struct samples *samples = samples_of(scrape, metric);
    struct sample *sample = find_sample(scrape, metric, samples, values);
    if (!sample && samples->by_labels.count >= kl_metric_max_series(metric)) {
        sample = find_sample(scrape, metric, samples, NULL);
    }
    if (!sample) {
        sample = KL_ARENA_NEW(&scrape->arena, struct sample);
        sample->labels = kl_arena_str(&scrape->arena, kl_buf_str(&scrape->labels));
        kl_map_put(&samples->by_labels, kl_str_bytes(sample->labels), sample);
        kl_list_push_back(&samples->list, &sample->link);
    }
    return sample;
}

void kl_scrape_emit(struct kl_scrape *scrape, const struct kl_metric *metric, int64_t value,
                    const struct kl_str *values)
{
    struct sample *sample = find_or_add_sample(scrape, metric, values);
    sample->value = (int64_t)((uint64_t)sample->value + (uint64_t)value);
}

void kl_scrape_emit_real(struct kl_scrape *scrape, const struct kl_metric *metric, double value,
                         const struct kl_str *values)
{
    struct sample *sample = find_or_add_sample(scrape, metric, values);
    sample->is_real = true;
    sample->real_value += value;
}

static void append_number(struct kl_buf *out, int64_t value, int64_t per_unit)
{
    if (per_unit > 1) {
        kl_buf_printf(out, "%.15g", (double)value / (double)per_unit);
    } else {
        kl_buf_printf(out, "%" PRId64, value);
    }
}

static void append_sample(struct kl_buf *out, const struct kl_metric *metric, const char *suffix,
                          struct kl_str labels, int64_t value, int64_t per_unit)
{
    kl_buf_printf(out, "%s%s%s%.*s%s ", metric->name, suffix, labels.size > 0 ? "{" : "",
                  KL_STR_ARG(labels), labels.size > 0 ? "}" : "");
    append_number(out, value, per_unit);
    kl_buf_printf(out, "\n");
}

static void append_histogram(struct kl_buf *out, const struct kl_series *series)
{
    const struct kl_metric *metric = series->family->metric;
    const size_t bound_count = metric->buckets->count;
    int64_t sums[KL_MAX_SERIES_COUNTERS];
    kl_counters_sum(series->first_counter, bound_count + 2, sums);

    int64_t count = 0;
    for (size_t i = 0; i <= bound_count; i++) {
        count += sums[i];
        kl_buf_printf(out, "%s_bucket{%.*s%sle=\"", metric->name, KL_STR_ARG(series->labels),
                      series->labels.size > 0 ? "," : "");
        if (i < bound_count) {
            append_number(out, metric->buckets->bounds[i], metric->per_unit);
        } else {
            kl_buf_printf(out, "+Inf");
        }
        kl_buf_printf(out, "\"} %" PRId64 "\n", count);
    }
    append_sample(out, metric, "_sum", series->labels, sums[bound_count + 1], metric->per_unit);
    append_sample(out, metric, "_count", series->labels, count, 1);
}

/* Returns the series after previous with a new reference, and releases previous. The mutex is
 * held only for this step, because a loop may be waiting for it. The reference keeps the current
 * series in the list between steps. */
static struct kl_series *next_series(struct kl_family *family, struct kl_series *previous)
{
    pthread_mutex_lock(&family->mutex);
    struct kl_list *link = previous ? previous->link.next : family->series.next;
    while (link != &family->series && KL_CONTAINER_OF(link, struct kl_series, link)->is_removed) {
        link = link->next;
    }
    struct kl_series *series = NULL;
    if (link != &family->series) {
        series = KL_CONTAINER_OF(link, struct kl_series, link);
        series->references++;
    }
    pthread_mutex_unlock(&family->mutex);
    kl_series_release(previous);
    return series;
}

static void append_recorded(struct kl_buf *out, struct kl_family *family)
{
    const struct kl_metric *metric = family->metric;
    for (struct kl_series *series = NULL; (series = next_series(family, series)) != NULL;) {
        if (metric->kind == KL_HISTOGRAM) {
            append_histogram(out, series);
        } else {
            append_sample(out, metric, "", series->labels, kl_series_read(series),
                          metric->per_unit);
        }
    }
}

static void append_real_sample(struct kl_buf *out, const struct kl_metric *metric,
                               const struct sample *sample)
{
    /* printf writes "-nan" for some values, which Prometheus does not read. */
    kl_buf_printf(out, "%s{%.*s} %.17g\n", metric->name, KL_STR_ARG(sample->labels),
                  isnan(sample->real_value) ? NAN : sample->real_value);
}

static void append_collected(struct kl_buf *out, const struct kl_metric *metric,
                             struct kl_scrape *scrape)
{
    struct samples *samples = samples_of(scrape, metric);
    KL_LIST_EACH(link, &samples->list) {
        const struct sample *sample = KL_CONTAINER_OF(link, struct sample, link);
        if (sample->is_real) {
            append_real_sample(out, metric, sample);
        } else {
            append_sample(out, metric, "", sample->labels, sample->value, metric->per_unit);
        }
    }
    kl_map_fini(&samples->by_labels);
}

void kl_metrics_scrape(struct kl_buf *out)
{
    struct kl_scrape scrape = { 0 };
    kl_process_collect(&scrape);
    run_collectors(&scrape);

    for (struct kl_family *family = kl_first_family(); family; family = family->next) {
        const struct kl_metric *metric = family->metric;
        kl_buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                      kl_metric_kind_name(metric->kind));
        if (metric->is_collected) {
            append_collected(out, metric, &scrape);
        } else {
            append_recorded(out, family);
        }
    }
    kl_buf_fini(&scrape.labels);
    kl_map_fini(&scrape.by_name);
    kl_arena_fini(&scrape.arena);
}
