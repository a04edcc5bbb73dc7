/* Tests encoding messages and frames. */
#include "klamm/base/endian.h"
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/api_versions.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/group_records.h"
#include "klamm/protocol/messages/heartbeat.h"
#include "klamm/protocol/messages/metadata_records.h"
#include "klamm/protocol/messages/produce.h"
#include "unit.h"

static struct kl_arena arena;
static struct kl_chain out;

#define OUTPUT_IS(literal) kl_str_equal(kl_buf_str(&out.buf), KL_STR(literal))
#define OUTPUT_ENDS_WITH(literal) kl_str_ends_with(kl_buf_str(&out.buf), KL_STR(literal))

static void free_all(void)
{
    kl_arena_fini(&arena);
    kl_chain_fini(&out);
}

START_TEST(new_items_hold_their_defaults)
{
    struct kl_produce_response_partition_array array =
        kl_produce_response_partition_array(&arena, 1);
    array.items[0].index = 0;
    for (int32_t i = 1; i < 100; i++) {
        kl_produce_response_partition_push(&arena, &array)->index = i;
    }
    ck_assert_uint_eq(array.count, 100);
    KL_EACH(partition, array) {
        ck_assert_int_eq(partition->index, partition - array.items);
        ck_assert_int_eq(partition->base_offset, -1);
        ck_assert_int_eq(partition->current_leader.leader_id, -1);
    }
}
END_TEST

START_TEST(a_request_is_framed)
{
    const struct kl_heartbeat_request request = { .group_id = KL_STR("g"), .generation_id = 7 };
    ck_assert(kl_encode_request(&out, &kl_heartbeat_schema, 4, 42, KL_STR("id"), &request));
    ck_assert(OUTPUT_IS("\0\0\0\x16\0\x0c\0\4\0\0\0\x2a\0\2id\0"
                        "\2g\0\0\0\7\1\0\0"));
}
END_TEST

START_TEST(only_the_api_versions_reply_has_no_tags_in_its_header)
{
    kl_encode_response_header(&out.buf, &kl_api_versions_schema, 3, 1);
    kl_encode_response_header(&out.buf, &kl_heartbeat_schema, 4, 2);
    kl_encode_response_header(&out.buf, &kl_heartbeat_schema, 3, 3);
    ck_assert(OUTPUT_IS("\0\0\0\1\0\0\0\2\0\0\0\0\3"));
}
END_TEST

START_TEST(a_tagged_field_is_written_unless_it_holds_its_default)
{
    struct kl_partition_change_record record = kl_partition_change_record_defaults;
    kl_encode(&out, &kl_partition_change_record_schema, 2, &record);
    ck_assert_uint_eq(out.buf.size, 4 + 16 + 1);

    record.isr.is_null = false;
    record.leader = -1;
    kl_encode(&out, &kl_partition_change_record_schema, 2, &record);
    ck_assert(OUTPUT_ENDS_WITH("\2\0\1\1\1\4\xff\xff\xff\xff"));
}
END_TEST

/* The sizes are on either side of those at which the field's size takes another byte. */
START_TEST(a_tagged_field_of_any_size_is_read_back)
{
    static const size_t sizes[] = { 125, 126, 127, 128, 16381, 16382, 16383 };
    char *text = kl_arena_alloc(&arena, sizes[_i]);
    for (size_t i = 0; i < sizes[_i]; i++) {
        text[i] = (char)('a' + (i % 26));
    }
    struct kl_fetch_request request = kl_fetch_request_defaults;
    request.cluster_id = (struct kl_str){ text, sizes[_i] };
    request.replica_state.replica_id = 7;
    kl_encode(&out, &kl_fetch_schema.request, 15, &request);

    struct kl_decoder decoder = { .rest = kl_buf_bytes(&out.buf), .arena = &arena };
    struct kl_fetch_request decoded;
    ck_assert(kl_decode(&decoder, &kl_fetch_schema.request, 15, &decoded));
    ck_assert(kl_str_equal(decoded.cluster_id, request.cluster_id));
    ck_assert_int_eq(decoded.replica_state.replica_id, 7);
    ck_assert_uint_eq(decoder.rest.size, 0);
}
END_TEST

START_TEST(a_null_tagged_struct_is_written_explicitly)
{
    kl_encode(&out, &kl_consumer_group_member_metadata_value_schema, 0,
              &kl_consumer_group_member_metadata_value_defaults);
    ck_assert(OUTPUT_ENDS_WITH("\1\0\1\0"));
}
END_TEST

