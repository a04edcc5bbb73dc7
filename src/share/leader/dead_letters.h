/* Writes a share-partition's Archiving records to its group's dead-letter topic (KIP-1191), one
 * batch at a time: read the originals, build the batch, produce it with acks=all, archive them.
 *
 * A failed write is retried for as long as it takes, and the records stay Archiving meanwhile. The
 * start offset cannot pass them, so the share-partition eventually stops delivering rather than
 * lose a record. After a timeout or a change of leader, a dead letter may be written twice.
 * Threads: the group's loop. */
#pragma once

#include "klamm/base/loop.h"

struct kl_leader_partition;

struct kl_dead_letters {
    bool is_writing;
    struct kl_timer retry_timer;
    int64_t backoff_ms;
    size_t max_count; /* For one batch. It halves when the topic refuses a batch as too large. */
};

void kl_dead_letters_init(struct kl_dead_letters *letters, struct kl_loop *loop);

/* Starts a write, if records wait for one and none is in progress or backing off. */
void kl_dead_letters_start(struct kl_leader_partition *partition);

/* Cancels the retry. A write in progress ends by itself. */
void kl_dead_letters_stop(struct kl_dead_letters *letters);
