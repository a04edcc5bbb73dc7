/* The caches' limits, shared loads and read-ahead, as their metrics show them. */
#include <pthread.h>
#include <unistd.h>

#include "fixture.h"

/* Five blocks. */
static const struct sample_shape large = { .batch_count = 90, .value_bytes = 50000 };

static struct fixture fixture;
static struct sample sample;

static void set_up(void)
{
    fixture = (struct fixture){ 0 };
    sample_init(&sample, large);
}

static void tear_down(void)
{
    sample_fini(&sample);
    fixture_fini(&fixture);
    ck_assert_int_eq(fixture_metric("usage", "chunk"), 0);
}

static int64_t load_count(const char *cache)
{
    return fixture_metric("misses_total", cache) + fixture_metric("prefetches_total", cache);
}

static void *read_segment(void *status)
{
    struct fixture own = { .storage = fixture.storage };
    *(enum kl_status *)status = fixture_read_from(&own, &sample, 0, KL_MIB, NULL);
    return NULL;
}

static void read_in_parallel(void)
{
    pthread_t threads[6];
    enum kl_status statuses[KL_COUNT_OF(threads)];
    for (size_t i = 0; i < KL_COUNT_OF(threads); i++) {
        ck_assert_int_eq(pthread_create(&threads[i], NULL, read_segment, &statuses[i]), 0);
    }
    for (size_t i = 0; i < KL_COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        ck_assert_ok(statuses[i]);
    }
}

START_TEST(readers_of_one_segment_load_each_block_once)
{
    fixture_open(&fixture, "rsm.config.fetch.chunk.cache.size=-1");
    fixture_copy(&fixture, &sample);
    read_in_parallel();
    ck_assert_int_eq(load_count("manifest"), 1);
    ck_assert_int_eq(load_count("chunk"), 5);
    ck_assert_int_eq(fixture_metric("usage", "chunk"), sample.segment.size_bytes);
}
END_TEST

START_TEST(a_small_cache_keeps_to_its_size)
{
    static const char disk[] = "rsm.config.fetch.chunk.cache.class=io.aiven.kafka.tieredstorage."
                               "fetch.cache.DiskChunkCache";
    const char *directory = fixture_path(&fixture, "cache");
    ck_assert_ok(kl_dir_create(directory, NULL));
    fixture_open(&fixture, kl_arena_format(&fixture.arena,
                                           "rsm.config.fetch.chunk.cache.size=5000000\n"
                                           "rsm.config.fetch.chunk.cache.path=%s\n%s",
                                           directory, _i ? disk : "")
                               .data);
    fixture_copy(&fixture, &sample);
    read_in_parallel();
    ck_assert_int_gt(fixture_metric("evictions_total", "chunk"), 0);
    ck_assert_int_le(fixture_metric("usage", "chunk"), 5000000);

    const struct kl_bytes mappings = fixture_read_file(&fixture, "/proc/self/maps");
    ck_assert(!!strstr((const char *)mappings.data, "/cache/klamm-chunk-") == _i);
    ck_assert_int_eq(rmdir(directory), 0);
}
END_TEST

START_TEST(a_sequential_reader_misses_only_its_first_block_even_across_segments)
{
    struct sample next;
    struct sample_shape shape = large;
    shape.start_offset = sample.segment.end_offset + 1;
    sample_init(&next, shape);
    fixture_open(&fixture, "");
    fixture_copy(&fixture, &sample);
    fixture_copy(&fixture, &next);

    ck_assert_ok(fixture_read_from(&fixture, &sample, 0, KL_MIB, &next));
    ck_assert_int_eq(load_count("index"), 0);
    /* The next segment's blocks are requested only once its manifest has arrived. */
    while (load_count("chunk") < 6) {
        ck_assert_ok(fixture_read_from(&fixture, &sample, large.batch_count - 1, KL_MIB, &next));
    }
    ck_assert_ok(fixture_read_from(&fixture, &next, 0, KL_MIB, NULL));
    ck_assert_int_eq(fixture_metric("misses_total", "chunk"), 1);
    ck_assert_int_eq(fixture_metric("misses_total", "manifest"), 1);
    sample_fini(&next);
}
END_TEST

START_TEST(nothing_is_read_ahead_of_a_single_read_or_if_prefetching_is_off)
{
    fixture_open(&fixture, _i ? "rsm.config.fetch.chunk.cache.prefetch.max.size=0" : "");
    fixture_copy(&fixture, &sample);
    struct kl_remote_read_request read = { .until_offset = INT64_MAX, .at_least_one = true };
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(fixture_metric("prefetches_total", "chunk"), 0);
        struct kl_read_result result;
        ck_assert_ok(kl_remote_read(fixture.storage, &sample.segment, &read, &result, NULL));
        read.offset = result.next_offset;
        kl_read_result_fini(&result);
    }
    ck_assert_int_eq(fixture_metric("prefetches_total", "chunk"), _i ? 0 : 2);
}
END_TEST

START_TEST(read_ahead_does_not_evict_the_blocks_that_other_readers_are_in)
{
    enum {
        READERS = 5
    };
    struct kl_remote_segment segments[READERS];
    int64_t offsets[READERS] = { 0 };
    /* The cache holds seven blocks. */
    fixture_open(&fixture, "rsm.config.fetch.chunk.cache.size=17000000");
    for (int i = 0; i < READERS; i++) {
        sample.segment.partition = i;
        sample.segment.id = kl_uuid_random();
        fixture_copy(&fixture, &sample);
        segments[i] = sample.segment;
    }
    for (int i = 0; offsets[i] <= sample.segment.end_offset; i = (i + 1) % READERS) {
        const struct kl_remote_read_request read = { .offset = offsets[i],
                                                     .until_offset = INT64_MAX,
                                                     .max_bytes = 400000 };
        struct kl_read_result result;
        ck_assert_ok(kl_remote_read(fixture.storage, &segments[i], &read, &result, NULL));
        offsets[i] = result.next_offset;
        kl_read_result_fini(&result);
    }
    /* A reader's first block may go, because its first read is not known to be sequential. */
    ck_assert_int_le(load_count("chunk"), (int64_t)READERS * (5 + 1));
}
END_TEST

START_TEST(entries_leave_after_their_retention)
{
    fixture_open(&fixture, "rsm.config.fetch.chunk.cache.retention.ms=1");
    fixture_copy(&fixture, &sample);
    ck_assert_ok(fixture_read_from(&fixture, &sample, 0, KL_MIB, NULL));
    while (fixture_metric("usage", "chunk") > 0) {
        usleep(50000);
    }
    ck_assert_int_eq(fixture_metric("usage", "manifest"), 1);
}
END_TEST

UNIT_CASE(cache, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, readers_of_one_segment_load_each_block_once);
    tcase_add_loop_test(tc, a_small_cache_keeps_to_its_size, 0, 2);
    tcase_add_test(tc, a_sequential_reader_misses_only_its_first_block_even_across_segments);
    tcase_add_loop_test(tc, nothing_is_read_ahead_of_a_single_read_or_if_prefetching_is_off, 0, 2);
    tcase_add_test(tc, read_ahead_does_not_evict_the_blocks_that_other_readers_are_in);
    tcase_add_test(tc, entries_leave_after_their_retention);
}
