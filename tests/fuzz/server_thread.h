/* Runs a node on a thread of this process. Only one node runs at a time. */
#pragma once

#include <stdbool.h>

#include "klamm/base/status.h"

/* settings is the text of a properties file. */
void fuzz_server_start(const char *settings);

/* Sends SIGTERM to the node's thread. Harmless if the node has already failed. */
void fuzz_server_ask_to_stop(void);
bool fuzz_server_has_ended(void);

/* Waits for the node to stop, and returns kl_server_run's status and error. */
enum kl_status fuzz_server_join(struct kl_error *error);
