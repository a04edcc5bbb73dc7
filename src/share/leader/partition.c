/* Creates and closes share-partitions, follows their replicas, and does the work that each change
 * of their state calls for. */
#include "leader/partition.h"

#include "klamm/metrics/metrics.h"
#include "leader/delivery.h"
#include "leader/persistence.h"

static const char *const type_labels[KL_ACKNOWLEDGE_TYPE_COUNT + 1] = {
    [KL_ACKNOWLEDGE_GAP] = "gap",         [KL_ACKNOWLEDGE_ACCEPT] = "accept",
    [KL_ACKNOWLEDGE_RELEASE] = "release", [KL_ACKNOWLEDGE_REJECT] = "reject",
    [KL_ACKNOWLEDGE_RENEW] = "renew",
};

KL_METRIC(loaded, "klamm_share_partitions", KL_GAUGE,
          .help = "The share-partitions that this broker serves as their leader.");
KL_METRIC(acknowledged, "klamm_share_records_acknowledged_total", KL_COUNTER, .labels = { "type" },
          .label_values = type_labels, .help = "Records that share consumers acknowledged.");
KL_METRIC(expired, "klamm_share_record_locks_expired_total", KL_COUNTER,
          .help = "Acquired records whose lock expired before they were acknowledged.");

/* Includes the group's id and table entries, because the share-partition may be all that keeps the
 * group in memory. */
static size_t fixed_size(const struct kl_leader_group *group)
{
    return sizeof(struct kl_leader_partition) + sizeof(*group) + group->id.size + 512;
}

static void charge(struct kl_leader_partition *partition)
{
    kl_leader_group_charge(
        partition->group, &partition->charged_bytes,
        fixed_size(partition->group) +
            (partition->state.ranges.capacity * sizeof(struct kl_share_range)) +
            (partition->ahead.scan.batches.capacity * sizeof(struct kl_scanned_batch)));
}

void kl_leader_partition_retain(struct kl_leader_partition *partition)
{
    partition->reference_count++;
}

void kl_leader_partition_release(struct kl_leader_partition *partition)
{
    if (--partition->reference_count > 0) {
        return;
    }
    KL_ASSERT(partition->stage == KL_LEADER_PARTITION_CLOSED);
    kl_share_partition_fini(&partition->state);
    kl_arena_fini(&partition->call_arena);
    kl_arena_fini(&partition->rewound_arena);
    kl_partition_release(partition->replica);
    kl_leader_group_charge(partition->group, &partition->charged_bytes, 0);
    kl_leader_group_release(partition->group);
    free(partition);
}

static void count_acknowledged(const struct kl_pending_acknowledgement *pending)
{
    for (size_t type = 0; type < KL_ACKNOWLEDGE_TYPE_COUNT; type++) {
        if (pending->counts[type] > 0 && pending->failure.error == KL_WIRE_NONE) {
            kl_series_add(kl_metric_series_at(&acknowledged, type), pending->counts[type]);
        }
    }
}

void kl_pending_acknowledgements_finish(struct kl_list *list, struct kl_share_failure failure)
{
    for (struct kl_list *link; (link = kl_list_pop_front(list)) != NULL;) {
        struct kl_pending_acknowledgement *pending =
            KL_CONTAINER_OF(link, struct kl_pending_acknowledgement, link);
        pending->failure = failure;
        count_acknowledged(pending);
        pending->on_done(pending);
    }
}

void kl_leader_partition_close(struct kl_leader_partition *partition,
                               struct kl_share_failure failure)
{
    if (partition->stage == KL_LEADER_PARTITION_CLOSED) {
        return;
    }
    partition->stage = KL_LEADER_PARTITION_CLOSED;
    partition->failure = failure;
    kl_map_remove(&partition->group->partitions, KL_BYTES_OF(partition->id));
    kl_metric_add(&loaded, -1);
    kl_partition_watch_close(partition->watch);
    kl_timer_stop(&partition->lock_timer);
    kl_timer_stop(&partition->retry_timer);
    kl_read_ahead_drop(&partition->ahead);
    kl_dead_letters_stop(&partition->dead_letters);

