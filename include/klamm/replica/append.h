/* Appends a validated batch on the leader, and waits until it can be acknowledged.
 *
 *     queued -> waiting -> done
 *
 * An append is queued until its batch is in the log. With a healthy disk, the loop writes it before
 * it next sleeps, and no other thread is involved. It then waits only for replication or an fsync.
 * A loop's appends to one partition reach its log in the order of the calls.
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
    KL_ACKS_ALL = -1, /* The high watermark has passed the batch. */
    KL_ACKS_NONE = 0, /* The batch is in the log. */
    /* The batch is in the log, and synced if flush.messages requires it. */
    KL_ACKS_LEADER = 1,
};

enum kl_append_stage {
    KL_APPEND_QUEUED,
    KL_APPEND_WAITING,
    KL_APPEND_DONE,
};

/* Embedded in the request. The struct must not move, and the batch must stay valid, until the
 * append is done. */
struct kl_leader_append {
    /* log.leader_epoch is the epoch in which this broker must be the leader, or -1 for any.
     * log.may_block is ignored. */
    struct kl_append log;
    enum kl_acks acks;
    int64_t expected_offset; /* As in struct kl_partition_write. */
    /* The batch holds scarce memory, so refuse it with KAFKA_STORAGE_ERROR, which producers retry,
     * instead of keeping it for a disk that is slow. */
    bool needs_quick_disk;
    bool is_timed; /* Measure write_ns. */
    /* Runs when stage has advanced, never inside a function of this header. */
    void (*on_progress)(struct kl_leader_append *append);

    enum kl_append_stage stage;

    /* The result, valid once done. The offsets and timestamp are -1 if the batch was not written.
     * For a duplicate batch, they describe the original batch. */
    enum kl_wire_error error;
    char *message; /* A detailed error message, or NULL. The caller frees it. */
    int64_t base_offset;
    int64_t end_offset;
    int64_t log_start_offset;
    int64_t max_timestamp; /* The batch's largest timestamp. */
    int64_t write_ns;      /* How long the write to the file took, if is_timed; otherwise 0. */

    /* Private. */
    struct kl_partition *partition;
    enum kl_append_stage shared_stage;
    struct kl_list link;
    struct kl_loop *loop;
    struct kl_task task;
    struct kl_job job;
    struct kl_wakeup wakeup;
};

/* Starts append, whose fields up to on_progress are set, as queued. Retains partition until it is
 * done. */
void kl_partition_append(struct kl_partition *partition, struct kl_leader_append *append);

/* Times out a waiting append: it becomes done, without a further callback. The error is
 * REQUEST_TIMED_OUT, unless another thread has just completed the append. */
void kl_leader_append_expire(struct kl_leader_append *append);
