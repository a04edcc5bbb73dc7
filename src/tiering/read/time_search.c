/* Searches the records below a log's local start offset by timestamp. The index of remote segments
 * has each one's largest timestamp, so only a segment that may hold the answer is read. */
#include "read/internal.h"

struct search {
    const struct kl_tiered_reader *reader;
    struct kl_partition *partition;
    bool may_use_store;
    int64_t start; /* The offsets to search are [start, end). */
    int64_t end;
    struct kl_timed_offset *best;
    struct kl_error *error;
    struct kl_arena arena;
};

/* The part of a segment that belongs to the search, [from, until). */
struct candidate {
    int64_t from;
    int64_t until;
    int64_t max_timestamp; /* Of the whole segment. */
};

/* Finds the first segment from offset on whose largest timestamp is at least that one. *match is
 * valid until the next call. KL_NOT_FOUND if there is none. */
static enum kl_status next_candidate(struct search *search, int64_t offset, int64_t timestamp,
                                     struct kl_segment_match *match, struct candidate *candidate)
{
    const struct kl_segment_filter filter = { .has_min_timestamp = true,
                                              .min_timestamp = timestamp };
    kl_arena_fini(&search->arena);
    const enum kl_status status =
        offset < search->end ? kl_tiering_next_segment(search->reader->tiering, search->partition,
                                                       offset, filter, &search->arena, match)
                             : KL_NOT_FOUND;
    KL_TRY(kl_tiered_lookup_status(status, offset, search->error));
    *candidate = (struct candidate){
        .from = KL_MAX(offset, match->segment.start_offset),
        .until = KL_MIN(match->valid_end_offset, search->end),
        .max_timestamp = match->segment.max_timestamp,
    };
    return candidate->from < candidate->until ? KL_OK : KL_NOT_FOUND;
}

/* Finds the candidate's first record with at least that timestamp. found->offset is -1 if none. */
static enum kl_status find_in(struct search *search, const struct kl_remote_segment *segment,
                              struct candidate candidate, int64_t timestamp,
                              struct kl_timed_offset *found)
{
    if (!search->may_use_store) {
        return KL_AGAIN;
    }
    KL_TRY(kl_remote_find_time(search->reader->storage, segment, timestamp, candidate.from, found,
                               search->error));
    found->offset = found->offset < candidate.until ? found->offset : -1;
    return KL_OK;
}

static enum kl_status find_first(struct search *search, int64_t timestamp)
{
    struct candidate candidate = { .until = search->start };
    struct kl_timed_offset found = { .offset = -1 };
    while (found.offset < 0) {
        struct kl_segment_match match;
        const enum kl_status status =
            next_candidate(search, candidate.until, timestamp, &match, &candidate);
        if (status != KL_OK) {
            return status == KL_NOT_FOUND ? KL_OK : status;
        }
        KL_TRY(find_in(search, &match.segment, candidate, timestamp, &found));
    }
    *search->best = found;
    return KL_OK;
}

/* The lowest timestamp with which a record at offset would replace the best one so far. Of records
 * with the same timestamp, the first wins. */
static int64_t timestamp_to_beat(const struct search *search, int64_t offset)
{
    const struct kl_timed_offset *best = search->best;
    if (best->offset < 0) {
        return 0;
    }
    return offset < best->offset || best->timestamp == INT64_MAX ? best->timestamp
                                                                 : best->timestamp + 1;
}

/* The segment's largest timestamp usually is the answer. If its record lies outside the candidate,
 * the largest one inside is found by bisection. */
static enum kl_status find_max_in(struct search *search, struct candidate candidate)
{
    int64_t low = timestamp_to_beat(search, candidate.from);
    int64_t high = candidate.max_timestamp;
    struct kl_segment_match match;
    if (low <= high) {
        const enum kl_status status = kl_tiering_find_segment(
            search->reader->tiering, search->partition, candidate.from, &search->arena, &match);
        KL_TRY(kl_tiered_lookup_status(status, candidate.from, search->error));
    }
    for (int64_t timestamp = high; low <= high; timestamp = low + (high - low) / 2) {
        struct kl_timed_offset found;
        KL_TRY(find_in(search, &match.segment, candidate, timestamp, &found));
        if (found.offset < 0) {
            high = timestamp - 1;
            continue;
        }
        if (found.timestamp != search->best->timestamp || found.offset < search->best->offset) {
            *search->best = found;
        }
        if (found.timestamp >= high) {
            break;
        }
        low = found.timestamp + 1;
    }
    return KL_OK;
}

static int compare_latest_first(const void *a, const void *b)
{
    const struct candidate *left = a;
    const struct candidate *right = b;
    if (left->max_timestamp != right->max_timestamp) {
        return left->max_timestamp > right->max_timestamp ? -1 : 1;
    }
    return (left->from > right->from) - (left->from < right->from);
}

/* Tries the segments with the largest timestamps first, so that the others need not be read. */
static enum kl_status find_max(struct search *search)
{
    KL_VEC(struct candidate) candidates = { 0 };
    const int64_t timestamp = timestamp_to_beat(search, search->start);
    struct candidate candidate = { .until = search->start };
    struct kl_segment_match match;
    enum kl_status status;
    while ((status = next_candidate(search, candidate.until, timestamp, &match, &candidate)) ==
           KL_OK) {
        KL_VEC_PUSH(&candidates, candidate);
    }
    status = status == KL_NOT_FOUND ? KL_OK : status;
    if (candidates.count > 1) {
        qsort(candidates.items, candidates.count, sizeof(*candidates.items), compare_latest_first);
    }
    for (size_t i = 0; status == KL_OK && i < candidates.count; i++) {
        status = find_max_in(search, candidates.items[i]);
    }
    KL_VEC_FINI(&candidates);
    return status;
}

enum kl_status kl_tiered_find_time(void *arg, struct kl_log *log,
                                   const struct kl_time_search *search,
                                   struct kl_log_offsets offsets, bool may_use_store,
                                   struct kl_timed_offset *found, struct kl_error *error)
{
    const struct kl_tiered_reader *reader = arg;
    /* Without their epochs, the index would skip the remote records. */
    if (kl_log_epoch_at(log, offsets.start) < 0) {
        KL_TRY(may_use_store ? kl_tiered_restore_epochs(reader->tiering, reader->storage,
                                                        search->partition, log, error)
                             : KL_AGAIN);
    }
    struct search remote = {
        .reader = reader,
        .partition = search->partition,
        .may_use_store = may_use_store,
        .start = offsets.start,
        .end = KL_MIN(offsets.local_start, kl_read_bound_offset(offsets, search->bound)),
        .best = found,
        .error = error,
    };
    const enum kl_status status =
        search->wants_max ? find_max(&remote) : find_first(&remote, search->timestamp);
    kl_arena_fini(&remote.arena);
    return status;
}
