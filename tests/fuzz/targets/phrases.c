/* Fuzzes the small parsers for values in settings and requests, such as JAAS configs, principal
 * mapping rules and addresses. The first piece names the parser, the second is the text to parse,
 * and any third is the value that the parsed result is applied to. */
#include <stdlib.h>

#include "fuzz.h"
#include "klamm/base/address.h"
#include "klamm/base/crypto.h"
#include "klamm/base/json.h"
#include "klamm/base/vec.h"
#include "klamm/config/client.h"
#include "klamm/group/pattern.h"
#include "klamm/replica/throttle.h"
#include "klamm/security/acl.h"
#include "klamm/security/scram.h"
#include "security/principal_mapping.h"
#include "security/sasl/jaas.h"

static struct kl_str slice(const struct fuzz_input *input, size_t index)
{
    return kl_bytes_str(fuzz_piece(input, index));
}

static void write_quoted(struct kl_buf *out, const char *text)
{
    kl_buf_printf(out, " \"");
    for (; *text; text++) {
        kl_buf_printf(out, "\\%03o", (uint8_t)*text);
    }
    kl_buf_printf(out, "\"");
}

/* Every parsed option must keep its value when it is written out and parsed again. */
static bool try_jaas(const struct fuzz_input *input)
{
    const char *section = input->count > 2 ? fuzz_text(input, 2) : NULL;
    struct kl_jaas_module *module = NULL;
    struct kl_error error = { 0 };
    if (kl_jaas_parse(slice(input, 1), section, input->arena, &module, &error) != KL_OK) {
        KL_ASSERT(kl_str_starts_with(kl_str_from(error.message), KL_STR("line ")));
        return false;
    }
    for (const struct kl_jaas_option *option = module ? module->options : NULL; option;
         option = option->next) {
        struct kl_buf text = { 0 };
        struct kl_jaas_module *again = NULL;
        kl_buf_printf(&text, "a.B required");
        write_quoted(&text, option->name);
        kl_buf_printf(&text, "=");
        write_quoted(&text, option->value);
        kl_buf_printf(&text, ";");
        FUZZ_MUST(kl_jaas_parse(kl_buf_str(&text), NULL, input->arena, &again, &error), error);
        KL_ASSERT(kl_str_is(kl_str_from(kl_jaas_option(again, option->name)), option->value));
        kl_buf_fini(&text);
    }
    return module != NULL;
}

static bool try_subject_rules(const struct fuzz_input *input)
{
    struct kl_name_rules *rules = NULL;
    struct kl_error error = { 0 };
    const bool is_valid =
        fuzz_is_ok(kl_subject_rules_parse(fuzz_text(input, 1), &rules, &error), &error);
    char *name = is_valid ? kl_subject_rules_apply(rules, fuzz_text(input, 2)) : NULL;
    const bool applies = name != NULL;
    free(name);
    kl_name_rules_free(rules);
    return applies;
}

static bool try_kerberos_rules(const struct fuzz_input *input)
{
    struct kl_name_rules *rules = NULL;
    struct kl_error error = { 0 };
    const bool is_valid =
        fuzz_is_ok(kl_kerberos_rules_parse(fuzz_text(input, 1), &rules, &error), &error);
    char *name = is_valid ? kl_kerberos_rules_apply(rules, slice(input, 2), "REALM") : NULL;
    const bool applies = name != NULL;
    KL_ASSERT(!applies || !strpbrk(name, "/@"));
    free(name);
    kl_name_rules_free(rules);
    return applies;
}

static bool try_credentials(const struct fuzz_input *input)
{
    struct kl_scram_credentials credentials = { 0 };
    struct kl_error error = { 0 };
    const enum kl_status status =
        kl_scram_parse_initial(fuzz_text(input, 1), input->arena, &credentials, &error);
    KL_EACH(credential, credentials) {
        KL_ASSERT(credential->user.size > 0 && credential->salt.size > 0);
        KL_ASSERT(credential->stored_key.size == (credential->hash == KL_SCRAM_SHA_256 ? 32 : 64));
    }
    return fuzz_is_ok(status, &error);
}

static bool try_pattern(const struct fuzz_input *input)
{
    struct kl_pattern *pattern = NULL;
    struct kl_error error = { 0 };
    bool matches = false;
    if (fuzz_is_ok(kl_pattern_new(slice(input, 1), &pattern, &error), &error)) {
        fuzz_is_ok(kl_pattern_match(pattern, slice(input, 2), &matches, &error), &error);
        kl_pattern_free(pattern);
    }
    return matches;
}

static bool try_range(const struct fuzz_input *input)
{
    struct kl_ip_range range;
    struct kl_ip ip;
    const bool covers = kl_acl_host_covers(slice(input, 1), slice(input, 2));
    if (!kl_ip_range_parse(slice(input, 1), &range) || !kl_ip_parse(slice(input, 2), &ip)) {
        return false;
    }
    char text[KL_IP_TEXT_SIZE];
    struct kl_ip again;
    const bool is_readable = kl_ip_parse(kl_str_from(kl_ip_format(&ip, text)), &again);
    KL_ASSERT(is_readable && memcmp(&ip, &again, sizeof(ip)) == 0);
    KL_ASSERT(kl_ip_range_contains(&range, &range.base));
    /* An ACL's host must not match an address outside its range. */
    KL_ASSERT(!covers || kl_ip_range_contains(&range, &ip));
    return covers;
}

