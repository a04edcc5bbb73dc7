/* Builds and sends ReportLoad requests. */
#include "balancer/load_reporter.h"

#include "balancer/traffic.h"
#include "klamm/base/alloc.h"
#include "klamm/cluster/calls.h"
#include "klamm/log/move.h"
#include "klamm/protocol/messages/report_load.h"

/* The partitions that are visited in one go, which is also the most in one request. */
#define STEP_PARTITIONS 2000
#define TIMEOUT_MS 5000
/* The most that the controller accepts. */
#define MAX_BYTES ((int64_t)1 << 48)

/* A position in the replica table, which stays meaningful when the table changes. */
struct position {
    struct kl_str topic; /* A heap copy, or null for the first topic. */
    size_t index;
};

struct kl_load_reporter {
    struct kl_replica_manager *replicas;
    bool is_stopped;

    struct kl_timer sample_timer;
    struct position sample_position;

    int64_t report_id; /* The report that is being sent, or 0. */
    struct position report_position;
    struct kl_report_load_request *request; /* In flight, or NULL. */
    struct kl_arena arena;                  /* Holds request. */
};

static void rewind_position(struct position *position)
{
    kl_str_free(position->topic);
    *position = (struct position){ 0 };
}

static size_t hosted_count(const struct kl_hosted_topic *topic)
{
    size_t count = 0;
    for (size_t i = 0; i < topic->partition_count; i++) {
        count += topic->partitions[i] != NULL;
    }
    return count;
}

/* Visits the next partitions. Returns true, and rewinds position, after the last. */
static bool visit_step(struct kl_load_reporter *reporter, struct position *position,
                       void (*visit)(struct kl_load_reporter *reporter,
                                     struct kl_partition *partition, size_t hosted_in_topic))
{
    const struct kl_hosted_topic first = { .name = position->topic };
    size_t visited = 0;
    KL_TREE_EACH_FROM(struct kl_hosted_topic, topic, &reporter->replicas->table->topics, &first) {
        const size_t hosted = hosted_count(topic);
        size_t index = kl_str_equal(topic->name, position->topic) ? position->index : 0;
        for (; index < topic->partition_count; index++) {
            if (topic->partitions[index] && visited++ == STEP_PARTITIONS) {
                rewind_position(position);
                *position = (struct position){ kl_str_dup(topic->name), index };
                return false;
            }
            if (topic->partitions[index]) {
                visit(reporter, topic->partitions[index], hosted);
            }
        }
    }
    rewind_position(position);
    return true;
}

static int64_t now_ms(const struct kl_load_reporter *reporter)
{
    return kl_loop_now_ms(reporter->replicas->options.control);
}

static void sample(struct kl_load_reporter *reporter, struct kl_partition *partition,
                   size_t hosted_in_topic)
{
    (void)hosted_in_topic;
    kl_traffic_sample(partition, now_ms(reporter));
}

static void on_sample_due(struct kl_timer *timer)
{
    struct kl_load_reporter *reporter =
        KL_CONTAINER_OF(timer, struct kl_load_reporter, sample_timer);
    const bool is_done = visit_step(reporter, &reporter->sample_position, sample);
    kl_timer_start(timer, is_done ? KL_TRAFFIC_SAMPLE_INTERVAL_MS : 1);
}

static void add_replica(struct kl_load_reporter *reporter, struct kl_partition *partition,
                        size_t hosted_in_topic)
{
    struct kl_log *log = partition->log;
    if (!log || partition->is_offline) {
        return;
    }
    struct kl_report_load_request_replica *replica =
        kl_report_load_request_replica_push(&reporter->arena, &reporter->request->replicas);
    replica->topic_id = partition->topic_id;
    replica->partition_index = partition->index;
    replica->size_bytes = kl_log_stats(log).size_bytes;
    if (reporter->request->report_id == 0) {
        replica->lag_records = kl_partition_stats(partition).lag_records;
        replica->lag_bytes = (int64_t)KL_MIN((double)replica->lag_records *
                                                 kl_bytes_per_offset(log, replica->size_bytes),
                                             (double)MAX_BYTES);
    }

    const struct kl_traffic_rates rates =
        kl_traffic_rates(partition, replica->size_bytes, now_ms(reporter));
    replica->write_bytes_per_s = rates.write_bytes_per_s;
    replica->read_bytes_per_s = rates.topic_read_bytes_per_s / (int64_t)hosted_in_topic;

    size_t target;
    int64_t copied_bytes;
    if (kl_log_move_progress(log, &target, &copied_bytes)) {
        replica->dir_copied_bytes = copied_bytes;
    }
}

static bool is_in_use(struct kl_log_manager_dir dir)
{
    return dir.holds_partitions && dir.is_online;
}

