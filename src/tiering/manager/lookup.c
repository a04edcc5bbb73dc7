/* Looks remote segments up for readers on any thread. */
#include "manager/internal.h"

/* A look-up in progress, which holds the mutex. */
struct lookup {
    struct kl_tiering *tiering;
    const struct kl_segment_index *index; /* NULL if it is not loaded. */
    struct kl_epoch_history epochs;
    struct kl_epoch_view history;
};

static struct lookup begin(struct kl_tiering *tiering, struct kl_partition *replica, bool needs_log)
{
    struct lookup lookup = { .tiering = tiering };
    enum kl_wire_error ignored;
    const struct kl_partition_access access = { .leader_epoch = -1 };
    struct kl_log *log = needs_log ? kl_partition_log(replica, access, &ignored) : NULL;
    if (log) {
        lookup.history.end_offset = kl_log_epoch_history(log, &lookup.epochs).end;
        lookup.history.items = lookup.epochs.starts.items;
        lookup.history.count = lookup.epochs.starts.count;
    }
    const struct kl_tiered_key key = { kl_partition_topic_id(replica),
                                       kl_partition_index(replica) };
    pthread_mutex_lock(&tiering->mutex);
    const struct kl_tiered_partition *partition =
        kl_map_get(&tiering->partitions, KL_BYTES_OF(key));
    if (partition && partition->is_hosted && partition->is_loaded && (log || !needs_log)) {
        lookup.index = partition->index;
    }
    return lookup;
}

static enum kl_status end(struct lookup *lookup, bool is_found)
{
    pthread_mutex_unlock(&lookup->tiering->mutex);
    kl_epoch_history_fini(&lookup->epochs);
    if (!lookup->index) {
        return KL_AGAIN;
    }
    return is_found ? KL_OK : KL_NOT_FOUND;
}

enum kl_status kl_tiering_find_segment(struct kl_tiering *tiering, struct kl_partition *partition,
                                       int64_t offset, struct kl_arena *arena,
                                       struct kl_segment_match *match)
{
    struct lookup lookup = begin(tiering, partition, true);
    return end(&lookup, lookup.index && kl_segment_index_find(lookup.index, lookup.history, offset,
                                                              arena, match));
}

enum kl_status kl_tiering_next_segment(struct kl_tiering *tiering, struct kl_partition *partition,
                                       int64_t offset, struct kl_segment_filter filter,
                                       struct kl_arena *arena, struct kl_segment_match *match)
{
    struct lookup lookup = begin(tiering, partition, true);
    return end(&lookup, lookup.index && kl_segment_index_next(lookup.index, lookup.history, offset,
                                                              filter, arena, match));
}

enum kl_status kl_tiering_find_segment_in_epoch(struct kl_tiering *tiering,
                                                struct kl_partition *partition,
                                                struct kl_epoch_offset at, struct kl_arena *arena,
                                                struct kl_segment_match *match)
{
    struct lookup lookup = begin(tiering, partition, false);
    return end(&lookup,
               lookup.index && kl_segment_index_find_in_epoch(lookup.index, at, arena, match));
}
