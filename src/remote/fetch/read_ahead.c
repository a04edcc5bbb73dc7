/* The table of recent reads, and the choice of what to prefetch. A partition's reads share one set
 * of slots, in which a new reader replaces the one that has been idle the longest. */
#include "fetch/read_ahead.h"

#include <pthread.h>

#include "klamm/base/map.h"

#define SET_COUNT 256
#define SLOTS_PER_SET 16

#define FIRST_WINDOW_BYTES ((int64_t)(4 * KL_MIB))

/* The blocks of one read are loaded in parallel up to this size, whatever the window. */
#define MAX_PARALLEL_READ_BYTES (8 * KL_MIB)

struct recent_read {
    uint64_t partition_hash;
    uint64_t sequence; /* Orders the reads by age. 0 in an empty slot. */
    struct kl_uuid segment_id;
    int64_t first_offset;
    struct kl_batch_place end;
    int64_t window_bytes;
};

struct kl_read_positions {
    int64_t max_window_bytes;

    pthread_mutex_t mutex;
    uint64_t sequence;
    struct recent_read slots[SET_COUNT * SLOTS_PER_SET];
};

struct kl_read_positions *kl_read_positions_new(const struct kl_config *config)
{
    struct kl_read_positions *positions = KL_NEW(struct kl_read_positions);
    positions->max_window_bytes = kl_config_long(config, KL_SET_RSM_PREFETCH_MAX_SIZE);
    pthread_mutex_init(&positions->mutex, NULL);
    return positions;
}

void kl_read_positions_free(struct kl_read_positions *positions)
{
    pthread_mutex_destroy(&positions->mutex);
    free(positions);
}

static uint64_t hash_partition(const struct kl_remote_segment *segment)
{
    return kl_hash(KL_BYTES_OF(segment->topic_id)) + (uint64_t)segment->partition;
}

/* Returns the slot of the read that ended at offset, or else of one that covered it, or else the
 * oldest slot of the set. */
static size_t find_slot(const struct kl_read_positions *positions, uint64_t partition_hash,
                        int64_t offset, bool *is_found)
{
    const size_t first = partition_hash % SET_COUNT * SLOTS_PER_SET;
    size_t best = first;
    *is_found = false;
    for (size_t slot = first; slot < first + SLOTS_PER_SET; slot++) {
        const struct recent_read *recent = &positions->slots[slot];
        if (recent->sequence > 0 && recent->partition_hash == partition_hash &&
            offset >= recent->first_offset && offset <= recent->end.offset) {
            *is_found = true;
            best = slot;
            if (offset == recent->end.offset) {
                break;
            }
        } else if (!*is_found && recent->sequence < positions->slots[best].sequence) {
            best = slot;
        }
    }
    return best;
}

struct kl_chunk_read_ahead kl_read_ahead_begin(struct kl_read_positions *positions,
                                               struct kl_remote_scanner *scanner, int64_t offset)
{
    const struct kl_remote_segment *segment = &scanner->segment->description;
    struct kl_chunk_read_ahead read = { .offset = offset };
    bool is_found;
    pthread_mutex_lock(&positions->mutex);
    read.slot = find_slot(positions, hash_partition(segment), offset, &is_found);
    struct recent_read *slot = &positions->slots[read.slot];
    const struct recent_read recent = *slot;
    if (!is_found) {
        /* Claim the slot, so that another new reader takes a different one. */
        *slot = (struct recent_read){ .sequence = ++positions->sequence,
                                      .first_offset = -1,
                                      .end.offset = -1 };
    }
    pthread_mutex_unlock(&positions->mutex);

    if (is_found) {
        read.window_bytes =
            KL_MIN(KL_MAX(recent.window_bytes, FIRST_WINDOW_BYTES), positions->max_window_bytes);
        read.is_placed = offset == recent.end.offset &&
                         kl_uuid_equal(recent.segment_id, segment->id) &&
                         recent.end.position <= segment->size_bytes;
    }
    if (read.is_placed) {
        scanner->place = recent.end;
    }
    return read;
}

void kl_read_ahead_prefetch(const struct kl_chunk_read_ahead *read,
                            const struct kl_remote_scanner *scanner, size_t size,
                            const struct kl_remote_segment *next)
{
    struct kl_cached_segment *segment = scanner->segment;
    const int64_t position = scanner->place.position;
    const int64_t until =
        position + (int64_t)KL_MIN(size, MAX_PARALLEL_READ_BYTES) + read->window_bytes;
    /* The reader itself loads the block that it starts in. */
    kl_cached_blocks_prefetch(segment, position + 1, until);

    /* The next segment's manifest must arrive before its blocks can be requested, so it is
     * requested one window earlier. If that segment overlaps this one, the reader will not need its
     * start. */
    const int64_t excess = until - segment->description.size_bytes;
    if (next && read->window_bytes > 0 && excess + read->window_bytes > 0) {
        const bool is_adjacent = next->start_offset > segment->description.end_offset;
        kl_cached_segment_prefetch(segment->caches, next, is_adjacent ? KL_MAX(excess, 0) : 0);
    }
}

void kl_read_ahead_end(struct kl_read_positions *positions, const struct kl_chunk_read_ahead *read,
                       const struct kl_remote_scanner *scanner)
{
    const struct kl_remote_segment *segment = &scanner->segment->description;
    struct recent_read recent = {
        .partition_hash = hash_partition(segment),
        .segment_id = segment->id,
        .first_offset = read->offset,
        .end = scanner->place,
        .window_bytes = read->window_bytes * (scanner->has_waited ? 2 : 1),
    };
    pthread_mutex_lock(&positions->mutex);
    recent.sequence = ++positions->sequence;
    positions->slots[read->slot] = recent;
    pthread_mutex_unlock(&positions->mutex);
}
