/* Runs operations on logs in batches, and retries those that fail. Each log directory has its own
 * queue, so that a slow disk delays only its own logs. */
#include "manager/log_lifecycle.h"

#include "controller/directory_assignment.h"
#include "fetcher/fetcher_manager.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/log/log_manager.h"
#include "klamm/log/name.h"
#include "manager/full_disk.h"
#include "partition/follower_log.h"
#include "partition/partition.h"

/* Limits a batch, because an opened log is not used until its whole batch has finished. */
#define MAX_BATCH 128
#define RETRY_MS 1000

enum op_kind {
    OP_OPEN,
    OP_DELETE,
    OP_SET_ASIDE,
    OP_REPAIR,
    OP_SYNC,
    /* Polls until the replacement of a replica in a missing directory has been reported. */
    OP_REPORT,
};

/* The unfinished operations on logs with one name. They use one queue, to keep their order when a
 * topic is deleted and created again. */
struct log_name {
    struct kl_str name;
    size_t dir_index;
    size_t op_count;
};

struct log_op {
    struct kl_list link;
    enum op_kind kind;
    struct kl_partition *partition; /* Retained; NULL for a stray log. */
    struct kl_log *log;             /* Retained: the stray log, or the log that was opened. */

    struct log_name *name; /* Set while the operation is in a queue. */
    bool is_planned;       /* It has a plan for name->dir_index. See kl_log_manager_plan_dir. */
    bool has_awaited_disk;

    /* The inputs of an open, copied from the partition when the batch starts. */
    bool is_wanted;
    bool must_await_disk;
    bool is_new_partition;
    struct kl_uuid directory;
    struct kl_log_config config;
    enum kl_status status;
};

struct dir_queue {
    struct kl_log_lifecycle *lifecycle;
    size_t dir_index;
    struct kl_list waiting;
    struct kl_list running; /* The current batch, which the job owns. */
    bool is_busy;           /* A batch is running, or about to start. */
    struct kl_task start_task;
    struct kl_job job;
};

struct kl_log_lifecycle {
    struct kl_replica_manager *replicas;
    struct dir_queue *queues; /* For each log directory. */
    struct kl_map names;      /* Of struct log_name. */
    struct kl_list failed;
    struct kl_list awaiting_disk; /* Opens of replicas whose directory is missing. */
    struct kl_timer retry_timer;
};

static void enqueue(struct kl_log_lifecycle *lifecycle, struct log_op *op);

static struct log_op *op_at(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct log_op, link);
}

static void free_op(struct log_op *op)
{
    if (op->partition) {
        kl_partition_release(op->partition);
    }
    if (op->log) {
        kl_log_release(op->log);
    }
    free(op);
}

/* Whether the open must wait. Without a leader to fetch from, the broker must not replace the
 * missing replica with an empty log, or with an old log from another directory. */
static bool must_await_disk(const struct kl_partition *partition)
{
    return partition->assignment.leader_id == KL_NO_LEADER &&
           kl_dir_assignment_keeps_missing_dir(partition);
}

static void open_log(struct kl_log_manager *log_manager, struct log_op *op)
{
    const struct kl_partition *partition = op->partition;
    if (op->must_await_disk) {
        KL_LOG_LIMITED(REPLICA, ERROR,
                       "%s-%d is offline: it has no leader, and this broker's replica is in the "
                       "log directory with id %s, which is missing. Mount that disk and restart; "
                       "if it is gone for good, run kafka-leader-election --election-type unclean",
                       partition->topic.data, partition->index, kl_uuid_format(op->directory).text);
        return;
    }
    const struct kl_log_spec spec = {
        .topic = partition->topic,
        .partition = partition->index,
        .topic_id = partition->topic_id,
        .dir_id = op->directory,
        .config = &op->config,
        .is_new_partition = op->is_new_partition,
        .is_planned = op->is_planned,
        .planned_dir_index = op->name->dir_index,
    };
    struct kl_error error;
    op->status = kl_log_manager_create(log_manager, &spec, &op->log, &error);
    if (op->status != KL_OK) {
        op->log = NULL;
        KL_LOG_LIMITED(REPLICA, ERROR, "%s-%d is offline: %s", partition->topic.data,
                       partition->index, error.message);
    }
}

/* Looks the log up by name, because the partition may have been removed before it was given its
 * log. */
