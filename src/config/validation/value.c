/* Parses a setting's value by its type, range and choices. */
#include "validation/value.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "klamm/base/assert.h"
#include "klamm/base/vec.h"

#define MAX_QUOTED_BYTES 80

struct kl_str_list kl_list_split(struct kl_str text, struct kl_arena *arena)
{
    struct kl_str item;
    size_t count = 0;
    for (struct kl_str rest = text; kl_str_split(&rest, ',', &item);) {
        count += kl_str_trim(item).size > 0;
    }
    struct kl_str *items = KL_ARENA_ARRAY(arena, struct kl_str, count);
    for (struct kl_str *next = items; kl_str_split(&text, ',', &item);) {
        if (kl_str_trim(item).size > 0) {
            *next++ = kl_arena_str(arena, kl_str_trim(item));
        }
    }
    return (struct kl_str_list){ items, count };
}

struct kl_str kl_list_join(struct kl_str_list list, struct kl_arena *arena)
{
    struct kl_buf text = { 0 };
    KL_EACH(item, list) {
        kl_buf_printf(&text, "%s%.*s", item == list.items ? "" : ",", KL_STR_ARG(*item));
    }
    const struct kl_str joined = kl_arena_str(arena, kl_buf_str(&text));
    kl_buf_fini(&text);
    return joined;
}

bool kl_list_has_nocase(struct kl_str_list list, const char *item)
{
    KL_EACH(candidate, list) {
        if (kl_str_is_nocase(*candidate, item)) {
            return true;
        }
    }
    return false;
}

static int64_t type_max(enum kl_setting_type type)
{
    switch (type) {
    case KL_TYPE_SHORT:
        return INT16_MAX;
    case KL_TYPE_INT:
        return INT32_MAX;
    default:
        return INT64_MAX;
    }
}

static int64_t lowest(const struct kl_setting_row *row)
{
    return row->has_range ? row->min : -type_max(row->type) - 1;
}

static int64_t highest(const struct kl_setting_row *row)
{
    return row->has_range ? KL_MIN(row->max, type_max(row->type)) : type_max(row->type);
}

static void append_range(const struct kl_setting_row *row, struct kl_buf *out)
{
    if (highest(row) < INT64_MAX) {
        kl_buf_printf(out, " from %" PRId64 " to %" PRId64, lowest(row), highest(row));
    } else if (row->has_range) {
        kl_buf_printf(out, ", %" PRId64 " or more", row->min);
    }
}

static void append_choices(const struct kl_setting_row *row, struct kl_buf *out)
{
    const char *separator = row->type == KL_TYPE_LIST ? "any of " : "one of ";
    struct kl_str rest = kl_str_from(row->choices);
    for (struct kl_str choice; kl_str_split(&rest, ',', &choice); separator = ", ") {
        kl_buf_printf(out, "%s%.*s", separator, KL_STR_ARG(choice.size ? choice : KL_STR("\"\"")));
    }
}

void kl_setting_allowed(const struct kl_setting_row *row, struct kl_buf *out)
{
    switch (row->type) {
    case KL_TYPE_BOOLEAN:
        kl_buf_printf(out, "true or false");
        break;
    case KL_TYPE_SHORT:
    case KL_TYPE_INT:
    case KL_TYPE_LONG:
    case KL_TYPE_DOUBLE:
        kl_buf_printf(out, row->type == KL_TYPE_DOUBLE ? "a number" : "a whole number");
        append_range(row, out);
        break;
    default:
        append_choices(row, out);
        break;
    }
}

static bool parse_boolean(struct kl_str text, struct kl_value *value)
{
    value->number = kl_str_is_nocase(text, "true");
    value->text = value->number ? "true" : "false";
    return kl_str_is_nocase(text, value->text);
}

static bool parse_integer(const struct kl_setting_row *row, struct kl_str text,
                          struct kl_arena *arena, struct kl_value *value)
{
    if (!kl_str_to_i64(text, &value->number)) {
        return false;
    }
    value->text = kl_arena_format(arena, "%" PRId64, value->number).data;
    value->real = (double)value->number;
    return value->number >= lowest(row) && value->number <= highest(row);
}

/* Formats a double as Java does, since tools compare the text that they read back: the fewest
 * digits that keep the value, with at least one after the point. */
static const char *format_double(double number, struct kl_arena *arena)
{
    char text[32];
    int decimals = 0;
    do {
        (void)snprintf(text, sizeof(text), "%.*e", decimals++, number);
    } while (strtod(text, NULL) != number);
    decimals--;

    char *mark = strchr(text, 'e');
    const int exponent = (int)strtol(mark + 1, NULL, 10);
    if (exponent >= -3 && exponent < 7) {
        return kl_arena_format(arena, "%.*f", KL_MAX(decimals - exponent, 1), number).data;
    }
    *mark = '\0';
    return kl_arena_format(arena, "%s%sE%d", text, decimals > 0 ? "" : ".0", exponent).data;
}

