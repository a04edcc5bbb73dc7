#include "fixture.h"

START_TEST(values_are_parsed_by_type)
{
    struct kl_config *config = kl_config_from_text(
        "num.partitions=oops\nnum.partitions = +7 \nauto.create.topics.enable=FALSE\n"
        "log.cleaner.min.cleanable.ratio=.25\nlog.cleanup.policy= Compact , delete,\n"
        "delete.topic.enable=true");
    ck_assert_int_eq(kl_config_int(config, KL_SET_NUM_PARTITIONS), 7);
    ck_assert(!kl_config_bool(config, KL_SET_AUTO_CREATE_TOPICS_ENABLE));
    ck_assert_double_eq(kl_config_double(config, KL_SET_LOG_CLEANER_MIN_CLEANABLE_RATIO), 0.25);
    ck_assert_str_eq(kl_config_text(config, KL_SET_LOG_CLEANUP_POLICY), "compact,delete");
    ck_assert(kl_config_is_set(config, KL_SET_DELETE_TOPIC_ENABLE));
    ck_assert(!kl_config_is_set(config, KL_SET_MESSAGE_MAX_BYTES));
    kl_config_release(config);
}
END_TEST

static const struct {
    const char *text;
    int64_t retention_ms;
} retentions[] = {
    { "", 168 * INT64_C(3600000) },
    { "log.retention.hours=2", 7200000 },
    { "log.retention.hours=2147483647", INT32_MAX *INT64_C(3600000) },
    { "log.retention.hours=-1", -1 },
    { "log.retention.minutes=3\nlog.retention.hours=2", 180000 },
    { "log.retention.minutes=3\nlog.retention.ms=4\nlog.retention.hours=2", 4 },
};

START_TEST(the_finest_unit_that_is_set_wins)
{
    struct kl_config *config = kl_config_from_text(retentions[_i].text);
    ck_assert_int_eq(kl_config_long(config, KL_SET_LOG_RETENTION_MS), retentions[_i].retention_ms);
    kl_config_release(config);
}
END_TEST

static const char *const doubles[][2] = {
    { "1e-1", "0.1" },      { "1", "1.0" },
    { "0", "0.0" },         { ".00125", "0.00125" },
    { "0.0001", "1.0E-4" }, { "0.30000000000000004", "0.30000000000000004" },
};

START_TEST(a_fraction_reads_back_as_java_writes_it)
{
    char *text = kl_format("log.cleaner.min.cleanable.ratio=%s", doubles[_i][0]);
    struct kl_config *config = kl_config_from_text(text);
    ck_assert_str_eq(kl_config_text(config, KL_SET_LOG_CLEANER_MIN_CLEANABLE_RATIO),
                     doubles[_i][1]);
    kl_config_release(config);
    free(text);
}
END_TEST

START_TEST(an_override_beats_the_file)
{
    const struct loaded loaded = load("num.partitions=2", " num.partitions = 3");
    ck_assert_int_eq(kl_config_int(loaded.config, KL_SET_NUM_PARTITIONS), 3);
    ck_assert_str_eq(loaded.log, "");
    kl_config_release(loaded.config);
}
END_TEST

static const struct {
    const char *text, *override, *message;
} refusals[] = {
    { "\nnum.partitions=0", NULL,
      "server.properties: line 2: num.partitions: must be a whole number from 1 to 2147483647, "
      "not \"0\"" },
    { "num.partitions=2147483648", NULL, "from 1 to 2147483647" },
    { "num.partitions=", NULL, "not \"\"" },
    { "num.partitions=3 # three", NULL, "a comment needs a line of its own" },
    { "log.retention.ms=1d", NULL, "must be a whole number, -1 or more" },
    { "delete.topic.enable=yes", NULL, "must be true or false" },
    { "log.cleaner.min.cleanable.ratio=0,5", NULL, "a number from 0 to 1" },
    { "log.cleaner.min.cleanable.ratio=nan", NULL, "a number from 0 to 1" },
    { "log.cleanup.policy=compact,purge", NULL, "any of delete, compact" },
    { "compression.gzip.level=0", NULL, "must not be 0" },
    { "listener.name.plaintext.max.connections=-5", NULL, "line 1: listener.name.plaintext.max" },
    { "", "num.partitions=x", "--override: num.partitions: must be" },
    { "", "num.partitions", "must have the form key=value" },
    { "group.max.session.timeout.ms=5", NULL, "must not be below group.min.session.timeout.ms" },
    { "max.connections.per.ip=0", NULL, "would refuse everyone" },
    { "principal.builder.class=com.example.Builder", NULL, "line 1: principal.builder.class" },
    { "create.topic.policy.class.name=com.example.Policy", NULL, "would be unsafe" },
    { "listener.name.a.plain.sasl.server.callback.handler.class=x", NULL, "callback.handler" },
    { "remote.log.metadata.manager.class.name=x", NULL, "TopicBasedRemoteLogMetadataManager" },
    { "authoriser.class.name=x", NULL, "too like authorizer.class.name" },
};

