/* raft/progress: how far this voter and the others are known to have come. At the next start it
 * shows whether libraft's files have lost anything, and it lets this voter tell another the same.
 *
 * Each number is written only after libraft has synced what it describes, so the file may be
 * behind but is never ahead, and most writes need no sync. It fits in one sector, and is
 * overwritten in place.
 * Threads: owner only. Every function blocks. */
#pragma once

#include "klamm/base/file.h"
#include "libraft/raft_dir.h"

/* What another voter has reported about itself. Neither number can decrease. */
struct kl_stored_peer {
    int64_t raft_id; /* 0 for a free slot. */
    int64_t term;
    int64_t committed_index; /* It has stored the committed entries up to here. */
};

struct kl_stored_progress {
    bool is_recovering;
    int64_t term;
    int64_t last_index;              /* Of this voter's synced entries. */
    int64_t highest_committed_index; /* On any voter. */
    struct kl_stored_peer peers[KL_MAX_VOTERS];
};

enum kl_progress_file_state {
    KL_PROGRESS_FILE_ORIGINAL, /* Or new, in which case the progress is zeroed. */
    KL_PROGRESS_FILE_COPIED,   /* It is not the file that its contents were written to. */
    KL_PROGRESS_FILE_DAMAGED,  /* The progress is zeroed. */
};

struct kl_progress_file {
    struct kl_file file;
    int64_t identity;
};

/* Creates the file if it is missing. A full disk must not stop a voter, so a failure to create or
 * write the file is only logged. */
enum kl_progress_file_state kl_progress_file_open(struct kl_progress_file *file, const char *dir,
                                                  struct kl_stored_progress *progress);

void kl_progress_file_write(const struct kl_progress_file *file,
                            const struct kl_stored_progress *progress, bool needs_sync);

/* Harmless on a zeroed one. */
void kl_progress_file_close(struct kl_progress_file *file);
