/* Gives the status page the durations of a broker's requests.
 * Threads: any. */
#pragma once

#include <stdint.h>

struct kl_series;

/* The API's series of klamm_request_duration_seconds, which has kl_latency_buckets and is never
 * removed. NULL until the broker has answered such a request. */
const struct kl_series *kl_api_broker_durations(int16_t key);
