/* Defaults that depend on the machine, for a row's measure_initial. They are taken once, when
 * the settings are loaded.
 * Threads: any. */
#pragma once

#include <stdint.h>

/* The CPUs that the process may use, by its affinity and its container's quota. */
int64_t kl_machine_processor_count(void);

/* net.core.somaxconn. */
int64_t kl_machine_max_backlog(void);

/* An eighth of the memory, or of the container's limit if that is lower, in bytes. */
int64_t kl_machine_memory_eighth(void);
