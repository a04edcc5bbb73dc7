/* Keeps one tiered partition: watches its replica, tells its log how far it has been copied, and
 * runs its copier, expirer and deleter. */
#include "klamm/base/backoff.h"
#include "klamm/base/clock.h"
#include "klamm/base/random.h"
#include "manager/internal.h"
#include "manager/replayer.h"

static void on_timer(struct kl_timer *timer)
{
    kl_tiered_partition_update(KL_CONTAINER_OF(timer, struct kl_tiered_partition, timer));
}

static void set_leader_epoch(struct kl_tiered_partition *partition, int32_t leader_epoch)
{
    if (leader_epoch == partition->leader_epoch) {
        return;
    }
    pthread_mutex_lock(&partition->tiering->mutex);
    partition->leader_epoch = leader_epoch;
    pthread_mutex_unlock(&partition->tiering->mutex);
    kl_copier_cancel(partition);
    kl_task_failures_clear(partition, &partition->copy_failures);
    kl_task_failures_clear(partition, &partition->expiry_failures);
    kl_task_failures_clear(partition, &partition->delete_failures);
    partition->leader_since_ms = kl_tiering_now_ms(partition->tiering);
    partition->next_expiry_ms = 0;
}

static void on_event(void *arg, const struct kl_partition_event *event)
{
    struct kl_tiered_partition *partition = arg;
    if (event->changes & (KL_CHANGE_ROLE | KL_CHANGE_TRUNCATED)) {
        partition->copied_end = 0;
    }
    set_leader_epoch(partition,
                     event->state.role == KL_ROLE_LEADER ? event->state.leader_epoch : -1);
    kl_tiered_partition_update(partition);
}

struct kl_tiered_partition *kl_tiered_partition_add(struct kl_tiering *tiering, struct kl_str topic,
                                                    struct kl_tiered_key key,
                                                    struct kl_partition *replica)
{
    struct kl_tiered_partition *partition = KL_NEW(struct kl_tiered_partition);
    *partition = (struct kl_tiered_partition){
        .tiering = tiering,
        .key = key,
        .topic = kl_str_dup(topic),
        .ref_count = 1,
        .is_hosted = replica != NULL,
        .added_ms = kl_tiering_now_ms(tiering),
        .index = kl_segment_index_new(topic, key.topic_id, key.index),
        .leader_epoch = -1,
        .checked_epoch = -1,
        .replica = replica,
    };
    kl_list_init(&partition->source_link);
    kl_list_init(&partition->copy_link);
    kl_timer_init(&partition->timer, tiering->options.loop, on_timer);
    if (replica) {
        kl_partition_retain(replica);
        partition->watch = kl_partition_watch_open(
            replica, KL_CHANGE_SEGMENTS | KL_CHANGE_REMOTE_CHECK | KL_CHANGE_LOW_WATERMARK,
            on_event, partition);
    }
    pthread_mutex_lock(&tiering->mutex);
    kl_map_put(&tiering->partitions, KL_BYTES_OF(partition->key), partition);
    pthread_mutex_unlock(&tiering->mutex);
    return partition;
}

static struct kl_log *log_of(const struct kl_tiered_partition *partition)
{
    enum kl_wire_error ignored;
    return kl_partition_log(partition->replica, (struct kl_partition_access){ .leader_epoch = -1 },
                            &ignored);
}

void kl_tiered_partition_unhost(struct kl_tiered_partition *partition)
{
    if (!partition->is_hosted) {
        return;
    }
    pthread_mutex_lock(&partition->tiering->mutex);
    partition->is_hosted = false;
    pthread_mutex_unlock(&partition->tiering->mutex);
    kl_partition_watch_close(partition->watch);
    set_leader_epoch(partition, -1);
    /* If the topic is tiered again, its old copies may be gone. */
    struct kl_log *log = log_of(partition);
    if (log) {
        kl_log_set_copied_end(log, -1, -1);
    }
    kl_tiered_partition_update_in(partition, 0);
}

void kl_tiered_partition_drop(struct kl_tiered_partition *partition)
{
    kl_tiered_partition_unhost(partition);
    partition->is_dropped = true;
    kl_timer_stop(&partition->timer);
    kl_replayer_remove(partition);
    pthread_mutex_lock(&partition->tiering->mutex);
    kl_map_remove(&partition->tiering->partitions, KL_BYTES_OF(partition->key));
    pthread_mutex_unlock(&partition->tiering->mutex);
    kl_tiered_partition_release(partition);
}

void kl_tiered_partition_retain(struct kl_tiered_partition *partition)
{
    partition->ref_count++;
}

void kl_tiered_partition_release(struct kl_tiered_partition *partition)
{
    if (--partition->ref_count > 0) {
        return;
    }
    if (partition->replica) {
        kl_partition_release(partition->replica);
    }
    free(partition->copy_failures.cause);
    free(partition->expiry_failures.cause);
    free(partition->delete_failures.cause);
    kl_segment_index_free(partition->index);
    kl_str_free(partition->topic);
    free(partition);
}

void kl_tiered_partition_update_in(struct kl_tiered_partition *partition, int64_t delay_ms)
{
    if (!partition->is_dropped) {
        kl_timer_start_no_later_than(
            &partition->timer,
            kl_deadline_ms(kl_tiering_now_ms(partition->tiering), KL_MAX(delay_ms, 0)));
    }
}

/* Finds the first local offset that no finished copy holds, and tells the log. Only an unbroken run
 * of copies from the local start counts, so local retention can never delete a record that the
 * store lacks. */
