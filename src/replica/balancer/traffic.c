/* Samples a replica's counters, and turns them into rates. */
#include "balancer/traffic.h"

#include "partition/partition.h"

/* A shorter measurement counts as this long, so that one burst does not look like heavy traffic. */
#define MIN_WINDOW_MS 10000

static struct kl_traffic_sample sample_of(struct kl_partition *partition, int64_t now_ms)
{
    return (struct kl_traffic_sample){ now_ms, kl_log_offsets(partition->log).end,
                                       kl_series_read(partition->bytes_out) };
}

void kl_traffic_update(struct kl_partition *partition, int64_t now_ms)
{
    struct kl_traffic *traffic = &partition->traffic;
    const bool is_measured = partition->log && partition->assignment.is_in_isr;
    if (is_measured && !traffic->has_samples) {
        traffic->older = traffic->newer = sample_of(partition, now_ms);
    }
    traffic->has_samples = is_measured;
}

void kl_traffic_sample(struct kl_partition *partition, int64_t now_ms)
{
    struct kl_traffic *traffic = &partition->traffic;
    if (traffic->has_samples) {
        traffic->older = traffic->newer;
        traffic->newer = sample_of(partition, now_ms);
    }
}

double kl_bytes_per_offset(struct kl_log *log, int64_t size_bytes)
{
    const struct kl_log_offsets offsets = kl_log_offsets(log);
    const int64_t count = offsets.end - offsets.local_start;
    return count > 0 ? (double)size_bytes / (double)count : 0;
}

struct kl_traffic_rates kl_traffic_rates(struct kl_partition *partition, int64_t size_bytes,
                                         int64_t now_ms)
{
    if (!partition->traffic.has_samples) {
        return (struct kl_traffic_rates){ 0 };
    }
    const struct kl_traffic_sample then = partition->traffic.older;
    const double seconds = (double)KL_MAX(now_ms - then.at_ms, MIN_WINDOW_MS) / 1000;
    /* Retention and compaction change the size too, so writes are counted in offsets. */
    const double written = (double)KL_MAX(kl_log_offsets(partition->log).end - then.end_offset, 0) *
                           kl_bytes_per_offset(partition->log, size_bytes);
    const double read = (double)(kl_series_read(partition->bytes_out) - then.topic_bytes_out);
    return (struct kl_traffic_rates){ (int64_t)KL_MIN(written / seconds, (double)INT32_MAX),
                                      (int64_t)(read / seconds) };
}
