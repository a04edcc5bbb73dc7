/* Moves a call from the loop that made it to the control loop, and back with its result.
 * Threads: as each function says. */
#pragma once

#include "context.h"

/* Embedded in the call. */
struct kl_cross_loop_call {
    struct kl_cluster_context *context;
    void (*on_control)(
        struct kl_cross_loop_call *cross_loop); /* Skipped if the client has stopped. */
    void (*on_caller)(struct kl_cross_loop_call *cross_loop);
    /* Private. */
    struct kl_loop *caller_loop;
    struct kl_task task;
};

/* Schedules on_control on the control loop. Threads: any loop. */
void kl_cross_loop_call_start(struct kl_cross_loop_call *cross_loop);
/* Schedules on_caller on the loop that started the call. Threads: the control loop. */
void kl_cross_loop_call_return(struct kl_cross_loop_call *cross_loop);
