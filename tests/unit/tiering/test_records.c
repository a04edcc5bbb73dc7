/* The records and the partitioning of __remote_log_metadata. The expected bytes and partitions are
 * the output of Apache Kafka 4.4's RemoteLogMetadataSerde and RemoteLogMetadataTopicPartitioner. */
#include "fixture.h"
#include "unit.h"

#define SEGMENT_ID \
    "02740000000000000000000000000000000100000003000000000000000000000000000000000200"

static const char started[] = "010000" SEGMENT_ID "000000000000006400000000000000c700000004"
                              "0000000000001388000000000000177003"
                              "00000001000000000000006400"
                              "00000002000000000000009600"
                              "000003090000010001"
                              "01";
static const char finished[] = "010100" SEGMENT_ID "000000040000000000001b580309080100";

static struct kl_arena arena;

static void teardown(void)
{
    kl_arena_fini(&arena);
}

static struct kl_bytes from_hex(const char *hex)
{
    const size_t size = strlen(hex) / 2;
    uint8_t *bytes = kl_arena_alloc(&arena, size + 1);
    for (size_t i = 0; i < size; i++) {
        bytes[i] = (uint8_t)strtoul((const char[]){ hex[2 * i], hex[(2 * i) + 1], 0 }, NULL, 16);
    }
    return (struct kl_bytes){ bytes, size };
}

static struct kl_segment_record decode(const char *hex)
{
    struct kl_segment_record record;
    ck_assert_ok(kl_segment_record_decode(from_hex(hex), &arena, &record, NULL));
    return record;
}

static struct kl_bytes encode(struct kl_segment_record record)
{
    struct kl_buf out = { 0 };
    kl_segment_record_encode(&record, &out);
    const struct kl_bytes bytes = kl_arena_bytes(&arena, kl_buf_bytes(&out));
    kl_buf_fini(&out);
    return bytes;
}

static enum kl_status status_of(struct kl_bytes value)
{
    struct kl_segment_record record;
    return kl_segment_record_decode(value, &arena, &record, NULL);
}

START_TEST(a_new_segment_has_kafkas_bytes)
{
    const struct kl_segment_record record = decode(started);
    const struct kl_remote_segment *segment = &record.segment;
    ck_assert_int_eq(record.state, KL_SEGMENT_COPY_STARTED);
    ck_assert_text(segment->topic, "t");
    ck_assert_uint_eq(fixture_number(segment->topic_id), 1);
    ck_assert_int_eq(segment->partition, 3);
    ck_assert_uint_eq(fixture_number(segment->id), 2);
    ck_assert_int_eq(segment->start_offset, 100);
    ck_assert_int_eq(segment->end_offset, 199);
    ck_assert_int_eq(segment->max_timestamp, 5000);
    ck_assert_int_eq(segment->size_bytes, 777);
    ck_assert_uint_eq(segment->epochs.count, 2);
    ck_assert_int_eq(segment->epochs.items[1].offset, 150);
    ck_assert(segment->is_txn_index_empty);
    ck_assert(kl_bytes_equal(encode(record), from_hex(started)));
}
END_TEST

START_TEST(an_update_has_kafkas_bytes)
{
    const struct kl_segment_record record = decode(finished);
    ck_assert_int_eq(record.state, KL_SEGMENT_COPY_FINISHED);
    ck_assert(kl_bytes_equal(record.segment.custom_metadata, from_hex("0908")));
    ck_assert(kl_bytes_equal(encode(record), from_hex(finished)));
}
END_TEST

START_TEST(an_impossible_record_is_refused)
{
    const struct kl_bytes whole = from_hex(started);
    for (size_t size = 0; size < whole.size; size++) {
        ck_assert_int_eq(status_of((struct kl_bytes){ whole.data, size }), KL_CORRUPT);
    }
    struct kl_segment_record records[4] = { decode(started), decode(started), decode(started),
                                            decode(finished) };
    records[0].segment.end_offset = 99;
    records[1].segment.epochs.count = 0;
    records[2].segment.topic = KL_STR("../t");
    records[3].state = (enum kl_segment_state)(KL_SEGMENT_DELETE_FINISHED + 1);
    for (size_t i = 0; i < KL_COUNT_OF(records); i++) {
        ck_assert_int_eq(status_of(encode(records[i])), KL_CORRUPT);
    }
    ck_assert_int_eq(status_of(from_hex("010200")), KL_NOT_FOUND);
    ck_assert_int_eq(status_of(from_hex("010900")), KL_UNSUPPORTED);
    ck_assert_int_eq(status_of(from_hex("010001")), KL_UNSUPPORTED);
}
END_TEST

static const struct {
    const char *topic_id;
    int32_t partition, of_50, of_1000003;
} placements[] = {
    { "AAECAwQFBgcICQoLDA0ODw", 0, 45, 558740 }, { "AAECAwQFBgcICQoLDA0ODw", 7, 45, 617186 },
    { "q1Sh-9_ISia_zwGINzRvyQ", 0, 42, 906035 }, { "q1Sh-9_ISia_zwGINzRvyQ", 7, 36, 585118 },
    { "____________________-w", 0, 34, 622749 }, { "____________________-w", 7, 19, 810020 },
};

START_TEST(a_partition_maps_as_in_kafka)
{
    struct kl_uuid id;
    ck_assert(kl_uuid_parse(kl_str_from(placements[_i].topic_id), &id));
    const int32_t partition = placements[_i].partition;
    ck_assert_int_eq(kl_remote_metadata_partition(id, partition, 50), placements[_i].of_50);
    ck_assert_int_eq(kl_remote_metadata_partition(id, partition, 1000003),
                     placements[_i].of_1000003);
}
END_TEST

UNIT_CASE(records, tc)
{
    tcase_add_checked_fixture(tc, NULL, teardown);
    tcase_add_test(tc, a_new_segment_has_kafkas_bytes);
    tcase_add_test(tc, an_update_has_kafkas_bytes);
    tcase_add_test(tc, an_impossible_record_is_refused);
    tcase_add_loop_test(tc, a_partition_maps_as_in_kafka, 0, (int)KL_COUNT_OF(placements));
}
