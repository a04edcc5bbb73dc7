/* The file raft/progress, which records the term and log position that this voter and the other
 * voters are known to have reached. At startup it shows whether libraft's files have lost anything.
 * It also lets this voter detect that another voter has lost state.
 *
 * Each value is written only after libraft has synced the state that it describes. So the file may
 * lag but is never ahead, and most writes need no sync. It fits in one sector, and is overwritten
 * in place.
 * Threads: owner only. Every function blocks. */
#pragma once

#include "klamm/base/file.h"
#include "libraft/raft_dir.h"

/* What another voter has reported about itself. The term and the index only increase. */
struct kl_stored_peer {
    int64_t raft_id; /* 0 for a free slot. */
    int64_t term;
    int64_t committed_index; /* The voter has stored the committed entries up to here. */
};

struct kl_stored_progress {
    bool is_recovering;
    int64_t term;
    int64_t last_index;              /* The index of this voter's last synced entry. */
    int64_t highest_committed_index; /* The highest commit index known on any voter. */
    struct kl_stored_peer peers[KL_MAX_VOTERS];
};

enum kl_progress_file_state {
    KL_PROGRESS_FILE_ORIGINAL, /* Or newly created, with zeroed progress. */
    KL_PROGRESS_FILE_COPIED,   /* The contents were copied from another file. */
    KL_PROGRESS_FILE_DAMAGED,  /* Unreadable, so the progress is zeroed. */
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

/* Does nothing for a zeroed struct. */
void kl_progress_file_close(struct kl_progress_file *file);
