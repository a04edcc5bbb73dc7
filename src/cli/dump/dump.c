/* `klamm dump`: prints and verifies the batches in segment and snapshot files. */
#include <inttypes.h>
#include <libgen.h>
#include <zlib.h>

#include "dump/record.h"
#include "klamm/base/endian.h"
#include "klamm/base/file.h"
#include "output.h"

/* Every format starts with an offset, and then the length of the rest. */
#define LENGTH_AT 8
#define LENGTH_END 12

/* In formats 0 and 1. */
#define OLD_CRC_AT 12
#define OLD_MAGIC_AT 16

struct dump {
    struct kl_cli *cli;
    enum kl_record_view view;
    const struct kl_internal_topic *topic; /* NULL unless the records are to be decoded. */
    struct kl_file file;
    int64_t size;
    struct kl_buf batch;
    int64_t last_offset;
    size_t batch_count;
    int64_t record_count;
    bool is_damaged;
};

static void report_damage(struct dump *dump, int64_t position, const char *fault)
{
    dump->is_damaged = true;
    kl_cli_problem(dump->cli, KL_EXIT_UNHEALTHY, "%s: at byte %" PRId64 ": %s", dump->file.path,
                   position, fault);
}

static void read_records(struct dump *dump, int64_t position, const struct kl_batch_header *header)
{
    const bool is_shown = dump->view != KL_VIEW_NONE;
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, kl_buf_bytes(&dump->batch), header,
                         is_shown ? KL_READ_CONTENTS : KL_READ_OUTLINE);
    for (struct kl_record record; kl_batch_reader_next(&reader, &record); dump->record_count++) {
        if (is_shown) {
            kl_output_stream(dump->cli, "  ",
                             kl_dump_record(&record, header->is_control, dump->view, dump->topic));
        }
    }
    if (reader.status != KL_OK) {
        report_damage(dump, position, reader.fault);
    }
    kl_batch_reader_fini(&reader);
}

static void print_batch(const struct dump *dump, int64_t position,
                        const struct kl_batch_header *header, bool is_intact)
{
    kl_output_stream(
        dump->cli, "",
        KL_JSON_OBJECT({ "position", json_integer(position) },
                       { "base_offset", json_integer(header->base_offset) },
                       { "last_offset", json_integer(kl_batch_last_offset(header)) },
                       { "records", json_integer(header->record_count) },
                       { "size", kl_json_count(header->size_bytes) },
                       { "codec", json_string(kl_compression_name(header->compression)) },
                       { "max_timestamp", kl_json_integer_or_null(header->max_timestamp) },
                       { "leader_epoch", kl_json_integer_or_null(header->leader_epoch) },
                       { "producer_id", kl_json_integer_or_null(header->producer_id) },
                       { "producer_epoch", kl_json_integer_or_null(header->producer_epoch) },
                       { "base_sequence", kl_json_integer_or_null(header->base_sequence) },
                       { "transactional", json_boolean(header->is_transactional) },
                       { "crc_ok", json_boolean(is_intact) }));
}

/* Leaves the batch at position in dump->batch. One in an old format gives KL_UNSUPPORTED, and no
 * header. */
static enum kl_status load_batch(struct dump *dump, int64_t position,
                                 struct kl_batch_header *header, struct kl_error *error)
{
    uint8_t head[KL_BATCH_HEADER_BYTES];
    const size_t left = (size_t)(dump->size - position);
    const struct kl_bytes start = { head, KL_MIN(left, sizeof(head)) };
    enum kl_status status = kl_file_read(&dump->file, position, head, start.size, error);
    if (status != KL_OK) {
        return status;
    }
    const enum kl_status parsed = kl_batch_header_parse(start, header, error);
    if (parsed == KL_CORRUPT) {
        return parsed;
    }
    const size_t size =
        parsed == KL_AGAIN ? SIZE_MAX : LENGTH_END + (size_t)kl_load_i32(head + LENGTH_AT);
    if (left < size) {
        return kl_fail(error, KL_CORRUPT, "the file ends inside a batch");
    }
    dump->batch.size = 0;
    status = kl_file_read(&dump->file, position, kl_buf_extend(&dump->batch, size), size, error);
    return status == KL_OK ? parsed : status;
}

