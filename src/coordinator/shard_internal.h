/* Defines a shard: one hosted partition of a coordinator's topic, and the state stored in it.
 *
 *     FOLLOWING <-> LOADING -> ACTIVE
 *
 * A shard that is not active only replays its log. A follower replays up to the high watermark. A
 * new leader replays up to the log end offset, and becomes active once all of those records are
 * committed. An active shard applies records before they are committed, so it leaves that phase
 * only by dropping its state and loading from the start.
 * Threads: the processor loop that owns the shard. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/buf.h"
#include "klamm/base/map.h"
#include "klamm/cluster/cluster.h"
#include "klamm/coordinator/coordinator.h"
#include "klamm/record/builder.h"
#include "klamm/replica/partition.h"

/* The part of a coordinator that belongs to one processor loop. */
struct kl_coordinator_loop {
    struct kl_coordinator *coordinator;
    struct kl_loop *loop;
    struct kl_map shards; /* By partition index. */
    bool is_stopped;

    struct kl_task image_task;
    atomic_bool is_image_posted; /* Threads: any. */
};

/* Threads: immutable, except for the per_loop entries and the subscriber. */
struct kl_coordinator {
    struct kl_coordinator_host host;
    const struct kl_coordinator_kind *kind;
    void *machine_arg;
    struct kl_rcu_pointer *images;
    struct kl_cluster_subscriber subscriber;
    struct kl_coordinator_loop *per_loop; /* One entry for each processor loop. */
};

enum kl_shard_phase {
    KL_SHARD_FOLLOWING,
    KL_SHARD_LOADING,
    KL_SHARD_ACTIVE,
    /* The log cannot be replayed. Loading is retried when the partition's role changes. */
    KL_SHARD_FAILED,
    KL_SHARD_CLOSED,
};

struct kl_shard {
    struct kl_coordinator_loop *per_loop;
    const struct kl_coordinator_kind *kind;
    struct kl_partition *partition;
    int32_t index;
    struct kl_partition_watch *watch;
    /* The state as of the last partition event, so it is consistent with the truncations seen so
     * far. */
    struct kl_partition_state partition_state;
    enum kl_shard_phase phase;
    size_t refs; /* One for the shards map, and one for each read, write and task in flight. */
    /* Incremented when the state is dropped or the log is truncated, so that the results of older
     * reads and writes are ignored. */
    uint64_t generation;
    struct kl_timer work_timer;

    void *state; /* NULL until a record or an operation needs it. */
    struct kl_deadline_heap timers;
    int64_t next_offset; /* Every record below this offset has been applied to the state. */
    bool is_reading;

    /* The fields from here to is_flush_posted are used while the shard is active. */
    /* The latest metadata image that the state machine has been given. */
    const struct kl_image *image;
    bool needs_activation; /* Whether kl_state_machine.activate must be called. */
    struct kl_coordinator_context context;
    int64_t sent_offset; /* The end offset of the batches passed to the partition. */
    int64_t committed_offset;
    size_t writes_in_flight;
    struct kl_buf batch; /* The batch being built; empty if there is none. */
    struct kl_batch_builder builder;
    struct kl_task flush_task;
    bool is_flush_posted;

    /* An operation moves through these four lists in order. */
    struct kl_list waiting; /* Waiting for the shard to load, or for its writes to reach the log. */
    struct kl_list held;    /* Run by the state machine, but not yet answered. */
    struct kl_list answered;    /* Answered in the current event. */
    struct kl_list committing;  /* Waiting for records to commit, in order of end_offset. */
    struct kl_timer wait_timer; /* Limits the time that operations spend in the waiting list. */
    bool has_wait_timed_out;

    /* Reads that wait, before they run, for the followers to confirm this broker's leadership. */
    struct kl_list unconfirmed;
    struct kl_timer unconfirmed_timer;
};

/* shard.c: the shard's life cycle. */

/* Creates a shard and adds it to per_loop->shards. Retains partition. */
struct kl_shard *kl_shard_open(struct kl_coordinator_loop *per_loop,
                               struct kl_partition *partition);
void kl_shard_close(struct kl_shard *shard);
void kl_shard_release(struct kl_shard *shard);

/* Continues loading, or processes pending events if the shard is active. */
void kl_shard_advance(struct kl_shard *shard);

void kl_shard_submit(struct kl_shard *shard, struct kl_coordinator_op *op);

/* Submits each operation in the waiting list again, in order. */
void kl_shard_retry_waiting(struct kl_shard *shard);

/* Drops the state and starts loading again. Operations that have run but not completed fail with
 * error. */
void kl_shard_reset(struct kl_shard *shard, enum kl_wire_error error);

/* Makes the shard active. The whole log must have been replayed and committed. */
void kl_shard_activate(struct kl_shard *shard, const struct kl_image *image);

void kl_shard_fail(struct kl_shard *shard, const struct kl_error *error);

void *kl_shard_state(struct kl_shard *shard);

/* Sets op->error and posts op->done to the caller's loop. */
void kl_op_complete(struct kl_coordinator_op *op, enum kl_wire_error error);

/* loader.c: replaying the log. */

/* Starts the next read if there is more to replay. Otherwise activates the shard, if it is the
 * leader and its log is committed. */
void kl_shard_load(struct kl_shard *shard);

/* read_index.c: preventing stale reads on a deposed leader. */

/* Returns false if op can run now. Otherwise adds op to the unconfirmed list and returns true. */
bool kl_shard_await_read_index(struct kl_shard *shard, struct kl_coordinator_op *op);

/* Runs the unconfirmed reads for which leadership is now confirmed. Fails those that have timed
 * out, and all of them if leadership is lost. */
void kl_shard_process_unconfirmed(struct kl_shard *shard);

/* executor.c: running the state machine. */

/* Gives the state machine the newest metadata image, and runs its expired timers. */
void kl_shard_process_events(struct kl_shard *shard);

/* Runs op, or rejects it. now is the partition's current state, and must have the same leader epoch
 * as shard->partition_state. */
void kl_shard_run(struct kl_shard *shard, struct kl_coordinator_op *op,
                  const struct kl_partition_state *now);

/* writer.c: appending the state machine's records to the log. */

void kl_shard_write_record(struct kl_shard *shard, struct kl_producer_id_and_epoch producer,
                           struct kl_bytes key, struct kl_bytes value);
void kl_shard_write_marker(struct kl_shard *shard, const struct kl_marker *marker,
                           int8_t transaction_version);

/* Queues the operations answered in this event until their records commit, and flushes the batch or
 * schedules a flush. */
void kl_shard_end_event(struct kl_shard *shard);

void kl_shard_discard_batch(struct kl_shard *shard);

int64_t kl_shard_write_timeout_ms(const struct kl_shard *shard);

/* The largest combined size of a key and a value that fits into a batch of max_batch_bytes. */
size_t kl_shard_max_record_bytes(int32_t max_batch_bytes);

/* Logs with the topic and partition as a prefix: KL_SHARD_LOG(shard, WARN, "cannot read: %s",
 * cause). */
#define KL_SHARD_LOG(shard, level, format, ...)                                                 \
    do {                                                                                        \
        static struct kl_logger_rate_limit site_limit;                                          \
        kl_logger_write((shard)->kind->logger, KL_LEVEL_##level, &site_limit, "%s-%d: " format, \
                        (shard)->kind->topic, (shard)->index, __VA_ARGS__);                     \
    } while (0)
