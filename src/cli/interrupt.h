/* Lets a long-running command finish its work in order after SIGINT or SIGTERM.
 * Threads: the main thread. */
#pragma once

#include <stdbool.h>

/* The longest that a command may wait without calling kl_interrupt_is_pending. */
#define KL_INTERRUPT_POLL_MS 100

/* From now on the first SIGINT or SIGTERM only sets a flag, and a second one ends the process. A
 * write to a closed pipe fails with EPIPE. */
void kl_interrupt_catch(void);

bool kl_interrupt_is_pending(void);
