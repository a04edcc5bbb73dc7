/* Tests building and reading record batches with each codec, and transaction markers. */
#include "klamm/base/alloc.h"
#include "klamm/record/builder.h"
#include "klamm/record/control.h"
#include "unit.h"

START_TEST(the_crc_is_castagnolis)
{
    const uint32_t first_half = kl_crc32c(0, kl_str_bytes(KL_STR("1234")));
    ck_assert_uint_eq(kl_crc32c(first_half, kl_str_bytes(KL_STR("56789"))), 0xe3069283);
}
END_TEST

/* Makes a test record. Its contents range from null to the size of several compression blocks. */
static struct kl_record make_record(const uint8_t *text, int index)
{
    static const uint8_t one_header[] = { 2, 2, 'k', 2, 'v' };
    return (struct kl_record){
        .offset = 100 + 2 * index,
        .timestamp = 5000 - index,
        .key = { index % 3 ? text : NULL, (size_t)index % 3 },
        .value = { text + index, (size_t)index * index * index * 5 },
        .headers = KL_BYTES_OF(one_header),
    };
}

START_TEST(records_survive_each_codec)
{
    enum {
        COUNT = 40,
        TEXT_BYTES = COUNT * COUNT * COUNT * 5
    };
    uint8_t *text = kl_alloc(TEXT_BYTES);
    struct kl_rng rng = unit_rng();
    for (size_t i = 0; i < TEXT_BYTES; i++) {
        text[i] = (uint8_t)('a' + kl_rng_below(&rng, 4));
    }
    struct kl_batch_header header = kl_batch_header_empty();
    header.base_offset = 100;
    header.compression = _i;
    struct kl_buf out = { 0 };
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, &out, &header, KL_DEFAULT_LEVEL);
    for (int i = 0; i < COUNT; i++) {
        const struct kl_record record = make_record(text, i);
        kl_batch_builder_add(&builder, &record);
    }
    kl_batch_builder_finish(&builder);

    struct kl_bytes rest = kl_buf_bytes(&out);
    struct kl_bytes batch;
    ck_assert_ok(kl_batch_next(&rest, &batch, &header, NULL));
    ck_assert(rest.size == 0 && kl_batch_crc_matches(batch));
    ck_assert_int_eq(kl_batch_last_offset(&header), 178);
    ck_assert_int_eq(header.max_timestamp, 5000);

    /* Both readers are open at once, as in a caller that nests them. */
    struct kl_batch_reader contents;
    struct kl_batch_reader outline;
    struct kl_record got;
    kl_batch_reader_init(&contents, batch, &header, KL_READ_CONTENTS);
    kl_batch_reader_init(&outline, batch, &header, KL_READ_OUTLINE);
    for (int i = 0; i < COUNT; i++) {
        const struct kl_record wanted = make_record(text, i);
        ck_assert(kl_batch_reader_next(&outline, &got));
        ck_assert(got.offset == wanted.offset && !got.key.data == !wanted.key.data);
        ck_assert(kl_batch_reader_next(&contents, &got));
        ck_assert(got.timestamp == wanted.timestamp && kl_bytes_equal(got.key, wanted.key));
        ck_assert(kl_bytes_equal(got.value, wanted.value));
        ck_assert(kl_bytes_equal(got.headers, wanted.headers));
    }
    ck_assert(!kl_batch_reader_next(&contents, &got) && !kl_batch_reader_next(&outline, &got));
    ck_assert(contents.status == KL_OK && outline.status == KL_OK);
    kl_batch_reader_fini(&contents);
    kl_batch_reader_fini(&outline);
    kl_buf_fini(&out);
    free(text);
}
END_TEST

START_TEST(an_emptied_batch_keeps_its_offset_range)
{
    struct kl_batch_header header = kl_batch_header_empty();
    header.last_offset_delta = 9;
    header.compression = KL_COMPRESSION_ZSTD;
    struct kl_buf out = { 0 };
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, &out, &header, KL_DEFAULT_LEVEL);
    kl_batch_builder_finish(&builder);

    ck_assert_uint_eq(out.size, KL_BATCH_HEADER_BYTES);
    ck_assert_ok(kl_batch_header_parse(kl_buf_bytes(&out), &header, NULL));
    ck_assert(header.last_offset_delta == 9 && header.compression == KL_COMPRESSION_NONE);
    kl_buf_fini(&out);
}
END_TEST

START_TEST(a_marker_reads_back_but_not_when_cut_short)
{
    const struct kl_marker written = { 7, 3, 11, .is_commit = _i };
    struct kl_buf out = { 0 };
    kl_marker_write(&out, &written, 1000);
    ck_assert_uint_eq(out.size, 78);

    struct kl_batch_header header;
    struct kl_bytes batch;
    for (size_t size = 0; size < out.size; size++) {
        struct kl_bytes part = { out.data, size };
        ck_assert_int_eq(kl_batch_next(&part, &batch, &header, NULL), KL_AGAIN);
    }
    struct kl_marker marker;
    ck_assert_ok(kl_batch_header_parse(kl_buf_bytes(&out), &header, NULL));
    ck_assert_ok(kl_marker_parse(kl_buf_bytes(&out), &header, &marker));
    ck_assert(marker.producer_id == 7 && marker.producer_epoch == 3);
    ck_assert(marker.coordinator_epoch == 11 && marker.is_commit == written.is_commit);
    kl_buf_fini(&out);
}
END_TEST

START_TEST(sequences_wrap_to_zero)
{
    const struct kl_batch_header header = { .base_sequence = INT32_MAX, .last_offset_delta = 2 };
    ck_assert_int_eq(kl_batch_last_sequence(&header), 1);
}
END_TEST

UNIT_CASE(batch, tc)
{
    tcase_add_test(tc, the_crc_is_castagnolis);
    tcase_add_loop_test(tc, records_survive_each_codec, 0, KL_COMPRESSION_COUNT);
    tcase_add_test(tc, an_emptied_batch_keeps_its_offset_range);
    tcase_add_loop_test(tc, a_marker_reads_back_but_not_when_cut_short, 0, 2);
    tcase_add_test(tc, sequences_wrap_to_zero);
}
