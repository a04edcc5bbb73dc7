/* `klamm topic produce`: turns the lines of standard input into records, and writes them. */
#include <inttypes.h>

#include "interrupt.h"
#include "klamm/base/clock.h"
#include "records/commands.h"
#include "records/line_reader.h"
#include "records/producer.h"
#include "records/record_json.h"

enum input_format {
    INPUT_TEXT,
    INPUT_JSON,
    INPUT_RAW,
    INPUT_FORMAT_COUNT,
};

struct produce {
    struct kl_cli *cli;
    enum input_format format;
    struct kl_str delimiter;
    bool is_text_file; /* A byte order mark, and a carriage return that ends a line, are dropped. */
    struct kl_str key;
    struct kl_str key_separator;
    bool makes_tombstones;
    int32_t partition;
    struct kl_record_header_array headers;

    struct kl_cli_producer *producer;
    struct kl_line_reader input;
    int64_t now_ms;
    struct kl_buf given_headers; /* Encoded. */
    struct kl_buf all_headers;   /* Those and a JSON record's own. */
    int64_t bad_line;            /* The line at which reading stopped, or 0. */
};

static enum input_format chosen_format(struct kl_cli *cli)
{
    static const char *const names[INPUT_FORMAT_COUNT] = { "text", "json", "raw" };
    const char *name = kl_cli_value(cli, "format");
    for (enum input_format format = 0; format < INPUT_FORMAT_COUNT; format++) {
        if (!name || strcmp(name, names[format]) == 0) {
            return format;
        }
    }
    kl_cli_die(cli, KL_EXIT_USAGE, "--format takes text, json or raw, not '%s'", name);
}

static enum kl_compression chosen_compression(struct kl_cli *cli)
{
    const char *name = kl_cli_value(cli, "compression");
    for (enum kl_compression codec = 0; codec < KL_COMPRESSION_COUNT; codec++) {
        if (!name || strcmp(name, kl_compression_name(codec)) == 0) {
            return codec;
        }
    }
    kl_cli_die(cli, KL_EXIT_USAGE, "--compression takes none, gzip, snappy, lz4 or zstd, not '%s'",
               name);
}

static struct kl_str separator_option(struct kl_cli *cli, const struct produce *run,
                                      const char *name)
{
    if (!kl_cli_has(cli, name)) {
        return KL_STR_NULL;
    }
    if (run->format != INPUT_TEXT) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--%s needs --format text", name);
    }
    const struct kl_str text = kl_cli_unescape(cli, name, kl_str_from(kl_cli_value(cli, name)));
    if (text.size == 0) {
        kl_cli_die(cli, KL_EXIT_USAGE, "--%s cannot be empty", name);
    }
    return text;
}

static void read_options(struct kl_cli *cli, struct produce *run)
{
    kl_cli_exclude(cli, "key", "key-separator");
    run->format = chosen_format(cli);
    run->key = kl_str_from(kl_cli_value(cli, "key"));
    run->key_separator = separator_option(cli, run, "key-separator");
    run->delimiter = separator_option(cli, run, "delimiter");
    run->is_text_file = !run->delimiter.data && run->format != INPUT_RAW;
    if (run->is_text_file) {
        run->delimiter = KL_STR("\n");
    }
    run->makes_tombstones = kl_cli_has(cli, "tombstones");
    run->partition =
        (int32_t)kl_cli_number_option(cli, "partition", 0, INT32_MAX, KL_ANY_PARTITION);
    const struct kl_str_array headers = kl_cli_values(cli, "header");
    KL_EACH(text, headers) {
        struct kl_record_header *header = kl_record_header_push(cli->arena, &run->headers);
        kl_cli_split_setting(cli, *text, &header->key, &header->value);
    }
    kl_record_headers_extend(&run->given_headers, KL_BYTES_NULL, run->headers.items,
                             run->headers.count);
}

static enum kl_status add_record(struct produce *run, struct kl_record *record, int32_t partition,
                                 struct kl_error *error)
{
    if (run->key.data) {
        record->key = kl_str_bytes(run->key);
    }
    if (run->makes_tombstones && record->value.size == 0) {
        record->value = KL_BYTES_NULL;
    }
    if (run->partition != KL_ANY_PARTITION) {
        partition = run->partition;
    }
    if (partition >= 0 && (size_t)partition >= kl_cli_producer_partition_count(run->producer)) {
        return kl_fail(error, KL_INVALID, "the topic has no partition %d", partition);
    }
    kl_cli_producer_add(run->producer, record, partition, run->input.line_number);
    return KL_OK;
}

static enum kl_status add_text(struct produce *run, struct kl_str line, struct kl_error *error)
{
    struct kl_record record = { .timestamp = run->now_ms,
                                .value = kl_str_bytes(line),
                                .headers = kl_buf_bytes(&run->given_headers) };
    const struct kl_str separator = run->key_separator;
    if (separator.data) {
        const char *found = memmem(line.data, line.size, separator.data, separator.size);
        if (!found) {
            return kl_str_trim(line).size == 0
                       ? KL_OK
                       : kl_fail(error, KL_INVALID, "it has no key separator");
        }
        record.key = (struct kl_bytes){ record.value.data, (size_t)(found - line.data) };
        record.value.data += record.key.size + separator.size;
        record.value.size -= record.key.size + separator.size;
    }
    return add_record(run, &record, KL_ANY_PARTITION, error);
}

