#include "fixture.h"
#include "klamm/base/vec.h"
#include "klamm/config/topic.h"

START_TEST(overrides_lie_over_the_brokers_settings)
{
    struct kl_config *config =
        kl_config_from_text("log.roll.hours=1\nmessage.max.bytes=5\ncompression.type=lz4");
    const struct kl_topic_config topic = kl_topic_config_resolve(
        config, properties("cleanup.policy=compact\nretention.ms=-1\nmax.message.bytes=bad\n"
                           "message.timestamp.type=LogAppendTime\ninternal.segment.bytes=100\n"
                           "from.a.newer.kafka=1"));
    ck_assert(topic.cleanup_compact && !topic.cleanup_delete && topic.log_append_time);
    ck_assert_int_eq(topic.retention_ms, -1);
    ck_assert_int_eq(topic.max_message_bytes, 5);
    ck_assert_int_eq(topic.segment_ms, 3600000);
    ck_assert_int_eq(topic.segment_bytes, 100);
    ck_assert_int_eq(topic.flush_ms, INT64_MAX);
    ck_assert_int_eq(topic.compression, KL_TOPIC_LZ4);
    kl_config_release(config);
}
END_TEST

static const struct {
    const char *text, *message;
} refusals[] = {
    { "retension.ms=1", "retension.ms; the nearest is retention.ms" },
    { "log.retention.ms=1", "Unknown topic config name" },
    { "retention.ms=-2", "retention.ms: must be a whole number, -1 or more" },
    { "segment.bytes=1048575", "from 1048576" },
    { "cleanup.policy=Compact", "any of delete, compact" },
    { "cleanup.policy=,", "any of delete, compact" },
    { "remote.storage.enable=TRUE\ncleanup.policy=compact", "cannot be tiered" },
    { "min.compaction.lag.ms=2\nmax.compaction.lag.ms=1", "must not be above" },
};

START_TEST(a_bad_override_is_refused)
{
    struct kl_config *config = kl_config_from_text("");
    struct kl_error error;
    ck_assert_int_ne(kl_topic_config_validate(config, properties(refusals[_i].text), &error),
                     KL_OK);
    ck_assert_has(error.message, refusals[_i].message);
    kl_config_release(config);
}
END_TEST

START_TEST(what_is_described_can_be_copied_to_another_topic)
{
    struct kl_config *config = kl_config_from_text("");
    struct kl_arena arena = { 0 };
    struct kl_config_entries entries = kl_config_describe_topic_defaults(config, &arena);
    ck_assert_uint_ge(entries.count, 37);
    KL_EACH(entry, entries) {
        const struct kl_property copy = { .key = entry->name, .value = entry->value };
        ck_assert_ok(kl_topic_config_validate(config, (struct kl_properties){ &copy, 1 }, NULL));
        ck_assert_int_eq(entry->source, KL_SOURCE_DEFAULT);
    }
    kl_arena_fini(&arena);
    kl_config_release(config);
}
END_TEST

START_TEST(the_source_tells_what_was_set_even_to_its_default)
{
    struct kl_config *config = kl_config_from_text("log.segment.bytes=1073741824");
    struct kl_arena arena = { 0 };
    struct kl_config_entries entries =
        kl_config_describe_topic(config, kl_config_describe_topic_defaults(config, &arena),
                                 properties("cleanup.policy=delete"), &arena);
    ck_assert_int_eq(find_entry(entries, "cleanup.policy")->source, KL_SOURCE_TOPIC);
    ck_assert_text(find_entry(entries, "cleanup.policy")->layers.items[1].name,
                   "log.cleanup.policy");
    ck_assert_int_eq(find_entry(entries, "segment.bytes")->source, KL_SOURCE_STATIC);
    ck_assert_text(find_entry(entries, "retention.ms")->value, "604800000");
    kl_arena_fini(&arena);
    kl_config_release(config);
}
END_TEST

START_TEST(one_topics_overrides_do_not_change_the_shared_defaults)
{
    struct kl_config *config = kl_config_from_text("");
    struct kl_arena arena = { 0 };
    const struct kl_config_entries defaults = kl_config_describe_topic_defaults(config, &arena);
    struct kl_config_entries entries = kl_config_describe_topic(
        config, defaults,
        properties("internal.segment.bytes=100\nfrom.a.newer.kafka=1\nretention.ms=5"), &arena);
    ck_assert_uint_eq(entries.count, defaults.count + 1);
    ck_assert_text(find_entry(entries, "internal.segment.bytes")->value, "100");
    ck_assert_text(find_entry(entries, "retention.ms")->value, "5");

    entries = kl_config_describe_topic(config, defaults, properties(""), &arena);
    ck_assert_uint_eq(entries.count, defaults.count);
    ck_assert_text(find_entry(entries, "retention.ms")->value, "604800000");
    kl_arena_fini(&arena);
    kl_config_release(config);
}
END_TEST

static const struct {
    const char *current, *items;
    bool append;
    const char *expected;
} edits[] = {
    { NULL, "compact", true, "delete,compact" },
    { "compact", "delete, compact", true, "compact,delete" },
    { "compact,delete", "delete,other", false, "compact" },
    { NULL, "delete", false, "" },
};

START_TEST(a_list_is_appended_to_and_subtracted_from)
{
    struct kl_arena arena = { 0 };
    struct kl_str edited;
    ck_assert_ok(kl_config_edit_list(true, KL_STR("cleanup.policy"), kl_str_from(edits[_i].current),
                                     kl_str_from(edits[_i].items), edits[_i].append, &arena,
                                     &edited, NULL));
    ck_assert_text(edited, edits[_i].expected);
    ck_assert_int_eq(kl_config_edit_list(true, KL_STR("retention.ms"), KL_STR_NULL, KL_STR("1"),
                                         edits[_i].append, &arena, &edited, NULL),
                     KL_INVALID);
    kl_arena_fini(&arena);
}
END_TEST

UNIT_CASE(topic, tc)
{
    tcase_add_test(tc, overrides_lie_over_the_brokers_settings);
    tcase_add_loop_test(tc, a_bad_override_is_refused, 0, KL_COUNT_OF(refusals));
    tcase_add_test(tc, what_is_described_can_be_copied_to_another_topic);
    tcase_add_test(tc, the_source_tells_what_was_set_even_to_its_default);
    tcase_add_test(tc, one_topics_overrides_do_not_change_the_shared_defaults);
    tcase_add_loop_test(tc, a_list_is_appended_to_and_subtracted_from, 0, KL_COUNT_OF(edits));
}
