/* The store's front: it opens a back end, bounds and measures the operations, and delivers their
 * completions. */
#include "klamm/objectstore/objectstore.h"

#include "backend.h"
#include "klamm/base/clock.h"
#include "klamm/base/latch.h"
#include "klamm/metrics/metrics.h"
#include "location.h"

#define MASKED_PREFIX "<prefix>/"

/* In the order of enum kl_object_verb. */
static const char *const verb_names[] = { "put", "get", "delete", "list", NULL };

KL_METRIC(durations, "klamm_objectstore_operation_seconds", KL_HISTOGRAM, .labels = { "operation" },
          .label_values = verb_names, .buckets = &kl_latency_buckets, .per_unit = KL_FROM_NS,
          .help = "How long operations on the object store took, with their retries.");
KL_METRIC(failures, "klamm_objectstore_failures_total", KL_COUNTER, .labels = { "operation" },
          .label_values = verb_names,
          .help = "Operations on the object store that failed even after their retries.");
KL_METRIC(pending, "klamm_objectstore_pending_operations", KL_GAUGE,
          .help = "Operations on the object store that are queued or running.");
KL_METRIC(written, "klamm_objectstore_written_bytes_total", KL_COUNTER,
          .help = "Bytes of the objects that were stored.");
KL_METRIC(read_back, "klamm_objectstore_read_bytes_total", KL_COUNTER,
          .help = "Bytes that were read from the object store.");

#define MAX_OWNER_BYTES 4096

struct kl_objectstore {
    struct kl_arena arena;
    struct kl_object_backend *backend;
    const char *key_prefix;
    bool masks_prefix;
    const char *url;

    pthread_mutex_t mutex; /* Guards the rest. */
    pthread_cond_t became_idle;
    struct kl_list calls;
    size_t call_count;
    bool is_shut_down;
    const char *owner_key; /* NULL unless deletes require an owner. */
    const char *owner;
    bool is_read_only;
    struct kl_error why_read_only;
};

enum kl_status kl_objectstore_open(const struct kl_config *config, struct kl_objectstore **opened,
                                   struct kl_error *error)
{
    struct kl_objectstore *store = KL_NEW(struct kl_objectstore);
    struct kl_store_location location;
    enum kl_status status = kl_store_location_of(config, &store->arena, &location, error);
    if (status == KL_OK && location.bucket) {
        status = kl_s3_backend_open(config, location.bucket, &store->backend, error);
    } else if (status == KL_OK) {
        store->backend = kl_directory_backend_new(location.root);
    }
    if (status != KL_OK) {
        kl_arena_fini(&store->arena);
        free(store);
        return status;
    }
    store->key_prefix = location.key_prefix;
    store->masks_prefix = *store->key_prefix && kl_config_bool(config, KL_SET_RSM_KEY_PREFIX_MASK);
    store->url = kl_arena_format(&store->arena, "%s://%s/%s", location.bucket ? "s3" : "file",
                                 location.bucket ? location.bucket : location.root,
                                 store->masks_prefix ? MASKED_PREFIX : store->key_prefix)
                     .data;
    pthread_mutex_init(&store->mutex, NULL);
    pthread_cond_init(&store->became_idle, NULL);
    kl_list_init(&store->calls);
    *opened = store;
    return KL_OK;
}

static void tell_backend_of_cancellation(struct kl_objectstore *store)
{
    if (store->backend->on_cancelled) {
        store->backend->on_cancelled(store->backend);
    }
}

void kl_objectstore_shutdown(struct kl_objectstore *store)
{
    pthread_mutex_lock(&store->mutex);
    store->is_shut_down = true;
    KL_LIST_EACH(link, &store->calls) {
        KL_CONTAINER_OF(link, struct kl_object_call, link)->is_cancelled = true;
    }
    tell_backend_of_cancellation(store);
    while (store->call_count > 0) {
        pthread_cond_wait(&store->became_idle, &store->mutex);
    }
    pthread_mutex_unlock(&store->mutex);
}

