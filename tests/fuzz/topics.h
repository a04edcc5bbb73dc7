/* The metadata that the vocabulary assumes: the topics "a" and "b", of two partitions each. */
#pragma once

#include "klamm/metadata/image.h"
#include "klamm/protocol/types.h"

/* As framed records, a metadata.version first. */
struct kl_bytes_array fuzz_topic_records(struct kl_arena *arena);

/* The caller releases it. */
const struct kl_image *fuzz_topic_image(void);
