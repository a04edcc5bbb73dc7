/* Handles OffsetDelete (KIP-496). */
#include "klamm/protocol/messages/offset_delete.h"

#include "offset_changes.h"

struct deletion {
    struct kl_offset_delete_call call;
    struct kl_request *request;
    struct kl_offset_delete_response response;
};

static void refuse(struct kl_request *request, enum kl_wire_error error)
{
    struct kl_offset_delete_response response = { .error_code = (int16_t)error };
    kl_request_finish(request, &response);
}

static void on_deleted(struct kl_coordinator_op *op)
{
    struct deletion *deletion = KL_CONTAINER_OF(op, struct deletion, call.op);
    const enum kl_wire_error error = op->error != KL_WIRE_NONE ? op->error : deletion->call.error;
    if (error == KL_WIRE_NONE) {
        kl_request_finish(deletion->request, &deletion->response);
    } else {
        refuse(deletion->request, error);
    }
}

static void add_topic(struct deletion *deletion, const struct kl_offset_delete_request_topic *topic,
                      struct kl_offset_delete_response_topic *result)
{
    const struct kl_request *request = deletion->request;
    const struct kl_offset_topic found =
        kl_offset_changes_check_topic(request, KL_WIRE_NONE, topic->name, NULL);
    result->name = topic->name;
    result->partitions =
        kl_offset_delete_response_partition_array(request->arena, topic->partitions.count);
    for (size_t i = 0; i < topic->partitions.count; i++) {
        const int32_t index = topic->partitions.items[i].partition_index;
        result->partitions.items[i].partition_index = index;
        kl_offset_changes_add(request, &deletion->call.changes, found,
                              (struct kl_offset_change){
                                  .partition = index,
                                  .error_code = &result->partitions.items[i].error_code,
                              });
    }
}

void kl_api_offset_delete(struct kl_request *request)
{
    const struct kl_offset_delete_request *body = request->body;
    const enum kl_wire_error error = kl_api_check_group(request, KL_ACL_DELETE, body->group_id);
    if (error != KL_WIRE_NONE) {
        refuse(request, error);
        return;
    }
    size_t partition_count = 0;
    KL_EACH(topic, body->topics) {
        partition_count += topic->partitions.count;
    }
    struct deletion *deletion = KL_ARENA_NEW(request->arena, struct deletion);
    deletion->request = request;
    deletion->call = (struct kl_offset_delete_call){
        .op = { .run = kl_group_delete_offsets, .done = on_deleted, .may_write = true },
        .group_id = body->group_id,
        .changes = kl_offset_changes_new(request, partition_count),
    };
    deletion->response.topics =
        kl_offset_delete_response_topic_array(request->arena, body->topics.count);
    for (size_t i = 0; i < body->topics.count; i++) {
        add_topic(deletion, &body->topics.items[i], &deletion->response.topics.items[i]);
    }
    kl_api_submit_to_group(request, body->group_id, &deletion->call.op);
}
