/* Handles ShareAcknowledge, as a ShareFetch that asks for no records. */
#include "klamm/protocol/messages/share_acknowledge.h"

#include "data/data.h"
#include "share_fetch/handlers.h"

static struct kl_share_fetch_request_partition
fetch_partition_of(const struct kl_share_acknowledge_request_partition *from,
                   struct kl_arena *arena)
{
    struct kl_share_fetch_request_partition to = {
        .partition_index = from->partition_index,
        .acknowledgement_batches =
            kl_share_fetch_request_batch_array(arena, from->acknowledgement_batches.count),
    };
    for (size_t i = 0; i < from->acknowledgement_batches.count; i++) {
        const struct kl_share_acknowledge_request_batch *batch =
            &from->acknowledgement_batches.items[i];
        to.acknowledgement_batches.items[i] = (struct kl_share_fetch_request_batch){
            .first_offset = batch->first_offset,
            .last_offset = batch->last_offset,
            .acknowledge_types = batch->acknowledge_types,
        };
    }
    return to;
}

static struct kl_share_fetch_request *
fetch_request_of(const struct kl_share_acknowledge_request *from, struct kl_arena *arena)
{
    struct kl_share_fetch_request *to = KL_ARENA_NEW(arena, struct kl_share_fetch_request);
    to->group_id = from->group_id;
    to->member_id = from->member_id;
    to->share_session_epoch = from->share_session_epoch;
    to->is_renew_ack = from->is_renew_ack;
    KL_EACH(topic, from->topics) {
        if (topic->partitions.count == 0) {
            continue;
        }
        struct kl_share_fetch_request_topic *copy =
            kl_share_fetch_request_topic_push(arena, &to->topics);
        copy->topic_id = topic->topic_id;
        copy->partitions = kl_share_fetch_request_partition_array(arena, topic->partitions.count);
        for (size_t i = 0; i < topic->partitions.count; i++) {
            copy->partitions.items[i] = fetch_partition_of(&topic->partitions.items[i], arena);
        }
    }
    return to;
}

static void respond(struct kl_request *request, struct kl_share_fetch_response *from)
{
    struct kl_arena *arena = request->arena;
    struct kl_share_acknowledge_response to = kl_share_acknowledge_response_defaults;
    to.error_code = from->error_code;
    to.error_message = from->error_message;
    to.acquisition_lock_timeout_ms = from->acquisition_lock_timeout_ms;
    KL_EACH(topic, from->responses) {
        struct kl_share_acknowledge_response_topic *copy =
            kl_share_acknowledge_response_topic_push(arena, &to.responses);
        copy->topic_id = topic->topic_id;
        KL_EACH(result, topic->partitions) {
            *kl_share_acknowledge_response_partition_push(arena, &copy->partitions) =
                (struct kl_share_acknowledge_response_partition){
                    .partition_index = result->partition_index,
                    .error_code = result->acknowledge_error_code,
                    .error_message = result->acknowledge_error_message,
                    .current_leader.leader_id = result->current_leader.leader_id,
                    .current_leader.leader_epoch = result->current_leader.leader_epoch,
                };
        }
    }
    KL_EACH(node, from->node_endpoints) {
        *kl_share_acknowledge_response_node_endpoint_push(arena, &to.node_endpoints) =
            (struct kl_share_acknowledge_response_node_endpoint){
                .node_id = node->node_id, .host = node->host, .port = node->port, .rack = node->rack
            };
    }
    kl_request_finish(request, &to);
}

void kl_api_share_acknowledge(struct kl_request *request)
{
    const struct kl_share_acknowledge_request *body = request->body;
    if (!kl_data_close_if_too_many_partitions(request,
                                              KL_DATA_PARTITION_COUNT(body->topics, partitions))) {
        kl_api_serve_share_request(request, fetch_request_of(body, request->arena), true, respond);
    }
}
