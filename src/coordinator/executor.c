/* Runs a shard's state machine for each event: operations, expired timers, activation and metadata
 * changes. */
#include "klamm/base/clock.h"
#include "klamm/metadata/image.h"
#include "shard_internal.h"

/* Limits the timers handled at once, so that a burst of timeouts does not delay requests. */
#define MAX_TIMERS_PER_PASS 256

/* No event signals that a partition is writable again, so a shard with pending work polls. */
#define WRITABLE_POLL_MS 250

static struct kl_shard *shard_of(struct kl_coordinator_context *context)
{
    return KL_CONTAINER_OF(context, struct kl_shard, context);
}

static void on_record(struct kl_coordinator_context *context,
                      struct kl_producer_id_and_epoch producer, struct kl_bytes key,
                      struct kl_bytes value)
{
    kl_shard_write_record(shard_of(context), producer, key, value);
}

static void on_marker(struct kl_coordinator_context *context, const struct kl_marker *marker,
                      int8_t transaction_version)
{
    kl_shard_write_marker(shard_of(context), marker, transaction_version);
}

static void on_answer(struct kl_coordinator_context *context, struct kl_coordinator_op *op)
{
    kl_list_remove(&op->link);
    kl_list_push_back(&shard_of(context)->answered, &op->link);
}

static struct kl_coordinator_context *begin_event(struct kl_shard *shard,
                                                  const struct kl_partition_state *now)
{
    static const struct kl_coordinator_sink sink = {
        .record = on_record,
        .marker = on_marker,
        .answer = on_answer,
    };
    const struct kl_coordinator *coordinator = shard->per_loop->coordinator;
    shard->context = (struct kl_coordinator_context){
        .machine = shard->kind->machine,
        .state = kl_shard_state(shard),
        .now_ms = kl_loop_now_ms(shard->per_loop->loop),
        .wall_ms = kl_wall_ms(),
        .image = shard->image,
        .config = kl_rcu_read(coordinator->host.configs),
        .leader_epoch = shard->partition_state.leader_epoch,
        .next_offset = shard->next_offset,
        .max_record_bytes = kl_shard_max_record_bytes(now->max_batch_bytes),
        .sink = &sink,
    };
    return &shard->context;
}

static void end_event(struct kl_shard *shard)
{
    kl_arena_fini(&shard->context.scratch);
    kl_shard_end_event(shard);
}

/* Makes the shard wake up no later than deadline_ms. An earlier wake-up is left in place: it is
 * harmless, and most deadlines are only ever postponed, by heartbeats. */
static void wake_by(struct kl_shard *shard, int64_t deadline_ms)
{
    if (deadline_ms != INT64_MAX) {
        kl_timer_start_no_later_than(&shard->work_timer, deadline_ms);
    }
}

/* Gives the state machine the newest metadata image, and activates it if necessary. Both must
 * happen before any other event that can write records. */
static void apply_image_and_activate(struct kl_shard *shard, const struct kl_partition_state *now)
{
    const struct kl_state_machine *machine = shard->kind->machine;
    const struct kl_image *image = kl_rcu_read(shard->per_loop->coordinator->images);
    if (image != shard->image) {
        const struct kl_image *old_image = shard->image;
        shard->image = kl_image_retain(image);
        if (shard->state && machine->on_topics_changed &&
            !kl_tree_same(&old_image->topics, &image->topics)) {
            machine->on_topics_changed(begin_event(shard, now), old_image);
            end_event(shard);
        }
        kl_image_release(old_image);
    }
    if (shard->needs_activation && shard->state) {
        machine->activate(begin_event(shard, now));
        end_event(shard);
    }
    shard->needs_activation = false;
}

void kl_shard_process_events(struct kl_shard *shard)
{
    const struct kl_partition_state now = kl_partition_state(shard->partition);
    const int64_t now_ms = kl_loop_now_ms(shard->per_loop->loop);
    if (shard->state &&
        (!now.accepts_writes || now.leader_epoch != shard->partition_state.leader_epoch)) {
        wake_by(shard, now_ms + WRITABLE_POLL_MS);
        return;
    }
    apply_image_and_activate(shard, &now);
    for (int i = 0; i < MAX_TIMERS_PER_PASS; i++) {
        struct kl_coordinator_timer *timer = kl_coordinator_timer_take_due(&shard->timers, now_ms);
        if (!timer) {
            break;
        }
        timer->on_expired(timer, begin_event(shard, &now));
        end_event(shard);
    }
    wake_by(shard, kl_deadline_heap_next_ms(&shard->timers));
}

static enum kl_wire_error check(const struct kl_shard *shard, struct kl_coordinator_op *op)
{
    const struct kl_partition_access access = {
        .leader_epoch = shard->partition_state.leader_epoch,
        .needs_leader = true,
    };
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_log *log = kl_partition_log(shard->partition, access, &error);
    return log ? op->check(op, log) : KL_WIRE_NOT_COORDINATOR;
}

void kl_shard_run(struct kl_shard *shard, struct kl_coordinator_op *op,
                  const struct kl_partition_state *now)
{
    if (now->accepts_writes) {
        apply_image_and_activate(shard, now);
    } else if (now->is_cut_off) {
        /* A newer leader may have committed records, so even a read could return stale state. */
        shard->needs_activation = true;
        kl_op_complete(op, KL_WIRE_NOT_COORDINATOR);
        return;
    } else if (op->may_write) {
        KL_SHARD_LOG(shard, WARN, "refusing writes: %s",
                     "too few replicas are in sync, or the disk is full");
        shard->needs_activation = true;
        kl_op_complete(op, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
        return;
    }
    const enum kl_wire_error refusal = op->check ? check(shard, op) : KL_WIRE_NONE;
    if (refusal == KL_WIRE_NONE) {
        kl_list_push_back(&shard->held, &op->link);
        op->run(op, begin_event(shard, now));
        end_event(shard);
    } else {
        kl_op_complete(op, refusal);
    }
    wake_by(shard, kl_deadline_heap_next_ms(&shard->timers));
}
