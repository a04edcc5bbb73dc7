/* Runs a search by timestamp on the executors of the disk and of the remote tier. */
#include "klamm/replica/time_search.h"

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/replica/remote_tier.h"
#include "partition/partition.h"

enum stage {
    STAGE_ON_DISK,
    STAGE_IN_STORE,
    STAGE_TIMED_OUT, /* The caller has its answer, and the job has yet to end. */
};

struct search {
    struct kl_time_search query; /* Its partition is retained. */
    void (*on_done)(void *arg, enum kl_wire_error error, struct kl_timed_offset found);
    void *arg;
    enum stage stage;
    struct kl_timer timer;

    /* The job's, while it runs. */
    struct kl_job job;
    enum kl_status status;
    struct kl_timed_offset found;
    struct kl_error error;
};

static const struct kl_timed_offset no_record = { -1, -1, -1 };

static void search_in(struct search *search, bool may_use_store)
{
    const struct kl_time_search *query = &search->query;
    const struct kl_remote_tier *tier = kl_partition_remote_tier(query->partition);
    struct kl_log *log = query->partition->log;
    struct kl_log_offsets offsets;
    /* Local retention may move the record that is wanted to the remote tier during the search. */
    do {
        offsets = kl_log_offsets(log);
        search->status = query->wants_max ? kl_log_find_max_time(log, query->bound, &search->found,
                                                                 &search->error)
                                          : kl_log_find_time(log, query->timestamp, query->bound,
                                                             &search->found, &search->error);
    } while (search->status == KL_OK && kl_log_offsets(log).local_start != offsets.local_start);

    if (search->status == KL_OK && offsets.start < offsets.local_start) {
        search->status = tier ? tier->find_time(tier->arg, log, query, offsets, may_use_store,
                                                &search->found, &search->error)
                              : kl_fail_without_remote_tier(&search->error);
    }
}

static void search_on_disk(struct kl_job *job)
{
    search_in(KL_CONTAINER_OF(job, struct search, job), false);
}

static void search_in_store(struct kl_job *job)
{
    search_in(KL_CONTAINER_OF(job, struct search, job), true);
}

static void on_timed_out(struct kl_timer *timer)
{
    struct search *search = KL_CONTAINER_OF(timer, struct search, timer);
    search->stage = STAGE_TIMED_OUT;
    kl_executor_cancel(kl_partition_remote_tier(search->query.partition)->search_executor,
                       &search->job);
    search->on_done(search->arg, KL_WIRE_REQUEST_TIMED_OUT, no_record);
}

static void report(const struct search *search)
{
    const struct kl_partition *partition = search->query.partition;
    if (search->status == KL_OK) {
        search->on_done(search->arg, KL_WIRE_NONE, search->found);
    } else if (search->status == KL_CLOSED) {
        search->on_done(search->arg, KL_WIRE_NOT_LEADER_OR_FOLLOWER, no_record);
    } else {
        KL_LOG_LIMITED(REPLICA, WARN, "cannot search %s-%d by time: %s", partition->topic.data,
                       partition->index, search->error.message);
        search->on_done(search->arg, KL_WIRE_KAFKA_STORAGE_ERROR, no_record);
    }
}

static void on_searched(struct kl_job *job)
{
    struct search *search = KL_CONTAINER_OF(job, struct search, job);
    if (search->stage == STAGE_ON_DISK && search->status == KL_AGAIN) {
        search->stage = STAGE_IN_STORE;
        search->job = (struct kl_job){ .work = search_in_store, .done = on_searched };
        if (kl_executor_try_submit(
                kl_partition_remote_tier(search->query.partition)->search_executor, &search->job,
                search->timer.loop)) {
            kl_timer_start_at(&search->timer, search->query.remote_deadline_ms);
            return;
        }
        search->status = kl_fail(&search->error, KL_LIMIT, "too many searches wait for the store");
    }
    kl_timer_stop(&search->timer);
    if (search->stage != STAGE_TIMED_OUT) {
        report(search);
    }
    kl_partition_release(search->query.partition);
    free(search);
}

void kl_partition_find_time(const struct kl_time_search *query,
                            void (*on_done)(void *arg, enum kl_wire_error error,
                                            struct kl_timed_offset found),
                            void *arg)
{
    struct search *search = KL_NEW(struct search);
    search->query = *query;
    search->on_done = on_done;
    search->arg = arg;
    search->job = (struct kl_job){ .work = search_on_disk, .done = on_searched };
    kl_timer_init(&search->timer, kl_loop_current(), on_timed_out);
    kl_partition_retain(query->partition);
    kl_executor_submit(kl_partition_executor(query->partition, KL_DISK_READS), &search->job,
                       kl_loop_current());
}
