/* Translates Java's and RE2's regular expressions into PCRE2's syntax, and compiles them. */
#include "klamm/base/regex.h"

#include <ctype.h>

#include "klamm/base/buf.h"

#define MAX_CLASS_DEPTH 16
#define RE2_MAX_REPEAT 1000

struct translator {
    const char *at;
    const char *end;
    bool is_java;
    struct kl_buf out;
    const char *problem; /* The first reason to refuse the pattern. */
};

/* What an escape or a member of a class stands for. */
enum item {
    ITEM_CHARACTER,
    ITEM_SET,       /* Such as \w. It cannot end a range. */
    ITEM_ASSERTION, /* Such as \b or a back-reference. It cannot be in a class. */
};

static void refuse(struct translator *translator, const char *problem)
{
    translator->problem = translator->problem ? translator->problem : problem;
    translator->at = translator->end;
}

static bool is_at(const struct translator *translator, const char *text)
{
    const struct kl_str rest = { translator->at, (size_t)(translator->end - translator->at) };
    return kl_str_starts_with(rest, kl_str_from(text));
}

static bool is_at_one_of(const struct translator *translator, const char *set)
{
    return translator->at < translator->end && *translator->at && strchr(set, *translator->at);
}

static bool take(struct translator *translator, const char *text)
{
    const bool is_found = is_at(translator, text);
    translator->at += is_found ? strlen(text) : 0;
    return is_found;
}

static struct kl_str take_span(struct translator *translator, const char *set, size_t most)
{
    struct kl_str span = { translator->at, 0 };
    for (; span.size < most && is_at_one_of(translator, set); span.size++) {
        translator->at++;
    }
    return span;
}

static struct kl_str take_until(struct translator *translator, const char *closing)
{
    struct kl_str span = { translator->at, 0 };
    for (; !take(translator, closing); translator->at++, span.size++) {
        if (translator->at == translator->end) {
            refuse(translator, "a name or a number in brackets is not closed");
            break;
        }
    }
    return span;
}

/* Copies one UTF-8 character so that it matches only itself, inside a class or outside. */
static void copy_literal(struct translator *translator, struct kl_buf *out)
{
    const unsigned char first = (unsigned char)*translator->at++;
    if (first < 0x80 && !isalnum(first)) {
        kl_buf_printf(out, "\\x{%x}", first);
        return;
    }
    kl_buf_append(out, &first, 1);
    while (translator->at < translator->end && (*translator->at & 0xc0) == 0x80) {
        kl_buf_append(out, translator->at++, 1);
    }
}

/* Java's names for the ASCII classes. */
static const char *const posix_names[] = {
    "Lower", "Upper", "ASCII", "Alpha", "Digit",  "Alnum", "Punct",
    "Graph", "Print", "Blank", "Cntrl", "XDigit", "Space",
};

/* Translates \p{name}, of which "\p" has been taken, into a member of a class. */
static void translate_property(struct translator *translator, bool is_negated, struct kl_buf *out)
{
    struct kl_str name =
        take(translator, "{") ? take_until(translator, "}") : take_span(translator, "CLMNPSZ", 1);
    for (size_t i = 0; i < KL_COUNT_OF(posix_names); i++) {
        if (kl_str_is(name, posix_names[i])) {
            if (!translator->is_java) {
                refuse(translator, "RE2's syntax writes an ASCII class as in [[:alpha:]]");
            }
            kl_buf_printf(out, "[:%s", is_negated ? "^" : "");
            for (const char *letter = posix_names[i]; *letter; letter++) {
                kl_buf_printf(out, "%c", tolower((unsigned char)*letter));
            }
            kl_buf_printf(out, ":]");
            return;
        }
    }
    /* PCRE2 has Unicode's own definition of a name such as IsAlpha or IsDigit, or none. */
    if (translator->is_java && kl_str_starts_with(name, KL_STR("Is"))) {
        name = (struct kl_str){ name.data + 2, name.size - 2 };
    }
    kl_buf_printf(out, "\\%c{%.*s}", is_negated ? 'P' : 'p', KL_STR_ARG(name));
}

/* Translates \xhh, \x{h...} or \uhhhh, of which the first two characters have been taken. */
static void translate_hex(struct translator *translator, size_t digit_count, struct kl_buf *out)
{
    const bool has_braces = digit_count == 2 && take(translator, "{");
    const struct kl_str digits =
        take_span(translator, "0123456789abcdefABCDEF", has_braces ? SIZE_MAX : digit_count);
    if (has_braces ? digits.size == 0 || !take(translator, "}") : digits.size != digit_count) {
        refuse(translator, "a hexadecimal escape lacks digits");
    }
    kl_buf_printf(out, "\\x{%.*s}", KL_STR_ARG(digits));
}

