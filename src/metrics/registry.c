/* Registers metrics, creates and releases their series, and records values. */
#include "registry.h"

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "klamm/base/utf8.h"

#define DEFAULT_MAX_SERIES 1000
#define MAX_LABEL_BYTES 256

#define US INT64_C(1000)
#define MS (1000 * US)

static const int64_t latency_bounds_ns[] = {
    50 * US, 100 * US, 250 * US, 500 * US, 1 * MS,    2500 * US, 5 * MS,     10 * MS,    25 * MS,
    50 * MS, 100 * MS, 250 * MS, 500 * MS, 1000 * MS, 2500 * MS, 10000 * MS, 30000 * MS,
};

const struct kl_buckets kl_latency_buckets = { latency_bounds_ns, KL_COUNT_OF(latency_bounds_ns) };

static struct kl_family *first_family;

struct kl_family *kl_first_family(void)
{
    return first_family;
}

const char *kl_metric_kind_name(enum kl_metric_kind kind)
{
    static const char *const names[] = {
        [KL_COUNTER] = "counter",
        [KL_GAUGE] = "gauge",
        [KL_HISTOGRAM] = "histogram",
    };
    return names[kind];
}

size_t kl_metric_max_series(const struct kl_metric *metric)
{
    return metric->max_series > 0 ? metric->max_series : DEFAULT_MAX_SERIES;
}

/* Appends a label value, truncated and escaped. Invalid UTF-8 and control characters other than
 * newline become U+FFFD, because one invalid byte would make Prometheus reject the whole scrape. */
static void append_label_value(struct kl_buf *out, struct kl_str value)
{
    for (size_t at = 0, size; at < value.size && at < MAX_LABEL_BYTES; at += KL_MAX(size, 1)) {
        const char first = value.data[at];
        size = kl_utf8_char_size((struct kl_str){ value.data + at, value.size - at });
        if (first == '\n') {
            kl_buf_append_str(out, KL_STR("\\n"));
        } else if (size == 0 || (uint8_t)first < ' ' || first == '\x7f') {
            kl_buf_append_str(out, KL_STR("\xef\xbf\xbd"));
        } else {
            kl_buf_append(out, "\\", first == '"' || first == '\\');
            kl_buf_append(out, value.data + at, size);
        }
    }
}

void kl_metric_format_labels(const struct kl_metric *metric, const struct kl_str *values,
                             struct kl_buf *out)
{
    for (size_t i = 0; i < KL_MAX_LABELS && metric->labels[i]; i++) {
        kl_buf_printf(out, "%s%s=\"", i > 0 ? "," : "", metric->labels[i]);
        append_label_value(out, values ? values[i] : KL_STR("(other)"));
        kl_buf_append_str(out, KL_STR("\""));
    }
}

static size_t counter_count(const struct kl_metric *metric)
{
    return metric->kind == KL_HISTOGRAM ? metric->buckets->count + 2 : 1;
}

static struct kl_series *add_series(struct kl_family *family, struct kl_str labels,
                                    size_t first_counter)
{
    struct kl_series *series = KL_NEW(struct kl_series);
    series->family = family;
    series->first_counter = first_counter;
    series->labels = kl_str_dup(labels);
    kl_list_push_back(&family->series, &series->link);
    kl_map_put(&family->by_labels, kl_str_bytes(series->labels), series);
    return series;
}

static struct kl_series *other_series(struct kl_family *family)
{
    if (!family->other) {
        struct kl_buf labels = { 0 };
        kl_metric_format_labels(family->metric, NULL, &labels);
        /* The series may exist already, if a client used "(other)" as a name. */
        family->other = kl_map_get(&family->by_labels, kl_buf_bytes(&labels));
        if (!family->other) {
            family->other = add_series(family, kl_buf_str(&labels), family->other_counter);
        }
        family->other->is_permanent = true;
        kl_buf_fini(&labels);
    }
    return family->other;
}

struct kl_series *kl_series_acquire(const struct kl_metric *metric, const struct kl_str *values)
{
    KL_ASSERT(!metric->is_collected);
    struct kl_family *family = metric->family;
    struct kl_buf labels = { 0 };
    kl_metric_format_labels(metric, values, &labels);

    pthread_mutex_lock(&family->mutex);
    struct kl_series *series = kl_map_get(&family->by_labels, kl_buf_bytes(&labels));
    if (!series) {
        const size_t count = family->by_labels.count - (family->other != NULL);
        const size_t counter = count < kl_metric_max_series(metric)
                                   ? kl_counters_reserve(counter_count(metric))
                                   : SIZE_MAX;
        series = counter == SIZE_MAX ? other_series(family)
                                     : add_series(family, kl_buf_str(&labels), counter);
    }
    series->references++;
    pthread_mutex_unlock(&family->mutex);
    kl_buf_fini(&labels);
    return series;
}

