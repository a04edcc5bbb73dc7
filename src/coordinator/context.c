#include "klamm/coordinator/state_machine.h"

#include "klamm/base/assert.h"

bool kl_turn_write(struct kl_turn *turn, struct kl_bytes key, struct kl_bytes value)
{
    return kl_turn_write_as(turn, KL_NO_PRODUCER, key, value);
}

bool kl_turn_write_as(struct kl_turn *turn, struct kl_producer producer, struct kl_bytes key,
                      struct kl_bytes value)
{
    if (key.size + value.size > turn->max_record_bytes) {
        return false;
    }
    const struct kl_machine_record record = {
        .key = key,
        .value = value,
        .producer_id = producer.id,
    };
    /* Replay comes first: a record that we cannot read back must never reach the log. */
    const enum kl_status status = turn->machine->replay(turn->state, &record, NULL);
    KL_ASSERT(status == KL_OK);
    turn->sink->record(turn, producer, key, value);
    return true;
}

void kl_turn_write_marker(struct kl_turn *turn, const struct kl_marker *marker,
                          int8_t transaction_version)
{
    if (turn->machine->replay_marker) {
        turn->machine->replay_marker(turn->state, marker->producer_id, marker->is_commit);
    }
    turn->sink->marker(turn, marker, transaction_version);
}

void kl_turn_answer(struct kl_turn *turn, struct kl_op *op)
{
    turn->sink->answer(turn, op);
}
