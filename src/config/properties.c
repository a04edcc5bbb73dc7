#include "klamm/config/properties.h"

#include "klamm/base/file.h"
#include "klamm/base/vec.h"

#define MAX_FILE_BYTES (16 * KL_MIB)

static void append_byte(struct kl_buf *out, uint32_t byte)
{
    *kl_buf_extend(out, 1) = (uint8_t)byte;
}

static void append_code_point(struct kl_buf *out, uint32_t point)
{
    if (point < 0x80) {
        append_byte(out, point);
        return;
    }
    const unsigned trailing = 1U + (point >= 0x800) + (point >= 0x10000);
    append_byte(out, (0xff80U >> trailing) | (point >> (6 * trailing)));
    for (unsigned i = trailing; i-- > 0;) {
        append_byte(out, 0x80U | ((point >> (6 * i)) & 0x3fU));
    }
}

/* Turns UTF-16 code units, from a file or from \u escapes, into UTF-8. */
struct utf16_decoder {
    uint32_t high; /* A surrogate that waits for its other half. */
};

static bool append_code_unit(struct utf16_decoder *decoder, uint32_t unit, struct kl_buf *out)
{
    const bool is_low = unit >= 0xdc00 && unit <= 0xdfff;
    if (is_low != (decoder->high != 0)) {
        return false;
    }
    if (is_low) {
        append_code_point(out, 0x10000 + ((decoder->high - 0xd800) << 10) + (unit - 0xdc00));
        decoder->high = 0;
    } else if (unit >= 0xd800 && unit <= 0xdbff) {
        decoder->high = unit;
    } else {
        append_code_point(out, unit);
    }
    return true;
}

static bool decode_utf16(struct kl_bytes text, struct kl_buf *out)
{
    const size_t high_byte = text.data[0] == 0xfe ? 0 : 1;
    struct utf16_decoder decoder = { 0 };
    for (size_t at = 2; at + 1 < text.size; at += 2) {
        const uint32_t unit =
            (uint32_t)text.data[at + high_byte] << 8 | text.data[at + 1 - high_byte];
        if (!append_code_unit(&decoder, unit, out)) {
            return false;
        }
    }
    return text.size % 2 == 0 && decoder.high == 0;
}

/* Each line is judged alone, since a file that several editors have touched may mix the two. */
static void decode_utf8_or_latin1(struct kl_str text, struct kl_buf *out)
{
    for (struct kl_str line; kl_str_split(&text, '\n', &line); append_byte(out, '\n')) {
        if (kl_str_starts_with(line, KL_STR("\xef\xbb\xbf"))) {
            line = (struct kl_str){ line.data + 3, line.size - 3 };
        }
        if (kl_str_is_utf8(line)) {
            kl_buf_append_str(out, line);
            continue;
        }
        for (size_t i = 0; i < line.size; i++) {
            append_code_point(out, (uint8_t)line.data[i]);
        }
    }
}

static struct kl_str skip(struct kl_str text, size_t size)
{
    return (struct kl_str){ text.data + size, text.size - size };
}

/* No-break spaces come from pasting, and Ctrl-Z from old Windows tools. */
static const char *const blanks[] = { " ", "\t", "\f", "\xc2\xa0", "\x1a" };

static size_t blank_size(struct kl_str text, bool (*has)(struct kl_str, struct kl_str))
{
    for (size_t i = 0; i < KL_COUNT_OF(blanks); i++) {
        if (has(text, kl_str_from(blanks[i]))) {
            return strlen(blanks[i]);
        }
    }
    return 0;
}

static struct kl_str trim(struct kl_str text)
{
    for (size_t size; (size = blank_size(text, kl_str_starts_with)) > 0;) {
        text = skip(text, size);
    }
    for (size_t size; (size = blank_size(text, kl_str_ends_with)) > 0;) {
        text.size -= size;
    }
    return text;
}

struct reader {
    struct kl_str rest;
    int line;
};

static struct kl_str next_line(struct reader *reader)
{
    struct kl_str line = { reader->rest.data, 0 };
    while (line.size < reader->rest.size && line.data[line.size] != '\n' &&
           line.data[line.size] != '\r') {
        line.size++;
    }
    const struct kl_str rest = skip(reader->rest, line.size);
    reader->rest = skip(rest, kl_str_starts_with(rest, KL_STR("\r\n")) ? 2 : rest.size > 0);
    reader->line++;
    return trim(line);
}

/* Unlike in Java, spaces behind the backslash do not end the entry: nobody can see them. */
static bool continues(struct kl_str line)
{
    size_t backslashes = 0;
    while (backslashes < line.size && line.data[line.size - 1 - backslashes] == '\\') {
        backslashes++;
    }
    return backslashes % 2 == 1;
}

static void join_lines(struct reader *reader, struct kl_str line, struct kl_buf *entry)
{
    for (; continues(line); line = next_line(reader)) {
        kl_buf_append(entry, line.data, line.size - 1);
    }
    kl_buf_append_str(entry, line);
}

static bool parse_code_unit(struct kl_str text, uint32_t *unit)
{
    char digits[5] = "";
    memcpy(digits, text.data, KL_MIN(text.size, 4));
    *unit = (uint32_t)strtoul(digits, NULL, 16);
    return strspn(digits, "0123456789abcdefABCDEF") == 4;
}

static char escaped_char(char letter)
{
    switch (letter) {
    case 't':
        return '\t';
    case 'n':
        return '\n';
    case 'r':
        return '\r';
    case 'f':
        return '\f';
    default:
        return letter;
    }
}