static void delete_log(struct kl_log_manager *log_manager, const struct kl_partition *partition)
{
    struct kl_log *log = kl_log_manager_find(log_manager, partition->topic, partition->index);
    if (!log) {
        return;
    }
    struct kl_error error;
    if (kl_uuid_equal(kl_log_identity(log)->topic_id, partition->topic_id) &&
        kl_log_manager_delete(log_manager, log, &error) != KL_OK) {
        KL_LOG_LIMITED(REPLICA, ERROR, "cannot delete %s-%d: %s", partition->topic.data,
                       partition->index, error.message);
    }
    kl_log_release(log);
}

static void mark_stray(struct kl_log_manager *log_manager, struct kl_log *log)
{
    const char *path = kl_log_identity(log)->path;
    struct kl_error error;
    if (kl_log_manager_mark_stray(log_manager, log, &error) != KL_OK) {
        KL_ERROR(REPLICA, "cannot set aside %s, which is not assigned to this broker: %s", path,
                 error.message);
    }
}

static enum kl_status repair_log(struct kl_partition *partition)
{
    struct kl_error error;
    return kl_log_first_damaged_offset(partition->log) < 0
               ? KL_OK
               : kl_follower_log_set_damaged_aside(partition, &error);
}

static void run_batch(struct kl_job *job)
{
    struct dir_queue *queue = KL_CONTAINER_OF(job, struct dir_queue, job);
    struct kl_log_manager *log_manager = queue->lifecycle->replicas->options.log_manager;
    KL_LIST_EACH(link, &queue->running) {
        struct log_op *op = op_at(link);
        if (op->kind == OP_DELETE) {
            delete_log(log_manager, op->partition);
        } else if (op->kind == OP_SET_ASIDE) {
            mark_stray(log_manager, op->log);
        } else if (op->kind == OP_REPAIR) {
            op->status = repair_log(op->partition);
        } else if (op->kind == OP_SYNC) {
            kl_partition_retry_sync(op->partition);
        } else if (op->is_wanted) {
            open_log(log_manager, op);
        }
        if (op->is_planned) {
            kl_log_manager_end_plan(log_manager, queue->dir_index);
        }
    }
}

static bool is_new_partition(const struct log_op *op)
{
    return !op->has_awaited_disk &&
           kl_uuid_equal(op->partition->directory, KL_DIRECTORY_UNASSIGNED);
}

static void start_batch(struct kl_task *task)
{
    struct dir_queue *queue = KL_CONTAINER_OF(task, struct dir_queue, start_task);
    for (size_t count = 0; count < MAX_BATCH && !kl_list_is_empty(&queue->waiting); count++) {
        struct log_op *op = op_at(kl_list_pop_front(&queue->waiting));
        if (op->kind == OP_OPEN) {
            op->is_wanted = !op->partition->is_removed;
            op->is_new_partition = is_new_partition(op);
            op->must_await_disk = must_await_disk(op->partition);
            op->directory = op->partition->directory;
            op->config = op->partition->log_config;
        }
        kl_list_push_back(&queue->running, &op->link);
    }
    const struct kl_replica_manager_options *options = &queue->lifecycle->replicas->options;
    kl_executor_submit(
        kl_log_manager_executor(options->log_manager, queue->dir_index, KL_DISK_SYNCS), &queue->job,
        options->control);
}

/* Sets op->name, and so chooses the operation's queue. */
static void attach_name(struct kl_log_lifecycle *lifecycle, struct log_op *op)
{
    struct kl_log_spec spec = { 0 };
    if (op->partition) {
        spec.topic = op->partition->topic;
        spec.partition = op->partition->index;
        spec.dir_id = op->partition->directory;
        spec.is_new_partition = is_new_partition(op);
    } else {
        spec.topic = kl_log_identity(op->log)->topic;
        spec.partition = kl_log_identity(op->log)->partition;
    }
    const struct kl_log_name_text name = kl_log_name_format(spec.topic, spec.partition);
    op->name = kl_map_get(&lifecycle->names, kl_str_bytes(kl_str_from(name.text)));
    op->is_planned = !op->name;
    if (!op->name) {
        struct kl_log_manager *log_manager = lifecycle->replicas->options.log_manager;
        op->name = KL_NEW(struct log_name);
        op->name->name = kl_str_dup(kl_str_from(name.text));
        op->name->dir_index = kl_log_manager_plan_dir(log_manager, &spec);
        kl_map_put(&lifecycle->names, kl_str_bytes(op->name->name), op->name);
    }
    op->name->op_count++;
}

