/* Looks for damage in records that recovery had no reason to read: where a reader has run into
 * trouble, and slowly through all that is old.
 * Threads: the compaction thread, so that no segment is rewritten meanwhile. Everything blocks. */
#pragma once

#include "klamm/log/log_manager.h"

struct kl_scrubber {
    struct kl_log_manager *manager;
    int64_t ran_ms; /* Monotonic. */

    /* The pass that is under way, which verifies no segment twice. */
    struct kl_log_list logs;
    size_t next_log;
    int64_t next_offset;
    int64_t began_ms; /* 0 between passes. A pass goes on after a restart. */

    /* The state of the scrub-checkpoint files. */
    bool is_loaded;
    int64_t unsaved_bytes; /* Verified since they were written. */
    size_t saved_size;
    int64_t saved_ms; /* Monotonic. */
    int64_t saved_began_ms;
};

/* Does what is due, and returns the monotonic time at which more will be. */
int64_t kl_scrubber_run(struct kl_scrubber *scrubber);

/* Saves the progress. */
void kl_scrubber_fini(struct kl_scrubber *scrubber);
