/* Tests the validation of produced batches. */
#include <lz4frame.h>
#include <snappy-c.h>

#include "klamm/base/alloc.h"
#include "klamm/record/builder.h"
#include "klamm/record/validate.h"
#include "unit.h"

#define NOW_MS 1000000

static struct kl_batch_policy policy;
static struct kl_buf batch;
static struct kl_batch_header header;
static struct kl_validated_batch result;

static void set_up(void)
{
    policy = (struct kl_batch_policy){
        .max_batch_bytes = KL_MIB,
        .max_compressed_record_bytes = SIZE_MAX,
        .allows_zstd = true,
        .timestamp_before_max_ms = INT64_MAX,
        .timestamp_after_max_ms = 1000,
        .compression_level = KL_DEFAULT_LEVEL,
    };
}

static void tear_down(void)
{
    kl_buf_fini(&batch);
    kl_buf_fini(&result.rewritten);
}

/* Builds a batch of count records, each with value_bytes zero bytes, and with timestamps NOW_MS,
 * NOW_MS + 1 and so on. */
static void build(enum kl_compression compression, int count, size_t value_bytes)
{
    uint8_t *zeros = kl_calloc(value_bytes, 1);
    struct kl_batch_builder builder;
    header = kl_batch_header_empty();
    header.compression = compression;
    batch.size = 0;
    kl_batch_builder_init(&builder, &batch, &header, KL_DEFAULT_LEVEL);
    for (int i = 0; i < count; i++) {
        kl_batch_builder_append(&builder, NOW_MS + i, KL_BYTES_NULL,
                                (struct kl_bytes){ zeros, value_bytes });
    }
    kl_batch_builder_finish(&builder);
    header = builder.header;
    free(zeros);
}

static void mark_faulty(void *bits, int32_t index, const char *fault)
{
    ck_assert_ptr_nonnull(fault);
    *(unsigned *)bits |= 1U << index;
}

static enum kl_wire_error validate(void)
{
    kl_buf_fini(&result.rewritten);
    const enum kl_wire_error error =
        kl_batch_validate(batch.data, batch.size, &policy, NOW_MS, &result);
    ck_assert(error == KL_WIRE_NONE || result.fault);
    return error;
}

/* Recomputes the CRC of a batch that a test has modified, and then validates the batch. */
static enum kl_wire_error seal_and_validate(void)
{
    header.size_bytes = batch.size;
    kl_batch_seal(batch.data, &header);
    return validate();
}

static void replace_records(enum kl_compression compression, const void *data, size_t size)
{
    header.compression = compression;
    batch.size = KL_BATCH_HEADER_BYTES;
    kl_buf_append(&batch, data, size);
}

START_TEST(a_wrong_maximum_timestamp_is_corrected_in_place)
{
    build(_i, 3, 10);
    header.max_timestamp = KL_NO_TIMESTAMP;
    ck_assert_int_eq(seal_and_validate(), KL_WIRE_NONE);
    ck_assert_ptr_eq(result.data, batch.data);
    ck_assert_ok(kl_batch_header_parse(kl_buf_bytes(&batch), &header, NULL));
    ck_assert_int_eq(header.max_timestamp, NOW_MS + 2);
    ck_assert(kl_batch_crc_matches(kl_buf_bytes(&batch)));
}
END_TEST

START_TEST(a_topics_codec_replaces_the_producers)
{
    build(KL_COMPRESSION_COUNT - 1 - _i, 50, 3000);
    policy.forces_compression = policy.uses_log_append_time = true;
    policy.compression = _i;
    ck_assert_int_eq(validate(), KL_WIRE_NONE);

    const struct kl_bytes stored = { result.data, result.header.size_bytes };
    ck_assert_ok(kl_batch_header_parse(stored, &header, NULL));
    ck_assert(kl_batch_crc_matches(stored) && (int)header.compression == _i);
    struct kl_batch_reader reader;
    struct kl_record record;
    int count = 0;
    kl_batch_reader_init(&reader, stored, &header, KL_READ_CONTENTS);
    for (; kl_batch_reader_next(&reader, &record); count++) {
        ck_assert(record.offset == count && record.timestamp == NOW_MS &&
                  record.value.size == 3000);
    }
    ck_assert(count == 50 && reader.status == KL_OK);
    kl_batch_reader_fini(&reader);
}
END_TEST

START_TEST(every_truncation_is_refused_and_leaves_the_codec_usable)
{
    build(_i, 3, 100);
    for (size_t size = batch.size - 1; size >= KL_BATCH_HEADER_BYTES; size--) {
        build(_i, 3, 100);
        ck_assert_int_eq(validate(), KL_WIRE_NONE);
        batch.size = size;
        ck_assert_int_eq(seal_and_validate(), KL_WIRE_INVALID_RECORD);
    }
}
END_TEST

START_TEST(random_damage_never_yields_an_unreadable_batch)
{
    struct kl_rng rng = unit_rng();
    for (int round = 0; round < 1000; round++) {
        build(_i, 5, 20);
        const size_t at = kl_rng_below(&rng, batch.size - KL_BATCH_HEADER_BYTES);
        batch.data[KL_BATCH_HEADER_BYTES + at] = (uint8_t)kl_rng_next(&rng);
        if (seal_and_validate() != KL_WIRE_NONE) {
            continue;
        }
        struct kl_batch_reader reader;
        struct kl_record record;
        int count = 0;
        kl_batch_reader_init(&reader, (struct kl_bytes){ result.data, result.header.size_bytes },
                             &result.header, KL_READ_CONTENTS);
        while (kl_batch_reader_next(&reader, &record) && record.offset == count) {
            count++;
        }
        ck_assert(count == 5 && reader.status == KL_OK);
        kl_batch_reader_fini(&reader);
    }
}
END_TEST

