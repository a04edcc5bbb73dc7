/* Loads and stores big-endian integers at any alignment, as Kafka encodes them on the wire and
 * on disk.
 * Threads: any. */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

static inline int16_t kl_load_i16(const uint8_t *at)
{
    uint16_t raw;
    memcpy(&raw, at, sizeof(raw));
    return (int16_t)be16toh(raw);
}

static inline void kl_store_i16(uint8_t *at, int16_t value)
{
    const uint16_t raw = htobe16((uint16_t)value);
    memcpy(at, &raw, sizeof(raw));
}

static inline int32_t kl_load_i32(const uint8_t *at)
{
    uint32_t raw;
    memcpy(&raw, at, sizeof(raw));
    return (int32_t)be32toh(raw);
}

static inline void kl_store_i32(uint8_t *at, int32_t value)
{
    const uint32_t raw = htobe32((uint32_t)value);
    memcpy(at, &raw, sizeof(raw));
}

static inline int64_t kl_load_i64(const uint8_t *at)
{
    uint64_t raw;
    memcpy(&raw, at, sizeof(raw));
    return (int64_t)be64toh(raw);
}

static inline void kl_store_i64(uint8_t *at, int64_t value)
{
    const uint64_t raw = htobe64((uint64_t)value);
    memcpy(at, &raw, sizeof(raw));
}
