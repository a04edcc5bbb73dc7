/* Manages a shard's life cycle: opening, reacting to changes in its partition, queueing operations
 * while it loads, and closing. */
#include "shard_internal.h"

#include "klamm/metadata/image.h"

/* How long operations wait for the shard to load before they fail with
 * COORDINATOR_LOAD_IN_PROGRESS, which makes the client back off. */
#define LOAD_WAIT_TIMEOUT_MS 2000

/* A follower waits this long before replaying newly committed records, to read many at once. */
#define FOLLOW_DELAY_MS 50

static void deliver(struct kl_task *task)
{
    struct kl_coordinator_op *op = KL_CONTAINER_OF(task, struct kl_coordinator_op, task);
    op->done(op);
}

void kl_op_complete(struct kl_coordinator_op *op, enum kl_wire_error error)
{
    kl_list_remove(&op->link);
    op->error = error;
    op->task.run = deliver;
    kl_loop_post(op->caller, &op->task);
}

static void fail_all(struct kl_list *ops, enum kl_wire_error error)
{
    KL_LIST_EACH(link, ops) {
        kl_op_complete(KL_CONTAINER_OF(link, struct kl_coordinator_op, link), error);
    }
}

void *kl_shard_state(struct kl_shard *shard)
{
    if (!shard->state) {
        shard->state =
            shard->kind->machine->create(shard->per_loop->coordinator->machine_arg, &shard->timers);
    }
    return shard->state;
}

static void drop_state(struct kl_shard *shard, enum kl_wire_error error)
{
    if (shard->state) {
        shard->kind->machine->destroy(shard->state);
        shard->state = NULL;
    }
    kl_deadline_heap_fini(&shard->timers);
    kl_timer_stop(&shard->work_timer);
    kl_shard_discard_batch(shard);
    kl_image_release(shard->image);
    shard->image = NULL;
    shard->next_offset = 0;
    shard->sent_offset = 0;
    shard->generation++;
    fail_all(&shard->committing, error);
    fail_all(&shard->held, error);
}

static enum kl_shard_phase idle_phase(const struct kl_shard *shard)
{
    return shard->partition_state.role == KL_ROLE_LEADER ? KL_SHARD_LOADING : KL_SHARD_FOLLOWING;
}

void kl_shard_reset(struct kl_shard *shard, enum kl_wire_error error)
{
    drop_state(shard, error);
    shard->phase = idle_phase(shard);
    kl_timer_start(&shard->work_timer, FOLLOW_DELAY_MS);
}

void kl_shard_retry_waiting(struct kl_shard *shard)
{
    shard->has_wait_timed_out = false;
    struct kl_list ops;
    kl_list_init(&ops);
    for (struct kl_list *link; (link = kl_list_pop_front(&shard->waiting)) != NULL;) {
        kl_list_push_back(&ops, link);
    }
    for (struct kl_list *link; (link = kl_list_pop_front(&ops)) != NULL;) {
        kl_shard_submit(shard, KL_CONTAINER_OF(link, struct kl_coordinator_op, link));
    }
    if (kl_list_is_empty(&shard->waiting)) {
        kl_timer_stop(&shard->wait_timer);
    }
}

