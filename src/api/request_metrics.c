/* Records the count, duration and error codes of requests, for each API. */
#include "request_metrics.h"

#include <stdatomic.h>

#include "klamm/api/stats.h"
#include "klamm/metrics/metrics.h"

/* One slot for each error code; Kafka's highest code is below this. Slot 0 counts
 * UNKNOWN_SERVER_ERROR, whose code is -1. */
#define ERROR_SLOTS 192

KL_METRIC(requests, "klamm_requests_total", KL_COUNTER, .labels = { "role", "api" },
          .help = "Requests that have been answered.");
KL_METRIC(durations, "klamm_request_duration_seconds", KL_HISTOGRAM, .labels = { "role", "api" },
          .per_unit = KL_FROM_NS, .buckets = &kl_latency_buckets,
          .help = "Time from a request's last byte to its reply, any long poll included.");
KL_METRIC(errors, "klamm_request_errors_total", KL_COUNTER, .labels = { "role", "api", "error" },
          .help = "Error codes in replies; one reply may hold several.");

/* Each series is created on first use, so that a scrape lists only the APIs and errors that have
 * occurred. */
struct kl_request_metrics {
    struct kl_str role;
    struct kl_str api;
    _Atomic(struct kl_series *) requests;
    _Atomic(struct kl_series *) durations;
    _Atomic(struct kl_series *) errors[ERROR_SLOTS];
};

struct kl_request_metrics *kl_request_metrics_new(const struct kl_api_schema *schema,
                                                  enum kl_api_listener listener)
{
    struct kl_request_metrics *metrics = KL_NEW(struct kl_request_metrics);
    metrics->role = listener == KL_ON_BROKER ? KL_STR("broker") : KL_STR("controller");
    metrics->api = kl_str_from(schema->name);
    return metrics;
}

/* Returns the series cached in slot, creating it on first use. Two threads that race get the same
 * series, and the extra reference is harmless. */
static struct kl_series *series_in(_Atomic(struct kl_series *) *slot,
                                   const struct kl_metric *metric,
                                   const struct kl_request_metrics *metrics, const char *error)
{
    struct kl_series *series = atomic_load_explicit(slot, memory_order_acquire);
    if (KL_UNLIKELY(!series)) {
        series = KL_SERIES(metric, metrics->role, metrics->api, kl_str_from(error));
        atomic_store_explicit(slot, series, memory_order_release);
    }
    return series;
}

void kl_request_metrics_count_request(struct kl_request_metrics *metrics, int64_t duration_ns)
{
    kl_series_add(series_in(&metrics->requests, &requests, metrics, NULL), 1);
    kl_series_observe(series_in(&metrics->durations, &durations, metrics, NULL), duration_ns);
}

void kl_request_metrics_count_error(struct kl_request_metrics *metrics, int16_t code)
{
    if (code <= 0 || code >= ERROR_SLOTS) {
        code = KL_WIRE_UNKNOWN_SERVER_ERROR;
    }
    kl_series_add(
        series_in(&metrics->errors[KL_MAX(code, 0)], &errors, metrics, kl_wire_error_name(code)),
        1);
}

const struct kl_series *kl_api_broker_durations(int16_t key)
{
    return atomic_load(&kl_route_find(KL_ON_BROKER, key)->metrics->durations);
}
