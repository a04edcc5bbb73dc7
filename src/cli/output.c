/* Prints a command's results as aligned text or as JSON. */
#include "output.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#define GAP 2

struct column {
    const char *key;
    size_t width;
    bool is_numeric;
};

void kl_output_escape(struct kl_buf *out, struct kl_str text)
{
    const bool is_utf8 = kl_str_is_utf8(text);
    size_t copied = 0;
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = (uint8_t)text.data[i];
        if (byte >= ' ' && byte < 0x7f) {
            continue;
        }
        const bool is_c1_control = is_utf8 && byte == 0xc2 && (uint8_t)text.data[i + 1] < 0xa0;
        if (is_c1_control || byte <= 0x7f || !is_utf8) {
            kl_buf_append(out, text.data + copied, i - copied);
            i += is_c1_control;
            kl_buf_append_str(out, is_c1_control ? KL_STR("\\u00") : KL_STR("\\x"));
            kl_output_hex(out, (struct kl_bytes){ (const uint8_t *)text.data + i, 1 });
            copied = i + 1;
        }
    }
    if (copied < text.size) {
        kl_buf_append(out, text.data + copied, text.size - copied);
    }
}

void kl_output_hex(struct kl_buf *out, struct kl_bytes bytes)
{
    static const uint8_t digits[] = "0123456789abcdef";
    uint8_t *at = kl_buf_extend(out, 2 * bytes.size);
    for (size_t i = 0; i < bytes.size; i++) {
        at[2 * i] = digits[bytes.data[i] >> 4];
        at[2 * i + 1] = digits[bytes.data[i] & 0xf];
    }
}

static bool is_size(const char *key)
{
    return kl_str_ends_with(kl_str_from(key), KL_STR("_bytes"));
}

void kl_output_size(struct kl_buf *out, double size)
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB" };
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < KL_COUNT_OF(units); unit++) {
        size /= 1024;
    }
    kl_buf_printf(out, "%.*f %s", unit > 0, size, units[unit]);
}

static void write_value(struct kl_buf *out, const char *key, const json_t *value)
{
    if (json_is_string(value) && json_string_length(value) > 0) {
        kl_output_escape(out,
                         (struct kl_str){ json_string_value(value), json_string_length(value) });
    } else if (json_is_string(value)) {
        kl_buf_printf(out, "\"\"");
    } else if (json_is_integer(value) && is_size(key)) {
        kl_output_size(out, json_number_value(value));
    } else if (json_is_integer(value)) {
        kl_buf_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else if (json_is_real(value)) {
        kl_buf_printf(out, "%.15g", json_real_value(value));
    } else if (json_is_boolean(value)) {
        kl_buf_printf(out, "%s", json_is_true(value) ? "yes" : "no");
    } else if (json_is_object(value)) {
        char *text = json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII);
        kl_output_escape(out, kl_str_from(text));
        free(text);
    } else if (json_array_size(value) == 0) {
        kl_buf_printf(out, "-");
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        if (i > 0) {
            kl_buf_printf(out, json_is_string(item) ? " " : ",");
        }
        write_value(out, key, item);
    }
}

/* Turns a key into a column heading. "size_bytes" becomes SIZE, since each value is printed with
 * its unit. */
static void write_heading(struct kl_buf *out, const char *key, bool is_upper)
{
    const size_t size = strlen(key) - (is_size(key) ? strlen("_bytes") : 0);
    for (size_t i = 0; i < size; i++) {
        const int letter = is_upper || i == 0 ? toupper(key[i]) : key[i];
        kl_buf_printf(out, "%c", letter != '_' ? letter : is_upper ? '-' : ' ');
    }
}

/* Writes the heading if row is NULL. Returns the width in characters. */
static size_t write_cell(struct kl_buf *cell, const char *key, const json_t *row)
{
    cell->size = 0;
    if (row) {
        write_value(cell, key, json_object_get(row, key));
    } else {
        write_heading(cell, key, true);
    }
    size_t width = 0;
    for (size_t i = 0; i < cell->size; i++) {
        width += (cell->data[i] & 0xc0) != 0x80;
    }
    return width;
}

static void print_row(const struct column *columns, size_t count, const json_t *row)
{
    struct kl_buf cell = { 0 };
    size_t pending_spaces = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t spare = columns[i].width - write_cell(&cell, columns[i].key, row);
        pending_spaces += columns[i].is_numeric ? spare : 0;
        printf("%*s%.*s", (int)pending_spaces, "", KL_STR_ARG(kl_buf_str(&cell)));
        pending_spaces = GAP + (columns[i].is_numeric ? 0 : spare);
    }
    putchar('\n');
    kl_buf_fini(&cell);
}

static void print_table(struct kl_cli *cli, json_t *rows)
{
    json_t *first = json_array_get(rows, 0);
    struct column *columns = KL_ARENA_ARRAY(cli->arena, struct column, json_object_size(first));
    struct kl_buf cell = { 0 };
    size_t count = 0;
    for (void *at = json_object_iter(first); at; at = json_object_iter_next(first, at)) {
        struct column *column = &columns[count++];
        column->key = json_object_iter_key(at);
        column->width = write_cell(&cell, column->key, NULL);
        for (size_t i = 0; i < json_array_size(rows); i++) {
            const json_t *row = json_array_get(rows, i);
            const size_t width = write_cell(&cell, column->key, row);
            column->width = KL_MAX(column->width, width);
            column->is_numeric |= json_is_number(json_object_get(row, column->key));
        }
    }
    kl_buf_fini(&cell);
    print_row(columns, count, NULL);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        print_row(columns, count, json_array_get(rows, i));
    }
}

