/* Follows and cancels the plan that the controller is carrying out.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/protocol/messages/balancer.h"

/* The running plan, or else the last one. Ends the process if the controller refuses. */
const struct kl_describe_moves_response *kl_progress_describe(struct kl_cli *cli);

/* Like kl_progress_describe, but returns NULL if the broker or the controller has no balancer. */
const struct kl_describe_moves_response *kl_progress_describe_if_supported(struct kl_cli *cli);

bool kl_progress_is_running(const struct kl_describe_moves_response *status);

/* Prints the plan's state, the marked brokers and the continuous balancer's last decision, or
 * nothing if there are none. */
void kl_progress_show(struct kl_cli *cli, const struct kl_describe_moves_response *status);

/* Reports progress on standard error until the plan has ended, and then reports a problem unless
 * every move succeeded. Returns the last status. */
const struct kl_describe_moves_response *kl_progress_wait(struct kl_cli *cli, int64_t plan_id);

/* Cancels the running plan or, if broker_id is not -1, that broker's decommission. */
void kl_progress_cancel(struct kl_cli *cli, int32_t broker_id);
