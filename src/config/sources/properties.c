/* Parses and edits Java properties files. */
#include "klamm/config/properties.h"

#include <iconv.h>

#include "klamm/base/endian.h"
#include "klamm/base/file.h"
#include "klamm/base/vec.h"

#define MAX_FILE_BYTES (16 * KL_MIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static void append_byte(struct kl_buf *out, uint32_t byte)
{
    *kl_buf_extend(out, 1) = (uint8_t)byte;
}

/* Appends text in the target encoding. False if it is not valid in its own; what came before the
 * fault has then been appended. */
static bool convert_to(const char *target, const char *encoding, struct kl_str text,
                       struct kl_buf *out)
{
    iconv_t converter = iconv_open(target, encoding);
    if ((intptr_t)converter == -1) {
        return false;
    }
    char *from = (char *)text.data;
    size_t room = 2 * text.size; /* At worst, a byte becomes two. */
    char *const start = (char *)kl_buf_reserve(out, room + 1);
    char *to = start;
    const bool is_valid = iconv(converter, &from, &text.size, &to, &room) != (size_t)-1;
    out->size += (size_t)(to - start);
    iconv_close(converter);
    return is_valid;
}

static bool convert(const char *encoding, struct kl_str text, struct kl_buf *out)
{
    return convert_to("UTF-8", encoding, text, out);
}

/* Java reads every properties file as Latin-1, but today's editors save UTF-8. */
static const char *encoding_of(struct kl_str text)
{
    if (kl_str_starts_with(text, KL_STR("\xff\xfe")) ||
        kl_str_starts_with(text, KL_STR("\xfe\xff"))) {
        return "UTF-16";
    }
    return kl_str_starts_with(text, KL_STR(BYTE_ORDER_MARK)) || kl_str_is_utf8(text) ? "UTF-8"
                                                                                     : "ISO-8859-1";
}

static struct kl_str skip(struct kl_str text, size_t size)
{
    return (struct kl_str){ text.data + size, text.size - size };
}

/* No-break spaces come from pasting, Ctrl-Z from old Windows tools, and a byte order mark may start
 * each of several files that were joined. */
static const char *const blanks[] = { " ", "\t", "\f", "\xc2\xa0", "\x1a", BYTE_ORDER_MARK };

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

static bool is_entry(struct kl_str line)
{
    return line.size > 0 && line.data[0] != '#' && line.data[0] != '!';
}

/* Whether the entry continues on the next line. Unlike in Java, it does even if spaces follow
 * the backslash, since they are invisible in an editor. */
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

