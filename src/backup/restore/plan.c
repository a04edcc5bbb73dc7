/* Makes the plan of a restore: an archive with the new cluster's metadata, the state of each
 * partition's log, the records of the internal topics, and notes for the operator. */
#include <time.h>

#include "klamm/base/clock.h"
#include "klamm/config/topic.h"
#include "klamm/group/group_coordinator.h"
#include "klamm/metadata/properties.h"
#include "klamm/protocol/topic_name.h"
#include "klamm/share/state.h"
#include "restore/internal.h"

void kl_planner_note(struct kl_planner *planner, const char *format, ...)
{
    struct kl_buf text = { 0 };
    va_list arguments;
    va_start(arguments, format);
    kl_buf_vprintf(&text, format, arguments);
    va_end(arguments);
    kl_archive_add(&planner->plan, &kl_restore_note_schema,
                   &(struct kl_restore_note){ kl_buf_str(&text) });
    kl_buf_fini(&text);
}

struct kl_planned_partition *kl_planner_partition(const struct kl_planner *planner,
                                                  struct kl_uuid topic_id, int32_t index)
{
    const struct kl_planned_key key = { topic_id, index };
    return kl_map_get(&planner->partitions_by_key, KL_BYTES_OF(key));
}

static void add_partitions(struct kl_planner *planner, const struct kl_topic_image *topic)
{
    struct kl_arena *arena = &planner->restore->arena;
    const struct kl_config_image *overrides =
        kl_image_config(planner->image, KL_IMAGE_TOPIC_CONFIG, topic->name);
    const struct kl_topic_config config = kl_topic_config_resolve(
        planner->restore->config, kl_config_image_properties(overrides, arena));
    KL_TREE_EACH(struct kl_partition_image, old, &topic->partitions) {
        struct kl_planned_partition *partition = KL_ARENA_NEW(arena, struct kl_planned_partition);
        *partition = (struct kl_planned_partition){
            .key = { topic->id, old->index },
            .topic = topic,
            .is_tiered = config.remote_storage_enable,
            .saved_start_offset = -1,
            .saved_end_offset = -1,
        };
        KL_VEC_PUSH(&planner->partitions, partition);
        kl_map_put(&planner->partitions_by_key, KL_BYTES_OF(partition->key), partition);
    }
}

static struct kl_saved_shards new_shards(struct kl_planner *planner, const char *topic_name)
{
    const struct kl_topic_image *topic = kl_image_topic(planner->image, kl_str_from(topic_name));
    const size_t count = topic ? topic->partitions.count : 0;
    return (struct kl_saved_shards){
        KL_ARENA_ARRAY(&planner->restore->arena, struct kl_saved_shard, count),
        count,
    };
}

static void note_missing_secret(void *planner, struct kl_str description)
{
    kl_planner_note(planner, "Not restored without klamm.backup.key: %.*s.",
                    KL_STR_ARG(description));
}

static enum kl_status load_image(struct kl_planner *planner, struct kl_error *error)
{
    const struct kl_image_reading reading = {
        .cipher = &planner->restore->cipher,
        .skips_secrets = planner->restore->options->omits_secrets,
        .on_missing_secret = note_missing_secret,
        .arg = planner,
    };
    struct kl_error cause;
    const enum kl_status status =
        kl_backup_read_image(planner->restore->metadata.bytes, &reading, &planner->image, &cause);
    if (status != KL_OK) {
        return kl_fail(error, status, "cannot read the backup: %s%s", cause.message,
                       status == KL_DENIED ? "; give the key, or use --without-secrets" : "");
    }
    KL_TREE_EACH(struct kl_topic_image, topic, &planner->image->topics) {
        if (!kl_topic_is_internal(topic->name) &&
            !kl_str_is(topic->name, KL_REMOTE_METADATA_TOPIC)) {
            add_partitions(planner, topic);
        }
    }
    planner->group_shards = new_shards(planner, KL_OFFSETS_TOPIC);
    planner->share_shards = new_shards(planner, KL_SHARE_STATE_TOPIC);
    return KL_OK;
}

static const char *format_time(int64_t time_ms, struct kl_arena *arena)
{
    const time_t seconds = time_ms / 1000;
    struct tm parts = { 0 };
    char text[32];
    gmtime_r(&seconds, &parts);
    (void)strftime(text, sizeof(text), "%F %T UTC", &parts);
    return kl_arena_str(arena, kl_str_from(text)).data;
}

static int64_t latest_late_ms(struct kl_saved_shards shards)
{
    int64_t latest_ms = 0;
    KL_EACH(shard, shards) {
        latest_ms = shard->rank.is_late ? KL_MAX(latest_ms, shard->rank.time_ms) : latest_ms;
    }
    return latest_ms;
}

static void note_older_backup(struct kl_planner *planner)
{
    struct kl_restore *restore = planner->restore;
    kl_planner_note(planner, "The metadata is from %s.",
                    format_time(restore->metadata.header.time_ms, &restore->arena));
    const int64_t group_ms = latest_late_ms(planner->group_shards);
    const int64_t share_ms = latest_late_ms(planner->share_shards);
    if (group_ms > 0 || share_ms > 0) {
        kl_planner_note(planner,
                        "Some groups' offsets are from as late as %s, because no older ones are "
                        "kept.",
                        format_time(KL_MAX(group_ms, share_ms), &restore->arena));
    }
}

