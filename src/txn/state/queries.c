/* Implements the read-only operations: describing and listing transactions. */
#include "state/shard_internal.h"

static struct kl_txn_status copy_without_partitions(const struct kl_txn *txn,
                                                    struct kl_arena *arena)
{
    struct kl_txn_status copy = txn->status;
    copy.id = kl_arena_str(arena, copy.id);
    copy.partitions = (struct kl_txn_partitions){ 0 };
    return copy;
}

static struct kl_txn_partitions copy_partitions(struct kl_txn_partitions from,
                                                struct kl_arena *arena)
{
    struct kl_txn_partition *items = KL_ARENA_ARRAY(arena, struct kl_txn_partition, from.count);
    for (size_t i = 0; i < from.count; i++) {
        const bool shares_topic = i > 0 && kl_str_equal(from.items[i].topic, items[i - 1].topic);
        items[i].topic =
            shares_topic ? items[i - 1].topic : kl_arena_str(arena, from.items[i].topic);
        items[i].index = from.items[i].index;
    }
    return (struct kl_txn_partitions){ items, from.count };
}

void kl_txn_describe(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_txn_describe_call *call = KL_CONTAINER_OF(op, struct kl_txn_describe_call, op);
    const struct kl_txn *txn = kl_txn_find(context, call->id);
    call->is_found = txn != NULL;
    call->coordinator_epoch = context->leader_epoch;
    if (txn) {
        call->status = copy_without_partitions(txn, op->arena);
        call->status.partitions = copy_partitions(txn->status.partitions, op->arena);
    }
    kl_context_answer(context, op);
}

void kl_txn_list(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct kl_txn_list_call *call = KL_CONTAINER_OF(op, struct kl_txn_list_call, op);
    const struct kl_txn_shard *shard = context->state;
    call->statuses.items = KL_ARENA_ARRAY(op->arena, struct kl_txn_status, shard->txns.count);
    call->statuses.count = 0;
    KL_MAP_EACH(struct kl_txn, txn, &shard->txns) {
        call->statuses.items[call->statuses.count++] = copy_without_partitions(txn, op->arena);
    }
    kl_context_answer(context, op);
}
