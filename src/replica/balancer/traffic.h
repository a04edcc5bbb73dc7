/* Estimates a replica's traffic over the last five to ten minutes, from two earlier samples of its
 * log end offset and of its topic's byte counter.
 * Threads: the control loop. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define KL_TRAFFIC_SAMPLE_INTERVAL_MS 300000

struct kl_log;
struct kl_partition;

struct kl_traffic_sample {
    int64_t at_ms;
    int64_t end_offset;
    int64_t topic_bytes_out;
};

/* Embedded in a partition. A zeroed struct has no samples. */
struct kl_traffic {
    bool has_samples;
    struct kl_traffic_sample older;
    struct kl_traffic_sample newer;
};

/* Call when the partition's assignment or log has changed. A replica is measured only while it is
 * in the ISR, because catching up is not traffic. */
void kl_traffic_update(struct kl_partition *partition, int64_t now_ms);

/* Call every KL_TRAFFIC_SAMPLE_INTERVAL_MS. */
void kl_traffic_sample(struct kl_partition *partition, int64_t now_ms);

/* The mean for a log of size_bytes, or 0 if it is empty. */
double kl_bytes_per_offset(struct kl_log *log, int64_t size_bytes);

struct kl_traffic_rates {
    int64_t write_bytes_per_s;
    int64_t topic_read_bytes_per_s; /* From all of the topic's replicas on this broker. */
};

/* size_bytes is the size of the partition's log. */
struct kl_traffic_rates kl_traffic_rates(struct kl_partition *partition, int64_t size_bytes,
                                         int64_t now_ms);