static enum kl_status check_age(struct kl_planner *planner, struct kl_error *error)
{
    struct kl_restore *restore = planner->restore;
    const struct kl_backup_header *header = &restore->newest;
    const int64_t saved_ms = KL_MAX(planner->newest_offsets_ms, header->time_ms);
    const int64_t age_ms = planner->time_ms - saved_ms;
    const int64_t interval_ms = kl_config_long(restore->config, KL_SET_BACKUP_INTERVAL_MS);
    /* With backups off, their age does not show that the cluster has stopped. */
    restore->may_be_running = interval_ms == 0 || age_ms < 2 * interval_ms;
    if (restore->may_be_running && !restore->options->is_forced && !restore->options->is_dry_run) {
        return kl_fail(error, KL_BUSY,
                       "cluster %s saved a backup %lld s ago, and may still be running. A restore "
                       "takes the store away from it. If it has stopped, use --force. To add a "
                       "node to it, just start the node",
                       header->cluster_id.data, (long long)KL_MAX(age_ms, 0) / 1000);
    }
    kl_planner_note(planner,
                    "The last backup of cluster %s is from %s. Records that were written after it "
                    "and not copied are missing too.",
                    header->cluster_id.data, format_time(saved_ms, &restore->arena));
    if (restore->options->as_of_ms != INT64_MAX) {
        note_older_backup(planner);
    }
    return KL_OK;
}

static void write_partitions(struct kl_planner *planner)
{
    KL_EACH(entry, planner->partitions) {
        const struct kl_planned_partition *partition = *entry;
        const struct kl_restore_partition record = {
            .topic_id = partition->key.topic_id,
            .partition = partition->key.index,
            .is_tiered = partition->is_tiered,
            .start_offset = partition->start_offset,
            .end_offset = partition->end_offset,
            .saved_start_offset = partition->saved_start_offset,
            .saved_end_offset = partition->saved_end_offset,
            .epoch_checkpoint = kl_buf_bytes(&partition->epoch_checkpoint),
            .producer_snapshot = kl_buf_bytes(&partition->producer_snapshot),
        };
        kl_archive_add(&planner->plan, &kl_restore_partition_schema, &record);
    }
}

static enum kl_status fill_plan(struct kl_planner *planner, struct kl_error *error)
{
    KL_TRY(load_image(planner, error));
    KL_TRY(kl_planner_load_offsets(planner, error));
    KL_TRY(check_age(planner, error));
    KL_TRY(kl_planner_find_segments(planner, error));
    const struct kl_image *image = NULL;
    KL_TRY(kl_planner_build_image(planner, &image, error));
    write_partitions(planner);
    kl_planner_fill_internal_topics(planner, image);
    const enum kl_status status =
        kl_backup_write_image(&planner->plan, image, &planner->restore->cipher, error);
    kl_image_release(image);
    return status;
}

static void free_shards(struct kl_saved_shards shards)
{
    KL_EACH(shard, shards) {
        KL_VEC_FINI(&shard->offsets);
        kl_arena_fini(&shard->arena);
    }
}

static void planner_fini(struct kl_planner *planner)
{
    KL_EACH(partition, planner->partitions) {
        KL_EACH(found, (*partition)->segments) {
            free((void *)found->segment.epochs.items);
        }
        KL_VEC_FINI(&(*partition)->segments);
        kl_epoch_history_fini(&(*partition)->saved_epochs);
        kl_buf_fini(&(*partition)->epoch_checkpoint);
        kl_buf_fini(&(*partition)->producer_snapshot);
    }
    KL_VEC_FINI(&planner->partitions);
    kl_map_fini(&planner->partitions_by_key);
    free_shards(planner->group_shards);
    free_shards(planner->share_shards);
    kl_image_release(planner->image);
}

enum kl_status kl_restore_make_plan(struct kl_restore *restore, const char *cluster_id,
                                    struct kl_loaded_archive *plan, struct kl_error *error)
{
    plan->header = (struct kl_backup_header){
        .cluster_id = kl_str_from(cluster_id),
        .broker_id = kl_config_node(restore->config)->id,
        .time_ms = kl_wall_ms(),
    };
    struct kl_planner planner = {
        .restore = restore,
        .time_ms = plan->header.time_ms,
    };
    kl_archive_writer_init(&planner.plan, &plan->header);
    if (restore->damaged_count > 0) {
        kl_planner_note(&planner,
                        "An older backup of the metadata was used, because of damaged ones: %zu.",
                        restore->damaged_count);
    }
    const enum kl_status status = fill_plan(&planner, error);
    const enum kl_status finished = kl_archive_writer_finish(&planner.plan, error);
    plan->bytes = kl_buf_bytes(&planner.plan.bytes);
    kl_arena_on_fini(&restore->arena, free, planner.plan.bytes.data);
    planner_fini(&planner);
    return status != KL_OK ? status : finished;
}
