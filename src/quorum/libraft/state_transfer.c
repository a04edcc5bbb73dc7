/* Encodes the metadata state as a QuorumState message on a worker, and decodes such messages. */
#include "libraft/state_transfer.h"

#include "klamm/metadata/snapshot.h"
#include "klamm/protocol/messages/quorum_greeting.h"

static bool decode(struct kl_bytes state, struct kl_quorum_state *decoded)
{
    struct kl_decoder decoder = { .rest = state };
    return kl_decode(&decoder, &kl_quorum_state_schema, 0, decoded) && decoded->end_offset >= 0 &&
           decoded->epoch >= 0;
}

void kl_state_encode_position(struct kl_buf *out, struct kl_position end)
{
    struct kl_quorum_state state = kl_quorum_state_defaults;
    state.end_offset = end.offset;
    state.epoch = end.epoch;
    kl_encode_buf(out, &kl_quorum_state_schema, 0, &state);
}

bool kl_state_is_position(struct kl_bytes state, int64_t *end_offset)
{
    struct kl_quorum_state decoded;
    const bool is_position = decode(state, &decoded) && decoded.snapshot.size == 0;
    if (is_position) {
        *end_offset = decoded.end_offset;
    }
    return is_position;
}

bool kl_state_reduce_to_position(struct kl_bytes state, struct kl_buf *out)
{
    struct kl_quorum_state decoded;
    if (!decode(state, &decoded) || decoded.tail.size > 0) {
        return false;
    }
    kl_state_encode_position(out, (struct kl_position){ decoded.end_offset, decoded.epoch });
    return true;
}

static void encode(struct kl_job *job)
{
    struct kl_state_export_request *request =
        KL_CONTAINER_OF(job, struct kl_state_export_request, job);
    if (!request->capture.image) {
        return;
    }
    struct kl_buf snapshot = { 0 };
    kl_metadata_write_snapshot(&snapshot, &request->capture);
    const struct kl_quorum_state state = {
        .end_offset = request->capture.image_end.offset,
        .epoch = request->capture.image_end.epoch,
        .snapshot = kl_buf_bytes(&snapshot),
        .tail = kl_buf_bytes(&request->capture.tail),
    };
    kl_encode_buf(&request->state, &kl_quorum_state_schema, 0, &state);
    kl_buf_fini(&snapshot);
    kl_capture_fini(&request->capture);
}

static void on_encoded(struct kl_job *job)
{
    struct kl_state_export_request *request =
        KL_CONTAINER_OF(job, struct kl_state_export_request, job);
    const struct kl_quorum_context *context = request->context;
    struct kl_buf state = request->state;
    request->on_exported(request, &state);
    kl_quorum_end_work(context->quorum);
}

static void on_captured(struct kl_capture_request *capture_request, struct kl_capture *capture)
{
    struct kl_state_export_request *request =
        KL_CONTAINER_OF(capture_request, struct kl_state_export_request, capture_request);
    const struct kl_quorum_context *context = request->context;
    request->capture = *capture;
    request->job = (struct kl_job){ .work = encode, .done = on_encoded };
    kl_executors_submit(context->executors, KL_WORK_METADATA, &request->job, context->loop);
}

void kl_state_export(const struct kl_quorum_context *context,
                     struct kl_state_export_request *request)
{
    request->context = context;
    request->state = (struct kl_buf){ 0 };
    request->capture_request = (struct kl_capture_request){ .on_captured = on_captured };
    kl_quorum_begin_work(context->quorum);
    if (kl_metadata_log_is_stopped(context->metadata_log)) {
        on_captured(&request->capture_request, &(struct kl_capture){ 0 });
    } else {
        kl_metadata_log_capture(context->metadata_log, &request->capture_request);
    }
}

bool kl_state_import(struct kl_metadata_log *metadata_log, struct kl_bytes state, bool is_forced)
{
    struct kl_quorum_state decoded;
    if (!decode(state, &decoded) || decoded.snapshot.size == 0) {
        return false;
    }
    const struct kl_position id = { decoded.end_offset, decoded.epoch };
    const bool are_both_empty =
        id.offset == 0 && kl_metadata_log_queued_end(metadata_log).offset == 0;
    if (!are_both_empty &&
        (is_forced || kl_position_precedes(kl_metadata_log_queued_end(metadata_log), id))) {
        kl_metadata_log_install(metadata_log, id, decoded.snapshot);
    }
    kl_metadata_log_append(metadata_log, decoded.tail);
    return true;
}