    kl_pending_acknowledgements_finish(
        &partition->unwritten,
        (struct kl_share_failure){ KL_WIRE_NOT_LEADER_OR_FOLLOWER, failure.message });
    for (struct kl_list *link; (link = kl_list_pop_front(&partition->waiters)) != NULL;) {
        struct kl_share_waiter *waiter = KL_CONTAINER_OF(link, struct kl_share_waiter, link);
        waiter->on_woken(waiter);
    }
    kl_leader_partition_release(partition);
}

void kl_leader_partition_configure(struct kl_leader_partition *partition,
                                   const struct kl_share_config *config)
{
    partition->is_read_committed = config->is_read_committed;
    partition->state.limits = (struct kl_share_limits){
        .lock_duration_ms = config->record_lock_duration_ms,
        .delivery_count_limit = config->delivery_count_limit,
        .max_record_locks = config->max_record_locks,
        .has_dead_letter_topic = config->dead_letter_topic.size > 0,
    };
}

void kl_leader_partition_serve_waiters(struct kl_leader_partition *partition)
{
    KL_LIST_EACH(link, &partition->waiters) {
        if (!kl_leader_partition_has_records(partition)) {
            return;
        }
        struct kl_share_waiter *waiter = KL_CONTAINER_OF(link, struct kl_share_waiter, link);
        waiter->on_woken(waiter);
    }
}

static void update(struct kl_leader_partition *partition)
{
    if (partition->stage == KL_LEADER_PARTITION_ACTIVE) {
        kl_leader_partition_serve_waiters(partition);
        kl_dead_letters_start(partition);
        kl_leader_partition_write(partition);
        charge(partition);
        const int64_t deadline_ms = kl_share_partition_deadline_ms(&partition->state);
        if (deadline_ms != INT64_MAX) {
            kl_timer_start_no_later_than(&partition->lock_timer, deadline_ms);
        }
    }
    const bool may_close =
        partition->stage == KL_LEADER_PARTITION_ACTIVE || !partition->loads_without_session;
    if (may_close && partition->session_count == 0 &&
        kl_share_partition_is_idle(&partition->state)) {
        kl_leader_partition_close(partition, (struct kl_share_failure){ 0 });
    }
}

static void run_update(struct kl_task *task)
{
    struct kl_leader_partition *partition =
        KL_CONTAINER_OF(task, struct kl_leader_partition, update_task);
    partition->is_update_posted = false;
    update(partition);
    kl_leader_partition_release(partition);
}

void kl_leader_partition_schedule_update(struct kl_leader_partition *partition)
{
    if (!partition->is_update_posted && partition->stage != KL_LEADER_PARTITION_CLOSED) {
        partition->is_update_posted = true;
        kl_leader_partition_retain(partition);
        kl_loop_post(partition->group->loop, &partition->update_task);
    }
}

static void on_lock_timer(struct kl_timer *timer)
{
    struct kl_leader_partition *partition =
        KL_CONTAINER_OF(timer, struct kl_leader_partition, lock_timer);
    const struct kl_share_config config = kl_leader_group_config(partition->group);
    kl_leader_partition_configure(partition, &config);
    kl_metric_add(&expired,
                  kl_share_partition_expire(&partition->state, kl_loop_now_ms(timer->loop)));
    kl_leader_partition_schedule_update(partition);
}

static void on_replica_event(void *arg, const struct kl_partition_event *event)
{
    struct kl_leader_partition *partition = arg;
    const struct kl_partition_state *state = &event->state;
    const bool is_opening = partition->stage == KL_LEADER_PARTITION_OPENING;
    if (is_opening && state->role == KL_ROLE_OPENING) {
        return;
    }
    if (is_opening && state->role == KL_ROLE_LEADER) {
        partition->stage = KL_LEADER_PARTITION_LOADING;
        partition->leader_epoch = state->leader_epoch;
        kl_leader_partition_load(partition);
    } else if (state->role != KL_ROLE_LEADER || state->leader_epoch != partition->leader_epoch) {
        /* Even if this broker is the leader again, another may have changed the state. */
        kl_leader_partition_close(partition, (struct kl_share_failure){ 0 });
    } else {
        kl_leader_partition_serve_waiters(partition);
    }
}

