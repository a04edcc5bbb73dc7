/* Damage to a segment's objects gives an error, and never wrong data. */
#include "fixture.h"

static const struct sample_shape tiny = { .start_offset = 64, .batch_count = 5, .value_bytes = 2 };
static const struct kl_aborted_txn aborted = { 9, 65, 70, 71 };

/* Reads all that the segment holds, in every way. Asserts that each result is right, and returns
 * whether any read failed. */
static bool is_damage_noticed(struct fixture *fixture, const struct sample *sample)
{
    const struct kl_remote_segment *segment = &sample->segment;
    bool has_failed = fixture_read_from(fixture, sample, 0, KL_MIB, NULL) != KL_OK;
    has_failed |= fixture_read_from(fixture, sample, 3, KL_MIB, NULL) != KL_OK;

    struct kl_timed_offset found;
    if (kl_remote_find_time(fixture->storage, segment, sample_timestamp(68), 0, &found, NULL) ==
        KL_OK) {
        ck_assert(found.offset == 68 && found.leader_epoch == 10);
    } else {
        has_failed = true;
    }
    for (enum kl_remote_index index = KL_REMOTE_PRODUCER_SNAPSHOT; index < KL_REMOTE_INDEX_COUNT;
         index++) {
        struct kl_buf read = { 0 };
        if (kl_remote_read_index(fixture->storage, segment, index, &read, NULL) == KL_OK) {
            ck_assert(kl_bytes_equal(kl_buf_bytes(&read), kl_buf_bytes(&sample->indexes[index])));
        } else {
            has_failed = true;
        }
        kl_buf_fini(&read);
    }
    return has_failed;
}

static const struct {
    const char *settings;
    size_t stride; /* A bit is flipped in about one of this many bytes. */
} flips[] = {
    { UNCACHED, 1 },
    { UNCACHED COMPRESSED, 8 },
    { UNCACHED COMPRESSED ENCRYPTED, 40 },
};

START_TEST(no_flipped_bit_gives_a_wrong_result)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    struct kl_rng rng = unit_rng();
    sample_init(&sample, tiny);
    sample_add_aborted(&sample, aborted);
    fixture_open(&fixture, flips[_i].settings);
    fixture_copy(&fixture, &sample);
    for (enum kl_remote_object object = 0; object < KL_REMOTE_OBJECT_COUNT; object++) {
        const char *path = fixture_object_path(&fixture, &sample, object);
        const struct kl_bytes intact = fixture_read_file(&fixture, path);
        uint8_t *damaged = kl_memdup(intact.data, intact.size);
        const size_t stride = flips[_i].stride;
        for (size_t at = kl_rng_below(&rng, stride); at < intact.size; at += stride) {
            damaged[at] ^= (uint8_t)(1U << kl_rng_below(&rng, 8));
            fixture_write_file(path, (struct kl_bytes){ damaged, intact.size });
            /* A manifest and a zstd frame have bits that change nothing that is read. */
            const bool is_spare =
                object == KL_REMOTE_MANIFEST || (object == KL_REMOTE_LOG && _i == 1);
            ck_assert_msg(is_damage_noticed(&fixture, &sample) || is_spare, "byte %zu of %s", at,
                          path);
            damaged[at] = intact.data[at];
        }
        free(damaged);
        fixture_write_file(path, (struct kl_bytes){ intact.data, intact.size - 2 });
        ck_assert(is_damage_noticed(&fixture, &sample));
        fixture_write_file(path, intact);
        ck_assert(!is_damage_noticed(&fixture, &sample));
    }
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(the_batches_around_a_damaged_one_are_read_and_a_repair_is_seen_at_once)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, tiny);
    fixture_open(&fixture, "");
    fixture_copy(&fixture, &sample);
    const char *path = fixture_object_path(&fixture, &sample, KL_REMOTE_LOG);
    const size_t position = sample.batches.items[2].position;
    sample.log.data[position + 65] ^= 1;
    fixture_write_file(path, kl_buf_bytes(&sample.log));
    sample.log.data[position + 65] ^= 1;

    ck_assert_ok(fixture_read_from(&fixture, &sample, 3, KL_MIB, NULL));
    const struct kl_remote_read_request read = { .offset = 64,
                                                 .until_offset = 99,
                                                 .max_bytes = KL_MIB };
    struct kl_read_result result;
    ck_assert_ok(kl_remote_read(fixture.storage, &sample.segment, &read, &result, NULL));
    ck_assert_uint_eq(result.copy.size, position);
    kl_read_result_fini(&result);
    ck_assert_int_eq(fixture_read_from(&fixture, &sample, 2, KL_MIB, NULL), KL_CORRUPT);
    ck_assert_says(fixture.error, "/7/00000000000000000064-");
    ck_assert_says(fixture.error, "fails its CRC");

    fixture_write_file(path, kl_buf_bytes(&sample.log));
    ck_assert_ok(fixture_read_from(&fixture, &sample, 0, KL_MIB, NULL));
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

/* The plug-in stores no CRC of an index, so this damages the index before the copy. */
START_TEST(an_offset_index_that_points_past_a_batch_skips_no_records)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, tiny);
    uint8_t *entries = sample.indexes[KL_REMOTE_OFFSET_INDEX].data;
    memcpy(entries + 4, entries + 12, 4);
    fixture_open(&fixture, "");
    fixture_copy(&fixture, &sample);
    ck_assert_int_eq(fixture_read_from(&fixture, &sample, 2, KL_MIB, NULL), KL_CORRUPT);
    ck_assert_says(fixture.error, "the offset index does not agree");
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(the_objects_of_another_segment_are_refused)
{
    struct fixture fixture = { 0 };
    struct sample samples[2];
    fixture_open(&fixture, "");
    for (size_t i = 0; i < 2; i++) {
        sample_init(&samples[i], tiny);
        fixture_copy(&fixture, &samples[i]);
    }
    for (enum kl_remote_object object = 0; object < KL_REMOTE_OBJECT_COUNT; object++) {
        ck_assert_ok(kl_path_rename(fixture_object_path(&fixture, &samples[1], object),
                                    fixture_object_path(&fixture, &samples[0], object), NULL));
    }
    ck_assert_int_eq(fixture_read_from(&fixture, &samples[0], 0, KL_MIB, NULL), KL_CORRUPT);
    ck_assert_says(fixture.error, "describes another segment");
    sample_fini(&samples[0]);
    sample_fini(&samples[1]);
    fixture_fini(&fixture);
}
END_TEST

UNIT_CASE(damage, tc)
{
    tcase_add_loop_test(tc, no_flipped_bit_gives_a_wrong_result, 0, KL_COUNT_OF(flips));
    tcase_add_test(tc, the_batches_around_a_damaged_one_are_read_and_a_repair_is_seen_at_once);
    tcase_add_test(tc, an_offset_index_that_points_past_a_batch_skips_no_records);
    tcase_add_test(tc, the_objects_of_another_segment_are_refused);
}
