/* Runs many persister calls through a bounded number of slots. */
#include "klamm/share/persister.h"

#define MAX_SLOTS 256

struct run {
    struct kl_persister *persister;
    struct kl_share_requests requests;
    size_t next_index;
    size_t busy_slots;
    int64_t deadline_ms;
    void (*on_done)(void *arg);
    void *arg;
};

/* Holds one call in flight. When that completes, the slot is reused for the next request. */
struct slot {
    struct kl_persister_call call;
    struct run *run;
    struct kl_share_request *request;
};

static void start_next(struct slot *slot)
{
    struct run *run = slot->run;
    slot->request = &run->requests.items[run->next_index++];
    slot->call.request = *slot->request;
    slot->call.timeout_ms = KL_MAX(run->deadline_ms - kl_loop_now_ms(kl_loop_current()), 1);
    kl_persister_submit(run->persister, &slot->call);
}

static void on_call_done(struct kl_persister_call *call)
{
    struct slot *slot = KL_CONTAINER_OF(call, struct slot, call);
    struct run *run = slot->run;
    *slot->request = call->request;
    /* Past the deadline, each further call could still wait for a request's whole timeout. */
    const bool is_too_late = kl_loop_now_ms(kl_loop_current()) >= run->deadline_ms;
    while (is_too_late && run->next_index < run->requests.count) {
        run->requests.items[run->next_index++].error = KL_WIRE_COORDINATOR_NOT_AVAILABLE;
    }
    if (run->next_index < run->requests.count) {
        start_next(slot);
    } else if (--run->busy_slots == 0) {
        run->on_done(run->arg);
    }
}

void kl_persister_submit_all(struct kl_persister *persister, struct kl_share_requests requests,
                             int64_t timeout_ms, struct kl_arena *arena, void (*on_done)(void *arg),
                             void *arg)
{
    if (requests.count == 0) {
        kl_loop_call(kl_loop_current(), on_done, arg);
        return;
    }
    struct run *run = KL_ARENA_NEW(arena, struct run);
    *run = (struct run){
        .persister = persister,
        .requests = requests,
        .busy_slots = KL_MIN(requests.count, MAX_SLOTS),
        .deadline_ms = kl_loop_now_ms(kl_loop_current()) + timeout_ms,
        .on_done = on_done,
        .arg = arg,
    };
    struct slot *slots = KL_ARENA_ARRAY(arena, struct slot, run->busy_slots);
    for (size_t i = 0; i < run->busy_slots; i++) {
        slots[i].run = run;
        slots[i].call.arena = kl_arena_new_child(arena);
        slots[i].call.done = on_call_done;
        start_next(&slots[i]);
    }
}
