/* Runs a blocking step after everything queued in the metadata log so far is on disk.
 * Threads: the control loop; work runs on an executor. */
#pragma once

#include "context.h"

/* The caller embeds this in a struct of its own, and sets work and on_done. */
struct kl_disk_step {
    /* May be NULL. A failure stops the node. */
    enum kl_status (*work)(struct kl_disk_step *step, struct kl_error *error);

    /* Not called after a failure, or once the quorum is stopping. */
    void (*on_done)(struct kl_disk_step *step);

    /* Private. */
    const struct kl_quorum_context *context;
    struct kl_capture_request barrier;
    struct kl_job job;
    enum kl_status status;
    struct kl_error error;
};

void kl_disk_step_run(struct kl_disk_step *step, const struct kl_quorum_context *context);
