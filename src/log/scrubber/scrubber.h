/* The scrubber verifies, in the background, the checksums of records that recovery did not read. It
 * checks any offset at which a read found damage, and makes slow passes over all old segments.
 * Each log directory has its own scrubber.
 * Threads: one at a time. All functions block. */
#pragma once

#include <stdatomic.h>

#include "dir/dir.h"

struct kl_scrubber {
    struct kl_log_dir *dir;
    atomic_bool has_requests; /* Any thread sets it, after kl_log_request_scrub. */
    int64_t ran_ms;           /* Monotonic time. */

    /* The current pass over the directory's logs. A pass verifies each segment at most once. */
    struct kl_log_list logs;
    size_t next_log;
    int64_t next_offset;
    int64_t began_ms; /* Wall-clock time, or 0 between passes. A pass resumes after a restart. */

    /* The state of the scrub-checkpoint file. */
    bool is_loaded;
    int64_t unsaved_bytes; /* Bytes verified since the file was written. */
    size_t saved_size;
    int64_t saved_ms; /* Monotonic time. */
    int64_t saved_began_ms;
};

/* Does the work that is due, and returns the monotonic time at which to call again. */
int64_t kl_scrubber_run(struct kl_scrubber *scrubber);

/* Saves any unsaved progress, and releases the logs. */
void kl_scrubber_fini(struct kl_scrubber *scrubber);
