/* Computes the defaults that depend on the machine, for a row's machine_default. They are
 * measured once, when the settings are first loaded.
 * Threads: any. */
#pragma once

#include <stdint.h>

/* The CPUs that the process may use, by its affinity and its container's quota. */
int64_t kl_machine_processor_count(void);

/* A quarter of those, rounded down. */
int64_t kl_machine_cleaner_threads(void);

/* net.core.somaxconn. */
int64_t kl_machine_max_backlog(void);

/* The least of the machine's memory, the container's limit and RLIMIT_DATA. For a limit that scales
 * with it, add a row to the table in memory_shares.c. */
int64_t kl_machine_memory_bytes(void);
