/* Merges lists of state batches. */
#include "coordinator/batches.h"

#include "klamm/base/vec.h"

bool kl_state_batch_is_valid(const struct kl_state_batch *batch)
{
    return batch->first_offset >= 0 && batch->first_offset <= batch->last_offset &&
           batch->last_offset < INT64_MAX;
}

static bool outranks(const struct kl_state_batch *a, const struct kl_state_batch *b)
{
    return a->delivery_count != b->delivery_count ? a->delivery_count > b->delivery_count
                                                  : a->delivery_state > b->delivery_state;
}

/* Appends batch, which lies after the last one in out, or extends that one. */
static void append(struct kl_state_batches *out, struct kl_state_batch batch)
{
    if (out->count > 0) {
        struct kl_state_batch *last = &out->items[out->count - 1];
        if (last->last_offset + 1 == batch.first_offset &&
            last->delivery_state == batch.delivery_state &&
            last->delivery_count == batch.delivery_count) {
            last->last_offset = batch.last_offset;
            return;
        }
    }
    out->items[out->count++] = batch;
}

/* Removes the batches that end below offset from the front of the list. Returns the part of the
 * first remaining batch that is at or above offset, or a batch that starts at INT64_MAX. */
static struct kl_state_batch front_from(struct kl_state_batches *list, int64_t offset)
{
    while (list->count > 0 && list->items->last_offset < offset) {
        list->items++;
        list->count--;
    }
    if (list->count == 0) {
        return (struct kl_state_batch){ .first_offset = INT64_MAX };
    }
    struct kl_state_batch front = *list->items;
    front.first_offset = KL_MAX(front.first_offset, offset);
    return front;
}

struct kl_state_batches kl_state_batches_merge(struct kl_state_batches a, struct kl_state_batches b,
                                               int64_t start_offset, struct kl_arena *arena)
{
    /* Each piece of the result ends where some batch starts or ends. */
    struct kl_state_batches out = {
        .items = kl_arena_alloc(arena, 2 * (a.count + b.count) * sizeof(*out.items)),
    };
    for (int64_t offset = start_offset;;) {
        const struct kl_state_batch left = front_from(&a, offset);
        const struct kl_state_batch right = front_from(&b, offset);
        if (a.count == 0 && b.count == 0) {
            return out;
        }
        struct kl_state_batch piece = left.first_offset < right.first_offset ? left : right;
        if (left.first_offset == right.first_offset) {
            piece = outranks(&left, &right) ? left : right;
            piece.last_offset = KL_MIN(left.last_offset, right.last_offset);
        } else {
            const int64_t later_offset = KL_MAX(left.first_offset, right.first_offset);
            piece.last_offset = KL_MIN(piece.last_offset, later_offset - 1);
        }
        append(&out, piece);
        offset = piece.last_offset + 1;
    }
}

/* Splits the list into runs that are in order already, which is usually one run, and merges the
 * runs in pairs until one is left. */
struct kl_state_batches kl_state_batches_normalize(struct kl_state_batches batches,
                                                   int64_t start_offset, struct kl_arena *arena)
{
    struct kl_state_batches *runs =
        KL_ARENA_ARRAY(arena, struct kl_state_batches, batches.count + 2);
    size_t count = 0;
    const struct kl_state_batch *previous = NULL;
    KL_EACH(batch, batches) {
        if (!kl_state_batch_is_valid(batch)) {
            previous = NULL;
            continue;
        }
        if (!previous || previous->last_offset >= batch->first_offset) {
            runs[count++].items = batch;
        }
        runs[count - 1].count++;
        previous = batch;
    }
    do {
        runs[count] = (struct kl_state_batches){ 0 };
        for (size_t i = 0; i < count; i += 2) {
            runs[i / 2] = kl_state_batches_merge(runs[i], runs[i + 1], start_offset, arena);
        }
        count = (count + 1) / 2;
    } while (count > 1);
    return runs[0];
}