static int64_t update_copied_end(struct kl_tiered_partition *partition,
                                 const struct kl_tiered_log *tiered)
{
    const int64_t local_start = KL_MAX(tiered->offsets.local_start, tiered->offsets.start);
    const struct kl_segment_index_stats stats = kl_segment_index_stats(partition->index);
    if (stats.deleted_end_offset > local_start || stats.notice_count != partition->notice_count) {
        partition->copied_end = 0;
        partition->notice_count = stats.notice_count;
    }
    const int64_t end = kl_segment_index_copied_end(partition->index, tiered->history,
                                                    KL_MAX(partition->copied_end, local_start));
    partition->copied_end = end;
    if (end > 0 && kl_segment_index_copied_end(partition->index, tiered->history, end - 1) == end &&
        kl_purge_fence_pass(partition)) {
        kl_log_set_copied_end(tiered->log, end, kl_epoch_view_at(tiered->history, end - 1).epoch);
    } else {
        kl_log_set_copied_end(tiered->log, -1, -1);
    }
    return end;
}

static void update_hosted(struct kl_tiered_partition *partition, struct kl_log *log)
{
    struct kl_tiering *tiering = partition->tiering;
    struct kl_epoch_history history = { 0 };
    struct kl_tiered_log tiered = { .log = log, .offsets = kl_log_epoch_history(log, &history) };
    tiered.history =
        (struct kl_epoch_view){ history.starts.items, history.starts.count, tiered.offsets.end };
    tiered.uncopied_offset = update_copied_end(partition, &tiered);
    tiered.backlog = kl_log_backlog(log, tiered.uncopied_offset);
    const int64_t local_bytes = kl_log_stats(log).size_bytes;

    pthread_mutex_lock(&tiering->mutex);
    partition->local_bytes = local_bytes;
    partition->backlog_bytes = tiered.backlog.closed_bytes;
    partition->local_only_since_ms =
        tiered.backlog.size_bytes > 0 ? tiered.backlog.first_appended_ms : 0;
    pthread_mutex_unlock(&tiering->mutex);

    if (partition->leader_epoch >= 0) {
        tiered.config = kl_tiering_topic_config(tiering, partition->topic);
    }
    if (tiered.config.remote_storage_enable) {
        kl_expirer_update(partition, &tiered);
        kl_deleter_update(partition);
        kl_late_uploads_update(partition);
        kl_copier_update(partition, &tiered);
    }
    kl_epoch_history_fini(&history);
}

void kl_tiered_partition_update(struct kl_tiered_partition *partition)
{
    kl_leader_check_update(partition);
    if (partition->is_dropped) {
        return;
    }
    if (!partition->is_loaded) {
        kl_expirer_update_unloaded(partition);
        return;
    }
    /* No event reports a follower's progress, a first record, or a change of the broker's settings.
     */
    kl_tiered_partition_update_in(partition,
                                  kl_config_long(kl_tiering_config(partition->tiering),
                                                 KL_SET_REMOTE_LOG_MANAGER_TASK_INTERVAL_MS));
    if (!partition->is_hosted) {
        kl_deleter_update(partition);
        kl_purge_update(partition);
        return;
    }
    struct kl_log *log = log_of(partition);
    if (log) {
        update_hosted(partition, log);
    }
}

bool kl_task_is_due(struct kl_tiered_partition *partition, const struct kl_task_failures *failures)
{
    const int64_t delay_ms = failures->retry_at_ms - kl_tiering_now_ms(partition->tiering);
    if (delay_ms > 0) {
        kl_tiered_partition_update_in(partition, delay_ms);
    }
    return delay_ms <= 0;
}

void kl_task_failures_add(struct kl_tiered_partition *partition, struct kl_task_failures *failures,
                          const char *action, const char *cause)
{
    struct kl_tiering *tiering = partition->tiering;
    if (partition->is_dropped) {
        return;
    }
    const struct kl_config *config = kl_tiering_config(tiering);
    const int64_t backoff_ms = kl_backoff_next_ms(
        &failures->backoff_ms,
        kl_config_long(config, KL_SET_REMOTE_LOG_MANAGER_TASK_RETRY_BACKOFF_MS),
        kl_config_long(config, KL_SET_REMOTE_LOG_MANAGER_TASK_RETRY_BACKOFF_MAX_MS));
    /* The jitter keeps partitions that failed together from retrying together. */
    const int64_t delay_ms =
        backoff_ms - (int64_t)(kl_random_u64() % ((uint64_t)backoff_ms / 5 + 1));
    failures->retry_at_ms = kl_tiering_now_ms(tiering) + delay_ms;
    kl_tiered_partition_update_in(partition, delay_ms);

    pthread_mutex_lock(&tiering->mutex);
    failures->since_ms = failures->since_ms ? failures->since_ms : kl_tiering_now_ms(tiering);
    free(failures->cause);
    failures->cause = kl_format("%.*s-%d: cannot %s: %s", KL_STR_ARG(partition->topic),
                                partition->key.index, action, cause);
    pthread_mutex_unlock(&tiering->mutex);
    KL_LOG_LIMITED(TIERING, WARN, "%s", failures->cause);
}

void kl_task_failures_clear(struct kl_tiered_partition *partition,
                            struct kl_task_failures *failures)
{
    pthread_mutex_lock(&partition->tiering->mutex);
    free(failures->cause);
    *failures = (struct kl_task_failures){ 0 };
    pthread_mutex_unlock(&partition->tiering->mutex);
}