/* Takes a whole run of \u escapes off *text, since one character may need two of them. */
static bool take_unicode_escapes(struct kl_str *text, struct kl_buf *out)
{
    struct kl_buf units = { 0 };
    bool is_valid = true;
    while (is_valid && kl_str_starts_with(*text, KL_STR("\\u"))) {
        char digits[5] = "";
        memcpy(digits, text->data + 2, KL_MIN(text->size - 2, 4));
        is_valid = strspn(digits, "0123456789abcdefABCDEF") == 4;
        kl_store_i16(kl_buf_extend(&units, 2), (int16_t)strtoul(digits, NULL, 16));
        *text = skip(*text, KL_MIN(text->size, 6));
    }
    is_valid = is_valid && convert("UTF-16BE", kl_buf_str(&units), out);
    kl_buf_fini(&units);
    return is_valid;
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
    while (text.size > 0) {
        if (kl_str_starts_with(text, KL_STR("\\u"))) {
            if (!take_unicode_escapes(&text, out)) {
                return false;
            }
        } else if (text.data[0] == '\\' && text.size > 1) {
            append_byte(out, (uint8_t)escaped_char(text.data[1]));
            text = skip(text, 2);
        } else {
            append_byte(out, (uint8_t)text.data[0]);
            text = skip(text, 1);
        }
    }
    return true;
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
        if (!is_entry(line)) {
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

static enum kl_status decode(struct kl_str text, struct kl_buf *utf8, struct kl_error *error)
{
    const char *encoding = encoding_of(text);
    if (convert(encoding, text, utf8)) {
        return KL_OK;
    }
    int line = 1;
    for (size_t i = 0; i < utf8->size; i++) {
        line += utf8->data[i] == '\n';
    }
    return kl_fail(error, KL_INVALID, "line %d: cannot be read as %s", line, encoding);
}

enum kl_status kl_properties_parse(struct kl_bytes text, struct kl_arena *arena,
                                   struct kl_properties *properties, struct kl_error *error)
{
    struct kl_buf utf8 = { 0 };
    enum kl_status status = decode(kl_bytes_str(text), &utf8, error);
    if (status == KL_OK) {
        status = parse_entries(kl_buf_str(&utf8), arena, properties, error);
    }
    kl_buf_fini(&utf8);
    return status;
}

enum kl_status kl_properties_unescape(struct kl_str text, struct kl_arena *arena,
                                      struct kl_str *value, struct kl_error *error)
{
    struct kl_buf joined = { 0 };
    for (struct reader reader = { .rest = text }; reader.rest.size > 0;) {
        join_lines(&reader, next_line(&reader), &joined);
        append_byte(&joined, '\n');
    }
    const enum kl_status status = store(kl_buf_str(&joined), arena, value, error);
    kl_buf_fini(&joined);
    return status;
}

enum kl_status kl_properties_read_value(const char *path, struct kl_arena *arena,
                                        struct kl_str *value, struct kl_error *error)
{
    struct kl_buf bytes = { 0 };
    struct kl_buf utf8 = { 0 };
    enum kl_status status = kl_path_read(path, MAX_FILE_BYTES, &bytes, error);
    if (status == KL_OK && (decode(kl_buf_str(&bytes), &utf8, NULL) != KL_OK ||
                            memchr(kl_buf_str(&utf8).data, 0, utf8.size))) {
        status = kl_fail(error, KL_INVALID, "%s is not text; save it as UTF-8", path);
    }
    struct kl_str text = kl_buf_str(&utf8);
    for (size_t size = SIZE_MAX; text.size < size;) {
        size = text.size;
        text = trim(kl_str_trim(text));
    }
    *value = kl_arena_str(arena, text);
    kl_buf_fini(&utf8);
    kl_buf_fini(&bytes);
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

enum kl_status kl_properties_copy_without(struct kl_bytes text, const struct kl_str *keys,
                                          size_t key_count, struct kl_buf *out,
                                          struct kl_error *error)
{
    struct reader reader = { .rest = kl_bytes_str(text) };
    struct kl_buf utf8 = { 0 };
    if (strcmp(encoding_of(reader.rest), "UTF-16") == 0 && convert("UTF-16", reader.rest, &utf8)) {
        reader.rest = kl_buf_str(&utf8);
    }
    struct kl_arena arena = { 0 };
    struct kl_buf entry = { 0 };
    enum kl_status status = KL_OK;
    while (status == KL_OK && reader.rest.size > 0) {
        const struct kl_str start = reader.rest;
        const struct kl_str line = next_line(&reader);
        bool is_kept = true;
        if (is_entry(line)) {
            struct kl_property property = { 0 };
            entry.size = 0;
            join_lines(&reader, line, &entry);
            status = parse_entry(kl_buf_str(&entry), &arena, &property, error);
            for (size_t i = 0; i < key_count; i++) {
                is_kept &= !kl_str_equal(property.key, keys[i]);
            }
        }
        kl_buf_append(out, start.data, is_kept ? start.size - reader.rest.size : 0);
    }
    kl_buf_fini(&entry);
    kl_buf_fini(&utf8);
    kl_arena_fini(&arena);
    return status;
}

void kl_properties_append(struct kl_buf *out, const char *key, struct kl_str value)
{
    struct kl_buf units = { 0 };
    convert_to("UTF-16BE", "UTF-8", value, &units);
    kl_buf_printf(out, "%s=", key);
    for (size_t i = 0; i < units.size; i += 2) {
        const unsigned unit = (uint16_t)kl_load_i16(units.data + i);
        if (unit < ' ' || unit > '~' || unit == '\\') {
            kl_buf_printf(out, "\\u%04x", unit);
        } else {
            append_byte(out, unit);
        }
    }
    append_byte(out, '\n');
    kl_buf_fini(&units);
}
