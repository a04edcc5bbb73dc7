/* Loads remote records on an executor, and keeps them in memory until they have been fetched.
 *
 * A load belongs to its partition, not to the fetch that started it. So a fetch can respond at once
 * with its local partitions, and a later fetch, with or without a session, finds the remote records
 * waiting. A load that has failed stays too, and gives its error until a retry succeeds. */
#include <pthread.h>

#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/list.h"
#include "klamm/base/map.h"
#include "klamm/config/config.h"
#include "klamm/log/stored_batch.h"
#include "klamm/metrics/metrics.h"
#include "klamm/replica/throttle.h"
#include "read/internal.h"

/* How long a finished load is kept at most. */
#define MAX_AGE_MS 60000

/* How long it is kept at least, even if memory is short: until it is first used, and after that.
 * The second covers a fetch that waits for its other partitions, and then reads this one again. */
#define MIN_UNUSED_MS 2000
#define MIN_USED_MS 150

#define RETRY_MS 250

/* A load is charged at least this much, which bounds the number of loads. */
#define MIN_CHARGE_BYTES (16 * KL_KIB)

/* Each read compares itself with all the loads of its partition. */
#define MAX_LOADS_PER_PARTITION 256

/* The search for a load to evict gives up after this many that must stay. */
#define MAX_SKIPPED_LOADS 64

KL_METRIC(loaded_bytes, "klamm_tiered_fetch_bytes_total", KL_COUNTER,
          .help = "Bytes of records that were read from the remote tier for consumers.");
KL_METRIC(failures, "klamm_tiered_fetch_errors_total", KL_COUNTER,
          .help = "Reads of the remote tier for consumers that failed.");
KL_METRIC(memory_bytes, "klamm_tiered_fetch_memory_bytes", KL_GAUGE,
          .help = "The memory of remote records that are being read or wait for a fetch, which "
                  "counts towards klamm.tiered.fetch.max.memory.bytes.");

struct partition_key {
    struct kl_uuid topic_id;
    int32_t index;
};

struct partition_loads {
    struct partition_key key;
    struct kl_list loads;
    size_t count;
};

enum load_state {
    LOAD_RUNNING,
    LOAD_DONE, /* Final. The records no longer change, and may be read without the mutex. */
    LOAD_FAILED,
    LOAD_RETRYING,
};

struct load {
    /* The table, a running job and each read result hold a reference. */
    struct kl_read_buffer buffer;
    struct kl_remote_loads *table;
    struct kl_read_request request;

    /* Guarded by the table's mutex. */
    enum load_state state;
    struct partition_loads *owner; /* NULL once the load is removed from the table. */
    struct kl_list owner_link;
    struct kl_list finished_link;
    int64_t finished_ms;
    int64_t used_ms; /* When a read first returned its records, or -1. */
    size_t charged_bytes;
    struct kl_error failure;

    /* The job's, while it runs. */
    struct kl_job job;
    struct kl_partition *partition; /* Retained. */
    struct kl_log *log;
    struct kl_read_result records;
    struct kl_epoch_offset last; /* The last offset of the records, with its leader epoch. */
};

struct kl_remote_loads {
    struct kl_tiered_reader *reader;
    struct kl_throttle quota;
    atomic_size_t max_bytes;
    atomic_size_t used_bytes;

    pthread_mutex_t mutex;
    struct kl_map partitions; /* Of struct partition_loads. */
    struct kl_list finished;  /* The loads that are done or failed, oldest first. */
};

static void set_charge(struct load *load, size_t size)
{
    atomic_fetch_add(&load->table->used_bytes, size - load->charged_bytes);
    kl_metric_add(&memory_bytes, (int64_t)size - (int64_t)load->charged_bytes);
    load->charged_bytes = size;
}

static void free_load(struct kl_read_buffer *buffer)
{
    struct load *load = KL_CONTAINER_OF(buffer, struct load, buffer);
    set_charge(load, 0);
    kl_read_result_fini(&load->records);
    free(load);
}

/* Hold the mutex for the functions from here to find_or_start. */

