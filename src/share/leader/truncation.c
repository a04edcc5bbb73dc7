/* Compares a share-partition's stored state with the leader epochs of its log. */
#include "leader/truncation.h"

#include "klamm/base/vec.h"

static bool is_end_marker(const struct kl_state_batch *batch)
{
    return batch->delivery_state == KL_DELIVERY_AVAILABLE && batch->delivery_count == 0;
}

void kl_share_state_add_end_marker(struct kl_share_state *state, int64_t end_offset,
                                   struct kl_arena *arena)
{
    struct kl_state_batches marked = {
        .items = KL_ARENA_ARRAY(arena, struct kl_state_batch, state->batches.count + 1),
    };
    KL_EACH(batch, state->batches) {
        marked.items[marked.count++] = *batch;
    }
    marked.items[marked.count++] =
        (struct kl_state_batch){ end_offset, end_offset, KL_DELIVERY_AVAILABLE, 0 };
    state->batches = marked;
}

struct kl_share_state kl_share_state_below(const struct kl_share_state *state, int64_t end_offset,
                                           struct kl_arena *arena)
{
    struct kl_share_state below = *state;
    below.start_offset = KL_MIN(state->start_offset, end_offset);
    below.batches = (struct kl_state_batches){
        .items = KL_ARENA_ARRAY(arena, struct kl_state_batch, state->batches.count),
    };
    KL_EACH(batch, state->batches) {
        if (batch->first_offset < end_offset && !is_end_marker(batch)) {
            struct kl_state_batch *kept = &below.batches.items[below.batches.count++];
            *kept = *batch;
            kept->last_offset = KL_MIN(batch->last_offset, end_offset - 1);
        }
    }
    return below;
}

int64_t kl_share_truncation_offset(struct kl_partition *replica, int32_t leader_epoch,
                                   const struct kl_share_state *stored)
{
    const struct kl_partition_state now = kl_partition_state(replica);
    enum kl_wire_error refusal;
    struct kl_log *log =
        kl_partition_log(replica, (struct kl_partition_access){ leader_epoch, true }, &refusal);
    if (!log || now.role != KL_ROLE_LEADER || now.leader_epoch != leader_epoch) {
        return -1;
    }
    const struct kl_state_batch *last =
        stored->batches.count > 0 ? &stored->batches.items[stored->batches.count - 1] : NULL;
    const bool is_marked = last && is_end_marker(last);
    const int64_t end_offset =
        last ? KL_MIN(last->last_offset, INT64_MAX - 1) + !is_marked : stored->start_offset;

    /* A reset may name any offset in the log. Kafka stores it with epoch 0 and no batches. */
    const bool may_be_reset = stored->leader_epoch <= 0 && !last;
    int64_t valid_end = now.log_end_offset;
    if (stored->leader_epoch < leader_epoch && (!may_be_reset || end_offset > valid_end)) {
        const int64_t epoch_end =
            is_marked ? kl_log_epoch_end(log, stored->leader_epoch).offset : -1;
        valid_end = epoch_end >= 0 ? epoch_end : now.epoch_start_offset;
    }
    return end_offset > valid_end ? valid_end : -1;
}