/* Java's octal escape is \0 and one to three digits. RE2's is up to three digits, where a single
 * one other than 0 would be a back-reference. */
static void translate_octal(struct translator *translator, struct kl_buf *out)
{
    translator->at += translator->is_java;
    const bool is_short = translator->is_java && !is_at_one_of(translator, "0123");
    const struct kl_str digits = take_span(translator, "01234567", is_short ? 2 : 3);
    if (digits.size == 0 || (!translator->is_java && digits.size == 1 && *digits.data != '0')) {
        refuse(translator, translator->is_java ? "an octal escape lacks digits"
                                               : "RE2's syntax has no back-references");
    }
    kl_buf_printf(out, "\\o{%.*s}", KL_STR_ARG(digits));
}

/* Translates an escape whose backslash has been taken. A set is written as a member of a class. */
static enum item translate_escape(struct translator *translator, struct kl_buf *out)
{
    const bool is_java = translator->is_java;
    if (translator->at == translator->end) {
        refuse(translator, "it ends in a backslash");
    } else if (!isalnum((unsigned char)*translator->at)) {
        copy_literal(translator, out);
    } else if (is_at_one_of(translator, "pP")) {
        translate_property(translator, *translator->at++ == 'P', out);
        return ITEM_SET;
    } else if (is_at_one_of(translator, is_java ? "xu" : "x")) {
        translate_hex(translator, *translator->at++ == 'x' ? 2 : 4, out);
    } else if (is_at_one_of(translator, is_java ? "0" : "0123456789")) {
        translate_octal(translator, out);
    } else if (!is_java && take(translator, "v")) {
        kl_buf_printf(out, "\\x{b}");
    } else if (is_at_one_of(translator, is_java ? "dDsSwWhHvV" : "dDsSwW")) {
        kl_buf_printf(out, "\\%c", *translator->at++);
        return ITEM_SET;
    } else if (is_at_one_of(translator, is_java ? "afnrte" : "afnrt")) {
        kl_buf_printf(out, "\\%c", *translator->at++);
    } else if (is_java && translator->end - translator->at > 1 && take(translator, "c")) {
        kl_buf_printf(out, "\\x{%x}", (unsigned char)*translator->at++ ^ 0x40U);
    } else if (is_java && take(translator, "k<")) {
        const struct kl_str name = take_until(translator, ">");
        kl_buf_printf(out, "\\k<%.*s>", KL_STR_ARG(name));
        return ITEM_ASSERTION;
    } else if (is_at_one_of(translator, is_java ? "AbBzZGRX123456789" : "AbBz")) {
        kl_buf_printf(out, "\\%c", *translator->at++);
        return ITEM_ASSERTION;
    } else {
        refuse(translator, is_java ? "it has an escape that is not supported"
                                   : "it has an escape that RE2's syntax lacks");
    }
    return ITEM_CHARACTER;
}

/* Translates \Q...\E, of which "\Q" has been taken. */
static void translate_quotation(struct translator *translator, struct kl_buf *out)
{
    while (translator->at < translator->end && !take(translator, "\\E")) {
        copy_literal(translator, out);
    }
}

static enum item translate_class_item(struct translator *translator, struct kl_buf *out)
{
    if (!take(translator, "\\")) {
        copy_literal(translator, out);
        return ITEM_CHARACTER;
    }
    const enum item item = translate_escape(translator, out);
    if (item == ITEM_ASSERTION) {
        refuse(translator, "a character class holds an escape that is not a character");
    }
    return item;
}

/* Translates one member of a class: a character, a range, or a set. A hyphen makes a range only
 * between two characters, so it is an ordinary character in [\w-.]. */
static void translate_member(struct translator *translator, struct kl_buf *out)
{
    if (!translator->is_java && is_at(translator, "[:") &&
        memmem(translator->at + 2, (size_t)(translator->end - translator->at - 2), ":]", 2)) {
        /* Any other text in the name would reach PCRE2 untranslated. */
        translator->at += strlen("[:");
        const char *negation = take(translator, "^") ? "^" : "";
        const struct kl_str name = take_span(translator, "abcdefghijklmnopqrstuvwxyz", SIZE_MAX);
        if (!take(translator, ":]")) {
            refuse(translator, "a named class must have the form [:alpha:]");
        }
        kl_buf_printf(out, "[:%s%.*s:]", negation, KL_STR_ARG(name));
        return;
    }
    if (translator->is_java && take(translator, "\\Q")) {
        translate_quotation(translator, out);
        return;
    }
    if (translate_class_item(translator, out) != ITEM_CHARACTER || is_at(translator, "-]") ||
        (translator->is_java && is_at(translator, "-[")) || !take(translator, "-")) {
        return;
    }
    kl_buf_printf(out, "-");
    if (translator->at < translator->end &&
        translate_class_item(translator, out) != ITEM_CHARACTER) {
        refuse(translator, "a range must end in a character");
    }
}