static void detach_name(struct kl_log_lifecycle *lifecycle, struct log_op *op)
{
    if (--op->name->op_count == 0) {
        kl_map_remove(&lifecycle->names, kl_str_bytes(op->name->name));
        kl_str_free(op->name->name);
        free(op->name);
    }
    op->name = NULL;
}

/* This function and the three finish functions below consume op. */
static void retry_later(struct kl_log_lifecycle *lifecycle, struct log_op *op)
{
    if (lifecycle->replicas->is_stopping) {
        free_op(op);
        return;
    }
    kl_list_push_back(&lifecycle->failed, &op->link);
    if (!kl_timer_is_active(&lifecycle->retry_timer)) {
        kl_timer_start(&lifecycle->retry_timer, RETRY_MS);
    }
}

/* A repair is done only after a successful fetch from the new log end. Until then, the leader could
 * add the replica to the ISR on the basis of its old log end offset. */
static void finish_repair(struct kl_log_lifecycle *lifecycle, struct log_op *op)
{
    struct kl_partition *partition = op->partition;
    kl_fetcher_manager_update(lifecycle->replicas->fetchers, partition);
    const bool is_done = op->status == KL_OK && kl_partition_matches_leader(partition);
    if (!is_done && !partition->is_offline) {
        retry_later(lifecycle, op);
        return;
    }
    partition->is_repairing = !is_done;
    kl_dir_assignment_check(partition);
    free_op(op);
}

/* No event on this loop signals a follower's first fetch, so this polls. */
static void finish_report(struct kl_log_lifecycle *lifecycle, struct log_op *op)
{
    kl_dir_assignment_check(op->partition);
    if (kl_dir_assignment_keeps_missing_dir(op->partition) && !op->partition->is_offline) {
        op->kind = OP_REPORT;
        op->is_wanted = false;
        retry_later(lifecycle, op);
    } else {
        free_op(op);
    }
}

static void finish_open(struct kl_log_lifecycle *lifecycle, struct log_op *op)
{
    struct kl_partition *partition = op->partition;
    if (op->log) {
        kl_log_configure(op->log, &partition->log_config);
    }
    kl_partition_set_log(partition, op->log);
    op->log = NULL;
    kl_full_disk_check(partition);
    kl_fetcher_manager_update(lifecycle->replicas->fetchers, partition);
    kl_dir_assignment_check(partition);

    if (op->status == KL_NO_SPACE || op->status == KL_LIMIT) {
        retry_later(lifecycle, op);
    } else if (op->must_await_disk && !lifecycle->replicas->is_stopping) {
        op->has_awaited_disk = true;
        /* The metadata may have changed while the batch ran. */
        if (must_await_disk(partition)) {
            kl_list_push_back(&lifecycle->awaiting_disk, &op->link);
        } else {
            enqueue(lifecycle, op);
        }
    } else {
        finish_report(lifecycle, op);
    }
}

static void on_batch_done(struct kl_job *job)
{
    struct dir_queue *queue = KL_CONTAINER_OF(job, struct dir_queue, job);
    struct kl_log_lifecycle *lifecycle = queue->lifecycle;
    for (struct kl_list *link; (link = kl_list_pop_front(&queue->running)) != NULL;) {
        struct log_op *op = op_at(link);
        detach_name(lifecycle, op);
        if (op->kind == OP_OPEN && !op->partition->is_removed) {
            finish_open(lifecycle, op);
        } else if (op->kind == OP_REPAIR && !op->partition->is_removed) {
            finish_repair(lifecycle, op);
        } else if (op->kind == OP_REPORT) {
            finish_report(lifecycle, op);
        } else {
            free_op(op);
        }
    }
    kl_fetcher_manager_flush(lifecycle->replicas->fetchers);

    if (kl_list_is_empty(&queue->waiting)) {
        queue->is_busy = false;
        kl_replica_manager_release_stop(lifecycle->replicas);
    } else {
        start_batch(&queue->start_task);
    }
}

static void enqueue(struct kl_log_lifecycle *lifecycle, struct log_op *op)
{
    attach_name(lifecycle, op);
    struct dir_queue *queue = &lifecycle->queues[op->name->dir_index];
    kl_list_push_back(&queue->waiting, &op->link);
    if (!queue->is_busy) {
        queue->is_busy = true;
        kl_replica_manager_hold_stop(lifecycle->replicas);
        kl_loop_post(lifecycle->replicas->options.control, &queue->start_task);
    }
}