START_TEST(a_long_string_is_cut_between_characters)
{
    const size_t size = KL_STRING_MAX + 1;
    char *text = kl_arena_alloc(&arena, size);
    for (size_t i = 0; i < size; i++) {
        text[i] = "\xf0\x9f\x99\x82"[i % 4];
    }
    struct kl_heartbeat_request request = { .group_id = { text, size } };
    ck_assert(!kl_encode(&out, &kl_heartbeat_schema.request, (int16_t)_i, &request));

    struct kl_decoder decoder = { .rest = kl_buf_bytes(&out.buf) };
    ck_assert(kl_decode(&decoder, &kl_heartbeat_schema.request, _i, &request));
    ck_assert_uint_eq(request.group_id.size, size - 4);
}
END_TEST

static void never_unpinned(struct kl_pin *pin)
{
    ck_abort_msg("the chain released the caller's reference to %d", pin->fd);
}

static bool encode_produce_of(struct kl_pin *pin, size_t extent_size)
{
    struct kl_produce_request request = kl_produce_request_defaults;
    struct kl_produce_request_topic *topic =
        kl_produce_request_topic_push(&arena, &request.topic_data);
    topic->partition_data = kl_produce_request_partition_array(&arena, 2);
    KL_EACH(partition, topic->partition_data) {
        partition->records.extent = (struct kl_extent){ pin, 7, extent_size };
    }
    return kl_encode_request(&out, &kl_produce_schema, 3, 1, KL_STR("test"), &request);
}

START_TEST(an_extent_is_spliced_and_counted_in_the_frame)
{
    static struct kl_pin pin = { .on_unpinned = never_unpinned };
    kl_ref_init(&pin.ref);

    ck_assert(encode_produce_of(&pin, 1000));
    ck_assert_uint_eq(out.splices.count, 2);
    ck_assert_int_eq(kl_load_i32(out.buf.data + out.splices.items[0].at - 4), 1000);
    ck_assert_uint_eq(out.splices.items[1].at, out.buf.size);
    ck_assert_int_eq(kl_load_i32(out.buf.data), out.buf.size - 4 + 2000);

    ck_assert(!encode_produce_of(&pin, 1024 * KL_MIB));
}
END_TEST

START_TEST(throttling_never_shortens_a_delay)
{
    struct kl_produce_response response = kl_produce_response_defaults;
    kl_message_throttle(&kl_produce_schema.response, &response, 50);
    kl_message_throttle(&kl_produce_schema.response, &response, 20);
    ck_assert_int_eq(response.throttle_time_ms, 50);
}
END_TEST

static void collect(enum kl_wire_error error, void *errors)
{
    *kl_i32_push(&arena, errors) = error;
}

START_TEST(errors_are_found_at_every_depth)
{
    struct kl_fetch_response response = { .error_code = KL_WIRE_INVALID_REQUEST };
    struct kl_fetch_response_topic *topic =
        kl_fetch_response_topic_push(&arena, &response.responses);
    topic->partitions = kl_fetch_response_partition_array(&arena, 2);
    topic->partitions.items[1].error_code = KL_WIRE_OFFSET_OUT_OF_RANGE;

    struct kl_i32_array errors = { 0 };
    kl_message_each_error(&kl_fetch_schema.response, 4, &response, collect, &errors);
    kl_message_each_error(&kl_fetch_schema.response, 7, &response, collect, &errors);
    const int32_t expected[] = { 1, 42, 1 };
    ck_assert_uint_eq(errors.count, KL_COUNT_OF(expected));
    ck_assert_mem_eq(errors.items, expected, sizeof(expected));
}
END_TEST

UNIT_CASE(encode, tc)
{
    tcase_add_checked_fixture(tc, NULL, free_all);
    tcase_add_test(tc, new_items_hold_their_defaults);
    tcase_add_test(tc, a_request_is_framed);
    tcase_add_test(tc, only_the_api_versions_reply_has_no_tags_in_its_header);
    tcase_add_test(tc, a_tagged_field_is_written_unless_it_holds_its_default);
    tcase_add_loop_test(tc, a_tagged_field_of_any_size_is_read_back, 0, 7);
    tcase_add_test(tc, a_null_tagged_struct_is_written_explicitly);
    tcase_add_loop_test(tc, a_long_string_is_cut_between_characters, 3, 5);
    tcase_add_test(tc, an_extent_is_spliced_and_counted_in_the_frame);
    tcase_add_test(tc, throttling_never_shortens_a_delay);
    tcase_add_test(tc, errors_are_found_at_every_depth);
}
