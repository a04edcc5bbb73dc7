/* Hashes keys with the 32-bit MurmurHash2 and the seed that Kafka's Java producer uses. */
#include "records/partitioner.h"

#define SEED 0x9747b28cU
#define MULTIPLIER 0x5bd1e995U

static uint32_t little_endian(const uint8_t *bytes, size_t size)
{
    uint32_t word = 0;
    for (size_t i = 0; i < size; i++) {
        word |= (uint32_t)bytes[i] << (8 * i);
    }
    return word;
}

size_t kl_partition_of_key(struct kl_bytes key, size_t partition_count)
{
    uint32_t hash = SEED ^ (uint32_t)key.size;
    for (; key.size >= 4; key.data += 4, key.size -= 4) {
        const uint32_t word = little_endian(key.data, 4) * MULTIPLIER;
        hash = (hash * MULTIPLIER) ^ ((word ^ (word >> 24)) * MULTIPLIER);
    }
    if (key.size > 0) {
        hash = (hash ^ little_endian(key.data, key.size)) * MULTIPLIER;
    }
    hash = (hash ^ (hash >> 13)) * MULTIPLIER;
    return ((hash ^ (hash >> 15)) & INT32_MAX) % partition_count;
}
