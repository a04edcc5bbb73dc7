/* Fuzzes log recovery from a log directory: segments, indexes, producer snapshots, checkpoints and
 * metadata files. A log that loads must serve reads and writes, and load again after a restart.
 *
 * A piece is a file name, a line feed and the contents. A name that starts with '/' is in the
 * partition's directory, and has its checksums recomputed. With '.' instead of '/', the checksums
 * are left as they are. The piece named "fetched" holds batches to append as a follower. */
#include <ctype.h>

#include "fuzz.h"
#include "klamm/base/endian.h"
#include "klamm/base/file.h"
#include "klamm/base/vec.h"
#include "klamm/log/append.h"
#include "klamm/log/inspect.h"
#include "klamm/log/log_manager.h"
#include "klamm/log/producers.h"
#include "klamm/log/read.h"
#include "klamm/record/builder.h"
#include "message_generator.h"

#define WALL_MS 1700000000000
#define MAX_NAME_BYTES 60
#define MAX_READS 64
#define TOPIC_ID_FILE "version: 0\ntopic_id: MkU3OEVBNTcwNTJENDM2Qg"

struct node {
    const char *dir;
    struct kl_arena *arena;
    struct kl_log_manager *log_manager;
    struct kl_log *log;
    /* The input has files outside the partition, which may be a valid reason to reject the log
     * directory. */
    bool has_outer_files;
};

static struct node empty_node(struct kl_arena *arena)
{
    const struct node node = { fuzz_path(arena, "logs"), arena };
    struct kl_error error;
    FUZZ_MUST(kl_path_remove(node.dir, &error), error);
    FUZZ_MUST(kl_dir_create(fuzz_path(arena, "logs/t-0"), &error), error);
    return node;
}

static enum kl_status open_node(struct node *node, struct kl_error *error)
{
    struct kl_log_manager_options options = {
        .node_id = 1,
        .dirs = &node->dir,
        .dir_count = 1,
        .config = kl_log_manager_config_default(),
    };
    options.config.recovery_threads_per_dir = 1;
    options.config.cleaner_dedupe_buffer_bytes = 64 * KL_KIB;
    options.config.reserved_bytes = 0;
    enum kl_status status = kl_log_manager_open(&options, &node->log_manager, error);
    if (status == KL_OK) {
        status = kl_log_manager_load(node->log_manager, error);
    }
    node->log = status == KL_OK ? kl_log_manager_find(node->log_manager, KL_STR("t"), 0) : NULL;
    return status;
}

static void close_node(struct node *node, bool is_clean)
{
    struct kl_error error;
    if (is_clean) {
        FUZZ_MUST(kl_log_manager_close(node->log_manager, 5, &error), error);
    }
    if (node->log) {
        kl_log_release(node->log);
    }
    if (node->log_manager) {
        kl_log_manager_free(node->log_manager);
    }
    node->log = NULL;
    node->log_manager = NULL;
}

static void fix_checksums(struct kl_str name, struct kl_bytes contents)
{
    enum {
        CRC_AT = 2,
        COUNT_AT = 6,
        HEADER_BYTES = 10,
        ENTRY_BYTES = 46
    };
    if (!kl_str_ends_with(name, KL_STR(".snapshot"))) {
        if (memmem(name.data, name.size, ".log", 4)) {
            fuzz_fix_batch_checksums(contents);
        }
    } else if (contents.size >= HEADER_BYTES) {
        uint8_t *data = (uint8_t *)contents.data;
        kl_store_i32(data + COUNT_AT, (int32_t)((contents.size - HEADER_BYTES) / ENTRY_BYTES));
        const struct kl_bytes covered = { data + COUNT_AT, contents.size - COUNT_AT };
        kl_store_i32(data + CRC_AT, (int32_t)kl_crc32c(0, covered));
    }
}

static bool is_plain_name(struct kl_str name)
{
    for (size_t i = 0; i < name.size; i++) {
        if (name.data[i] == '\0' ||
            (!isalnum((uint8_t)name.data[i]) && !strchr(".-_+", name.data[i]))) {
            return false;
        }
    }
    return name.size > 3 && name.size <= MAX_NAME_BYTES;
}