static bool try_endpoint(const struct fuzz_input *input)
{
    struct kl_host_port address;
    const bool is_valid = kl_client_address_parse(slice(input, 1), input->arena, &address);
    KL_ASSERT(!is_valid || (address.port > 0 && !strpbrk(address.host, "[]/ ")));
    return is_valid;
}

static bool try_replicas(const struct fuzz_input *input)
{
    const struct kl_str list = slice(input, 1);
    const bool is_named = kl_throttle_names_replica(list, 3, 4);
    KL_ASSERT(!is_named || memchr(list.data, '*', list.size) || memchr(list.data, '4', list.size));
    return is_named;
}

static bool try_base64(const struct fuzz_input *input)
{
    struct kl_bytes bytes;
    if (!kl_base64_decode(slice(input, 1), input->arena, &bytes)) {
        return false;
    }
    struct kl_buf text = { 0 };
    struct kl_bytes again;
    kl_base64_encode(&text, bytes);
    const bool is_readable = kl_base64_decode(kl_buf_str(&text), input->arena, &again);
    KL_ASSERT(is_readable && kl_bytes_equal(bytes, again));
    kl_buf_fini(&text);
    return true;
}

static bool try_uuid(const struct fuzz_input *input)
{
    struct kl_uuid id;
    struct kl_uuid again;
    if (!kl_uuid_parse(slice(input, 1), &id)) {
        return false;
    }
    const bool is_readable = kl_uuid_parse(kl_str_from(kl_uuid_format(id).text), &again);
    KL_ASSERT(is_readable && kl_uuid_equal(id, again));
    return true;
}

static bool try_number(const struct fuzz_input *input)
{
    int64_t number;
    const bool is_number = kl_str_to_i64(slice(input, 1), &number);
    KL_ASSERT(!is_number || number == strtoll(fuzz_text(input, 1), NULL, 10));
    return is_number;
}

/* Compares Klamm's UTF-8 validation with jansson's independent one. */
static bool try_utf8(const struct fuzz_input *input)
{
    const struct kl_str text = slice(input, 1);
    json_t *strict = json_stringn(text.data, text.size);
    json_t *escaped = kl_json_text(text);
    KL_ASSERT(escaped && kl_str_is_utf8(text) == (strict != NULL));
    json_decref(strict);
    json_decref(escaped);
    return kl_str_is_utf8(text);
}

#define THEN FUZZ_SEPARATOR

static const struct {
    const char *name;
    bool (*try)(const struct fuzz_input *input);
    const char *example;
} languages[] = {
    { "jaas", try_jaas, "a.B Required x=1 y=\"a\\\"\\101\\n\" // c\n/* d */ 'e'=f; c.D optional;" },
    { "jaas", try_jaas,
      "Other { a.B sufficient; };\nKafkaServer { a.B required p=\"q\"; };" THEN "KafkaServer" },
    { "subject", try_subject_rules,
      "RULE:^CN=(.*?),O=(a\\/b)$/$1@$2\\$/U, DEFAULT" THEN "CN=ann,O=a/b" },
    { "kerberos", try_kerberos_rules,
      "RULE:[2:$1@$0](.*@REALM)s/@.*//g/L,RULE:[1:$1],DEFAULT" THEN "Ann/host@REALM" },
    { "scram", try_credentials,
      "SCRAM-SHA-512=[name=\"a,b\",salt=AAAA,saltedpassword=AAAA,iterations=4096];" },
    { "pattern", try_pattern,
      "(?i)(?P<n>a|[b-d\\]])+\\.\\Qx\\E\\d{1,3}\\pL?[[:alpha:]]*" THEN "ab.x12" },
    { "range", try_range, "127.0.0.0/9" THEN "127.0.0.1" },
    { "range", try_range, "::/127" THEN "::1" },
    { "endpoint", try_endpoint, "SSL://[::1]:9092" },
    { "replicas", try_replicas, "0:1, 3:4" },
    { "base64", try_base64, "a+b/cQ==" },
    { "uuid", try_uuid, "MkU3OEVBNTcwNTJENDM2Qg" },
    { "number", try_number, "-9223372036854775808" },
    { "utf8", try_utf8, "\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80" },
};

static bool run(const struct fuzz_input *input)
{
    for (size_t i = 0; i < KL_COUNT_OF(languages); i++) {
        if (kl_str_is(slice(input, 0), languages[i].name)) {
            return languages[i].try(input);
        }
    }
    return false;
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    (void)rng;
    for (size_t i = 0; i < KL_COUNT_OF(languages); i++) {
        fuzz_seed_text(
            kl_arena_format(arena, "%s" THEN "%s", languages[i].name, languages[i].example).data);
    }
}

const struct fuzz_target fuzz_phrases = { "phrases", seed, run };
