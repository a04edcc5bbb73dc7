/* Implements the functions with which a state machine writes records and answers operations. */
#include "klamm/coordinator/state_machine.h"

#include "klamm/base/assert.h"

bool kl_context_write(struct kl_coordinator_context *context, struct kl_bytes key,
                      struct kl_bytes value)
{
    return kl_context_write_transactional(context, KL_NO_PRODUCER, key, value);
}

bool kl_context_write_transactional(struct kl_coordinator_context *context,
                                    struct kl_producer_id_and_epoch producer, struct kl_bytes key,
                                    struct kl_bytes value)
{
    if (key.size + value.size > context->max_record_bytes) {
        return false;
    }
    const struct kl_coordinator_record record = {
        .key = key,
        .value = value,
        .producer_id = producer.id,
        .offset = context->next_offset++,
    };
    /* Replay before appending, so that a record that cannot be decoded never reaches the log. */
    const enum kl_status status = context->machine->replay(context->state, &record, NULL);
    KL_ASSERT(status == KL_OK);
    context->sink->record(context, producer, key, value);
    return true;
}

void kl_context_write_marker(struct kl_coordinator_context *context, const struct kl_marker *marker,
                             int8_t transaction_version)
{
    if (context->machine->replay_marker) {
        context->machine->replay_marker(context->state, marker->producer_id, marker->is_commit);
    }
    context->next_offset++;
    context->sink->marker(context, marker, transaction_version);
}

void kl_context_answer(struct kl_coordinator_context *context, struct kl_coordinator_op *op)
{
    context->sink->answer(context, op);
}
