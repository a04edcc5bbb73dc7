/* Waits for a sync of the metadata log, and then submits a step's work to an executor. */
#include "libraft/disk_step.h"

#include "backend.h"

static void work(struct kl_job *job)
{
    struct kl_disk_step *step = KL_CONTAINER_OF(job, struct kl_disk_step, job);
    step->status = step->work ? step->work(step, &step->error) : KL_OK;
}

static void on_work_done(struct kl_job *job)
{
    struct kl_disk_step *step = KL_CONTAINER_OF(job, struct kl_disk_step, job);
    struct kl_quorum *quorum = step->context->quorum;
    if (step->status != KL_OK) {
        kl_quorum_fail(quorum, step->error.message);
    } else if (!kl_quorum_is_stopping(quorum)) {
        step->on_done(step);
    }
    kl_quorum_end_work(quorum);
}

static void on_synced(struct kl_capture_request *barrier, struct kl_capture *capture)
{
    struct kl_disk_step *step = KL_CONTAINER_OF(barrier, struct kl_disk_step, barrier);
    const struct kl_quorum_context *context = step->context;
    if (capture->image) {
        step->job = (struct kl_job){ .work = work, .done = on_work_done };
        kl_quorum_begin_work(context->quorum);
        kl_executors_submit(context->executors, KL_WORK_METADATA, &step->job, context->loop);
    }
    kl_capture_fini(capture);
}

void kl_disk_step_run(struct kl_disk_step *step, const struct kl_quorum_context *context)
{
    if (!kl_metadata_log_is_stopped(context->metadata_log)) {
        step->context = context;
        step->barrier = (struct kl_capture_request){ .syncs_log = true, .on_captured = on_synced };
        kl_metadata_log_capture(context->metadata_log, &step->barrier);
    }
}
