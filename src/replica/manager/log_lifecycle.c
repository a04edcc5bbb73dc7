#include "manager/log_lifecycle.h"

#include "controller/directory_assignment.h"
#include "fetcher/fetcher_manager.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "manager/full_disk.h"
#include "partition/follower_log.h"
#include "partition/partition.h"

/* A log serves only once its whole batch is done. */
#define MAX_BATCH 128
#define RETRY_MS 1000

enum chore_kind {
    CHORE_OPEN,
    CHORE_DELETE,
    CHORE_SET_ASIDE,
    CHORE_MEND,
    CHORE_SYNC,
    CHORE_REPORT, /* Only waits, until a replica that replaces a missing one has been reported. */
};

struct chore {
    struct kl_list link;
    enum chore_kind kind;
    struct kl_partition *partition; /* Counted; NULL for a stray. */
    struct kl_log *log;             /* Counted: the stray, or the one that was opened. */

    bool has_awaited_disk;

    /* For an open, copied when its batch starts. */
    bool is_wanted;
    bool must_await_disk;
    bool is_new_partition;
    struct kl_uuid directory;
    struct kl_log_config config;
    enum kl_status status;
};

struct kl_log_chores {
    struct kl_replica_manager *replicas;
    struct kl_list waiting;
    struct kl_list running; /* The worker's, while it is not empty. */
    struct kl_list failed;
    struct kl_list awaiting_disk; /* Opens of replicas whose directory is missing. */
    bool is_busy;                 /* A batch is running, or about to start. */
    struct kl_task start_task;
    struct kl_job job;
    struct kl_timer retry_timer;
};

static struct chore *chore_at(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct chore, link);
}

static void free_chore(struct chore *chore)
{
    if (chore->partition) {
        kl_partition_release(chore->partition);
    }
    if (chore->log) {
        kl_log_release(chore->log);
    }
    free(chore);
}

/* An empty replica, or an old one in another directory, would have no leader to copy from. */
static bool must_await_disk(const struct kl_partition *partition)
{
    return partition->assignment.leader_id == KL_NO_LEADER &&
           kl_placement_keeps_missing_dir(partition);
}

static void open_log(struct kl_log_manager *store, struct chore *chore)
{
    const struct kl_partition *partition = chore->partition;
    if (chore->must_await_disk) {
        KL_LOG_LIMITED(REPLICA, ERROR,
                       "%s-%d is offline: it has no leader, and this broker's replica is in the "
                       "log directory with id %s, which is missing. Mount that disk and restart; "
                       "if it is gone for good, run kafka-leader-election --election-type unclean",
                       partition->topic.data, partition->index,
                       kl_uuid_format(chore->directory).text);
        return;
    }
    const struct kl_log_spec spec = {
        .topic = partition->topic,
        .partition = partition->index,
        .topic_id = partition->topic_id,
        .dir_id = chore->directory,
        .config = &chore->config,
        .is_new_partition = chore->is_new_partition,
    };
    struct kl_error error;
    chore->status = kl_log_manager_create(store, &spec, &chore->log, &error);
    if (chore->status != KL_OK) {
        chore->log = NULL;
        KL_LOG_LIMITED(REPLICA, ERROR, "%s-%d is offline: %s", partition->topic.data,
                       partition->index, error.message);
    }
}

/* Goes by the name, since the partition may have been removed before it got its log. */
static void delete_log(struct kl_log_manager *store, const struct kl_partition *partition)
{
    struct kl_log *log = kl_log_manager_find(store, partition->topic, partition->index);
    if (!log) {
        return;
    }
    struct kl_error error;
    if (kl_uuid_equal(kl_log_identity(log)->topic_id, partition->topic_id) &&
        kl_log_manager_delete(store, log, &error) != KL_OK) {
        KL_LOG_LIMITED(REPLICA, ERROR, "cannot delete %s-%d: %s", partition->topic.data,
                       partition->index, error.message);
    }
    kl_log_release(log);
}

static void set_aside(struct kl_log_manager *store, struct kl_log *log)
{
    const char *path = kl_log_identity(log)->path;
    struct kl_error error;
    if (kl_log_manager_set_aside(store, log, &error) != KL_OK) {
        KL_ERROR(REPLICA, "cannot set aside %s, which is not assigned to this broker: %s", path,
                 error.message);
    }
}

static enum kl_status mend(struct kl_partition *partition)
{
    struct kl_error error;
    return kl_log_first_damaged_offset(partition->log) < 0
               ? KL_OK
               : kl_follow_drop_damage(partition, &error);
}

