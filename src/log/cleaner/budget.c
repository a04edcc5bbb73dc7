/* Counts the threads, memory and I/O that the rounds of compaction use, and makes a round wait for
 * them. Waiters sleep on the log manager, which also wakes them for new settings and at shutdown.
 */
#include "cleaner/budget.h"

#include <pthread.h>

#include "klamm/base/clock.h"
#include "manager/manager.h"

#define NS_PER_MS 1000000

struct dir_usage {
    size_t thread_count;
    /* The plan for which the directory waits for a thread, or NULL. */
    const struct kl_compaction_plan *waiting_plan;

    int64_t memory_bytes;
    /* Requests for memory are numbered, so that small ones cannot overtake a large one forever. */
    uint64_t requested_count;
    uint64_t granted_count;
};

struct kl_cleaner_budget {
    size_t dir_count;

    pthread_mutex_t mutex; /* Guards everything below. */
    struct dir_usage *dirs;

    /* The I/O of all rounds so far, and how much of it the rate limit had allowed at allowed_ns. */
    double charged_bytes;
    double allowed_bytes;
    int64_t allowed_ns;
};

struct kl_cleaner_budget *kl_cleaner_budget_new(size_t dir_count)
{
    struct kl_cleaner_budget *budget = KL_NEW(struct kl_cleaner_budget);
    budget->dir_count = dir_count;
    budget->dirs = KL_NEW_ARRAY(struct dir_usage, dir_count);
    budget->allowed_ns = kl_monotonic_ns();
    pthread_mutex_init(&budget->mutex, NULL);
    return budget;
}

void kl_cleaner_budget_free(struct kl_cleaner_budget *budget)
{
    pthread_mutex_destroy(&budget->mutex);
    free(budget->dirs);
    free(budget);
}

/* Whether the directory waits for a thread, and may have one. Hold the mutex. */
static bool is_eligible(struct kl_log_manager *manager, size_t dir_index, size_t max_threads)
{
    const struct kl_cleaner_budget *budget = kl_log_manager_cleaner_budget(manager);
    const struct dir_usage *usage = &budget->dirs[dir_index];
    size_t busy_threads = 0;
    size_t idle_dirs = 0;
    for (size_t i = 0; i < budget->dir_count; i++) {
        busy_threads += budget->dirs[i].thread_count;
        idle_dirs += budget->dirs[i].thread_count == 0;
    }
    if (!usage->waiting_plan || usage->thread_count == 0) {
        return usage->waiting_plan && busy_threads < max_threads;
    }
    /* A further round leaves a thread for each directory that has none. It also needs room for the
     * segment that each round writes, so that a nearly full disk compacts one log at a time. */
    const int64_t written_bytes =
        (int64_t)(usage->thread_count + 1) * usage->waiting_plan->config.segment_bytes;
    return busy_threads + idle_dirs < max_threads &&
           kl_log_dir_has_room_for(kl_log_manager_dir_at(manager, dir_index), written_bytes);
}

static bool try_acquire_thread(struct kl_log_dir *dir, const struct kl_compaction_plan *plan)
{
    struct kl_log_manager *manager = kl_log_dir_manager(dir);
    struct kl_cleaner_budget *budget = kl_log_manager_cleaner_budget(manager);
    struct dir_usage *usage = &budget->dirs[kl_log_dir_index(dir)];
    const size_t max_threads = kl_log_manager_current_config(manager).cleaner_threads;
    pthread_mutex_lock(&budget->mutex);
    usage->waiting_plan = plan;
    bool is_next = is_eligible(manager, kl_log_dir_index(dir), max_threads);
    for (size_t i = 0; is_next && i < budget->dir_count; i++) {
        is_next = !is_eligible(manager, i, max_threads) ||
                  budget->dirs[i].waiting_plan->urgency <= plan->urgency;
    }
    if (is_next) {
        usage->waiting_plan = NULL;
        usage->thread_count++;
    }
    pthread_mutex_unlock(&budget->mutex);
    return is_next;
}

enum kl_status kl_cleaner_acquire_thread(struct kl_log_dir *dir,
                                         const struct kl_compaction_plan *plan)
{
    struct kl_log_manager *manager = kl_log_dir_manager(dir);
    struct kl_cleaner_budget *budget = kl_log_manager_cleaner_budget(manager);
    for (uint64_t wakeups = 0; !kl_log_manager_is_stopping(manager);) {
        if (try_acquire_thread(dir, plan)) {
            kl_log_manager_wake(manager); /* A less urgent directory may now be next. */
            return KL_OK;
        }
        kl_log_manager_sleep(manager, INT64_MAX, &wakeups);
    }
    pthread_mutex_lock(&budget->mutex);
    budget->dirs[kl_log_dir_index(dir)].waiting_plan = NULL;
    pthread_mutex_unlock(&budget->mutex);
    return KL_CANCELLED;
}

