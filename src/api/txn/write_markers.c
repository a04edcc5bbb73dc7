/* Handles WriteTxnMarkers, which a transaction coordinator sends to end a transaction, and an
 * operator sends to abort a hanging one (KIP-664). */
#include "handlers.h"
#include "klamm/protocol/messages/write_txn_markers.h"

struct markers {
    struct kl_request *request;
    struct kl_txn_partition *targets; /* Each partition and its result, in request order. */
    size_t pending_count;             /* Marker writes that have started and have no result yet. */
};

static void reply(const struct markers *markers)
{
    struct kl_request *request = markers->request;
    const struct kl_write_txn_markers_request *body = request->body;
    struct kl_write_txn_markers_response response = kl_write_txn_markers_response_defaults;
    const struct kl_txn_partition *target = markers->targets;
    KL_EACH(marker, body->markers) {
        struct kl_write_txn_markers_response_marker *answer =
            kl_write_txn_markers_response_marker_push(request->arena, &response.markers);
        answer->producer_id = marker->producer_id;
        KL_EACH(topic, marker->topics) {
            struct kl_write_txn_markers_response_topic *results =
                kl_write_txn_markers_response_topic_push(request->arena, &answer->topics);
            results->name = topic->name;
            results->partitions = kl_write_txn_markers_response_partition_array(
                request->arena, topic->partition_indexes.count);
            KL_EACH(result, results->partitions) {
                result->partition_index = target->index;
                result->error_code = target++->error;
            }
        }
    }
    kl_request_finish(request, &response);
}

static void on_written(void *arg)
{
    struct markers *markers = arg;
    if (--markers->pending_count == 0) {
        reply(markers);
    }
}

static size_t count_partitions(const struct kl_write_txn_markers_request *body)
{
    size_t count = 0;
    KL_EACH(marker, body->markers) {
        KL_EACH(topic, marker->topics) {
            count += topic->partition_indexes.count;
        }
    }
    return count;
}

void kl_api_write_txn_markers(struct kl_request *request)
{
    const struct kl_write_txn_markers_request *body = request->body;
    const bool is_allowed = kl_request_authorize_unlogged(request, KL_ACL_ALTER,
                                                          KL_RESOURCE_CLUSTER, KL_CLUSTER_NAME) ||
                            kl_request_authorize_cluster(request, KL_ACL_CLUSTER_ACTION);
    struct markers *markers = KL_ARENA_NEW(request->arena, struct markers);
    *markers = (struct markers){
        .request = request,
        .targets = KL_ARENA_ARRAY(request->arena, struct kl_txn_partition, count_partitions(body)),
    };
    struct kl_txn_partition *target = markers->targets;
    KL_EACH(marker, body->markers) {
        struct kl_marker_write write = {
            .marker = { marker->producer_id, marker->producer_epoch, marker->coordinator_epoch,
                        .is_commit = marker->transaction_result },
            .version = marker->transaction_version,
            .on_done = on_written,
            .arg = markers,
        };
        const bool is_valid = marker->producer_id >= 0 && marker->producer_epoch >= 0;
        KL_EACH(topic, marker->topics) {
            KL_EACH(index, topic->partition_indexes) {
                write.partition = target++;
                *write.partition =
                    (struct kl_txn_partition){ topic->name, *index,
                                               is_allowed ? KL_WIRE_INVALID_REQUEST
                                                          : KL_WIRE_CLUSTER_AUTHORIZATION_FAILED };
                if (is_allowed && is_valid) {
                    markers->pending_count++;
                    kl_txn_coordinator_write_marker(request->services->txns, &write);
                }
            }
        }
    }
    kl_request_allow_pipelining(request);
    if (markers->pending_count == 0) {
        reply(markers);
    }
}