/* Returns whether the batch can be read. */
static bool check_batch(struct dump *dump, int64_t position, bool is_intact, int64_t base_offset,
                        int64_t last_offset)
{
    if (!is_intact) {
        report_damage(dump, position, "the batch does not match its CRC");
        return false;
    }
    if (base_offset <= dump->last_offset) {
        report_damage(dump, position, "the offsets go backwards");
    }
    dump->last_offset = last_offset;
    return true;
}

static void read_batch(struct dump *dump, int64_t position, const struct kl_batch_header *header)
{
    const bool is_intact = kl_batch_crc_matches(kl_buf_bytes(&dump->batch));
    if (!kl_cli_has(dump->cli, "quiet")) {
        print_batch(dump, position, header, is_intact);
    }
    if (check_batch(dump, position, is_intact, header->base_offset, kl_batch_last_offset(header))) {
        read_records(dump, position, header);
    }
}

/* Verifies the checksum of a message in format 0 or 1, without decoding it. A compressed message
 * set carries the offset of its last message. */
static void read_old_message(struct dump *dump, int64_t position)
{
    const struct kl_bytes message = kl_buf_bytes(&dump->batch);
    const int64_t offset = kl_load_i64(message.data);
    const bool is_intact = crc32_z(0, message.data + OLD_MAGIC_AT, message.size - OLD_MAGIC_AT) ==
                           (uint32_t)kl_load_i32(message.data + OLD_CRC_AT);
    if (!kl_cli_has(dump->cli, "quiet")) {
        kl_output_stream(dump->cli, "",
                         KL_JSON_OBJECT({ "position", json_integer(position) },
                                        { "format", json_integer(message.data[OLD_MAGIC_AT]) },
                                        { "last_offset", json_integer(offset) },
                                        { "size", kl_json_count(message.size) },
                                        { "crc_ok", json_boolean(is_intact) }));
    }
    check_batch(dump, position, is_intact, offset, offset);
}

static void read_batches(struct dump *dump)
{
    for (int64_t position = 0; position < dump->size; position += (int64_t)dump->batch.size) {
        struct kl_batch_header header = { 0 };
        struct kl_error error;
        const enum kl_status status = load_batch(dump, position, &header, &error);
        if (status == KL_OK) {
            read_batch(dump, position, &header);
        } else if (status == KL_UNSUPPORTED) {
            read_old_message(dump, position);
        } else {
            report_damage(dump, position, error.message);
            return;
        }
        dump->batch_count++;
    }
}

/* Whether the file is an index, a checkpoint or the like, which would be reported as a damaged
 * segment if it were read as one. */
static bool is_auxiliary_file(struct kl_str path)
{
    static const char *const endings[] = {
        "index",           ".snapshot",    "-checkpoint", "partition.metadata",
        "meta.properties", "quorum-state",
    };
    for (size_t i = 0; i < KL_COUNT_OF(endings); i++) {
        if (kl_str_ends_with(path, kl_str_from(endings[i]))) {
            return true;
        }
    }
    return false;
}

static bool holds_batches(const char *name)
{
    return kl_str_ends_with(kl_str_from(name), KL_STR(".log")) ||
           kl_str_ends_with(kl_str_from(name), KL_STR(".checkpoint"));
}

/* A partition's directory is named TOPIC-N, with a suffix after a dot while it is being moved or
 * deleted. No internal topic has a dash in its name. */
static struct kl_str topic_of_file(struct kl_cli *cli, const char *path)
{
    char *resolved = kl_arena_alloc(cli->arena, PATH_MAX);
    if (!realpath(path, resolved)) {
        return KL_STR_NULL;
    }
    const char *directory = basename(dirname(resolved));
    return (struct kl_str){ directory, strcspn(directory, "-") };
}

static const struct kl_internal_topic *chosen_topic(struct kl_cli *cli, const char *path)
{
    struct kl_str name = kl_str_from(kl_cli_value(cli, "decode-as"));
    if (kl_cli_has(cli, "metadata")) {
        name = KL_STR("__cluster_metadata");
    } else if (!name.data && kl_cli_has(cli, "decode")) {
        name = topic_of_file(cli, path);
    }
    const struct kl_internal_topic *topic = kl_internal_topic_find(name);
    if (name.data && !topic) {
        kl_cli_die(cli, KL_EXIT_USAGE,
                   "'%.*s' is not an internal topic. --decode-as names the topic of a copied file",
                   KL_STR_ARG(name));
    }
    return topic;
}

