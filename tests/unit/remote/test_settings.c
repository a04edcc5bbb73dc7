/* The plug-in's settings that are refused, and the handling of key pairs. */
#include "fixture.h"

static const struct sample_shape small = { .batch_count = 3, .value_bytes = 10 };

static const struct {
    const char *settings;
    const char *message;
} refusals[] = {
    { "rsm.config.encryption.enable=true",
      "rsm.config.encryption.enable: Klamm does not support this setting of the plug-in; the "
      "nearest is rsm.config.encryption.enabled" },
    { "rsm.config.segment.format=iceberg", "Iceberg" },
    { "rsm.config.fetch.chunk.cache.class=com.example.Cache",
      "rsm.config.fetch.chunk.cache.class" },
    { "rsm.config.fetch.chunk.cache.class=io.aiven.kafka.tieredstorage.fetch.cache.DiskChunkCache",
      "rsm.config.fetch.chunk.cache.path must be set" },
    { "rsm.config.fetch.chunk.cache.class=io.aiven.kafka.tieredstorage.fetch.cache.DiskChunkCache\n"
      "rsm.config.fetch.chunk.cache.path=/dev/null/cache",
      "cannot create a file in /dev/null/cache" },
    { COMPRESSED "rsm.config.chunk.size=67108865",
      "rsm.config.chunk.size may be at most 67108864" },
    { COMPRESSED "rsm.config.chunk.size=1023", "rsm.config.chunk.size must be at least 1024" },
    { "rsm.config.compression.heuristic.enabled=true", "needs rsm.config.compression.enabled" },
    { "rsm.config.encryption.enabled=true", "rsm.config.encryption.key.pair.id must be one of" },
    { "rsm.config.encryption.enabled=true\nrsm.config.encryption.key.pairs=a.b",
      "rsm.config.encryption.key.pairs.a.b.public.key.file is not set" },
};

START_TEST(a_setting_that_cannot_work_is_refused_by_name)
{
    struct fixture fixture = { 0 };
    ck_assert_int_ne(fixture_try_open(&fixture, refusals[_i].settings), KL_OK);
    ck_assert_says(fixture.error, refusals[_i].message);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(a_key_pair_that_could_not_decrypt_is_refused)
{
    struct fixture fixture = { 0 };
    fixture_add_key_pair(&fixture, "one", 1024);
    ck_assert_int_eq(fixture_try_open(&fixture, ENCRYPTED), KL_INVALID);
    ck_assert_says(fixture.error, "use an RSA key of 2048 bits or more");

    fixture_add_key_pair(&fixture, "two", 1536);
    const char *public_path = fixture_path(&fixture, "one.public");
    ck_assert_ok(kl_path_rename(fixture_path(&fixture, "two.public"), public_path, NULL));
    ck_assert_int_eq(fixture_try_open(&fixture, ENCRYPTED), KL_INVALID);
    ck_assert_says(fixture.error, "one: the private key does not belong to the public key");

    fixture_write_file(public_path, KL_BYTES_EMPTY);
    ck_assert_int_eq(fixture_try_open(&fixture, ENCRYPTED), KL_INVALID);
    ck_assert_says(fixture.error, "one.public is not an unencrypted RSA public key in PEM");
    fixture_fini(&fixture);
}
END_TEST

START_TEST(key_files_may_have_a_byte_order_mark_and_windows_line_ends)
{
    struct fixture fixture = { 0 };
    fixture_open(&fixture, ENCRYPTED);
    for (int i = 0; i < 2; i++) {
        const char *path = fixture_path(&fixture, i ? "one.private" : "one.public");
        struct kl_str rest = kl_str_trim(kl_bytes_str(fixture_read_file(&fixture, path)));
        struct kl_buf saved = { 0 };
        kl_buf_printf(&saved, "\xef\xbb\xbf");
        for (struct kl_str line; kl_str_split(&rest, '\n', &line);) {
            kl_buf_printf(&saved, "%.*s%s", KL_STR_ARG(line), rest.data ? "\r\n" : "");
        }
        fixture_write_file(path, kl_buf_bytes(&saved));
        kl_buf_fini(&saved);
    }
    fixture_open(&fixture, ENCRYPTED);
    fixture_fini(&fixture);
}
END_TEST

START_TEST(a_segment_needs_the_key_pair_that_it_was_encrypted_for)
{
    struct fixture fixture = { 0 };
    struct sample sample;
    sample_init(&sample, small);
    fixture_open(&fixture, ENCRYPTED);
    fixture_copy(&fixture, &sample);

    fixture_add_key_pair(&fixture, "two", 1536);
    fixture_open(&fixture, ENCRYPTED "rsm.config.encryption.key.pairs=two,one\n"
                                     "rsm.config.encryption.key.pair.id=two");
    ck_assert_ok(fixture_read_from(&fixture, &sample, 0, KL_MIB, NULL));

    fixture_open(&fixture, "rsm.config.encryption.key.pairs=two");
    ck_assert_int_eq(fixture_read_from(&fixture, &sample, 0, KL_MIB, NULL), KL_DENIED);
    ck_assert_says(fixture.error, "key pair one, which is not in rsm.config.encryption.key.pairs");

    fixture_add_key_pair(&fixture, "one", 1536);
    fixture_open(&fixture, ENCRYPTED);
    ck_assert_int_eq(fixture_read_from(&fixture, &sample, 0, KL_MIB, NULL), KL_DENIED);
    ck_assert_says(fixture.error, "does not decrypt it");
    sample_fini(&sample);
    fixture_fini(&fixture);
}
END_TEST

UNIT_CASE(settings, tc)
{
    tcase_add_loop_test(tc, a_setting_that_cannot_work_is_refused_by_name, 0,
                        KL_COUNT_OF(refusals));
    tcase_add_test(tc, a_key_pair_that_could_not_decrypt_is_refused);
    tcase_add_test(tc, key_files_may_have_a_byte_order_mark_and_windows_line_ends);
    tcase_add_test(tc, a_segment_needs_the_key_pair_that_it_was_encrypted_for);
}