static void restart_sync(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    kl_appends_review(partition);
    kl_partition_unlock(partition);
}

static void run_batch(struct kl_job *job)
{
    struct kl_log_chores *chores = KL_CONTAINER_OF(job, struct kl_log_chores, job);
    struct kl_log_manager *store = chores->replicas->options.store;
    KL_LIST_EACH(link, &chores->running) {
        struct chore *chore = chore_at(link);
        if (chore->kind == CHORE_DELETE) {
            delete_log(store, chore->partition);
        } else if (chore->kind == CHORE_SET_ASIDE) {
            set_aside(store, chore->log);
        } else if (chore->kind == CHORE_MEND) {
            chore->status = mend(chore->partition);
        } else if (chore->kind == CHORE_SYNC) {
            restart_sync(chore->partition);
        } else if (chore->is_wanted) {
            open_log(store, chore);
        }
    }
}

static void start_batch(struct kl_task *task)
{
    struct kl_log_chores *chores = KL_CONTAINER_OF(task, struct kl_log_chores, start_task);
    for (size_t count = 0; count < MAX_BATCH && !kl_list_is_empty(&chores->waiting); count++) {
        struct chore *chore = chore_at(kl_list_pop_front(&chores->waiting));
        if (chore->kind == CHORE_OPEN) {
            chore->is_wanted = !chore->partition->is_removed;
            chore->is_new_partition =
                !chore->has_awaited_disk &&
                kl_uuid_equal(chore->partition->directory, KL_DIRECTORY_UNASSIGNED);
            chore->must_await_disk = must_await_disk(chore->partition);
            chore->directory = chore->partition->directory;
            chore->config = chore->partition->log_config;
        }
        kl_list_push_back(&chores->running, &chore->link);
    }
    const struct kl_replica_manager_options *options = &chores->replicas->options;
    kl_workers_submit(options->workers, &chores->job, options->control);
}

/* This and the next three consume chore. */
static void retry_later(struct kl_log_chores *chores, struct chore *chore)
{
    if (chores->replicas->is_stopping) {
        free_chore(chore);
        return;
    }
    kl_list_push_back(&chores->failed, &chore->link);
    if (!kl_timer_is_active(&chores->retry_timer)) {
        kl_timer_start(&chores->retry_timer, RETRY_MS);
    }
}

/* The leader would readmit the replica by its old end until it has answered a fetch from the new.
 */
static void finish_mend(struct kl_log_chores *chores, struct chore *chore)
{
    struct kl_partition *partition = chore->partition;
    kl_fetchers_update(chores->replicas->fetchers, partition);
    kl_partition_lock(partition);
    const bool is_done = chore->status == KL_OK && partition->matches_leader;
    kl_partition_unlock(partition);
    if (!is_done && !partition->is_offline) {
        retry_later(chores, chore);
        return;
    }
    partition->is_mending = !is_done;
    kl_placement_check(partition);
    free_chore(chore);
}

/* No event on this loop signals a follower's first fetch, so this polls. */
static void finish_report(struct kl_log_chores *chores, struct chore *chore)
{
    kl_placement_check(chore->partition);
    if (kl_placement_keeps_missing_dir(chore->partition) && !chore->partition->is_offline) {
        chore->kind = CHORE_REPORT;
        chore->is_wanted = false;
        retry_later(chores, chore);
    } else {
        free_chore(chore);
    }
}

static void finish_open(struct kl_log_chores *chores, struct chore *chore)
{
    struct kl_partition *partition = chore->partition;
    if (chore->log) {
        kl_log_configure(chore->log, &partition->log_config);
    }
    kl_partition_set_log(partition, chore->log);
    chore->log = NULL;
    kl_full_disk_check(partition);
    kl_fetchers_update(chores->replicas->fetchers, partition);
    kl_placement_check(partition);

    if (chore->status == KL_NO_SPACE || chore->status == KL_LIMIT) {
        retry_later(chores, chore);
    } else if (chore->must_await_disk && !chores->replicas->is_stopping) {
        chore->has_awaited_disk = true;
        /* The metadata may have changed while the batch ran. */
        kl_list_push_back(must_await_disk(partition) ? &chores->awaiting_disk : &chores->waiting,
                          &chore->link);
    } else {
        finish_report(chores, chore);
    }
}

