/* Keeps a partition's remote segments in one array, sorted by start offset. Segments are added near
 * its end and deleted near its start, so both are cheap, and no hash table is needed. */
#include "klamm/tiering/segment_index.h"

#include "klamm/base/assert.h"

/* The rarer parts of a segment's description. The custom metadata follows the epochs. */
struct extra {
    uint32_t epoch_count;
    uint32_t custom_bytes;
    struct kl_epoch_offset epochs[];
};

struct entry {
    struct kl_uuid id;
    int64_t start_offset;
    int64_t end_offset;
    int64_t max_timestamp;
    /* NULL if there is no custom metadata, and the whole segment belongs to only_epoch. */
    struct extra *extra;
    int32_t only_epoch;
    int32_t size_bytes;
    int32_t broker_id;
    uint8_t state;
    bool is_txn_index_empty;
    bool is_marked_for_purge;
};

static_assert(sizeof(struct entry) == 64, "the manual states the size of an entry");

struct abandoned_copy {
    struct kl_uuid id;
    int64_t start_offset;
};

struct kl_segment_index {
    struct kl_str topic;
    struct kl_uuid topic_id;
    int32_t partition;

    struct entry *block;
    size_t capacity;
    struct entry *entries; /* Points into block, past the room that deletions have left. */
    size_t last_updated;   /* The position of the latest update, where the next search starts. */
    int64_t max_span;      /* No segment's end offset is further than this from its start. */
    struct abandoned_copy *abandoned; /* A ring of KL_MAX_ABANDONED_COPIES, or NULL. */
    struct kl_segment_index_stats stats;
};

struct kl_segment_index *kl_segment_index_new(struct kl_str topic, struct kl_uuid topic_id,
                                              int32_t partition)
{
    struct kl_segment_index *index = KL_NEW(struct kl_segment_index);
    index->topic = kl_str_dup(topic);
    index->topic_id = topic_id;
    index->partition = partition;
    index->stats.memory_bytes = sizeof(*index) + topic.size;
    return index;
}

void kl_segment_index_free(struct kl_segment_index *index)
{
    for (size_t i = 0; i < index->stats.count; i++) {
        free(index->entries[i].extra);
    }
    free(index->block);
    free(index->abandoned);
    kl_str_free(index->topic);
    free(index);
}

/* The entry's epochs. only is room for the common case of a single one. */
static struct kl_epoch_view epochs_of(const struct entry *entry, struct kl_epoch_offset *only)
{
    *only = (struct kl_epoch_offset){ entry->only_epoch, entry->start_offset };
    return (struct kl_epoch_view){
        .items = entry->extra ? entry->extra->epochs : only,
        .count = entry->extra ? entry->extra->epoch_count : 1,
        .end_offset = entry->end_offset + 1,
    };
}

static struct kl_bytes custom_metadata_of(const struct entry *entry)
{
    const struct extra *extra = entry->extra;
    return extra ? (struct kl_bytes){ (const uint8_t *)&extra->epochs[extra->epoch_count],
                                      extra->custom_bytes }
                 : KL_BYTES_EMPTY;
}

static size_t extra_size(size_t epoch_count, size_t custom_bytes)
{
    return sizeof(struct extra) + (epoch_count * sizeof(struct kl_epoch_offset)) + custom_bytes;
}

static void free_extra(struct kl_segment_index *index, struct extra *extra)
{
    index->stats.memory_bytes -= extra ? extra_size(extra->epoch_count, extra->custom_bytes) : 0;
    free(extra);
}