START_TEST(a_bad_value_names_its_place_and_what_is_allowed)
{
    const struct loaded loaded = load(refusals[_i].text, refusals[_i].override);
    ck_assert_ptr_null(loaded.config);
    ck_assert_has(loaded.error.message, refusals[_i].message);
}
END_TEST

START_TEST(a_missing_file_is_named)
{
    struct kl_config *config;
    struct kl_error error;
    char *path = kl_format("%s/absent.properties", unit_scratch_dir());
    ck_assert_int_eq(kl_config_load(path, NULL, 0, &config, &error), KL_NOT_FOUND);
    ck_assert_has(error.message, path);
    free(path);
}
END_TEST

static const struct {
    const char *text, *warning;
} warnings[] = {
    { "\nnum.partition=3", "line 2: unknown key num.partition; the nearest is num.partitions" },
    { "LOG_DIRS=/x", "the nearest is log.dirs" },
    { "retention.ms=1", "the nearest is log.retention.ms" },
    { "metrics.num.samples=2\nmetrics.num.samples=3\nmetric.reporters=\nssl.provider=",
      "no effect in Klamm: metrics.num.samples, metric.reporters, ssl.provider\n" },
    { "listener.name.plaintext.num.partitions=3", "num.partitions cannot take this prefix" },
    { "listener.name.plain.max.connections=3", "there is no listener named plain" },
};

START_TEST(a_key_without_effect_is_reported)
{
    const struct loaded loaded = load(warnings[_i].text, NULL);
    ck_assert_ptr_nonnull(loaded.config);
    ck_assert_has(loaded.log, warnings[_i].warning);
    ck_assert_int_eq(kl_config_int(loaded.config, KL_SET_NUM_PARTITIONS), 1);
    kl_config_release(loaded.config);
}
END_TEST

START_TEST(a_secret_reaches_no_message)
{
    struct loaded loaded = load("sasl.oauthbearer.assertion.private.key.passphrase=hunter2", NULL);
    ck_assert_has(loaded.error.message, "sasl.oauthbearer.assertion.private.key.passphrase");
    ck_assert_ptr_null(strstr(loaded.error.message, "hunter2"));

    loaded = load("ssl.key.password=\nQmFzZTY0U2VjcmV0\nQW5kTW9yZU9mSXQ", NULL);
    ck_assert_has(loaded.log, "line 3: unknown key; does the line before lack a backslash?");
    ck_assert_ptr_null(strstr(loaded.log, "QmFz"));
    kl_config_release(loaded.config);
}
END_TEST

START_TEST(every_row_is_complete)
{
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        const struct kl_setting_row *row = kl_setting_row(id);
        const struct kl_str name = kl_str_from(row->name);
        ck_assert_int_eq(row->topic_only ? kl_setting_find_topic(name) : kl_setting_find(name), id);
        ck_assert_msg(kl_str_ends_with(kl_str_from(row->help), KL_STR(".")), "%s", row->name);
        ck_assert_msg(!strchr(row->help, '|'), "%s would break the page's table", row->name);
    }
}
END_TEST

UNIT_CASE(load, tc)
{
    tcase_add_test(tc, values_are_parsed_by_type);
    tcase_add_loop_test(tc, the_finest_unit_that_is_set_wins, 0, KL_COUNT_OF(retentions));
    tcase_add_loop_test(tc, a_fraction_reads_back_as_java_writes_it, 0, KL_COUNT_OF(doubles));
    tcase_add_test(tc, an_override_beats_the_file);
    tcase_add_loop_test(tc, a_bad_value_names_its_place_and_what_is_allowed, 0,
                        KL_COUNT_OF(refusals));
    tcase_add_test(tc, a_missing_file_is_named);
    tcase_add_loop_test(tc, a_key_without_effect_is_reported, 0, KL_COUNT_OF(warnings));
    tcase_add_test(tc, a_secret_reaches_no_message);
    tcase_add_test(tc, every_row_is_complete);
}
