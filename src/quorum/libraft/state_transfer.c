#include "libraft/state_transfer.h"

#include "klamm/metadata/snapshot.h"
#include "klamm/protocol/messages/quorum_greeting.h"

static void encode(struct kl_job *job)
{
    struct kl_state_order *order = KL_CONTAINER_OF(job, struct kl_state_order, job);
    if (!order->capture.image) {
        return;
    }
    struct kl_buf snapshot = { 0 };
    kl_metadata_write_snapshot(&snapshot, &order->capture);
    const struct kl_quorum_state state = {
        .end_offset = order->capture.image_end.offset,
        .epoch = order->capture.image_end.epoch,
        .snapshot = kl_buf_bytes(&snapshot),
        .tail = kl_buf_bytes(&order->capture.tail),
    };
    kl_encode_buf(&order->state, &kl_quorum_state_schema, 0, &state);
    kl_buf_fini(&snapshot);
    kl_capture_fini(&order->capture);
}

static void on_encoded(struct kl_job *job)
{
    struct kl_state_order *order = KL_CONTAINER_OF(job, struct kl_state_order, job);
    struct kl_quorum *quorum = order->quorum;
    struct kl_buf state = order->state;
    order->on_exported(order, &state);
    kl_quorum_end_work(quorum);
}

static void on_captured(struct kl_capture_order *capture_order, struct kl_capture *capture)
{
    struct kl_state_order *order =
        KL_CONTAINER_OF(capture_order, struct kl_state_order, capture_order);
    const struct kl_quorum_options *options = &order->quorum->options;
    order->capture = *capture;
    order->job = (struct kl_job){ .work = encode, .done = on_encoded };
    kl_workers_submit(options->workers, &order->job, options->loop);
}

void kl_state_export(struct kl_quorum *quorum, struct kl_state_order *order)
{
    order->quorum = quorum;
    order->state = (struct kl_buf){ 0 };
    order->capture_order = (struct kl_capture_order){ .on_captured = on_captured };
    kl_quorum_begin_work(quorum);
    if (quorum->ledger.is_stopped) {
        on_captured(&order->capture_order, &(struct kl_capture){ 0 });
    } else {
        kl_ledger_capture(&quorum->ledger, &order->capture_order);
    }
}

bool kl_state_import(struct kl_ledger *ledger, struct kl_bytes state, bool is_forced)
{
    struct kl_decoder decoder = { .rest = state };
    struct kl_quorum_state decoded;
    if (!kl_decode(&decoder, &kl_quorum_state_schema, 0, &decoded) || decoded.end_offset < 0 ||
        decoded.epoch < 0) {
        return false;
    }
    const struct kl_position id = { decoded.end_offset, decoded.epoch };
    const bool are_both_empty = id.offset == 0 && ledger->accepted.offset == 0;
    if (!are_both_empty && (is_forced || kl_position_precedes(ledger->accepted, id))) {
        kl_ledger_install(ledger, id, decoded.snapshot);
    }
    kl_ledger_append(ledger, decoded.tail);
    return true;
}