/* Writes the input's files, and returns the contents of its "fetched" piece. */
static struct kl_bytes write_files(struct node *node, const struct fuzz_input *input)
{
    struct kl_bytes fetched = KL_BYTES_EMPTY;
    for (size_t i = 0; i < input->count; i++) {
        struct kl_str rest = kl_bytes_str(input->items[i]);
        struct kl_str name = KL_STR_NULL;
        kl_str_split(&rest, '\n', &name);
        const struct kl_bytes contents = rest.data ? kl_str_bytes(rest) : KL_BYTES_EMPTY;
        const bool fixes_checksums = kl_str_starts_with(name, KL_STR("/"));
        const bool is_inside = fixes_checksums || kl_str_starts_with(name, KL_STR(".0"));
        name = (struct kl_str){ name.data + is_inside, name.size - is_inside };
        if (kl_str_is(name, "fetched")) {
            fuzz_fix_batch_checksums(fetched = contents);
        } else if (is_plain_name(name)) {
            node->has_outer_files |= !is_inside;
            if (fixes_checksums) {
                fix_checksums(name, contents);
            }
            fuzz_write_file(kl_arena_format(node->arena, "%s/%s%.*s", node->dir,
                                            is_inside ? "t-0/" : "", KL_STR_ARG(name))
                                .data,
                            contents);
        }
    }
    return fetched;
}

static struct kl_log_offsets checked_offsets(struct kl_log *log)
{
    const struct kl_log_offsets offsets = kl_log_offsets(log);
    KL_ASSERT(offsets.start >= 0 && offsets.start <= offsets.last_stable);
    KL_ASSERT(offsets.last_stable <= offsets.high_watermark &&
              offsets.high_watermark <= offsets.end);
    return offsets;
}

/* Reads the log from its start. Each read must advance the offset or fail with an error message.
 * Returns whether all reads succeeded. */
static bool read_all(struct kl_log *log, enum kl_read_bound bound)
{
    const struct kl_log_offsets offsets = checked_offsets(log);
    struct kl_read_request read = { .offset = offsets.start,
                                    .max_bytes = 150,
                                    .bound = bound,
                                    .at_least_one = true,
                                    .may_block = true };
    bool is_readable = true;
    for (int i = 0;
         is_readable && i < MAX_READS && read.offset < kl_read_bound_offset(offsets, bound); i++) {
        struct kl_buf bytes = { 0 };
        struct kl_read_result result = { 0 };
        struct kl_error error = { 0 };
        is_readable = fuzz_is_ok(kl_log_read_into(log, &read, &bytes, &result, &error), &error);
        KL_ASSERT(!is_readable || bytes.size == 0 || result.next_offset > read.offset);
        read.offset = bytes.size > 0 ? result.next_offset : INT64_MAX;
        kl_read_result_fini(&result);
        kl_buf_fini(&bytes);
    }
    return is_readable;
}

static bool query(const struct node *node)
{
    struct kl_log *log = node->log;
    struct kl_timed_offset found;
    struct kl_error error = { 0 };
    kl_log_raise_high_watermark(log, INT64_MAX);
    if (fuzz_is_ok(kl_log_find_time(log, WALL_MS + 2, KL_READ_TO_END, &found, &error), &error)) {
        KL_ASSERT(found.offset == -1 || found.timestamp >= WALL_MS + 2);
    }
    fuzz_is_ok(kl_log_find_max_time(log, KL_READ_TO_END, &found, &error), &error);
    KL_ASSERT(kl_log_epoch_end(log, 1).offset <= kl_log_offsets(log).end);
    KL_ASSERT(kl_log_describe_producers(log, node->arena).count <=
              kl_log_stats(log).producer_count);
    return read_all(log, KL_READ_TO_END) && read_all(log, KL_READ_TO_LAST_STABLE);
}

