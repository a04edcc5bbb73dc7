/* Runs the steps of a lag measurement, adds up each group's totals, and keeps the latest result. */
#include "lag/monitor.h"

#include <time.h>

#include "klamm/base/clock.h"
#include "klamm/base/executor.h"
#include "klamm/base/rcu.h"
#include "klamm/metadata/image.h"
#include "klamm/share/state.h"
#include "node_clients.h"

/* kl_lag_recent starts a measurement if the latest is older than FRESH_MS. It waits for WAIT_MS,
 * and then makes do with one that is no older than USABLE_MS. */
#define FRESH_MS 1000
#define WAIT_MS 400
#define USABLE_MS 10000

struct kl_lag_monitor {
    const struct kl_services *services;
    struct kl_node_clients *clients;
    struct kl_executor *executor;
    struct kl_job job;

    pthread_mutex_t measuring; /* Held during a measurement. */

    pthread_mutex_t mutex; /* Guards the fields below. Changing latest takes both mutexes. */
    pthread_cond_t job_done;
    struct kl_lag_snapshot *latest;
    bool is_job_pending;
};

static struct kl_lag_snapshot *snapshot_new(int64_t taken_at_ms)
{
    struct kl_lag_snapshot *snapshot = KL_NEW(struct kl_lag_snapshot);
    kl_ref_init(&snapshot->ref);
    snapshot->taken_at_ms = taken_at_ms;
    return snapshot;
}

void kl_lag_snapshot_release(const struct kl_lag_snapshot *snapshot)
{
    struct kl_lag_snapshot *owned = (struct kl_lag_snapshot *)snapshot;
    if (!owned || !kl_ref_release(&owned->ref)) {
        return;
    }
    KL_EACH(group, owned->groups) {
        KL_VEC_FINI(&(*group)->offsets);
    }
    KL_VEC_FINI(&owned->groups);
    kl_map_fini(&owned->groups_by_id);
    kl_map_fini(&owned->partitions);
    kl_map_fini(&owned->timestamps);
    kl_arena_fini(&owned->arena);
    free(owned);
}

static int offsets_by_lag(const void *left, const void *right)
{
    const struct kl_lag_offset *a = left;
    const struct kl_lag_offset *b = right;
    if (a->lag != b->lag) {
        return a->lag > b->lag ? -1 : 1;
    }
    const int order = kl_str_compare(a->partition->topic, b->partition->topic);
    return order != 0 ? order : a->partition->key.index - b->partition->key.index;
}

static int groups_by_lag(const void *left, const void *right)
{
    const struct kl_lag_group *a = *(struct kl_lag_group *const *)left;
    const struct kl_lag_group *b = *(struct kl_lag_group *const *)right;
    if (a->lag != b->lag) {
        return a->lag > b->lag ? -1 : 1;
    }
    return kl_str_compare(a->id, b->id);
}

static void count_records(struct kl_lag_group *group)
{
    KL_EACH(offset, group->offsets) {
        /* A committed offset is a start offset after which no record is finished. */
        const struct kl_share_state state = { .start_offset = offset->offset,
                                              .delivery_complete_count = offset->finished_count };
        offset->lag = kl_share_state_lag(&state, offset->partition->high_watermark);
        group->lag = kl_deadline_ms(group->lag, KL_MAX(offset->lag, 0)); /* Saturates. */
        group->unknown_count += offset->lag < 0 || !offset->partition->is_current;
    }
    if (group->offsets.count > 1) {
        qsort(group->offsets.items, group->offsets.count, sizeof(struct kl_lag_offset),
              offsets_by_lag);
    }
}

static void find_oldest(struct kl_lag_group *group)
{
    KL_EACH(offset, group->offsets) {
        group->lag_ms = KL_MAX(group->lag_ms, offset->lag_ms);
        group->undated_count += offset->lag_ms < 0;
    }
}

