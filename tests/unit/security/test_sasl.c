#include <jansson.h>

#include "klamm/base/alloc.h"
#include "klamm/base/crypto.h"
#include "klamm/config/config.h"
#include "klamm/security/sasl.h"
#include "sasl/jaas.h"
#include "unit.h"

START_TEST(jaas_options_are_read_with_javas_escapes)
{
    struct kl_arena arena = { 0 };
    struct kl_jaas_module *module = NULL;
    ck_assert_ok(kl_jaas_parse(KL_STR("a.B Required x=1 x = \"a\\\"b;//\\101\\n\" // c\n"
                                      "/* d */ 'user_e@f'=true; c.D optional;"),
                               NULL, &arena, &module, NULL));
    ck_assert_str_eq(kl_jaas_option(module, "x"), "a\"b;//A\n");
    ck_assert_str_eq(kl_jaas_option(module, "user_e@f"), "true");
    ck_assert_str_eq(module->next->class_name, "c.D");
    kl_arena_fini(&arena);
}
END_TEST

START_TEST(a_jaas_file_cut_anywhere_is_an_error_that_quotes_nothing)
{
    const struct kl_str file = KL_STR("KafkaServer {\n a.B required p=\"secret\";\n};");
    for (size_t size = 1; size < file.size; size++) {
        struct kl_arena arena = { 0 };
        struct kl_jaas_module *module = NULL;
        struct kl_error error;
        ck_assert_int_eq(kl_jaas_parse((struct kl_str){ file.data, size }, "KafkaServer", &arena,
                                       &module, &error),
                         KL_INVALID);
        ck_assert(strncmp(error.message, "line ", 5) == 0 && !strstr(error.message, "secr"));
        kl_arena_fini(&arena);
    }
}
END_TEST

struct pair {
    struct kl_config *config;
    struct kl_sasl_context *server;
    struct kl_sasl_context *client;
};

static void open_pair(struct pair *pair)
{
    pair->config = kl_config_from_text(
        "sasl.enabled.mechanisms=SCRAM-SHA-256\n"
        "klamm.scram.initial.credentials=SCRAM-SHA-256=[name=\"a,b\",password=secret]\n"
        "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required "
        "username=\"a,b\" password=secret;\n");
    ck_assert_ok(kl_sasl_server_context_new(pair->config, "L", NULL, &pair->server, NULL));
    ck_assert_ok(
        kl_sasl_client_context_new(pair->config, "L", "SCRAM-SHA-256", &pair->client, NULL));
}

static void close_pair(struct pair *pair)
{
    kl_sasl_context_release(pair->client);
    kl_sasl_context_release(pair->server);
    kl_config_release(pair->config);
}

/* Runs an exchange, changing one byte of one of its four messages unless damaged is negative.
 * Returns whether both sides succeeded. */
static bool converse(const struct pair *pair, int damaged, struct kl_rng *rng)
{
    struct kl_sasl *sides[] = {
        kl_sasl_new(pair->client, KL_STR("SCRAM-SHA-256"), "host"),
        kl_sasl_new(pair->server, KL_STR("SCRAM-SHA-256"), NULL),
    };
    struct kl_buf message = { 0 };
    int content = 0;
    for (int turn = 0; turn < 5; turn++) {
        struct kl_buf next = { 0 };
        const enum kl_status status =
            kl_sasl_step(sides[turn % 2], kl_buf_bytes(&message), &next, NULL);
        kl_buf_fini(&message);
        message = next;
        content += status == KL_OK;
        if (status != KL_OK && status != KL_AGAIN) {
            break;
        }
        if (turn == damaged) {
            message.data[kl_rng_below(rng, message.size)] = "\0!\x80"[kl_rng_below(rng, 3)];
        }
    }
    if (content == 2) {
        ck_assert_str_eq(kl_sasl_user(sides[1]), "a,b");
    }
    kl_buf_fini(&message);
    kl_sasl_free(sides[0]);
    kl_sasl_free(sides[1]);
    return content == 2;
}

