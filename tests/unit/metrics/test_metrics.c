/* Tests recording metrics and their output in Prometheus's text format. */
#include <pthread.h>

#include "klamm/metrics/metrics.h"
#include "unit.h"

KL_METRIC(events, "test_events_total", KL_COUNTER, .help = "Events.");
KL_METRIC(level, "test_level", KL_GAUGE, .help = "A level.");
KL_METRIC(closes, "test_closes_total", KL_COUNTER, .labels = { "reason" },
          .label_values = (const char *const[]){ "peer", "idle", NULL }, .help = "Closes.");
KL_METRIC(bytes, "test_bytes_total", KL_COUNTER, .labels = { "topic", "way" }, .max_series = 2,
          .help = "Bytes.");
KL_METRIC(delay, "test_delay_seconds", KL_HISTOGRAM, .labels = { "api" },
          .buckets = &kl_latency_buckets, .per_unit = KL_FROM_NS, .help = "Delays.");
KL_METRIC(sizes, "test_size_bytes", KL_GAUGE, .labels = { "topic" }, .max_series = 2,
          .is_collected = true, .help = "Sizes.");

static bool is_scraped(const char *part)
{
    struct kl_buf text = { 0 };
    kl_metrics_scrape(&text);
    const bool is_found = memmem(text.data, text.size, part, strlen(part)) != NULL;
    kl_buf_fini(&text);
    return is_found;
}

#define ADDS_PER_THREAD 20000

static void *count_events(void *arg)
{
    (void)arg;
    for (int i = 0; i < ADDS_PER_THREAD; i++) {
        kl_metric_add(&events, 1);
        if (i % 100 == 0) {
            struct kl_series *series = KL_SERIES(&bytes, KL_STR("a"), KL_STR("in"));
            kl_series_add(series, 1);
            kl_series_release(series);
        }
    }
    return NULL;
}

START_TEST(no_count_is_lost_as_threads_come_and_go)
{
    for (int round = 0; round < 2; round++) {
        pthread_t threads[4];
        for (size_t i = 0; i < KL_COUNT_OF(threads); i++) {
            ck_assert_int_eq(pthread_create(&threads[i], NULL, count_events, NULL), 0);
        }
        ck_assert(is_scraped("# TYPE test_events_total counter\n"));
        for (size_t i = 0; i < KL_COUNT_OF(threads); i++) {
            pthread_join(threads[i], NULL);
        }
    }
    ck_assert(is_scraped("\ntest_events_total 160000\n"));
}
END_TEST

START_TEST(fixed_series_exist_from_the_start)
{
    kl_series_add(kl_metric_series_at(&closes, 1), 3);
    kl_series_set(kl_metric_series(&level), -4);
    ck_assert(
        is_scraped("test_closes_total{reason=\"peer\"} 0\ntest_closes_total{reason=\"idle\"} 3\n"));
    ck_assert(is_scraped("\ntest_level -4\n"));
}
END_TEST

START_TEST(a_series_goes_with_its_last_reference_and_its_successor_starts_at_zero)
{
    struct kl_series *first = KL_SERIES(&bytes, KL_STR("a"), KL_STR("in"));
    struct kl_series *second = KL_SERIES(&bytes, KL_STR("a"), KL_STR("in"));
    kl_series_add(first, 5);
    kl_series_release(first);
    ck_assert(is_scraped("test_bytes_total{topic=\"a\",way=\"in\"} 5\n"));
    kl_series_release(second);
    ck_assert(!is_scraped("test_bytes_total{"));
    ck_assert_int_eq(kl_series_read(KL_SERIES(&bytes, KL_STR("b"), KL_STR("in"))), 0);
}
END_TEST

START_TEST(series_beyond_the_bound_share_one)
{
    for (int i = 0; i < 5; i++) {
        kl_series_add(KL_SERIES(&bytes, { &"abcde"[i], 1 }, KL_STR("in")), 1);
    }
    ck_assert(is_scraped("test_bytes_total{topic=\"b\",way=\"in\"} 1\n"
                         "test_bytes_total{topic=\"(other)\",way=\"(other)\"} 3\n#"));
}
END_TEST

START_TEST(any_bytes_make_a_valid_label)
{
    KL_SERIES(&bytes, KL_STR("q\"\\\n\r\xff\xc3\xa9\xc3"), KL_STR_NULL);
    ck_assert(is_scraped(
        "{topic=\"q\\\"\\\\\\n\xef\xbf\xbd\xef\xbf\xbd\xc3\xa9\xef\xbf\xbd\",way=\"\"} 0\n"));
}
END_TEST

START_TEST(a_histogram_is_cumulative_and_in_seconds)
{
    struct kl_series *series = KL_SERIES(&delay, KL_STR("Fetch"));
    kl_series_observe(series, 50000);
    kl_series_observe(series, 50001);
    kl_series_observe(series, INT64_C(31) * KL_FROM_NS);
    ck_assert(is_scraped("test_delay_seconds_bucket{api=\"Fetch\",le=\"5e-05\"} 1\n"
                         "test_delay_seconds_bucket{api=\"Fetch\",le=\"0.0001\"} 2\n"));
    ck_assert(is_scraped("le=\"30\"} 2\ntest_delay_seconds_bucket{api=\"Fetch\",le=\"+Inf\"} 3\n"
                         "test_delay_seconds_sum{api=\"Fetch\"} 31.000100001\n"
                         "test_delay_seconds_count{api=\"Fetch\"} 3\n"));
}
END_TEST

static void collect_sizes(void *arg, struct kl_scrape *scrape)
{
    for (const char *topic = arg; *topic; topic++) {
        KL_EMIT(scrape, &sizes, 10, { topic, 1 });
    }
}

START_TEST(collected_samples_are_summed_and_bounded)
{
    char topics[] = "abacd";
    struct kl_collector *collector = kl_collector_new(collect_sizes, topics);
    ck_assert(is_scraped("test_size_bytes{topic=\"a\"} 20\ntest_size_bytes{topic=\"b\"} 10\n"
                         "test_size_bytes{topic=\"(other)\"} 20\n"));
    kl_collector_free(collector);
    ck_assert(!is_scraped("test_size_bytes{"));
}
END_TEST

UNIT_CASE(metrics, tc)
{
    tcase_add_test(tc, no_count_is_lost_as_threads_come_and_go);
    tcase_add_test(tc, fixed_series_exist_from_the_start);
    tcase_add_test(tc, a_series_goes_with_its_last_reference_and_its_successor_starts_at_zero);
    tcase_add_test(tc, series_beyond_the_bound_share_one);
    tcase_add_test(tc, any_bytes_make_a_valid_label);
    tcase_add_test(tc, a_histogram_is_cumulative_and_in_seconds);
    tcase_add_test(tc, collected_samples_are_summed_and_bounded);
}