struct kl_leader_partition *kl_leader_partition_find(const struct kl_leader_group *group,
                                                     struct kl_share_partition_id id)
{
    return kl_map_get(&group->partitions, KL_BYTES_OF(id));
}

static struct kl_leader_partition *open_partition(struct kl_leader_group *group,
                                                  struct kl_share_partition_id id,
                                                  struct kl_partition *replica)
{
    struct kl_leader_partition *partition = KL_NEW(struct kl_leader_partition);
    partition->group = group;
    partition->id = id;
    partition->replica = replica;
    partition->reference_count = 1; /* For the group's table. */
    partition->update_task.run = run_update;
    partition->confirmed_ns = INT64_MIN;
    kl_list_init(&partition->waiters);
    kl_list_init(&partition->unwritten);
    kl_list_init(&partition->writing);
    kl_timer_init(&partition->lock_timer, group->loop, on_lock_timer);
    kl_leader_partition_init_persistence(partition);
    kl_leader_partition_init_delivery(partition);
    kl_dead_letters_init(&partition->dead_letters, group->loop);

    kl_leader_group_retain(group);
    kl_partition_retain(replica);
    kl_map_put(&group->partitions, KL_BYTES_OF(partition->id), partition);
    kl_metric_add(&loaded, 1);
    charge(partition);
    partition->watch = kl_partition_watch_open(replica,
                                               KL_CHANGE_COMMITTED | KL_CHANGE_READ_INDEX |
                                                   KL_CHANGE_REPLICAS | KL_CHANGE_REMOTE_READ,
                                               on_replica_event, partition);
    return partition;
}

static struct kl_leader_partition *find_or_open(struct kl_leader_group *group,
                                                struct kl_partition *replica)
{
    const struct kl_share_partition_id id = { kl_partition_topic_id(replica),
                                              kl_partition_index(replica) };
    struct kl_leader_partition *partition = kl_leader_partition_find(group, id);
    if (!partition && kl_leader_group_admits(group, fixed_size(group))) {
        partition = open_partition(group, id, replica);
    }
    return partition;
}

void kl_leader_partition_resume(struct kl_leader_group *group, struct kl_partition *replica)
{
    struct kl_leader_partition *partition = find_or_open(group, replica);
    if (partition) {
        partition->loads_without_session = true;
    }
}

struct kl_leader_partition *kl_leader_partition_join(struct kl_leader_group *group,
                                                     struct kl_partition *replica)
{
    struct kl_leader_partition *partition = find_or_open(group, replica);
    if (!partition) {
        return NULL;
    }
    /* The group may have been empty, and its offsets reset. Only a write finds that out. */
    if (partition->session_count++ == 0 && partition->stage == KL_LEADER_PARTITION_ACTIVE) {
        partition->has_stored_start = false;
        kl_share_partition_request_write(&partition->state);
        kl_leader_partition_schedule_update(partition);
    }
    kl_leader_partition_retain(partition);
    return partition;
}

void kl_leader_partition_leave(struct kl_leader_partition *partition)
{
    if (--partition->session_count == 0) {
        kl_leader_partition_schedule_update(partition);
    }
    kl_leader_partition_release(partition);
}

bool kl_leader_partition_acknowledge(struct kl_leader_partition *partition,
                                     struct kl_share_acknowledgement *acknowledgement,
                                     struct kl_pending_acknowledgement *pending)
{
    acknowledgement->must_not_grow = kl_leader_group_is_out_of_memory(partition->group);
    const struct kl_acknowledgement_result result =
        kl_share_partition_acknowledge(&partition->state, acknowledgement);
    pending->failure = (struct kl_share_failure){ result.error, result.message };
    memcpy(pending->counts, result.counts, sizeof(result.counts));
    charge(partition);
    kl_leader_partition_schedule_update(partition);
    if (result.awaits_write) {
        kl_list_push_back(&partition->unwritten, &pending->link);
    } else {
        count_acknowledged(pending);
    }
    return result.awaits_write;
}
