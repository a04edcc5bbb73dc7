/* Validates a Produce request's batches, on its loop or on a decompressor thread. */
#include "data/batch_validation.h"

#include "klamm/base/clock.h"
#include "klamm/config/budget.h"
#include "klamm/net/call.h"

/* The most invalid records that one response lists (KIP-467). A small compressed batch can hold
 * millions. */
#define MAX_LISTED_RECORDS 1000

/* How many bytes the loop may decompress for one request without yielding: the base amount plus an
 * amount proportional to the request's size, up to the maximum. */
#define BASE_LOOP_BYTES (2 * KL_MIB)
#define MAX_LOOP_BYTES (16 * KL_MIB)

/* A batch that waits longer than this for a decompressor thread fails with a retriable error, which
 * keeps the queue short. */
#define MAX_WAIT_MS 5000

#define MIN_DECOMPRESSED_LIMIT_BYTES (16 * KL_MIB)
#define MIN_WINDOW_LIMIT_BYTES (8 * KL_MIB) /* The largest zstd window up to level 19. */

static int compression_level(const struct kl_topic_config *config)
{
    if (config->compression == KL_TOPIC_GZIP) {
        return config->gzip_level;
    }
    return config->compression == KL_TOPIC_LZ4 ? config->lz4_level : config->zstd_level;
}

static void list_faulty_record(void *arg, int32_t index, const char *fault)
{
    struct kl_batch_validation *validation = arg;
    if (validation->faulty_record_count++ < MAX_LISTED_RECORDS) {
        struct kl_produce_response_record_error *detail = kl_produce_response_record_error_push(
            validation->fault_arena, &validation->reply->record_errors);
        detail->batch_index = index;
        detail->batch_index_error_message = kl_str_from(fault);
    }
}

static size_t decompressed_limit(const struct kl_request *request)
{
    const size_t share = kl_config_budget_bytes(kl_request_config(request)) / 2;
    return KL_MIN(KL_MAX(share, MIN_DECOMPRESSED_LIMIT_BYTES), KL_MAX_EXPANDED_BYTES);
}

static struct kl_batch_policy policy_of(struct kl_batch_validation *validation,
                                        const struct kl_topic_config *config)
{
    const bool forces_compression = config->compression != KL_TOPIC_AS_PRODUCED;
    const size_t max_expanded_bytes = validation->max_expanded_bytes;
    return (struct kl_batch_policy){
        .max_batch_bytes = (size_t)config->max_message_bytes,
        .max_compressed_record_bytes = (size_t)config->max_decompressed_message_bytes,
        .requires_keys = config->cleanup_compact,
        .allows_zstd = validation->request->version >= 7,
        .uses_log_append_time = config->log_append_time,
        .timestamp_before_max_ms = config->timestamp_before_max_ms,
        .timestamp_after_max_ms = config->timestamp_after_max_ms,
        .forces_compression = forces_compression,
        .compression =
            forces_compression ? (enum kl_compression)config->compression : KL_COMPRESSION_NONE,
        .compression_level = compression_level(config),
        .max_expanded_bytes = max_expanded_bytes,
        .max_window_bytes = KL_MAX(max_expanded_bytes / 2, MIN_WINDOW_LIMIT_BYTES),
        .decompression_budget_bytes = &validation->decompression_budget_bytes,
        .work_allowance = &validation->loop_budget_bytes,
        .on_faulty_record = list_faulty_record,
        .arg = validation,
    };
}

static void fail_retriably(struct kl_batch_validation *validation, const char *fault)
{
    validation->error = KL_WIRE_REQUEST_TIMED_OUT;
    validation->batch.fault = fault;
}

static void validate(struct kl_batch_validation *validation)
{
    validation->error =
        kl_batch_validate((uint8_t *)validation->records.data, validation->records.size,
                          &validation->policy, validation->wall_ms, &validation->batch);
    /* A rewritten batch stays in memory until its append is acknowledged, so it is charged to the
     * memory budget. */
    const size_t size = validation->batch.rewritten.size;
    if (validation->error == KL_WIRE_NONE && size > 0 &&
        !kl_call_reserve(validation->request->call, size)) {
        fail_retriably(validation,
                       "twice queued.max.request.bytes is in use; send the batch again");
    }
}

static void validate_on_decompressor(struct kl_job *job)
{
    struct kl_batch_validation *validation = KL_CONTAINER_OF(job, struct kl_batch_validation, job);
    if (kl_monotonic_ms() <= validation->deadline_ms) {
        validation->wall_ms = kl_wall_ms();
        validate(validation);
    } else {
        fail_retriably(validation,
                       "too many batches are waiting to be decompressed; send this one again");
    }
}

static void renew_allowance(struct kl_batch_validation *validation)
{
    const size_t proportional_bytes =
        KL_ORDINARY_RATIO * kl_call_frame_size(validation->request->call);
    validation->loop_budget_bytes = KL_MIN(BASE_LOOP_BYTES + proportional_bytes, MAX_LOOP_BYTES);
}

static void on_job_done(struct kl_job *job)
{
    struct kl_batch_validation *validation = KL_CONTAINER_OF(job, struct kl_batch_validation, job);
    validation->fault_arena = validation->request->arena;
    renew_allowance(validation);
    validation->on_validated(validation);
}

void kl_batch_validation_init(struct kl_batch_validation *validation, struct kl_request *request,
                              void (*on_validated)(struct kl_batch_validation *))
{
    validation->request = request;
    validation->on_validated = on_validated;
    validation->wall_ms = kl_wall_ms();
    validation->max_expanded_bytes = decompressed_limit(request);
    validation->decompression_budget_bytes = validation->max_expanded_bytes;
    validation->faulty_record_count = 0;
    validation->fault_arena = request->arena;
    renew_allowance(validation);
}

bool kl_batch_validation_run(struct kl_batch_validation *validation,
                             const struct kl_topic_config *config, struct kl_bytes records,
                             struct kl_produce_response_partition *reply)
{
    const struct kl_request *request = validation->request;
    const size_t earlier_faults = validation->faulty_record_count;
    validation->policy = policy_of(validation, config);
    validation->records = records;
    validation->reply = reply;
    validate(validation);
    if (!validation->batch.is_postponed) {
        return true;
    }
    reply->record_errors.count = 0;
    validation->faulty_record_count = earlier_faults;
    /* The decompressor thread needs its own arena, because the loop keeps using the request's arena
     * for appends that have already started. */
    validation->fault_arena = kl_arena_new_child(request->arena);
    validation->policy.work_allowance = NULL;
    validation->deadline_ms = kl_loop_now_ms(request->loop) + MAX_WAIT_MS;
    validation->job = (struct kl_job){ .work = validate_on_decompressor, .done = on_job_done };
    kl_executors_submit(request->services->executors, KL_WORK_DECOMPRESSION, &validation->job,
                        request->loop);
    return false;
}