static bool parse_double(const struct kl_setting_row *row, struct kl_arena *arena,
                         struct kl_value *value)
{
    char *end;
    value->real = strtod(value->text, &end);
    if (end == value->text || *end != '\0' || strpbrk(value->text, "xX") ||
        !isfinite(value->real)) {
        return false;
    }
    value->text = format_double(value->real, arena);
    return !row->has_range || (value->real >= (double)row->min &&
                               (row->max == INT64_MAX || value->real <= (double)row->max));
}

/* Returns the index of *text among the row's choices, or -1. On a match, *text becomes the
 * table's spelling. */
static int match_choice(const struct kl_setting_row *row, bool is_exact, struct kl_arena *arena,
                        struct kl_str *text)
{
    struct kl_str rest = kl_str_from(row->choices);
    struct kl_str choice;
    for (int position = 0; kl_str_split(&rest, ',', &choice); position++) {
        if (is_exact ? kl_str_equal(choice, *text) : kl_str_is_nocase(choice, text->data)) {
            *text = kl_arena_str(arena, choice);
            return position;
        }
    }
    return -1;
}

static bool parse_list(const struct kl_setting_row *row, struct kl_str text, bool is_exact,
                       struct kl_arena *arena, struct kl_value *value)
{
    value->list = kl_list_split(text, arena);
    if (row->choices) {
        struct kl_str *items = KL_ARENA_ARRAY(arena, struct kl_str, value->list.count);
        for (size_t i = 0; i < value->list.count; i++) {
            items[i] = value->list.items[i];
            const int position = match_choice(row, is_exact, arena, &items[i]);
            if (position < 0) {
                return false;
            }
            value->number |= INT64_C(1) << position;
        }
        value->list.items = items;
    }
    value->text = kl_list_join(value->list, arena).data;
    return value->list.count > 0 || text.size == 0;
}

static bool parse_text(const struct kl_setting_row *row, struct kl_str text, bool is_exact,
                       struct kl_arena *arena, struct kl_value *value)
{
    if (row->choices) {
        value->number = match_choice(row, is_exact, arena, &text);
        value->text = text.data;
    }
    return value->number >= 0;
}

/* text must be NUL-terminated. */
static bool parse_as_type(const struct kl_setting_row *row, struct kl_str text, bool is_exact,
                          struct kl_arena *arena, struct kl_value *value)
{
    *value = (struct kl_value){ .text = text.data, .source = value->source };
    if (strlen(text.data) != text.size) {
        return false;
    }
    switch (row->type) {
    case KL_TYPE_BOOLEAN:
        return parse_boolean(text, value);
    case KL_TYPE_SHORT:
    case KL_TYPE_INT:
    case KL_TYPE_LONG:
        return parse_integer(row, text, arena, value);
    case KL_TYPE_DOUBLE:
        return parse_double(row, arena, value);
    case KL_TYPE_LIST:
        return parse_list(row, text, is_exact, arena, value);
    default:
        return parse_text(row, text, is_exact, arena, value);
    }
}

static enum kl_status refuse(const struct kl_setting_row *row, struct kl_str text,
                             struct kl_error *error)
{
    struct kl_buf allowed = { 0 };
    kl_setting_allowed(row, &allowed);
    if (allowed.size == 0) {
        kl_buf_printf(&allowed, row->type == KL_TYPE_LIST ? "items with commas between"
                                                          : "text without NUL characters");
    }
    if (row->type != KL_TYPE_PASSWORD && text.size <= MAX_QUOTED_BYTES) {
        kl_buf_printf(&allowed, ", not \"%s\"", text.data);
        if (strstr(text.data, " #") || strstr(text.data, "\t#")) {
            kl_buf_printf(&allowed, " (a comment needs a line of its own)");
        }
    }
    kl_fail(error, KL_INVALID, "must be %.*s", KL_STR_ARG(kl_buf_str(&allowed)));
    kl_buf_fini(&allowed);
    return KL_INVALID;
}

static enum kl_status parse(enum kl_setting id, struct kl_str text, bool is_exact,
                            struct kl_arena *arena, struct kl_value *value, struct kl_error *error)
{
    const struct kl_setting_row *row = kl_setting_row(id);
    if (!text.data) {
        return kl_fail(error, KL_INVALID, "must not be null");
    }
    text = kl_arena_str(arena, kl_str_trim(text));
    if (!parse_as_type(row, text, is_exact, arena, value)) {
        return refuse(row, text, error);
    }
    const char *default_value = row->default_value ? row->default_value : "";
    if (row->only_default && strcmp(value->text, default_value) != 0) {
        return kl_fail(error, KL_UNSUPPORTED, "must be %s, since %s",
                       *default_value ? default_value : "empty", row->only_default);
    }
    return row->check ? row->check(text, error) : KL_OK;
}

enum kl_status kl_setting_parse(enum kl_setting id, struct kl_str text, struct kl_arena *arena,
                                struct kl_value *value, struct kl_error *error)
{
    return parse(id, text, false, arena, value, error);
}

enum kl_status kl_setting_parse_exact(enum kl_setting id, struct kl_str text,
                                      struct kl_arena *arena, struct kl_value *value,
                                      struct kl_error *error)
{
    return parse(id, text, kl_setting_row(id)->topic_name != NULL, arena, value, error);
}
