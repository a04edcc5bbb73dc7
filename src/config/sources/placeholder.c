/* Finds unresolved ${...} and $(...) placeholders in the values of settings. */
#include "klamm/config/placeholder.h"

#include <ctype.h>

#include "klamm/config/dynamic.h"
#include "validation/key.h"

/* The kind of value, which decides which text that looks like a placeholder may be genuine. */
enum text_kind {
    ORDINARY_TEXT,
    MAPPING_RULES,  /* ${name} is a regular expression's named group. */
    ONE_PASSWORD,   /* It may have any characters. */
    SECRET_OPTIONS, /* name=value pairs, of which some are passwords. */
};

struct placeholder {
    struct kl_str opening; /* Up to the end of the name, without a path or a default value. */
    char closing;
    bool has_provider;
    bool is_whole_text;
    bool is_whole_value; /* It is the whole text, or the whole value of one option in it. */
};

static bool is_name_character(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '.' || c == '-';
}

/* Whether these characters, just before and just after some text, make that text the whole value
 * of an option. Zero stands for the start or the end of the input. */
static bool enclose_value(char before, char after)
{
    if (before == '"' || before == '\'') {
        return after == before;
    }
    return before == '=' &&
           (after == '\0' || isspace((unsigned char)after) || strchr(",;]", after));
}

/* Whether a placeholder starts at text.data[start]. No variable's name starts with a digit. */
static bool parse_at(struct kl_str text, size_t start, struct placeholder *found)
{
    const char *dollar = text.data + start;
    const char *end = text.data + text.size;
    if (end - dollar < 4 || dollar[0] != '$' || (dollar[1] != '{' && dollar[1] != '(') ||
        isdigit((unsigned char)dollar[2])) {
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
    const bool is_at_end = last + 1 == end;
    found->is_whole_text = start == 0 && is_at_end;
    found->is_whole_value = found->is_whole_text ||
                            (start > 0 && enclose_value(dollar[-1], is_at_end ? '\0' : last[1]));
    return true;
}

static bool is_meant_as_placeholder(const struct placeholder *found, enum text_kind kind)
{
    switch (kind) {
    case MAPPING_RULES:
        return found->has_provider || found->is_whole_text;
    case ONE_PASSWORD:
        return found->is_whole_text;
    case SECRET_OPTIONS:
        return found->is_whole_value || found->closing == '}';
    default:
        return true;
    }
}

static enum kl_status check(struct kl_str text, enum text_kind kind, struct kl_error *error)
{
    for (size_t at = 0; at < text.size; at++) {
        struct placeholder found;
        if (!parse_at(text, at, &found) || !is_meant_as_placeholder(&found, kind)) {
            continue;
        }
        /* Inside a longer value, the name could be part of a real password. */
        if (kind == SECRET_OPTIONS && !found.is_whole_value) {
            found.opening.size = 2;
        }
        return kl_fail(error, KL_INVALID, "holds the unresolved placeholder %.*s%s%c; %s",
                       KL_STR_ARG(found.opening),
                       found.opening.size == 2 ? "..."
                       : found.has_provider    ? ":..."
                                               : "",
                       found.closing,
                       found.has_provider
                           ? "declare its provider in config.providers, or give the value itself"
                           : "give the value itself");
    }
    return KL_OK;
}

enum kl_status kl_placeholder_check_setting(struct kl_property property, struct kl_error *error)
{
    switch (kl_key_parse(property.key).id) {
    /* Klamm does not use the value. It may be meant for a plug-in of the cluster's Kafka nodes. */
    case KL_SET_NONE:
        return KL_OK;
    case KL_SET_SSL_PRINCIPAL_MAPPING_RULES:
    case KL_SET_SASL_KERBEROS_PRINCIPAL_TO_LOCAL_RULES:
        return check(property.value, MAPPING_RULES, error);
    /* A key store does not open with an unresolved password, so that mistake cannot admit
     * anyone. */
    case KL_SET_SSL_KEYSTORE_PASSWORD:
    case KL_SET_SSL_KEY_PASSWORD:
    case KL_SET_SSL_TRUSTSTORE_PASSWORD:
        return check(property.value, ONE_PASSWORD, error);
    default:
        return check(property.value,
                     kl_config_key_is_sensitive(property.key) ? SECRET_OPTIONS : ORDINARY_TEXT,
                     error);
    }
}

enum kl_status kl_placeholder_check_text(struct kl_str text, struct kl_error *error)
{
    return check(text, ORDINARY_TEXT, error);
}

enum kl_status kl_placeholder_check_password(struct kl_str text, struct kl_error *error)
{
    return check(text, ONE_PASSWORD, error);
}
