/* Carries out a change to a share group's state: calls the share coordinators, and then gives their
 * answers to the group's shard. */
#include "klamm/group/group_coordinator.h"
#include "klamm/group/share_calls.h"
#include "klamm/share/persister.h"

struct run {
    struct kl_coordinator *runtime;
    struct kl_share_end_call call;
    void (*on_done)(void *arg, enum kl_wire_error error);
    void *arg;
};

static void on_ended(struct kl_coordinator_op *op)
{
    const struct run *run = KL_CONTAINER_OF(op, struct run, call.op);
    run->on_done(run->arg, op->error != KL_WIRE_NONE ? op->error : run->call.error);
}

static void on_requests_done(void *arg)
{
    struct run *run = arg;
    kl_coordinator_submit(run->runtime,
                          kl_coordinator_partition(run->runtime, run->call.change->group_id),
                          &run->call.op);
}

void kl_share_change_run(struct kl_group_coordinator *groups, struct kl_persister *persister,
                         const struct kl_share_change *change, struct kl_arena *arena,
                         void (*on_done)(void *arg, enum kl_wire_error error), void *arg)
{
    struct run *run = KL_ARENA_NEW(arena, struct run);
    *run = (struct run){
        .runtime = kl_group_coordinator_runtime(groups),
        .call = {
            .op = { .run = kl_group_share_end_change, .done = on_ended, .may_write = true },
            .change = change,
        },
        .on_done = on_done,
        .arg = arg,
    };
    kl_persister_submit_all(persister, change->requests, KL_SHARE_CHANGE_TIMEOUT_MS, arena,
                            on_requests_done, run);
}

struct detached {
    struct kl_share_change change;
    struct kl_arena arena;
};

/* After a failure, a later heartbeat begins the change again. */
static void free_detached(void *arg, enum kl_wire_error error)
{
    (void)error;
    struct detached *detached = arg;
    kl_arena_fini(&detached->arena);
    free(detached);
}

void kl_share_change_run_detached(struct kl_group_coordinator *groups,
                                  struct kl_persister *persister,
                                  const struct kl_share_change *change)
{
    struct detached *detached = KL_NEW(struct detached);
    struct kl_share_change *copy = &detached->change;
    *copy = *change;
    copy->group_id = kl_arena_str(&detached->arena, change->group_id);
    copy->requests.items =
        KL_ARENA_ARRAY(&detached->arena, struct kl_share_request, change->requests.count);
    for (size_t i = 0; i < change->requests.count; i++) {
        copy->requests.items[i] = change->requests.items[i];
        copy->requests.items[i].key.group_id = copy->group_id;
    }
    kl_share_change_run(groups, persister, copy, &detached->arena, free_detached, detached);
}
