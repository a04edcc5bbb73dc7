/* A simulated disk that can fail from any file operation on, and then lose unsynced data. */
#pragma once

#include <pthread.h>

#include "fixture.h"
#include "klamm/base/map.h"

struct inode;

struct disk {
    pthread_mutex_t mutex;
    const char *root;
    int steps_left; /* The number of operations that succeed before all fail. */
    bool has_stopped;
    struct kl_arena arena;
    KL_VEC(struct inode *) inodes; /* The first is the root directory. */
    struct kl_map by_number;
};

/* Treats the files under root as synced, and lets that many more modifying operations succeed. */
void disk_start(struct disk *disk, const char *root, int steps);

/* Lets the disk work again after a simulated process crash. Unsynced data stays unsynced. */
void disk_resume(struct disk *disk, int steps);

/* With rng, simulates a power failure. Each file then keeps its contents, reverts to what was
 * synced, or keeps part of what was added since. Each creation, rename or removal since its
 * directory was synced may be undone; only the changes to one name stay in order. */
void disk_finish(struct disk *disk, struct kl_rng *rng);
