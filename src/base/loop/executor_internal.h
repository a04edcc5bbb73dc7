/* What the watchdog needs of an executor, to hand it a job that has blocked an event loop. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/executor.h"
#include "klamm/base/list.h"

/* A job that is running. It is on the stack of the thread that runs it. */
struct kl_running_job {
    struct kl_list link;
    struct kl_executor *executor;
    int64_t submitted_ms;
    _Atomic int64_t progress_ms; /* See kl_executor_note_progress. */
};

/* Whether an inline job of this executor is blocked, or has lately been slow. */
bool kl_executor_is_slow(const struct kl_executor *executor, int64_t now_ms);

/* Counts an inline job, and the thread that is blocked in it, as the executor's own. */
void kl_executor_adopt(struct kl_running_job *running);

/* Called by an adopted thread when its job's work has returned. Completes the job, and serves the
 * executor until the thread should exit. */
void kl_executor_serve_adopted(struct kl_running_job *running, struct kl_job *job);
