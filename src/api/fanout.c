/* Runs one request's coordinator operations concurrently, through a bounded number of slots. */
#include "fanout.h"

#include <stdatomic.h>

#include "klamm/base/map.h"
#include "request_memory.h"

/* The most operations in flight for one request. It covers the 50 partitions that the offsets topic
 * has by default. */
#define MAX_SLOTS 64

struct fanout {
    struct kl_request *request;
    struct kl_coordinator *coordinator;
    const struct kl_fanout_callbacks *callbacks;
    void *response;
    size_t item_count;
    size_t next_item;
    size_t busy_slots;
    /* The memory budget ran out and some results were freed, so no response can be sent. */
    atomic_bool is_over_budget;
};

/* Holds one operation in flight. When that completes, the slot is reused for the next item. */
struct slot {
    struct fanout *fanout;
    struct kl_arena arena;
    size_t charged_bytes;
    size_t item;
    void (*run)(struct kl_coordinator_op *op, struct kl_coordinator_context *context);
    max_align_t call[];
};

static void on_done(struct kl_coordinator_op *op);

/* Runs a read operation on the shard's loop, and charges its results to the memory budget
 * immediately. Charging later, on the request's loop, would let many requests each copy the whole
 * shard before the first was charged. */
static void run_and_charge(struct kl_coordinator_op *op, struct kl_coordinator_context *context)
{
    struct slot *slot = KL_CONTAINER_OF(op->arena, struct slot, arena);
    struct fanout *fanout = slot->fanout;
    if (fanout->is_over_budget) {
        kl_context_answer(context, op);
        return;
    }
    slot->run(op, context);
    if (!kl_request_reserve_results(fanout->request, &slot->arena, &slot->charged_bytes)) {
        fanout->is_over_budget = true;
    }
}

/* Submits the next item's operation in slot. Returns false if no item is left or the request is
 * over budget. */
static bool start_next(struct slot *slot)
{
    struct fanout *fanout = slot->fanout;
    struct kl_request *request = fanout->request;
    while (fanout->next_item < fanout->item_count && !fanout->is_over_budget) {
        slot->item = fanout->next_item++;
        memset(slot->call, 0, fanout->callbacks->call_size);
        const int32_t partition =
            fanout->callbacks->prepare(request, fanout->response, slot->item, slot->call);
        if (partition != KL_FANOUT_SKIP) {
            struct kl_coordinator_op *op = (void *)slot->call;
            slot->run = op->run;
            op->run = op->may_write ? op->run : run_and_charge;
            op->done = on_done;
            op->arena = &slot->arena;
            kl_coordinator_submit(fanout->coordinator, partition, op);
            return true;
        }
    }
    return false;
}

static void on_done(struct kl_coordinator_op *op)
{
    struct slot *slot = KL_CONTAINER_OF(op->arena, struct slot, arena);
    struct fanout *fanout = slot->fanout;
    if (!fanout->is_over_budget) {
        fanout->callbacks->collect(fanout->request, fanout->response, slot->item, slot->call);
    }
    if (start_next(slot) || --fanout->busy_slots > 0) {
        return;
    }
    if (fanout->is_over_budget) {
        kl_request_close_over_budget(fanout->request);
    } else {
        fanout->callbacks->finish(fanout->request, fanout->response);
    }
}

static void release_arena(void *arena)
{
    kl_arena_fini(arena);
}

void kl_fanout_run(struct kl_request *request, struct kl_coordinator *coordinator,
                   const struct kl_fanout_callbacks *callbacks, size_t item_count, void *response)
{
    struct fanout *fanout = KL_ARENA_NEW(request->arena, struct fanout);
    *fanout = (struct fanout){
        .request = request,
        .coordinator = coordinator,
        .callbacks = callbacks,
        .response = response,
        .item_count = item_count,
    };
    while (fanout->busy_slots < MAX_SLOTS && fanout->next_item < item_count) {
        struct slot *slot =
            kl_arena_calloc(request->arena, 1, sizeof(*slot) + callbacks->call_size);
        slot->fanout = fanout;
        kl_arena_on_fini(request->arena, release_arena, &slot->arena);
        fanout->busy_slots += start_next(slot);
    }
    if (fanout->busy_slots == 0) {
        callbacks->finish(request, response);
    }
}

struct kl_str_array kl_api_distinct_ids(const struct kl_request *request, struct kl_str_array ids)
{
    struct kl_str_array distinct = { 0 };
    struct kl_map seen = { 0 };
    KL_EACH(id, ids) {
        if (!kl_map_put(&seen, kl_str_bytes(*id), id)) {
            *kl_str_push(request->arena, &distinct) = *id;
        }
    }
    kl_map_fini(&seen);
    return distinct;
}
