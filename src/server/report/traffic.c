/* Samples a broker's traffic counters. The broker's rates are the sums of its topics' rates, so a
 * deleted topic, whose counters vanish, does not disturb them. */
#include "report/traffic.h"

#include "klamm/api/stats.h"
#include "klamm/base/clock.h"
#include "klamm/base/map.h"
#include "klamm/base/vec.h"
#include "klamm/metrics/metrics.h"
#include "klamm/replica/topic_stats.h"
#include "report/query.h"

/* Viewers share a sample for this long. */
#define MIN_INTERVAL_MS 1000

/* An average over more than this would not describe the present. */
#define MAX_INTERVAL_MS 10000

#define UNKNOWN (-1.0)

struct topic {
    struct kl_topic_stats stats;
    struct kl_describe_node_response_topic row;
};

struct sample {
    int64_t taken_at_ms;
    double seconds; /* Since the sample before; 0 if there are no rates. */
    struct kl_arena arena;
    KL_VEC(struct topic *) topics; /* In the order of by_importance. */
    struct kl_map by_name;
    const struct kl_topic_stats *shared; /* Any topic that shares_counters, or NULL. */
    int64_t *produce_counts;             /* For each bucket of latency. */
    int64_t fetch_count;
    struct kl_describe_node_response rates; /* Only the broker's rates are set. */
};

struct kl_traffic_sampler {
    struct kl_replica_manager *replicas;
    struct sample latest;
    struct sample previous; /* Empty, except while latest is being taken. */
};

/* A counter that has gone back belongs to a topic that left this broker and has returned. */
static double rate_of(const struct sample *sample, int64_t before, int64_t now)
{
    return sample->seconds > 0 ? (double)(now >= before ? now - before : now) / sample->seconds
                               : UNKNOWN;
}

static void add_topic(void *arg, const struct kl_topic_stats *stats)
{
    struct kl_traffic_sampler *traffic = arg;
    struct sample *sample = &traffic->latest;
    struct topic *topic = KL_ARENA_NEW(&sample->arena, struct topic);
    topic->stats = *stats;
    topic->stats.name = kl_arena_str(&sample->arena, stats->name);
    kl_map_put(&sample->by_name, kl_str_bytes(topic->stats.name), topic);
    KL_VEC_PUSH(&sample->topics, topic);

    const struct topic *known = kl_map_get(&traffic->previous.by_name, kl_str_bytes(stats->name));
    /* The counters of a topic that is new on this broker started at 0. */
    const bool is_known = known && kl_uuid_equal(known->stats.id, stats->id);
    struct kl_topic_stats before = is_known ? known->stats : (struct kl_topic_stats){ 0 };
    if (stats->shares_counters) {
        before = traffic->previous.shared ? *traffic->previous.shared : *stats;
    }
    struct kl_describe_node_response_topic *row = &topic->row;
    *row = (struct kl_describe_node_response_topic){
        .topic_id = stats->id,
        .size_bytes = stats->size_bytes,
        .under_min_isr = stats->under_min_isr,
        .bytes_in = rate_of(sample, before.bytes_in, stats->bytes_in),
        .bytes_out = rate_of(sample, before.bytes_out, stats->bytes_out),
        .records_in = rate_of(sample, before.records_in, stats->records_in),
    };
    if (sample->seconds > 0 && !(stats->shares_counters && sample->shared)) {
        sample->rates.bytes_in += row->bytes_in;
        sample->rates.bytes_out += row->bytes_out;
    }
    if (stats->shares_counters) {
        sample->shared = sample->shared ? sample->shared : &topic->stats;
        row->bytes_in = row->bytes_out = row->records_in = UNKNOWN;
    }
}

static void add_requests(struct sample *sample, const struct sample *previous)
{
    const size_t bucket_count = kl_latency_buckets.count + 1;
    const struct kl_series *produce = kl_api_broker_durations(KL_API_PRODUCE);
    const struct kl_series *fetch = kl_api_broker_durations(KL_API_FETCH);
    sample->fetch_count = fetch ? kl_series_read(fetch) : 0;
    sample->produce_counts = KL_ARENA_ARRAY(&sample->arena, int64_t, bucket_count);
    if (produce) {
        kl_series_read_buckets(produce, sample->produce_counts);
    }
    if (sample->seconds == 0) {
        return;
    }
    struct kl_describe_node_response *rates = &sample->rates;
    rates->fetch_rate = rate_of(sample, previous->fetch_count, sample->fetch_count);
    rates->produce_buckets = kl_describe_node_response_bucket_array(&sample->arena, bucket_count);
    for (size_t i = 0; i < bucket_count; i++) {
        const double rate = rate_of(sample, previous->produce_counts[i], sample->produce_counts[i]);
        rates->produce_buckets.items[i].rate = rate;
        rates->produce_rate += rate;
    }
}

