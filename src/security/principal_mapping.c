/* Parses and applies principal mapping rules. */
#include "principal_mapping.h"

#include <ctype.h>

#include "klamm/base/alloc.h"
#include "klamm/base/assert.h"
#include "klamm/base/buf.h"
#include "klamm/base/regex.h"
#include "klamm/base/vec.h"

#define MAX_NAME_BYTES 4096
#define MAX_COMPONENTS 2

/* The syntax of each kind of rule, as a regular expression. Both use the same group names, and
 * match one rule up to the next comma. */
static const char subject_grammar[] =
    "\\s*(?:(?<default>DEFAULT)"
    "|RULE:(?<match>(?<from>(?:\\\\.|[^\\\\/])*))/(?<to>(?:\\\\.|[^\\\\/])*)/(?<case>[LU])?)"
    "\\s*(?:,|$)";
static const char kerberos_grammar[] =
    "\\s*(?:(?<default>DEFAULT)"
    "|RULE:\\[(?<count>\\d):(?<format>[^\\]]*)\\](?:\\((?<match>[^)]*)\\))?"
    "(?:s/(?<from>[^/]*)/(?<to>[^/]*)/(?<global>g)?)?/?(?<case>[LU])?)"
    "\\s*(?:,|$)";

struct rule {
    bool is_default;
    size_t component_count; /* Kerberos only, as is format. */
    char *format;
    pcre2_code *match; /* Must match the whole name. May be NULL, as may from. */
    pcre2_code *from;
    char *to; /* In PCRE2's syntax. */
    bool is_global;
    int (*change_case)(int);
};

struct kl_name_rules {
    KL_VEC(struct rule) list;
};

static enum kl_status compile(struct kl_str pattern, uint32_t options, pcre2_code **code,
                              struct kl_error *error)
{
    if (!pattern.data) {
        return KL_OK;
    }
    const enum kl_status status = kl_regex_compile(pattern, KL_REGEX_JAVA, options, code, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "the pattern '%.*s' is invalid", KL_STR_ARG(pattern));
    }
    return status;
}

/* Translates a Java replacement string into PCRE2's syntax. Java escapes characters with a
 * backslash, and Kafka treats a reference to a group that does not exist as literal text. */
static char *translate_replacement(struct kl_str java, const pcre2_code *from)
{
    uint32_t group_count = 0;
    pcre2_pattern_info(from, PCRE2_INFO_CAPTURECOUNT, &group_count);
    struct kl_buf out = { 0 };
    kl_buf_printf(&out, "%s", "");
    for (size_t i = 0; i < java.size; i++) {
        const bool is_escaped = java.data[i] == '\\' && i + 1 < java.size;
        const char c = java.data[i += is_escaped];
        const int next = i + 1 < java.size ? (unsigned char)java.data[i + 1] : 0;
        if (c != '$') {
            kl_buf_printf(&out, "%c", c);
        } else if (!is_escaped && isdigit(next) && (uint32_t)(next - '0') <= group_count) {
            uint32_t group = (uint32_t)(java.data[++i] - '0');
            while (i + 1 < java.size && isdigit((unsigned char)java.data[i + 1]) &&
                   group * 10 + (uint32_t)(java.data[i + 1] - '0') <= group_count) {
                group = group * 10 + (uint32_t)(java.data[++i] - '0');
            }
            kl_buf_printf(&out, "${%u}", group);
        } else {
            kl_buf_printf(&out, "%s", !is_escaped && next == '{' ? "$" : "$$");
        }
    }
    return (char *)out.data;
}

struct parsed {
    const pcre2_code *grammar;
    pcre2_match_data *data;
    const char *text;
};

/* The text of a named group, or a null string if the rule or its grammar has no such group. */
static struct kl_str part(const struct parsed *parsed, const char *name)
{
    const int group = pcre2_substring_number_from_name(parsed->grammar, (PCRE2_SPTR)name);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(parsed->data) + 2 * KL_MAX(group, 0);
    if (group < 0 || bounds[0] == PCRE2_UNSET) {
        return KL_STR_NULL;
    }
    return (struct kl_str){ parsed->text + bounds[0], bounds[1] - bounds[0] };
}

static enum kl_status read_rule(const struct parsed *parsed, struct rule *rule,
                                struct kl_error *error)
{
    const struct kl_str count = part(parsed, "count");
    const struct kl_str letter_case = part(parsed, "case");
    *rule = (struct rule){
        .is_default = part(parsed, "default").data,
        .component_count = count.data ? (size_t)(count.data[0] - '0') : 0,
        .format = (char *)kl_str_dup(part(parsed, "format")).data,
        .is_global = !count.data || part(parsed, "global").data,
        .change_case = !letter_case.data            ? NULL
                       : letter_case.data[0] == 'L' ? tolower
                                                    : toupper,
    };
    enum kl_status status =
        compile(part(parsed, "match"), PCRE2_ANCHORED | PCRE2_ENDANCHORED, &rule->match, error);
    if (status == KL_OK) {
        status = compile(part(parsed, "from"), 0, &rule->from, error);
    }
    if (rule->from) {
        rule->to = translate_replacement(part(parsed, "to"), rule->from);
    }
    return status;
}

