#include "fixture.h"

#include <inttypes.h>

#include "klamm/metrics/metrics.h"
#include "klamm/record/builder.h"

static void on_dir_failed(void *arg, size_t dir_index)
{
    atomic_fetch_or(&((struct rig *)arg)->failed_dirs, 1U << dir_index);
}

static void on_start_raised(void *arg, struct kl_log *log)
{
    ck_assert_int_gt(kl_log_offsets(log).start, 0);
    atomic_fetch_add(&((struct rig *)arg)->start_raises, 1);
}

void rig_init(struct rig *rig)
{
    *rig = (struct rig){ .config = kl_log_config_default() };
    const char *root = unit_scratch_dir();
    for (int i = 0; i < RIG_MAX_DIRS; i++) {
        rig->dirs[i] = kl_arena_format(&rig->arena, "%s/%d", root, i).data;
    }
    rig->options = (struct kl_log_manager_options){
        .node_id = 1,
        .dirs = rig->dirs,
        .dir_count = 1,
        .config = kl_log_manager_config_default(),
        .workers = kl_workers_new(RIG_WORKERS),
        .on_dir_failed = on_dir_failed,
        .on_start_raised = on_start_raised,
        .arg = rig,
    };
    rig->options.config.reserved_bytes = 0;
}

void rig_fini(struct rig *rig)
{
    rig_kill(rig);
    kl_file_set_fault_hook(NULL, NULL);
    kl_workers_free(rig->options.workers);
    ck_assert_ok(kl_path_remove(rig->dirs[0], NULL));
    kl_arena_fini(&rig->arena);
}

enum kl_status rig_try_open(struct rig *rig, struct kl_error *error)
{
    const struct kl_log_spec spec = { .topic = KL_STR("t"),
                                      .topic_id = RIG_TOPIC_ID,
                                      .config = &rig->config };
    enum kl_status status = kl_log_manager_open(&rig->options, &rig->store, error);
    status = status == KL_OK ? kl_log_manager_identify(rig->store, RIG_CLUSTER, error) : status;
    status = status == KL_OK ? kl_log_manager_load(rig->store, error) : status;
    status = status == KL_OK ? kl_log_manager_create(rig->store, &spec, &rig->log, error) : status;
    if (status != KL_OK) {
        rig_kill(rig);
    }
    return status;
}

void rig_open(struct rig *rig)
{
    struct kl_error error;
    const enum kl_status status = rig_try_open(rig, &error);
    ck_assert_msg(status == KL_OK, "%s", error.message);
}

void rig_start(struct rig *rig, int segment_batches)
{
    rig_init(rig);
    rig->config.segment_bytes = segment_batches * RIG_BATCH_BYTES;
    rig->config.index_interval_bytes = 2 * RIG_BATCH_BYTES;
    rig_open(rig);
}

void rig_close(struct rig *rig)
{
    ck_assert_ok(kl_log_manager_close(rig->store, 42, NULL));
    rig_kill(rig);
}

void rig_kill(struct rig *rig)
{
    kl_log_release(rig->log);
    kl_log_manager_free(rig->store);
    rig->log = NULL;
    rig->store = NULL;
}

void rig_restart(struct rig *rig, bool cleanly)
{
    (cleanly ? rig_close : rig_kill)(rig);
    rig_open(rig);
}

void rig_settle(struct rig *rig)
{
    kl_workers_drain(rig->options.workers);
    kl_log_manager_maintain(rig->store, RIG_TIME);
}

struct kl_log *rig_create(struct rig *rig, const char *topic, int32_t partition)
{
    const struct kl_log_spec spec = { .topic = kl_str_from(topic),
                                      .partition = partition,
                                      .topic_id = RIG_TOPIC_ID,
                                      .config = &rig->config };
    struct kl_log *log;
    ck_assert_ok(kl_log_manager_create(rig->store, &spec, &log, NULL));
    return log;
}

void sample_write(struct kl_buf *out, struct sample sample)
{
    static const uint8_t filler[RIG_VALUE_BYTES] = "a value";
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
            &builder, (sample.timestamp ? sample.timestamp : RIG_TIME) + i * sample.time_step,
            kl_str_bytes(kl_str_from(sample.key)), sample.is_tombstone ? KL_BYTES_NULL : value);
    }
    kl_batch_builder_finish(&builder);
}

static enum kl_status append_and_free(struct rig *rig, struct kl_buf *batch,
                                      struct kl_append append, struct kl_appended *appended)
{
    append.batch = batch->data;
    append.size = batch->size;
    append.leader_epoch = rig->leader_epoch;
    append.may_block = true;
    const enum kl_status status = kl_log_append(rig->log, &append, appended, NULL);
    kl_buf_fini(batch);
    return status;
}

enum kl_status rig_try_append(struct rig *rig, struct sample sample, struct kl_append append,
                              struct kl_appended *appended)
{
    struct kl_buf batch = { 0 };
    sample_write(&batch, sample);
    return append_and_free(rig, &batch, append, appended);
}

