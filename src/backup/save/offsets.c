/* Reads group offsets from the coordinators' shards, in small steps on their loops, and compresses
 * them on the calling thread. */
#include "save/offsets.h"

#include "klamm/base/rcu.h"
#include "klamm/config/config.h"
#include "klamm/coordinator/coordinator.h"
#include "klamm/group/shard.h"
#include "klamm/log/log_manager.h"
#include "klamm/log/tiered.h"
#include "klamm/metadata/image.h"
#include "klamm/protocol/messages/group_records.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/share/state_machine.h"

/* About how many groups and offsets are read before the loop serves its clients again. */
#define STEP_ENTRIES 1000
/* Of each tiered partition, the latest. */
#define MAX_SAVED_EPOCHS 100

struct shard_reader {
    struct kl_archive_writer *writer;
    const struct kl_image *image;
    struct kl_backup_shard shard;

    /* What the current step has found. */
    struct kl_arena arena;
    KL_VEC(struct kl_backup_offset) offsets;
    struct kl_str group;
};

static void on_group(void *arg, const struct kl_group_summary *group)
{
    struct shard_reader *reader = arg;
    reader->group = kl_arena_str(&reader->arena, group->id);
}

static void on_commit(void *arg, struct kl_str topic_name, int32_t partition,
                      const struct kl_offset_commit_value *commit)
{
    struct shard_reader *reader = arg;
    const struct kl_topic_image *topic = kl_image_topic(reader->image, topic_name);
    if (topic) {
        const struct kl_backup_offset offset = {
            .group = reader->group,
            .topic_id = kl_uuid_is_zero(commit->topic_id) ? topic->id : commit->topic_id,
            .partition = partition,
            .offset = commit->offset,
            .metadata = kl_arena_str(&reader->arena, commit->metadata),
        };
        KL_VEC_PUSH(&reader->offsets, offset);
    }
}

static void on_share_partition(void *arg, const struct kl_share_key *key,
                               const struct kl_share_state *state)
{
    struct shard_reader *reader = arg;
    const struct kl_backup_offset offset = {
        .group = kl_arena_str(&reader->arena, key->group_id),
        .topic_id = key->topic_id,
        .partition = key->partition,
        .offset = state->start_offset,
    };
    KL_VEC_PUSH(&reader->offsets, offset);
}

static void scan_step(void *arg, const void *state, struct kl_map_scan *scan)
{
    struct shard_reader *reader = arg;
    struct kl_group_visitor visitor = { .on_group = on_group, .on_commit = on_commit, .arg = arg };
    for (size_t i = 0; !scan->is_done && i + reader->offsets.count < STEP_ENTRIES; i++) {
        if (reader->shard.is_share) {
            kl_share_shard_scan(state, scan, on_share_partition, reader);
        } else {
            kl_group_shard_scan(state, scan, &visitor);
        }
    }
    reader->shard.is_complete = scan->is_done;
}

static void write_step(void *arg)
{
    struct shard_reader *reader = arg;
    KL_EACH(offset, reader->offsets) {
        kl_archive_add(reader->writer, &kl_backup_offset_schema, offset);
    }
    KL_VEC_FINI(&reader->offsets);
    kl_arena_fini(&reader->arena);
}

/* The partition's leader epoch if this broker leads it, or else -1. topic may be NULL. */
static int32_t led_epoch(const struct kl_backup_saver_options *broker,
                         const struct kl_topic_image *topic, int32_t index)
{
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, index) : NULL;
    return partition && partition->leader == kl_config_node(broker->config)->id
               ? partition->leader_epoch
               : -1;
}

static void write_shards(struct kl_archive_writer *writer,
                         const struct kl_backup_saver_options *broker, const struct kl_image *image,
                         bool is_share)
{
    struct kl_coordinator *coordinator =
        is_share ? broker->share_coordinator : broker->group_coordinator;
    const struct kl_topic_image *topic = kl_coordinator_topic(coordinator, image);
    for (int32_t index = 0; topic && (size_t)index < topic->partitions.count; index++) {
        struct shard_reader reader = {
            .writer = writer,
            .image = image,
            .shard = { is_share, index, led_epoch(broker, topic, index) },
        };
        if (reader.shard.leader_epoch < 0) {
            continue;
        }
        kl_coordinator_scan_shard(coordinator, index, scan_step, write_step, &reader);

        /* After a change of leader, the steps may have read different states. */
        const struct kl_image *latest = kl_rcu_acquire(broker->images);
        reader.shard.is_complete &= led_epoch(broker, kl_coordinator_topic(coordinator, latest),
                                              index) == reader.shard.leader_epoch;
        kl_image_release(latest);
        kl_archive_add(writer, &kl_backup_shard_schema, &reader.shard);
    }
}

static void write_partition(struct kl_archive_writer *writer, struct kl_log *log,
                            int32_t leader_epoch)
{
    struct kl_epoch_history history = { 0 };
    const struct kl_log_offsets offsets =
        kl_log_is_tiered(log) ? kl_log_epoch_history(log, &history) : kl_log_offsets(log);
    struct kl_backup_partition_epoch epochs[MAX_SAVED_EPOCHS];
    const size_t count = KL_MIN(history.starts.count, MAX_SAVED_EPOCHS);
    for (size_t i = 0; i < count; i++) {
        const struct kl_epoch_offset start = history.starts.items[history.starts.count - count + i];
        epochs[i] = (struct kl_backup_partition_epoch){ .leader_epoch = start.epoch,
                                                        .start_offset = start.offset };
    }
    kl_epoch_history_fini(&history);
    const struct kl_backup_partition partition = {
        .topic_id = kl_log_identity(log)->topic_id,
        .partition = kl_log_identity(log)->partition,
        .leader_epoch = leader_epoch,
        .start_offset = offsets.start,
        .end_offset = offsets.high_watermark,
        .epochs = { epochs, count },
    };
    kl_archive_add(writer, &kl_backup_partition_schema, &partition);
}

static void write_partitions(struct kl_archive_writer *writer,
                             const struct kl_backup_saver_options *broker,
                             const struct kl_image *image)
{
    struct kl_log_list logs = kl_log_manager_list(broker->log_manager);
    KL_EACH(log, logs) {
        const struct kl_log_identity *identity = kl_log_identity(*log);
        const int32_t leader_epoch =
            led_epoch(broker, kl_image_topic_by_id(image, identity->topic_id), identity->partition);
        if (leader_epoch >= 0 && !kl_topic_is_internal(identity->topic)) {
            write_partition(writer, *log, leader_epoch);
        }
    }
    kl_log_list_fini(&logs);
}

void kl_backup_write_offsets(struct kl_archive_writer *writer,
                             const struct kl_backup_saver_options *broker)
{
    const struct kl_image *image = kl_rcu_acquire(broker->images);
    write_shards(writer, broker, image, false);
    write_shards(writer, broker, image, true);
    write_partitions(writer, broker, image);
    kl_image_release(image);
}