static void set_extra(struct kl_segment_index *index, struct entry *entry,
                      struct kl_epoch_view epochs, struct kl_bytes custom)
{
    struct extra *old = entry->extra;
    entry->only_epoch = epochs.items[0].epoch;
    entry->extra = NULL;
    if (epochs.count > 1 || epochs.items[0].offset != entry->start_offset || custom.size > 0) {
        entry->extra = kl_alloc(extra_size(epochs.count, custom.size));
        entry->extra->epoch_count = (uint32_t)epochs.count;
        entry->extra->custom_bytes = (uint32_t)custom.size;
        memcpy(entry->extra->epochs, epochs.items, epochs.count * sizeof(*epochs.items));
        if (custom.size > 0) {
            memcpy(&entry->extra->epochs[epochs.count], custom.data, custom.size);
        }
        index->stats.memory_bytes += extra_size(epochs.count, custom.size);
    }
    free_extra(index, old);
}

/* Moves the entries to a block with an eighth to spare. */
static void reallocate(struct kl_segment_index *index)
{
    const size_t count = index->stats.count;
    const size_t capacity = count + (count / 8) + 4;
    struct entry *block = kl_realloc(NULL, capacity, sizeof(*block));
    if (count > 0) {
        memcpy(block, index->entries, count * sizeof(*block));
    }
    free(index->block);
    index->stats.memory_bytes -= index->capacity * sizeof(*block);
    index->stats.memory_bytes += capacity * sizeof(*block);
    index->block = index->entries = block;
    index->capacity = capacity;
}

