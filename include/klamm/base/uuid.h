/* Kafka's 128-bit UUIDs, which identify topics, log directories, broker incarnations and the
 * cluster.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "klamm/base/slice.h"

struct kl_uuid {
    uint8_t bytes[16];
};

/* A UUID as 22 characters of unpadded URL-safe base64, with a terminating NUL. */
struct kl_uuid_text {
    char text[23];
};

static inline bool kl_uuid_equal(struct kl_uuid a, struct kl_uuid b)
{
    return memcmp(a.bytes, b.bytes, sizeof(a.bytes)) == 0;
}

static inline bool kl_uuid_is_zero(struct kl_uuid id)
{
    return kl_uuid_equal(id, (struct kl_uuid){ { 0 } });
}

/* Returns a random UUID that is not one of Kafka's reserved ids, and whose text does not start
 * with a dash. */
struct kl_uuid kl_uuid_random(void);

struct kl_uuid_text kl_uuid_format(struct kl_uuid id);
bool kl_uuid_parse(struct kl_str text, struct kl_uuid *id);
