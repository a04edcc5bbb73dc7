/* A watchdog lets event loops run inline jobs (see kl_executor_run_inline). When such a job blocks,
 * the watchdog starts a new thread for the loop, and the blocked thread joins the job's executor.
 * The loop is unattended for at most two KL_WATCHDOG_TICK_MS.
 * Threads: any. */
#pragma once

#include "klamm/base/loop.h"

#define KL_WATCHDOG_TICK_MS 25

struct kl_watchdog;

struct kl_watchdog *kl_watchdog_new(void);

/* Call it before kl_loop_start. Such a loop must not use kl_loop_run or kl_loop_step. */
void kl_watchdog_add(struct kl_watchdog *watchdog, struct kl_loop *loop);

/* Call it after the loops are joined and their jobs have ended, and before the loops are freed. */
void kl_watchdog_free(struct kl_watchdog *watchdog);
