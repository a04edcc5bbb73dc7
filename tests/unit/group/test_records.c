/* Tests the record formats, including the versions that only Kafka writes. */
#include "classic.h"
#include "klamm/base/endian.h"
#include "klamm/protocol/messages/group_records.h"

#define BYTES(literal) kl_str_bytes(KL_STR(literal))

/* The key of group "g", topic "a", partition 2, without the leading record type. */
#define OFFSET_KEY "\0\1g\0\1a\0\0\0\2"

START_TEST(an_offset_is_written_as_kafka_writes_it)
{
    COMMIT(.partition = 2, .offset = 7, .metadata = "m");
    const struct kl_coordinator_record *record = &fixture.log.items[0].record;
    ck_assert(kl_bytes_equal(record->key, BYTES("\0\1" OFFSET_KEY)));

    const struct kl_bytes head = BYTES("\0\4"
                                       "\0\0\0\0\0\0\0\7"
                                       "\0\0\0\5"
                                       "\2m"
                                       "\0\0\x01\x8b\xcf\xe5\x68\0"
                                       "\1\0\x10");
    ck_assert_uint_eq(record->value.size, head.size + 16);
    ck_assert_mem_eq(record->value.data, head.data, head.size);
    ck_assert_mem_eq(record->value.data + head.size, topic_id("a").bytes, 16);
}
END_TEST

START_TEST(every_version_of_an_offset_is_read)
{
    struct kl_offset_commit_value value = kl_offset_commit_value_defaults;
    value.offset = 7;
    value.leader_epoch = 3;
    const struct kl_bytes key = _i == 0 ? BYTES("\0\0" OFFSET_KEY) : BYTES("\0\1" OFFSET_KEY);
    ck_assert_ok(inject(key, embed(&kl_offset_commit_value_schema, (int16_t)_i, &value)));
    ck_assert_int_eq(committed("a", 2), 7);
    ck_assert_int_eq(fetch("g", "a", 2, false).committed_leader_epoch, _i >= 3 ? 3 : -1);
}
END_TEST

static struct kl_group_metadata_value group_of(const char *member_ids, const char *instance_id)
{
    struct kl_group_metadata_value value = kl_group_metadata_value_defaults;
    value.protocol_type = KL_STR("consumer");
    value.protocol = KL_STR("range");
    value.generation = 4;
    const struct kl_str_array ids = split_commas(member_ids);
    KL_EACH(id, ids) {
        struct kl_group_metadata_value_member *member =
            kl_group_metadata_value_member_push(&fixture.arena, &value.members);
        member->member_id = *id;
        member->group_instance_id = kl_str_from(instance_id);
        member->session_timeout = SESSION_MS;
    }
    return value;
}

START_TEST(every_version_of_a_group_is_read)
{
    const struct kl_group_metadata_value value = group_of("m", NULL);
    ck_assert_ok(
        inject(BYTES("\0\2\0\1g"), embed(&kl_group_metadata_value_schema, (int16_t)_i, &value)));
    fail_over();
    ck_assert_error(heartbeat(&(struct client){ .id = "m", .generation = 4 }), NONE);
    pass_ms(SESSION_MS);
    ck_assert_state("g", "Empty");
    ck_assert_int_eq(kl_load_i16(fixture.log.items[1].record.value.data), 3);
}
END_TEST

START_TEST(a_group_that_repeats_its_ids_keeps_the_last)
{
    const struct kl_group_metadata_value value = group_of("m,n,m,m", "instance");
    ck_assert_ok(inject(BYTES("\0\2\0\1g"), embed(&kl_group_metadata_value_schema, 3, &value)));
    ck_assert_uint_eq(describe("g").members.count, 1);
    ck_assert_text(describe("g").members.items[0].member_id, "m");
}
END_TEST

START_TEST(unknown_types_are_skipped_but_not_unknown_versions)
{
    ck_assert_ok(inject(BYTES("\0\x63\0\1g"), BYTES("a newer type")));
    ck_assert_ok(inject(BYTES("\x7f\xff"), KL_BYTES_NULL));
    ck_assert_ok(inject(BYTES("\xff\xff"), KL_BYTES_NULL));
    ck_assert_int_eq(inject(BYTES("\0\1" OFFSET_KEY), BYTES("\0\5")), KL_UNSUPPORTED);
    ck_assert_uint_eq(list_groups("", "").count, 0);
}
END_TEST

START_TEST(a_record_that_is_cut_short_is_corrupt)
{
    struct client client = { 0 };
    complete_rebalance(&client, 1);
    COMMIT(.member = client.id, .generation = 1);
    for (size_t i = 0; i < 2; i++) {
        const struct kl_coordinator_record whole = fixture.log.items[i].record;
        for (size_t size = 0; size < whole.key.size; size++) {
            ck_assert_int_eq(inject((struct kl_bytes){ whole.key.data, size }, whole.value),
                             KL_CORRUPT);
        }
        for (size_t size = 0; size < whole.value.size; size++) {
            ck_assert_int_eq(inject(whole.key, (struct kl_bytes){ whole.value.data, size }),
                             KL_CORRUPT);
        }
    }
}
END_TEST

UNIT_CASE(records, tc)
{
    tcase_add_checked_fixture(tc, fixture_start, fixture_stop);
    tcase_add_test(tc, an_offset_is_written_as_kafka_writes_it);
    tcase_add_loop_test(tc, every_version_of_an_offset_is_read, 0, 5);
    tcase_add_loop_test(tc, every_version_of_a_group_is_read, 0, 5);
    tcase_add_test(tc, a_group_that_repeats_its_ids_keeps_the_last);
    tcase_add_test(tc, unknown_types_are_skipped_but_not_unknown_versions);
    tcase_add_test(tc, a_record_that_is_cut_short_is_corrupt);
}