static void translate_class(struct translator *translator, int depth, struct kl_buf *out);

/* Translates a class's members up to its end, or in Java up to "&&". The plain members go into
 * members, and each nested class of Java's into nested, with a bar before it. */
// NOLINTNEXTLINE(misc-no-recursion): MAX_CLASS_DEPTH bounds it.
static void translate_union(struct translator *translator, int depth, bool is_first,
                            struct kl_buf *members, struct kl_buf *nested)
{
    /* A bracket in the first place is an ordinary character. */
    for (; translator->at < translator->end && (is_first || !is_at(translator, "]"));
         is_first = false) {
        if (translator->is_java && is_at(translator, "&&")) {
            break;
        }
        if (translator->is_java && take(translator, "[")) {
            kl_buf_printf(nested, "|");
            translate_class(translator, depth + 1, nested);
        } else {
            translate_member(translator, members);
        }
    }
}

/* Translates a class whose opening bracket has been taken. PCRE2 has neither Java's nested classes
 * nor its intersections, so those become alternatives and look-aheads before one character. */
// NOLINTNEXTLINE(misc-no-recursion): MAX_CLASS_DEPTH bounds it.
static void translate_class(struct translator *translator, int depth, struct kl_buf *out)
{
    const bool is_negated = take(translator, "^");
    struct kl_buf conditions = { 0 };
    struct kl_buf members = { 0 };
    struct kl_buf nested = { 0 };
    size_t operand_count = 0;
    if (depth > MAX_CLASS_DEPTH) {
        refuse(translator, "its character classes are nested too deeply");
    }
    do {
        members.size = nested.size = 0;
        translate_union(translator, depth, operand_count++ == 0, &members, &nested);
        if (members.size > 0) {
            kl_buf_printf(&conditions, "(?=[%.*s]%.*s)", KL_STR_ARG(kl_buf_str(&members)),
                          KL_STR_ARG(kl_buf_str(&nested)));
        } else if (nested.size > 0) {
            kl_buf_printf(&conditions, "(?=%s)", (const char *)nested.data + 1);
        } else {
            refuse(translator, "a character class, or one side of its &&, is empty");
        }
    } while (take(translator, "&&"));

    if (!take(translator, "]")) {
        refuse(translator, "a character class is not closed");
    } else if (operand_count == 1 && nested.size == 0) {
        kl_buf_printf(out, "[%s%.*s]", is_negated ? "^" : "", KL_STR_ARG(kl_buf_str(&members)));
    } else {
        kl_buf_printf(out, "(?:(?%c%.*s)(?s:.))", is_negated ? '!' : '=',
                      KL_STR_ARG(kl_buf_str(&conditions)));
    }
    kl_buf_fini(&conditions);
    kl_buf_fini(&members);
    kl_buf_fini(&nested);
}

/* Translates the start of a group, of which "(?" has been taken. */
static void translate_group(struct translator *translator)
{
    static const char *const java_groups[] = { "=", "!", "<=", "<!", ">" };
    struct kl_buf *out = &translator->out;
    kl_buf_printf(out, "(?");
    for (size_t i = 0; i < KL_COUNT_OF(java_groups); i++) {
        if (take(translator, java_groups[i])) {
            kl_buf_printf(out, "%s", java_groups[i]);
            if (!translator->is_java) {
                refuse(translator, "RE2's syntax has no look-around or other Perl extensions");
            }
            return;
        }
    }
    if (take(translator, "<") || (!translator->is_java && take(translator, "P<"))) {
        const struct kl_str name = take_until(translator, ">");
        kl_buf_printf(out, "P<%.*s>", KL_STR_ARG(name));
        return;
    }
    /* PCRE2 ignores case by Unicode's rules, with or without Java's flag u. */
    while (is_at_one_of(translator, translator->is_java ? "imsu-" : "imsU-")) {
        const char flag = *translator->at++;
        kl_buf_append(out, &flag, flag != 'u');
    }
    const bool opens_group = take(translator, ":");
    if (!opens_group && !take(translator, ")")) {
        refuse(translator, "it has a flag or a kind of group that is not supported");
    }
    kl_buf_printf(out, opens_group ? ":" : ")");
}

