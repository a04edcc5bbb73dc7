/* Two of the process_* metrics, for the status page.
 * Threads: any that may block. */
#pragma once

#include <stdint.h>

/* On the wall clock. */
int64_t kl_process_start_time_ms(void);

/* Returns -1 if it is not known. */
int64_t kl_process_resident_bytes(void);
