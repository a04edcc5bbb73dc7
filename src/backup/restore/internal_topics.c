/* Plans the records of the internal topics: those that register the remote segments, and those that
 * give each group its offsets. */
#include "klamm/group/group_coordinator.h"
#include "klamm/protocol/messages/group_records.h"
#include "klamm/protocol/messages/share_group_records.h"
#include "klamm/protocol/messages/share_state_records.h"
#include "klamm/share/state.h"
#include "klamm/tiering/metadata_record.h"
#include "restore/internal.h"

/* The epoch of a restored share group, and of its state. */
#define SHARE_EPOCH 1

static void register_segments(struct kl_planner *planner, const struct kl_topic_image *topic,
                              const struct kl_planned_partition *partition)
{
    KL_EACH(found, partition->segments) {
        for (enum kl_segment_state state = KL_SEGMENT_COPY_STARTED;
             found->is_used && state <= KL_SEGMENT_COPY_FINISHED; state++) {
            struct kl_buf value = { 0 };
            kl_segment_record_encode(&(struct kl_segment_record){ state, found->segment }, &value);
            const struct kl_restore_internal_record record = {
                .topic_id = topic->id,
                .partition =
                    kl_remote_metadata_partition(partition->key.topic_id, partition->key.index,
                                                 (int32_t)topic->partitions.count),
                .value = kl_buf_bytes(&value),
            };
            kl_archive_add(&planner->plan, &kl_restore_internal_record_schema, &record);
            kl_buf_fini(&value);
        }
    }
}

struct coordinator_record {
    const struct kl_topic_image *topic;
    struct kl_str coordinator_key; /* It decides the partition. */
    const struct kl_schema *key_schema;
    const void *key;
    const struct kl_schema *value_schema;
    const void *value;
};

static void add_record(struct kl_planner *planner, struct coordinator_record record)
{
    const int16_t version = record.value_schema->versions.max;
    struct kl_buf key = { 0 };
    struct kl_buf value = { 0 };
    kl_encode_i16(&key, record.key_schema->key);
    kl_encode_buf(&key, record.key_schema, 0, record.key);
    kl_encode_i16(&value, version);
    kl_encode_buf(&value, record.value_schema, version, record.value);
    const struct kl_restore_internal_record planned = {
        .topic_id = record.topic->id,
        .partition =
            kl_coordinator_hash(record.coordinator_key, (int32_t)record.topic->partitions.count),
        .key = kl_buf_bytes(&key),
        .value = kl_buf_bytes(&value),
    };
    kl_archive_add(&planner->plan, &kl_restore_internal_record_schema, &planned);
    kl_buf_fini(&key);
    kl_buf_fini(&value);
}

/* A group that had read past the restored end would skip the new records that get those offsets. A
 * group behind the start would be reset, by default to the end. */
static int64_t clamp(const struct kl_planned_partition *partition, int64_t offset,
                     size_t *moved_count)
{
    *moved_count += offset > partition->end_offset;
    return offset < 0 ? offset
                      : KL_MAX(KL_MIN(offset, partition->end_offset), partition->start_offset);
}

static void restore_offset(struct kl_planner *planner, const struct kl_topic_image *topic,
                           const struct kl_backup_offset *saved, size_t *moved_count)
{
    const struct kl_planned_partition *partition =
        kl_planner_partition(planner, saved->topic_id, saved->partition);
    if (!partition) {
        return;
    }
    const struct kl_offset_commit_key key = { saved->group, partition->topic->name,
                                              saved->partition };
    /* The group has no members yet, so its offsets expire counting from their commit time. */
    const struct kl_offset_commit_value value = {
        .offset = clamp(partition, saved->offset, moved_count),
        .leader_epoch = -1,
        .metadata = saved->metadata,
        .commit_timestamp = planner->time_ms,
        .topic_id = saved->topic_id,
    };
    add_record(planner,
               (struct coordinator_record){ topic, saved->group, &kl_offset_commit_key_schema, &key,
                                            &kl_offset_commit_value_schema, &value });
}

static int compare_offsets(const void *left, const void *right)
{
    const struct kl_backup_offset *a = left;
    const struct kl_backup_offset *b = right;
    int order = kl_str_compare(a->group, b->group);
    order = order != 0 ? order : memcmp(&a->topic_id, &b->topic_id, sizeof(a->topic_id));
    return order != 0 ? order : (a->partition > b->partition) - (a->partition < b->partition);
}

struct share_topics {
    const struct kl_topic_image *offsets;
    const struct kl_topic_image *state;
};

static void restore_share_partition(struct kl_planner *planner, struct share_topics topics,
                                    const struct kl_backup_offset *saved, struct kl_arena *scratch)
{
    const struct kl_share_snapshot_key key = { saved->group, saved->topic_id, saved->partition };
    const struct kl_share_snapshot_value value = {
        .state_epoch = SHARE_EPOCH,
        .start_offset = saved->offset,
        .delivery_complete_count = saved->offset < 0 ? -1 : 0,
        .create_timestamp = planner->time_ms,
        .write_timestamp = planner->time_ms,
    };
    const struct kl_str coordinator_key =
        kl_arena_format(scratch, "%.*s:%s:%d", KL_STR_ARG(saved->group),
                        kl_uuid_format(saved->topic_id).text, saved->partition);
    add_record(planner, (struct coordinator_record){ topics.state, coordinator_key,
                                                     &kl_share_snapshot_key_schema, &key,
                                                     &kl_share_snapshot_value_schema, &value });
}