static int compare_values(const json_t *a, const json_t *b)
{
    if (json_is_string(a) && json_is_string(b)) {
        return strcmp(json_string_value(a), json_string_value(b));
    }
    if (json_typeof(a) != json_typeof(b)) {
        return json_typeof(a) > json_typeof(b) ? 1 : -1;
    }
    return (json_integer_value(a) > json_integer_value(b)) -
           (json_integer_value(a) < json_integer_value(b));
}

static int compare_rows(const void *left, const void *right, void *sort_keys)
{
    json_t *a = *(json_t *const *)left;
    const json_t *b = *(json_t *const *)right;
    int order = 0;
    void *at = json_object_iter(a);
    for (size_t i = 0; i < *(size_t *)sort_keys && order == 0; i++) {
        order = compare_values(json_object_iter_value(at),
                               json_object_get(b, json_object_iter_key(at)));
        at = json_object_iter_next(a, at);
    }
    return order;
}

static json_t *sorted(struct kl_cli *cli, json_t *rows, size_t sort_keys)
{
    const size_t count = json_array_size(rows);
    if (sort_keys == 0 || count == 0) {
        return rows;
    }
    json_t **order = KL_ARENA_ARRAY(cli->arena, json_t *, count);
    for (size_t i = 0; i < count; i++) {
        order[i] = json_array_get(rows, i);
    }
    qsort_r(order, count, sizeof(*order), compare_rows, &sort_keys);
    json_t *result = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append(result, order[i]);
    }
    json_decref(rows);
    return result;
}

static void start_paragraph(struct kl_cli *cli)
{
    if (cli->has_printed) {
        putchar('\n');
    }
    cli->has_printed = true;
}

void kl_output_table(struct kl_cli *cli, const char *name, json_t *rows, size_t sort_keys,
                     const char *if_empty)
{
    rows = sorted(cli, rows, sort_keys);
    if (cli->document) {
        json_object_set(cli->document, name, rows);
    } else if (json_array_size(rows) > 0) {
        start_paragraph(cli);
        print_table(cli, rows);
    } else if (if_empty && cli->status == KL_EXIT_OK) {
        kl_output_note(cli, "%s", if_empty);
    }
    json_decref(rows);
}

static void print_key_values(json_t *facts)
{
    const char *key;
    json_t *value;
    size_t width = 0;
    json_object_foreach(facts, key, value) {
        width = KL_MAX(width, strlen(key));
    }
    json_object_foreach(facts, key, value) {
        struct kl_buf line = { 0 };
        write_heading(&line, key, false);
        kl_buf_printf(&line, "%*s", (int)(width + GAP - line.size), "");
        write_value(&line, key, value);
        printf("%.*s\n", KL_STR_ARG(kl_buf_str(&line)));
        kl_buf_fini(&line);
    }
}

void kl_output_key_values(struct kl_cli *cli, json_t *facts)
{
    if (cli->document) {
        json_object_update(cli->document, facts);
    } else {
        start_paragraph(cli);
        print_key_values(facts);
    }
    json_decref(facts);
}

static void print_sentence(const char *format, va_list args) KL_PRINTF(1, 0);

static void print_sentence(const char *format, va_list args)
{
    struct kl_buf text = { 0 };
    struct kl_buf line = { 0 };
    kl_buf_vprintf(&text, format, args);
    kl_output_escape(&line, kl_buf_str(&text));
    printf("%.*s\n", KL_STR_ARG(kl_buf_str(&line)));
    kl_buf_fini(&line);
    kl_buf_fini(&text);
}

void kl_output_done(struct kl_cli *cli, const char *name, json_t *item, const char *format, ...)
{
    if (cli->document) {
        if (!json_object_get(cli->document, name)) {
            json_object_set_new(cli->document, name, json_array());
        }
        json_array_append(json_object_get(cli->document, name), item);
    } else {
        va_list args;
        va_start(args, format);
        print_sentence(format, args);
        va_end(args);
        cli->has_printed = true;
    }
    json_decref(item);
}

void kl_output_note(struct kl_cli *cli, const char *format, ...)
{
    if (!cli->document) {
        start_paragraph(cli);
        va_list args;
        va_start(args, format);
        print_sentence(format, args);
        va_end(args);
    }
}

void kl_output_stream(struct kl_cli *cli, const char *indent, json_t *item)
{
    struct kl_buf line = { 0 };
    if (cli->document) {
        kl_json_write(&line, item, JSON_COMPACT);
    } else {
        const char *key;
        json_t *value;
        json_object_foreach(item, key, value) {
            if (!json_is_null(value)) {
                kl_buf_append_str(&line, kl_str_from(line.size > 0 ? " " : indent));
                kl_buf_append_str(&line, kl_str_from(key));
                kl_buf_append_str(&line, KL_STR("="));
                write_value(&line, "", value);
            }
        }
        kl_buf_append_str(&line, KL_STR("\n"));
    }
    (void)fwrite(line.data, 1, line.size, stdout);
    kl_buf_fini(&line);
    json_decref(item);
    cli->has_printed = true;
}

void kl_output_finish(struct kl_cli *cli)
{
    if (cli->document && !cli->has_printed) {
        json_dumpf(cli->document, stdout, JSON_INDENT(2));
        putchar('\n');
    }
    json_decref(cli->document);
    cli->document = NULL;
    if (fflush(stdout) != 0 || ferror(stdout)) {
        kl_cli_problem(cli, KL_EXIT_FAILED, "cannot write the output: %s", strerror(errno));
    }
}
