/* Finds a batch within a segment, through the cache of recent batches or the offset index. */
#include "partition/lookup.h"

#include <inttypes.h>

/* A reader's next search may end slightly before the entry at which its last one did. */
#define ENTRIES_BEFORE_HINT 4

void kl_index_cursor_init(struct kl_index_cursor *cursor, struct kl_log_access *access,
                          struct kl_segment *segment, enum kl_file_type type)
{
    cursor->access = access;
    cursor->segment = segment;
    cursor->type = type;
    cursor->count = kl_segment_entry_count(segment, type);
    cursor->window_first = 0;
    cursor->window_count = 0;
}

/* Reads the stored entries from first on into the cursor's window. */
static enum kl_status load_window(struct kl_index_cursor *cursor, int64_t first)
{
    const int64_t entry_bytes = (int64_t)kl_file_formats[cursor->type].entry_bytes;
    const int64_t count = KL_MIN(KL_INDEX_CURSOR_WINDOW_BYTES / entry_bytes,
                                 cursor->segment->indexes[cursor->type].stored - first);
    cursor->window_count = 0;
    KL_TRY(kl_access_read(cursor->access, cursor->segment, cursor->type, first * entry_bytes,
                          cursor->window, (size_t)(count * entry_bytes)));
    cursor->window_first = first;
    cursor->window_count = count;
    return KL_OK;
}

enum kl_status kl_index_cursor_get(struct kl_index_cursor *cursor, int64_t index,
                                   struct kl_index_entry *entry)
{
    const struct kl_index *table = &cursor->segment->indexes[cursor->type];
    const int64_t entry_bytes = (int64_t)kl_file_formats[cursor->type].entry_bytes;
    const uint8_t *bytes;
    if (index >= table->stored) {
        bytes = table->tail.data + (index - table->stored) * entry_bytes;
    } else {
        if (index < cursor->window_first || index >= cursor->window_first + cursor->window_count) {
            KL_TRY(
                load_window(cursor, index - index % (KL_INDEX_CURSOR_WINDOW_BYTES / entry_bytes)));
        }
        bytes = cursor->window + (index - cursor->window_first) * entry_bytes;
    }
    *entry = kl_segment_decode(cursor->segment, cursor->type, bytes);
    return KL_OK;
}

/* Chooses the entry in [low, high) that a search looks at next, so that it reads the file as seldom
 * as possible: the first in-memory entry, then those in the window, and then any. */
static int64_t next_probe(const struct kl_index_cursor *cursor, int64_t low, int64_t high)
{
    const int64_t stored = cursor->segment->indexes[cursor->type].stored;
    if (low <= stored && stored < high) {
        return stored;
    }
    const int64_t window_low = KL_MAX(low, cursor->window_first);
    const int64_t window_high = KL_MIN(high, cursor->window_first + cursor->window_count);
    return window_low < window_high ? window_low + (window_high - window_low) / 2
                                    : low + (high - low) / 2;
}

enum kl_status kl_index_cursor_search(struct kl_index_cursor *cursor, struct kl_index_entry limit,
                                      int64_t *count, struct kl_index_entry *last)
{
    struct kl_index *table = &cursor->segment->indexes[cursor->type];
    int64_t low = 0;
    int64_t high = cursor->count;
    while (low < high) {
        /* A sequential reader's entry is near the last one found, so read that part first. */
        if (cursor->window_count == 0 && high <= table->stored && table->last_found < high) {
            KL_TRY(load_window(cursor, KL_MAX(table->last_found - ENTRIES_BEFORE_HINT, 0)));
        }
        const int64_t probe = next_probe(cursor, low, high);
        struct kl_index_entry entry;
        KL_TRY(kl_index_cursor_get(cursor, probe, &entry));
        if (entry.offset <= limit.offset && entry.position <= limit.position &&
            entry.timestamp <= limit.timestamp) {
            *last = entry;
            low = probe + 1;
        } else {
            high = probe;
        }
    }
    if (low < table->stored) {
        table->last_found = low;
    }
    *count = low;
    return KL_OK;
}

static struct kl_batch_location end_of(const struct kl_segment *segment)
{
    return (struct kl_batch_location){ segment->size, 0, INT64_MAX, INT64_MAX };
}

static bool stops_at(struct kl_batch_location location, int64_t offset, int64_t max_position)
{
    return location.last_offset >= offset || location.position + location.size > max_position;
}

static struct kl_batch_location recent_location(const struct kl_segment *segment, size_t index)
{
    if (index == segment->recent.count) {
        return end_of(segment);
    }
    const struct kl_recent_batch *batch = &segment->recent.items[index];
    const int64_t end = index + 1 < segment->recent.count ? batch[1].position : segment->size;
    return (struct kl_batch_location){
        .position = batch->position,
        .size = end - batch->position,
        .first_offset = segment->base_offset + batch->first_offset,
        .last_offset = segment->base_offset + batch->last_offset,
    };
}

/* kl_segment_seek using only the cache of recent batches. Returns false if the batch may be
 * older. */
static bool seek_recent(const struct kl_segment *segment, int64_t offset, int64_t max_position,
                        struct kl_batch_location *location)
{
    const struct kl_batch_location oldest = recent_location(segment, 0);
    if (oldest.position > 0 && (segment->recent.count == 0 || oldest.first_offset > offset ||
                                oldest.position > max_position)) {
        return false;
    }
    size_t low = 0;
    size_t high = segment->recent.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (stops_at(recent_location(segment, middle), offset, max_position)) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    *location = recent_location(segment, low);
    return true;
}