static struct kl_lag_snapshot *take_snapshot(const struct kl_lag_monitor *monitor)
{
    struct kl_lag_snapshot *snapshot = snapshot_new(kl_monotonic_ms());
    const struct kl_image *image = kl_rcu_acquire(monitor->services->image);
    kl_lag_copy_offsets(snapshot, monitor->services, image);
    kl_image_release(image);
    kl_lag_find_high_watermarks(snapshot, monitor->latest, monitor->services, monitor->clients);
    KL_EACH(group, snapshot->groups) {
        count_records(*group);
    }
    kl_lag_estimate_ages(snapshot, monitor->latest, monitor->clients);
    KL_EACH(group, snapshot->groups) {
        find_oldest(*group);
    }
    if (snapshot->groups.count > 1) {
        qsort(snapshot->groups.items, snapshot->groups.count, sizeof(struct kl_lag_group *),
              groups_by_lag);
    }
    return snapshot;
}

const struct kl_lag_snapshot *kl_lag_measure(struct kl_lag_monitor *monitor)
{
    pthread_mutex_lock(&monitor->measuring);
    struct kl_lag_snapshot *snapshot = take_snapshot(monitor);
    kl_ref_acquire(&snapshot->ref);
    pthread_mutex_lock(&monitor->mutex);
    const struct kl_lag_snapshot *previous = monitor->latest;
    monitor->latest = snapshot;
    pthread_mutex_unlock(&monitor->mutex);
    pthread_mutex_unlock(&monitor->measuring);
    kl_lag_snapshot_release(previous);
    return snapshot;
}

static void measure_in_background(struct kl_job *job)
{
    struct kl_lag_monitor *monitor = KL_CONTAINER_OF(job, struct kl_lag_monitor, job);
    kl_lag_snapshot_release(kl_lag_measure(monitor));
    pthread_mutex_lock(&monitor->mutex);
    monitor->is_job_pending = false;
    pthread_cond_broadcast(&monitor->job_done);
    pthread_mutex_unlock(&monitor->mutex);
}

const struct kl_lag_snapshot *kl_lag_recent(struct kl_lag_monitor *monitor)
{
    pthread_mutex_lock(&monitor->mutex);
    const int64_t now_ms = kl_monotonic_ms();
    if (!monitor->is_job_pending && now_ms - monitor->latest->taken_at_ms > FRESH_MS) {
        monitor->is_job_pending = true;
        kl_executor_submit(monitor->executor, &monitor->job, NULL);
        const int64_t until_ms = now_ms + WAIT_MS;
        const struct timespec until = { until_ms / 1000, until_ms % 1000 * 1000000 };
        while (monitor->is_job_pending &&
               pthread_cond_timedwait(&monitor->job_done, &monitor->mutex, &until) == 0) {
        }
    }
    struct kl_lag_snapshot *snapshot =
        now_ms - monitor->latest->taken_at_ms <= USABLE_MS ? monitor->latest : NULL;
    if (snapshot) {
        kl_ref_acquire(&snapshot->ref);
    }
    pthread_mutex_unlock(&monitor->mutex);
    return snapshot;
}

struct kl_lag_monitor *kl_lag_monitor_new(const struct kl_services *services, struct kl_loop *loop)
{
    struct kl_lag_monitor *monitor = KL_NEW(struct kl_lag_monitor);
    monitor->services = services;
    monitor->clients = kl_node_clients_new(services, loop, "lag");
    monitor->executor = kl_executor_new("lag", 1);
    monitor->job.work = measure_in_background;
    monitor->latest = snapshot_new(INT32_MIN);
    pthread_mutex_init(&monitor->measuring, NULL);
    pthread_mutex_init(&monitor->mutex, NULL);
    kl_monotonic_cond_init(&monitor->job_done);
    return monitor;
}

void kl_lag_monitor_close(struct kl_lag_monitor *monitor)
{
    kl_executor_free(monitor->executor);
    kl_node_clients_close(monitor->clients);
    kl_lag_snapshot_release(monitor->latest);
    pthread_cond_destroy(&monitor->job_done);
    pthread_mutex_destroy(&monitor->mutex);
    pthread_mutex_destroy(&monitor->measuring);
    free(monitor);
}
