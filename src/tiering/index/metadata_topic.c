/* Describes the topic __remote_log_metadata, and maps partitions to its partitions. */
#include "klamm/base/endian.h"
#include "klamm/config/config.h"
#include "klamm/tiering/metadata_record.h"

/* MurmurHash2 of four bytes, with the seed that Kafka's partitioners use. */
static uint32_t murmur2(uint32_t little_endian_word)
{
    const uint32_t multiplier = 0x5bd1e995;
    uint32_t mixed = little_endian_word * multiplier;
    mixed = (mixed ^ (mixed >> 24U)) * multiplier;
    uint32_t hash = ((0x9747b28cU ^ 4U) * multiplier) ^ mixed;
    hash = (hash ^ (hash >> 13U)) * multiplier;
    return hash ^ (hash >> 15U);
}

/* Java's Long.hashCode of eight big-endian bytes. */
static uint32_t hash_long(const uint8_t *bytes)
{
    return (uint32_t)kl_load_i32(bytes) ^ (uint32_t)kl_load_i32(bytes + 4);
}

int32_t kl_remote_metadata_partition(struct kl_uuid topic_id, int32_t partition, int32_t count)
{
    /* Java's Objects.hash of the id's low half, its high half and the partition. */
    uint32_t hash = 31 + hash_long(topic_id.bytes + 8);
    hash = (31 * hash) + hash_long(topic_id.bytes);
    hash = (31 * hash) + (uint32_t)partition;
    return (int32_t)(murmur2(__builtin_bswap32(hash)) & INT32_MAX) % count;
}

struct kl_topic_creation kl_remote_metadata_topic(const struct kl_config *config,
                                                  size_t broker_count, struct kl_arena *arena)
{
    int32_t factor = kl_config_int(config, KL_SET_RLMM_TOPIC_REPLICATION_FACTOR);
    /* The default is low when the quorum has one voter, but such a cluster may have more brokers.
     */
    if (!kl_config_is_set(config, KL_SET_RLMM_TOPIC_REPLICATION_FACTOR) &&
        !kl_config_is_set(config, KL_SET_OFFSETS_TOPIC_REPLICATION_FACTOR)) {
        factor = KL_MAX(factor, (int32_t)KL_MIN(broker_count, KL_SAFE_REPLICATION_FACTOR));
    }
    const int32_t min_isr = KL_MIN(kl_config_int(config, KL_SET_RLMM_TOPIC_MIN_ISR), factor);
    const struct kl_topic_setting settings[] = {
        { "cleanup.policy", "delete" },
        { "retention.ms",
          kl_arena_format(arena, "%s", kl_config_text(config, KL_SET_RLMM_TOPIC_RETENTION_MS))
              .data },
        { "retention.bytes", "-1" },
        { "min.insync.replicas", kl_arena_format(arena, "%d", min_isr).data },
        { "max.message.bytes", "1048588" },
        { "unclean.leader.election.enable", "false" },
        { "remote.storage.enable", "false" },
        /* A record lets the replicas delete a local segment, so it must survive a power failure. */
        { "flush.messages", "1" },
    };
    return (struct kl_topic_creation){
        .name = KL_STR(KL_REMOTE_METADATA_TOPIC),
        .partition_count = kl_config_int(config, KL_SET_RLMM_TOPIC_PARTITIONS),
        .replication_factor = (int16_t)factor,
        .settings = memcpy(kl_arena_alloc(arena, sizeof(settings)), settings, sizeof(settings)),
        .setting_count = KL_COUNT_OF(settings),
    };
}
