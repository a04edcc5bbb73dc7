/* Computes the metrics of groups and committed offsets at each scrape. A shard's loop only copies
 * a few thousand values at a time. The scraping thread finds their lag and formats them. */
#include "group_metrics.h"

#include <stdio.h>

#include "klamm/base/vec.h"
#include "klamm/group/shard.h"
#include "klamm/replica/replica_manager.h"

#define MAX_SERIES 10000

/* A step ends with the group that brings it to this many groups and offsets. */
#define STEP_ENTRIES 2000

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

struct copied_offset {
    struct kl_str group_id;
    struct kl_str topic;
    int32_t partition;
    int64_t offset;
};

struct collection {
    struct kl_replica_manager *replicas;
    struct kl_scrape *scrape;

    /* What the current step has copied. */
    struct kl_arena names;
    KL_VEC(struct kl_group_summary) groups;
    KL_VEC(struct copied_offset) offsets;
    struct kl_str last_topic;
};

static void copy_group(void *arg, const struct kl_group_summary *group)
{
    struct collection *collection = arg;
    struct kl_group_summary copy = *group;
    copy.id = kl_arena_str(&collection->names, group->id);
    KL_VEC_PUSH(&collection->groups, copy);
}

static void copy_offset(void *arg, struct kl_str topic, int32_t partition, int64_t offset)
{
    struct collection *collection = arg;
    if (offset < 0) {
        return;
    }
    if (!kl_str_equal(collection->last_topic, topic)) {
        collection->last_topic = kl_arena_str(&collection->names, topic);
    }
    const struct kl_str group_id = collection->groups.items[collection->groups.count - 1].id;
    KL_VEC_PUSH(&collection->offsets,
                (struct copied_offset){ group_id, collection->last_topic, partition, offset });
}

static void copy_step(void *arg, const void *state, struct kl_map_scan *scan)
{
    struct collection *collection = arg;
    struct kl_group_visitor visitor = { copy_group, copy_offset, collection };
    while (!scan->is_done && collection->groups.count + collection->offsets.count < STEP_ENTRIES) {
        kl_group_shard_scan(state, scan, &visitor);
    }
}

static void emit_offset(const struct collection *collection, const struct copied_offset *copy)
{
    char text[16];
    const struct kl_str label = { text,
                                  (size_t)snprintf(text, sizeof(text), "%d", copy->partition) };
    KL_EMIT(collection->scrape, &committed_offset, copy->offset, copy->group_id, copy->topic,
            label);
    const int64_t high_watermark =
        kl_replica_manager_high_watermark(collection->replicas, copy->topic, copy->partition);
    if (high_watermark >= 0) {
        KL_EMIT(collection->scrape, &lag, KL_MAX(high_watermark - copy->offset, 0), copy->group_id,
                copy->topic, label);
    }
}

static void emit_step(void *arg)
{
    struct collection *collection = arg;
    KL_EACH(group, collection->groups) {
        KL_EMIT(collection->scrape, &group_count, 1, kl_str_from(group->type),
                kl_str_from(kl_group_state_name(group->state)));
        KL_EMIT(collection->scrape, &member_count, (int64_t)group->member_count, group->id);
    }
    KL_EACH(copy, collection->offsets) {
        emit_offset(collection, copy);
    }
    collection->groups.count = collection->offsets.count = 0;
    collection->last_topic = KL_STR_NULL;
    kl_arena_fini(&collection->names);
}

void kl_group_metrics_collect(struct kl_coordinator *coordinator,
                              struct kl_replica_manager *replicas, struct kl_scrape *scrape)
{
    struct collection collection = { .replicas = replicas, .scrape = scrape };
    kl_coordinator_scan(coordinator, copy_step, emit_step, &collection);
    KL_VEC_FINI(&collection.groups);
    KL_VEC_FINI(&collection.offsets);
}