void kl_objectstore_close(struct kl_objectstore *store)
{
    if (!store) {
        return;
    }
    kl_objectstore_shutdown(store);
    store->backend->close(store->backend);
    pthread_cond_destroy(&store->became_idle);
    pthread_mutex_destroy(&store->mutex);
    kl_arena_fini(&store->arena);
    free(store);
}

const char *kl_objectstore_key_prefix(const struct kl_objectstore *store)
{
    return store->key_prefix;
}

const char *kl_objectstore_url(const struct kl_objectstore *store)
{
    return store->url;
}

void kl_objectstore_set_read_only(struct kl_objectstore *store, const char *reason)
{
    pthread_mutex_lock(&store->mutex);
    store->is_read_only = reason != NULL;
    if (reason) {
        kl_fail(&store->why_read_only, KL_DENIED, "%s", reason);
    }
    pthread_mutex_unlock(&store->mutex);
}

void kl_objectstore_require_owner(struct kl_objectstore *store, const char *key, const char *owner)
{
    pthread_mutex_lock(&store->mutex);
    store->owner_key = kl_arena_str(&store->arena, kl_str_from(key)).data;
    store->owner = kl_arena_str(&store->arena, kl_str_from(owner)).data;
    pthread_mutex_unlock(&store->mutex);
}

static void mask_prefix(const char *prefix, struct kl_error *error)
{
    struct kl_buf masked = { 0 };
    const char *rest = error->message;
    for (const char *found; (found = strstr(rest, prefix)); rest = found + strlen(prefix)) {
        kl_buf_printf(&masked, "%.*s" MASKED_PREFIX, (int)(found - rest), rest);
    }
    kl_buf_printf(&masked, "%s", rest);
    kl_fail(error, KL_OK, "%s", masked.data);
    kl_buf_fini(&masked);
}

static void record_result(const struct kl_object_call *call, enum kl_status status)
{
    struct kl_object_op *op = call->op;
    op->status = status;
    if (status != KL_CANCELLED) {
        kl_series_observe(kl_metric_series_at(&durations, op->verb),
                          kl_monotonic_ns() - call->started_ns);
    }
    if (status == KL_OK) {
        if (op->verb == KL_OBJECT_PUT) {
            kl_metric_add(&written, op->stored_bytes);
        } else if (op->verb == KL_OBJECT_GET) {
            kl_metric_add(&read_back, (int64_t)(op->range.into ? op->range.size : op->data.size));
        }
        return;
    }
    kl_object_op_fini(op);
    if (status == KL_CANCELLED) {
        kl_fail(&op->error, status, "the operation was cancelled");
    } else if (status != KL_NOT_FOUND) {
        kl_series_add(kl_metric_series_at(&failures, op->verb), 1);
    }
    kl_error_prefix(&op->error, "cannot %s %s", verb_names[op->verb], op->key);
    if (call->store->masks_prefix) {
        mask_prefix(call->store->key_prefix, &op->error);
    }
}

static void run_on_done(struct kl_task *task)
{
    struct kl_object_op *op = KL_CONTAINER_OF(task, struct kl_object_op, task);
    free(op->call);
    op->call = NULL;
    op->on_done(op);
}

void kl_object_call_finish(struct kl_object_call *call, enum kl_status status)
{
    struct kl_objectstore *store = call->store;
    record_result(call, status);
    kl_metric_add(&pending, -1);

    /* The completion is posted under the mutex, so that kl_objectstore_shutdown returns after it.
     */
    pthread_mutex_lock(&store->mutex);
    kl_list_remove(&call->link);
    if (call->latch) {
        kl_latch_open(call->latch);
    } else {
        call->op->task.run = run_on_done;
        kl_loop_post(call->loop, &call->op->task);
    }
    if (--store->call_count == 0) {
        pthread_cond_broadcast(&store->became_idle);
    }
    pthread_mutex_unlock(&store->mutex);
}

