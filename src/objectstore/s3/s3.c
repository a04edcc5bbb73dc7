/* Opens and closes the S3 back end, and passes each operation to its loop. */
#include "http/handle.h"
#include "s3/internal.h"

#define PART_MEMORY_BYTES (64 * KL_MIB)
#define MIN_PARTS_IN_MEMORY 2
#define PART_READER_THREADS 4

struct start_task {
    struct kl_task task;
    struct kl_s3 *s3;
    struct kl_object_call *call;
};

void kl_s3_finish_single_request(struct kl_s3_request *request, enum kl_status status)
{
    request->call->op->error = request->error;
    kl_object_call_finish(request->call, status);
    free(request);
}

static void start_on_loop(struct kl_task *task)
{
    static void (*const operations[])(struct kl_s3 *, struct kl_object_call *) = {
        [KL_OBJECT_PUT] = kl_s3_put,
        [KL_OBJECT_GET] = kl_s3_get,
        [KL_OBJECT_DELETE] = kl_s3_delete,
        [KL_OBJECT_LIST] = kl_s3_list,
    };
    struct start_task *start = KL_CONTAINER_OF(task, struct start_task, task);
    operations[start->call->op->verb](start->s3, start->call);
    free(start);
}

static void start(struct kl_object_backend *backend, struct kl_object_call *call)
{
    struct kl_s3 *s3 = KL_CONTAINER_OF(backend, struct kl_s3, backend);
    struct start_task *task = KL_NEW(struct start_task);
    *task = (struct start_task){ .task.run = start_on_loop, .s3 = s3, .call = call };
    kl_loop_post(s3->loop, &task->task);
}

static void sweep(struct kl_task *task)
{
    struct kl_s3 *s3 = KL_CONTAINER_OF(task, struct kl_s3, sweep);
    s3->is_sweep_posted = false;
    kl_s3_client_sweep(s3->client);
}

static void on_cancelled(struct kl_object_backend *backend)
{
    struct kl_s3 *s3 = KL_CONTAINER_OF(backend, struct kl_s3, backend);
    if (!atomic_exchange(&s3->is_sweep_posted, true)) {
        kl_loop_post(s3->loop, &s3->sweep);
    }
}

static void close_backend(struct kl_object_backend *backend)
{
    struct kl_s3 *s3 = KL_CONTAINER_OF(backend, struct kl_s3, backend);
    kl_s3_client_free(s3->client);
    kl_executor_free(s3->part_readers);
    kl_loop_stop(s3->loop);
    kl_loop_free(s3->loop);
    kl_arena_fini(&s3->arena);
    free(s3);
}

enum kl_status kl_s3_backend_open(const struct kl_config *config, const char *bucket,
                                  struct kl_object_backend **backend, struct kl_error *error)
{
    kl_http_init();
    struct kl_s3 *s3 = KL_NEW(struct kl_s3);
    const enum kl_status status =
        kl_s3_settings_read(config, bucket, &s3->arena, &s3->settings, error);
    if (status != KL_OK) {
        kl_arena_fini(&s3->arena);
        free(s3);
        return status;
    }
    s3->backend = (struct kl_object_backend){
        .start = start,
        .on_cancelled = on_cancelled,
        .close = close_backend,
    };
    s3->loop = kl_loop_new("store");
    s3->client = kl_s3_client_new(&s3->settings, s3->loop);
    s3->sweep.run = sweep;
    s3->part_readers = kl_executor_new("store-parts", PART_READER_THREADS);
    s3->free_part_count = KL_MAX(PART_MEMORY_BYTES / s3->settings.part_bytes, MIN_PARTS_IN_MEMORY);
    kl_list_init(&s3->uploads_awaiting_memory);
    kl_loop_start(s3->loop);
    *backend = &s3->backend;
    return KL_OK;
}
