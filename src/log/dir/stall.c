/* Detects that a log directory's disk has stalled, from how long its executors' jobs are blocked.
 */
#include "dir/internal.h"
#include "klamm/base/logging.h"

/* New logs avoid a directory in which a job has been blocked for this long. */
#define SLOW_MS 200

/* Background work is left out. It can wait long for a busy disk while no client does. */
static int64_t blocked_ms(const struct kl_log_dir *dir)
{
    static const enum kl_disk_work awaited[] = { KL_DISK_WRITES, KL_DISK_SYNCS, KL_DISK_READS,
                                                 KL_DISK_SENDS };
    int64_t longest_ms = 0;
    for (size_t i = 0; i < KL_COUNT_OF(awaited); i++) {
        const struct kl_executor_stats stats = kl_executor_stats(dir->executors[awaited[i]]);
        longest_ms = KL_MAX(longest_ms, stats.blocked_ms);
    }
    return longest_ms;
}

void kl_log_dir_check_stall(struct kl_log_dir *dir, int64_t timeout_ms, int64_t now_ms)
{
    const int64_t waited_ms = blocked_ms(dir);
    const bool was_stalled = atomic_load(&dir->is_stalled);
    /* Recovery has a lower threshold and takes a while, so that a disk on which one call after
     * another hangs does not keep regaining and losing its replicas. */
    if (waited_ms >= (was_stalled ? timeout_ms / 4 : timeout_ms)) {
        dir->stall_seen_ms = now_ms;
        if (!was_stalled) {
            KL_ERROR(STORAGE,
                     "the log directory %s has stalled: a file operation has not returned for "
                     "%lld ms (klamm.log.dir.stall.timeout.ms)",
                     dir->path, (long long)waited_ms);
            atomic_store(&dir->is_stalled, true);
        }
    } else if (was_stalled && now_ms - dir->stall_seen_ms >= timeout_ms / 2) {
        KL_INFO(STORAGE, "the log directory %s responds again", dir->path);
        atomic_store(&dir->is_stalled, false);
    }
}

bool kl_log_dir_is_stalled(const struct kl_log_dir *dir)
{
    return atomic_load(&dir->is_stalled);
}

bool kl_log_dir_is_slow(const struct kl_log_dir *dir)
{
    return kl_log_dir_is_stalled(dir) ||
           kl_executor_stats(dir->executors[KL_DISK_WRITES]).blocked_ms >= SLOW_MS ||
           kl_executor_stats(dir->executors[KL_DISK_SYNCS]).blocked_ms >= SLOW_MS;
}
