/* Moves a call from the loop that made it to the control loop, and back. */
#include "cross_loop_call.h"

static void run_on_caller(struct kl_task *task)
{
    struct kl_cross_loop_call *cross_loop = KL_CONTAINER_OF(task, struct kl_cross_loop_call, task);
    cross_loop->on_caller(cross_loop);
}

void kl_cross_loop_call_return(struct kl_cross_loop_call *cross_loop)
{
    cross_loop->task.run = run_on_caller;
    kl_loop_post(cross_loop->caller_loop, &cross_loop->task);
}

static void run_on_control(struct kl_task *task)
{
    struct kl_cross_loop_call *cross_loop = KL_CONTAINER_OF(task, struct kl_cross_loop_call, task);
    if (cross_loop->context->is_stopped) {
        kl_cross_loop_call_return(cross_loop);
    } else {
        cross_loop->on_control(cross_loop);
    }
}

void kl_cross_loop_call_start(struct kl_cross_loop_call *cross_loop)
{
    cross_loop->caller_loop = kl_loop_current();
    KL_ASSERT(cross_loop->caller_loop != NULL);
    cross_loop->task.run = run_on_control;
    kl_loop_post(cross_loop->context->is_stopped ? cross_loop->caller_loop
                                                 : cross_loop->context->options.loop,
                 &cross_loop->task);
}
