/* The full and failed log directories that nodes have reported to the active controller. Nodes
 * repeat their reports each second, so none is stored, and a new controller soon knows them all.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/vec.h"
#include "klamm/protocol/messages/describe_quorum.h"

struct kl_log_dir_report {
    int32_t node_id;
    struct kl_str path;
    bool is_online;
    int64_t expires_at_ms;
};

/* Zeroed, there are none. */
struct kl_log_dir_reports {
    KL_VEC(struct kl_log_dir_report) all;
};

void kl_log_dir_reports_clear(struct kl_log_dir_reports *reports);

/* Replaces what the request's node reported before. */
void kl_log_dir_reports_update(struct kl_log_dir_reports *reports,
                               const struct kl_describe_quorum_request *request, int64_t now_ms);

/* Copies the reports that have not expired into arena and response. */
void kl_log_dir_reports_list(const struct kl_log_dir_reports *reports, int64_t now_ms,
                             struct kl_arena *arena, struct kl_describe_quorum_response *response);
