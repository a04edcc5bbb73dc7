/* Loads the offsets. A partition or a coordinator's shard may appear in those of several brokers,
 * because its leader changed, and the newest of them is kept. */
#include "restore/internal.h"

static bool is_newer(struct kl_backup_rank a, struct kl_backup_rank b)
{
    if (b.time_ms == 0) {
        return true;
    }
    if (a.is_same_cluster != b.is_same_cluster) {
        return a.is_same_cluster;
    }
    if (a.is_late || b.is_late) {
        return b.is_late && (!a.is_late || a.time_ms < b.time_ms);
    }
    return a.leader_epoch != b.leader_epoch ? a.leader_epoch > b.leader_epoch
                                            : a.time_ms > b.time_ms;
}

struct offsets_reader {
    struct kl_planner *planner;
    struct kl_backup_rank rank;    /* Of the archive, without a leader epoch. */
    struct kl_saved_shard pending; /* The offsets since the last shard record. */
};

static void keep_partition(const struct offsets_reader *reader,
                           const struct kl_backup_partition *saved)
{
    struct kl_planned_partition *partition =
        kl_planner_partition(reader->planner, saved->topic_id, saved->partition);
    struct kl_backup_rank rank = reader->rank;
    rank.leader_epoch = saved->leader_epoch;
    if (partition && is_newer(rank, partition->rank)) {
        partition->rank = rank;
        partition->saved_start_offset = saved->start_offset;
        partition->saved_end_offset = saved->end_offset;
        partition->saved_epochs.starts.count = 0;
        KL_EACH(start, saved->epochs) {
            KL_VEC_PUSH(&partition->saved_epochs.starts,
                        (struct kl_epoch_offset){ start->leader_epoch, start->start_offset });
        }
    }
}

static void clear_shard(struct kl_saved_shard *shard)
{
    KL_VEC_FINI(&shard->offsets);
    kl_arena_fini(&shard->arena);
}

static void keep_shard(struct offsets_reader *reader, const struct kl_backup_shard *saved)
{
    const struct kl_saved_shards shards =
        saved->is_share ? reader->planner->share_shards : reader->planner->group_shards;
    reader->pending.rank = reader->rank;
    reader->pending.rank.leader_epoch = saved->leader_epoch;
    reader->pending.rank.is_late =
        reader->rank.time_ms > reader->planner->restore->options->as_of_ms;
    if (saved->is_complete && saved->index >= 0 && (size_t)saved->index < shards.count &&
        is_newer(reader->pending.rank, shards.items[saved->index].rank)) {
        const struct kl_saved_shard older = shards.items[saved->index];
        shards.items[saved->index] = reader->pending;
        reader->pending = older;
    }
    clear_shard(&reader->pending);
}

static enum kl_status read_message(void *arg, const struct kl_schema *schema, const void *message,
                                   struct kl_error *error)
{
    (void)error;
    struct offsets_reader *reader = arg;
    if (schema == &kl_backup_partition_schema) {
        keep_partition(reader, message);
    } else if (schema == &kl_backup_shard_schema) {
        keep_shard(reader, message);
    } else if (schema == &kl_backup_offset_schema) {
        struct kl_backup_offset offset = *(const struct kl_backup_offset *)message;
        offset.group = kl_arena_str(&reader->pending.arena, offset.group);
        offset.metadata = kl_arena_str(&reader->pending.arena, offset.metadata);
        KL_VEC_PUSH(&reader->pending.offsets, offset);
    }
    return KL_OK;
}

static enum kl_status load_offsets(struct kl_planner *planner, struct kl_backup_id id,
                                   struct kl_arena *scratch, struct kl_error *error)
{
    struct kl_restore *restore = planner->restore;
    struct kl_loaded_archive archive;
    struct kl_error cause;
    const enum kl_status status = kl_backup_load(
        restore->folder, kl_backup_key(restore->folder, id, scratch), scratch, &archive, &cause);
    if (status == KL_CORRUPT) {
        kl_planner_note(planner, "An older backup was used in place of one: %s.", cause.message);
    }
    if (status != KL_OK) {
        /* A running cluster may have pruned it since it was listed. */
        const bool is_skipped = status == KL_CORRUPT || status == KL_NOT_FOUND;
        return is_skipped ? KL_OK : kl_fail(error, status, "%s", cause.message);
    }
    planner->newest_offsets_ms = KL_MAX(planner->newest_offsets_ms, archive.header.time_ms);
    struct offsets_reader reader = {
        .planner = planner,
        .rank.is_same_cluster = kl_str_equal(archive.header.cluster_id, restore->newest.cluster_id),
        .rank.time_ms = id.time_ms,
    };
    const enum kl_status read = kl_archive_read(archive.bytes, read_message, &reader, error);
    clear_shard(&reader.pending);
    return read;
}

enum kl_status kl_planner_load_offsets(struct kl_planner *planner, struct kl_error *error)
{
    enum kl_status status = KL_OK;
    KL_EACH(id, planner->restore->listing.backups) {
        if (status == KL_OK && id->broker_id != KL_METADATA_BACKUP) {
            struct kl_arena scratch = { 0 };
            status = load_offsets(planner, *id, &scratch, error);
            kl_arena_fini(&scratch);
        }
    }
    return status;
}
