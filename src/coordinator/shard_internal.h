/* One hosted partition of a coordinator's topic, and the state that is kept in it.
 *
 *     FOLLOWING <-> LOADING -> SERVING
 *
 * A shard that is not serving only replays its log: up to the high watermark as a follower, and
 * to the end as a new leader, which serves once all of that is committed. A serving shard is ahead
 * of its log, so it leaves that phase only by dropping its state and starting from nothing.
 * Threads: the lane's loop. */
#pragma once

#include <stdatomic.h>

#include "klamm/base/buf.h"
#include "klamm/base/map.h"
#include "klamm/cluster/cluster.h"
#include "klamm/coordinator/coordinator.h"
#include "klamm/record/builder.h"
#include "klamm/replica/partition.h"

/* The part of a coordinator that one loop owns. */
struct kl_coordinator_loop {
    struct kl_coordinator *coordinator;
    struct kl_loop *loop;
    struct kl_map shards; /* By partition index. */
    bool is_stopped;

    struct kl_task image_task;
    atomic_bool is_image_posted; /* Threads: any. */
};

/* Threads: immutable, but for the lanes and the subscriber. */
struct kl_coordinator {
    struct kl_coordinator_host host;
    const struct kl_coordinator_kind *kind;
    void *machine_arg;
    struct kl_rcu_pointer *images;
    struct kl_cluster_subscriber subscriber;
    struct kl_coordinator_loop *per_loop; /* One for each processor. */
};

enum kl_shard_phase {
    KL_SHARD_FOLLOWING,
    KL_SHARD_LOADING,
    KL_SHARD_ACTIVE,
    KL_SHARD_FAILED, /* Its log cannot be replayed. Tried again when its role changes. */
    KL_SHARD_CLOSED,
};

struct kl_shard {
    struct kl_coordinator_loop *per_loop;
    const struct kl_coordinator_kind *kind;
    struct kl_partition *partition;
    int32_t index;
    struct kl_partition_watch *watch;
    struct kl_partition_state
        partition_state; /* As of the last news, so in step with truncations. */
    enum kl_shard_phase phase;
    size_t refs;         /* The lane's, and one for each read, write and task under way. */
    uint64_t generation; /* Counts dropped states, to tell which completions are stale. */
    struct kl_timer work_timer;

    void *state; /* NULL until a record or an operation needs it. */
    struct kl_deadline_heap timers;
    int64_t next_offset; /* The state holds every record below this. */
    bool is_reading;

    /* While serving. */
    const struct kl_image *image; /* The machine has seen this one's topics. */
    bool needs_activation;        /* See the machine's activate. */
    struct kl_coordinator_context context;
    int64_t sent_offset; /* The end of what has gone to the partition. */
    int64_t committed_offset;
    size_t writes_in_flight;
    struct kl_buf batch; /* Being filled, unless it is empty. */
    struct kl_batch_builder builder;
    struct kl_task flush_task;
    bool is_flush_posted;

    /* An operation passes through these lists in order. */
    struct kl_list waiting;     /* For the shard to load, or its log to catch up. */
    struct kl_list held;        /* By the machine. */
    struct kl_list answered;    /* In this turn. */
    struct kl_list committing;  /* By rising end offset. */
    struct kl_timer wait_timer; /* Of the waiting ones. */
    bool has_wait_timed_out;

    /* Reads that have yet to run, and wait for the followers to confirm that we lead. */
    struct kl_list unconfirmed;
    struct kl_timer unconfirmed_timer;
};

/* shard.c: the life of a shard. */

/* Retains partition, and enters the shard in the lane. */
struct kl_shard *kl_shard_open(struct kl_coordinator_loop *per_loop,
                               struct kl_partition *partition);
void kl_shard_close(struct kl_shard *shard);
void kl_shard_release(struct kl_shard *shard);

/* Does whatever is due in the shard's phase. */
void kl_shard_advance(struct kl_shard *shard);

void kl_shard_submit(struct kl_shard *shard, struct kl_coordinator_op *op);

/* Gives each waiting operation another try, in order. */
void kl_shard_retry_waiting(struct kl_shard *shard);

/* Drops the state, fails the operations that have run with error, and starts to load again. */
void kl_shard_reset(struct kl_shard *shard, enum kl_wire_error error);

/* Serves, now that the state is complete and committed. */
void kl_shard_activate(struct kl_shard *shard, const struct kl_image *image);

void kl_shard_fail(struct kl_shard *shard, const struct kl_error *error);

void *kl_shard_state(struct kl_shard *shard);

/* Sends op back to its caller. */
void kl_op_complete(struct kl_coordinator_op *op, enum kl_wire_error error);

/* loader.c: replaying the log. */

/* Starts the next read if there is more to replay, or else takes over if it may. */
void kl_shard_load(struct kl_shard *shard);

/* freshness.c: keeping reads from a shard that has been replaced. */

/* False if op may run now. Otherwise it joins the unconfirmed ones. */
bool kl_shard_await_read_index(struct kl_shard *shard, struct kl_coordinator_op *op);

/* Runs those that are confirmed by now, and fails those that cannot be in time. */
void kl_shard_process_unconfirmed(struct kl_shard *shard);

/* turns.c: running the machine. */

/* Rings the alarms that are due, and shows the machine the newest image. */
void kl_shard_process_events(struct kl_shard *shard);

/* now is the partition's state, in the epoch that the shard knows. */
void kl_shard_run(struct kl_shard *shard, struct kl_coordinator_op *op,
                  const struct kl_partition_state *now);

/* writer.c: appending what the machine wrote. */

void kl_shard_write_record(struct kl_shard *shard, struct kl_producer_id_and_epoch producer,
                           struct kl_bytes key, struct kl_bytes value);
void kl_shard_write_marker(struct kl_shard *shard, const struct kl_marker *marker,
                           int8_t transaction_version);

/* Queues the turn's answers behind its records, and sees that those get written. */
void kl_shard_end_event(struct kl_shard *shard);

void kl_shard_discard_batch(struct kl_shard *shard);

int64_t kl_shard_write_timeout_ms(const struct kl_shard *shard);

/* The most that a key and a value may hold in a batch of max_batch_bytes. */
size_t kl_shard_max_record_bytes(int32_t max_batch_bytes);

/* KL_SHARD_LOG(shard, WARN, "cannot read: %s", cause). */
#define KL_SHARD_LOG(shard, level, format, ...)                                                 \
    do {                                                                                        \
        static struct kl_logger_rate_limit site_limit;                                          \
        kl_logger_write((shard)->kind->logger, KL_LEVEL_##level, &site_limit, "%s-%d: " format, \
                        (shard)->kind->topic, (shard)->index, __VA_ARGS__);                     \
    } while (0)
