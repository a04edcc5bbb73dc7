/* Copying, describing and deleting a segment, and the keys of its objects. */
#include <unistd.h>

#include "fixture.h"
#include "klamm/base/clock.h"

static const struct sample_shape small = { .start_offset = 100,
                                           .batch_count = 9,
                                           .value_bytes = 400 };

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static const char *manifest_of(struct fixture *fixture, const struct sample *sample)
{
    const char *path = fixture_object_path(fixture, sample, KL_REMOTE_MANIFEST);
    return (const char *)fixture_read_file(fixture, path).data;
}

static const struct {
    const char *settings;
    struct sample_shape shape;
} round_trips[] = {
    /* Batches that span pieces and blocks, and one that is larger than a block. */
    { "", { .batch_count = 4, .value_bytes = 800000 } },
    { "", { .start_offset = INT64_MAX / 16, .batch_count = 6000, .value_bytes = 200 } },
    { COMPRESSED, { .batch_count = 4, .value_bytes = 800000 } },
    { COMPRESSED "rsm.config.chunk.size=1024",
      { .batch_count = 50, .value_bytes = 300, .gap = 5 } },
    { COMPRESSED "rsm.config.chunk.size=1000000", { .batch_count = 30, .value_bytes = 50000 } },
    { ENCRYPTED "rsm.config.chunk.size=7", { .batch_count = 50, .value_bytes = 300 } },
    { COMPRESSED ENCRYPTED "rsm.config.chunk.size=5000",
      { .batch_count = 50, .value_bytes = 300 } },
    { COMPRESSED ENCRYPTED, { .batch_count = 2, .value_bytes = 1 } },
};

