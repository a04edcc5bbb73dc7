/* Keeps the state of a log's move to another log directory, and switches the log over. */
#include "partition/relocate.h"

#include "klamm/log/move.h"
#include "partition/internal.h"

void kl_log_move(struct kl_log *log, size_t dir_index)
{
    struct kl_log_dir *target = kl_log_manager_dir_at(log->manager, dir_index);
    KL_ASSERT(kl_log_dir_holds_partitions(target));
    log->move_target = target;
    kl_log_manager_schedule_moves(log->manager);
}

bool kl_log_move_progress(const struct kl_log *log, size_t *dir_index, int64_t *copied_bytes)
{
    const struct kl_log_dir *target = log->move_target;
    *dir_index = target ? kl_log_dir_index(target) : 0;
    *copied_bytes = log->moved_bytes;
    return target && target != log->dir;
}

struct kl_log_dir *kl_log_move_target(const struct kl_log *log)
{
    return log->move_target;
}

void kl_log_clear_move_target(struct kl_log *log, struct kl_log_dir *target)
{
    atomic_compare_exchange_strong(&log->move_target, &target, NULL);
}

void kl_log_add_moved_bytes(struct kl_log *log, int64_t size)
{
    log->moved_bytes += size;
}

void kl_log_reset_moved_bytes(struct kl_log *log)
{
    log->moved_bytes = 0;
}

void kl_log_lock_exclusive(struct kl_log *log)
{
    pthread_mutex_lock(&log->sync_mutex);
    kl_log_freeze(log);
}

void kl_log_unlock_exclusive(struct kl_log *log)
{
    kl_log_unfreeze(log);
    pthread_mutex_unlock(&log->sync_mutex);
}

void kl_log_set_dir(struct kl_log *log, struct kl_log_dir *dir)
{
    /* Other threads may be printing the old path without a lock, so it is freed with the log. */
    KL_VEC_PUSH(&log->old_paths, (char *)log->identity.path);
    pthread_mutex_lock(&log->mutex);
    log->dir = dir;
    log->identity.dir_index = kl_log_dir_index(dir);
    log->identity.path = kl_format("%s/%s", kl_log_dir_path(dir), log->name.data);
    pthread_mutex_unlock(&log->mutex);
}

uint64_t kl_log_truncation_count(struct kl_log *log, bool is_exclusive)
{
    pthread_mutex_lock(&log->mutex);
    const bool may_be_truncating = log->state == KL_LOG_FROZEN && !is_exclusive;
    const uint64_t count = may_be_truncating ? UINT64_MAX : log->truncation_count;
    pthread_mutex_unlock(&log->mutex);
    return count;
}

int64_t kl_log_segment_size(struct kl_log *log, int64_t base_offset, bool is_exclusive,
                            int64_t known_size)
{
    pthread_mutex_lock(&log->mutex);
    const struct kl_segment *segment = kl_log_find_segment(log, base_offset);
    int64_t size = -1;
    if (segment) {
        size = log->state == KL_LOG_FROZEN && !is_exclusive ? known_size : segment->size;
    }
    pthread_mutex_unlock(&log->mutex);
    return size;
}