static void add_directories(struct kl_load_reporter *reporter)
{
    struct kl_log_manager *manager = reporter->replicas->options.log_manager;
    const size_t count = kl_log_manager_dir_count(manager);
    for (size_t i = 0; i < count; i++) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(manager, i);
        if (!is_in_use(dir)) {
            continue;
        }
        int64_t sharers = 1;
        for (size_t j = 0; j < count; j++) {
            const struct kl_log_manager_dir other = kl_log_manager_dir(manager, j);
            sharers += j != i && is_in_use(other) && other.device == dir.device;
        }
        *kl_report_load_request_directory_push(&reporter->arena, &reporter->request->directories) =
            (struct kl_report_load_request_directory){
                .id = dir.id,
                .free_bytes = KL_MIN(KL_MAX(dir.headroom_bytes, 0), MAX_BYTES) / sharers,
                .is_writable = !dir.is_full && !dir.is_stalled && !dir.is_cordoned,
            };
    }
}

static void begin_request(struct kl_load_reporter *reporter, int64_t report_id)
{
    reporter->request = kl_message_new(&kl_report_load_schema.request, &reporter->arena);
    reporter->request->broker_id = reporter->replicas->node_id;
    reporter->request->broker_epoch = kl_cluster_broker_epoch(reporter->replicas->options.cluster);
    reporter->request->report_id = report_id;
    add_directories(reporter);
}

static void drop_request(struct kl_load_reporter *reporter)
{
    reporter->request = NULL;
    kl_arena_fini(&reporter->arena);
}

static void send_next_part(struct kl_load_reporter *reporter);

/* A report that fails is given up. If the controller still wants it, its next heartbeat response
 * starts it again. */
static void on_reply(void *arg, enum kl_status status, const void *message)
{
    (void)status;
    struct kl_load_reporter *reporter = arg;
    const struct kl_report_load_response *response = message;
    const bool has_failed = !response || response->error_code != KL_WIRE_NONE;
    if (reporter->request->report_id != 0 && (reporter->request->is_last || has_failed)) {
        reporter->report_id = 0;
    }
    drop_request(reporter);
    if (reporter->report_id != 0 && !reporter->is_stopped) {
        send_next_part(reporter);
    }
}

static void send_request(struct kl_load_reporter *reporter)
{
    const struct kl_cluster_call call = {
        .schema = &kl_report_load_schema,
        .request = reporter->request,
        .timeout_ms = TIMEOUT_MS,
        .on_reply = on_reply,
        .arg = reporter,
    };
    kl_cluster_send(reporter->replicas->options.cluster, &call);
}

static void send_next_part(struct kl_load_reporter *reporter)
{
    begin_request(reporter, reporter->report_id);
    reporter->request->is_last = visit_step(reporter, &reporter->report_position, add_replica);
    send_request(reporter);
}

static void on_report_wanted(void *arg, int64_t report_id)
{
    struct kl_load_reporter *reporter = arg;
    if (reporter->report_id == 0) {
        reporter->report_id = report_id;
        rewind_position(&reporter->report_position);
        if (!reporter->request) {
            send_next_part(reporter);
        }
    }
}

void kl_load_reporter_report_moves(struct kl_load_reporter *reporter, struct kl_moves moves)
{
    if (reporter->request) {
        return;
    }
    begin_request(reporter, 0);
    KL_EACH(move, moves) {
        const struct kl_found_topic topic =
            kl_table_topic_by_id(reporter->replicas->table, move->topic_id);
        struct kl_partition *partition = kl_found_partition(&topic, move->partition_index, NULL);
        if (partition) {
            add_replica(reporter, partition, 1);
        }
    }
    if (reporter->request->replicas.count > 0) {
        send_request(reporter);
    } else {
        drop_request(reporter);
    }
}

struct kl_load_reporter *kl_load_reporter_new(struct kl_replica_manager *replicas)
{
    struct kl_load_reporter *reporter = KL_NEW(struct kl_load_reporter);
    reporter->replicas = replicas;
    kl_timer_init(&reporter->sample_timer, replicas->options.control, on_sample_due);
    return reporter;
}

void kl_load_reporter_start(struct kl_load_reporter *reporter)
{
    kl_cluster_on_load_report_wanted(reporter->replicas->options.cluster, on_report_wanted,
                                     reporter);
    kl_timer_start(&reporter->sample_timer, KL_TRAFFIC_SAMPLE_INTERVAL_MS);
}

void kl_load_reporter_stop(struct kl_load_reporter *reporter)
{
    reporter->is_stopped = true;
    kl_cluster_on_load_report_wanted(reporter->replicas->options.cluster, NULL, NULL);
    kl_timer_stop(&reporter->sample_timer);
}

void kl_load_reporter_free(struct kl_load_reporter *reporter)
{
    rewind_position(&reporter->sample_position);
    rewind_position(&reporter->report_position);
    kl_arena_fini(&reporter->arena);
    free(reporter);
}
