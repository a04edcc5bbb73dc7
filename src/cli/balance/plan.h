/* Gets a plan from the active controller, shows it and starts it.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/balance/planner.h"
#include "klamm/protocol/messages/balancer.h"

#define KL_THROTTLE_OPTION                                                                   \
    {                                                                                        \
        "throttle", "RATE",                                                                  \
            "Bytes per second that each broker may copy, such as 100MiB, or 0 for no limit." \
    }

#define KL_MAX_MOVES_OPTION                                                                   \
    {                                                                                         \
        "max-moves", "N", "How many partitions each broker may receive, and send, at a time." \
    }

/* Ends the process unless the bootstrap server has the balancer. */
void kl_plan_require_support(struct kl_cli *cli);

/* Parses a throttle in bytes per second, and exits with a usage error if it is malformed. */
int64_t kl_plan_parse_rate(struct kl_cli *cli, const char *text);

/* The limits that --throttle and --max-moves give, with -1 for each that is absent. */
struct kl_start_moves_request kl_plan_limits(struct kl_cli *cli);

/* Waits until the controller has made the plan. Ends the process if it refuses. */
const struct kl_plan_moves_response *kl_plan_request(struct kl_cli *cli,
                                                     struct kl_plan_moves_request request);

/* Prints each broker's load before and after, the moves, the totals and the unmet goals. */
void kl_plan_show(struct kl_cli *cli, const struct kl_plan_moves_response *plan,
                  const struct kl_start_moves_request *limits);

/* Whether the plan meets the goal. */
bool kl_plan_meets(const struct kl_plan_moves_response *plan, enum kl_balance_goal goal);

/* Ends the process if the controller refuses. */
void kl_plan_start(struct kl_cli *cli, int64_t plan_id, struct kl_start_moves_request limits);
