/* Limits on how much metadata clients may create. They exist because every node holds all metadata
 * in memory.
 * Threads: the control loop. */
#pragma once

#include "klamm/controller/operation.h"

/* Checks that adding count partitions to the topic stays within klamm.max.partitions. op->image
 * must be up to date. */
struct kl_api_error kl_check_partition_limit(struct kl_operation *op, struct kl_str topic,
                                             size_t count);

/* Checks a record that has raised the image's stored size to stored_bytes against
 * klamm.max.metadata.bytes. */
struct kl_api_error kl_check_metadata_size_limit(struct kl_operation *op,
                                                 const struct kl_schema *schema, const void *record,
                                                 size_t stored_bytes);
