/* Keeps what a log knows of the remote tier: its leader epochs there, and how far it has been
 * copied. Also builds the state with which a log starts after the remote tier. */
#include "klamm/log/tiered.h"

#include <inttypes.h>

#include "klamm/base/clock.h"
#include "partition/internal.h"

bool kl_log_is_tiered(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const bool is_tiered = log->config.is_tiered;
    pthread_mutex_unlock(&log->mutex);
    return is_tiered;
}

struct kl_log_offsets kl_log_epoch_history(struct kl_log *log, struct kl_epoch_history *history)
{
    history->starts.count = 0;
    pthread_mutex_lock(&log->mutex);
    const struct kl_log_offsets offsets = kl_log_offsets_locked(log);
    KL_EACH(start, log->epochs.starts) {
        if (start->offset <= offsets.start) {
            history->starts.count = 0;
        }
        const struct kl_epoch_offset clamped = { start->epoch,
                                                 KL_MAX(start->offset, offsets.start) };
        KL_VEC_PUSH(&history->starts, clamped);
    }
    pthread_mutex_unlock(&log->mutex);
    return offsets;
}

enum kl_status kl_epoch_history_parse(struct kl_epoch_history *history, struct kl_str text,
                                      struct kl_error *error)
{
    struct kl_epoch_cache epochs = { 0 };
    const bool is_valid = kl_epoch_cache_parse(&epochs, text);
    for (size_t i = 0; is_valid && i < epochs.starts.count; i++) {
        KL_VEC_PUSH(&history->starts, epochs.starts.items[i]);
    }
    kl_epoch_cache_fini(&epochs);
    return is_valid ? KL_OK : kl_fail(error, KL_CORRUPT, "the leader epochs are malformed");
}

void kl_log_restore_epochs(struct kl_log *log, const struct kl_epoch_history *history)
{
    pthread_mutex_lock(&log->mutex);
    if (log->state != KL_LOG_FROZEN && log->start < log->local_start) {
        const struct kl_epoch_offset first = log->epochs.starts.count > 0
                                                 ? log->epochs.starts.items[0]
                                                 : (struct kl_epoch_offset){ INT32_MAX, log->end };
        struct kl_epoch_cache merged = { .is_dirty = true };
        KL_EACH(start, history->starts) {
            if (start->epoch <= first.epoch && start->offset < first.offset) {
                kl_epoch_cache_assign(&merged, start->epoch, start->offset);
            }
        }
        KL_EACH(start, log->epochs.starts) {
            kl_epoch_cache_assign(&merged, start->epoch, start->offset);
        }
        kl_epoch_cache_fini(&log->epochs);
        log->epochs = merged;
        kl_log_trim_epochs(log);
    }
    pthread_mutex_unlock(&log->mutex);
}

void kl_log_set_copied_end(struct kl_log *log, int64_t end_offset, int32_t last_epoch)
{
    pthread_mutex_lock(&log->mutex);
    const bool agrees = log->config.is_tiered && end_offset > 0 && end_offset <= log->end &&
                        kl_epoch_cache_at(&log->epochs, end_offset - 1) == last_epoch;
    log->copied_end = agrees ? (struct kl_epoch_offset){ last_epoch, end_offset }
                             : (struct kl_epoch_offset){ -1, -1 };
    pthread_mutex_unlock(&log->mutex);
}

struct kl_epoch_offset kl_log_copied_end(struct kl_log *log)
{
    pthread_mutex_lock(&log->mutex);
    const struct kl_epoch_offset copied_end = log->copied_end;
    pthread_mutex_unlock(&log->mutex);
    return copied_end;
}

void kl_remote_log_state_fini(struct kl_remote_log_state *state)
{
    kl_epoch_history_fini(&state->epochs);
    kl_buf_fini(&state->producer_snapshot);
}

enum kl_status kl_remote_log_state_producers(struct kl_log *log,
                                             const struct kl_remote_log_state *state,
                                             struct kl_producer_table **table,
                                             struct kl_error *error)
{
    *table = kl_producer_table_new(kl_log_manager_producer_budget(log->manager));
    if (state->producer_snapshot.size == 0 ||
        kl_producer_table_decode(*table, kl_buf_bytes(&state->producer_snapshot), state->offset)) {
        return KL_OK;
    }
    kl_producer_table_free(*table);
    *table = NULL;
    return kl_fail(error, KL_CORRUPT,
                   "the remote producer snapshot of %s at offset %" PRId64 " is damaged",
                   log->name.data, state->offset);
}

enum kl_status kl_remote_log_state_replay(struct kl_log *log, struct kl_remote_log_state *state,
                                          struct kl_bytes batches, struct kl_error *error)
{
    struct kl_producer_table *producers;
    KL_TRY(kl_remote_log_state_producers(log, state, &producers, error));
    const int64_t now_ms = kl_wall_ms();
    while (batches.size > 0) {
        struct kl_bytes batch;
        struct kl_stored_batch parsed;
        if (kl_stored_batch_next(&batches, &batch, &parsed) != KL_OK) {
            kl_producer_table_free(producers);
            return kl_fail(error, KL_CORRUPT,
                           "the remote batch of %s at offset %" PRId64 " is damaged",
                           log->name.data, state->offset);
        }
        struct kl_index_entry aborted;
        kl_producer_table_replay(producers, &parsed, now_ms, &aborted);
        state->offset = kl_stored_batch_last_offset(&parsed) + 1;
    }
    kl_buf_fini(&state->producer_snapshot);
    kl_producer_table_encode(producers, &state->producer_snapshot);
    kl_producer_table_free(producers);
    return KL_OK;
}
