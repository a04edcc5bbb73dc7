/* Starts and stops the share coordinator service, maps keys to its partitions, and defines its
 * metrics and the configs of __share_group_state. */
#include "klamm/share/share_coordinator.h"

#include <stdio.h>

#include "coordinator/pruner.h"
#include "klamm/base/clock.h"
#include "klamm/cluster/calls.h"
#include "klamm/cluster/cluster.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(memory_bytes, "klamm_share_state_memory_bytes", KL_GAUGE, .is_collected = true,
          .help = "What share state counts against klamm.share.state.max.memory.bytes.");

struct kl_share_coordinator {
    struct kl_coordinator *runtime;
    struct kl_rcu_pointer *images;
    struct kl_share_pruner *pruner;
    struct kl_collector *collector;
    struct kl_share_memory memory;
};

static void collect(void *arg, struct kl_scrape *scrape)
{
    struct kl_share_coordinator *coordinator = arg;
    kl_scrape_emit(scrape, &memory_bytes, atomic_load(&coordinator->memory.used_bytes), NULL);
}

/* Retention by size is turned off too, because a broker's log.retention.bytes would otherwise
 * delete snapshots that are still needed. */
static void describe_topic(const struct kl_config *config, struct kl_arena *arena,
                           struct kl_topic_creation *creation)
{
    const int32_t min_isr = kl_config_int(config, KL_SET_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR);
    const int32_t segment_bytes =
        kl_config_int(config, KL_SET_SHARE_COORDINATOR_STATE_TOPIC_SEGMENT_BYTES);
    const struct kl_topic_setting settings[] = {
        { "cleanup.policy", "delete" },
        { "compression.type", "producer" },
        { "retention.ms", "-1" },
        { "retention.bytes", "-1" },
        { "unclean.leader.election.enable", "false" },
        { "min.insync.replicas", kl_arena_format(arena, "%d", min_isr).data },
        { "segment.bytes", kl_arena_format(arena, "%d", segment_bytes).data },
    };
    creation->settings =
        memcpy(kl_arena_alloc(arena, sizeof(settings)), settings, sizeof(settings));
    creation->setting_count = KL_COUNT_OF(settings);
    creation->partition_count =
        kl_config_int(config, KL_SET_SHARE_COORDINATOR_STATE_TOPIC_NUM_PARTITIONS);
}

static const struct kl_coordinator_kind kind = {
    .topic = KL_SHARE_STATE_TOPIC,
    .machine = &kl_share_state_machine,
    .logger = KL_LOGGER_SHARE,
    .write_timeout = KL_SET_SHARE_COORDINATOR_WRITE_TIMEOUT_MS,
    .compression = KL_SET_SHARE_COORDINATOR_STATE_TOPIC_COMPRESSION_CODEC,
    .replication_factor = KL_SET_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR,
    .describe_topic = describe_topic,
};

struct kl_share_coordinator *kl_share_coordinator_new(const struct kl_coordinator_host *host)
{
    struct kl_share_coordinator *coordinator = KL_NEW(struct kl_share_coordinator);
    coordinator->images = kl_cluster_images(host->cluster);
    coordinator->runtime = kl_coordinator_new(host, &kind, &coordinator->memory);
    coordinator->pruner = kl_share_pruner_new(host, coordinator->runtime);
    coordinator->collector = kl_collector_new(collect, coordinator);
    return coordinator;
}

void kl_share_coordinator_start(struct kl_share_coordinator *coordinator)
{
    kl_coordinator_start(coordinator->runtime);
    kl_share_pruner_start(coordinator->pruner);
}

void kl_share_coordinator_stop(struct kl_share_coordinator *coordinator)
{
    kl_collector_free(coordinator->collector);
    coordinator->collector = NULL;
    kl_share_pruner_stop(coordinator->pruner);
    kl_coordinator_stop(coordinator->runtime);
}

void kl_share_coordinator_free(struct kl_share_coordinator *coordinator)
{
    kl_collector_free(coordinator->collector);
    kl_share_pruner_free(coordinator->pruner);
    kl_coordinator_free(coordinator->runtime);
    free(coordinator);
}

struct kl_coordinator *kl_share_coordinator_runtime(const struct kl_share_coordinator *coordinator)
{
    return coordinator->runtime;
}

int32_t kl_share_coordinator_partition(const struct kl_share_coordinator *coordinator,
                                       const struct kl_share_key *key)
{
    struct kl_buf text = { 0 };
    kl_buf_append_str(&text, key->group_id);
    kl_buf_printf(&text, ":%s:%d", kl_uuid_format(key->topic_id).text, key->partition);
    const int32_t partition = kl_coordinator_partition(coordinator->runtime, kl_buf_str(&text));
    kl_buf_fini(&text);
    return partition;
}

void kl_share_coordinator_prepare(struct kl_share_coordinator_call *call,
                                  struct kl_share_request *request)
{
    *call = (struct kl_share_coordinator_call){
        .op = {
            .run = kl_share_shard_serve,
            .may_write = request->operation != KL_SHARE_READ_SUMMARY,
            /* Only a write is sure to append a record, which a deposed leader cannot commit. */
            .fresh_as_of_ns = request->operation == KL_SHARE_WRITE ? 0 : kl_monotonic_ns(),
        },
        .request = request,
    };
}

/* Moves the text after the last colon from *rest to *piece, and drops the colon. */
static bool split_last(struct kl_str *rest, struct kl_str *piece)
{
    const char *colon = rest->size > 0 ? memrchr(rest->data, ':', rest->size) : NULL;
    if (!colon) {
        return false;
    }
    const size_t size = (size_t)(colon - rest->data);
    *piece = (struct kl_str){ colon + 1, rest->size - size - 1 };
    rest->size = size;
    return true;
}

bool kl_share_key_parse(struct kl_str text, struct kl_share_key *key)
{
    struct kl_str topic_id;
    struct kl_str index;
    int64_t partition;
    if (!split_last(&text, &index) || !split_last(&text, &topic_id) ||
        !kl_str_to_i64(index, &partition) || partition != (int32_t)partition) {
        return false;
    }
    key->group_id = text;
    key->partition = (int32_t)partition;
    return kl_str_trim(text).size > 0 && kl_uuid_parse(topic_id, &key->topic_id);
}
