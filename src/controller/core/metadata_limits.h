/* The limits on what clients may have the cluster store. Every node holds all of it in memory.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* Whether the topic may get that many more partitions. op->image must be up to date. */
struct kl_api_error kl_check_partition_limit(struct kl_operation *op, struct kl_str topic,
                                             size_t count);

/* Whether a record may stand that has raised the image's stored_bytes to that. */
struct kl_api_error kl_check_metadata_size_limit(struct kl_operation *op,
                                                 const struct kl_schema *schema, const void *record,
                                                 size_t stored_bytes);