START_TEST(scram_succeeds_only_if_no_message_was_changed)
{
    struct pair pair;
    struct kl_rng rng = unit_rng();
    open_pair(&pair);
    ck_assert(converse(&pair, -1, &rng));
    for (int round = 0; round < 120; round++) {
        ck_assert(!converse(&pair, round % 4, &rng));
    }
    close_pair(&pair);
}
END_TEST

START_TEST(scram_rejects_an_oversized_unauthenticated_message)
{
    struct pair pair;
    open_pair(&pair);
    struct kl_sasl *server = kl_sasl_new(pair.server, KL_STR("SCRAM-SHA-256"), NULL);
    struct kl_buf first = { 0 };
    struct kl_buf reply = { 0 };
    struct kl_error error;
    kl_buf_printf(&first, "n,,n=ann,r=%0100000d", 0);
    ck_assert_int_eq(kl_sasl_step(server, kl_buf_bytes(&first), &reply, &error), KL_DENIED);
    ck_assert_ptr_nonnull(strstr(error.message, "100011 bytes"));
    kl_buf_fini(&first);
    kl_sasl_free(server);
    close_pair(&pair);
}
END_TEST

static size_t json_blocks;

static void *count_malloc(size_t size)
{
    json_blocks++;
    return malloc(size);
}

static void count_free(void *block)
{
    json_blocks -= block != NULL;
    free(block);
}

/* A key set whose only key has a modulus of all ones, so that it verifies no signature. */
static struct kl_config *new_oauth_config(void)
{
    char modulus[345] = "";
    memset(modulus, '_', sizeof(modulus) - 1);
    char *path = kl_format("%s/keys.json", unit_scratch_dir());
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    (void)fprintf(file, "{\"keys\":[{\"kty\":\"RSA\",\"e\":\"AQAB\",\"n\":\"%s\"}]}", modulus);
    ck_assert_int_eq(fclose(file), 0);
    char *text = kl_format("sasl.enabled.mechanisms=OAUTHBEARER\n"
                           "sasl.oauthbearer.expected.issuer=i\n"
                           "sasl.oauthbearer.expected.audience=a\n"
                           "sasl.oauthbearer.jwks.endpoint.url=file:%s\n",
                           path);
    struct kl_config *config = kl_config_from_text(text);
    free(text);
    free(path);
    return config;
}

START_TEST(a_refused_token_is_not_kept_while_its_client_is_awaited)
{
    json_set_alloc_funcs(count_malloc, count_free);
    struct kl_config *config = new_oauth_config();
    struct kl_sasl_context *context = NULL;
    ck_assert_ok(kl_sasl_server_context_new(config, "L", NULL, &context, NULL));
    struct kl_sasl *server = kl_sasl_new(context, KL_STR("OAUTHBEARER"), NULL);
    const size_t blocks_before = json_blocks;

    struct kl_buf message = { 0 };
    struct kl_buf reply = { 0 };
    kl_buf_printf(&message, "n,,\001auth=Bearer ");
    kl_base64_encode(&message, kl_str_bytes(KL_STR("{\"alg\":\"RS256\",\"x\":[{},{},{}]}")));
    kl_buf_printf(&message, ".e30.AAAA\001\001");
    ck_assert_int_eq(kl_sasl_step(server, kl_buf_bytes(&message), &reply, NULL), KL_AGAIN);
    ck_assert_uint_eq(json_blocks, blocks_before);

    kl_buf_fini(&message);
    kl_buf_fini(&reply);
    kl_sasl_free(server);
    kl_sasl_context_release(context);
    kl_config_release(config);
}
END_TEST

UNIT_CASE(sasl, tc)
{
    tcase_add_test(tc, jaas_options_are_read_with_javas_escapes);
    tcase_add_test(tc, a_jaas_file_cut_anywhere_is_an_error_that_quotes_nothing);
    tcase_add_test(tc, scram_succeeds_only_if_no_message_was_changed);
    tcase_add_test(tc, scram_rejects_an_oversized_unauthenticated_message);
    tcase_add_test(tc, a_refused_token_is_not_kept_while_its_client_is_awaited);
}