/* Topics that refuse writes come first, then the busiest, then the largest. */
static int by_importance(const void *left, const void *right)
{
    const struct kl_describe_node_response_topic *a = &(*(struct topic *const *)left)->row;
    const struct kl_describe_node_response_topic *b = &(*(struct topic *const *)right)->row;
    if (a->under_min_isr != b->under_min_isr) {
        return a->under_min_isr > b->under_min_isr ? -1 : 1;
    }
    const double busier = (b->bytes_in + b->bytes_out) - (a->bytes_in + a->bytes_out);
    if (busier != 0) {
        return busier > 0 ? 1 : -1;
    }
    return (a->size_bytes < b->size_bytes) - (a->size_bytes > b->size_bytes);
}

static void sample_fini(struct sample *sample)
{
    KL_VEC_FINI(&sample->topics);
    kl_map_fini(&sample->by_name);
    kl_arena_fini(&sample->arena);
    *sample = (struct sample){ 0 };
}

static void take_sample(struct kl_traffic_sampler *traffic, int64_t now_ms)
{
    const int64_t interval_ms = now_ms - traffic->latest.taken_at_ms;
    struct sample *sample = &traffic->latest;
    traffic->previous = *sample;
    *sample = (struct sample){ .taken_at_ms = now_ms };
    if (interval_ms <= MAX_INTERVAL_MS) {
        sample->seconds = (double)interval_ms / 1000;
    }
    kl_replica_manager_visit_topics(traffic->replicas, add_topic, traffic);
    add_requests(sample, &traffic->previous);
    if (sample->topics.count > 1) {
        qsort(sample->topics.items, sample->topics.count, sizeof(struct topic *), by_importance);
    }
    sample_fini(&traffic->previous);
}

static void list_topics(const struct sample *sample, struct kl_str search, struct kl_arena *arena,
                        struct kl_describe_node_response *report)
{
    KL_EACH(topic, sample->topics) {
        if ((*topic)->row.under_min_isr == 0 && !kl_name_matches((*topic)->stats.name, search)) {
            continue;
        }
        if (report->topics.count == KL_REPORT_MAX_TOPICS) {
            report->has_more_topics = true;
            return;
        }
        *kl_describe_node_response_topic_push(arena, &report->topics) = (*topic)->row;
    }
}

static void list_partitions(struct kl_replica_manager *replicas,
                            const struct kl_describe_node_request *request, struct kl_arena *arena,
                            struct kl_describe_node_response *report)
{
    for (size_t i = 0; i < KL_MIN(request->partitions.count, KL_REPORT_MAX_DETAILS); i++) {
        const int32_t index = request->partitions.items[i];
        struct kl_replica_stats stats;
        if (kl_replica_manager_replica_stats(replicas, request->topic, index, &stats) &&
            stats.state.role == KL_ROLE_LEADER) {
            *kl_describe_node_response_partition_push(arena, &report->partitions) =
                (struct kl_describe_node_response_partition){
                    .partition_index = index,
                    .start_offset = stats.state.log_start_offset,
                    .high_watermark = stats.state.high_watermark,
                    .size_bytes = stats.size_bytes,
                    .is_under_min_isr = stats.is_under_min_isr,
                };
        }
    }
}

void kl_traffic_sampler_report(struct kl_traffic_sampler *traffic,
                               const struct kl_describe_node_request *request,
                               struct kl_arena *arena, struct kl_describe_node_response *report)
{
    const int64_t now_ms = kl_monotonic_ms();
    if (now_ms - traffic->latest.taken_at_ms >= MIN_INTERVAL_MS) {
        take_sample(traffic, now_ms);
    }
    if (traffic->latest.seconds > 0) {
        const struct kl_describe_node_response *rates =
            kl_message_copy(&kl_describe_node_schema.response, &traffic->latest.rates, arena);
        report->bytes_in = rates->bytes_in;
        report->bytes_out = rates->bytes_out;
        report->produce_rate = rates->produce_rate;
        report->fetch_rate = rates->fetch_rate;
        report->produce_buckets = rates->produce_buckets;
    }
    list_topics(&traffic->latest, request->topic_search, arena, report);
    if (request->topic.data) {
        list_partitions(traffic->replicas, request, arena, report);
    }
}

struct kl_traffic_sampler *kl_traffic_sampler_new(struct kl_replica_manager *replicas)
{
    struct kl_traffic_sampler *traffic = KL_NEW(struct kl_traffic_sampler);
    traffic->replicas = replicas;
    traffic->latest.taken_at_ms = INT32_MIN;
    return traffic;
}

void kl_traffic_sampler_free(struct kl_traffic_sampler *traffic)
{
    sample_fini(&traffic->latest);
    free(traffic);
}
