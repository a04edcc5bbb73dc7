/* The request metrics of one API on either the broker or the controller listeners.
 * Threads: any. */
#pragma once

#include <stdint.h>

#include "table.h"

/* The result is never freed. */
struct kl_request_metrics *kl_request_metrics_new(const struct kl_api_schema *schema,
                                                  enum kl_api_listener listener);

void kl_request_metrics_count_request(struct kl_request_metrics *metrics, int64_t duration_ns);
void kl_request_metrics_count_error(struct kl_request_metrics *metrics, int16_t code);
