/* Runs a node: starts its components, serves until told to stop, and shuts them down in order.
 * Threads: the main thread, before any other thread exists. */
#pragma once

#include "klamm/base/status.h"

struct kl_config;

/* Consumes config. Returns KL_OK after SIGTERM or SIGINT has stopped the node cleanly. */
KL_MUST_USE enum kl_status kl_server_run(struct kl_config *config, struct kl_error *error);
