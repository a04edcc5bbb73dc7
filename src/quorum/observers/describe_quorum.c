/* Handles DescribeQuorum: reports the leader, the progress of the voters and observers, and the log
 * directories that nodes have reported as full or failed. */
#include "klamm/base/clock.h"
#include "klamm/config/config.h"
#include "klamm/quorum/serve.h"
#include "observers/internal.h"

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

    KL_EACH(id, context->voter_ids) {
        struct kl_replica_progress voter;
        if (!kl_quorum_describe_voter(context->quorum, *id, now_ms, &voter)) {
            /* Report the node as Kafka reports a voter whose disk was replaced (KIP-853): the voter
             * has no known progress, and the running node is an observer. */
            add_replica(arena, &partition->observers, &voter);
            voter = kl_replica_progress_unknown(*id);
        }
        add_replica(arena, &partition->current_voters, &voter);
    }

    kl_observers_expire(observers, now_ms);
    KL_MAP_EACH(struct kl_replica_progress, observer, &observers->progress) {
        add_replica(arena, &partition->observers, observer);
    }
    if (partition->observers.count > 1) {
        qsort(partition->observers.items, partition->observers.count,
              sizeof(*partition->observers.items), compare_replicas);
    }
}

static void describe_nodes(const struct kl_quorum_context *context, struct kl_arena *arena,
                           struct kl_describe_quorum_response_node_array *nodes)
{
    KL_EACH(voter, context->node->voters) {
        struct kl_describe_quorum_response_node *node =
            kl_describe_quorum_response_node_push(arena, nodes);
        node->node_id = voter->id;
        if (voter->address.host) {
            *kl_describe_quorum_response_listener_push(arena, &node->listeners) =
                (struct kl_describe_quorum_response_listener){
                    .name = kl_str_from(context->node->controller_listener_name),
                    .host = kl_str_from(voter->address.host),
                    .port = voter->address.port,
                };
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

/* How long a voter may go unheard before it counts as down. A healthy voter responds to several
 * heartbeats within one election timeout. */
static int32_t voter_timeout_ms(const struct kl_config *config)
{
    const int32_t election_ms =
        KL_MAX(kl_config_int(config, KL_SET_CONTROLLER_QUORUM_ELECTION_TIMEOUT_MS),
               kl_config_int(config, KL_SET_CONTROLLER_QUORUM_FETCH_TIMEOUT_MS));
    return KL_MAX(election_ms, kl_describe_quorum_response_defaults.klamm_voter_timeout_ms);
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
                describe_nodes(context, arena, &response.nodes);
                response.klamm_voter_timeout_ms = voter_timeout_ms(context->config);
                kl_log_dir_reports_list(&observers->log_dir_reports, kl_monotonic_ms(), arena,
                                        &response);
            }
        }
    }
    return response;
}