static void remove_load(struct load *load)
{
    struct partition_loads *owner = load->owner;
    load->owner = NULL;
    kl_list_remove(&load->owner_link);
    kl_list_remove(&load->finished_link);
    if (--owner->count == 0) {
        kl_map_remove(&load->table->partitions, KL_BYTES_OF(owner->key));
        free(owner);
    }
    kl_read_buffer_release(&load->buffer);
}

static bool may_evict(const struct load *load, int64_t now_ms)
{
    if (load->state == LOAD_FAILED) {
        return now_ms - load->finished_ms >= MIN_UNUSED_MS;
    }
    return load->state == LOAD_DONE &&
           (load->used_ms >= 0 ? now_ms - load->used_ms >= MIN_USED_MS
                               : now_ms - load->finished_ms >= MIN_UNUSED_MS);
}

/* One load may always run, however large. */
static bool has_room(const struct kl_remote_loads *table, size_t size)
{
    const size_t used_bytes = table->used_bytes;
    return used_bytes == 0 || used_bytes + size <= table->max_bytes;
}

/* Drops the loads that are too old, and then others until size more bytes fit. */
static void make_room(struct kl_remote_loads *table, size_t size, int64_t now_ms)
{
    size_t kept_count = 0;
    KL_LIST_EACH(link, &table->finished) {
        struct load *load = KL_CONTAINER_OF(link, struct load, finished_link);
        if ((now_ms - load->finished_ms < MAX_AGE_MS && has_room(table, size)) ||
            kept_count == MAX_SKIPPED_LOADS) {
            break;
        }
        if (may_evict(load, now_ms)) {
            remove_load(load);
        } else {
            kept_count++;
        }
    }
}

static bool answers(const struct load *load, const struct kl_read_request *request)
{
    if (kl_read_lists_aborted(request) && !kl_read_lists_aborted(&load->request)) {
        return false;
    }
    if (load->state == LOAD_DONE) {
        return load->request.offset <= request->offset && request->offset <= load->last.offset;
    }
    return load->request.offset == request->offset;
}

/* Also drops the loads that the reader has just finished with, and those that no longer match the
 * log after an unclean election. */
static struct load *find_load(struct kl_remote_loads *table, struct partition_key key,
                              struct kl_log *log, const struct kl_read_request *request,
                              int64_t now_ms)
{
    struct partition_loads *owner = kl_map_get(&table->partitions, KL_BYTES_OF(key));
    struct load *found = NULL;
    /* The loop counts, because removing the last load frees the list. */
    struct kl_list *link = owner ? owner->loads.next : NULL;
    for (size_t left = owner ? owner->count : 0; left > 0; left--) {
        struct load *load = KL_CONTAINER_OF(link, struct load, owner_link);
        link = link->next;
        const bool is_done = load->state == LOAD_DONE;
        if (!answers(load, request)) {
            if ((is_done && load->used_ms >= 0 && load->last.offset + 1 == request->offset) ||
                (owner->count >= MAX_LOADS_PER_PARTITION && may_evict(load, now_ms))) {
                remove_load(load);
            }
        } else if (is_done && kl_log_epoch_at(log, load->last.offset) != load->last.epoch) {
            remove_load(load);
        } else if (!found || is_done) {
            found = load;
        }
    }
    return found;
}

static void run_load(struct kl_job *job);

/* Starts a new or a failed load, if the quota, the memory and the executor allow it. */
static bool try_run(struct load *load, struct kl_partition *partition, struct kl_log *log,
                    int64_t now_ms)
{
    struct kl_remote_loads *table = load->table;
    const size_t charge = KL_MAX(load->request.max_bytes, MIN_CHARGE_BYTES);
    load->partition = partition;
    load->log = log;
    load->job = (struct kl_job){ .work = run_load };
    /* The job needs the mutex before it can end. */
    if (kl_throttle_delay_ms(&table->quota, now_ms) > 0 ||
        !has_room(table, charge - load->charged_bytes) ||
        !kl_executor_try_submit(table->reader->read_executor, &load->job, NULL)) {
        return false;
    }
    kl_partition_retain(partition);
    kl_ref_acquire(&load->buffer.ref);
    set_charge(load, charge);
    return true;
}