START_TEST(what_is_copied_is_read_back_whatever_the_settings_have_become)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, round_trips[_i].shape);
    fixture_open(&fixture, round_trips[_i].settings);
    fixture_copy(&fixture, &sample);
    ck_assert_uint_eq(sample.segment.custom_metadata.size, 0);

    fixture_open(&fixture,
                 fixture.key_settings.size > 0 ? "rsm.config.encryption.key.pairs=one" : "");
    ck_assert_ok(fixture_read_from(&fixture, &sample, sample.batches.count / 2, 100000, NULL));
    ck_assert_ok(fixture_read_from(&fixture, &sample, 0, KL_MIB, NULL));
    for (enum kl_remote_index index = 0; index < KL_REMOTE_INDEX_COUNT; index++) {
        struct kl_buf read = { 0 };
        ck_assert_ok(kl_remote_read_index(fixture.storage, &sample.segment, index, &read, NULL));
        ck_assert(kl_bytes_equal(kl_buf_bytes(&read), kl_buf_bytes(&sample.indexes[index])));
        kl_buf_fini(&read);
    }
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(only_encryption_hides_the_contents_and_only_compression_shrinks_them)
{
    static const char *const settings[] = { "", COMPRESSED, ENCRYPTED };
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, small);
    fixture_open(&fixture, settings[_i]);
    fixture_copy(&fixture, &sample);

    const struct kl_bytes log =
        fixture_read_file(&fixture, fixture_object_path(&fixture, &sample, KL_REMOTE_LOG));
    const struct kl_bytes indexes =
        fixture_read_file(&fixture, fixture_object_path(&fixture, &sample, KL_REMOTE_INDEXES));
    ck_assert(kl_bytes_equal(log, kl_buf_bytes(&sample.log)) == (_i == 0));
    ck_assert((log.size < sample.log.size) == (_i == 1));
    ck_assert(!memmem(indexes.data, indexes.size, "snapshot", 8) == (_i == 2));
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(the_heuristic_leaves_a_compressed_segment_alone)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    struct sample_shape shape = small;
    shape.compression = _i ? KL_COMPRESSION_LZ4 : KL_COMPRESSION_NONE;
    sample_init(&sample, shape);
    fixture_open(&fixture, COMPRESSED "rsm.config.compression.heuristic.enabled=true");
    fixture_copy(&fixture, &sample);
    ck_assert(strstr(manifest_of(&fixture, &sample),
                     _i ? "\"compression\":false" : "\"compression\":true"));
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(a_damaged_local_segment_gets_no_manifest)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, small);
    fixture_open(&fixture, _i ? COMPRESSED "rsm.config.chunk.size=1024" : "");
    /* A base offset, a length, a leader epoch and a record, in every batch. */
    static const size_t fields[] = { 7, 11, 15, 100 };
    KL_EACH(batch, sample.batches) {
        for (size_t i = 0; i < KL_COUNT_OF(fields); i++) {
            sample.log.data[batch->position + fields[i]] ^= 1;
            ck_assert_int_eq(fixture_try_copy(&fixture, &sample, NULL), KL_CORRUPT);
            ck_assert_says(fixture.error, "local.log: the batch at position");
            sample.log.data[batch->position + fields[i]] ^= 1;
        }
    }
    sample.segment.size_bytes--;
    ck_assert_int_eq(fixture_try_copy(&fixture, &sample, NULL), KL_CORRUPT);
    sample.segment.size_bytes++;
    sample.indexes[KL_REMOTE_TIME_INDEX].size--;
    ck_assert_int_eq(fixture_try_copy(&fixture, &sample, NULL), KL_CORRUPT);
    ck_assert(!exists(fixture_object_path(&fixture, &sample, KL_REMOTE_MANIFEST)));
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(a_cancelled_copy_gets_no_manifest)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, small);
    fixture_open(&fixture, "");
    const atomic_bool is_cancelled = true;
    ck_assert_int_eq(fixture_try_copy(&fixture, &sample, &is_cancelled), KL_CANCELLED);
    ck_assert(!exists(fixture_object_path(&fixture, &sample, KL_REMOTE_MANIFEST)));
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(uploads_keep_below_the_rate_limit)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, (struct sample_shape){ .batch_count = 3, .value_bytes = 60000 });
    fixture_open(&fixture, "rsm.config.upload.rate.limit.bytes.per.second=1048576");
    const int64_t start_ns = kl_monotonic_ns();
    fixture_copy(&fixture, &sample);
    ck_assert_int_ge(kl_monotonic_ns() - start_ns,
                     (int64_t)(sample.log.size * 1000000000 / KL_MIB));
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(a_key_and_its_manifest_describe_the_segment)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, small);
    fixture_open(&fixture, ENCRYPTED);
    fixture_copy(&fixture, &sample);
    fixture_open(&fixture, "");

    struct kl_buf key = { 0 };
    struct kl_remote_segment segment;
    enum kl_remote_object object;
    kl_remote_key_format(&sample.segment, KL_REMOTE_INDEXES, &key);
    ck_assert(kl_remote_key_parse(kl_buf_str(&key), &segment, &object));
    ck_assert_int_eq(object, KL_REMOTE_INDEXES);
    ck_assert_ok(kl_remote_describe_segment(fixture.storage, &segment, &fixture.arena, NULL));
    ck_assert_text(segment.topic, "a-topic.1");
    ck_assert_int_eq(segment.end_offset, 117);
    ck_assert_int_eq(segment.max_timestamp, sample_timestamp(117));
    ck_assert_int_eq(segment.size_bytes, sample.segment.size_bytes);
    ck_assert_int_eq(segment.broker_id, 3);
    ck_assert_int_eq(segment.event_timestamp_ms, 1700000000000);
    ck_assert(segment.is_txn_index_empty);
    ck_assert_uint_eq(segment.epochs.count, 2);
    ck_assert_int_eq(segment.epochs.items[1].epoch, 10);
    ck_assert_int_eq(segment.epochs.items[1].offset, 107);
    kl_buf_fini(&key);
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

