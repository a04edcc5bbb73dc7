/* Handles WriteTxnMarkers, which a transaction coordinator sends to end a transaction, and an
 * operator sends to abort a hanging one (KIP-664). */
#include "handlers.h"
#include "klamm/protocol/messages/write_txn_markers.h"

/* Bounds a request's memory. Each partition that it lists takes only four bytes on the wire, but
 * over a kilobyte while its marker is being written. */
#define MAX_PENDING_WRITES 4096

struct target {
    const struct kl_write_txn_markers_request_marker *marker; /* NULL if it is refused. */
    struct kl_txn_partition partition;
};

struct markers {
    struct kl_request *request;
    struct target *targets; /* Each partition and its result, in request order. */
    size_t target_count;
    size_t next_index;    /* The first target whose write has not started. */
    size_t pending_count; /* Marker writes that have started and have no result yet. */
};

static void reply(const struct markers *markers)
{
    struct kl_request *request = markers->request;
    const struct kl_write_txn_markers_request *body = request->body;
    struct kl_write_txn_markers_response response = kl_write_txn_markers_response_defaults;
    const struct target *target = markers->targets;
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
                result->partition_index = target->partition.index;
                result->error_code = target++->partition.error;
            }
        }
    }
    kl_request_finish(request, &response);
}

static void on_written(void *arg);

static void start_writes(struct markers *markers)
{
    while (markers->next_index < markers->target_count &&
           markers->pending_count < MAX_PENDING_WRITES) {
        struct target *target = &markers->targets[markers->next_index++];
        const struct kl_write_txn_markers_request_marker *marker = target->marker;
        if (marker) {
            const struct kl_marker_write write = {
                .marker = { marker->producer_id, marker->producer_epoch, marker->coordinator_epoch,
                            .is_commit = marker->transaction_result },
                .version = marker->transaction_version,
                .partition = &target->partition,
                .on_done = on_written,
                .arg = markers,
            };
            markers->pending_count++;
            kl_txn_coordinator_write_marker(markers->request->services->txns, &write);
        }
    }
}

static void on_written(void *arg)
{
    struct markers *markers = arg;
    markers->pending_count--;
    start_writes(markers);
    if (markers->pending_count == 0) {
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
        .targets = KL_ARENA_ARRAY(request->arena, struct target, count_partitions(body)),
    };
    const enum kl_wire_error refusal =
        is_allowed ? KL_WIRE_INVALID_REQUEST : KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
    KL_EACH(marker, body->markers) {
        const bool is_valid = marker->producer_id >= 0 && marker->producer_epoch >= 0;
        KL_EACH(topic, marker->topics) {
            KL_EACH(index, topic->partition_indexes) {
                markers->targets[markers->target_count++] = (struct target){
                    .marker = is_allowed && is_valid ? marker : NULL,
                    .partition = { topic->name, *index, refusal },
                };
            }
        }
    }
    start_writes(markers);
    /* The next request's markers must not overtake those that have not started. */
    if (markers->next_index == markers->target_count) {
        kl_request_allow_pipelining(request);
    }
    if (markers->pending_count == 0) {
        reply(markers);
    }
}