static void on_batch_done(struct kl_job *job)
{
    struct kl_log_chores *chores = KL_CONTAINER_OF(job, struct kl_log_chores, job);
    for (struct kl_list *link; (link = kl_list_pop_front(&chores->running)) != NULL;) {
        struct chore *chore = chore_at(link);
        if (chore->kind == CHORE_OPEN && !chore->partition->is_removed) {
            finish_open(chores, chore);
        } else if (chore->kind == CHORE_MEND && !chore->partition->is_removed) {
            finish_mend(chores, chore);
        } else if (chore->kind == CHORE_REPORT) {
            finish_report(chores, chore);
        } else {
            free_chore(chore);
        }
    }
    kl_fetchers_flush(chores->replicas->fetchers);

    if (kl_list_is_empty(&chores->waiting)) {
        chores->is_busy = false;
        kl_replica_manager_release_stop(chores->replicas);
    } else {
        start_batch(&chores->start_task);
    }
}

static void enqueue(struct kl_log_chores *chores, struct chore *chore)
{
    kl_list_push_back(&chores->waiting, &chore->link);
    if (!chores->is_busy) {
        chores->is_busy = true;
        kl_replica_manager_hold_stop(chores->replicas);
        kl_loop_post(chores->replicas->options.control, &chores->start_task);
    }
}

static void on_retry(struct kl_timer *timer)
{
    struct kl_log_chores *chores = KL_CONTAINER_OF(timer, struct kl_log_chores, retry_timer);
    for (struct kl_list *link; (link = kl_list_pop_front(&chores->failed)) != NULL;) {
        enqueue(chores, chore_at(link));
    }
}

void kl_log_chores_resume(struct kl_log_chores *chores)
{
    for (struct kl_list *link = chores->awaiting_disk.next; link != &chores->awaiting_disk;) {
        struct chore *chore = chore_at(link);
        link = link->next;
        if (!must_await_disk(chore->partition)) {
            kl_list_remove(&chore->link);
            enqueue(chores, chore);
        }
    }
}

struct kl_log_chores *kl_log_chores_new(struct kl_replica_manager *replicas)
{
    struct kl_log_chores *chores = KL_NEW(struct kl_log_chores);
    chores->replicas = replicas;
    chores->start_task.run = start_batch;
    chores->job = (struct kl_job){ .work = run_batch, .done = on_batch_done };
    kl_list_init(&chores->waiting);
    kl_list_init(&chores->running);
    kl_list_init(&chores->failed);
    kl_list_init(&chores->awaiting_disk);
    kl_timer_init(&chores->retry_timer, replicas->options.control, on_retry);
    return chores;
}

static void add(struct kl_log_chores *chores, enum chore_kind kind, struct kl_partition *partition)
{
    struct chore *chore = KL_NEW(struct chore);
    chore->kind = kind;
    chore->partition = partition;
    kl_partition_retain(partition);
    enqueue(chores, chore);
}

void kl_log_chores_open(struct kl_log_chores *chores, struct kl_partition *partition)
{
    add(chores, CHORE_OPEN, partition);
}

void kl_log_chores_delete(struct kl_log_chores *chores, struct kl_partition *partition)
{
    add(chores, CHORE_DELETE, partition);
}

void kl_log_chores_mend(struct kl_log_chores *chores, struct kl_partition *partition)
{
    partition->is_mending = true;
    kl_fetchers_update(chores->replicas->fetchers, partition);
    add(chores, CHORE_MEND, partition);
}

static void defer(void *arg)
{
    struct chore *chore = arg;
    retry_later(chore->partition->replicas->chores, chore);
}

void kl_log_chores_retry_sync(struct kl_partition *partition)
{
    struct chore *chore = KL_NEW(struct chore);
    *chore = (struct chore){ .kind = CHORE_SYNC, .partition = partition };
    kl_partition_retain(partition);
    kl_loop_call(partition->replicas->options.control, defer, chore);
}

void kl_log_chores_set_aside(struct kl_log_chores *chores, struct kl_log *log)
{
    struct chore *chore = KL_NEW(struct chore);
    chore->kind = CHORE_SET_ASIDE;
    chore->log = log;
    kl_log_retain(log);
    enqueue(chores, chore);
}

void kl_log_chores_stop(struct kl_log_chores *chores)
{
    kl_timer_stop(&chores->retry_timer);
    for (struct kl_list *link; (link = kl_list_pop_front(&chores->failed)) != NULL;) {
        free_chore(chore_at(link));
    }
    for (struct kl_list *link; (link = kl_list_pop_front(&chores->awaiting_disk)) != NULL;) {
        free_chore(chore_at(link));
    }
}

void kl_log_chores_free(struct kl_log_chores *chores)
{
    KL_ASSERT(!chores->is_busy);
    free(chores);
}