START_TEST(each_bad_header_gets_kafkas_error)
{
    build(KL_COMPRESSION_NONE, 2, 10);
    const struct kl_batch_header good = header;
    batch.data[batch.size - 2] ^= 1;
    ck_assert_int_eq(validate(), KL_WIRE_CORRUPT_MESSAGE);

    header.last_offset_delta = 2;
    ck_assert_int_eq(seal_and_validate(), KL_WIRE_INVALID_RECORD);
    header.record_count = 3;
    ck_assert_int_eq(seal_and_validate(), KL_WIRE_INVALID_RECORD);
    header = good;
    header.is_control = true;
    ck_assert_int_eq(seal_and_validate(), KL_WIRE_INVALID_RECORD);
    header = good;
    header.producer_id = 4;
    ck_assert_int_eq(seal_and_validate(), KL_WIRE_INVALID_RECORD);
    header = good;
    header.has_log_append_time = true;
    ck_assert_int_eq(seal_and_validate(), KL_WIRE_INVALID_TIMESTAMP);
    header = good;
    ck_assert_int_eq(seal_and_validate(), KL_WIRE_NONE);

    uint8_t *second = kl_buf_extend(&batch, good.size_bytes);
    memcpy(second, batch.data, good.size_bytes);
    ck_assert_int_eq(validate(), KL_WIRE_INVALID_RECORD);
}
END_TEST

START_TEST(the_topics_limits_are_exact)
{
    build(KL_COMPRESSION_ZSTD, 3, 10);
    policy.max_batch_bytes = batch.size;
    policy.timestamp_after_max_ms = 2;
    policy.max_compressed_record_bytes = 15;
    ck_assert_int_eq(validate(), KL_WIRE_INVALID_RECORD);
    policy.max_compressed_record_bytes = 16;
    ck_assert_int_eq(validate(), KL_WIRE_NONE);
    policy.timestamp_after_max_ms = 1;
    unsigned faulty = 0;
    policy.on_faulty_record = mark_faulty;
    policy.arg = &faulty;
    ck_assert_int_eq(validate(), KL_WIRE_INVALID_TIMESTAMP);
    ck_assert_uint_eq(faulty, 1U << 2);
    policy.on_faulty_record = NULL;
    policy.arg = NULL;
    policy.requires_keys = true;
    ck_assert_int_eq(validate(), KL_WIRE_INVALID_RECORD);
    policy.max_batch_bytes--;
    ck_assert_int_eq(validate(), KL_WIRE_MESSAGE_TOO_LARGE);
    policy.allows_zstd = false;
    ck_assert_int_eq(validate(), KL_WIRE_UNSUPPORTED_COMPRESSION_TYPE);
}
END_TEST

START_TEST(a_compression_bomb_is_too_large)
{
    build(KL_COMPRESSION_ZSTD, KL_MAX_EXPANDED_BYTES / KL_MIB, KL_MIB);
    ck_assert_uint_lt(batch.size, policy.max_batch_bytes);
    ck_assert_int_eq(validate(), KL_WIRE_MESSAGE_TOO_LARGE);
}
END_TEST

START_TEST(raw_snappy_is_read)
{
    build(KL_COMPRESSION_NONE, 3, 100);
    char block[1000];
    size_t size = sizeof(block);
    ck_assert_int_eq(snappy_compress((const char *)batch.data + KL_BATCH_HEADER_BYTES,
                                     batch.size - KL_BATCH_HEADER_BYTES, block, &size),
                     SNAPPY_OK);
    replace_records(KL_COMPRESSION_SNAPPY, block, size);
    ck_assert_int_eq(seal_and_validate(), KL_WIRE_NONE);
}
END_TEST

START_TEST(lz4_blocks_must_be_independent)
{
    build(KL_COMPRESSION_NONE, 3, 50000);
    static char frame[200000];
    const LZ4F_preferences_t preferences = {
        .frameInfo.blockMode = _i ? LZ4F_blockIndependent : LZ4F_blockLinked,
    };
    const size_t size = LZ4F_compressFrame(frame, sizeof(frame), batch.data + KL_BATCH_HEADER_BYTES,
                                           batch.size - KL_BATCH_HEADER_BYTES, &preferences);
    replace_records(KL_COMPRESSION_LZ4, frame, size);
    ck_assert_int_eq(seal_and_validate(), _i ? KL_WIRE_NONE : KL_WIRE_INVALID_RECORD);
}
END_TEST

UNIT_CASE(validate, tc)
{
    const int codecs = KL_COMPRESSION_COUNT;
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_loop_test(tc, a_wrong_maximum_timestamp_is_corrected_in_place, 0, codecs);
    tcase_add_loop_test(tc, a_topics_codec_replaces_the_producers, 0, codecs);
    tcase_add_loop_test(tc, every_truncation_is_refused_and_leaves_the_codec_usable, 0, codecs);
    tcase_add_loop_test(tc, random_damage_never_yields_an_unreadable_batch, 0, codecs);
    tcase_add_test(tc, each_bad_header_gets_kafkas_error);
    tcase_add_test(tc, the_topics_limits_are_exact);
    tcase_add_test(tc, a_compression_bomb_is_too_large);
    tcase_add_test(tc, raw_snappy_is_read);
    tcase_add_loop_test(tc, lz4_blocks_must_be_independent, 0, 2);
}