static void on_retry(struct kl_timer *timer)
{
    struct kl_log_lifecycle *lifecycle =
        KL_CONTAINER_OF(timer, struct kl_log_lifecycle, retry_timer);
    for (struct kl_list *link; (link = kl_list_pop_front(&lifecycle->failed)) != NULL;) {
        enqueue(lifecycle, op_at(link));
    }
}

void kl_log_lifecycle_resume(struct kl_log_lifecycle *lifecycle)
{
    for (struct kl_list *link = lifecycle->awaiting_disk.next; link != &lifecycle->awaiting_disk;) {
        struct log_op *op = op_at(link);
        link = link->next;
        if (!must_await_disk(op->partition)) {
            kl_list_remove(&op->link);
            enqueue(lifecycle, op);
        }
    }
}

struct kl_log_lifecycle *kl_log_lifecycle_new(struct kl_replica_manager *replicas)
{
    struct kl_log_lifecycle *lifecycle = KL_NEW(struct kl_log_lifecycle);
    lifecycle->replicas = replicas;
    const size_t dir_count = kl_log_manager_dir_count(replicas->options.log_manager);
    lifecycle->queues = KL_NEW_ARRAY(struct dir_queue, dir_count);
    for (size_t i = 0; i < dir_count; i++) {
        struct dir_queue *queue = &lifecycle->queues[i];
        *queue = (struct dir_queue){
            .lifecycle = lifecycle,
            .dir_index = i,
            .start_task.run = start_batch,
            .job = { .work = run_batch, .done = on_batch_done },
        };
        kl_list_init(&queue->waiting);
        kl_list_init(&queue->running);
    }
    kl_list_init(&lifecycle->failed);
    kl_list_init(&lifecycle->awaiting_disk);
    kl_timer_init(&lifecycle->retry_timer, replicas->options.control, on_retry);
    return lifecycle;
}

static void add(struct kl_log_lifecycle *lifecycle, enum op_kind kind,
                struct kl_partition *partition)
{
    struct log_op *op = KL_NEW(struct log_op);
    op->kind = kind;
    op->partition = partition;
    kl_partition_retain(partition);
    enqueue(lifecycle, op);
}

void kl_log_lifecycle_open(struct kl_log_lifecycle *lifecycle, struct kl_partition *partition)
{
    add(lifecycle, OP_OPEN, partition);
}

void kl_log_lifecycle_delete(struct kl_log_lifecycle *lifecycle, struct kl_partition *partition)
{
    add(lifecycle, OP_DELETE, partition);
}

void kl_log_lifecycle_repair(struct kl_log_lifecycle *lifecycle, struct kl_partition *partition)
{
    partition->is_repairing = true;
    kl_fetcher_manager_update(lifecycle->replicas->fetchers, partition);
    add(lifecycle, OP_REPAIR, partition);
}

static void defer(void *arg)
{
    struct log_op *op = arg;
    retry_later(op->partition->replicas->log_lifecycle, op);
}

void kl_log_lifecycle_retry_sync(struct kl_partition *partition)
{
    struct log_op *op = KL_NEW(struct log_op);
    *op = (struct log_op){ .kind = OP_SYNC, .partition = partition };
    kl_partition_retain(partition);
    kl_loop_call(partition->replicas->options.control, defer, op);
}

void kl_log_lifecycle_set_aside(struct kl_log_lifecycle *lifecycle, struct kl_log *log)
{
    struct log_op *op = KL_NEW(struct log_op);
    op->kind = OP_SET_ASIDE;
    op->log = log;
    kl_log_retain(log);
    enqueue(lifecycle, op);
}

void kl_log_lifecycle_stop(struct kl_log_lifecycle *lifecycle)
{
    kl_timer_stop(&lifecycle->retry_timer);
    for (struct kl_list *link; (link = kl_list_pop_front(&lifecycle->failed)) != NULL;) {
        free_op(op_at(link));
    }
    for (struct kl_list *link; (link = kl_list_pop_front(&lifecycle->awaiting_disk)) != NULL;) {
        free_op(op_at(link));
    }
}

void kl_log_lifecycle_free(struct kl_log_lifecycle *lifecycle)
{
    KL_ASSERT(lifecycle->names.count == 0);
    kl_map_fini(&lifecycle->names);
    free(lifecycle->queues);
    free(lifecycle);
}
