#include "controller/alter_partition.h"

#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/protocol/messages/alter_partition.h"
#include "partition/partition.h"

KL_METRIC(failures, "klamm_isr_change_failures_total", KL_COUNTER,
          .help = "Proposed ISR changes that the controller refused or did not answer.");

static void add_member(struct kl_alter_partition_request_partition *wish, int32_t id, int64_t epoch,
                       struct kl_arena *arena)
{
    *kl_i32_push(arena, &wish->new_isr) = id;
    *kl_alter_partition_request_broker_push(arena, &wish->new_isr_with_epochs) =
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
    struct kl_alter_partition_request_partition *wish = kl_alter_partition_request_partition_push(
        arena, &topics->items[topics->count - 1].partitions);
    wish->partition_index = partition->index;
    wish->leader_epoch = partition->role_epoch;
    wish->partition_epoch = partition->isr.partition_epoch;
    wish->leader_recovery_state = KL_LEADER_RECOVERED;

    add_member(wish, request->broker_id, request->broker_epoch, arena);
    KL_EACH(follower, partition->isr.followers) {
        if (follower->in_proposal) {
            add_member(wish, follower->member.id, follower->proposed_epoch, arena);
        }
    }
}

static const void *build(struct kl_replica_manager *replicas,
                         struct kl_partition *const *partitions, size_t count,
                         struct kl_arena *arena)
{
    struct kl_alter_partition_request *request =
        kl_message_new(&kl_alter_partition_schema.request, arena);
    request->broker_id = replicas->node_id;
    request->broker_epoch = kl_cluster_broker_epoch(replicas->options.cluster);
    for (size_t i = 0; i < count; i++) {
        kl_partition_lock(partitions[i]);
        if (partitions[i]->isr.is_proposing) {
            add_proposal(request, partitions[i], arena);
        }
        kl_partition_unlock(partitions[i]);
    }
    return request->topics.count > 0 ? request : NULL;
}

/* answer is NULL if there was none. The partition is locked. */
static void settle_proposal(struct kl_partition *partition,
                            const struct kl_alter_partition_response_partition *answer)
{
    switch (answer ? answer->error_code : KL_WIRE_REQUEST_TIMED_OUT) {
    case KL_WIRE_NONE:
        kl_isr_proposal_accepted(&partition->isr, answer->partition_epoch, answer->isr.items,
                                 answer->isr.count);
        kl_partition_advance(partition, KL_CHANGE_REPLICAS, kl_monotonic_ms());
        kl_appends_review(partition);
        break;
    case KL_WIRE_INELIGIBLE_REPLICA:
    case KL_WIRE_OPERATION_NOT_ATTEMPTED:
        kl_isr_proposal_refused(&partition->isr);
        kl_partition_advance(partition, KL_CHANGE_REPLICAS, kl_monotonic_ms());
        break;
    case KL_WIRE_FENCED_LEADER_EPOCH:
    case KL_WIRE_INVALID_UPDATE_VERSION:
    case KL_WIRE_NEW_LEADER_ELECTED:
    case KL_WIRE_INVALID_REQUEST:
    case KL_WIRE_UNKNOWN_TOPIC_ID:
    case KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION:
        /* The controller has moved on, perhaps by an earlier attempt of ours. The proposal stands
         * until the metadata says what happened. */
        break;
    default:
        kl_courier_add(partition->replicas->proposals, partition);
        break;
    }
}

/* The controller answers in the order of the request, but does not promise to. */
static const struct kl_alter_partition_response_partition *
find_answer(const struct kl_alter_partition_response_topic *topic, size_t position, int32_t index)
{
    for (size_t i = 0; topic && i < topic->partitions.count; i++) {
        const struct kl_alter_partition_response_partition *answer =
            &topic->partitions.items[(position + i) % topic->partitions.count];
        if (answer->partition_index == index) {
            return answer;
        }
    }
    return NULL;
}

static const struct kl_alter_partition_response_topic *
find_topic(const struct kl_alter_partition_response *response, size_t position, struct kl_uuid id)
{
    for (size_t i = 0; response && i < response->topics.count; i++) {
        const struct kl_alter_partition_response_topic *topic =
            &response->topics.items[(position + i) % response->topics.count];
        if (kl_uuid_equal(topic->topic_id, id)) {
            return topic;
        }
    }
    return NULL;
}

static bool digest_partition(struct kl_partition *partition,
                             const struct kl_alter_partition_request_partition *wish,
                             const struct kl_alter_partition_response_partition *answer)
{
    const bool went_well = answer && answer->error_code == KL_WIRE_NONE;
    if (!went_well) {
        kl_metric_add(&failures, 1);
        KL_DEBUG(REPLICA, "%s-%d: the ISR was not changed: %s", partition->topic.data,
                 partition->index, answer ? kl_wire_error_name(answer->error_code) : "no answer");
    }
    kl_partition_lock(partition);
    if (partition->isr.is_proposing && partition->role_epoch == wish->leader_epoch &&
        partition->isr.partition_epoch == wish->partition_epoch) {
        settle_proposal(partition, answer);
    }
    kl_partition_unlock(partition);
    return went_well;
}

static bool digest(struct kl_replica_manager *replicas, const void *sent, const void *received)
{
    const struct kl_alter_partition_request *request = sent;
    const struct kl_alter_partition_response *response = received;
    if (response && response->error_code != KL_WIRE_NONE) {
        KL_LOG_LIMITED(REPLICA, WARN, "the controller refused to change any ISR: %s",
                       kl_wire_error_name(response->error_code));
        response = NULL;
    }
    bool went_well = true;
    for (size_t t = 0; t < request->topics.count; t++) {
        const struct kl_alter_partition_request_topic *topic = &request->topics.items[t];
        const struct kl_alter_partition_response_topic *answers =
            find_topic(response, t, topic->topic_id);
        for (size_t p = 0; p < topic->partitions.count; p++) {
            const struct kl_alter_partition_request_partition *wish = &topic->partitions.items[p];
            struct kl_partition *partition = kl_replica_manager_find_by_id(
                replicas, topic->topic_id, wish->partition_index, NULL);
            if (partition) {
                went_well &= digest_partition(partition, wish,
                                              find_answer(answers, p, wish->partition_index));
            }
        }
    }
    return went_well;
}

const struct kl_request_batch_kind kl_proposal_errand = {
    .schema = &kl_alter_partition_schema,
    .build = build,
    .digest = digest,
};
