/* The metadata that field_values.c assumes: the topics "a" and "b", with two partitions each. */
#pragma once

#include "klamm/metadata/image.h"
#include "klamm/protocol/types.h"

/* Returns the encoded metadata records, starting with one that sets metadata.version. */
struct kl_bytes_array fuzz_topic_records(struct kl_arena *arena);

/* Returns the metadata image of those records. The caller releases it. */
const struct kl_image *fuzz_topic_image(void);
