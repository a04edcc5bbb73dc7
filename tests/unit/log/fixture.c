/* Implements the log tests' fixture: a log manager in a temporary directory. */
#include "fixture.h"

#include <inttypes.h>

#include "klamm/log/tiered.h"
#include "klamm/metrics/metrics.h"
#include "klamm/record/builder.h"

static void on_dir_failed(void *arg, size_t dir_index)
{
    atomic_fetch_or(&((struct fixture *)arg)->failed_dirs, 1U << dir_index);
}

static void on_start_raised(void *arg, struct kl_log *log)
{
    ck_assert(kl_log_offsets(log).start > 0 || kl_log_is_tiered(log));
    atomic_fetch_add(&((struct fixture *)arg)->start_raises, 1);
}

void fixture_init(struct fixture *fixture)
{
    *fixture = (struct fixture){ .config = kl_log_config_default() };
    const char *root = unit_scratch_dir();
    for (int i = 0; i < FIXTURE_MAX_DIRS; i++) {
        fixture->dirs[i] = kl_arena_format(&fixture->arena, "%s/%d", root, i).data;
    }
    fixture->options = (struct kl_log_manager_options){
        .node_id = 1,
        .dirs = fixture->dirs,
        .dir_count = 1,
        .config = kl_log_manager_config_default(),
        .on_dir_failed = on_dir_failed,
        .on_start_raised = on_start_raised,
        .arg = fixture,
    };
    fixture->options.config.reserved_bytes = 0;
    fixture->options.config.io_threads = FIXTURE_WORKERS;
}

void fixture_fini(struct fixture *fixture)
{
    fixture_kill(fixture);
    kl_file_set_fault_hook(NULL, NULL);
    ck_assert_ok(kl_path_remove(fixture->dirs[0], NULL));
    kl_arena_fini(&fixture->arena);
}

void fixture_drain(struct fixture *fixture)
{
    if (fixture->manager) {
        kl_log_manager_drain(fixture->manager);
    }
}

enum kl_status fixture_try_open(struct fixture *fixture, struct kl_error *error)
{
    const struct kl_log_spec spec = { .topic = KL_STR("t"),
                                      .topic_id = FIXTURE_TOPIC_ID,
                                      .config = &fixture->config };
    enum kl_status status = kl_log_manager_open(&fixture->options, &fixture->manager, error);
    status = status == KL_OK ? kl_log_manager_identify(fixture->manager, FIXTURE_CLUSTER, error)
                             : status;
    status = status == KL_OK ? kl_log_manager_load(fixture->manager, error) : status;
    status = status == KL_OK ? kl_log_manager_create(fixture->manager, &spec, &fixture->log, error)
                             : status;
    if (status != KL_OK) {
        fixture_kill(fixture);
    }
    return status;
}

void fixture_open(struct fixture *fixture)
{
    struct kl_error error;
    const enum kl_status status = fixture_try_open(fixture, &error);
    ck_assert_msg(status == KL_OK, "%s", error.message);
}

void fixture_start(struct fixture *fixture, int segment_batches)
{
    fixture_init(fixture);
    fixture->config.segment_bytes = segment_batches * FIXTURE_BATCH_BYTES;
    fixture->config.index_interval_bytes = 2 * FIXTURE_BATCH_BYTES;
    fixture_open(fixture);
}

void fixture_close(struct fixture *fixture)
{
    ck_assert_ok(kl_log_manager_close(fixture->manager, 42, NULL));
    fixture_kill(fixture);
}

void fixture_kill(struct fixture *fixture)
{
    kl_log_release(fixture->log);
    kl_log_manager_free(fixture->manager);
    fixture->log = NULL;
    fixture->manager = NULL;
}

void fixture_restart(struct fixture *fixture, bool cleanly)
{
    (cleanly ? fixture_close : fixture_kill)(fixture);
    fixture_open(fixture);
}

void fixture_settle(struct fixture *fixture)
{
    fixture_drain(fixture);
    kl_log_manager_maintain(fixture->manager, FIXTURE_TIME);
}

struct kl_log *fixture_create(struct fixture *fixture, const char *topic, int32_t partition)
{
    const struct kl_log_spec spec = { .topic = kl_str_from(topic),
                                      .partition = partition,
                                      .topic_id = FIXTURE_TOPIC_ID,
                                      .config = &fixture->config };
    struct kl_log *log;
    ck_assert_ok(kl_log_manager_create(fixture->manager, &spec, &log, NULL));
    return log;
}

