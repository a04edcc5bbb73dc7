/* A binary min-heap of deadlines. Each entry stores its position, so any entry can be updated or
 * removed. */
#include "klamm/base/deadline_heap.h"

#include "klamm/base/assert.h"

static struct kl_deadline *entry_at(const struct kl_deadline_heap *heap, size_t position)
{
    return heap->entries.items[position - 1];
}

static void place(struct kl_deadline_heap *heap, struct kl_deadline *deadline, size_t position)
{
    heap->entries.items[position - 1] = deadline;
    deadline->position = position;
}

/* Treats position as vacant, sifts it up or down until the heap order holds for deadline, and
 * stores deadline there. */
static void sift(struct kl_deadline_heap *heap, struct kl_deadline *deadline, size_t position)
{
    while (position > 1 && deadline->at_ms < entry_at(heap, position / 2)->at_ms) {
        place(heap, entry_at(heap, position / 2), position);
        position /= 2;
    }
    for (size_t child = position * 2; child <= heap->entries.count; child = position * 2) {
        if (child < heap->entries.count &&
            entry_at(heap, child + 1)->at_ms < entry_at(heap, child)->at_ms) {
            child++;
        }
        if (deadline->at_ms <= entry_at(heap, child)->at_ms) {
            break;
        }
        place(heap, entry_at(heap, child), position);
        position = child;
    }
    place(heap, deadline, position);
}

void kl_deadline_heap_fini(struct kl_deadline_heap *heap)
{
    KL_ASSERT(heap->entries.count == 0);
    KL_VEC_FINI(&heap->entries);
}

void kl_deadline_heap_set(struct kl_deadline_heap *heap, struct kl_deadline *deadline,
                          int64_t at_ms)
{
    if (!kl_deadline_is_set(deadline)) {
        KL_VEC_PUSH(&heap->entries, deadline);
        deadline->position = heap->entries.count;
    }
    deadline->at_ms = at_ms;
    sift(heap, deadline, deadline->position);
}

void kl_deadline_heap_remove(struct kl_deadline_heap *heap, struct kl_deadline *deadline)
{
    if (!kl_deadline_is_set(deadline)) {
        return;
    }
    struct kl_deadline *last = heap->entries.items[--heap->entries.count];
    if (last != deadline) {
        sift(heap, last, deadline->position);
    }
    deadline->position = 0;
}

struct kl_deadline *kl_deadline_heap_take_due(struct kl_deadline_heap *heap, int64_t now_ms)
{
    if (heap->entries.count == 0 || entry_at(heap, 1)->at_ms > now_ms) {
        return NULL;
    }
    struct kl_deadline *deadline = entry_at(heap, 1);
    kl_deadline_heap_remove(heap, deadline);
    return deadline;
}
