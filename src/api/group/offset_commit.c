/* Handles OffsetCommit. */
#include "klamm/protocol/messages/offset_commit.h"

#include "offset_changes.h"

struct commit {
    struct kl_commit_call call;
    struct kl_request *request;
    struct kl_offset_commit_response response;
};

static void on_committed(struct kl_coordinator_op *op)
{
    struct commit *commit = KL_CONTAINER_OF(op, struct commit, call.op);
    kl_offset_changes_refuse(commit->call.changes,
                             op->error != KL_WIRE_NONE ? op->error : commit->call.error);
    kl_request_finish(commit->request, &commit->response);
}

static void add_topic(struct commit *commit, enum kl_wire_error refusal,
                      const struct kl_offset_commit_request_topic *topic,
                      struct kl_offset_commit_response_topic *result)
{
    const struct kl_request *request = commit->request;
    const struct kl_offset_topic found = kl_offset_changes_check_topic(
        request, refusal, topic->name, request->version >= 10 ? &topic->topic_id : NULL);
    result->name = topic->name;
    result->topic_id = topic->topic_id;
    result->partitions =
        kl_offset_commit_response_partition_array(request->arena, topic->partitions.count);
    for (size_t i = 0; i < topic->partitions.count; i++) {
        const struct kl_offset_commit_request_partition *partition = &topic->partitions.items[i];
        result->partitions.items[i].partition_index = partition->partition_index;
        kl_offset_changes_add(request, &commit->call.changes, found,
                              KL_OFFSET_CHANGE(partition, &result->partitions.items[i]));
    }
}

void kl_api_offset_commit(struct kl_request *request)
{
    const struct kl_offset_commit_request *body = request->body;
    size_t partition_count = 0;
    KL_EACH(topic, body->topics) {
        partition_count += topic->partitions.count;
    }
    struct commit *commit = KL_ARENA_NEW(request->arena, struct commit);
    commit->request = request;
    commit->call = (struct kl_commit_call){
        .op = { .run = kl_group_commit, .done = on_committed, .may_write = true },
        .version = request->version,
        .group_id = body->group_id,
        .member_id = body->member_id,
        .instance_id = body->group_instance_id,
        .generation = body->generation_id_or_member_epoch,
        .retention_ms = body->retention_time_ms,
        .producer = KL_NO_PRODUCER,
        .changes = kl_offset_changes_new(request, partition_count),
    };

    /* An empty group id is allowed here, because old clients commit offsets under it. */
    const enum kl_wire_error refusal =
        kl_request_authorize(request, KL_ACL_READ, KL_RESOURCE_GROUP, body->group_id)
            ? KL_WIRE_NONE
            : KL_WIRE_GROUP_AUTHORIZATION_FAILED;
    commit->response.topics =
        kl_offset_commit_response_topic_array(request->arena, body->topics.count);
    for (size_t i = 0; i < body->topics.count; i++) {
        add_topic(commit, refusal, &body->topics.items[i], &commit->response.topics.items[i]);
    }
    if (commit->call.changes.count > 0) {
        kl_api_submit_to_group(request, body->group_id, &commit->call.op);
    } else {
        kl_request_finish(request, &commit->response);
    }
}
