/* The log ends that the rig's brokers report. */
#include "fixture.h"

void rig_enable_reports(void)
{
    for (int32_t id = 1; id < RIG_MAX_BROKERS; id++) {
        rig.brokers[id].reports_log_ends = true;
        if (kl_image_broker(rig_committed(), id)) {
            rig_restart(id, true);
        }
    }
}

struct kl_report_log_ends_request rig_log_end_report(int32_t id, const int32_t *record_epochs,
                                                     size_t record_count)
{
    struct kl_report_log_ends_request request = { id, rig.brokers[id].epoch };
    struct kl_report_log_ends_request_partition *report =
        kl_report_log_ends_request_partition_push(&rig.arena, &request.partitions);
    report->topic_id = kl_image_topic(rig_committed(), KL_STR("t"))->id;
    report->leader_epoch = rig_partition()->leader_epoch;
    report->directory = rig.brokers[id].directories[0];
    report->end_offset = (int64_t)record_count;
    for (size_t i = record_count; i-- > 0 && report->epochs.count < KL_MAX_REPORTED_EPOCHS;) {
        if (i == 0 || record_epochs[i - 1] != record_epochs[i]) {
            *kl_i32_push(&rig.arena, &report->epochs) = record_epochs[i];
            *kl_i64_push(&rig.arena, &report->epoch_start_offsets) = (int64_t)i;
        }
    }
    return request;
}

int16_t rig_send_report(const struct kl_report_log_ends_request *request)
{
    const struct kl_report_log_ends_response *reply = rig_ask(&kl_decide_report_log_ends, request);
    return reply->error_code;
}
