/* Builds and sends ReportLogEnds requests for the fixture's simulated brokers. */
#include "fixture.h"

void fixture_enable_reports(void)
{
    for (int32_t id = 1; id < FIXTURE_MAX_BROKERS; id++) {
        fixture.brokers[id].reports_log_ends = true;
        if (kl_image_broker(fixture_committed_image(), id)) {
            fixture_restart(id, true);
        }
    }
}

struct kl_report_log_ends_request fixture_log_end_report(int32_t id, const int32_t *record_epochs,
                                                         size_t record_count)
{
    struct kl_report_log_ends_request request = { id, fixture.brokers[id].epoch };
    struct kl_report_log_ends_request_partition *report =
        kl_report_log_ends_request_partition_push(&fixture.arena, &request.partitions);
    report->topic_id = kl_image_topic(fixture_committed_image(), KL_STR("t"))->id;
    report->leader_epoch = fixture_partition()->leader_epoch;
    report->directory = fixture.brokers[id].directories[0];
    report->end_offset = (int64_t)record_count;
    for (size_t i = record_count; i-- > 0 && report->epochs.count < KL_MAX_REPORTED_EPOCHS;) {
        if (i == 0 || record_epochs[i - 1] != record_epochs[i]) {
            *kl_i32_push(&fixture.arena, &report->epochs) = record_epochs[i];
            *kl_i64_push(&fixture.arena, &report->epoch_start_offsets) = (int64_t)i;
        }
    }
    return request;
}

int16_t fixture_send_report(const struct kl_report_log_ends_request *request)
{
    const struct kl_report_log_ends_response *reply =
        fixture_submit_and_commit(&kl_decide_report_log_ends, request);
    return reply->error_code;
}