static struct load *start_load(struct kl_remote_loads *table, struct partition_key key,
                               struct kl_partition *partition, struct kl_log *log,
                               struct kl_read_request request, int64_t now_ms)
{
    struct partition_loads *owner = kl_map_get(&table->partitions, KL_BYTES_OF(key));
    if (owner && owner->count >= MAX_LOADS_PER_PARTITION) {
        return NULL;
    }
    struct load *load = KL_NEW(struct load);
    kl_ref_init(&load->buffer.ref);
    load->buffer.on_released = free_load;
    load->table = table;
    load->request = request;
    load->used_ms = -1;
    kl_list_init(&load->finished_link);
    if (!try_run(load, partition, log, now_ms)) {
        free(load);
        return NULL;
    }
    if (!owner) {
        owner = KL_NEW(struct partition_loads);
        owner->key = key;
        kl_list_init(&owner->loads);
        kl_map_put(&table->partitions, KL_BYTES_OF(owner->key), owner);
    }
    load->owner = owner;
    owner->count++;
    kl_list_push_back(&owner->loads, &load->owner_link);
    return load;
}

/* Returns the load that answers request, or NULL if there is none and none may start. */
static struct load *find_or_start(struct kl_remote_loads *table, struct kl_partition *partition,
                                  struct kl_log *log, const struct kl_read_request *request,
                                  size_t max_load_bytes, int64_t now_ms)
{
    const struct partition_key key = { kl_partition_topic_id(partition),
                                       kl_partition_index(partition) };
    struct load *load = find_load(table, key, log, request, now_ms);
    if (load && load->state == LOAD_FAILED && now_ms - load->finished_ms >= RETRY_MS) {
        /* Off the list, the load cannot be evicted to make room for itself. */
        kl_list_remove(&load->finished_link);
        make_room(table, load->request.max_bytes, now_ms);
        if (try_run(load, partition, log, now_ms)) {
            load->state = LOAD_RETRYING;
        } else {
            kl_list_push_front(&table->finished, &load->finished_link);
        }
    }
    if (load || max_load_bytes == 0) {
        return load;
    }
    struct kl_read_request wanted = *request;
    wanted.max_bytes = KL_MIN(max_load_bytes, table->max_bytes / 4);
    make_room(table, KL_MAX(wanted.max_bytes, MIN_CHARGE_BYTES), now_ms);
    return start_load(table, key, partition, log, wanted, now_ms);
}

static void run_load(struct kl_job *job)
{
    struct load *load = KL_CONTAINER_OF(job, struct load, job);
    struct kl_remote_loads *table = load->table;
    struct kl_partition *partition = load->partition;
    struct kl_error error;
    const enum kl_status status = kl_tiered_read_batches(
        table->reader, partition, load->log, &load->request, &load->records, &load->last, &error);
    if (status != KL_OK) {
        kl_read_result_fini(&load->records);
        kl_metric_add(&failures, 1);
    }
    const int64_t now_ms = kl_monotonic_ms();
    kl_throttle_record(&table->quota, load->records.copy.size, now_ms);
    kl_metric_add(&loaded_bytes, (int64_t)load->records.copy.size);

    pthread_mutex_lock(&table->mutex);
    load->state = status == KL_OK ? LOAD_DONE : LOAD_FAILED;
    if (status != KL_OK) {
        load->failure = error;
    }
    load->finished_ms = now_ms;
    kl_list_push_back(&table->finished, &load->finished_link);
    set_charge(load, KL_MAX(load->records.copy.size, MIN_CHARGE_BYTES));
    pthread_mutex_unlock(&table->mutex);

    kl_read_buffer_release(&load->buffer);
    kl_partition_on_remote_read(partition);
    kl_partition_release(partition);
}

