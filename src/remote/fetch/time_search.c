/* Finds a record by its timestamp in a remote segment, for ListOffsets. */
#include <inttypes.h>

#include "fetch/scanner.h"
#include "format/index_entries.h"
#include "klamm/record/reader.h"
#include "klamm/remote/read.h"
#include "storage.h"

struct search {
    struct kl_remote_scanner scanner;
    int64_t timestamp;
    int64_t from_offset;
    struct kl_timed_offset *found;
};

/* Moves past the batches that the time index shows to be too old. If the entry does not match its
 * batch, the index is ignored, which makes the search slower but still right. */
static enum kl_status seek_to_start(struct search *search, struct kl_error *error)
{
    struct kl_remote_scanner *scanner = &search->scanner;
    struct kl_cached_index *index;
    struct kl_time_entry entry;
    KL_TRY(kl_cached_index_acquire(scanner->segment, KL_REMOTE_TIME_INDEX, &index, error));
    const bool has_entry =
        kl_time_index_find(&scanner->segment->description, index->bytes, search->timestamp, &entry);
    kl_cache_release(&index->entry);
    if (has_entry && entry.offset > search->from_offset) {
        KL_TRY(kl_remote_scanner_seek(scanner, entry.offset, error));
        if (!kl_remote_scanner_is_at_end(scanner)) {
            struct kl_stored_batch parsed;
            KL_TRY(kl_remote_scanner_peek(scanner, &parsed, error));
            if (parsed.header.max_timestamp == entry.timestamp) {
                return KL_OK;
            }
        }
    }
    return kl_remote_scanner_seek(scanner, search->from_offset, error);
}

static enum kl_status search_batch(struct search *search, struct kl_bytes batch,
                                   const struct kl_stored_batch *parsed, struct kl_error *error)
{
    const struct kl_batch_header *header = &parsed->header;
    if (parsed->is_legacy) {
        *search->found = (struct kl_timed_offset){ header->base_offset, header->max_timestamp, -1 };
        return KL_OK;
    }
    struct kl_batch_reader reader;
    kl_batch_reader_init(&reader, batch, header, KL_READ_OUTLINE);
    struct kl_record record;
    while (search->found->offset < 0 && kl_batch_reader_next(&reader, &record)) {
        if (record.offset >= search->from_offset && record.timestamp >= search->timestamp) {
            *search->found =
                (struct kl_timed_offset){ record.offset, record.timestamp, header->leader_epoch };
        }
    }
    kl_batch_reader_fini(&reader);
    if (search->found->offset < 0 && reader.status != KL_OK) {
        return kl_fail(error, reader.status, "the batch at offset %" PRId64 ": %s",
                       header->base_offset, reader.fault);
    }
    return KL_OK;
}

static enum kl_status run_search(struct search *search, struct kl_error *error)
{
    struct kl_remote_scanner *scanner = &search->scanner;
    KL_TRY(seek_to_start(search, error));
    while (search->found->offset < 0 && !kl_remote_scanner_is_at_end(scanner)) {
        struct kl_stored_batch parsed;
        struct kl_bytes batch;
        KL_TRY(kl_remote_scanner_peek(scanner, &parsed, error));
        KL_TRY(kl_remote_scanner_take(scanner, &parsed, &batch, error));
        if (parsed.header.max_timestamp >= search->timestamp) {
            KL_TRY(search_batch(search, batch, &parsed, error));
        }
    }
    return KL_OK;
}

enum kl_status kl_remote_find_time(struct kl_remote_storage *storage,
                                   const struct kl_remote_segment *segment, int64_t timestamp,
                                   int64_t from_offset, struct kl_timed_offset *found,
                                   struct kl_error *error)
{
    *found = (struct kl_timed_offset){ -1, KL_NO_TIMESTAMP, -1 };
    struct search search = { .timestamp = KL_MAX(timestamp, 0),
                             .from_offset = KL_MAX(from_offset, segment->start_offset),
                             .found = found };
    KL_TRY(kl_remote_scanner_open(&search.scanner, storage->caches, segment, error));
    const enum kl_status status = run_search(&search, error);
    return kl_remote_scanner_close(&search.scanner, status, error);
}
