/* Answers DescribeNode, and reports on the process and its listeners. */
#include "report/reporter.h"

#include "klamm/base/clock.h"
#include "klamm/base/executor.h"
#include "klamm/metrics/process.h"
#include "klamm/metrics/refusals.h"
#include "klamm/net/status.h"
#include "report/groups.h"
#include "report/traffic.h"

/* A report may wait briefly for a lag measurement, which should not hold up another viewer's. */
#define THREAD_COUNT 2

struct kl_reporter {
    const struct kl_services *services;
    struct kl_node_health *health;
    struct kl_lag_monitor *lag;

    pthread_mutex_t executor_mutex;
    struct kl_executor *executor; /* NULL once stopped. */

    pthread_mutex_t traffic_mutex;
    struct kl_traffic_sampler *traffic; /* NULL on a node without the broker role. */
};

struct draft {
    struct kl_arena *arena;
    struct kl_describe_node_response *report;
};

struct report_job {
    struct kl_job job;
    struct kl_request *request;
    struct kl_arena *arena;
    const struct kl_describe_node_response *report;
};

static void add_refusal(void *arg, const struct kl_refusal *refusal, int64_t count, int64_t age_ms)
{
    const struct draft *draft = arg;
    *kl_describe_node_response_refusal_push(draft->arena, &draft->report->refusals) =
        (struct kl_describe_node_response_refusal){
            .limit = kl_arena_str(draft->arena, kl_str_from(refusal->limit)),
            .listener = kl_arena_str(draft->arena, kl_str_from(refusal->listener)),
            .address = kl_arena_str(draft->arena, refusal->address),
            .client_id = kl_arena_str(draft->arena, refusal->client_id),
            .is_delay = refusal->is_delay,
            .count = count,
            .age_ms = age_ms,
        };
}

static void add_listeners(const struct draft *draft, struct kl_socket_server *server)
{
    if (!server) {
        return;
    }
    struct kl_socket_server_status status;
    kl_socket_server_summarise(server, draft->arena, &status);
    draft->report->connections += (int64_t)status.connections;
    KL_EACH(listener, status.listeners) {
        if (!listener->is_accepting) {
            *kl_describe_node_response_listener_push(draft->arena, &draft->report->blocked) =
                (struct kl_describe_node_response_listener){
                    .name = kl_str_from(listener->name),
                    .stopped_by = kl_str_from(listener->stopped_by),
                    .backlog = (int64_t)listener->backlog,
                };
        }
    }
}

const struct kl_describe_node_response *
kl_reporter_report(struct kl_reporter *reporter, const struct kl_describe_node_request *request,
                   struct kl_arena *arena)
{
    struct kl_describe_node_response *report =
        kl_message_new(&kl_describe_node_schema.response, arena);
    struct draft draft = { arena, report };
    report->bytes_in = report->bytes_out = report->produce_rate = report->fetch_rate = -1;
    report->uptime_ms = KL_MAX(kl_wall_ms() - kl_process_start_time_ms(), 0);
    report->memory_bytes = kl_process_resident_bytes();
    report->unready = kl_str_from(kl_node_health_why_unready(reporter->health, arena));
    kl_refusals_visit(add_refusal, &draft);
    add_listeners(&draft, reporter->services->broker_socket_server);
    add_listeners(&draft, reporter->services->controller_socket_server);
    if (reporter->traffic) {
        pthread_mutex_lock(&reporter->traffic_mutex);
        kl_traffic_sampler_report(reporter->traffic, request, arena, report);
        pthread_mutex_unlock(&reporter->traffic_mutex);
        kl_groups_report(reporter->services, reporter->lag, request, arena, report);
    }
    return report;
}

static void make_report(struct kl_job *job)
{
    struct report_job *work = KL_CONTAINER_OF(job, struct report_job, job);
    work->report =
        kl_reporter_report(work->request->services->reporter, work->request->body, work->arena);
}

static void send_report(struct kl_job *job)
{
    const struct report_job *work = KL_CONTAINER_OF(job, struct report_job, job);
    struct kl_describe_node_response response = *work->report;
    kl_request_finish(work->request, &response);
}

void kl_reporter_handle(struct kl_request *request)
{
    struct kl_reporter *reporter = request->services->reporter;
    struct report_job *work = KL_ARENA_NEW(request->arena, struct report_job);
    *work = (struct report_job){ { .work = make_report, .done = send_report },
                                 request,
                                 kl_arena_new_child(request->arena) };
    pthread_mutex_lock(&reporter->executor_mutex);
    const bool is_running = reporter->executor != NULL;
    if (is_running) {
        kl_executor_submit(reporter->executor, &work->job, request->loop);
    }
    pthread_mutex_unlock(&reporter->executor_mutex);
    if (!is_running) {
        struct kl_describe_node_response response = kl_describe_node_response_defaults;
        response.error_code = KL_WIRE_BROKER_NOT_AVAILABLE;
        kl_request_finish(request, &response);
    }
}

struct kl_reporter *kl_reporter_new(const struct kl_services *services,
                                    struct kl_node_health *health, struct kl_lag_monitor *lag)
{
    struct kl_reporter *reporter = KL_NEW(struct kl_reporter);
    reporter->services = services;
    reporter->health = health;
    reporter->lag = lag;
    reporter->executor = kl_executor_new("reports", THREAD_COUNT);
    reporter->traffic = lag ? kl_traffic_sampler_new(services->replicas) : NULL;
    pthread_mutex_init(&reporter->executor_mutex, NULL);
    pthread_mutex_init(&reporter->traffic_mutex, NULL);
    return reporter;
}

void kl_reporter_stop(struct kl_reporter *reporter)
{
    pthread_mutex_lock(&reporter->executor_mutex);
    struct kl_executor *executor = reporter->executor;
    reporter->executor = NULL;
    pthread_mutex_unlock(&reporter->executor_mutex);
    kl_executor_free(executor);
}

void kl_reporter_free(struct kl_reporter *reporter)
{
    if (reporter->traffic) {
        kl_traffic_sampler_free(reporter->traffic);
    }
    pthread_mutex_destroy(&reporter->traffic_mutex);
    pthread_mutex_destroy(&reporter->executor_mutex);
    free(reporter);
}
