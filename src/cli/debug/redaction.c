/* Finds secrets by the settings that hold them and by their form, and replaces them. */
#include "debug/redaction.h"

#include <unistd.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "klamm/base/assert.h"
#include "klamm/config/dynamic.h"

#define HIDDEN "(hidden)"

/* Shorter text occurs by chance too often to be replaced everywhere. */
#define MIN_SECRET_BYTES 4
#define MIN_STRAY_KEY_BYTES 8

/* What follows \K is the secret. A quote may have a backslash before it, inside a JSON string. */
static const char *const credential_patterns[] = {
    "://\\K[^/\\s\"]+(?=@)",
    "https?://[^\\s\"?]+\\?\\K[^\\s\"\\\\]+",
    ("(?i)(?:password|secret(?:[._]key)?|access[._]key(?:[._]id)?|token|credentials|\\buser_\\w+)"
     "[ \\t]*=[ \\t]*(?:\\\\?[\"']\\K[^\"\\\\\\n]+|\\K[^\\s\"\\\\]+)"),
    "-----BEGIN [A-Z ]*PRIVATE KEY-----\\K(?:[^-]++|-(?!----END))++",
    "(?i)\\bauthorization: *\\w+ \\K[^\\s\"\\\\]+",
};

static bool looks_like_a_setting(struct kl_str key)
{
    return key.size == strspn(key.data, "abcdefghijklmnopqrstuvwxyz0123456789._-") &&
           strchr(key.data, '.');
}

static bool is_stray(struct kl_str key)
{
    return !looks_like_a_setting(key) && kl_config_key_is_sensitive(key);
}

static void add_secret(struct kl_redaction *redaction, struct kl_str secret)
{
    if (secret.size >= MIN_SECRET_BYTES) {
        *kl_str_push(redaction->arena, &redaction->secrets) = secret;
    }
}

/* A JAAS entry, a list of credentials and a PEM key each hold secrets that may appear alone. */
static void learn_value(struct kl_redaction *redaction, struct kl_str value)
{
    value = kl_arena_str(redaction->arena, value);
    add_secret(redaction, value);
    struct kl_str rest = value;
    for (struct kl_str before, quoted;
         kl_str_split(&rest, '"', &before) && kl_str_split(&rest, '"', &quoted);) {
        if (!kl_str_ends_with(before, KL_STR("username="))) {
            add_secret(redaction, quoted);
        }
    }
    for (const char *at = value.data; *at; at += *at != '\0') {
        const size_t size = strcspn(at, " \t\r\n=,;[]");
        const bool follows_password = kl_str_ends_with(
            (struct kl_str){ value.data, (size_t)(at - value.data) }, KL_STR("password="));
        if (follows_password || strstr(value.data, "PRIVATE KEY-----")) {
            add_secret(redaction, (struct kl_str){ at, size });
        }
        at += size;
    }
}

static bool names_a_secret(const char *name)
{
    static const char *const words[] = {
        "password", "secret", "token", "jaas", "credential", "key"
    };
    for (size_t i = 0; i < KL_COUNT_OF(words); i++) {
        if (strcasestr(name, words[i])) {
            return true;
        }
    }
    return false;
}

void kl_redaction_learn(struct kl_redaction *redaction, struct kl_properties properties)
{
    KL_EACH(property, properties) {
        if (is_stray(property->key) && property->key.size >= MIN_STRAY_KEY_BYTES) {
            *kl_str_push(redaction->arena, &redaction->stray_keys) = property->key;
        }
        if (kl_config_key_is_sensitive(property->key)) {
            learn_value(redaction, property->value);
        }
    }
}

void kl_redaction_learn_environment(struct kl_redaction *redaction)
{
    for (char **variable = environ; *variable; variable++) {
        struct kl_str value = kl_str_from(*variable);
        struct kl_str name;
        if (kl_str_split(&value, '=', &name) && value.data &&
            names_a_secret(kl_arena_str(redaction->arena, name).data)) {
            learn_value(redaction, value);
        }
    }
}

void kl_redaction_write_properties(struct kl_properties properties, struct kl_buf *out)
{
    KL_EACH(property, properties) {
        if (is_stray(property->key)) {
            kl_buf_printf(out, "# Line %d is not a setting, and is hidden.\n", property->line);
        } else {
            kl_properties_append(out, property->key.data,
                                 kl_config_key_is_sensitive(property->key) ? KL_STR(HIDDEN)
                                                                           : property->value);
        }
    }
}

/* Everything is searched for in the original text, and marked. Replacing one secret first could
 * break up another, or the word before it that a pattern needs. */

static void mark_matches(struct kl_bytes text, const char *pattern, bool *is_secret)
{
    int fault;
    PCRE2_SIZE fault_offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, 0, &fault, &fault_offset, NULL);
    KL_ASSERT(code);
    pcre2_match_data *match = pcre2_match_data_create_from_pattern(code, NULL);
    const PCRE2_SIZE *range = pcre2_get_ovector_pointer(match);
    size_t at = 0;
    int outcome;
    while ((outcome = pcre2_match(code, text.data, text.size, at, 0, match, NULL)) > 0) {
        memset(is_secret + range[0], true, range[1] - range[0]);
        at = range[1];
    }
    /* Text that could not be searched is not kept. */
    if (outcome != PCRE2_ERROR_NOMATCH) {
        memset(is_secret + at, true, text.size - at);
    }
    pcre2_match_data_free(match);
    pcre2_code_free(code);
}

static void mark_each(struct kl_bytes text, struct kl_str_array literals, bool *is_secret)
{
    const uint8_t *end = text.data + text.size;
    KL_EACH(literal, literals) {
        for (const uint8_t *at = text.data;
             (at = memmem(at, (size_t)(end - at), literal->data, literal->size)); at++) {
            memset(is_secret + (at - text.data), true, literal->size);
        }
    }
}

static void redact(struct kl_buf *text, struct kl_str_array stray_keys, struct kl_str_array secrets)
{
    const struct kl_bytes original = kl_buf_bytes(text);
    bool *is_secret = KL_NEW_ARRAY(bool, original.size + 1);
    mark_each(original, stray_keys, is_secret);
    mark_each(original, secrets, is_secret);
    for (size_t i = 0; i < KL_COUNT_OF(credential_patterns); i++) {
        mark_matches(original, credential_patterns[i], is_secret);
    }
    struct kl_buf result = { 0 };
    for (size_t i = 0; i < original.size; i++) {
        if (!is_secret[i]) {
            kl_buf_append(&result, &original.data[i], 1);
        } else if (!is_secret[i + 1]) {
            kl_buf_append_str(&result, KL_STR(HIDDEN));
        }
    }
    free(is_secret);
    kl_buf_fini(text);
    *text = result;
}

void kl_redact(const struct kl_redaction *redaction, struct kl_buf *text)
{
    redact(text, redaction->stray_keys, (struct kl_str_array){ 0 });
}

void kl_redact_secrets(const struct kl_redaction *redaction, struct kl_buf *text)
{
    redact(text, redaction->stray_keys, redaction->secrets);
}
