/* Stores the nodes' reports of full and failed log directories until they expire. */
#include "observers/log_dir_reports.h"

#include "klamm/base/alloc.h"

#define LIFETIME_MS 5000

/* Reports beyond the limit are dropped, and longer paths are truncated. The health check is
 * unaffected, because a single report makes the cluster unhealthy. */
#define MAX_REPORTS 128
#define MAX_PATH_BYTES 512

static void remove_reports(struct kl_log_dir_reports *reports, int32_t node_id, int64_t now_ms)
{
    size_t kept = 0;
    KL_EACH(report, reports->all) {
        if (report->node_id == node_id || report->expires_at_ms <= now_ms) {
            kl_str_free(report->path);
        } else {
            reports->all.items[kept++] = *report;
        }
    }
    reports->all.count = kept;
}

void kl_log_dir_reports_clear(struct kl_log_dir_reports *reports)
{
    remove_reports(reports, -1, INT64_MAX);
    KL_VEC_FINI(&reports->all);
}

void kl_log_dir_reports_update(struct kl_log_dir_reports *reports,
                               const struct kl_describe_quorum_request *request, int64_t now_ms)
{
    remove_reports(reports, request->klamm_node_id, now_ms);
    KL_EACH(dir, request->klamm_bad_log_dirs) {
        if (reports->all.count == MAX_REPORTS) {
            return;
        }
        const struct kl_str path = { dir->path.data, KL_MIN(dir->path.size, MAX_PATH_BYTES) };
        KL_VEC_PUSH(&reports->all, (struct kl_log_dir_report){
                                       request->klamm_node_id, kl_str_dup(path), dir->is_online,
                                       dir->is_stalled, now_ms + LIFETIME_MS });
    }
}

void kl_log_dir_reports_list(const struct kl_log_dir_reports *reports, int64_t now_ms,
                             struct kl_arena *arena, struct kl_describe_quorum_response *response)
{
    KL_EACH(report, reports->all) {
        if (report->expires_at_ms > now_ms) {
            *kl_describe_quorum_response_log_dir_push(arena, &response->klamm_bad_log_dirs) =
                (struct kl_describe_quorum_response_log_dir){
                    .node_id = report->node_id,
                    .path = kl_arena_str(arena, report->path),
                    .is_online = report->is_online,
                    .is_stalled = report->is_stalled,
                };
        }
    }
}
