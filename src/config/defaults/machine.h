/* Computes the defaults that depend on the machine, for a row's machine_default. They are
 * measured once, when the settings are first loaded.
 * Threads: any. */
#pragma once

#include <stdint.h>

/* The CPUs that the process may use, by its affinity and its container's quota. */
int64_t kl_machine_processor_count(void);

/* net.core.somaxconn. */
int64_t kl_machine_max_backlog(void);

/* The functions below scale with the memory, which is the least of the machine's, the
 * container's limit and RLIMIT_DATA. */
int64_t kl_machine_memory_eighth(void);
int64_t kl_machine_memory_sixteenth(void);
int64_t kl_machine_cache_bytes(void);
int64_t kl_machine_metadata_bytes(void);
int64_t kl_machine_request_bytes(void);
int64_t kl_machine_partition_count(void);
int64_t kl_machine_producer_count(void);