/* The caller holds the family's mutex. */
static void remove_series(struct kl_series *series)
{
    if (!series->is_permanent && !series->is_removed) {
        series->is_removed = true;
        kl_map_remove(&series->family->by_labels, kl_str_bytes(series->labels));
    }
}

void kl_series_remove(struct kl_series *series)
{
    pthread_mutex_lock(&series->family->mutex);
    remove_series(series);
    pthread_mutex_unlock(&series->family->mutex);
}

void kl_series_release(struct kl_series *series)
{
    if (!series) {
        return;
    }
    struct kl_family *family = series->family;
    pthread_mutex_lock(&family->mutex);
    const bool is_gone = !series->is_permanent && --series->references == 0;
    if (is_gone) {
        remove_series(series);
        kl_list_remove(&series->link);
    }
    pthread_mutex_unlock(&family->mutex);
    if (is_gone) {
        kl_counters_release(series->first_counter, counter_count(family->metric));
        kl_str_free(series->labels);
        free(series);
    }
}

static void add_fixed_series(struct kl_family *family)
{
    const struct kl_metric *metric = family->metric;
    family->fixed_count = metric->labels[0] ? 0 : 1;
    while (metric->label_values && metric->label_values[family->fixed_count]) {
        family->fixed_count++;
    }
    family->fixed = KL_NEW_ARRAY(struct kl_series *, family->fixed_count + 1);
    for (size_t i = 0; i < family->fixed_count; i++) {
        family->fixed[i] =
            KL_SERIES(metric, kl_str_from(metric->label_values ? metric->label_values[i] : NULL));
        family->fixed[i]->is_permanent = true;
    }
}

void kl_metric_register(struct kl_metric *metric)
{
    KL_ASSERT(metric->help && (metric->kind == KL_HISTOGRAM) == (metric->buckets != NULL));
    KL_ASSERT(!metric->label_values || (metric->labels[0] && !metric->labels[1]));
    KL_ASSERT((metric->kind == KL_COUNTER) ==
              kl_str_ends_with(kl_str_from(metric->name), KL_STR("_total")));

    struct kl_family *family = KL_NEW(struct kl_family);
    family->metric = metric;
    pthread_mutex_init(&family->mutex, NULL);
    kl_list_init(&family->series);
    metric->family = family;

    struct kl_family **place = &first_family;
    while (*place && strcmp((*place)->metric->name, metric->name) < 0) {
        place = &(*place)->next;
    }
    KL_ASSERT(!*place || strcmp((*place)->metric->name, metric->name) != 0);
    family->next = *place;
    *place = family;

    if (!metric->is_collected) {
        family->other_counter = kl_counters_reserve(counter_count(metric));
        add_fixed_series(family);
    }
}

struct kl_series *kl_metric_series(const struct kl_metric *metric)
{
    return kl_metric_series_at(metric, 0);
}

struct kl_series *kl_metric_series_at(const struct kl_metric *metric, size_t index)
{
    KL_ASSERT(index < metric->family->fixed_count);
    return metric->family->fixed[index];
}

void kl_series_add(struct kl_series *series, int64_t amount)
{
    KL_DEBUG_ASSERT(series->family->metric->kind != KL_HISTOGRAM);
    kl_counters_add(kl_counters_local(series->first_counter), amount);
}

void kl_series_set(struct kl_series *series, int64_t value)
{
    KL_DEBUG_ASSERT(series->family->metric->kind == KL_GAUGE);
    atomic_store_explicit(&series->set_value, value, memory_order_relaxed);
}

void kl_series_observe(struct kl_series *series, int64_t value)
{
    const struct kl_buckets *buckets = series->family->metric->buckets;
    size_t bucket = 0;
    while (bucket < buckets->count && value > buckets->bounds[bucket]) {
        bucket++;
    }
    _Atomic int64_t *counters = kl_counters_local(series->first_counter);
    kl_counters_add(&counters[bucket], 1);
    kl_counters_add(&counters[buckets->count + 1], value);
}

int64_t kl_series_read(const struct kl_series *series)
{
    const struct kl_metric *metric = series->family->metric;
    const size_t count = metric->kind == KL_HISTOGRAM ? metric->buckets->count + 1 : 1;
    int64_t sums[KL_MAX_SERIES_COUNTERS];
    kl_counters_sum(series->first_counter, count, sums);
    int64_t total = atomic_load_explicit(&series->set_value, memory_order_relaxed);
    for (size_t i = 0; i < count; i++) {
        total += sums[i];
    }
    return total;
}

void kl_series_read_buckets(const struct kl_series *series, int64_t *counts)
{
    kl_counters_sum(series->first_counter, series->family->metric->buckets->count + 1, counts);
}

bool kl_series_is_other(const struct kl_series *series)
{
    pthread_mutex_lock(&series->family->mutex);
    const bool is_other = series == series->family->other;
    pthread_mutex_unlock(&series->family->mutex);
    return is_other;
}
