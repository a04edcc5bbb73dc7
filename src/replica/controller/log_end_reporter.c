/* Sends the log ends of leaderless partitions to the controller, with Klamm's ReportLogEnds
 * request. */
#include "controller/log_end_reporter.h"

#include "controller/request_batcher.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/base/map.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/log_end_reports.h"
#include "klamm/protocol/messages/report_log_ends.h"
#include "partition/partition.h"

#define REPEAT_INTERVAL_MS 500

struct kl_log_end_reporter {
    struct kl_request_batcher *sender;
    struct kl_map leaderless; /* Retained partitions, keyed by address. */
    struct kl_timer repeat_timer;
    bool is_stopped;
};

/* A partition with a single replica needs no report, because there is no other log to compare
 * with. */
static bool needs_report(const struct kl_partition *partition)
{
    return partition->assignment.leader_id == KL_NO_LEADER &&
           partition->assignment.members.count > 1 && partition->log && !partition->is_removed &&
           !partition->is_offline;
}

static void list_epochs(struct kl_log *log, struct kl_log_offsets offsets,
                        struct kl_report_log_ends_request_partition *report, struct kl_arena *arena)
{
    int64_t end_offset = offsets.end;
    while (end_offset > offsets.start && report->epochs.count < KL_MAX_REPORTED_EPOCHS) {
        const int32_t epoch = kl_log_epoch_at(log, end_offset - 1);
        if (epoch < 0) {
            return;
        }
        /* An epoch starts where the one before it ends. */
        const int64_t start_offset = KL_MAX(kl_log_epoch_end(log, epoch - 1).offset, offsets.start);
        *kl_i32_push(arena, &report->epochs) = epoch;
        *kl_i64_push(arena, &report->epoch_start_offsets) = start_offset;
        end_offset = start_offset;
    }
}

struct report_builder {
    struct kl_report_log_ends_request *request;
    struct kl_arena *arena;
};

static void add_report(void *arg, const struct kl_partition *partition)
{
    const struct report_builder *builder = arg;
    if (needs_report(partition)) {
        const struct kl_log_offsets offsets = kl_log_offsets(partition->log);
        struct kl_report_log_ends_request_partition *report =
            kl_report_log_ends_request_partition_push(builder->arena,
                                                      &builder->request->partitions);
        report->topic_id = partition->topic_id;
        report->partition_index = partition->index;
        report->leader_epoch = partition->assignment.leader_epoch;
        report->directory = kl_log_manager_dir(partition->replicas->options.log_manager,
                                               kl_log_identity(partition->log)->dir_index)
                                .id;
        report->end_offset = offsets.end;
        list_epochs(partition->log, offsets, report, builder->arena);
    }
}

static const void *build_request(struct kl_replica_manager *replicas,
                                 struct kl_partition *const *partitions, size_t count,
                                 struct kl_arena *arena)
{
    struct kl_report_log_ends_request *request =
        kl_message_new(&kl_report_log_ends_schema.request, arena);
    request->broker_id = replicas->node_id;
    request->broker_epoch = kl_cluster_broker_epoch(replicas->options.cluster);
    for (size_t i = 0; i < count; i++) {
        kl_partition_inspect_log(partitions[i], add_report,
                                 &(struct report_builder){ request, arena });
    }
    return request->partitions.count > 0 ? request : NULL;
}

/* Apache Kafka's controller does not have this API, so getting no response is not worth a warning.
 * Whatever failed is sent again with the next repeat. */
static bool handle_response(struct kl_replica_manager *replicas, const void *request,
                            const void *received)
{
    (void)replicas;
    (void)request;
    const struct kl_report_log_ends_response *response = received;
    if (response && response->error_code != KL_WIRE_NONE) {
        KL_LOG_LIMITED(REPLICA, WARN,
                       "the controller refused the log ends of partitions without a leader: %s",
                       kl_wire_error_name(response->error_code));
    }
    return response && response->error_code == KL_WIRE_NONE;
}

static const struct kl_request_batch_kind report_log_ends = {
    .schema = &kl_report_log_ends_schema,
    .build = build_request,
    .handle_response = handle_response,
};

static void on_repeat(struct kl_timer *timer)
{
    struct kl_log_end_reporter *reporter =
        KL_CONTAINER_OF(timer, struct kl_log_end_reporter, repeat_timer);
    KL_MAP_EACH(struct kl_partition, partition, &reporter->leaderless) {
        if (needs_report(partition)) {
            kl_request_batcher_add(reporter->sender, partition);
        } else {
            kl_map_remove(&reporter->leaderless, KL_BYTES_OF(partition->self));
            kl_partition_release(partition);
        }
    }
    if (reporter->leaderless.count > 0) {
        kl_timer_start(timer, REPEAT_INTERVAL_MS);
    }
}

struct kl_log_end_reporter *kl_log_end_reporter_new(struct kl_replica_manager *replicas)
{
    struct kl_log_end_reporter *reporter = KL_NEW(struct kl_log_end_reporter);
    reporter->sender = kl_request_batcher_new(replicas, &report_log_ends);
    kl_timer_init(&reporter->repeat_timer, replicas->options.control, on_repeat);
    return reporter;
}

void kl_log_end_reporter_update(struct kl_log_end_reporter *reporter,
                                struct kl_partition *partition)
{
    if (reporter->is_stopped || !needs_report(partition)) {
        return;
    }
    if (!kl_map_put(&reporter->leaderless, KL_BYTES_OF(partition->self), partition)) {
        kl_partition_retain(partition);
    }
    kl_request_batcher_add(reporter->sender, partition);
    if (!kl_timer_is_active(&reporter->repeat_timer)) {
        kl_timer_start(&reporter->repeat_timer, REPEAT_INTERVAL_MS);
    }
}

void kl_log_end_reporter_stop(struct kl_log_end_reporter *reporter)
{
    reporter->is_stopped = true;
    kl_timer_stop(&reporter->repeat_timer);
    kl_request_batcher_stop(reporter->sender);
    KL_MAP_EACH(struct kl_partition, partition, &reporter->leaderless) {
        kl_partition_release(partition);
    }
    kl_map_fini(&reporter->leaderless);
}

void kl_log_end_reporter_free(struct kl_log_end_reporter *reporter)
{
    kl_request_batcher_free(reporter->sender);
    free(reporter);
}
