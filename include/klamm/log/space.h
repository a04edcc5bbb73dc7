/* Measures free disk space for a log manager that is never started, as on a controller-only node.
 * Threads: any that may block. */
#pragma once

struct kl_log_manager;

/* Refreshes the disk space that kl_log_manager_dir reports for each directory. A started manager
 * does this periodically. */
void kl_log_manager_measure_space(struct kl_log_manager *manager);
