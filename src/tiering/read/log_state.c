/* Takes a log's leader epochs and producer state from the remote tier: for a follower that starts
 * after it, and for a log that has lost its leader-epoch-checkpoint. */
#include <inttypes.h>

#include "klamm/base/logging.h"
#include "read/internal.h"

#define REPLAY_BYTES (4 * KL_MIB)

struct loading {
    struct kl_tiering *tiering;
    struct kl_remote_storage *storage;
    struct kl_partition *partition;
    struct kl_log *log;
    struct kl_error *error;
    struct kl_arena arena;
};

static enum kl_status find_in_epoch(struct loading *loading, struct kl_epoch_offset at,
                                    struct kl_segment_match *match)
{
    const enum kl_status status = kl_tiering_find_segment_in_epoch(
        loading->tiering, loading->partition, at, &loading->arena, match);
    return kl_tiered_lookup_status(status, at.offset, loading->error);
}

static enum kl_status read_epochs(struct loading *loading, const struct kl_remote_segment *segment,
                                  struct kl_epoch_history *history)
{
    struct kl_buf text = { 0 };
    enum kl_status status = kl_remote_read_index(loading->storage, segment, KL_REMOTE_LEADER_EPOCHS,
                                                 &text, loading->error);
    if (status == KL_OK) {
        status = kl_epoch_history_parse(history, kl_buf_str(&text), loading->error);
    }
    kl_buf_fini(&text);
    return status;
}

static enum kl_status read_snapshot(struct loading *loading,
                                    const struct kl_remote_segment *segment,
                                    struct kl_remote_log_state *state)
{
    state->offset = segment->end_offset + 1;
    return kl_remote_read_index(loading->storage, segment, KL_REMOTE_PRODUCER_SNAPSHOT,
                                &state->producer_snapshot, loading->error);
}

/* The offset with its epoch in history, or with -1. Sets *epoch_end to where that epoch ends. */
static struct kl_epoch_offset with_epoch(const struct kl_epoch_history *history, int64_t offset,
                                         int64_t *epoch_end)
{
    size_t count = history->starts.count;
    *epoch_end = INT64_MAX;
    while (count > 0 && history->starts.items[count - 1].offset > offset) {
        *epoch_end = history->starts.items[--count].offset;
    }
    return (struct kl_epoch_offset){ count > 0 ? history->starts.items[count - 1].epoch : -1,
                                     offset };
}

/* Sets state to the latest producer snapshot at or below offset that belongs to its history,
 * looking back from the segment that starts at from. Without one, the state is empty at the log
 * start. */
static enum kl_status find_snapshot(struct loading *loading, int64_t from, int64_t offset,
                                    struct kl_remote_log_state *state)
{
    while (from > state->start_offset) {
        int64_t epoch_end;
        struct kl_segment_match match;
        KL_TRY(find_in_epoch(loading, with_epoch(&state->epochs, from - 1, &epoch_end), &match));
        const struct kl_remote_segment *segment = &match.segment;
        const int32_t last_epoch = segment->epochs.items[segment->epochs.count - 1].epoch;
        if (segment->end_offset < offset &&
            with_epoch(&state->epochs, segment->end_offset, &epoch_end).epoch == last_epoch) {
            return read_snapshot(loading, segment, state);
        }
        from = segment->start_offset;
    }
    state->offset = state->start_offset;
    return KL_OK;
}

/* Applies the next remote batches below offset to state. */
static enum kl_status replay_some(struct loading *loading, int64_t offset,
                                  struct kl_remote_log_state *state)
{
    int64_t epoch_end;
    struct kl_segment_match match;
    kl_arena_fini(&loading->arena);
    KL_TRY(find_in_epoch(loading, with_epoch(&state->epochs, state->offset, &epoch_end), &match));
    const int64_t until_offset = KL_MIN(offset, epoch_end);
    const struct kl_remote_read_request read = {
        .offset = state->offset,
        .until_offset = KL_MIN(until_offset, match.valid_end_offset),
        .max_bytes = REPLAY_BYTES,
        .at_least_one = true,
    };
    struct kl_read_result result;
    KL_TRY(kl_remote_read(loading->storage, &match.segment, &read, &result, loading->error));
    enum kl_status status = KL_OK;
    if (result.copy.size > 0) {
        status = kl_remote_log_state_replay(loading->log, state, kl_buf_bytes(&result.copy),
                                            loading->error);
    } else {
        state->offset = read.until_offset;
    }
    kl_read_result_fini(&result);
    return status;
}

