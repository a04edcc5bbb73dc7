/* While it loads, libraft cuts a segment that was being written at the first bad entry, without a
 * word. That is right for a torn write, but it cannot tell one from damage. This reports what was
 * cut, and keeps it.
 * Threads: owner only. Both block. */
#pragma once

#include "klamm/base/file.h"
#include "klamm/base/vec.h"

struct kl_open_segment {
    struct kl_file file; /* Stays on the segment when libraft renames it. */
    struct kl_buf contents;
};

struct kl_salvage {
    KL_VEC(struct kl_open_segment) segments;
};

/* Before the load. A salvage needs kl_salvage_end even after a failure. */
KL_MUST_USE enum kl_status kl_salvage_begin(struct kl_salvage *salvage, const char *dir,
                                            struct kl_error *error);

/* dir is NULL if libraft did not load. */
void kl_salvage_end(struct kl_salvage *salvage, const char *dir);
