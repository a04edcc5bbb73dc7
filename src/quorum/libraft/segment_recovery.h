/* Handles torn and damaged segments of libraft's log at startup. When libraft loads an open
 * segment, it silently truncates the segment at the first invalid entry. That is right for a torn
 * write, but libraft cannot distinguish a torn write from corruption. This module logs the
 * truncation, and saves the removed bytes in a *.damaged file. It also sets aside the segments that
 * libraft would refuse to load. If the voter had acknowledged any of the removed entries, voter
 * recovery (voter_recovery.h) gets them back from the leader.
 * Threads: owner only. Every function blocks. */
#pragma once

#include "klamm/base/file.h"
#include "klamm/base/vec.h"

struct kl_open_segment {
    struct kl_file file; /* Still refers to the segment after libraft renames it. */
    struct kl_buf contents;
};

struct kl_segment_recovery {
    KL_VEC(struct kl_open_segment) segments;
};

/* Copies the open segments into memory. Call it before libraft loads them, and call
 * kl_segment_recovery_end afterwards, even if this fails. */
KL_MUST_USE enum kl_status kl_segment_recovery_begin(struct kl_segment_recovery *recovery,
                                                     const char *dir, struct kl_error *error);

/* Saves in dir the bytes that the load truncated, and frees the copies. Pass NULL for dir if the
 * load failed. */
void kl_segment_recovery_end(struct kl_segment_recovery *recovery, const char *dir);

/* Renames the named segment and all later ones to *.damaged. */
KL_MUST_USE enum kl_status kl_raft_segments_set_aside_from(const char *dir, struct kl_str name,
                                                           struct kl_error *error);

/* Renames to *.damaged the first segment that continues neither the log nor the newest snapshot,
 * and all later segments. When libraft truncates its log it deletes the oldest affected segment
 * first, so a crash can leave such a gap. */
KL_MUST_USE enum kl_status kl_raft_segments_set_aside_after_gap(const char *dir,
                                                                struct kl_error *error);