static enum kl_status load_state(struct loading *loading, const struct kl_remote_state_query *query,
                                 struct kl_remote_log_state *state)
{
    const struct kl_epoch_offset last = { query->last_epoch, query->offset - 1 };
    struct kl_segment_match match;
    state->start_offset = query->start_offset;
    KL_TRY(find_in_epoch(loading, last, &match));
    KL_TRY(read_epochs(loading, &match.segment, &state->epochs));
    if (!query->is_exact || match.segment.end_offset == last.offset) {
        return read_snapshot(loading, &match.segment, state);
    }
    KL_TRY(find_snapshot(loading, match.segment.start_offset, query->offset, state));
    while (state->offset < query->offset) {
        KL_TRY(replay_some(loading, query->offset, state));
    }
    return KL_OK;
}

enum kl_status kl_tiered_load_state(void *arg, struct kl_log *log,
                                    const struct kl_remote_state_query *query,
                                    struct kl_remote_log_state *state, struct kl_error *error)
{
    const struct kl_tiered_reader *reader = arg;
    struct loading loading = {
        reader->tiering, reader->storage, query->partition, log, error, { 0 }
    };
    const enum kl_status status = load_state(&loading, query, state);
    kl_arena_fini(&loading.arena);
    return status;
}

/* Finds a segment that has the log's record just below first, its first known epoch and offset. A
 * segment with that offset in that epoch certainly does. Failing that, the record is from an
 * earlier epoch, which is certain only if no other epoch has a copy of that offset. */
static enum kl_status find_predecessor(struct loading *loading, struct kl_epoch_offset first,
                                       struct kl_segment_match *match)
{
    struct kl_epoch_offset at = { first.epoch, first.offset - 1 };
    enum kl_status status = find_in_epoch(loading, at, match);
    if (status != KL_NOT_FOUND) {
        return status;
    }
    size_t count = 0;
    while (at.epoch-- > 0) {
        struct kl_segment_match earlier;
        status = find_in_epoch(loading, at, &earlier);
        if (status == KL_OK) {
            *match = earlier;
            count++;
        } else if (status != KL_NOT_FOUND) {
            return status;
        }
    }
    if (count > 1) {
        return kl_fail(loading->error, KL_CORRUPT,
                       "its leader-epoch-checkpoint was lost, and the store has offset %" PRId64
                       " from several leader epochs; restore that file from another replica",
                       at.offset);
    }
    return count == 1 ? KL_OK : KL_NOT_FOUND;
}

/* A segment that was copied while the epochs were missing lacks them too, so this may have to go
 * back through several segments. */
static enum kl_status restore_epochs(struct loading *loading, struct kl_epoch_history *history)
{
    int64_t previous_offset = INT64_MAX;
    for (;;) {
        const struct kl_log_offsets offsets = kl_log_epoch_history(loading->log, history);
        const struct kl_epoch_offset first =
            history->starts.count > 0
                ? history->starts.items[0]
                : (struct kl_epoch_offset){ kl_partition_state(loading->partition).leader_epoch,
                                            offsets.end };
        if (first.offset <= offsets.start || offsets.start == offsets.local_start) {
            return KL_OK;
        }
        if (first.offset >= previous_offset) {
            return kl_fail(loading->error, KL_BUSY,
                           "the leader epochs below offset %" PRId64 " could not be restored",
                           first.offset);
        }
        previous_offset = first.offset;
        struct kl_segment_match match;
        KL_TRY(find_predecessor(loading, first, &match));
        history->starts.count = 0;
        KL_TRY(read_epochs(loading, &match.segment, history));
        KL_WARN(REPLICA,
                "restoring the leader epochs of %s below offset %" PRId64 " from the store",
                kl_log_identity(loading->log)->path, first.offset);
        kl_log_restore_epochs(loading->log, history);
    }
}

enum kl_status kl_tiered_restore_epochs(struct kl_tiering *tiering,
                                        struct kl_remote_storage *storage,
                                        struct kl_partition *partition, struct kl_log *log,
                                        struct kl_error *error)
{
    struct loading loading = { tiering, storage, partition, log, error, { 0 } };
    struct kl_epoch_history history = { 0 };
    const enum kl_status status = restore_epochs(&loading, &history);
    kl_epoch_history_fini(&history);
    kl_arena_fini(&loading.arena);
    return status;
}