/* Takes ownership of batch. */
static bool append(struct kl_log *log, struct kl_buf batch, enum kl_append_origin origin)
{
    const struct kl_append order = { .batch = batch.data,
                                     .size = batch.size,
                                     .origin = origin,
                                     .leader_epoch = KL_MAX(kl_log_latest_epoch(log), 0),
                                     .may_block = true };
    struct kl_appended appended;
    struct kl_error error = { 0 };
    const bool is_appended = fuzz_is_ok(kl_log_append(log, &order, &appended, &error), &error);
    kl_buf_fini(&batch);
    return is_appended;
}

static bool produce(struct kl_log *log, int64_t producer_id, int32_t sequence, int64_t timestamp)
{
    struct kl_batch_header header = kl_batch_header_empty();
    header.producer_id = producer_id;
    header.producer_epoch = 0;
    header.base_sequence = sequence;
    header.is_transactional = producer_id % 2;
    struct kl_buf batch = { 0 };
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, &batch, &header, KL_DEFAULT_LEVEL);
    kl_batch_builder_append(&builder, timestamp, kl_str_bytes(KL_STR("k")), KL_BYTES_EMPTY);
    kl_batch_builder_finish(&builder);
    return append(log, batch, KL_APPEND_CLIENT);
}

static bool abort_transaction(struct kl_log *log, int64_t producer_id)
{
    struct kl_buf batch = { 0 };
    kl_marker_write(&batch, &(struct kl_marker){ .producer_id = producer_id }, WALL_MS);
    return append(log, batch, KL_APPEND_COORDINATOR);
}

static void configure(struct kl_log *log)
{
    struct kl_log_config config = kl_log_config_default();
    config.index_interval_bytes = 1;
    config.cleanup_compact = config.cleanup_delete = true;
    config.min_cleanable_dirty_ratio = 0;
    kl_log_configure(log, &config);
}

static void work(const struct node *node, struct kl_bytes fetched)
{
    struct kl_log *log = node->log;
    struct kl_appended appended;
    struct kl_error error = { 0 };
    configure(log);
    const struct kl_follower_append copy = { fetched, .leader_epoch = -1, .may_block = true };
    fuzz_is_ok(kl_log_append_as_follower(log, &copy, &appended, &error), &error);
    produce(log, 2, 0, WALL_MS);
    produce(log, 3, 1, WALL_MS);
    abort_transaction(log, 3);
    kl_log_raise_high_watermark(log, INT64_MAX);
    kl_log_manager_compact(node->log_manager, WALL_MS + 10);
    kl_log_manager_maintain(node->log_manager, WALL_MS + 10);
    const struct kl_log_offsets offsets = checked_offsets(log);
    fuzz_is_ok(kl_log_truncate(log, offsets.end - ((offsets.end - offsets.start) / 2), &error),
               &error);
}

static enum kl_status check_batch(void *arg, struct kl_bytes batch,
                                  const struct kl_batch_header *header, struct kl_error *error)
{
    (void)arg;
    (void)error;
    KL_ASSERT(batch.size == header->size_bytes && kl_batch_crc_matches(batch));
    return KL_OK;
}

static void inspect(const struct node *node)
{
    struct kl_inspected_dir dir = { 0 };
    struct kl_error error = { 0 };
    if (fuzz_is_ok(kl_inspect_dir(node->dir, 1, node->arena, &dir, &error), &error)) {
        KL_EACH(partition, dir.partitions) {
            fuzz_is_ok(kl_inspect_batches(partition->path, check_batch, NULL, &error), &error);
        }
    }
}

static bool run(const struct fuzz_input *input)
{
    struct node node = empty_node(input->arena);
    const struct kl_bytes fetched = write_files(&node, input);
    inspect(&node);
    struct kl_error error = { 0 };
    if (!fuzz_is_ok(open_node(&node, &error), &error) || !node.log) {
        /* A corrupt partition must never make the whole log directory fail. */
        KL_ASSERT(node.has_outer_files);
        close_node(&node, false);
        return false;
    }
    const bool is_intact = query(&node) && !kl_log_identity(node.log)->was_damaged;
    work(&node, fetched);
    query(&node);
    /* There was no I/O error, and corrupt contents must never take the log directory offline. */
    KL_ASSERT(kl_log_health(node.log) == KL_OK);
    const struct kl_log_offsets before = checked_offsets(node.log);
    close_node(&node, true);
    FUZZ_MUST(open_node(&node, &error), error);
    KL_ASSERT(node.log);
    /* A restart may lose records only if the log is marked as damaged. */
    KL_ASSERT(checked_offsets(node.log).end >= before.end ||
              kl_log_identity(node.log)->was_damaged);
    close_node(&node, false);
    return is_intact;
}