static bool unescape(struct kl_str text, struct kl_buf *out)
{
    struct utf16_decoder decoder = { 0 };
    while (text.size > 0) {
        if (kl_str_starts_with(text, KL_STR("\\u"))) {
            uint32_t unit;
            if (!parse_code_unit(skip(text, 2), &unit) || !append_code_unit(&decoder, unit, out)) {
                return false;
            }
            text = skip(text, 6);
        } else if (decoder.high != 0) {
            return false;
        } else if (text.data[0] == '\\' && text.size > 1) {
            append_byte(out, (uint8_t)escaped_char(text.data[1]));
            text = skip(text, 2);
        } else {
            append_byte(out, (uint8_t)text.data[0]);
            text = skip(text, 1);
        }
    }
    return decoder.high == 0;
}

static enum kl_status store(struct kl_str text, struct kl_arena *arena, struct kl_str *stored,
                            struct kl_error *error)
{
    struct kl_buf plain = { 0 };
    enum kl_status status = KL_OK;
    if (!unescape(text, &plain)) {
        status = kl_fail(error, KL_INVALID,
                         "\\u must be followed by a character's four hexadecimal digits; write "
                         "\\\\ for a backslash");
    } else if (plain.size > 0 && memchr(plain.data, 0, plain.size)) {
        status = kl_fail(error, KL_INVALID, "holds a NUL character; save the file as UTF-8 text");
    } else {
        *stored = kl_arena_str(arena, kl_str_trim(kl_buf_str(&plain)));
    }
    kl_buf_fini(&plain);
    return status;
}

static bool starts_with_separator(struct kl_str text)
{
    return text.size > 0 && (text.data[0] == '=' || text.data[0] == ':');
}

static enum kl_status parse_entry(struct kl_str entry, struct kl_arena *arena,
                                  struct kl_property *property, struct kl_error *error)
{
    struct kl_str rest = entry;
    while (rest.size > 0 && !starts_with_separator(rest) &&
           blank_size(rest, kl_str_starts_with) == 0) {
        rest = skip(rest, rest.data[0] == '\\' && rest.size > 1 ? 2 : 1);
    }
    const struct kl_str key = { entry.data, entry.size - rest.size };
    rest = trim(rest);
    if (starts_with_separator(rest)) {
        rest = trim(skip(rest, 1));
    }
    const enum kl_status status = store(key, arena, &property->key, error);
    return status != KL_OK ? status : store(rest, arena, &property->value, error);
}

static enum kl_status parse_entries(struct kl_str text, struct kl_arena *arena,
                                    struct kl_properties *properties, struct kl_error *error)
{
    KL_VEC(struct kl_property) found = { 0 };
    struct reader reader = { .rest = text };
    struct kl_buf entry = { 0 };
    enum kl_status status = KL_OK;

    while (status == KL_OK && reader.rest.size > 0) {
        const struct kl_str line = next_line(&reader);
        if (line.size == 0 || line.data[0] == '#' || line.data[0] == '!') {
            continue;
        }
        struct kl_property property = { .line = reader.line };
        entry.size = 0;
        join_lines(&reader, line, &entry);
        status = parse_entry(kl_buf_str(&entry), arena, &property, error);
        if (status != KL_OK) {
            kl_error_prefix(error, "line %d", property.line);
        } else if (entry.size > 0) {
            KL_VEC_PUSH(&found, property);
        }
    }

    struct kl_property *items = KL_ARENA_ARRAY(arena, struct kl_property, found.count);
    for (size_t i = 0; i < found.count; i++) {
        items[i] = found.items[i];
    }
    *properties = (struct kl_properties){ items, found.count };
    KL_VEC_FINI(&found);
    kl_buf_fini(&entry);
    return status;
}

enum kl_status kl_properties_parse(struct kl_bytes text, struct kl_arena *arena,
                                   struct kl_properties *properties, struct kl_error *error)
{
    const struct kl_str raw = kl_bytes_str(text);
    struct kl_buf utf8 = { 0 };
    bool is_decoded = true;
    if (kl_str_starts_with(raw, KL_STR("\xff\xfe")) ||
        kl_str_starts_with(raw, KL_STR("\xfe\xff"))) {
        is_decoded = decode_utf16(text, &utf8);
    } else {
        decode_utf8_or_latin1(raw, &utf8);
    }
    const enum kl_status status =
        is_decoded
            ? parse_entries(kl_buf_str(&utf8), arena, properties, error)
            : kl_fail(error, KL_INVALID, "line 1: marked as UTF-16, but is not valid as such");
    kl_buf_fini(&utf8);
    return status;
}

enum kl_status kl_properties_read(const char *path, struct kl_arena *arena,
                                  struct kl_properties *properties, struct kl_error *error)
{
    struct kl_buf text = { 0 };
    enum kl_status status = kl_path_read(path, MAX_FILE_BYTES, &text, error);
    if (status == KL_OK) {
        status = kl_properties_parse(kl_buf_bytes(&text), arena, properties, error);
        if (status != KL_OK) {
            kl_error_prefix(error, "%s", path);
        }
    }
    kl_buf_fini(&text);
    return status;
}

const struct kl_property *kl_properties_find(struct kl_properties properties, struct kl_str key)
{
    for (size_t i = properties.count; i-- > 0;) {
        if (kl_str_equal(properties.items[i].key, key)) {
            return &properties.items[i];
        }
    }
    return NULL;
}
