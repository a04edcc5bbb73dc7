/* Selects the dirtiest log that is due for compaction, and compacts it. */
#include <inttypes.h>

#include "cleaner/internal.h"
#include "cleaner/selection.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"

KL_METRIC(rounds, "klamm_log_compactions_total", KL_COUNTER,
          .help = "Rounds of compaction that were completed.");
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
    const enum kl_status status = kl_cleaner_run(round);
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

static int compare_urgency(const void *a, const void *b)
{
    const double left = ((const struct kl_cleaner_round *)a)->plan.urgency;
    const double right = ((const struct kl_cleaner_round *)b)->plan.urgency;
    return (left < right) - (left > right);
}

/* Plans again, because the log may have changed before it was claimed. */
static bool claim_and_compact(struct kl_log_dir *dir, struct kl_cleaner_round *round)
{
    if (!kl_log_try_claim(round->log, dir)) {
        return false;
    }
    const bool has_compacted =
        kl_log_plan_compaction(round->log, round->now_ms, &round->plan) && compact(round);
    kl_log_unclaim(round->log);
    return has_compacted;
}

bool kl_log_dir_compact(struct kl_log_dir *dir, int64_t now_ms)
{
    struct kl_log_manager *manager = kl_log_dir_manager(dir);
    struct kl_log_list logs = kl_log_manager_list_dir(manager, dir);
    KL_VEC(struct kl_cleaner_round) candidates = { 0 };
    KL_EACH(log, logs) {
        struct kl_cleaner_round candidate = { .log = *log, .now_ms = now_ms };
        if (kl_log_plan_compaction(*log, now_ms, &candidate.plan)) {
            KL_VEC_PUSH(&candidates, candidate);
        }
    }
    if (candidates.count > 1) {
        qsort(candidates.items, candidates.count, sizeof(*candidates.items), compare_urgency);
    }
    /* If compacting a log fails, try the next, so that one log cannot block the others. */
    bool has_compacted = false;
    for (size_t i = 0;
         i < candidates.count && !has_compacted && !kl_log_manager_is_stopping(manager); i++) {
        has_compacted = claim_and_compact(dir, &candidates.items[i]);
    }
    KL_VEC_FINI(&candidates);
    kl_log_list_fini(&logs);
    return has_compacted;
}