static void seed_files(const char *dir, const char *prefix, struct kl_arena *arena)
{
    struct kl_dir_listing listing;
    struct kl_error error;
    FUZZ_MUST(kl_dir_list(dir, arena, &listing, &error), error);
    KL_EACH(entry, listing) {
        if (!entry->is_directory) {
            struct kl_buf *out = fuzz_seed_piece();
            kl_buf_printf(out, "%s%s\n", prefix, entry->name);
            const char *path = kl_arena_format(arena, "%s/%s", dir, entry->name).data;
            FUZZ_MUST(kl_path_read(path, KL_MIB, out, &error), error);
        }
    }
}

/* Builds a seed from the files of a real log with two segments, two leader epochs, an aborted
 * transaction and an open one. */
static void seed_from_node(bool is_clean, struct kl_rng *rng, struct kl_arena *arena)
{
    struct node node = empty_node(arena);
    struct kl_error error;
    fuzz_write_file(fuzz_path(arena, "logs/t-0/partition.metadata"),
                    kl_str_bytes(KL_STR(TOPIC_ID_FILE)));
    FUZZ_MUST(open_node(&node, &error), error);
    FUZZ_MUST(kl_log_manager_identify(node.log_manager, "cluster", &error), error);
    configure(node.log);
    bool is_filled = produce(node.log, 2, 0, WALL_MS) && produce(node.log, 1, 0, WALL_MS + 1) &&
                     abort_transaction(node.log, 1);
    FUZZ_MUST(kl_log_roll(node.log, &error), error);
    kl_log_become_leader(node.log, 1);
    is_filled &= produce(node.log, 2, 1, WALL_MS + 2) && produce(node.log, 3, 0, WALL_MS + 3);
    KL_ASSERT(is_filled);
    kl_log_raise_high_watermark(node.log, 4);
    kl_log_raise_start(node.log, 1);
    kl_log_manager_drain(node.log_manager);
    kl_log_manager_maintain(node.log_manager, WALL_MS);
    close_node(&node, is_clean);

    seed_files(node.dir, "", arena);
    seed_files(fuzz_path(arena, "logs/t-0"), "/", arena);
    struct kl_buf *out = fuzz_seed_piece();
    kl_buf_printf(out, "fetched\n");
    const size_t batch_at = out->size;
    fuzz_write_batch(out, rng);
    kl_batch_assign(out->data + batch_at, 5, 1);
    fuzz_seed_end();
}

static void seed(struct kl_rng *rng, struct kl_arena *arena)
{
    seed_from_node(true, rng, arena);
    seed_from_node(false, rng, arena);

    static const uint8_t format_1[34] = { [11] = 22, [16] = 1 };
    struct kl_buf *out = fuzz_seed_piece();
    kl_buf_printf(out, "/00000000000000000000.log\n");
    kl_buf_append(out, format_1, sizeof(format_1));
    fuzz_seed_text("/partition.metadata\n" TOPIC_ID_FILE);

    static const char *const leftovers[] = { "", ".swap", ".cleaned", ".deleted" };
    for (size_t i = 0; i < KL_COUNT_OF(leftovers); i++) {
        out = fuzz_seed_piece();
        kl_buf_printf(out, "%c00000000000000000000.log%s\n", i == 0 ? '.' : '/', leftovers[i]);
        fuzz_write_batch(out, rng);
        kl_buf_printf(fuzz_seed_piece(), "/00000000000000000009.log\n");
        fuzz_seed_text("/partition.metadata\n" TOPIC_ID_FILE);
    }
}

const struct fuzz_target fuzz_recovery = { "recovery", seed, run };
