/* Handles ReportLogEnds, a Klamm API with which a broker reports where its logs end for partitions
 * that have no leader. Brokers repeat the report until the partition has a leader, and each report
 * reruns the election. The waits of an unclean recovery therefore need no timer. */
#include "klamm/protocol/messages/report_log_ends.h"

#include "brokers/broker_heartbeat.h"
#include "core/soft_state.h"
#include "klamm/controller/decisions.h"
#include "partitions/leader_election.h"

static bool is_well_formed(const struct kl_report_log_ends_request_partition *report)
{
    if (report->end_offset < 0 || report->epochs.count > KL_MAX_REPORTED_EPOCHS ||
        report->epochs.count != report->epoch_start_offsets.count) {
        return false;
    }
    int64_t later_offset = report->end_offset;
    KL_EACH(start_offset, report->epoch_start_offsets) {
        if (*start_offset < 0 || *start_offset >= later_offset) {
            return false;
        }
        later_offset = *start_offset;
    }
    return true;
}

/* Stores one partition's report and reruns its election. A stale report is ignored; the broker
 * sends a new one once it has caught up with the metadata. */
static void take_report(struct kl_operation *op, const struct kl_report_log_ends_request *request,
                        const struct kl_report_log_ends_request_partition *report)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(op->image, report->topic_id);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, report->partition_index) : NULL;
    if (!partition || partition->leader != KL_NO_LEADER ||
        partition->leader_epoch != report->leader_epoch ||
        !kl_broker_ids_contain(partition->replicas, request->broker_id)) {
        return;
    }
    struct kl_log_end end = {
        .broker_id = request->broker_id,
        .broker_epoch = request->broker_epoch,
        .leader_epoch = report->leader_epoch,
        .directory = report->directory,
        .first_reported_ms = op->now_ms,
        .end_offset = report->end_offset,
        .epoch_count = report->epochs.count,
    };
    for (size_t i = 0; i < end.epoch_count; i++) {
        end.epochs[i].epoch = report->epochs.items[i];
        end.epochs[i].start_offset = report->epoch_start_offsets.items[i];
    }
    kl_log_ends_put(&op->soft->log_ends, topic->id, partition->index, &end);

    const struct kl_election_policy policy = kl_election_policy_of(op, op->image, topic->name);
    const struct kl_partition_update update =
        kl_partition_update_empty(op->image, &policy, topic, partition);
    kl_partition_update_emit(op, &update);
    kl_operation_refresh(op);
}

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    (void)response;
    const struct kl_report_log_ends_request *request = message;
    if (!kl_find_broker_with_epoch(op, request->broker_id, request->broker_epoch)) {
        return kl_api_error_of(KL_WIRE_STALE_BROKER_EPOCH);
    }
    KL_EACH(report, request->partitions) {
        if (!is_well_formed(report)) {
            return kl_api_error_of(KL_WIRE_INVALID_REQUEST);
        }
    }
    kl_log_ends_prune(&op->soft->log_ends, op->image, op->now_ms);
    KL_EACH(report, request->partitions) {
        take_report(op, request, report);
    }
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE(refuse, struct kl_report_log_ends_response)

const struct kl_decision kl_decide_report_log_ends = {
    .api = &kl_report_log_ends_schema,
    .cluster_operation = KL_ACL_CLUSTER_ACTION,
    .may_span_batches = true,
    .decide = decide,
    .refuse = refuse,
};
