/* Handles Vote (KIP-595), which only a Kafka controller sends, by refusing the vote.
 *
 * Such a controller has been started beside Klamm's by mistake, or is the last to be stopped. If a
 * voter does not serve Vote, Kafka skips its pre-vote (KIP-996) and raises its epoch in every
 * round. Brokers that learn such an epoch reject the real leader. A refused pre-vote raises
 * nothing. */
#include "vote.h"

#include "klamm/base/logging.h"
#include "klamm/metadata/loader.h"
#include "table.h"

static enum kl_wire_error check(struct kl_request *request)
{
    const struct kl_vote_request *body = request->body;
    if (!kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION)) {
        return KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    }
    const struct kl_vote_request_topic *topic = body->topics.items;
    const bool is_for_metadata_log =
        body->topics.count == 1 && kl_str_equal(topic->topic_name, KL_METADATA_TOPIC) &&
        topic->partitions.count == 1 && topic->partitions.items[0].partition_index == 0;
    return is_for_metadata_log ? KL_WIRE_NONE : KL_WIRE_INVALID_REQUEST;
}

void kl_api_vote(struct kl_request *request)
{
    const struct kl_vote_request *body = request->body;
    struct kl_vote_response response = kl_vote_response_defaults;
    response.error_code = (int16_t)check(request);
    if (response.error_code == KL_WIRE_NONE) {
        const struct kl_vote_request_partition *candidate = body->topics.items->partitions.items;
        KL_LOG_LIMITED(QUORUM, WARN,
                       "node %d is a Kafka controller, and cannot share a quorum with Klamm's. "
                       "Run one kind of controller on all the voters",
                       candidate->replica_id);

        /* The response repeats the candidate's epoch and names no leader, so that the candidate
         * learns nothing to act on. */
        struct kl_vote_response_topic *topic =
            kl_vote_response_topic_push(request->arena, &response.topics);
        topic->topic_name = KL_METADATA_TOPIC;
        *kl_vote_response_partition_push(request->arena, &topic->partitions) =
            (struct kl_vote_response_partition){ .leader_id = -1,
                                                 .leader_epoch = candidate->replica_epoch };
    }
    kl_request_finish(request, &response);
}
