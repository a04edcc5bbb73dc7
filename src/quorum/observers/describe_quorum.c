/* Handles DescribeQuorum: reports the leader, the progress of the voters and observers, and the log
 * directories that nodes have reported as full or failed. */
#include "klamm/base/clock.h"
#include "klamm/quorum/serve.h"
#include "observers/internal.h"

/* A controller that is not a voter greets the leader about twice a second. */
#define WAITING_CONTROLLER_EXPIRY_MS 5000

static void add_replica(struct kl_arena *arena,
                        struct kl_describe_quorum_response_replica_array *replicas,
                        const struct kl_replica_progress *progress)
{
    *kl_describe_quorum_response_replica_push(arena, replicas) =
        (struct kl_describe_quorum_response_replica){
            .replica_id = progress->node_id,
            .replica_directory_id = progress->directory_id,
            .log_end_offset = progress->end_offset,
            .last_fetch_timestamp = progress->heard_at_ms,
            .last_caught_up_timestamp = progress->caught_up_at_ms,
        };
}

static int compare_replicas(const void *a, const void *b)
{
    const int32_t left = ((const struct kl_describe_quorum_response_replica *)a)->replica_id;
    const int32_t right = ((const struct kl_describe_quorum_response_replica *)b)->replica_id;
    return (left > right) - (left < right);
}

static void describe_log(struct kl_observers *observers, struct kl_arena *arena,
                         struct kl_describe_quorum_response_partition *partition)
{
    const struct kl_quorum_context *context = observers->context;
    const int64_t now_ms = kl_wall_ms();
    partition->leader_id = context->node->id;
    partition->leader_epoch = kl_quorum_epoch(context->quorum);
    partition->high_watermark = kl_metadata_log_committed(context->metadata_log).offset;

    struct kl_voter_set voters;
    kl_voter_registry_voters(context->voters, &voters);
    KL_EACH(voter, voters) {
        struct kl_replica_progress progress;
        if (!kl_quorum_describe_voter(context->quorum, voter->id, now_ms, &progress)) {
            /* Report the node as Kafka reports a voter whose disk was replaced (KIP-853): the voter
             * has no known progress, and the running node is an observer. */
            add_replica(arena, &partition->observers, &progress);
            progress = kl_replica_progress_unknown(voter->id);
        }
        if (progress.heard_at_ms < 0) {
            progress.directory_id = voter->directory_id;
        }
        add_replica(arena, &partition->current_voters, &progress);
    }

    kl_observers_expire(observers, now_ms);
    KL_MAP_EACH(struct kl_replica_progress, observer, &observers->progress) {
        if (!kl_voter_set_find(&voters, observer->node_id)) {
            add_replica(arena, &partition->observers, observer);
        }
    }
    if (partition->observers.count > 1) {
        qsort(partition->observers.items, partition->observers.count,
              sizeof(*partition->observers.items), compare_replicas);
    }
}

static void add_node(const struct kl_quorum_context *context, const struct kl_voter *voter,
                     struct kl_arena *arena, struct kl_describe_quorum_response_node_array *nodes)
{
    struct kl_describe_quorum_response_node *node =
        kl_describe_quorum_response_node_push(arena, nodes);
    node->node_id = voter->id;
    if (voter->address.host[0]) {
        *kl_describe_quorum_response_listener_push(arena, &node->listeners) =
            (struct kl_describe_quorum_response_listener){
                .name = kl_str_from(context->node->controller_listener_name),
                .host = kl_arena_str(arena, kl_str_from(voter->address.host)),
                .port = voter->address.port,
            };
    }
}

/* Lists the voters, and then the controllers that could be added as voters. */
static void describe_nodes(const struct kl_observers *observers, struct kl_arena *arena,
                           struct kl_describe_quorum_response_node_array *nodes)
{
    struct kl_voter_set voters;
    kl_voter_registry_voters(observers->context->voters, &voters);
    KL_EACH(voter, voters) {
        add_node(observers->context, voter, arena, nodes);
    }
    for (size_t i = 0; i < KL_MAX_WAITING_CONTROLLERS; i++) {
        const struct kl_waiting_controller *controller = &observers->controllers[i];
        if (controller->heard_at_ms > 0 && !kl_voter_set_find(&voters, controller->voter.id) &&
            kl_monotonic_ms() - controller->heard_at_ms < WAITING_CONTROLLER_EXPIRY_MS) {
            add_node(observers->context, &controller->voter, arena, nodes);
        }
    }
}

static enum kl_wire_error check(const struct kl_quorum_context *context,
                                const struct kl_describe_quorum_request *request)
{
    const struct kl_describe_quorum_request_topic *topic = request->topics.items;
    if (request->topics.count != 1 || !kl_str_equal(topic->topic_name, KL_METADATA_TOPIC) ||
        topic->partitions.count != 1 || topic->partitions.items[0].partition_index != 0) {
        return KL_WIRE_UNKNOWN_TOPIC_OR_PARTITION;
    }
    return kl_quorum_check_epoch(context->quorum, kl_quorum_epoch(context->quorum));
}

void kl_quorum_report_log_dirs(struct kl_quorum *quorum,
                               const struct kl_describe_quorum_request *request)
{
    struct kl_observers *observers = kl_quorum_observers(quorum);
    KL_ASSERT_OWNER(observers->context->loop);
    kl_log_dir_reports_update(&observers->log_dir_reports, request, kl_monotonic_ms());
}

struct kl_describe_quorum_response
kl_quorum_describe(struct kl_quorum *quorum, const struct kl_describe_quorum_request *request,
                   struct kl_arena *arena)
{
    struct kl_observers *observers = kl_quorum_observers(quorum);
    const struct kl_quorum_context *context = observers->context;
    KL_ASSERT_OWNER(context->loop);
    const enum kl_wire_error error = check(context, request);
    struct kl_describe_quorum_response response = kl_describe_quorum_response_defaults;
    KL_EACH(requested_topic, request->topics) {
        struct kl_describe_quorum_response_topic *topic =
            kl_describe_quorum_response_topic_push(arena, &response.topics);
        topic->topic_name = requested_topic->topic_name;
        KL_EACH(requested, requested_topic->partitions) {
            struct kl_describe_quorum_response_partition *partition =
                kl_describe_quorum_response_partition_push(arena, &topic->partitions);
            partition->partition_index = requested->partition_index;
            partition->error_code = (int16_t)error;
            partition->error_message = kl_str_from(kl_wire_error_message(error));
            partition->leader_id = partition->leader_epoch = -1;
            partition->high_watermark = -1;
            if (error == KL_WIRE_NONE) {
                describe_log(observers, arena, partition);
                describe_nodes(observers, arena, &response.nodes);
                response.klamm_voter_timeout_ms = kl_quorum_voter_timeout_ms(context);
                kl_log_dir_reports_list(&observers->log_dir_reports, kl_monotonic_ms(), arena,
                                        &response);
            }
        }
    }
    return response;
}
