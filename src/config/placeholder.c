#include "klamm/config/placeholder.h"

#include <ctype.h>

#include "key.h"
#include "klamm/config/dynamic.h"

/* Which ${NAME} in a value is a placeholder. A provider's reference always is. */
enum name_rule {
    ANY_NAME,
    DELIMITED_NAME,
    NO_NAME,
};

struct placeholder {
    struct kl_str opening; /* Up to the end of the name, without a path or a default value. */
    char closing;
    bool has_provider;
    bool is_delimited; /* It is a whole value, list item or option, and not part of a word. */
};

static bool is_name_character(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '.' || c == '-';
}

static bool is_delimiter(char c)
{
    return isspace((unsigned char)c) || strchr("\"'=,;[]", c);
}

/* Whether a placeholder starts at text.data[start]. */
static bool parse_at(struct kl_str text, size_t start, struct placeholder *found)
{
    const char *dollar = text.data + start;
    const char *end = text.data + text.size;
    if (end - dollar < 4 || dollar[0] != '$' || (dollar[1] != '{' && dollar[1] != '(')) {
        return false;
    }
    const char *name_end = dollar + 2;
    while (name_end < end && is_name_character(*name_end)) {
        name_end++;
    }
    found->opening = (struct kl_str){ dollar, (size_t)(name_end - dollar) };
    found->closing = dollar[1] == '{' ? '}' : ')';
    if (name_end == dollar + 2 || name_end == end) {
        return false;
    }
    found->has_provider = found->closing == '}' && *name_end == ':';
    const char *last =
        found->has_provider ? memchr(name_end, '}', (size_t)(end - name_end)) : name_end;
    if (!last || *last != found->closing) {
        return false;
    }
    found->is_delimited =
        (start == 0 || is_delimiter(dollar[-1])) && (last + 1 == end || is_delimiter(last[1]));
    return true;
}

static bool counts(const struct placeholder *found, enum name_rule rule)
{
    if (found->has_provider) {
        return true;
    }
    return rule != NO_NAME && (found->is_delimited || (rule == ANY_NAME && found->closing == '}'));
}

static enum kl_status check(struct kl_str text, enum name_rule rule, bool is_secret,
                            struct kl_error *error)
{
    for (size_t at = 0; at < text.size; at++) {
        struct placeholder found;
        if (!parse_at(text, at, &found) || !counts(&found, rule)) {
            continue;
        }
        /* Inside a longer word, it could be part of a real password. */
        if (is_secret && !found.is_delimited) {
            found.opening.size = 2;
        }
        return kl_fail(error, KL_INVALID, "holds the unresolved placeholder %.*s%s%c; %s",
                       KL_STR_ARG(found.opening),
                       found.opening.size == 2 ? "..."
                       : found.has_provider    ? ":..."
                                               : "",
                       found.closing,
                       found.has_provider
                           ? "Klamm has no config providers, so give the value itself"
                           : "give the value itself");
    }
    return KL_OK;
}

static enum name_rule rule_for(enum kl_setting id)
{
    switch (id) {
    /* In these, ${name} is a regular expression's named group. */
    case KL_SET_SSL_PRINCIPAL_MAPPING_RULES:
    case KL_SET_SASL_KERBEROS_PRINCIPAL_TO_LOCAL_RULES:
        return NO_NAME;
    /* These may hold any characters, and a store does not open with the wrong ones. */
    case KL_SET_SSL_KEYSTORE_PASSWORD:
    case KL_SET_SSL_KEY_PASSWORD:
    case KL_SET_SSL_TRUSTSTORE_PASSWORD:
        return DELIMITED_NAME;
    default:
        return ANY_NAME;
    }
}

enum kl_status kl_placeholder_check_setting(struct kl_property property, struct kl_error *error)
{
    return check(property.value, rule_for(kl_key_parse(property.key).id),
                 kl_config_key_is_sensitive(property.key), error);
}

enum kl_status kl_placeholder_check_secret(struct kl_str text, struct kl_error *error)
{
    return check(text, ANY_NAME, true, error);
}
