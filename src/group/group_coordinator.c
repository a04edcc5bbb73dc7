/* Starts and stops the group coordinator service, and defines its metrics and the configs of
 * __consumer_offsets. */
#include "klamm/group/group_coordinator.h"

#include "klamm/cluster/calls.h"
#include "klamm/config/config.h"
#include "klamm/group/shard.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(memory_bytes, "klamm_group_memory_bytes", KL_GAUGE, .is_collected = true,
          .help = "What groups and offsets count against klamm.group.max.memory.bytes.");

struct kl_group_coordinator {
    struct kl_coordinator *coordinator;
    struct kl_collector *collector;
    struct kl_group_memory memory;
};

static void collect(void *arg, struct kl_scrape *scrape)
{
    const struct kl_group_coordinator *groups = arg;
    kl_scrape_emit(scrape, &memory_bytes, atomic_load(&groups->memory.used_bytes), NULL);
}

static void describe_topic(const struct kl_config *config, struct kl_arena *arena,
                           struct kl_topic_creation *creation)
{
    const int32_t segment_bytes = kl_config_int(config, KL_SET_OFFSETS_TOPIC_SEGMENT_BYTES);
    struct kl_topic_setting *settings = KL_ARENA_ARRAY(arena, struct kl_topic_setting, 3);
    settings[0] = (struct kl_topic_setting){ "cleanup.policy", "compact" };
    settings[1] = (struct kl_topic_setting){ "compression.type", "producer" };
    settings[2] = (struct kl_topic_setting){ "segment.bytes",
                                             kl_arena_format(arena, "%d", segment_bytes).data };
    creation->settings = settings;
    creation->setting_count = 3;
    creation->partition_count = kl_config_int(config, KL_SET_OFFSETS_TOPIC_NUM_PARTITIONS);
}

static const struct kl_coordinator_kind kind = {
    .topic = KL_OFFSETS_TOPIC,
    .machine = &kl_group_state_machine,
    .logger = KL_LOGGER_GROUP,
    .write_timeout = KL_SET_OFFSETS_COMMIT_TIMEOUT_MS,
    .compression = KL_SET_OFFSETS_TOPIC_COMPRESSION_CODEC,
    .replication_factor = KL_SET_OFFSETS_TOPIC_REPLICATION_FACTOR,
    .describe_topic = describe_topic,
};

struct kl_group_coordinator *kl_group_coordinator_new(const struct kl_coordinator_host *host)
{
    struct kl_group_coordinator *groups = KL_NEW(struct kl_group_coordinator);
    groups->coordinator = kl_coordinator_new(host, &kind, &groups->memory);
    groups->collector = kl_collector_new(collect, groups);
    return groups;
}

void kl_group_coordinator_start(struct kl_group_coordinator *groups)
{
    kl_coordinator_start(groups->coordinator);
}

void kl_group_coordinator_stop(struct kl_group_coordinator *groups)
{
    kl_collector_free(groups->collector);
    groups->collector = NULL;
    kl_coordinator_stop(groups->coordinator);
}

void kl_group_coordinator_free(struct kl_group_coordinator *groups)
{
    kl_collector_free(groups->collector);
    kl_coordinator_free(groups->coordinator);
    free(groups);
}

struct kl_coordinator *kl_group_coordinator_runtime(const struct kl_group_coordinator *groups)
{
    return groups->coordinator;
}
