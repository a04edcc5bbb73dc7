/* While it loads, libraft cuts a segment that was being written at the first bad entry, without a
 * word. That is right for a torn write, but it cannot tell one from damage. This reports what was
 * cut, and keeps it. It also sets aside the segments that libraft would refuse to load. If the
 * voter had acknowledged any of those entries, recovery.h fetches them again.
 * Threads: owner only. Every function blocks. */
#pragma once

#include "klamm/base/file.h"
#include "klamm/base/vec.h"

struct kl_open_segment {
    struct kl_file file; /* Stays on the segment when libraft renames it. */
    struct kl_buf contents;
};

struct kl_segment_recovery {
    KL_VEC(struct kl_open_segment) segments;
};

/* Before the load. A salvage needs kl_segment_recovery_end even after a failure. */
KL_MUST_USE enum kl_status kl_segment_recovery_begin(struct kl_segment_recovery *recovery,
                                                     const char *dir, struct kl_error *error);

/* dir is NULL if libraft did not load. */
void kl_segment_recovery_end(struct kl_segment_recovery *recovery, const char *dir);

/* Renames the named segment and all later ones to *.damaged. */
KL_MUST_USE enum kl_status kl_raft_segments_set_aside_from(const char *dir, struct kl_str name,
                                                           struct kl_error *error);

/* Does the same from the first segment that does not continue the log or the newest snapshot.
 * libraft truncates by removing the oldest segment first, so a crash can leave such a gap. */
KL_MUST_USE enum kl_status kl_raft_segments_set_aside_after_gap(const char *dir,
                                                                struct kl_error *error);
