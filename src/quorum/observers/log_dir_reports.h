/* The full, stalled and failed log directories that nodes have reported to the active controller.
 * Nodes repeat their reports every second, so the reports are kept only in memory, and a new
 * controller soon has them all. Threads: the control loop. */
#pragma once

#include "klamm/base/vec.h"
#include "klamm/protocol/messages/describe_quorum.h"

struct kl_log_dir_report {
    int32_t node_id;
    struct kl_str path;
    bool is_online;
    bool is_stalled;
    int64_t expires_at_ms;
};

/* A zeroed struct is empty. */
struct kl_log_dir_reports {
    KL_VEC(struct kl_log_dir_report) all;
};

void kl_log_dir_reports_clear(struct kl_log_dir_reports *reports);

/* Replaces the previous reports of the node that sent request. */
void kl_log_dir_reports_update(struct kl_log_dir_reports *reports,
                               const struct kl_describe_quorum_request *request, int64_t now_ms);

/* Copies the reports that have not expired into arena and response. */
void kl_log_dir_reports_list(const struct kl_log_dir_reports *reports, int64_t now_ms,
                             struct kl_arena *arena, struct kl_describe_quorum_response *response);
