/* The request metrics of one API on one kind of listener.
 * Threads: any. */
#pragma once

#include <stdint.h>

#include "table.h"

/* Lasts as long as the process. */
struct kl_api_meter *kl_api_meter_new(const struct kl_api_schema *schema,
                                      enum kl_api_listener listener);

void kl_api_meter_count_request(struct kl_api_meter *meter, int64_t duration_ns);
void kl_api_meter_count_error(struct kl_api_meter *meter, int16_t code);
