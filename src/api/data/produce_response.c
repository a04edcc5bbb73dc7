/* Builds and sends the response to a Produce request whose partitions all have their results. */
#include "data/produce_response.h"

#include "data.h"
#include "klamm/replica/append.h"

static void add_leader_hint(struct kl_request *request, struct kl_produce_response *response,
                            const struct kl_produce_response_topic *topic,
                            struct kl_produce_response_partition *reply)
{
    const struct kl_leader_hint hint =
        kl_data_leader_hint(request, topic->name, topic->topic_id, reply->index, reply->error_code);
    KL_DATA_ADD_LEADER_HINT(produce, request->arena, response, reply, hint);
}

/* With acks=0 there is no response to carry an error. As in Kafka, a failed write closes the
 * connection instead, which makes the producer refresh its metadata. */
static void finish_unacknowledged(struct kl_request *request,
                                  const struct kl_produce_response *response)
{
    KL_EACH(topic, response->responses) {
        KL_EACH(reply, topic->partition_responses) {
            if (reply->error_code != KL_WIRE_NONE) {
                kl_request_close_connection(request, "a write with acks=0 to %.*s-%d failed: %s",
                                            KL_STR_ARG(topic->name), reply->index,
                                            kl_wire_error_name(reply->error_code));
                return;
            }
        }
    }
    kl_request_finish_without_response(request);
}

void kl_produce_respond(struct kl_request *request, struct kl_produce_response *response)
{
    const struct kl_produce_request *body = request->body;
    if (body->acks == KL_ACKS_NONE) {
        finish_unacknowledged(request, response);
        return;
    }
    KL_EACH(topic, response->responses) {
        KL_EACH(reply, topic->partition_responses) {
            if (request->version < 4) {
                reply->error_code = kl_data_legacy_error(reply->error_code);
            } else if (reply->error_code == KL_WIRE_NOT_LEADER_OR_FOLLOWER) {
                add_leader_hint(request, response, topic, reply);
            }
        }
    }
    kl_request_finish(request, response);
}