static enum kl_status parse_at(struct kl_log_access *access, const struct kl_segment *segment,
                               int64_t position, struct kl_bytes bytes,
                               struct kl_stored_batch *parsed)
{
    if (kl_stored_batch_parse(bytes, parsed) == KL_OK &&
        (int64_t)parsed->header.size_bytes <= segment->size - position &&
        parsed->header.base_offset >= segment->base_offset &&
        kl_stored_batch_last_offset(parsed) - segment->base_offset <= INT32_MAX) {
        return KL_OK;
    }
    const struct kl_path path =
        kl_segment_path(access->log->identity.path, segment->base_offset, KL_SEGMENT_LOG, "");
    return kl_fail(access->error, KL_CORRUPT,
                   "%s is damaged at position %" PRId64 ": a header is malformed", path.text,
                   position);
}

enum kl_status kl_segment_read_header(struct kl_log_access *access, struct kl_segment *segment,
                                      int64_t position, struct kl_stored_batch *parsed)
{
    uint8_t header[KL_BATCH_HEADER_BYTES];
    const bool is_inside = position >= 0 && position < segment->size;
    const size_t size = is_inside ? KL_MIN(sizeof(header), (size_t)(segment->size - position)) : 0;
    if (is_inside) {
        KL_TRY(kl_access_read(access, segment, KL_SEGMENT_LOG, position, header, size));
    }
    return parse_at(access, segment, position, (struct kl_bytes){ header, size }, parsed);
}

/* Scans batch headers from an offset index entry, or from the start of the segment if from is NULL.
 * Sets *is_bad_entry if the entry does not point to a matching batch. */
static enum kl_status walk(struct kl_log_access *access, struct kl_segment *segment,
                           const struct kl_index_entry *from, struct kl_index_entry limit,
                           struct kl_batch_location *location, bool *is_bad_entry)
{
    uint8_t window[KL_SEEK_WINDOW_BYTES];
    int64_t position = from ? from->position : 0;
    int64_t window_position = position;
    int64_t window_end = position;
    *is_bad_entry = from && (position < 0 || position >= segment->size);
    while (!*is_bad_entry && position < segment->size) {
        if (KL_MIN(position + KL_BATCH_HEADER_BYTES, segment->size) > window_end) {
            window_position = position;
            window_end = KL_MIN(position + (int64_t)sizeof(window), segment->size);
            KL_TRY(kl_access_read(access, segment, KL_SEGMENT_LOG, position, window,
                                  (size_t)(window_end - position)));
        }
        const struct kl_bytes bytes = { window + (position - window_position),
                                        (size_t)(window_end - position) };
        struct kl_stored_batch parsed;
        const enum kl_status status = parse_at(access, segment, position, bytes, &parsed);
        if (from && position == from->position &&
            (status != KL_OK || kl_stored_batch_last_offset(&parsed) != from->offset)) {
            *is_bad_entry = true;
            break;
        }
        KL_TRY(status);
        *location = (struct kl_batch_location){ position, (int64_t)parsed.header.size_bytes,
                                                parsed.header.base_offset,
                                                kl_stored_batch_last_offset(&parsed) };
        if (stops_at(*location, limit.offset, limit.position)) {
            return KL_OK;
        }
        position += location->size;
    }
    *location = end_of(segment);
    return KL_OK;
}

enum kl_status kl_segment_seek(struct kl_log_access *access, struct kl_segment *segment,
                               int64_t offset, int64_t max_position,
                               struct kl_batch_location *location)
{
    if (seek_recent(segment, offset, max_position, location)) {
        return KL_OK;
    }
    struct kl_index_entry limit = kl_entries_up_to(offset);
    limit.position = max_position;
    struct kl_index_cursor cursor;
    kl_index_cursor_init(&cursor, access, segment, KL_OFFSET_INDEX);
    int64_t count;
    struct kl_index_entry entry;
    KL_TRY(kl_index_cursor_search(&cursor, limit, &count, &entry));

    /* An entry that matches its batch is a safe starting point, even if other entries are
     * corrupt. */
    bool is_bad_entry;
    KL_TRY(walk(access, segment, count > 0 ? &entry : NULL, limit, location, &is_bad_entry));
    if (is_bad_entry && access->is_direct) {
        return walk(access, segment, NULL, limit, location, &is_bad_entry);
    }
    return is_bad_entry ? kl_access_request_reindex(access, segment, KL_OFFSET_INDEX) : KL_OK;
}

enum kl_status kl_segment_check_entry(struct kl_log_access *access, struct kl_segment *segment,
                                      enum kl_file_type type, const struct kl_index_entry *entry,
                                      bool *matches)
{
    struct kl_batch_location location = { .position = entry->position };
    struct kl_stored_batch parsed;
    enum kl_status status = KL_OK;
    if (type != KL_OFFSET_INDEX) {
        status = kl_segment_seek(access, segment, entry->offset, INT64_MAX, &location);
    }
    if (status == KL_OK) {
        status = kl_segment_read_header(access, segment, location.position, &parsed);
    }
    *matches = false;
    if (status != KL_OK) {
        return status == KL_CORRUPT ? KL_OK : status;
    }
    const struct kl_batch_header *header = &parsed.header;
    if (type == KL_OFFSET_INDEX) {
        *matches = entry->position > 0 && kl_stored_batch_last_offset(&parsed) == entry->offset;
    } else if (type == KL_TIME_INDEX) {
        *matches = header->max_timestamp == entry->timestamp;
    } else {
        *matches = header->is_control && header->base_offset == entry->offset &&
                   header->producer_id == entry->producer_id;
    }
    return KL_OK;
}
