/* A disk that can be made to stop at any step, and then to lose what was not synced. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "rig.h"

struct synced_file {
    int fd; /* Kept open, so that the inode's number is not reused. */
    ino_t inode;
    struct kl_buf contents;
};

struct disk {
    pthread_mutex_t mutex;
    int steps_left; /* Before every step fails. */
    bool has_stopped;
    KL_VEC(struct synced_file) files;
};

/* Takes the files under root as synced, and lets that many more steps that change files succeed. */
void disk_start(struct disk *disk, const char *root, int steps);

/* With rng, each file under root keeps its contents, goes back to what was synced, or ends up with
 * part of what was added since. Without, nothing is lost, as when only the process dies. */
void disk_finish(struct disk *disk, const char *root, struct kl_rng *rng);
