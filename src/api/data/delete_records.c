/* Handles DeleteRecords, which advances partitions' log start offsets (KIP-107). */
#include "klamm/protocol/messages/delete_records.h"

#include "data.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/replica/delete_records.h"

struct deletion {
    struct kl_request *request;
    struct kl_delete_records_response response;
    size_t unfinished_count;
};

struct pending {
    struct deletion *deletion;
    struct kl_delete_records_response_partition *reply;
};

static void on_deleted(void *arg, enum kl_wire_error error, int64_t low_watermark)
{
    const struct pending *pending = arg;
    struct deletion *deletion = pending->deletion;
    pending->reply->error_code = error;
    pending->reply->low_watermark = low_watermark;
    if (--deletion->unfinished_count == 0) {
        kl_request_finish(deletion->request, &deletion->response);
    }
}

static void delete_from(struct deletion *deletion, const struct kl_found_topic *topic,
                        const struct kl_delete_records_request_partition *wanted,
                        struct kl_delete_records_response_partition *reply)
{
    const struct kl_delete_records_request *body = deletion->request->body;
    enum kl_wire_error error = KL_WIRE_NONE;
    struct kl_partition *partition = kl_found_partition(topic, wanted->partition_index, &error);
    if (partition && kl_topic_is_internal(topic->name)) {
        error = KL_WIRE_INVALID_TOPIC_EXCEPTION;
    } else if (partition && topic->hosted->config.cleanup_compact &&
               !topic->hosted->config.cleanup_delete) {
        error = KL_WIRE_POLICY_VIOLATION;
    }
    reply->partition_index = wanted->partition_index;
    reply->error_code = error;
    if (error == KL_WIRE_NONE) {
        struct pending *pending = KL_ARENA_NEW(deletion->request->arena, struct pending);
        *pending = (struct pending){ deletion, reply };
        deletion->unfinished_count++;
        kl_partition_delete_records(partition, wanted->offset, KL_MAX(body->timeout_ms, 0),
                                    on_deleted, pending);
    }
}

void kl_api_delete_records(struct kl_request *request)
{
    const struct kl_delete_records_request *body = request->body;
    if (kl_data_close_if_too_many_partitions(request,
                                             KL_DATA_PARTITION_COUNT(body->topics, partitions))) {
        return;
    }
    KL_EACH(wanted, body->topics) {
        KL_EACH(partition, wanted->partitions) {
            if (kl_data_defer_until_log_open(request, wanted->name, partition->partition_index,
                                             kl_api_delete_records)) {
                return;
            }
        }
    }
    struct deletion *deletion = KL_ARENA_NEW(request->arena, struct deletion);
    deletion->request = request;
    deletion->response = kl_delete_records_response_defaults;
    KL_EACH(wanted, body->topics) {
        const struct kl_found_topic topic = kl_data_topic(request, wanted->name, KL_ACL_DELETE);
        struct kl_delete_records_response_topic *reply =
            kl_delete_records_response_topic_push(request->arena, &deletion->response.topics);
        reply->name = wanted->name;
        reply->partitions =
            kl_delete_records_response_partition_array(request->arena, wanted->partitions.count);
        for (size_t i = 0; i < wanted->partitions.count; i++) {
            delete_from(deletion, &topic, &wanted->partitions.items[i],
                        &reply->partitions.items[i]);
        }
    }
    if (deletion->unfinished_count == 0) {
        kl_request_finish(request, &deletion->response);
    }
}
