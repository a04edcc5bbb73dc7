/* Handles ReportLoad, with which a broker reports its replicas' sizes and traffic and its free
 * space, either for a plan or for the running moves. */
#include "brokers/broker_heartbeat.h"
#include "core/soft_state.h"
#include "klamm/controller/decisions.h"

/* 256 TiB. The planner adds up these figures for a whole cluster. */
#define MAX_BYTES ((int64_t)1 << 48)
#define MAX_DIRECTORIES 1000

static bool is_amount(int64_t bytes)
{
    return bytes >= 0 && bytes <= MAX_BYTES;
}

static bool is_well_formed(const struct kl_report_load_request *report)
{
    bool is_valid = report->directories.count <= MAX_DIRECTORIES;
    KL_EACH(directory, report->directories) {
        is_valid &= is_amount(directory->free_bytes);
    }
    KL_EACH(replica, report->replicas) {
        is_valid &= is_amount(replica->size_bytes) && is_amount(replica->write_bytes_per_s) &&
                    is_amount(replica->read_bytes_per_s) && is_amount(replica->lag_bytes);
    }
    return is_valid;
}

static struct kl_api_error decide(struct kl_operation *op, const void *message, void *response)
{
    (void)response;
    const struct kl_report_load_request *report = message;
    struct kl_balancer *balancer = &op->soft->balancer;
    if (!kl_find_broker_with_epoch(op, report->broker_id, report->broker_epoch)) {
        return kl_api_error_of(KL_WIRE_STALE_BROKER_EPOCH);
    }
    if (!is_well_formed(report)) {
        return kl_api_error_of(KL_WIRE_INVALID_REQUEST);
    }
    if (report->report_id == 0) {
        kl_progress_take_report(&balancer->progress, op->image, report, op->now_ms, op->arena);
    } else {
        kl_planning_take_report(&balancer->planning, op->image, report);
    }
    return KL_SUCCESS;
}

KL_DEFINE_REFUSE(refuse, struct kl_report_load_response)

const struct kl_decision kl_decide_report_load = {
    .api = &kl_report_load_schema,
    .cluster_operation = KL_ACL_CLUSTER_ACTION,
    .decide = decide,
    .refuse = refuse,
};
