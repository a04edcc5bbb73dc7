/* Finds the logs that are due for compaction, and starts a round for each, the dirtiest first. */
#include <inttypes.h>

#include "cleaner/budget.h"
#include "cleaner/internal.h"
#include "cleaner/selection.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"

/* Finding the due logs takes time in proportion to all logs, so it is not repeated after each of
 * many short rounds, but at most this often. */
#define MIN_REPLAN_INTERVAL_MS 1000

KL_METRIC(rounds, "klamm_log_compactions_total", KL_COUNTER,
          .help = "Rounds of compaction that were completed.");
KL_METRIC(active_rounds, "klamm_log_compactions_active", KL_GAUGE,
          .help = "Partitions that are being compacted.");
KL_METRIC(read_bytes, "klamm_log_compaction_read_bytes_total", KL_COUNTER,
          .help = "Bytes that compaction has read.");
KL_METRIC(freed_bytes, "klamm_log_compaction_freed_bytes_total", KL_COUNTER,
          .help = "Bytes by which compaction has shrunk logs.");

static bool compact(struct kl_cleaner_round *round)
{
    struct kl_log *log = round->log;
    struct kl_error error;
    round->error = &error;
    const int64_t started_ms = kl_monotonic_ms();
    kl_metric_add(&active_rounds, 1);
    const enum kl_status status = kl_cleaner_run(round);
    kl_metric_add(&active_rounds, -1);
    round->error = NULL;
    kl_metric_add(&read_bytes, round->read_bytes);
    kl_metric_add(&freed_bytes, KL_MAX(round->freed_bytes, 0));
    kl_log_dir_run_deletions(kl_log_dir_of(log), round->now_ms);
    if (status == KL_OK) {
        kl_metric_add(&rounds, 1);
        KL_INFO(STORAGE,
                "compacted %s below offset %" PRId64 " in %" PRId64 " ms, freeing %" PRId64
                " bytes",
                kl_log_name(log).data, round->mapped_offset, kl_monotonic_ms() - started_ms,
                round->freed_bytes);
        return true;
    }
    if (status == KL_CORRUPT && kl_log_mark_uncleanable(log, &round->plan)) {
        KL_ERROR(STORAGE, "no longer compacting %s: %s", kl_log_name(log).data, error.message);
    } else if (status != KL_CORRUPT) {
        kl_log_dir_report(kl_log_dir_of(log), status, &error);
    }
    return false;
}

struct candidate {
    struct kl_log *log; /* Retained. */
    struct kl_compaction_plan plan;
};

typedef KL_VEC(struct candidate) candidate_list;

static int compare_urgency(const void *a, const void *b)
{
    const double left = ((const struct candidate *)a)->plan.urgency;
    const double right = ((const struct candidate *)b)->plan.urgency;
    return (left < right) - (left > right);
}

/* The logs in dir that are due, the most urgent first. */
static candidate_list find_candidates(struct kl_log_dir *dir, int64_t now_ms)
{
    struct kl_log_list logs = kl_log_manager_list_dir(kl_log_dir_manager(dir), dir);
    candidate_list candidates = { 0 };
    KL_EACH(log, logs) {
        struct candidate candidate = { .log = *log };
        if (kl_log_plan_compaction(*log, now_ms, &candidate.plan)) {
            kl_log_retain(*log);
            KL_VEC_PUSH(&candidates, candidate);
        }
    }
    kl_log_list_fini(&logs);
    if (candidates.count > 1) {
        qsort(candidates.items, candidates.count, sizeof(*candidates.items), compare_urgency);
    }
    return candidates;
}

static void release_candidates(candidate_list *candidates)
{
    KL_EACH(candidate, *candidates) {
        kl_log_release(candidate->log);
    }
    KL_VEC_FINI(candidates);
}

/* Plans again, because the log may have changed before it was claimed. */
static bool claim_and_compact(struct kl_log_dir *dir, struct kl_cleaner_round round)
{
    if (!kl_log_try_claim(round.log, dir)) {
        return false;
    }
    const bool has_compacted =
        kl_log_plan_compaction(round.log, round.now_ms, &round.plan) && compact(&round);
    kl_log_unclaim(round.log);
    return has_compacted;
}

/* A round that runs on a thread of its own. */
struct round_job {
    struct kl_job job;
    struct kl_log_dir *dir;
    struct kl_log *log; /* Retained. */
};

static void run_round(struct kl_job *job)
{
    struct round_job *round = KL_CONTAINER_OF(job, struct round_job, job);
    const struct kl_cleaner_round start = { .log = round->log,
                                            .now_ms = kl_wall_ms(),
                                            .follows_clock = true };
    /* After a failure, the log waits for log.cleaner.backoff.ms, or for another log's success. */
    if (claim_and_compact(round->dir, start)) {
        kl_log_dir_schedule_compaction(round->dir);
    }
    kl_log_release(round->log);
    kl_cleaner_release_thread(round->dir);
    free(round);
}

void kl_log_dir_start_compactions(struct kl_log_dir *dir, int64_t now_ms)
{
    candidate_list candidates = find_candidates(dir, now_ms);
    const int64_t replan_ms = kl_monotonic_ms() + MIN_REPLAN_INTERVAL_MS;
    KL_EACH(candidate, candidates) {
        if (kl_cleaner_acquire_thread(dir, &candidate->plan) != KL_OK) {
            break;
        }
        /* Another log may have become more urgent while this one waited. Start over only after a
         * success, so that an urgent log that keeps failing cannot block the others. */
        if (kl_monotonic_ms() >= replan_ms && kl_log_dir_is_compaction_scheduled(dir)) {
            kl_cleaner_release_thread(dir);
            break;
        }
        struct round_job *round = KL_NEW(struct round_job);
        *round = (struct round_job){ .job.work = run_round, .dir = dir, .log = candidate->log };
        kl_log_retain(round->log);
        kl_executor_submit(kl_log_dir_executor(dir, KL_DISK_PERIODIC), &round->job, NULL);
    }
    release_candidates(&candidates);
}

bool kl_log_dir_compact_one(struct kl_log_dir *dir, int64_t now_ms)
{
    candidate_list candidates = find_candidates(dir, now_ms);
    bool has_compacted = false;
    for (size_t i = 0; i < candidates.count && !has_compacted; i++) {
        const struct kl_cleaner_round start = { .log = candidates.items[i].log, .now_ms = now_ms };
        has_compacted = claim_and_compact(dir, start);
    }
    release_candidates(&candidates);
    return has_compacted;
}