/* owner_status is the result of check_owner, for a delete. */
static enum kl_status admit(struct kl_objectstore *store, struct kl_object_call *call,
                            enum kl_status owner_status)
{
    struct kl_object_op *op = call->op;
    enum kl_status status = KL_OK;
    pthread_mutex_lock(&store->mutex);
    kl_list_push_back(&store->calls, &call->link);
    store->call_count++;
    if (store->is_shut_down) {
        status = KL_CANCELLED;
    } else if (store->call_count > KL_OBJECTSTORE_MAX_OPS) {
        status = kl_fail(&op->error, KL_LIMIT, "%d operations are already waiting for the store",
                         KL_OBJECTSTORE_MAX_OPS);
    } else if (store->is_read_only && !op->ignores_read_only &&
               (op->verb == KL_OBJECT_PUT || op->verb == KL_OBJECT_DELETE)) {
        status = kl_fail(&op->error, KL_DENIED, "%s", store->why_read_only.message);
    } else if (store->owner_key && op->verb == KL_OBJECT_DELETE) {
        KL_ASSERT(call->latch);
        status = owner_status;
    }
    pthread_mutex_unlock(&store->mutex);
    return status;
}

static void start(struct kl_objectstore *store, struct kl_object_call *call,
                  enum kl_status owner_status)
{
    const struct kl_object_range *range = &call->op->range;
    KL_ASSERT(call->op->verb != KL_OBJECT_GET || (range->size > 0 && range->position >= 0));
    KL_ASSERT(!range->is_whole_object || (range->position == 0 && !range->into));
    call->store = store;
    call->started_ns = kl_monotonic_ns();
    kl_metric_add(&pending, 1);
    const enum kl_status status = admit(store, call, owner_status);
    if (status == KL_OK) {
        store->backend->start(store->backend, call);
    } else {
        kl_object_call_finish(call, status);
    }
}

void kl_objectstore_start(struct kl_objectstore *store, struct kl_object_op *op,
                          struct kl_loop *loop)
{
    op->call = KL_NEW(struct kl_object_call);
    op->call->op = op;
    op->call->loop = loop;
    start(store, op->call, KL_OK);
}

void kl_objectstore_cancel(struct kl_objectstore *store, struct kl_object_op *op)
{
    op->call->is_cancelled = true;
    tell_backend_of_cancellation(store);
}

static enum kl_status run(struct kl_objectstore *store, struct kl_object_op *op,
                          enum kl_status owner_status)
{
    struct kl_latch latch;
    kl_latch_init(&latch);
    struct kl_object_call call = { .op = op, .latch = &latch };
    start(store, &call, owner_status);
    kl_latch_wait(&latch);
    return op->status;
}

static enum kl_status check_owner(struct kl_objectstore *store, struct kl_object_op *deletion)
{
    pthread_mutex_lock(&store->mutex);
    const char *key = store->owner_key;
    pthread_mutex_unlock(&store->mutex);
    if (!key) {
        return KL_OK;
    }
    struct kl_object_op op = {
        .verb = KL_OBJECT_GET,
        .key = key,
        .range = { .size = MAX_OWNER_BYTES, .is_whole_object = true },
        .retry_ms = deletion->retry_ms,
    };
    enum kl_status status = run(store, &op, KL_OK);
    if (status != KL_OK) {
        status = kl_fail(&deletion->error, status == KL_NOT_FOUND ? KL_DENIED : status,
                         "cannot check who owns the store: %s", op.error.message);
    } else if (!kl_str_is(kl_str_trim(kl_buf_str(&op.data)), store->owner)) {
        status = kl_fail(&deletion->error, KL_DENIED, "the store now belongs to another cluster");
    }
    kl_object_op_fini(&op);
    return status;
}

enum kl_status kl_objectstore_run(struct kl_objectstore *store, struct kl_object_op *op)
{
    return run(store, op, op->verb == KL_OBJECT_DELETE ? check_owner(store, op) : KL_OK);
}

void kl_object_op_fini(struct kl_object_op *op)
{
    kl_buf_fini(&op->data);
    KL_VEC_FINI(&op->objects);
    kl_arena_fini(&op->arena);
    op->next_page_token = NULL;
}
