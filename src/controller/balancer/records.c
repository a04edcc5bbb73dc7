/* Emits the ConfigRecords that hold the current plan, its moves and the brokers' marks. */
#include "balancer/records.h"

/* Well below KL_STRING_MAX, which limits a record's value in base64. */
#define MAX_QUEUE_RECORD_BYTES 8192

static void emit(struct kl_operation *op, struct kl_str resource, struct kl_str key,
                 struct kl_str value)
{
    kl_operation_emit(op, &kl_config_record_schema,
                      &(struct kl_config_record){ KL_IMAGE_BALANCER_STATE, resource, key, value });
}

static int32_t number_of(const struct kl_config_entry_image *entry)
{
    int64_t number;
    return kl_str_to_i64(entry->name, &number) ? (int32_t)number : -1;
}

void kl_emit_plan(struct kl_operation *op, const struct kl_plan_record *plan)
{
    emit(op, KL_BALANCER_PLAN, KL_BALANCER_PLAN, kl_plan_encode(plan, op->arena));
}

/* An upper bound on the move's encoded size. */
static size_t size_of(const struct kl_move_record *move)
{
    return sizeof(*move) +
           ((move->old_replicas.count + move->new_replicas.count) * sizeof(int32_t)) +
           (move->placements.count * (sizeof(*move->placements.items) + 1));
}

/* A record's key is the position of its first move, padded so that the keys sort in order. */
void kl_emit_queue(struct kl_operation *op, struct kl_moves moves)
{
    for (size_t first = 0; first < moves.count;) {
        struct kl_moves part = { &moves.items[first], 0 };
        for (size_t size = 0; first + part.count < moves.count && size < MAX_QUEUE_RECORD_BYTES;) {
            size += size_of(&part.items[part.count++]);
        }
        emit(op, KL_BALANCER_QUEUE, kl_arena_format(op->arena, "%09zu", first),
             kl_moves_encode(part, op->arena));
        first += part.count;
    }
}

struct kl_moves kl_queue_advance(struct kl_operation *op, int32_t first)
{
    const struct kl_config_image *queue = kl_image_balancer_state(op->image, KL_BALANCER_QUEUE);
    if (queue) {
        KL_TREE_EACH(struct kl_config_entry_image, entry, &queue->entries) {
            const struct kl_moves moves = kl_moves_decode(entry->value, op->arena);
            const size_t skipped = (size_t)(first - number_of(entry));
            if (skipped < moves.count) {
                return (struct kl_moves){ moves.items + skipped, moves.count - skipped };
            }
            emit(op, KL_BALANCER_QUEUE, entry->name, KL_STR_NULL);
        }
    }
    return (struct kl_moves){ 0 };
}

void kl_emit_queue_removal(struct kl_operation *op)
{
    const struct kl_config_image *queue = kl_image_balancer_state(op->image, KL_BALANCER_QUEUE);
    if (queue) {
        KL_TREE_EACH(struct kl_config_entry_image, entry, &queue->entries) {
            emit(op, KL_BALANCER_QUEUE, entry->name, KL_STR_NULL);
        }
    }
}

void kl_emit_running_move(struct kl_operation *op, struct kl_move_record *move)
{
    emit(op, KL_BALANCER_RUNNING,
         kl_running_move_key(move->topic_id, move->partition_index, op->arena),
         kl_moves_encode((struct kl_moves){ move, 1 }, op->arena));
}

void kl_emit_running_move_removal(struct kl_operation *op, const struct kl_move_record *move)
{
    emit(op, KL_BALANCER_RUNNING,
         kl_running_move_key(move->topic_id, move->partition_index, op->arena), KL_STR_NULL);
}

void kl_emit_broker_mark(struct kl_operation *op, int32_t broker_id, enum kl_broker_mark mark)
{
    const enum kl_broker_mark current = kl_image_broker_mark(op->image, broker_id);
    const char *name = current == KL_MARK_DRAINED && mark == KL_MARK_DECOMMISSIONING
                           ? KL_DECOMMISSIONING_AFTER_DRAIN
                           : kl_broker_mark_name(mark);
    if (current != mark) {
        emit(op, KL_BALANCER_MARKS, kl_arena_format(op->arena, "%d", broker_id),
             mark == KL_MARK_NONE ? KL_STR_NULL : kl_str_from(name));
    }
}

struct kl_broker_ids kl_marked_brokers(const struct kl_image *image, struct kl_arena *arena)
{
    const struct kl_config_image *marks = kl_image_balancer_state(image, KL_BALANCER_MARKS);
    struct kl_i32_array ids = { 0 };
    if (marks) {
        KL_TREE_EACH(struct kl_config_entry_image, entry, &marks->entries) {
            *kl_i32_push(arena, &ids) = number_of(entry);
        }
    }
    return kl_broker_ids_of(ids);
}