void kl_cleaner_release_thread(struct kl_log_dir *dir)
{
    struct kl_cleaner_budget *budget = kl_log_manager_cleaner_budget(kl_log_dir_manager(dir));
    pthread_mutex_lock(&budget->mutex);
    budget->dirs[kl_log_dir_index(dir)].thread_count--;
    pthread_mutex_unlock(&budget->mutex);
    kl_log_manager_wake(kl_log_dir_manager(dir));
}

struct kl_cleaner_memory_shares kl_cleaner_memory_shares(struct kl_log_manager *manager)
{
    const struct kl_log_manager_config config = kl_log_manager_current_config(manager);
    const int64_t dir_count = (int64_t)kl_log_manager_cleaner_budget(manager)->dir_count;
    const int64_t dir_bytes = config.cleaner_dedupe_buffer_bytes / dir_count;
    const int64_t most_rounds = KL_MAX((int64_t)config.cleaner_threads - (dir_count - 1), 1);
    return (struct kl_cleaner_memory_shares){ dir_bytes, dir_bytes / most_rounds };
}

enum kl_status kl_cleaner_acquire_memory(struct kl_log_dir *dir, int64_t size_bytes)
{
    struct kl_log_manager *manager = kl_log_dir_manager(dir);
    struct kl_cleaner_budget *budget = kl_log_manager_cleaner_budget(manager);
    struct dir_usage *usage = &budget->dirs[kl_log_dir_index(dir)];
    pthread_mutex_lock(&budget->mutex);
    const uint64_t number = usage->requested_count++;
    pthread_mutex_unlock(&budget->mutex);
    uint64_t wakeups = 0;
    do {
        const int64_t dir_bytes = kl_cleaner_memory_shares(manager).dir_bytes;
        pthread_mutex_lock(&budget->mutex);
        /* A request exceeds the whole share if the setting was lowered while it waited. */
        const bool is_granted =
            number == usage->granted_count &&
            (usage->memory_bytes == 0 || usage->memory_bytes + size_bytes <= dir_bytes);
        if (is_granted) {
            usage->memory_bytes += size_bytes;
            usage->granted_count++;
        }
        pthread_mutex_unlock(&budget->mutex);
        if (is_granted) {
            kl_log_manager_wake(manager); /* The next request may fit too. */
            return KL_OK;
        }
    } while (kl_log_manager_sleep(manager, INT64_MAX, &wakeups));
    return KL_CANCELLED;
}

void kl_cleaner_release_memory(struct kl_log_dir *dir, int64_t size_bytes)
{
    struct kl_cleaner_budget *budget = kl_log_manager_cleaner_budget(kl_log_dir_manager(dir));
    pthread_mutex_lock(&budget->mutex);
    budget->dirs[kl_log_dir_index(dir)].memory_bytes -= size_bytes;
    pthread_mutex_unlock(&budget->mutex);
    kl_log_manager_wake(kl_log_dir_manager(dir));
}

void kl_cleaner_begin_io(struct kl_log_manager *manager)
{
    struct kl_cleaner_budget *budget = kl_log_manager_cleaner_budget(manager);
    pthread_mutex_lock(&budget->mutex);
    if (budget->allowed_bytes >= budget->charged_bytes) {
        budget->allowed_ns = kl_monotonic_ns();
    }
    pthread_mutex_unlock(&budget->mutex);
}

enum kl_status kl_cleaner_throttle(struct kl_log_manager *manager, size_t size)
{
    struct kl_cleaner_budget *budget = kl_log_manager_cleaner_budget(manager);
    pthread_mutex_lock(&budget->mutex);
    budget->charged_bytes += (double)size;
    const double needed_bytes = budget->charged_bytes;
    pthread_mutex_unlock(&budget->mutex);
    for (uint64_t wakeups = 0; !kl_log_manager_is_stopping(manager);) {
        /* Reread after each wake-up, so that raising the limit takes effect immediately. */
        const double bytes_per_ns =
            kl_log_manager_current_config(manager).cleaner_max_bytes_per_second / 1e9;
        pthread_mutex_lock(&budget->mutex);
        const int64_t now_ns = kl_monotonic_ns();
        /* The allowance never runs ahead of the I/O, so an idle cleaner saves up no burst. */
        const double earned_bytes = (double)(now_ns - budget->allowed_ns) * bytes_per_ns;
        budget->allowed_bytes = KL_MIN(budget->allowed_bytes + earned_bytes, budget->charged_bytes);
        budget->allowed_ns = now_ns;
        const double missing_bytes = needed_bytes - budget->allowed_bytes;
        pthread_mutex_unlock(&budget->mutex);
        if (missing_bytes <= 0) {
            return KL_OK;
        }
        const int64_t wait_ms = (int64_t)(missing_bytes / bytes_per_ns / NS_PER_MS) + 1;
        kl_log_manager_sleep(manager, now_ns / NS_PER_MS + wait_ms, &wakeups);
    }
    return KL_CANCELLED;
}