/* Finds the whole batches of a finished load that the request asks for, and sets next_offset. */
static struct kl_bytes select_batches(const struct load *load,
                                      const struct kl_read_request *request, int64_t bound,
                                      int64_t *next_offset)
{
    struct kl_bytes rest = kl_buf_bytes(&load->records.copy);
    if (request->offset == load->request.offset && rest.size <= request->max_bytes &&
        load->last.offset < bound) {
        *next_offset = load->last.offset + 1;
        return rest;
    }
    struct kl_bytes selected = { rest.data, 0 };
    struct kl_bytes batch;
    struct kl_stored_batch parsed;
    while (kl_stored_batch_next(&rest, &batch, &parsed) == KL_OK) {
        const int64_t last_offset = kl_stored_batch_last_offset(&parsed);
        const bool is_wanted_whole = selected.size == 0 && request->at_least_one;
        if (last_offset < request->offset) {
            selected.data = rest.data;
        } else if (last_offset < bound &&
                   (is_wanted_whole || selected.size + batch.size <= request->max_bytes)) {
            selected.size += batch.size;
            *next_offset = last_offset + 1;
        } else {
            break;
        }
    }
    return selected;
}

/* Consumes a reference to load. */
static void serve(struct load *load, const struct kl_read_request *request,
                  struct kl_read_result *result)
{
    const int64_t bound = kl_read_bound_offset(result->offsets, request->bound);
    result->buffer = &load->buffer;
    result->buffered = select_batches(load, request, bound, &result->next_offset);
    result->extent.size = result->buffered.size;
    result->has_more = result->next_offset < bound;
    KL_EACH(txn, load->records.aborted) {
        if (kl_read_lists_aborted(request) && result->extent.size > 0 &&
            txn->last_offset >= request->offset && txn->first_offset < result->next_offset) {
            KL_VEC_PUSH(&result->aborted, *txn);
        }
    }
}

enum kl_status kl_tiered_read(void *arg, struct kl_partition *partition, struct kl_log *log,
                              const struct kl_read_request *request, size_t max_load_bytes,
                              struct kl_read_result *result, struct kl_error *error)
{
    struct kl_remote_loads *table = ((const struct kl_tiered_reader *)arg)->loads;
    const int64_t now_ms = kl_monotonic_ms();
    enum kl_status status = KL_OK;
    pthread_mutex_lock(&table->mutex);
    struct load *load = find_or_start(table, partition, log, request, max_load_bytes, now_ms);
    if (!load) {
        status = KL_LIMIT;
    } else if (load->state == LOAD_RUNNING) {
        status = KL_AGAIN;
    } else if (load->state != LOAD_DONE) {
        status = kl_fail(error, KL_IO, "%s", load->failure.message);
    } else {
        load->used_ms = load->used_ms >= 0 ? load->used_ms : now_ms;
        kl_ref_acquire(&load->buffer.ref);
    }
    pthread_mutex_unlock(&table->mutex);
    if (status == KL_OK) {
        serve(load, request, result);
    }
    return status;
}

struct kl_remote_loads *kl_remote_loads_new(struct kl_tiered_reader *reader)
{
    struct kl_remote_loads *loads = KL_NEW(struct kl_remote_loads);
    loads->reader = reader;
    pthread_mutex_init(&loads->mutex, NULL);
    kl_list_init(&loads->finished);
    return loads;
}

void kl_remote_loads_configure(struct kl_remote_loads *loads, const struct kl_config *config)
{
    loads->max_bytes = (size_t)kl_config_long(config, KL_SET_KLAMM_TIERED_FETCH_MAX_MEMORY_BYTES);
    kl_throttle_set_rate(
        &loads->quota,
        kl_config_long(config, KL_SET_REMOTE_LOG_MANAGER_FETCH_MAX_BYTES_PER_SECOND));
}

void kl_remote_loads_free(struct kl_remote_loads *loads)
{
    KL_LIST_EACH(link, &loads->finished) {
        remove_load(KL_CONTAINER_OF(link, struct load, finished_link));
    }
    KL_ASSERT(loads->used_bytes == 0);
    kl_map_fini(&loads->partitions);
    pthread_mutex_destroy(&loads->mutex);
    free(loads);
}
