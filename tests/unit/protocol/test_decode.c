/* Tests decoding messages and request headers, including malformed input. */
#include "klamm/protocol/frame.h"
#include "klamm/protocol/messages/fetch.h"
#include "klamm/protocol/messages/heartbeat.h"
#include "klamm/protocol/messages/metadata.h"
#include "klamm/protocol/messages/metadata_records.h"
#include "unit.h"

static struct kl_arena arena;

#define DECODER(literal) \
    ((struct kl_decoder){ .rest = kl_str_bytes(KL_STR(literal)), .arena = &arena })

static void free_arena(void)
{
    kl_arena_fini(&arena);
}

static void assert_refused(struct kl_decoder decoder, const struct kl_schema *schema, int version,
                           const char *error)
{
    ck_assert(!kl_decode(&decoder, schema, version, kl_message_new(schema, &arena)));
    ck_assert_str_eq(decoder.error, error);
}

START_TEST(fields_that_the_version_lacks_get_their_defaults)
{
    struct kl_decoder decoder = DECODER("\0\0\0\1\0\1t!");
    struct kl_metadata_request request;
    ck_assert(kl_decode(&decoder, &kl_metadata_schema.request, 1, &request));
    ck_assert_uint_eq(request.topics.count, 1);
    ck_assert_text(request.topics.items[0].name, "t");
    ck_assert(request.allow_auto_topic_creation);
    ck_assert_text(kl_bytes_str(decoder.rest), "!");
}
END_TEST

START_TEST(null_is_accepted_only_in_versions_that_allow_it)
{
    struct kl_decoder decoder = DECODER("\xff\xff\xff\xff");
    assert_refused(decoder, &kl_metadata_schema.request, 0,
                   "MetadataRequest v0: topics: null is not allowed");
    struct kl_metadata_request request;
    ck_assert(kl_decode(&decoder, &kl_metadata_schema.request, 1, &request));
    ck_assert(request.topics.is_null && request.topics.count == 0);
}
END_TEST

START_TEST(unknown_tags_are_skipped)
{
    struct kl_decoder decoder = DECODER("\2g\0\0\0\7\2m\0\2\5\3abc\x80\1\0");
    struct kl_heartbeat_request request;
    ck_assert(kl_decode(&decoder, &kl_heartbeat_schema.request, 4, &request));
    ck_assert_int_eq(request.generation_id, 7);
    ck_assert_uint_eq(decoder.rest.size, 0);
}
END_TEST

START_TEST(a_refusal_names_the_field_and_the_cause)
{
    const struct kl_schema *schema = &kl_metadata_schema.request;
    assert_refused(DECODER("\0\0\0\1\0\5abc"), schema, 1,
                   "MetadataRequest v1: topics.name: the input ends early");
    assert_refused(DECODER("\x7f\xff\xff\xff\0\0"), schema, 1,
                   "MetadataRequest v1: topics: the count is more than the rest of the input can "
                   "hold");
    assert_refused(DECODER("\xff\xff\xff\xff\x1f"), schema, 9,
                   "MetadataRequest v9: topics: a varint has more than 32 bits");
    assert_refused(DECODER("\2\x81\x80\2"), schema, 9,
                   "MetadataRequest v9: topics.name: the string is longer than 32767 bytes");
    assert_refused(DECODER(""), schema, 99, "MetadataRequest v99: the version is not known");
}
END_TEST

START_TEST(a_tagged_field_cannot_read_past_its_size)
{
    assert_refused(DECODER("\1\0\2\4abc"), &kl_begin_transaction_record_schema, 0,
                   "BeginTransactionRecord v0: name: the input ends early");
}
END_TEST

START_TEST(decoding_stops_at_the_arena_limit)
{
    struct kl_decoder decoder = DECODER("\0\0\0\4\0\0\0\0\0\0\0\0");
    struct kl_decoder tight = decoder;
    struct kl_metadata_request request;
    decoder.arena_limit = 4 * sizeof(struct kl_metadata_request_topic);
    tight.arena_limit = decoder.arena_limit - 1;

    ck_assert(!kl_decode(&tight, &kl_metadata_schema.request, 1, &request));
    ck_assert(tight.over_limit);
    ck_assert_uint_eq(arena.used_bytes, 0);
    ck_assert(kl_decode(&decoder, &kl_metadata_schema.request, 1, &request));
}
END_TEST

START_TEST(a_request_header_has_tags_only_in_flexible_versions)
{
    struct kl_decoder decoders[] = {
        DECODER("\0\3\0\x08\0\0\0\x2a\0\2idbody"), DECODER("\0\3\0\x09\0\0\0\x2a\0\2id\0body"),
        DECODER("\0\x12\0\x63\0\0\0\x2a\0\2idbody"), /* An unknown version. */
        DECODER("\x7f\0\0\0\0\0\0\x2a\0\2idbody"),   /* An unknown API. */
    };
    for (size_t i = 0; i < KL_COUNT_OF(decoders); i++) {
        struct kl_request_header header;
        ck_assert(kl_decode_request_header(&decoders[i], &header));
        ck_assert_int_eq(header.correlation_id, 42);
        ck_assert_text(header.client_id, "id");
        ck_assert_text(kl_bytes_str(decoders[i].rest), "body");
    }
}
END_TEST

START_TEST(schemas_are_found_by_key)
{
    ck_assert_ptr_eq(kl_api_schema_find(KL_API_FETCH), &kl_fetch_schema);
    ck_assert_ptr_eq(kl_metadata_records_find(2), &kl_topic_record_schema);
    ck_assert_ptr_null(kl_api_schema_find(-1));
    ck_assert_ptr_null(kl_metadata_records_find(999));
}
END_TEST

START_TEST(any_error_code_has_a_name)
{
    ck_assert_str_eq(kl_wire_error_name(41), "NOT_CONTROLLER");
    ck_assert_str_eq(kl_wire_error_name(-2), "UNKNOWN_SERVER_ERROR");
    ck_assert_str_eq(kl_wire_error_name(INT16_MAX), "UNKNOWN_SERVER_ERROR");
    ck_assert_ptr_null(kl_wire_error_message(KL_WIRE_NONE));
}
END_TEST

UNIT_CASE(decode, tc)
{
    tcase_add_checked_fixture(tc, NULL, free_arena);
    tcase_add_test(tc, fields_that_the_version_lacks_get_their_defaults);
    tcase_add_test(tc, null_is_accepted_only_in_versions_that_allow_it);
    tcase_add_test(tc, unknown_tags_are_skipped);
    tcase_add_test(tc, a_refusal_names_the_field_and_the_cause);
    tcase_add_test(tc, a_tagged_field_cannot_read_past_its_size);
    tcase_add_test(tc, decoding_stops_at_the_arena_limit);
    tcase_add_test(tc, a_request_header_has_tags_only_in_flexible_versions);
    tcase_add_test(tc, schemas_are_found_by_key);
    tcase_add_test(tc, any_error_code_has_a_name);
}
