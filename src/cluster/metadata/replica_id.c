/* Asks a Kafka leader for its voters, once in each epoch, and chooses the replica id from that. */
#include "metadata/replica_id.h"

#include "klamm/metadata/loader.h"
#include "klamm/protocol/messages/report_log_ends.h"

bool kl_replica_id_check_begin(struct kl_replica_id_check *check, int32_t epoch,
                               const struct kl_client *leader, struct kl_arena *arena,
                               struct kl_client_request *request)
{
    if (check->epoch == epoch && check->verdict != KL_REPLICA_ID_UNCHECKED) {
        return false;
    }
    *check = (struct kl_replica_id_check){ epoch, KL_REPLICA_ID_UNCHECKED };

    /* Only Klamm's controllers advertise ReportLogEnds. */
    const struct kl_api_schema *extension = &kl_report_log_ends_schema;
    if (kl_client_version(leader, extension, extension->versions) >= 0) {
        check->verdict = KL_REPLICA_ID_KLAMM_LEADER;
        return false;
    }
    const struct kl_api_schema *api = &kl_describe_quorum_schema;
    if (kl_client_version(leader, api, api->versions) < 0) {
        check->verdict = KL_REPLICA_ID_UNSAFE;
        return false;
    }
    struct kl_describe_quorum_request *body = kl_message_new(&api->request, arena);
    struct kl_describe_quorum_request_topic *topic =
        kl_describe_quorum_request_topic_push(arena, &body->topics);
    topic->topic_name = KL_METADATA_TOPIC;
    kl_describe_quorum_request_partition_push(arena, &topic->partitions);
    request->api = api;
    request->versions = api->versions;
    request->body = body;
    return true;
}

void kl_replica_id_check_end(struct kl_replica_id_check *check, int32_t node_id,
                             const struct kl_describe_quorum_response *response)
{
    check->verdict = KL_REPLICA_ID_UNSAFE;
    if (response->error_code != KL_WIRE_NONE || response->topics.count != 1 ||
        response->topics.items->partitions.count != 1) {
        return;
    }
    const struct kl_describe_quorum_response_partition *quorum =
        response->topics.items->partitions.items;
    bool is_observer = quorum->error_code == KL_WIRE_NONE && quorum->leader_epoch == check->epoch;
    KL_EACH(voter, quorum->current_voters) {
        is_observer &= voter->replica_id != node_id;
    }
    check->verdict = is_observer ? KL_REPLICA_ID_OBSERVER : KL_REPLICA_ID_UNSAFE;
}

int32_t kl_replica_id_for(const struct kl_replica_id_check *check, int32_t epoch, int32_t node_id,
                          const struct kl_image *image)
{
    /* A dynamic quorum can gain a voter within an epoch, but that controller registers first. */
    const bool is_safe =
        check->verdict == KL_REPLICA_ID_KLAMM_LEADER ||
        (check->verdict == KL_REPLICA_ID_OBSERVER && !kl_image_controller(image, node_id));
    return is_safe && check->epoch == epoch ? node_id : -1;
}
