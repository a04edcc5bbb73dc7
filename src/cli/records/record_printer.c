/* Formats records. Their bytes are written unchanged, unless the output is a terminal. */
#include "records/record_printer.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "client/position.h"
#include "output.h"
#include "records/record_json.h"

#define FLUSH_BYTES (64 * KL_KIB)

/* Literal text, and then a field. */
struct kl_format_part {
    struct kl_str text;
    char field; /* The letter after the percent sign, or zero. */
};

void kl_record_printer_init(struct kl_record_printer *printer, struct kl_cli *cli)
{
    kl_cli_exclude(cli, "format", "json");
    *printer = (struct kl_record_printer){ .is_json = cli->document != NULL,
                                           .is_terminal = isatty(STDOUT_FILENO) };
    cli->has_printed = true; /* So that --json prints no document at the end. */
    const char *rest = kl_cli_has(cli, "format") ? kl_cli_value(cli, "format") : "%v\n";
    if (!strchr(rest, '%')) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--format needs a field such as %%v; for JSON, use --json");
    }
    while (*rest) {
        const struct kl_str text = { rest, strcspn(rest, "%") };
        struct kl_format_part part = { kl_cli_unescape(cli, "format", text) };
        rest += text.size;
        if (*rest) {
            part.field = rest[1];
            if (!part.field || !strchr("vkhtpodTVK%", part.field)) {
                kl_cli_die(cli, KL_EXIT_USAGE, "--format has no field '%.2s'", rest);
            }
            rest += 2;
        }
        KL_VEC_PUSH(&printer->parts, part);
    }
}

void kl_record_printer_fini(struct kl_record_printer *printer)
{
    KL_VEC_FINI(&printer->parts);
    kl_buf_fini(&printer->pending);
}

static void put_contents(struct kl_record_printer *printer, struct kl_str contents)
{
    if (printer->is_terminal) {
        kl_output_escape(&printer->pending, contents);
    } else {
        kl_buf_append_str(&printer->pending, contents);
    }
}

static void put_headers(struct kl_record_printer *printer, struct kl_record_header_array headers)
{
    KL_EACH(header, headers) {
        kl_buf_append_str(&printer->pending, header == headers.items ? KL_STR("") : KL_STR(","));
        put_contents(printer, header->key);
        kl_buf_append_str(&printer->pending, header->value.data ? KL_STR("=") : KL_STR(""));
        put_contents(printer, header->value);
    }
}

static int64_t size_of(struct kl_bytes contents)
{
    return contents.data ? (int64_t)contents.size : -1;
}

static void put_field(struct kl_record_printer *printer, char field, struct kl_arena *arena,
                      struct kl_named_partition partition, const struct kl_record *record)
{
    struct kl_buf *out = &printer->pending;
    switch (field) {
    case 'v':
    case 'k':
        put_contents(printer, kl_bytes_str(field == 'v' ? record->value : record->key));
        break;
    case 'V':
    case 'K':
        kl_buf_printf(out, "%" PRId64, size_of(field == 'V' ? record->value : record->key));
        break;
    case 'h':
        put_headers(printer, kl_record_headers_decode(arena, record));
        break;
    case 't':
        put_contents(printer, partition.topic);
        break;
    case 'p':
        kl_buf_printf(out, "%d", partition.index);
        break;
    case 'o':
    case 'T':
        kl_buf_printf(out, "%" PRId64, field == 'o' ? record->offset : record->timestamp);
        break;
    case 'd':
        kl_buf_append_str(out, kl_timestamp_format(arena, record->timestamp));
        break;
    case '%':
        kl_buf_append_str(out, KL_STR("%"));
        break;
    default:
        break;
    }
}

void kl_record_printer_add(struct kl_record_printer *printer, struct kl_named_partition partition,
                           const struct kl_record *record)
{
    struct kl_arena arena = { 0 };
    if (printer->is_json) {
        json_t *object = kl_record_to_json(&arena, partition, record);
        char *text = json_dumps(object, JSON_COMPACT);
        put_contents(printer, kl_str_from(text));
        kl_buf_append_str(&printer->pending, KL_STR("\n"));
        free(text);
        json_decref(object);
    } else {
        KL_EACH(part, printer->parts) {
            kl_buf_append_str(&printer->pending, part->text);
            put_field(printer, part->field, &arena, partition, record);
        }
    }
    kl_arena_fini(&arena);
    if (printer->pending.size >= FLUSH_BYTES) {
        kl_record_printer_flush(printer);
    }
}

bool kl_record_printer_flush(struct kl_record_printer *printer)
{
    struct kl_buf *pending = &printer->pending;
    for (size_t done = 0; done < pending->size && printer->write_errno == 0;) {
        const ssize_t size = write(STDOUT_FILENO, pending->data + done, pending->size - done);
        if (size >= 0) {
            done += (size_t)size;
        } else if (errno == EAGAIN) { /* The parent process made the pipe non-blocking. */
            (void)poll(&(struct pollfd){ .fd = STDOUT_FILENO, .events = POLLOUT }, 1, -1);
        } else {
            printer->write_errno = errno;
        }
    }
    pending->size = 0;
    return printer->write_errno == 0;
}