#define ID "-_8CAwAAAAAAAAAAAAAAAA"

START_TEST(only_a_segments_own_keys_are_parsed)
{
    struct kl_remote_segment segment;
    enum kl_remote_object object;
    ck_assert(kl_remote_key_parse(
        KL_STR("a-b.c-" ID "/12/00000000000000000345-" ID ".rsm-manifest"), &segment, &object));
    ck_assert_text(segment.topic, "a-b.c");
    ck_assert_int_eq(segment.partition, 12);
    ck_assert_int_eq(segment.start_offset, 345);
    ck_assert_int_eq(object, KL_REMOTE_MANIFEST);

    static const char *const others[] = {
        "",
        "-" ID "/0/00000000000000000345-" ID ".log",
        "a_" ID "/0/00000000000000000345-" ID ".log",
        "x/a-" ID "/0/00000000000000000345-" ID ".log",
        "a-" ID "/00/00000000000000000345-" ID ".log",
        "a-" ID "/-1/00000000000000000345-" ID ".log",
        "a-" ID "/0/345-" ID ".log",
        "a-" ID "/0/99999999999999999999-" ID ".log",
        "a-" ID "/0/00000000000000000345-" ID ".log.unfinished",
        "a-" ID "/0/00000000000000000345-" ID,
    };
    for (size_t i = 0; i < KL_COUNT_OF(others); i++) {
        ck_assert_msg(!kl_remote_key_parse(kl_str_from(others[i]), &segment, &object), "%s",
                      others[i]);
    }
}
END_TEST

START_TEST(a_segment_with_custom_metadata_is_read_and_deleted_under_its_old_prefix)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, small);
    fixture_open(&fixture, "rsm.config.key.prefix=old/\n"
                           "rsm.config.custom.metadata.fields.include=OBJECT_PREFIX");
    fixture_copy(&fixture, &sample);
    ck_assert_text(kl_bytes_str(sample.segment.custom_metadata), "\1\1\5\5old/");
    const char *paths[KL_REMOTE_OBJECT_COUNT];
    for (enum kl_remote_object object = 0; object < KL_REMOTE_OBJECT_COUNT; object++) {
        paths[object] = fixture_object_path(&fixture, &sample, object);
        ck_assert(exists(paths[object]));
    }

    fixture_open(&fixture, "rsm.config.key.prefix=new/");
    ck_assert_ok(fixture_read_from(&fixture, &sample, 0, KL_MIB, NULL));
    ck_assert_ok(kl_remote_delete_segment(fixture.storage, &sample.segment, NULL));
    ck_assert(!exists(paths[0]) && !exists(paths[1]) && !exists(paths[2]));
    ck_assert_int_eq(fixture_read_from(&fixture, &sample, 0, KL_MIB, NULL), KL_NOT_FOUND);
    ck_assert_ok(kl_remote_delete_segment(fixture.storage, &sample.segment, NULL));
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

UNIT_CASE(copy, tc)
{
    tcase_add_loop_test(tc, what_is_copied_is_read_back_whatever_the_settings_have_become, 0,
                        KL_COUNT_OF(round_trips));
    tcase_add_loop_test(tc, only_encryption_hides_the_contents_and_only_compression_shrinks_them, 0,
                        3);
    tcase_add_loop_test(tc, the_heuristic_leaves_a_compressed_segment_alone, 0, 2);
    tcase_add_loop_test(tc, a_damaged_local_segment_gets_no_manifest, 0, 2);
    tcase_add_test(tc, a_cancelled_copy_gets_no_manifest);
    tcase_add_test(tc, uploads_keep_below_the_rate_limit);
    tcase_add_test(tc, a_key_and_its_manifest_describe_the_segment);
    tcase_add_test(tc, only_a_segments_own_keys_are_parsed);
    tcase_add_test(tc, a_segment_with_custom_metadata_is_read_and_deleted_under_its_old_prefix);
}
