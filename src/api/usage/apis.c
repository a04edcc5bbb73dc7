/* Handles DescribeUsage, which only Klamm has, and declares its row of the API table. */
#include "klamm/base/clock.h"
#include "klamm/base/executors.h"
#include "klamm/protocol/messages/describe_usage.h"
#include "klamm/replica/topic_stats.h"
#include "table.h"
#include "usage/usage_internal.h"

struct report {
    struct kl_request *request;
    struct kl_describe_usage_response response;
    struct kl_job job;
};

static void add_entry(struct report *report, const struct kl_usage_entry *entry)
{
    struct kl_arena *arena = report->request->arena;
    const struct kl_usage_counts *counts = &entry->counts;
    *kl_describe_usage_response_entry_push(arena, &report->response.entries) =
        (struct kl_describe_usage_response_entry){
            .serial = entry->serial,
            .user = kl_arena_str(arena, entry->key.parts[KL_USAGE_BY_USER]),
            .client_id = kl_arena_str(arena, entry->key.parts[KL_USAGE_BY_CLIENT_ID]),
            .address = kl_arena_str(arena, entry->key.parts[KL_USAGE_BY_ADDRESS]),
            .requests = counts->requests,
            .received_bytes = counts->received_bytes,
            .sent_bytes = counts->sent_bytes,
            .throttle_ms = counts->throttle_ms,
            .throttled_by = counts->throttle_ms > 0
                                ? kl_str_from(kl_quota_kind_key(counts->throttled_by))
                                : KL_STR_NULL,
        };
}

static void add_entries(struct report *report, struct kl_usage *usage)
{
    pthread_mutex_lock(&usage->mutex);
    report->response.time_ms = kl_monotonic_ms();
    add_entry(report, &(struct kl_usage_entry){ .counts = usage->totals.everyone });
    for (size_t i = 0; i < KL_USAGE_GROUPING_COUNT; i++) {
        for (size_t j = 0; j < usage->totals.tables[i].count; j++) {
            add_entry(report, &usage->totals.tables[i].entries[j]);
        }
    }
    pthread_mutex_unlock(&usage->mutex);
}

static void add_topic(void *arg, const struct kl_topic_stats *stats)
{
    struct report *report = arg;
    struct kl_request *request = report->request;
    if (stats->shares_counters) {
        return;
    }
    *kl_describe_usage_response_topic_push(request->arena, &report->response.topics) =
        (struct kl_describe_usage_response_topic){
            .name = kl_arena_str(request->arena, stats->name),
            .records_in = stats->records_in,
            .bytes_in = stats->bytes_in,
            .bytes_out = stats->bytes_out,
        };
}

/* Runs on a worker, since its cost is proportional to the broker's replicas. */
static void collect(struct kl_job *job)
{
    struct report *report = KL_CONTAINER_OF(job, struct report, job);
    const struct kl_services *services = report->request->services;
    report->response.run_id = services->usage->run_id;
    add_entries(report, services->usage);
    kl_replica_manager_visit_topics(services->replicas, add_topic, report);
}

static void on_collected(struct kl_job *job)
{
    struct report *report = KL_CONTAINER_OF(job, struct report, job);
    const struct kl_describe_usage_response_topic_array all = report->response.topics;
    report->response.topics.count = 0;
    KL_EACH(topic, all) {
        if (kl_request_authorize_unlogged(report->request, KL_ACL_DESCRIBE, KL_RESOURCE_TOPIC,
                                          topic->name)) {
            all.items[report->response.topics.count++] = *topic;
        }
    }
    kl_request_finish(report->request, &report->response);
}

static void describe_usage(struct kl_request *request)
{
    struct report *report = KL_ARENA_NEW(request->arena, struct report);
    *report = (struct report){ .request = request,
                               .response = kl_describe_usage_response_defaults,
                               .job = { .work = collect, .done = on_collected } };
    if (!kl_request_authorize_cluster(request, KL_ACL_DESCRIBE)) {
        report->response.error_code = KL_WIRE_CLUSTER_AUTHORIZATION_FAILED;
        kl_request_finish(request, &report->response);
        return;
    }
    kl_executors_submit(request->services->executors, KL_WORK_USAGE, &report->job, request->loop);
}

const struct kl_api kl_usage_apis[] = {
    {
        .schema = &kl_describe_usage_schema,
        .versions = { 0, 0 },
        .listeners = KL_ON_BROKER,
        .is_advertised_extension = true,
        .handle = describe_usage,
    },
    { 0 },
};
