/* Records the deletion of all the remote segments of a partition whose topic was deleted, or has
 * tiering turned off. Each step lists segments, checks with the controller that the topic is still
 * retired, and writes one batch.
 *
 * Tiering may be on again by the time that batch arrives, however late that is. So the segments of
 * an existing topic are listed only after a purge notice has marked them. The notice was then
 * committed while tiering was still off, and a replica that replays it never deletes a local
 * segment on the strength of those copies. See purge_fence.c for the replica's side. */
#include "manager/writer.h"

struct step {
    struct kl_tiered_partition *partition;
    struct kl_segment_list list;
    bool has_unmarked; /* No purge notice had marked one of the segments when it was listed. */
};

static void end_step(void *arg, const char *cause)
{
    struct step *step = arg;
    struct kl_tiered_partition *partition = step->partition;
    if (cause) {
        kl_deletion_failures_add(partition, &partition->expiry_failures,
                                 "record the deletion of its remote segments", cause);
    }
    kl_segment_list_fini(&step->list);
    free(step);
    partition->is_expiring = false;
    kl_tiered_partition_update_in(partition, 0);
    kl_tiered_partition_release(partition);
}

/* Whether every finished copy lies below one whose deletion has started. Retention deletes the
 * oldest first, so this shows that the purge of a deleted topic has begun. */
static bool has_purge_begun(const struct kl_segment_index *index)
{
    const struct kl_segment_index_stats stats = kl_segment_index_stats(index);
    for (size_t i = stats.count; i-- > 0;) {
        const struct kl_segment_summary segment = kl_segment_index_summary(index, i);
        if (segment.state == KL_SEGMENT_COPY_FINISHED &&
            segment.end_offset >= stats.deleted_end_offset) {
            return false;
        }
    }
    return true;
}

/* A topic is also missing if the controllers lost their latest records, as in a recovery of the
 * quorum. Its segments may then be the only copy of records that nobody deleted. Seeing the topic
 * go proves nothing, because a running broker may load the recovered quorum's snapshot. */
static bool is_merely_missing(const struct kl_tiered_partition *partition,
                              const struct kl_image *image)
{
    return !kl_image_topic_by_id(image, partition->key.topic_id) &&
           !kl_image_recalls_deletion(image, partition->key.topic_id) &&
           !has_purge_begun(partition->index);
}

/* This broker's metadata may be so old that it lacks a topic that other brokers are tiering. The
 * segments were listed before the controller was asked, so if the topic is still retired now, no
 * reader needs them. */
static void on_image_synced(void *arg, bool is_synced)
{
    struct step *step = arg;
    struct kl_tiered_partition *partition = step->partition;
    const struct kl_image *image =
        kl_rcu_read(kl_cluster_images(partition->tiering->options.cluster));
    if (!is_synced || partition->is_dropped) {
        end_step(step, "the controller does not answer");
    } else if (!kl_tiering_is_retired(image, partition->key.topic_id)) {
        kl_tiered_partition_drop(partition);
        end_step(step, NULL);
    } else if (is_merely_missing(partition, image)) {
        KL_LOG_LIMITED(
            TIERING, WARN,
            "keeping the remote segments of %.*s-%d, with topic id %s: the topic does "
            "not exist, but its deletion is not on record; `klamm store orphans` can delete them",
            KL_STR_ARG(partition->topic), partition->key.index,
            kl_uuid_format(partition->key.topic_id).text);
        kl_tiered_partition_drop(partition);
        end_step(step, NULL);
    } else if (step->has_unmarked && kl_image_topic_by_id(image, partition->key.topic_id)) {
        kl_metadata_write_marker(partition, KL_PURGE_NOTICE_ID, end_step, step);
    } else {
        kl_metadata_write(partition, KL_SEGMENT_DELETE_STARTED, step->list.segments.items,
                          step->list.segments.count, end_step, step);
    }
}

/* Lists the newest segments first, which has_purge_begun relies on. */
static void list_segments(struct step *step)
{
    const struct kl_tiered_partition *partition = step->partition;
    for (size_t i = kl_segment_index_stats(partition->index).count;
         i-- > 0 && step->list.segments.count < MAX_RECORDED_SEGMENTS;) {
        const struct kl_segment_summary segment = kl_segment_index_summary(partition->index, i);
        if (segment.state != KL_SEGMENT_DELETE_STARTED && !kl_copier_owns(partition, segment.id)) {
            kl_segment_list_add(&step->list, partition->index, i);
            step->has_unmarked |= !segment.is_marked_for_purge;
        }
    }
}

void kl_purge_update(struct kl_tiered_partition *partition)
{
    if (partition->is_expiring || !kl_task_is_due(partition, &partition->expiry_failures)) {
        return;
    }
    if (kl_segment_index_stats(partition->index).count == 0 && !partition->is_deleting) {
        kl_tiered_partition_drop(partition);
        return;
    }
    struct step *step = KL_NEW(struct step);
    step->partition = partition;
    list_segments(step);
    if (step->list.segments.count == 0) {
        free(step);
        kl_task_failures_clear(partition, &partition->expiry_failures);
        return;
    }
    partition->is_expiring = true;
    kl_tiered_partition_retain(partition);
    kl_cluster_sync_image(partition->tiering->options.cluster, on_image_synced, step);
}
