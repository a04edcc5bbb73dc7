/* Chooses a key's partition as Kafka's Java producer does.
 * Threads: any. */
#pragma once

#include "klamm/base/slice.h"

size_t kl_partition_of_key(struct kl_bytes key, size_t partition_count);