/* How many segments start at or below offset. */
static size_t count_up_to(const struct kl_segment_index *index, int64_t offset)
{
    size_t low = 0;
    for (size_t high = index->stats.count; low < high;) {
        const size_t middle = low + ((high - low) / 2);
        if (index->entries[middle].start_offset <= offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Updates carry only the id. They concern the newest or the oldest segments, or come in runs, so
 * the search spreads from both ends and from the latest update. Returns count if there is none. */
static size_t position_of(const struct kl_segment_index *index, struct kl_uuid id)
{
    const size_t count = index->stats.count;
    for (size_t distance = 0; 2 * distance < count; distance++) {
        const size_t candidates[] = { count - 1 - distance, distance,
                                      index->last_updated + distance,
                                      index->last_updated - distance };
        for (size_t i = 0; i < KL_COUNT_OF(candidates); i++) {
            if (candidates[i] < count && kl_uuid_equal(index->entries[candidates[i]].id, id)) {
                return candidates[i];
            }
        }
    }
    return count;
}

static bool add(struct kl_segment_index *index, const struct kl_remote_segment *segment)
{
    const size_t position = count_up_to(index, segment->start_offset);
    for (size_t i = position; i-- > 0 && index->entries[i].start_offset == segment->start_offset;) {
        if (kl_uuid_equal(index->entries[i].id, segment->id)) {
            return false;
        }
    }
    if (!index->block || index->entries + index->stats.count == index->block + index->capacity) {
        reallocate(index);
    }
    struct entry *entry = &index->entries[position];
    memmove(entry + 1, entry, (index->stats.count - position) * sizeof(*entry));
    *entry = (struct entry){
        .id = segment->id,
        .start_offset = segment->start_offset,
        .end_offset = segment->end_offset,
        .max_timestamp = segment->max_timestamp,
        .size_bytes = segment->size_bytes,
        .broker_id = segment->broker_id,
        .state = KL_SEGMENT_COPY_STARTED,
        .is_txn_index_empty = segment->is_txn_index_empty,
    };
    set_extra(
        index, entry,
        (struct kl_epoch_view){ .items = segment->epochs.items, .count = segment->epochs.count },
        segment->custom_metadata);
    index->max_span = KL_MAX(index->max_span, segment->end_offset - segment->start_offset);
    index->stats.count++;
    index->stats.unfinished_count++;
    return true;
}

static void remove_at(struct kl_segment_index *index, size_t position)
{
    struct entry *entry = &index->entries[position];
    free_extra(index, entry->extra);
    const size_t after = --index->stats.count - position;
    if (position < after) {
        memmove(index->entries + 1, index->entries, position * sizeof(*entry));
        index->entries++;
    } else {
        memmove(entry, entry + 1, after * sizeof(*entry));
    }
    if (index->capacity > (2 * index->stats.count) + 8) {
        reallocate(index);
    }
}

static void add_abandoned(struct kl_segment_index *index, const struct entry *entry)
{
    if (!index->abandoned) {
        index->abandoned = kl_alloc(KL_MAX_ABANDONED_COPIES * sizeof(*index->abandoned));
        index->stats.memory_bytes += KL_MAX_ABANDONED_COPIES * sizeof(*index->abandoned);
    }
    index->abandoned[index->stats.abandoned_count++ % KL_MAX_ABANDONED_COPIES] =
        (struct abandoned_copy){ entry->id, entry->start_offset };
}

static bool update(struct kl_segment_index *index, const struct kl_segment_record *record)
{
    const size_t position = position_of(index, record->segment.id);
    if (position == index->stats.count) {
        return false;
    }
    struct entry *entry = &index->entries[position];
    const bool is_abandoned =
        entry->state == KL_SEGMENT_COPY_STARTED && record->state == KL_SEGMENT_DELETE_STARTED;
    if (record->state != entry->state + 1U && !is_abandoned) {
        return false;
    }
    index->last_updated = position;
    if (is_abandoned) {
        add_abandoned(index, entry);
    } else if (record->state == KL_SEGMENT_COPY_FINISHED) {
        struct kl_epoch_offset only;
        set_extra(index, entry, epochs_of(entry, &only), record->segment.custom_metadata);
        index->stats.copied_bytes += entry->size_bytes;
        index->stats.unfinished_count--;
    } else if (entry->state == KL_SEGMENT_COPY_FINISHED) {
        index->stats.copied_bytes -= entry->size_bytes;
        index->stats.unfinished_count++;
        index->stats.deleted_end_offset =
            KL_MAX(index->stats.deleted_end_offset, entry->end_offset + 1);
    }
    entry->state = (uint8_t)record->state;
    index->stats.deleting_count += record->state == KL_SEGMENT_DELETE_STARTED;
    if (record->state == KL_SEGMENT_DELETE_FINISHED) {
        index->stats.deleting_count--;
        index->stats.unfinished_count--;
        remove_at(index, position);
    }
    return true;
}

static bool mark_for_purge(struct kl_segment_index *index)
{
    for (size_t i = 0; i < index->stats.count; i++) {
        index->entries[i].is_marked_for_purge = true;
    }
    index->stats.notice_count++;
    return true;
}

bool kl_segment_index_apply(struct kl_segment_index *index, const struct kl_segment_record *record)
{
    if (record->state == KL_SEGMENT_COPY_STARTED) {
        return add(index, &record->segment);
    }
    return kl_uuid_equal(record->segment.id, KL_PURGE_NOTICE_ID) ? mark_for_purge(index)
                                                                 : update(index, record);
}

struct kl_epoch_offset kl_epoch_view_at(struct kl_epoch_view epochs, int64_t offset)
{
    size_t low = 0;
    for (size_t high = epochs.count; low < high;) {
        const size_t middle = low + ((high - low) / 2);
        if (epochs.items[middle].offset <= offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    const int64_t next_start = low < epochs.count ? epochs.items[low].offset : epochs.end_offset;
    return (struct kl_epoch_offset){
        .epoch = low > 0 && offset < epochs.end_offset ? epochs.items[low - 1].epoch : -1,
        .offset = KL_MIN(next_start, epochs.end_offset),
    };
}

/* The first offset, from offset on, at which a finished copy and the log have different epochs. */
static int64_t valid_end(const struct entry *entry, struct kl_epoch_view history, int64_t offset)
{
    struct kl_epoch_offset only;
    const struct kl_epoch_view epochs = epochs_of(entry, &only);
    while (entry->state == KL_SEGMENT_COPY_FINISHED) {
        const struct kl_epoch_offset in_segment = kl_epoch_view_at(epochs, offset);
        const struct kl_epoch_offset in_log = kl_epoch_view_at(history, offset);
        if (in_segment.epoch < 0 || in_segment.epoch != in_log.epoch) {
            break;
        }
        offset = KL_MIN(in_segment.offset, in_log.offset);
    }
    return offset;
}

/* Declares position for each segment that may hold offset, the latest first. */
#define EACH_CANDIDATE(position, index, offset)        \
    for (size_t position = count_up_to(index, offset); \
         (position)-- > 0 &&                           \
         (offset) - (index)->entries[position].start_offset <= (index)->max_span;)

enum copies {
    ALL_COPIES,
    UNMARKED_COPIES,
};

static bool find_part(const struct kl_segment_index *index, struct kl_epoch_view history,
                      int64_t offset, enum copies copies, struct kl_segment_part *part)
{
    *part = (struct kl_segment_part){ .from_offset = offset, .until_offset = offset };
    EACH_CANDIDATE(position, index, offset)
    {
        const struct entry *entry = &index->entries[position];
        const int64_t end =
            entry->end_offset >= part->until_offset ? valid_end(entry, history, offset) : offset;
        if (end > part->until_offset && (copies == ALL_COPIES || !entry->is_marked_for_purge)) {
            part->position = position;
            part->until_offset = end;
        }
    }
    return part->until_offset > offset;
}

bool kl_segment_index_locate(const struct kl_segment_index *index, struct kl_epoch_view history,
                             int64_t offset, struct kl_segment_part *part)
{
    while (!find_part(index, history, offset, ALL_COPIES, part)) {
        const size_t next = count_up_to(index, offset);
        if (next == index->stats.count || offset >= history.end_offset) {
            return false;
        }
        offset = index->entries[next].start_offset;
    }
    return true;
}

struct kl_remote_segment kl_segment_index_get(const struct kl_segment_index *index, size_t position,
                                              struct kl_arena *arena)
{
    KL_ASSERT(position < index->stats.count);
    const struct entry *entry = &index->entries[position];
    struct kl_epoch_offset only;
    const struct kl_epoch_view epochs = epochs_of(entry, &only);
    const size_t size = epochs.count * sizeof(only);
    return (struct kl_remote_segment){
        .topic = kl_arena_str(arena, index->topic),
        .topic_id = index->topic_id,
        .partition = index->partition,
        .start_offset = entry->start_offset,
        .id = entry->id,
        .end_offset = entry->end_offset,
        .max_timestamp = entry->max_timestamp,
        .size_bytes = entry->size_bytes,
        .broker_id = entry->broker_id,
        .epochs = { memcpy(kl_arena_alloc(arena, size), epochs.items, size), epochs.count },
        .is_txn_index_empty = entry->is_txn_index_empty,
        .custom_metadata = kl_arena_bytes(arena, custom_metadata_of(entry)),
    };
}

static struct kl_segment_match match_of(const struct kl_segment_index *index,
                                        struct kl_segment_part part, struct kl_arena *arena)
{
    return (struct kl_segment_match){ kl_segment_index_get(index, part.position, arena),
                                      part.until_offset };
}

bool kl_segment_index_find(const struct kl_segment_index *index, struct kl_epoch_view history,
                           int64_t offset, struct kl_arena *arena, struct kl_segment_match *match)
{
    struct kl_segment_part part;
    if (!find_part(index, history, offset, ALL_COPIES, &part)) {
        return false;
    }
    *match = match_of(index, part, arena);
    return true;
}

bool kl_segment_index_next(const struct kl_segment_index *index, struct kl_epoch_view history,
                           int64_t offset, struct kl_segment_filter filter, struct kl_arena *arena,
                           struct kl_segment_match *match)
{
    for (struct kl_segment_part part; kl_segment_index_locate(index, history, offset, &part);
         offset = part.until_offset) {
        const struct entry *entry = &index->entries[part.position];
        if ((!filter.has_min_timestamp || entry->max_timestamp >= filter.min_timestamp) &&
            (!filter.needs_txn_index || !entry->is_txn_index_empty)) {
            *match = match_of(index, part, arena);
            return true;
        }
    }
    return false;
}

bool kl_segment_index_find_in_epoch(const struct kl_segment_index *index, struct kl_epoch_offset at,
                                    struct kl_arena *arena, struct kl_segment_match *match)
{
    const struct entry *best = NULL;
    struct kl_segment_part part = { .from_offset = at.offset };
    EACH_CANDIDATE(position, index, at.offset)
    {
        const struct entry *entry = &index->entries[position];
        struct kl_epoch_offset only;
        const struct kl_epoch_offset found = kl_epoch_view_at(epochs_of(entry, &only), at.offset);
        if (entry->state == KL_SEGMENT_COPY_FINISHED && found.epoch >= 0 &&
            found.epoch == at.epoch && (!best || entry->end_offset < best->end_offset)) {
            best = entry;
            part.position = position;
            part.until_offset = found.offset;
        }
    }
    if (best) {
        *match = match_of(index, part, arena);
    }
    return best != NULL;
}

int64_t kl_segment_index_copied_end(const struct kl_segment_index *index,
                                    struct kl_epoch_view history, int64_t offset)
{
    for (struct kl_segment_part part; find_part(index, history, offset, UNMARKED_COPIES, &part);) {
        offset = part.until_offset;
    }
    return offset;
}

bool kl_segment_index_latest_run(const struct kl_segment_index *index, int32_t max_epoch,
                                 struct kl_segment_run *latest)
{
    *latest = (struct kl_segment_run){ .last_epoch = -1 };
    struct kl_segment_run run = { 0 };
    int64_t covered_end = -1;
    for (size_t i = 0; i < index->stats.count; i++) {
        const struct kl_segment_summary segment = kl_segment_index_summary(index, i);
        if (segment.state != KL_SEGMENT_COPY_FINISHED || segment.last_epoch > max_epoch) {
            continue;
        }
        run.end_offset = segment.end_offset + 1;
        run.last_epoch = segment.last_epoch;
        if (segment.start_offset > covered_end) {
            run.start_offset = segment.start_offset;
            run.first_end_offset = run.end_offset;
        }
        covered_end = KL_MAX(covered_end, run.end_offset);
        if (run.last_epoch > latest->last_epoch ||
            (run.last_epoch == latest->last_epoch && run.end_offset > latest->end_offset)) {
            *latest = run;
        }
    }
    return latest->last_epoch >= 0;
}

struct kl_segment_index_stats kl_segment_index_stats(const struct kl_segment_index *index)
{
    return index->stats;
}

struct kl_segment_summary kl_segment_index_summary(const struct kl_segment_index *index,
                                                   size_t position)
{
    KL_ASSERT(position < index->stats.count);
    const struct entry *entry = &index->entries[position];
    struct kl_epoch_offset only;
    const struct kl_epoch_view epochs = epochs_of(entry, &only);
    return (struct kl_segment_summary){
        .id = entry->id,
        .state = (enum kl_segment_state)entry->state,
        .start_offset = entry->start_offset,
        .end_offset = entry->end_offset,
        .max_timestamp = entry->max_timestamp,
        .size_bytes = entry->size_bytes,
        .last_epoch = epochs.items[epochs.count - 1].epoch,
        .is_marked_for_purge = entry->is_marked_for_purge,
    };
}

struct kl_remote_segment kl_segment_index_abandoned(const struct kl_segment_index *index,
                                                    size_t position)
{
    KL_ASSERT(position < KL_MIN(index->stats.abandoned_count, KL_MAX_ABANDONED_COPIES));
    return (struct kl_remote_segment){
        .topic = index->topic,
        .topic_id = index->topic_id,
        .partition = index->partition,
        .start_offset = index->abandoned[position].start_offset,
        .id = index->abandoned[position].id,
    };
}

enum kl_segment_state kl_segment_index_state(const struct kl_segment_index *index,
                                             struct kl_uuid id)
{
    const size_t position = position_of(index, id);
    return position < index->stats.count ? (enum kl_segment_state)index->entries[position].state
                                         : KL_SEGMENT_DELETE_FINISHED;
}