static enum kl_status add_json(struct produce *run, struct kl_str line, struct kl_error *error)
{
    if (kl_str_trim(line).size == 0) {
        return KL_OK;
    }
    struct kl_json_record parsed;
    const enum kl_status status = kl_record_from_json(run->cli->arena, line, &parsed, error);
    if (status != KL_OK) {
        return status;
    }
    run->all_headers.size = 0;
    kl_record_headers_extend(&run->all_headers, kl_buf_bytes(&run->given_headers),
                             parsed.headers.items, parsed.headers.count);
    struct kl_record record = {
        .timestamp = parsed.timestamp == KL_NO_TIMESTAMP ? run->now_ms : parsed.timestamp,
        .key = parsed.key,
        .value = parsed.value,
        .headers = kl_buf_bytes(&run->all_headers),
    };
    return add_record(run, &record, parsed.partition, error);
}

static enum kl_status add_line(struct produce *run, struct kl_str line, struct kl_error *error)
{
    const struct kl_str mark = KL_STR("\xef\xbb\xbf");
    const bool starts_text_file = run->is_text_file && run->input.line_number == 1;
    if (starts_text_file && (kl_str_starts_with(line, KL_STR("\xff\xfe")) ||
                             kl_str_starts_with(line, KL_STR("\xfe\xff")))) {
        return kl_fail(error, KL_INVALID,
                       "the input is UTF-16. Convert it with `iconv -f UTF-16 -t UTF-8`, or give a "
                       "--delimiter to keep its bytes");
    }
    if (starts_text_file && kl_str_starts_with(line, mark)) {
        line = (struct kl_str){ line.data + mark.size, line.size - mark.size };
    }
    if (run->is_text_file && line.size > 0 && line.data[line.size - 1] == '\r') {
        line.size--;
    }
    return run->format == INPUT_JSON ? add_json(run, line, error) : add_text(run, line, error);
}

/* Reads once, and queues the lines that are now complete. Returns whether there was any input. */
static bool read_input(struct produce *run)
{
    struct kl_error error;
    enum kl_status status = kl_line_reader_fill(&run->input, &error);
    if (status == KL_AGAIN) {
        return false;
    }
    run->now_ms = kl_wall_ms();
    int64_t number = run->input.line_number + 1;
    for (struct kl_str line; status == KL_OK && kl_line_reader_next(&run->input, &line);) {
        number = run->input.line_number;
        status = add_line(run, line, &error);
    }
    if (status != KL_OK) {
        run->bad_line = number;
        kl_cli_problem(run->cli, KL_EXIT_FAILED, "line %" PRId64 ": %s", number, error.message);
    }
    return true;
}

static bool is_reading(const struct produce *run)
{
    return !run->input.is_at_end && run->bad_line == 0 && !kl_interrupt_is_pending() &&
           !kl_cli_producer_has_failed(run->producer);
}

static void write_all(struct produce *run)
{
    struct kl_cli *cli = run->cli;
    struct kl_arena *const lasting = cli->arena;
    struct kl_arena pass = { 0 };
    cli->arena = &pass;
    while (is_reading(run) || !kl_cli_producer_is_idle(run->producer)) {
        const bool has_read =
            is_reading(run) && !kl_cli_producer_is_full(run->producer) && read_input(run);
        kl_cli_producer_send(run->producer, !has_read);
        kl_loop_step(kl_admin_loop(cli->admin), has_read ? 0 : KL_INTERRUPT_POLL_MS);
        kl_arena_fini(&pass);
    }
    cli->arena = lasting;
}

/* Says where to resume, unless the whole input was written. */
static void report_progress(const struct produce *run)
{
    const int64_t unacknowledged = kl_cli_producer_first_unacknowledged(run->producer);
    if (unacknowledged >= 0) {
        kl_cli_warn("everything before line %" PRId64 " was written; later lines may have been",
                    unacknowledged);
    } else if (run->bad_line > 0) {
        kl_cli_warn("everything before line %" PRId64 " was written, and nothing else",
                    run->bad_line);
    } else if (!run->input.is_at_end) {
        kl_cli_problem(run->cli, KL_EXIT_FAILED, "interrupted after line %" PRId64 " was written",
                       run->input.line_number);
    }
}

void kl_topic_produce(struct kl_cli *cli)
{
    struct produce run = { .cli = cli };
    read_options(cli, &run);
    run.producer = kl_cli_producer_new(cli, cli->operands.items, chosen_compression(cli));
    if (run.partition >= 0 &&
        (size_t)run.partition >= kl_cli_producer_partition_count(run.producer)) {
        kl_cli_die(cli, KL_EXIT_NOT_FOUND,
                   "topic %s has no partition %d. `klamm topic describe` lists them.",
                   cli->operands.items[0].data, run.partition);
    }
    struct kl_error error;
    if (kl_line_reader_init(&run.input, kl_admin_loop(cli->admin), run.delimiter, &error) !=
        KL_OK) {
        kl_cli_die(cli, KL_EXIT_FAILED, "%s", error.message);
    }
    kl_interrupt_catch();
    write_all(&run);
    report_progress(&run);
    kl_cli_producer_print_summary(run.producer);
    kl_line_reader_fini(&run.input);
    kl_cli_producer_free(run.producer);
    kl_buf_fini(&run.given_headers);
    kl_buf_fini(&run.all_headers);
}
