/* Collects the executors' metrics at each scrape. */
#include "executor_metrics.h"

#include "klamm/base/executors.h"
#include "klamm/log/log_manager.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(jobs, "klamm_executor_jobs", KL_GAUGE, .labels = { "executor", "dir" },
          .is_collected = true,
          .help = "Jobs that are queued or running, for each class of blocking work. dir is empty "
                  "unless the work is a log directory's.");
KL_METRIC(oldest_job, "klamm_executor_oldest_job_seconds", KL_GAUGE,
          .labels = { "executor", "dir" }, .per_unit = KL_FROM_MS, .is_collected = true,
          .help = "How long ago the oldest of those jobs was submitted.");
KL_METRIC(takeovers, "klamm_log_dir_blocked_loops_total", KL_COUNTER, .labels = { "dir" },
          .is_collected = true,
          .help = "Writes and sends that blocked on the log directory's disk, so that their event "
                  "loop moved to another thread.");

static struct kl_executor_stats emit(struct kl_scrape *scrape, struct kl_executor *executor,
                                     struct kl_str dir)
{
    const struct kl_executor_stats stats = kl_executor_stats(executor);
    const struct kl_str name = kl_str_from(stats.name);
    KL_EMIT(scrape, &jobs, (int64_t)(stats.queued + stats.running), name, dir);
    KL_EMIT(scrape, &oldest_job, stats.oldest_job_ms, name, dir);
    return stats;
}

static void collect(void *arg, struct kl_scrape *scrape)
{
    const struct kl_services *services = arg;
    for (size_t work = 0; work < KL_WORK_CLASS_COUNT; work++) {
        emit(scrape, services->executors->of[work], KL_STR(""));
    }
    for (size_t i = 0; i < kl_log_manager_dir_count(services->log_manager); i++) {
        const struct kl_str dir = kl_str_from(kl_log_manager_dir(services->log_manager, i).path);
        uint64_t takeover_count = 0;
        for (enum kl_disk_work work = 0; work < KL_DISK_WORK_COUNT; work++) {
            struct kl_executor *executor = kl_log_manager_executor(services->log_manager, i, work);
            takeover_count += emit(scrape, executor, dir).takeover_count;
        }
        KL_EMIT(scrape, &takeovers, (int64_t)takeover_count, dir);
    }
}

struct kl_collector *kl_executor_collector_new(struct kl_services *services)
{
    return kl_collector_new(collect, services);
}
