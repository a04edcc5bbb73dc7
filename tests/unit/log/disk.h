/* A disk that can be made to stop at any step, and then to lose what was not synced. */
#pragma once

#include <pthread.h>

#include "fixture.h"
#include "klamm/base/map.h"

struct inode;

struct disk {
    pthread_mutex_t mutex;
    const char *root;
    int steps_left; /* Before every step fails. */
    bool has_stopped;
    struct kl_arena arena;
    KL_VEC(struct inode *) inodes; /* The first is root's. */
    struct kl_map by_number;
};

/* Takes the files under root as synced, and lets that many more steps that change files succeed. */
void disk_start(struct disk *disk, const char *root, int steps);

/* For the next process, when only the last one died: what was not synced still is not. */
void disk_resume(struct disk *disk, int steps);

/* With rng, the power is cut. Each file then keeps its contents, goes back to what was synced, or
 * ends up with part of what was added since. Each name that was created, renamed or removed since
 * its directory was synced may be as before; only the changes to one name stay in order. */
void disk_finish(struct disk *disk, struct kl_rng *rng);