void sample_write(struct kl_buf *out, struct sample sample)
{
    static const uint8_t filler[FIXTURE_VALUE_BYTES] = "a value";
    struct kl_batch_header header = kl_batch_header_empty();
    header.compression = sample.compression;
    if (sample.producer_id > 0) {
        header.producer_id = sample.producer_id;
        header.producer_epoch = sample.producer_epoch;
        header.base_sequence = sample.sequence;
        header.is_transactional = sample.is_transactional;
    }
    struct kl_bytes value =
        sample.value ? kl_str_bytes(kl_str_from(sample.value)) : KL_BYTES_OF(filler);
    struct kl_batch_builder builder;
    kl_batch_builder_init(&builder, out, &header, KL_DEFAULT_LEVEL);
    for (int i = 0; i < KL_MAX(sample.count, 1); i++) {
        kl_batch_builder_append(
            &builder, (sample.timestamp ? sample.timestamp : FIXTURE_TIME) + i * sample.time_step,
            kl_str_bytes(kl_str_from(sample.key)), sample.is_tombstone ? KL_BYTES_NULL : value);
    }
    kl_batch_builder_finish(&builder);
}

static enum kl_status append_and_free(struct fixture *fixture, struct kl_buf *batch,
                                      struct kl_append append, struct kl_appended *appended)
{
    append.batch = batch->data;
    append.size = batch->size;
    append.leader_epoch = fixture->leader_epoch;
    append.may_block = true;
    const enum kl_status status = kl_log_append(fixture->log, &append, appended, NULL);
    kl_buf_fini(batch);
    return status;
}

enum kl_status fixture_try_append(struct fixture *fixture, struct sample sample,
                                  struct kl_append append, struct kl_appended *appended)
{
    struct kl_buf batch = { 0 };
    sample_write(&batch, sample);
    return append_and_free(fixture, &batch, append, appended);
}

enum kl_status fixture_try_marker(struct fixture *fixture, struct kl_marker marker,
                                  int16_t transaction_version, struct kl_appended *appended)
{
    struct kl_buf batch = { 0 };
    kl_marker_write(&batch, &marker, FIXTURE_TIME);
    const struct kl_append append = { .origin = KL_APPEND_COORDINATOR,
                                      .transaction_version = transaction_version };
    return append_and_free(fixture, &batch, append, appended);
}

int64_t fixture_append(struct fixture *fixture, struct sample sample)
{
    struct kl_appended appended;
    ck_assert_ok(fixture_try_append(fixture, sample, (struct kl_append){ 0 }, &appended));
    return appended.first_offset;
}

int64_t fixture_end_txn(struct fixture *fixture, int64_t producer_id, bool is_commit)
{
    struct kl_appended appended;
    const struct kl_marker marker = { .producer_id = producer_id, .is_commit = is_commit };
    ck_assert_ok(fixture_try_marker(fixture, marker, 0, &appended));
    return appended.first_offset;
}

enum kl_wire_error fixture_offer(struct fixture *fixture, struct sample sample)
{
    struct kl_appended appended;
    const enum kl_status status =
        fixture_try_append(fixture, sample, (struct kl_append){ 0 }, &appended);
    ck_assert_status(status, appended.refusal == KL_WIRE_NONE ? KL_OK : KL_INVALID);
    return appended.refusal;
}

void fixture_fill(struct fixture *fixture, int batch_count)
{
    for (int i = 0; i < batch_count; i++) {
        fixture_append(fixture, (struct sample){ .timestamp = FIXTURE_TIME +
                                                              kl_log_offsets(fixture->log).end });
    }
    fixture_commit(fixture);
}

void fixture_commit(struct fixture *fixture)
{
    kl_log_raise_high_watermark(fixture->log, INT64_MAX);
}

const char *fixture_read(struct fixture *fixture, struct kl_read_request read)
{
    read.may_block = true;
    read.max_bytes = read.max_bytes ? read.max_bytes : KL_MIB;
    struct kl_buf bytes = { 0 };
    struct kl_read_result result;
    ck_assert_ok(kl_log_read_into(fixture->log, &read, &bytes, &result, NULL));

    struct kl_buf text = { 0 };
    for (struct kl_bytes rest = kl_buf_bytes(&bytes); rest.size > 0;) {
        struct kl_bytes batch;
        struct kl_batch_header header;
        ck_assert_ok(kl_batch_next(&rest, &batch, &header, NULL));
        ck_assert(kl_batch_crc_matches(batch));
        kl_buf_printf(&text, " %" PRId64 "-%" PRId64, header.base_offset,
                      kl_batch_last_offset(&header));
    }
    KL_EACH(txn, result.aborted) {
        kl_buf_printf(&text, " aborted %" PRId64 "@%" PRId64, txn->producer_id, txn->first_offset);
    }
    const char *described = kl_arena_str(&fixture->arena, kl_str_trim(kl_buf_str(&text))).data;
    kl_read_result_fini(&result);
    kl_buf_fini(&text);
    kl_buf_fini(&bytes);
    return described;
}