static enum kl_status parse(const char *grammar_text, const char *text,
                            struct kl_name_rules **rules, struct kl_error *error)
{
    pcre2_code *grammar = NULL;
    enum kl_status status = compile(kl_str_from(grammar_text), PCRE2_ANCHORED, &grammar, error);
    KL_ASSERT(status == KL_OK);
    struct parsed parsed = { grammar, pcre2_match_data_create_from_pattern(grammar, NULL), text };

    *rules = KL_NEW(struct kl_name_rules);
    for (size_t at = 0; status == KL_OK && text[at] != '\0';) {
        if (pcre2_match(grammar, (PCRE2_SPTR)text, strlen(text), at, 0, parsed.data, NULL) < 0) {
            status = kl_fail(error, KL_INVALID, "there is no valid rule at '%s'", text + at);
            break;
        }
        struct rule rule;
        status = read_rule(&parsed, &rule, error);
        KL_VEC_PUSH(&(*rules)->list, rule);
        at = pcre2_get_ovector_pointer(parsed.data)[1];
    }
    pcre2_match_data_free(parsed.data);
    pcre2_code_free(grammar);
    if (status != KL_OK) {
        kl_name_rules_free(*rules);
        *rules = NULL;
    }
    return status;
}

enum kl_status kl_subject_rules_parse(const char *text, struct kl_name_rules **rules,
                                      struct kl_error *error)
{
    return parse(subject_grammar, text ? text : "DEFAULT", rules, error);
}

enum kl_status kl_kerberos_rules_parse(const char *text, struct kl_name_rules **rules,
                                       struct kl_error *error)
{
    return parse(kerberos_grammar, text ? text : "DEFAULT", rules, error);
}

void kl_name_rules_free(struct kl_name_rules *rules)
{
    if (!rules) {
        return;
    }
    KL_EACH(rule, rules->list) {
        free(rule->format);
        free(rule->to);
        pcre2_code_free(rule->match);
        pcre2_code_free(rule->from);
    }
    KL_VEC_FINI(&rules->list);
    free(rules);
}

/* NULL if the rule does not apply. */
static char *rewrite(const struct rule *rule, struct kl_str name)
{
    if (rule->match && !kl_regex_matches(rule->match, name)) {
        return NULL;
    }
    PCRE2_UCHAR replaced[MAX_NAME_BYTES];
    if (rule->from) {
        PCRE2_SIZE size = sizeof(replaced);
        const uint32_t options =
            PCRE2_SUBSTITUTE_UNSET_EMPTY | (rule->is_global ? PCRE2_SUBSTITUTE_GLOBAL : 0);
        if (pcre2_substitute(rule->from, (PCRE2_SPTR)name.data, name.size, 0, options, NULL, NULL,
                             (PCRE2_SPTR)rule->to, PCRE2_ZERO_TERMINATED, replaced, &size) < 0) {
            return NULL;
        }
        name = (struct kl_str){ (const char *)replaced, size };
    }
    char *result = (char *)kl_str_dup(name).data;
    for (size_t i = 0; rule->change_case && i < name.size; i++) {
        result[i] = (char)rule->change_case((unsigned char)result[i]);
    }
    return result;
}

char *kl_subject_rules_apply(const struct kl_name_rules *rules, const char *subject)
{
    KL_EACH(rule, rules->list) {
        char *name = rewrite(rule, kl_str_from(subject));
        if (name) {
            return name;
        }
    }
    return NULL;
}

/* parts[0] is the realm, and the components follow. */
static char *apply_kerberos_rule(const struct rule *rule, const struct kl_str *parts,
                                 size_t component_count, const char *default_realm)
{
    if (rule->is_default) {
        const bool is_local = default_realm && kl_str_is(parts[0], default_realm);
        return is_local ? (char *)kl_str_dup(parts[1]).data : NULL;
    }
    if (rule->component_count != component_count) {
        return NULL;
    }
    struct kl_buf base = { 0 };
    for (const char *at = rule->format; *at; at++) {
        if (at[0] == '$' && isdigit((unsigned char)at[1]) &&
            (size_t)(at[1] - '0') <= component_count) {
            kl_buf_append_str(&base, parts[*++at - '0']);
        } else {
            kl_buf_append(&base, at, 1);
        }
    }
    char *name = rewrite(rule, kl_buf_str(&base));
    kl_buf_fini(&base);
    return name;
}

char *kl_kerberos_rules_apply(const struct kl_name_rules *rules, struct kl_str principal,
                              const char *default_realm)
{
    struct kl_str parts[1 + MAX_COMPONENTS];
    struct kl_str components;
    size_t count = 0;
    if (!kl_str_split(&principal, '@', &components) || !principal.data ||
        memchr(principal.data, '@', principal.size)) {
        return NULL;
    }
    parts[0] = principal;
    while (count < MAX_COMPONENTS && kl_str_split(&components, '/', &parts[count + 1])) {
        count++;
    }
    if (components.data) {
        return NULL;
    }
    KL_EACH(rule, rules->list) {
        char *name = apply_kerberos_rule(rule, parts, count, default_realm);
        if (name && strpbrk(name, "/@")) {
            /* As in Kafka, a result that contains '/' or '@' is an error, and no later rule is
             * tried. */
            free(name);
            return NULL;
        }
        if (name) {
            return name;
        }
    }
    return NULL;
}