enum kl_status rig_try_marker(struct rig *rig, struct kl_marker marker, int16_t transaction_version,
                              struct kl_appended *appended)
{
    struct kl_buf batch = { 0 };
    kl_marker_write(&batch, &marker, RIG_TIME);
    const struct kl_append append = { .origin = KL_APPEND_COORDINATOR,
                                      .transaction_version = transaction_version };
    return append_and_free(rig, &batch, append, appended);
}

int64_t rig_append(struct rig *rig, struct sample sample)
{
    struct kl_appended appended;
    ck_assert_ok(rig_try_append(rig, sample, (struct kl_append){ 0 }, &appended));
    return appended.first_offset;
}

int64_t rig_end_txn(struct rig *rig, int64_t producer_id, bool is_commit)
{
    struct kl_appended appended;
    const struct kl_marker marker = { .producer_id = producer_id, .is_commit = is_commit };
    ck_assert_ok(rig_try_marker(rig, marker, 0, &appended));
    return appended.first_offset;
}

enum kl_wire_error rig_offer(struct rig *rig, struct sample sample)
{
    struct kl_appended appended;
    const enum kl_status status = rig_try_append(rig, sample, (struct kl_append){ 0 }, &appended);
    ck_assert_status(status, appended.refusal == KL_WIRE_NONE ? KL_OK : KL_INVALID);
    return appended.refusal;
}

void rig_fill(struct rig *rig, int batch_count)
{
    for (int i = 0; i < batch_count; i++) {
        rig_append(rig, (struct sample){ .timestamp = RIG_TIME + kl_log_offsets(rig->log).end });
    }
    rig_commit(rig);
}

void rig_commit(struct rig *rig)
{
    kl_log_raise_high_watermark(rig->log, INT64_MAX);
}

const char *rig_read(struct rig *rig, struct kl_read_request read)
{
    read.may_block = true;
    read.max_bytes = read.max_bytes ? read.max_bytes : KL_MIB;
    struct kl_buf bytes = { 0 };
    struct kl_read_result result;
    ck_assert_ok(kl_log_read_into(rig->log, &read, &bytes, &result, NULL));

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
    const char *described = kl_arena_str(&rig->arena, kl_str_trim(kl_buf_str(&text))).data;
    kl_read_result_fini(&result);
    kl_buf_fini(&text);
    kl_buf_fini(&bytes);
    return described;
}

void rig_expect_filled(struct rig *rig, int64_t from, int64_t to)
{
    ck_assert_int_eq(kl_log_offsets(rig->log).start, from);
    ck_assert_int_eq(kl_log_offsets(rig->log).end, to);
    for (int64_t offset = from; offset < to; offset++) {
        ck_assert_str_eq(rig_read(rig, (struct kl_read_request){ .offset = offset,
                                                                 .max_bytes = RIG_BATCH_BYTES }),
                         kl_arena_format(&rig->arena, "%" PRId64 "-%" PRId64, offset, offset).data);
        struct kl_timed_offset found;
        ck_assert_ok(kl_log_find_time(rig->log, RIG_TIME + offset, KL_READ_TO_END, &found, NULL));
        ck_assert_int_eq(found.offset, offset);
    }
}

const char *rig_path(struct rig *rig, const char *name)
{
    return kl_arena_format(&rig->arena, "%s/%s", rig->dirs[0], name).data;
}

const char *rig_segment_path(struct rig *rig, int64_t offset, const char *suffix)
{
    return kl_arena_format(&rig->arena, "%s/t-0/%020" PRId64 "%s", rig->dirs[0], offset, suffix)
        .data;
}

int64_t size_of(const char *path)
{
    struct kl_path_info info;
    return kl_path_stat(path, &info, NULL) == KL_OK ? info.size : -1;
}

const char *rig_text_of(struct rig *rig, const char *path)
{
    struct kl_buf contents = { 0 };
    ck_assert_ok(kl_path_read(path, KL_MIB, &contents, NULL));
    const char *text = kl_arena_str(&rig->arena, kl_buf_str(&contents)).data;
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

const char *rig_names(struct rig *rig, const char *dir, const char *ending)
{
    struct kl_dir_listing listing;
    ck_assert_ok(kl_dir_list(dir, &rig->arena, &listing, NULL));
    struct kl_str names = KL_STR("");
    KL_EACH(entry, listing) {
        const char *name = entry->name;
        while (name[0] == '0' && name[1] >= '0' && name[1] <= '9') {
            name++;
        }
        if (kl_str_ends_with(kl_str_from(name), kl_str_from(ending))) {
            names = kl_arena_format(&rig->arena, "%s%s%s", names.data, names.size ? " " : "", name);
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

void rig_inject_now(struct fault *fault)
{
    kl_file_set_fault_hook(fault ? apply_fault : NULL, fault);
}

void rig_inject(struct rig *rig, struct fault *fault)
{
    kl_workers_drain(rig->options.workers);
    rig_inject_now(fault);
}
