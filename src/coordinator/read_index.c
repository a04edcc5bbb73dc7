/* Delays reads until the followers have confirmed that this broker is still the partition's leader,
 * like Raft's read index. This stops a deposed leader from returning stale state. Writes need no
 * such check, because a deposed leader cannot commit them. */
#include "klamm/base/clock.h"
#include "shard_internal.h"

static int64_t deadline_of(const struct kl_shard *shard, const struct kl_coordinator_op *op)
{
    return kl_deadline_ms(op->fresh_as_of_ns / 1000000, kl_shard_write_timeout_ms(shard));
}

bool kl_shard_await_read_index(struct kl_shard *shard, struct kl_coordinator_op *op)
{
    if (op->fresh_as_of_ns == 0 ||
        op->fresh_as_of_ns <=
            kl_partition_confirm_leadership(shard->partition, op->fresh_as_of_ns)) {
        return false;
    }
    kl_list_push_back(&shard->unconfirmed, &op->link);
    kl_timer_start_no_later_than(&shard->unconfirmed_timer, deadline_of(shard, op));
    return true;
}

void kl_shard_process_unconfirmed(struct kl_shard *shard)
{
    kl_timer_stop(&shard->unconfirmed_timer);
    if (kl_list_is_empty(&shard->unconfirmed)) {
        return;
    }
    const struct kl_partition_state now = kl_partition_state(shard->partition);
    const int64_t confirmed_ns = kl_partition_confirm_leadership(shard->partition, INT64_MIN);
    const bool has_lost_leadership = now.role != KL_ROLE_LEADER || now.is_cut_off;
    const int64_t now_ms = kl_loop_now_ms(shard->per_loop->loop);
    KL_LIST_EACH(link, &shard->unconfirmed) {
        struct kl_coordinator_op *op = KL_CONTAINER_OF(link, struct kl_coordinator_op, link);
        const int64_t deadline_ms = deadline_of(shard, op);
        if (has_lost_leadership) {
            kl_op_complete(op, KL_WIRE_NOT_COORDINATOR);
        } else if (op->fresh_as_of_ns <= confirmed_ns) {
            kl_list_remove(link);
            op->fresh_as_of_ns = 0;
            kl_shard_submit(shard, op);
        } else if (now_ms >= deadline_ms) {
            kl_op_complete(op, KL_WIRE_COORDINATOR_NOT_AVAILABLE);
        } else {
            kl_timer_start_no_later_than(&shard->unconfirmed_timer, deadline_ms);
        }
    }
}
