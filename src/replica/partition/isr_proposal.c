/* Writes a leader's proposed ISR into an AlterPartition request, and applies the response. */
#include "partition/isr_proposal.h"

#include "klamm/base/clock.h"
#include "klamm/metadata/image.h"
#include "partition/internal.h"

static void add_member(struct kl_alter_partition_request_partition *sent_isr, int32_t id,
                       int64_t epoch, struct kl_arena *arena)
{
    *kl_i32_push(arena, &sent_isr->new_isr) = id;
    *kl_alter_partition_request_broker_push(arena, &sent_isr->new_isr_with_epochs) =
        (struct kl_alter_partition_request_broker){ .broker_id = id, .broker_epoch = epoch };
}

static void add_proposal(struct kl_alter_partition_request *request,
                         const struct kl_partition *partition, struct kl_arena *arena)
{
    struct kl_alter_partition_request_topic_array *topics = &request->topics;
    if (topics->count == 0 ||
        !kl_uuid_equal(topics->items[topics->count - 1].topic_id, partition->topic_id)) {
        kl_alter_partition_request_topic_push(arena, topics)->topic_id = partition->topic_id;
    }
    struct kl_alter_partition_request_partition *sent_isr =
        kl_alter_partition_request_partition_push(arena,
                                                  &topics->items[topics->count - 1].partitions);
    sent_isr->partition_index = partition->index;
    sent_isr->leader_epoch = partition->guarded->role_epoch;
    sent_isr->partition_epoch = partition->guarded->isr.partition_epoch;
    sent_isr->leader_recovery_state = KL_LEADER_RECOVERED;

    add_member(sent_isr, request->broker_id, request->broker_epoch, arena);
    KL_EACH(follower, partition->guarded->isr.followers) {
        if (follower->in_proposal) {
            add_member(sent_isr, follower->member.id, follower->proposed_epoch, arena);
        }
    }
}

void kl_partition_add_isr_proposal(struct kl_partition *partition,
                                   struct kl_alter_partition_request *request,
                                   struct kl_arena *arena)
{
    kl_partition_lock(partition);
    if (partition->guarded->isr.is_proposing) {
        add_proposal(request, partition, arena);
    }
    kl_partition_unlock(partition);
}

/* answer is NULL if there was none. The partition is locked. */
static void apply_response(struct kl_partition *partition,
                           const struct kl_alter_partition_response_partition *answer)
{
    switch (answer ? answer->error_code : KL_WIRE_REQUEST_TIMED_OUT) {
    case KL_WIRE_NONE:
        kl_isr_proposal_accepted(&partition->guarded->isr, answer->partition_epoch,
                                 answer->isr.items, answer->isr.count);
        kl_partition_advance_high_watermark(partition, KL_CHANGE_REPLICAS, kl_monotonic_ms());
        kl_appends_recheck(partition);
        break;
    case KL_WIRE_INELIGIBLE_REPLICA:
    case KL_WIRE_OPERATION_NOT_ATTEMPTED:
        kl_isr_proposal_refused(&partition->guarded->isr);
        kl_partition_advance_high_watermark(partition, KL_CHANGE_REPLICAS, kl_monotonic_ms());
        break;
    case KL_WIRE_FENCED_LEADER_EPOCH:
    case KL_WIRE_INVALID_UPDATE_VERSION:
    case KL_WIRE_NEW_LEADER_ELECTED:
    case KL_WIRE_INVALID_REQUEST:
    case KL_WIRE_UNKNOWN_TOPIC_ID:
    case KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION:
        /* The controller has a newer partition state, possibly from an earlier attempt at this
         * proposal. Keep the proposal pending until the metadata shows the outcome. */
        break;
    default:
        partition->context->on_isr_proposed(partition);
        break;
    }
}

void kl_partition_complete_isr_proposal(struct kl_partition *partition,
                                        const struct kl_alter_partition_request_partition *sent_isr,
                                        const struct kl_alter_partition_response_partition *answer)
{
    kl_partition_lock(partition);
    if (partition->guarded->isr.is_proposing &&
        partition->guarded->role_epoch == sent_isr->leader_epoch &&
        partition->guarded->isr.partition_epoch == sent_isr->partition_epoch) {
        apply_response(partition, answer);
    }
    kl_partition_unlock(partition);
}
