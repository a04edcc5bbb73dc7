/* Helpers that the partition APIs share: topic lookup, request size limits, waiting for a log to
 * open, and leader hints. */
#include "data.h"

#include "klamm/replica/replica_manager.h"

/* How many more partitions a request may list than the cluster has. A client may still list
 * partitions that have been deleted, but a far longer list would only waste memory. */
#define MAX_SURPLUS_PARTITIONS 50000

size_t kl_data_partition_limit(const struct kl_request *request)
{
    return kl_request_image(request)->partition_counts.total + MAX_SURPLUS_PARTITIONS;
}

bool kl_data_close_if_too_many_partitions(struct kl_request *request, size_t partition_count)
{
    const size_t limit = kl_data_partition_limit(request);
    if (partition_count <= limit) {
        return false;
    }
    kl_request_close_connection(request,
                                "a request lists %zu partitions, and the cluster has only %zu",
                                partition_count, limit - MAX_SURPLUS_PARTITIONS);
    return true;
}

struct kl_found_topic kl_data_topic(const struct kl_request *request, struct kl_str name,
                                    enum kl_acl_operation operation)
{
    if (!kl_request_authorize(request, operation, KL_RESOURCE_TOPIC, name)) {
        return (struct kl_found_topic){ .error = KL_WIRE_TOPIC_AUTHORIZATION_FAILED, .name = name };
    }
    return kl_table_topic(kl_replica_manager_table(request->services->replicas), name);
}

struct deferred_request {
    struct kl_request *request;
    void (*handle)(struct kl_request *request);
    struct kl_partition_watch *watch;
};

static void on_partition_event(void *arg, const struct kl_partition_event *event)
{
    struct deferred_request *deferred_request = arg;
    if (event->state.role != KL_ROLE_OPENING) {
        kl_partition_watch_close(deferred_request->watch);
        deferred_request->handle(deferred_request->request);
    }
}

bool kl_data_defer_until_log_open(struct kl_request *request, struct kl_str topic, int32_t index,
                                  void (*handle)(struct kl_request *request))
{
    struct kl_partition *partition =
        kl_replica_manager_find(request->services->replicas, topic, index, NULL);
    if (!partition || kl_partition_state(partition).role != KL_ROLE_OPENING) {
        return false;
    }
    struct deferred_request *deferred_request =
        KL_ARENA_NEW(request->arena, struct deferred_request);
    deferred_request->request = request;
    deferred_request->handle = handle;
    deferred_request->watch =
        kl_partition_watch_open(partition, 0, on_partition_event, deferred_request);
    return true;
}

struct kl_leader_hint kl_data_leader_hint(const struct kl_request *request, struct kl_str name,
                                          struct kl_uuid id, int32_t index,
                                          enum kl_wire_error error)
{
    /* Uses the replica table's metadata image, which is never older than the leader change that
     * caused the error. */
    const struct kl_image *image = kl_replica_manager_table(request->services->replicas)->image;
    const struct kl_topic_image *topic =
        name.size > 0 ? kl_image_topic(image, name) : kl_image_topic_by_id(image, id);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, index) : NULL;
    struct kl_leader_hint hint = { .leader_id = -1, .leader_epoch = -1 };

    /* If the metadata still names this broker although it rejected the request as a non-leader, it
     * is shutting down or isolated, and does not know the next leader. */
    if (!partition || partition->leader == KL_NO_LEADER ||
        (partition->leader == request->services->node_id &&
         error == KL_WIRE_NOT_LEADER_OR_FOLLOWER)) {
        return hint;
    }
    hint.leader_id = partition->leader;
    hint.leader_epoch = partition->leader_epoch;

    const struct kl_node_image *leader = kl_image_broker(image, partition->leader);
    const struct kl_node_endpoint *endpoint =
        leader && !leader->fenced ? kl_node_image_endpoint(leader, request->listener) : NULL;
    if (endpoint) {
        hint.host = endpoint->host;
        hint.port = endpoint->port;
        hint.rack = leader->rack;
    }
    return hint;
}
