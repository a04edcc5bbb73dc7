/* Starts and stops the group coordinator service, and defines its metrics and the configs of
 * __consumer_offsets. */
#include "klamm/group/group_coordinator.h"

#include <stdio.h>

#include "klamm/cluster/calls.h"
#include "klamm/config/config.h"
#include "klamm/group/shard.h"
#include "klamm/metrics/metrics.h"
#include "klamm/replica/replica_manager.h"

#define MAX_SERIES 10000

KL_METRIC(group_count, "klamm_groups", KL_GAUGE, .labels = { "type", "state" },
          .is_collected = true, .help = "Groups that this broker coordinates.");
KL_METRIC(member_count, "klamm_group_members", KL_GAUGE, .labels = { "group" },
          .max_series = MAX_SERIES, .is_collected = true,
          .help = "Members of each group that this broker coordinates.");
KL_METRIC(committed_offset, "klamm_group_committed_offset", KL_GAUGE,
          .labels = { "group", "topic", "partition" }, .max_series = MAX_SERIES,
          .is_collected = true, .help = "The offset that a group has committed.");
KL_METRIC(lag, "klamm_group_lag", KL_GAUGE, .labels = { "group", "topic", "partition" },
          .max_series = MAX_SERIES, .is_collected = true,
          .help = "How far a committed offset is behind the high watermark, for the partitions "
                  "that the group's coordinator has a replica of.");
KL_METRIC(memory_bytes, "klamm_group_memory_bytes", KL_GAUGE, .is_collected = true,
          .help = "What groups and offsets count against klamm.group.max.memory.bytes.");

struct kl_group_coordinator {
    struct kl_coordinator *coordinator;
    struct kl_replica_manager *replicas;
    struct kl_collector *collector;
    struct kl_group_memory memory;
};

struct collection {
    struct kl_group_coordinator *groups;
    struct kl_scrape *scrape;
};

static void emit_group(void *arg, const struct kl_group_summary *group)
{
    const struct collection *collection = arg;
    KL_EMIT(collection->scrape, &group_count, 1, kl_str_from(group->type),
            kl_str_from(kl_group_state_name(group->state)));
    KL_EMIT(collection->scrape, &member_count, (int64_t)group->member_count, group->id);
}

static void emit_offset(void *arg, struct kl_str group_id, struct kl_str topic, int32_t index,
                        int64_t offset)
{
    const struct collection *collection = arg;
    if (offset < 0) {
        return;
    }
    char text[16];
    const struct kl_str label = { text, (size_t)snprintf(text, sizeof(text), "%d", index) };
    KL_EMIT(collection->scrape, &committed_offset, offset, group_id, topic, label);

    struct kl_partition *partition =
        kl_replica_manager_find(collection->groups->replicas, topic, index, NULL);
    const int64_t high_watermark = partition ? kl_partition_state(partition).high_watermark : -1;
    if (high_watermark >= 0) {
        KL_EMIT(collection->scrape, &lag, KL_MAX(high_watermark - offset, 0), group_id, topic,
                label);
    }
}

static void collect_shard(void *arg, const void *state)
{
    const struct kl_group_visitor visitor = {
        .on_group = emit_group,
        .on_offset = emit_offset,
        .arg = arg,
    };
    kl_group_shard_visit(state, &visitor);
}

static void collect(void *arg, struct kl_scrape *scrape)
{
    struct collection collection = { .groups = arg, .scrape = scrape };
    kl_coordinator_visit(collection.groups->coordinator, collect_shard, &collection);
    kl_scrape_emit(scrape, &memory_bytes, atomic_load(&collection.groups->memory.used_bytes), NULL);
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
    .replication_factor = KL_SET_OFFSETS_TOPIC_REPLICATION_FACTOR,
    .describe_topic = describe_topic,
};

struct kl_group_coordinator *kl_group_coordinator_new(const struct kl_coordinator_host *host)
{
    struct kl_group_coordinator *groups = KL_NEW(struct kl_group_coordinator);
    groups->replicas = host->replicas;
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
