/* The tokenizer and parser for JAAS configuration. */
#include "sasl/jaas.h"

#include "klamm/base/crypto.h"

/* Every other token is one of the characters "{};=", and has that character as its value. */
enum {
    TOKEN_END = 0,
    TOKEN_TEXT = 'a',
    TOKEN_BROKEN = '"'
};

struct parser {
    const char *at;
    const char *end;
    int line;
    struct kl_arena *arena;
    int token;
    const char *text; /* The token's text, if it is a TOKEN_TEXT. */
};

static bool is_at(const struct parser *parser, const char *prefix)
{
    return kl_str_starts_with((struct kl_str){ parser->at, (size_t)(parser->end - parser->at) },
                              kl_str_from(prefix));
}

static void skip_past(struct parser *parser, const char *terminator)
{
    while (parser->at < parser->end && !is_at(parser, terminator)) {
        parser->line += *parser->at++ == '\n';
    }
    parser->line += *terminator == '\n';
    parser->at += KL_MIN(strlen(terminator), (size_t)(parser->end - parser->at));
}

static void skip_blanks(struct parser *parser)
{
    while (parser->at < parser->end) {
        if (is_at(parser, "//")) {
            skip_past(parser, "\n");
        } else if (is_at(parser, "/*")) {
            parser->at += 2;
            skip_past(parser, "*/");
        } else if ((unsigned char)*parser->at <= ' ') {
            parser->line += *parser->at++ == '\n';
        } else {
            return;
        }
    }
}

/* Decodes an escape as Java's StreamTokenizer does: C's escapes are recognized, and a backslash
 * before any other character is dropped. */
static char take_escaped(struct parser *parser)
{
    static const char letters[] = "abfnrtv";
    static const char meanings[] = "\a\b\f\n\r\t\v";
    const char first = *parser->at++;
    if (first < '0' || first > '7') {
        const char *found = memchr(letters, first, sizeof(letters) - 1);
        return found ? meanings[found - letters] : first;
    }
    int value = first - '0';
    for (int left = first <= '3' ? 2 : 1;
         left > 0 && parser->at < parser->end && *parser->at >= '0' && *parser->at <= '7'; left--) {
        value = value * 8 + (*parser->at++ - '0');
    }
    return (char)value;
}

static int take_quoted(struct parser *parser, struct kl_buf *text)
{
    const char quote = *parser->at++;
    while (parser->at < parser->end && *parser->at != '\n') {
        char c = *parser->at++;
        if (c == quote) {
            return TOKEN_TEXT;
        }
        if (c == '\\' && parser->at < parser->end) {
            c = take_escaped(parser);
        }
        if (c == '\0') {
            break; /* A zero byte would silently truncate a password. */
        }
        kl_buf_append(text, &c, 1);
    }
    return TOKEN_BROKEN;
}

static void advance(struct parser *parser)
{
    skip_blanks(parser);
    if (parser->at == parser->end || strchr("{};=", *parser->at)) {
        parser->token = parser->at == parser->end ? TOKEN_END : *parser->at++;
        return;
    }
    struct kl_buf text = { 0 };
    parser->token = TOKEN_TEXT;
    if (*parser->at == '"' || *parser->at == '\'') {
        parser->token = take_quoted(parser, &text);
    } else {
        while (parser->at < parser->end && (unsigned char)*parser->at > ' ' &&
               !strchr("{};=\"'", *parser->at)) {
            kl_buf_append(&text, parser->at++, 1);
        }
    }
    parser->text = kl_arena_str(parser->arena, kl_buf_str(&text)).data;
    kl_buf_fini_secret(&text);
}

static bool take(struct parser *parser, int token, const char **text)
{
    if (parser->token != token) {
        return false;
    }
    if (text) {
        *text = parser->text;
    }
    advance(parser);
    return true;
}

static bool is_control_flag(const char *word)
{
    const struct kl_str flag = kl_str_from(word);
    return kl_str_is_nocase(flag, "required") || kl_str_is_nocase(flag, "requisite") ||
           kl_str_is_nocase(flag, "sufficient") || kl_str_is_nocase(flag, "optional");
}

/* The two functions below return NULL on success, and otherwise describe what was expected, for the
 * error message. */

static const char *take_modules(struct parser *parser, struct kl_jaas_module **next)
{
    for (const char *word; take(parser, TOKEN_TEXT, &word); next = &(*next)->next) {
        struct kl_jaas_module *module = *next = KL_ARENA_NEW(parser->arena, struct kl_jaas_module);
        module->class_name = word;
        if (!take(parser, TOKEN_TEXT, &word) || !is_control_flag(word)) {
            return "'required' after the login module's class";
        }
        while (take(parser, TOKEN_TEXT, &word)) {
            struct kl_jaas_option *option = KL_ARENA_NEW(parser->arena, struct kl_jaas_option);
            *option = (struct kl_jaas_option){ .name = word, .next = module->options };
            module->options = option;
            if (!take(parser, '=', NULL) || !take(parser, TOKEN_TEXT, &option->value)) {
                return "an option in the form name=\"value\"";
            }
        }
        if (!take(parser, ';', NULL)) {
            return "';' after the login module's options";
        }
    }
    return NULL;
}

static const char *take_sections(struct parser *parser, const char *wanted,
                                 struct kl_jaas_module **modules)
{
    for (const char *name; take(parser, TOKEN_TEXT, &name);) {
        struct kl_jaas_module *found = NULL;
        const char *missing =
            take(parser, '{', NULL) ? take_modules(parser, &found) : "'{' after the section's name";
        if (missing) {
            return missing;
        }
        if (!take(parser, '}', NULL) || !take(parser, ';', NULL)) {
            return "'};' at the end of the section";
        }
        if (kl_str_is_nocase(kl_str_from(name), wanted)) {
            if (*modules) {
                return "only one section of that name";
            }
            *modules = found;
        }
    }
    return NULL;
}

enum kl_status kl_jaas_parse(struct kl_str text, const char *section, struct kl_arena *arena,
                             struct kl_jaas_module **modules, struct kl_error *error)
{
    struct parser parser = { text.data, text.data + text.size, .line = 1, .arena = arena };
    if (is_at(&parser, "\xef\xbb\xbf")) {
        parser.at += 3;
    }
    advance(&parser);
    *modules = NULL;
    const char *missing =
        section ? take_sections(&parser, section, modules) : take_modules(&parser, modules);
    if (!missing && parser.token != TOKEN_END) {
        missing = section ? "a section's name" : "a login module's class";
    }
    return missing ? kl_fail(error, KL_INVALID, "line %d: expected %s", parser.line, missing)
                   : KL_OK;
}

const char *kl_jaas_option(const struct kl_jaas_module *module, const char *name)
{
    for (const struct kl_jaas_option *option = module ? module->options : NULL; option;
         option = option->next) {
        if (strcmp(option->name, name) == 0) {
            return option->value;
        }
    }
    return NULL;
}