static void dump_file(struct kl_cli *cli, const char *path)
{
    struct dump dump = { .cli = cli, .topic = chosen_topic(cli, path), .last_offset = -1 };
    if (dump.topic || kl_cli_has(cli, "hex")) {
        dump.view = KL_VIEW_HEX;
    } else if (kl_cli_has(cli, "records")) {
        dump.view = KL_VIEW_TEXT;
    }
    struct kl_error error;
    enum kl_status status = kl_file_open(&dump.file, path, KL_FILE_READ, &error);
    if (status == KL_OK) {
        status = kl_file_size(&dump.file, &dump.size, &error);
    }
    if (status == KL_OK) {
        read_batches(&dump);
        kl_output_stream(cli, "",
                         KL_JSON_OBJECT({ "file", kl_json_text(kl_str_from(path)) },
                                        { "batches", kl_json_count(dump.batch_count) },
                                        { "records", json_integer(dump.record_count) },
                                        { "intact", json_boolean(!dump.is_damaged) }));
    } else {
        kl_cli_problem(cli, status == KL_NOT_FOUND ? KL_EXIT_NOT_FOUND : KL_EXIT_FAILED, "%s",
                       error.message);
    }
    kl_file_close(&dump.file);
    kl_buf_fini(&dump.batch);
}

static void dump_directory(struct kl_cli *cli, const char *path)
{
    struct kl_dir_listing listing;
    struct kl_error error;
    if (kl_dir_list(path, cli->arena, &listing, &error) != KL_OK) {
        kl_cli_problem(cli, KL_EXIT_FAILED, "%s", error.message);
        return;
    }
    size_t count = 0;
    KL_EACH(entry, listing) {
        if (!entry->is_directory && holds_batches(entry->name)) {
            dump_file(cli, kl_arena_format(cli->arena, "%s/%s", path, entry->name).data);
            count++;
        }
    }
    if (count == 0) {
        kl_cli_problem(cli, KL_EXIT_NOT_FOUND,
                       "%s holds no segment. Name a partition's directory, such as orders-0.",
                       path);
    }
}

static void dump(struct kl_cli *cli)
{
    KL_EACH(path, cli->operands) {
        struct kl_path_info info;
        if (kl_path_stat(path->data, &info, NULL) == KL_OK && info.is_directory) {
            dump_directory(cli, path->data);
        } else if (is_auxiliary_file(*path)) {
            kl_cli_problem(cli, KL_EXIT_USAGE, "%s holds no batches; name a .log file", path->data);
        } else {
            dump_file(cli, path->data);
        }
    }
}

const struct kl_command kl_dump_commands[] = {
    {
        .name = "dump",
        .operands = "FILE...",
        .min_operands = 1,
        .max_operands = KL_ANY_NUMBER,
        .summary = "Prints and verifies segments, without a broker.",
        .details = "FILE is a segment, a metadata snapshot, or a partition's directory. There is a "
                   "line for each batch and one for each file, with --json too. Nothing is written "
                   "to. The exit status is 6 if something is damaged.",
        .options = {
            { "records", NULL, "Add a line for each record, with its contents as text." },
            { "hex", NULL, "Like --records, in hexadecimal, which is exact for any bytes." },
            { "decode", NULL,
              "Like --records, decoded as records of the internal topic that the directory is named "
              "after. A record of an unknown type is shown in hexadecimal." },
            { "decode-as", "TOPIC", "Like --decode, for a file that was copied out of this topic's directory." },
            { "metadata", NULL, "The same as --decode-as __cluster_metadata." },
            { "quiet", NULL, "Leave out the lines for batches." },
        },
        .examples = { "dump --records klamm-data/orders-0", "dump --decode --quiet klamm-data/__consumer_offsets-7",
                      "dump --quiet /var/lib/klamm/*/*.log" },
        .is_offline = true,
        .run = dump,
    },
    { 0 },
};