/* Takes *, +, ?, {n}, {n,} or {n,m}. Any other brace is an ordinary character in RE2. */
static struct kl_str take_quantifier(struct translator *translator)
{
    const char *start = translator->at;
    if (!take(translator, "{")) {
        return take_span(translator, "*+?", 1);
    }
    const struct kl_str least = take_span(translator, "0123456789", SIZE_MAX);
    const struct kl_str most =
        take(translator, ",") ? take_span(translator, "0123456789", SIZE_MAX) : least;
    if (least.size == 0 || !take(translator, "}")) {
        translator->at = start;
        return KL_STR("");
    }
    const struct kl_str text = { start, (size_t)(translator->at - start) };
    int64_t count;
    if (!translator->is_java &&
        (!kl_str_to_i64(most.size > 0 ? most : least, &count) || count > RE2_MAX_REPEAT)) {
        refuse(translator, "RE2's syntax repeats nothing more than 1000 times");
    }
    return text;
}

/* Copies a quantifier with the mark that makes it lazy or, in Java, possessive. */
static bool translate_quantifier(struct translator *translator)
{
    const struct kl_str quantifier = take_quantifier(translator);
    if (quantifier.size == 0) {
        return false;
    }
    kl_buf_append_str(&translator->out, quantifier);
    kl_buf_append_str(&translator->out, take_span(translator, translator->is_java ? "?+" : "?", 1));
    if (take_quantifier(translator).size > 0) {
        refuse(translator, "one quantifier follows another");
    }
    return true;
}

static void translate_escape_outside_class(struct translator *translator)
{
    struct kl_buf item = { 0 };
    const enum item kind = translate_escape(translator, &item);
    /* An assertion gets a group because PCRE2 allows no quantifier directly after one. */
    static const char *const brackets[][2] = {
        [ITEM_CHARACTER] = { "", "" },
        [ITEM_SET] = { "[", "]" },
        [ITEM_ASSERTION] = { "(?:", ")" },
    };
    const bool is_back_reference = item.size == 2 && isdigit(item.data[1]);
    if (is_back_reference && is_at_one_of(translator, "0123456789")) {
        refuse(translator, "a back-reference of several digits is not supported; name the group");
    }
    kl_buf_printf(&translator->out, "%s%.*s%s", brackets[kind][0], KL_STR_ARG(kl_buf_str(&item)),
                  brackets[kind][1]);
    kl_buf_fini(&item);
}

static void translate_next(struct translator *translator)
{
    struct kl_buf *out = &translator->out;
    if (translate_quantifier(translator)) {
        return;
    }
    if (take(translator, "\\Q")) {
        translate_quotation(translator, out);
    } else if (take(translator, "\\")) {
        translate_escape_outside_class(translator);
    } else if (take(translator, "[")) {
        translate_class(translator, 0, out);
    } else if (is_at(translator, "(*")) {
        refuse(translator, "a quantifier has nothing to repeat");
    } else if (take(translator, "(?")) {
        translate_group(translator);
    } else if (is_at_one_of(translator, "^$")) {
        kl_buf_printf(out, "(?:%c)", *translator->at++);
    } else if (is_at_one_of(translator, "()|.")) {
        kl_buf_append(out, translator->at++, 1);
    } else if (translator->is_java && is_at(translator, "{")) {
        refuse(translator, "a brace must start a quantifier, or have a backslash before it");
    } else {
        copy_literal(translator, out);
    }
}

enum kl_status kl_regex_compile(struct kl_str pattern, enum kl_regex_dialect dialect,
                                uint32_t options, pcre2_code **code, struct kl_error *error)
{
    pattern = pattern.data ? pattern : KL_STR("");
    struct translator translator = {
        .at = pattern.data,
        .end = pattern.data + pattern.size,
        .is_java = dialect == KL_REGEX_JAVA,
    };
    while (translator.at < translator.end) {
        translate_next(&translator);
    }
    *code = NULL;
    PCRE2_UCHAR reason[160] = "";
    if (!translator.problem) {
        int fault;
        PCRE2_SIZE position;
        const struct kl_bytes text = kl_buf_bytes(&translator.out);
        *code = pcre2_compile(text.data, text.size, options | PCRE2_UTF, &fault, &position, NULL);
        pcre2_get_error_message(fault, reason, sizeof(reason));
    }
    kl_buf_fini(&translator.out);
    return *code ? KL_OK
                 : kl_fail(error, KL_INVALID, "%s",
                           translator.problem ? translator.problem : (const char *)reason);
}

bool kl_regex_matches(const pcre2_code *code, struct kl_str text)
{
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    const int result = pcre2_match(code, (PCRE2_SPTR)text.data, text.size, 0, 0, data, NULL);
    pcre2_match_data_free(data);
    return result >= 0;
}