void fixture_expect_filled(struct fixture *fixture, int64_t from, int64_t to)
{
    ck_assert_int_eq(kl_log_offsets(fixture->log).start, from);
    ck_assert_int_eq(kl_log_offsets(fixture->log).end, to);
    for (int64_t offset = from; offset < to; offset++) {
        ck_assert_str_eq(
            fixture_read(fixture, (struct kl_read_request){ .offset = offset,
                                                            .max_bytes = FIXTURE_BATCH_BYTES }),
            kl_arena_format(&fixture->arena, "%" PRId64 "-%" PRId64, offset, offset).data);
        struct kl_timed_offset found;
        ck_assert_ok(
            kl_log_find_time(fixture->log, FIXTURE_TIME + offset, KL_READ_TO_END, &found, NULL));
        ck_assert_int_eq(found.offset, offset);
    }
}

const char *fixture_path(struct fixture *fixture, const char *name)
{
    return kl_arena_format(&fixture->arena, "%s/%s", fixture->dirs[0], name).data;
}

const char *fixture_segment_path(struct fixture *fixture, int64_t offset, const char *suffix)
{
    return kl_arena_format(&fixture->arena, "%s/t-0/%020" PRId64 "%s", fixture->dirs[0], offset,
                           suffix)
        .data;
}

int64_t size_of(const char *path)
{
    struct kl_path_info info;
    return kl_path_stat(path, &info, NULL) == KL_OK ? info.size : -1;
}

const char *fixture_text_of(struct fixture *fixture, const char *path)
{
    struct kl_buf contents = { 0 };
    ck_assert_ok(kl_path_read(path, KL_MIB, &contents, NULL));
    const char *text = kl_arena_str(&fixture->arena, kl_buf_str(&contents)).data;
    kl_buf_fini(&contents);
    return text;
}

void overwrite(const char *path, int64_t position, const void *data, size_t size)
{
    struct kl_file file;
    ck_assert_ok(kl_file_open(&file, path, KL_FILE_CREATE, NULL));
    ck_assert_ok(kl_file_write(&file, position, data, size, NULL));
    kl_file_close(&file);
}

void resize(const char *path, int64_t size)
{
    struct kl_file file;
    ck_assert_ok(kl_file_open(&file, path, KL_FILE_CREATE, NULL));
    ck_assert_ok(kl_file_truncate(&file, size, NULL));
    kl_file_close(&file);
}

void write_text(const char *path, const char *text)
{
    resize(path, 0);
    overwrite(path, 0, text, strlen(text));
}

const char *fixture_names(struct fixture *fixture, const char *dir, const char *ending)
{
    struct kl_dir_listing listing;
    ck_assert_ok(kl_dir_list(dir, &fixture->arena, &listing, NULL));
    struct kl_str names = KL_STR("");
    KL_EACH(entry, listing) {
        const char *name = entry->name;
        while (name[0] == '0' && name[1] >= '0' && name[1] <= '9') {
            name++;
        }
        if (kl_str_ends_with(kl_str_from(name), kl_str_from(ending))) {
            names =
                kl_arena_format(&fixture->arena, "%s%s%s", names.data, names.size ? " " : "", name);
        }
    }
    return names.data;
}

int64_t metric_value(const char *name)
{
    struct kl_buf text = { 0 };
    kl_metrics_scrape(&text);
    kl_buf_append(&text, "", 1);
    char *wanted = kl_format("\n%s ", name);
    const char *line = strstr((const char *)text.data, wanted);
    ck_assert_ptr_nonnull(line);
    const int64_t value = strtoll(line + strlen(wanted), NULL, 10);
    free(wanted);
    kl_buf_fini(&text);
    return value;
}

static int apply_fault(void *arg, enum kl_file_step step, const char *path)
{
    struct fault *fault = arg;
    if (step != fault->step || !kl_str_ends_with(kl_str_from(path), kl_str_from(fault->ending))) {
        return 0;
    }
    atomic_fetch_add(&fault->hits, 1);
    return atomic_load(&fault->errnum);
}

void fixture_inject_now(struct fault *fault)
{
    kl_file_set_fault_hook(fault ? apply_fault : NULL, fault);
}

void fixture_inject(struct fixture *fixture, struct fault *fault)
{
    fixture_drain(fixture);
    fixture_inject_now(fault);
}
