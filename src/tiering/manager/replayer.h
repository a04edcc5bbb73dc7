/* Replays __remote_log_metadata into the indexes of the tiered partitions, like Kafka's
 * ConsumerTask, and creates that topic when the first partition needs it.
 *
 * A broker reads only the partitions of that topic that its tiered partitions map to, and those
 * that it leads. In the latter it also sweeps: it looks for segments whose topic has been deleted
 * or is no longer tiered, and adds their partitions so that the segments are deleted. Threads: the
 * tiering loop. */
#pragma once

#include "manager/internal.h"

/* Threads: any. */
struct kl_replayer *kl_replayer_new(struct kl_tiering *tiering);
void kl_replayer_free(struct kl_replayer *replayer);

/* Every partition must have been dropped. */
void kl_replayer_stop(struct kl_replayer *replayer);

/* To be called when tiering->image has changed. */
void kl_replayer_on_image(struct kl_replayer *replayer);

/* Replays the partition's records from the start. */
void kl_replayer_add(struct kl_tiered_partition *partition);
void kl_replayer_remove(struct kl_tiered_partition *partition);

/* Looks up the high watermark of the partition's records again. kl_replayer_is_caught_up is false
 * until they are applied, and the partition is then updated. It is true if there is no such topic.
 */
void kl_replayer_catch_up(struct kl_tiered_partition *partition);
bool kl_replayer_is_caught_up(const struct kl_tiered_partition *partition);

/* If this broker leads the partition of __remote_log_metadata that key maps to, sweeps it again
 * after remote.log.manager.task.interval.ms. */
void kl_replayer_request_sweep(struct kl_replayer *replayer, struct kl_tiered_key key);

/* Finds where a partition's records are to be written. Returns false if there is no leader. */
bool kl_replayer_destination(const struct kl_tiered_partition *partition, int32_t *index,
                             int32_t *leader_id);

/* The highest offset that has been replayed from the same partition of that topic, or -1. */
int64_t kl_replayer_last_offset(const struct kl_tiered_partition *partition);

/* A wait for the replay to reach an offset, embedded in its owner. */
struct kl_replay_wait {
    struct kl_tiered_partition *partition;
    /* kl_replayer_last_offset from before the records were written. If they did not land after it,
     * the topic has been truncated, and the partition is dropped and replayed again. */
    int64_t earlier_offset;
    int64_t base_offset;
    int64_t end_offset;
    /* Runs once, when the records below end_offset have been applied or the partition is dropped.
     */
    void (*on_done)(struct kl_replay_wait *wait);
    struct kl_list link; /* Private. */
};

/* on_done may run inside this call. */
void kl_replayer_await(struct kl_replay_wait *wait);
