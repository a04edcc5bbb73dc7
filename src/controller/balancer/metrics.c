/* Defines and updates the balancer's metrics. */
#include "balancer/metrics.h"

#include "klamm/metrics/metrics.h"

static const char *const move_results[] = { "failed", "done", NULL };
static const char *const check_results[] = { "balanced", "waiting", "started", NULL };
static const char *const move_states[] = { "queued", "running", NULL };

KL_METRIC(plans, "klamm_balancer_plans_total", KL_COUNTER, .labels = { "kind" },
          .label_values = kl_plan_kind_names, .help = "Plans that this node started.");
KL_METRIC(moves_ended, "klamm_balancer_moves_total", KL_COUNTER, .labels = { "result" },
          .label_values = move_results, .help = "Moves that ended under this controller.");
KL_METRIC(moved_bytes, "klamm_balancer_moved_bytes_total", KL_COUNTER,
          .help = "The planned bytes of the moves that were done under this controller.");
KL_METRIC(checks, "klamm_balancer_checks_total", KL_COUNTER, .labels = { "result" },
          .label_values = check_results,
          .help = "Checks of the cluster by klamm.balancer.enable, by what they led to.");
KL_METRIC(moves_left, "klamm_balancer_moves", KL_GAUGE, .labels = { "state" },
          .label_values = move_states,
          .help = "The running plan's unfinished moves; 0 except on the active controller.");
KL_METRIC(bytes_left, "klamm_balancer_remaining_bytes", KL_GAUGE,
          .help = "What the running plan has yet to copy; 0 except on the active controller.");

void kl_balancer_count_plan(enum kl_plan_kind kind)
{
    kl_series_add(kl_metric_series_at(&plans, kind), 1);
}

void kl_balancer_count_move(bool is_done, int64_t copy_bytes)
{
    kl_series_add(kl_metric_series_at(&moves_ended, is_done), 1);
    kl_metric_add(&moved_bytes, is_done ? copy_bytes : 0);
}

void kl_balancer_count_check(enum kl_check_result result)
{
    kl_series_add(kl_metric_series_at(&checks, result), 1);
}

void kl_balancer_update_gauges(const struct kl_plan_record *plan, int64_t copied_bytes)
{
    plan = plan ? plan : &kl_plan_record_defaults;
    kl_series_set(kl_metric_series_at(&moves_left, 0), plan->total_moves - plan->started_moves);
    kl_series_set(kl_metric_series_at(&moves_left, 1),
                  plan->started_moves - plan->done_moves - plan->failed_moves);
    kl_series_set(kl_metric_series(&bytes_left), plan->total_bytes - copied_bytes);
}