/* Restores one group from its sorted offsets. The group coordinator must know which partitions have
 * state, or it would initialize them anew. */
static void restore_share_group(struct kl_planner *planner, struct share_topics topics,
                                const struct kl_backup_offset *offsets, size_t count)
{
    struct kl_arena scratch = { 0 };
    struct kl_share_group_state_partition_metadata_value initialized = { 0 };
    struct kl_share_group_state_partition_metadata_value_topic *entries =
        KL_ARENA_ARRAY(&scratch, struct kl_share_group_state_partition_metadata_value_topic, count);
    int32_t *partitions = KL_ARENA_ARRAY(&scratch, int32_t, count);
    initialized.initialized_topics.items = entries;
    for (size_t i = 0; i < count; i++) {
        const struct kl_uuid topic_id = offsets[i].topic_id;
        if (i == 0 || !kl_uuid_equal(topic_id, offsets[i - 1].topic_id)) {
            const size_t at = initialized.initialized_topics.count++;
            entries[at].topic_id = topic_id;
            entries[at].topic_name = kl_image_topic_by_id(planner->image, topic_id)->name;
            entries[at].partitions.items = &partitions[i];
        }
        partitions[i] = offsets[i].partition;
        entries[initialized.initialized_topics.count - 1].partitions.count++;
        restore_share_partition(planner, topics, &offsets[i], &scratch);
    }
    const struct kl_str group = offsets[0].group;
    add_record(planner, (struct coordinator_record){
                            topics.offsets, group, &kl_share_group_metadata_key_schema,
                            &(struct kl_share_group_metadata_key){ group },
                            &kl_share_group_metadata_value_schema,
                            &(struct kl_share_group_metadata_value){ .epoch = SHARE_EPOCH } });
    add_record(planner,
               (struct coordinator_record){
                   topics.offsets, group, &kl_share_group_state_partition_metadata_key_schema,
                   &(struct kl_share_group_state_partition_metadata_key){ group },
                   &kl_share_group_state_partition_metadata_value_schema, &initialized });
    kl_arena_fini(&scratch);
}

static void restore_share_groups(struct kl_planner *planner, struct share_topics topics,
                                 size_t *moved_count)
{
    KL_VEC(struct kl_backup_offset) all = { 0 };
    KL_EACH(shard, planner->share_shards) {
        KL_EACH(saved, shard->offsets) {
            const struct kl_planned_partition *partition =
                kl_planner_partition(planner, saved->topic_id, saved->partition);
            if (partition) {
                saved->offset = clamp(partition, saved->offset, moved_count);
                KL_VEC_PUSH(&all, *saved);
            }
        }
    }
    if (all.count > 0) {
        qsort(all.items, all.count, sizeof(*all.items), compare_offsets);
    }
    for (size_t first = 0, next = 1; first < all.count; next++) {
        if (next == all.count || !kl_str_equal(all.items[next].group, all.items[first].group)) {
            restore_share_group(planner, topics, &all.items[first], next - first);
            first = next;
        }
    }
    KL_VEC_FINI(&all);
}

static void note_missing_shards(struct kl_planner *planner, const char *topic,
                                struct kl_saved_shards shards)
{
    size_t count = 0;
    KL_EACH(shard, shards) {
        count += shard->rank.time_ms == 0;
    }
    if (count > 0) {
        kl_planner_note(planner,
                        "Of the %zu partitions of %s, %zu are in no backup. Their groups have no "
                        "offsets.",
                        shards.count, topic, count);
    }
}

void kl_planner_fill_internal_topics(struct kl_planner *planner, const struct kl_image *image)
{
    const struct kl_topic_image *remote = kl_image_topic(image, KL_STR(KL_REMOTE_METADATA_TOPIC));
    KL_EACH(partition, planner->partitions) {
        register_segments(planner, remote, *partition);
    }

    const struct share_topics topics = {
        .offsets = kl_image_topic(image, KL_STR(KL_OFFSETS_TOPIC)),
        .state = kl_image_topic(image, KL_STR(KL_SHARE_STATE_TOPIC)),
    };
    size_t moved_count = 0;
    KL_EACH(shard, planner->group_shards) {
        KL_EACH(saved, shard->offsets) {
            restore_offset(planner, topics.offsets, saved, &moved_count);
        }
    }
    if (topics.offsets && topics.state) {
        restore_share_groups(planner, topics, &moved_count);
    }
    note_missing_shards(planner, KL_OFFSETS_TOPIC, planner->group_shards);
    note_missing_shards(planner, KL_SHARE_STATE_TOPIC, planner->share_shards);
    if (moved_count > 0) {
        kl_planner_note(planner,
                        "Group offsets that were moved back to their partition's new end: %zu.",
                        moved_count);
    }
}
