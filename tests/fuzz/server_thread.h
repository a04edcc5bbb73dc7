/* A node that runs on a thread of this process, one at a time. */
#pragma once

#include <stdbool.h>

#include "klamm/base/status.h"

/* settings is the text of a properties file. */
void fuzz_daemon_start(const char *settings);

/* As SIGTERM does. Harmless if the node has failed by itself. */
void fuzz_daemon_ask_to_stop(void);
bool fuzz_daemon_has_ended(void);

/* Waits for the end, and gives what kl_server_run gave. */
enum kl_status fuzz_daemon_join(struct kl_error *error);
