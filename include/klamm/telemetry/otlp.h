/* Reads the gauges and sums of an OpenTelemetry MetricsData message, in which clients push their
 * metrics. Kafka's clients send no other kind, and this skips any other.
 * Threads: any. */
#pragma once

#include "klamm/base/slice.h"
#include "klamm/base/status.h"

/* The most text for a point's attributes. A point whose own attributes are longer is skipped,
 * because without them it could not be told from the metric's other points. Its resource's
 * attributes are the same for every point, so those that do not fit are just left out. */
#define KL_OTLP_MAX_ATTRIBUTES_BYTES 256

struct kl_otlp_point {
    struct kl_str name;
    /* The point's attributes and then its resource's, as "key=value,key=value". */
    struct kl_str attributes;
    double value;
    bool is_counter; /* A sum that never decreases. */
};

/* Calls on_point for each data point, which is valid only during that call. KL_INVALID if the
 * message is malformed, possibly after some calls. */
KL_MUST_USE enum kl_status kl_otlp_read(struct kl_bytes message,
                                        void (*on_point)(void *arg, const struct kl_otlp_point *),
                                        void *arg, struct kl_error *error);
