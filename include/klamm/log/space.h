/* Free space, for a store that is never started, as on a node that is only a controller.
 * Threads: any that may block. */
#pragma once

struct kl_log_manager;

/* Refreshes what kl_log_manager_dir says of each directory's space. A started store does so by
 * itself. */
void kl_log_manager_measure_space(struct kl_log_manager *manager);
