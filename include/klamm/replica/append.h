/* Appending a validated batch as the leader, and waiting for its acknowledgement.
 *
 *     queued -> waiting -> done
 *
 * An append normally skips the first stage, and without replicas or a sync to wait for, the second
 * too. It queues while the log needs a worker to open a file or roll a segment. Appends to one
 * partition reach its log in the order of the calls.
 * Threads: any loop; an append stays on the loop that started it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/list.h"
#include "klamm/log/append.h"
#include "klamm/replica/partition.h"
#include "klamm/replica/wakeup.h"

enum kl_acks {
    KL_ACKS_ALL = -1,   /* The high watermark has passed the batch. */
    KL_ACKS_NONE = 0,   /* It is in the log. */
    KL_ACKS_LEADER = 1, /* It is in the log, and synced if flush.messages says so. */
};

enum kl_append_stage {
    KL_APPEND_QUEUED,
    KL_APPEND_WAITING,
    KL_APPEND_DONE,
};

/* Embedded in its request. It must not move, and the batch must stay, until it is done. */
struct kl_leader_append {
    /* leader_epoch is the epoch in which we must lead, or -1 for any. may_block is not used. */
    struct kl_append log;
    enum kl_acks acks;
    int64_t expected_offset; /* As in struct kl_partition_write. */
    /* Runs when stage has advanced, never inside a call of this header. */
    void (*on_progress)(struct kl_leader_append *append);

    enum kl_append_stage stage;

    /* The outcome, once done. The numbers are -1 if the batch was not written. */
    enum kl_wire_error error;
    char *message; /* The cause, if there is more to say than the code. The caller frees it. */
    int64_t base_offset;
    int64_t end_offset;
    int64_t log_start_offset;
    int64_t max_timestamp; /* For a duplicate, these are all the original's. */

    /* Private. */
    struct kl_partition *partition;
    enum kl_append_stage shared_stage;
    struct kl_list link;
    struct kl_wakeup wakeup;
};

/* Starts append, whose first four fields are set, and sets its stage. Retains partition until it
 * is done. */
void kl_partition_append(struct kl_partition *partition, struct kl_leader_append *append);

/* Makes a waiting append done, with no further callback: with REQUEST_TIMED_OUT, unless it has
 * just met another end. */
void kl_leader_append_expire(struct kl_leader_append *append);
