#include "klamm/replica/fetch.h"

#include "data.h"

struct fetch {
    struct kl_request *request;
    bool is_follower;
    bool is_trusted_follower;
};

static bool may_read(void *arg, struct kl_str topic)
{
    const struct fetch *fetch = arg;
    return fetch->is_follower
               ? fetch->is_trusted_follower
               : kl_request_may(fetch->request, KL_ACL_READ, KL_RESOURCE_TOPIC, topic);
}

static void add_hint(struct kl_request *request, struct kl_fetch_response *response,
                     struct kl_uuid topic_id, struct kl_fetch_response_partition *reply)
{
    const struct kl_leader_hint hint = kl_data_leader_hint(
        request, KL_STR_NULL, topic_id, reply->partition_index, reply->error_code);
    reply->current_leader.leader_id = hint.leader_id;
    reply->current_leader.leader_epoch = hint.leader_epoch;

    bool is_new = hint.host.data != NULL;
    KL_EACH(listed, response->node_endpoints) {
        is_new &= listed->node_id != hint.leader_id;
    }
    if (is_new) {
        *kl_fetch_response_node_endpoint_push(request->arena, &response->node_endpoints) =
            (struct kl_fetch_response_node_endpoint){
                .node_id = hint.leader_id, .host = hint.host, .port = hint.port, .rack = hint.rack
            };
    }
}

static void on_done(void *arg, struct kl_fetch_response *response)
{
    struct kl_request *request = ((struct fetch *)arg)->request;
    KL_EACH(topic, response->responses) {
        KL_EACH(reply, topic->partitions) {
            if (request->version <= 5) {
                reply->error_code = kl_data_legacy_error(reply->error_code);
            } else if (request->version >= 16 &&
                       (reply->error_code == KL_WIRE_NOT_LEADER_OR_FOLLOWER ||
                        reply->error_code == KL_WIRE_FENCED_LEADER_EPOCH)) {
                add_hint(request, response, topic->topic_id, reply);
            }
        }
    }
    kl_request_finish(request, response);
}

static void on_abandoned(void *arg)
{
    kl_fetch_abandon(arg);
}

void kl_api_fetch(struct kl_request *request)
{
    const struct kl_fetch_request *body = request->body;
    if (kl_data_hangs_up_on(request, KL_DATA_MENTIONS(body->topics, partitions))) {
        return;
    }

    struct fetch *fetch = KL_ARENA_NEW(request->arena, struct fetch);
    fetch->request = request;
    fetch->is_follower = kl_fetch_replica_id(body, request->version) >= 0;
    fetch->is_trusted_follower =
        fetch->is_follower && kl_request_may_on_cluster(request, KL_ACL_CLUSTER_ACTION);

    const struct kl_fetch_options options = {
        .request = body,
        .version = request->version,
        .arena = request->arena,
        .max_partitions = kl_data_partition_limit(request),
        .is_trusted_follower = fetch->is_trusted_follower,
        .may_read = may_read,
        .on_done = on_done,
        .arg = fetch,
    };
    struct kl_fetch *parked = kl_fetch_start(request->services->replicas, &options);
    if (parked) {
        kl_request_on_abandoned(request, on_abandoned, parked);
    }
}