void kl_shard_fail(struct kl_shard *shard, const struct kl_error *error)
{
    KL_SHARD_LOG(shard, ERROR, "out of service, since its log cannot be replayed: %s",
                 error->message);
    drop_state(shard, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
    shard->phase = KL_SHARD_FAILED;
    kl_shard_retry_waiting(shard);
}

void kl_shard_activate(struct kl_shard *shard, const struct kl_image *image)
{
    if (shard->state) {
        KL_SHARD_LOG(shard, INFO, "serving from offset %lld in epoch %d",
                     (long long)shard->next_offset, shard->partition_state.leader_epoch);
    }
    shard->phase = KL_SHARD_ACTIVE;
    shard->committed_offset = shard->next_offset;
    shard->image = kl_image_retain(image);
    shard->needs_activation = true;
    kl_timer_stop(&shard->work_timer);
    kl_shard_process_events(shard);
    kl_shard_retry_waiting(shard);
}

void kl_shard_advance(struct kl_shard *shard)
{
    if (shard->phase == KL_SHARD_ACTIVE) {
        kl_shard_process_events(shard);
    } else if (shard->phase == KL_SHARD_FOLLOWING || shard->phase == KL_SHARD_LOADING) {
        kl_shard_load(shard);
    }
}

static void on_timer(struct kl_timer *timer)
{
    kl_shard_advance(KL_CONTAINER_OF(timer, struct kl_shard, work_timer));
}

static void on_wait_timeout(struct kl_timer *timer)
{
    struct kl_shard *shard = KL_CONTAINER_OF(timer, struct kl_shard, wait_timer);
    shard->has_wait_timed_out = true;
    fail_all(&shard->waiting, KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS);
}

static void on_unconfirmed_due(struct kl_timer *timer)
{
    kl_shard_process_unconfirmed(KL_CONTAINER_OF(timer, struct kl_shard, unconfirmed_timer));
}

void kl_shard_submit(struct kl_shard *shard, struct kl_coordinator_op *op)
{
    /* Read the partition's current state. shard->partition_state may lag behind it, and a client
     * may already know of the change. */
    const struct kl_partition_state now = kl_partition_state(shard->partition);
    if (now.role != KL_ROLE_LEADER && now.role != KL_ROLE_OPENING) {
        kl_op_complete(op, KL_WIRE_NOT_COORDINATOR);
    } else if (shard->phase == KL_SHARD_FAILED) {
        kl_op_complete(op, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
    } else if (shard->phase == KL_SHARD_ACTIVE && now.role == KL_ROLE_LEADER &&
               now.leader_epoch == shard->partition_state.leader_epoch &&
               (!op->check || now.log_end_offset >= shard->sent_offset)) {
        if (now.is_cut_off || !kl_shard_await_read_index(shard, op)) {
            kl_shard_run(shard, op, &now);
        }
    } else if (shard->has_wait_timed_out) {
        kl_op_complete(op, KL_WIRE_COORDINATOR_LOAD_IN_PROGRESS);
    } else {
        kl_list_push_back(&shard->waiting, &op->link);
        if (!kl_timer_is_active(&shard->wait_timer)) {
            kl_timer_start(&shard->wait_timer, LOAD_WAIT_TIMEOUT_MS);
        }
    }
}

/* Whether the state must be dropped and loaded again, because it may include records that are no
 * longer in the log, or may have missed records that are. */
static bool must_reload(const struct kl_shard *shard, const struct kl_partition_event *event)
{
    if (event->truncated_to < shard->next_offset || event->state.role == KL_ROLE_OFFLINE) {
        return true;
    }
    /* A new leader epoch alone, as after a reassignment, does not require a reload. */
    return shard->phase == KL_SHARD_ACTIVE &&
           (event->state.role != KL_ROLE_LEADER || (event->changes & KL_CHANGE_TRUNCATED) ||
            event->state.log_end_offset > shard->next_offset);
}

static void on_partition_event(void *arg, const struct kl_partition_event *event)
{
    struct kl_shard *shard = arg;
    const bool has_new_role = event->changes & KL_CHANGE_ROLE;
    if (event->state.role == KL_ROLE_REMOVED) {
        kl_shard_close(shard);
        return;
    }
    const bool has_new_epoch = event->state.leader_epoch != shard->partition_state.leader_epoch;
    shard->partition_state = event->state;
    if (shard->phase == KL_SHARD_FAILED && !has_new_role) {
        return;
    }
    if (must_reload(shard, event)) {
        kl_shard_reset(shard, KL_WIRE_NOT_COORDINATOR);
    } else if (shard->phase != KL_SHARD_ACTIVE) {
        /* After a truncation, ignore the result of any read that is in flight. */
        shard->generation += (event->changes & KL_CHANGE_TRUNCATED) != 0;
        shard->phase = idle_phase(shard);
    } else if (has_new_epoch) {
        shard->needs_activation = true;
        kl_shard_process_events(shard);
    }
    if (shard->phase == KL_SHARD_LOADING) {
        kl_shard_load(shard);
    } else if (shard->phase == KL_SHARD_FOLLOWING && !kl_timer_is_active(&shard->work_timer)) {
        kl_timer_start(&shard->work_timer, FOLLOW_DELAY_MS);
    }
    if (has_new_role) {
        kl_shard_retry_waiting(shard);
    }
    kl_shard_process_unconfirmed(shard);
}

struct kl_shard *kl_shard_open(struct kl_coordinator_loop *per_loop, struct kl_partition *partition)
{
    struct kl_shard *shard = KL_NEW(struct kl_shard);
    shard->per_loop = per_loop;
    shard->kind = per_loop->coordinator->kind;
    shard->partition = partition;
    shard->index = kl_partition_index(partition);
    shard->partition_state.role = KL_ROLE_OPENING;
    shard->refs = 1;
    kl_list_init(&shard->waiting);
    kl_list_init(&shard->held);
    kl_list_init(&shard->answered);
    kl_list_init(&shard->committing);
    kl_list_init(&shard->unconfirmed);
    kl_timer_init(&shard->work_timer, per_loop->loop, on_timer);
    kl_timer_init(&shard->wait_timer, per_loop->loop, on_wait_timeout);
    kl_timer_init(&shard->unconfirmed_timer, per_loop->loop, on_unconfirmed_due);
    kl_partition_retain(partition);
    const unsigned interest = KL_CHANGE_COMMITTED | KL_CHANGE_REPLICAS | KL_CHANGE_READ_INDEX;
    shard->watch = kl_partition_watch_open(partition, interest, on_partition_event, shard);
    kl_map_put(&per_loop->shards, KL_BYTES_OF(shard->index), shard);
    return shard;
}

void kl_shard_close(struct kl_shard *shard)
{
    drop_state(shard, KL_WIRE_NOT_COORDINATOR);
    fail_all(&shard->waiting, KL_WIRE_NOT_COORDINATOR);
    fail_all(&shard->unconfirmed, KL_WIRE_NOT_COORDINATOR);
    kl_timer_stop(&shard->wait_timer);
    kl_timer_stop(&shard->unconfirmed_timer);
    kl_partition_watch_close(shard->watch);
    kl_map_remove(&shard->per_loop->shards, KL_BYTES_OF(shard->index));
    shard->phase = KL_SHARD_CLOSED;
    kl_shard_release(shard);
}

void kl_shard_release(struct kl_shard *shard)
{
    if (--shard->refs == 0) {
        kl_partition_release(shard->partition);
        free(shard);
    }
}
