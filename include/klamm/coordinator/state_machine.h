/* Defines the interface between the coordinator runtime and a state machine whose state is stored
 * in one partition of an internal topic.
 *
 * A state machine does no I/O and reads no clock. The runtime calls it once for each event (an
 * operation, an expired timer, an activation or a metadata change), and passes it a coordinator
 * context. Through the context, the machine writes records and answers operations. Each record is
 * applied immediately by the machine's replay function, exactly as it will be on followers and
 * after a restart.
 *
 * The runtime delays each answer until all records written before it are committed, so a client
 * never sees state that could be lost. There is no rollback: if a write fails, the runtime destroys
 * the state, fails the unfinished operations, and loads the state from the log again.
 * Threads: the shard's loop. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/list.h"
#include "klamm/base/loop.h"
#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/coordinator/timer.h"
#include "klamm/protocol/errors.h"
#include "klamm/record/control.h"

struct kl_config;
struct kl_image;
struct kl_log;
struct kl_coordinator_context;

struct kl_coordinator_record {
    struct kl_bytes key;
    struct kl_bytes value; /* Null for a tombstone. */
    int64_t producer_id;   /* The producer whose transaction contains the record, or -1. */
    int64_t offset;
};

struct kl_state_machine {
    /* Returns an empty state. The state retains timers, which outlives it. Threads: any shard's
     * loop. */
    void *(*create)(void *arg, struct kl_deadline_heap *timers);

    /* Frees the state and cancels its timers. It must not touch unanswered operations, which the
     * runtime fails. */
    void (*destroy)(void *state);

    /* Applies a record, which is borrowed for the call. Compaction may have removed any earlier
     * record. A failure means that the record cannot be decoded, and the shard then stops
     * serving. */
    enum kl_status (*replay)(void *state, const struct kl_coordinator_record *record,
                             struct kl_error *error);

    /* Applies a transaction marker. May be NULL. */
    void (*replay_marker)(void *state, int64_t producer_id, bool is_commit);

    /* Called before the state serves clients: after loading, in each new leader epoch, and after a
     * period in which the shard rejected requests. The machine restarts its session timers and
     * resumes any work that depended on the old leader epoch. No timer expires before this call. */
    void (*activate)(struct kl_coordinator_context *context);

    /* Called when the topics in context->image differ from those in old_image. May be NULL. */
    void (*on_topics_changed)(struct kl_coordinator_context *context,
                              const struct kl_image *old_image);
};

/* An operation on a shard. It is embedded in a struct that holds the operation's arguments and
 * results. The caller zeroes it, and sets the fields it needs among those that precede error. */
struct kl_coordinator_op {
    /* Runs on the shard. The machine must call kl_context_answer, in this event or a later one. */
    void (*run)(struct kl_coordinator_op *op, struct kl_coordinator_context *context);
    /* Runs exactly once, on the caller's loop. */
    void (*done)(struct kl_coordinator_op *op);
    /* Holds the results. Only the shard may use it until done runs. */
    struct kl_arena *arena;
    /* If set, the operation is rejected without running while the partition does not accept
     * writes. */
    bool may_write;
    /* If not zero, a past kl_monotonic_ns time. The operation then sees every record that any
     * leader had committed by that time, which may cost a round trip to the followers. */
    int64_t fresh_as_of_ns;
    /* If set, this is called just before run, once every transactional batch and marker that the
     * shard has written is in the log (see marker.h). An error rejects the operation. */
    enum kl_wire_error (*check)(struct kl_coordinator_op *op, struct kl_log *log);

    /* The outcome, set before done runs: KL_WIRE_NONE, the error from check, NOT_COORDINATOR,
     * COORDINATOR_LOAD_IN_PROGRESS or COORDINATOR_NOT_AVAILABLE. After an error the results are
     * invalid, and records that the operation wrote may or may not have been committed. */
    enum kl_wire_error error;

    /* The remaining fields are private to the runtime. */
    struct kl_list link;
    struct kl_task task;
    struct kl_loop *caller;
    struct kl_coordinator_loop *per_loop;
    int32_t partition;
    int64_t end_offset; /* The operation completes when the log is committed up to this offset. */
};

struct kl_producer_id_and_epoch {
    int64_t id;
    int16_t epoch;
};

#define KL_NO_PRODUCER ((struct kl_producer_id_and_epoch){ .id = -1, .epoch = -1 })

/* Receives the records, markers and answers of an event. The runtime implements it; so do tests. */
struct kl_coordinator_sink {
    void (*record)(struct kl_coordinator_context *context, struct kl_producer_id_and_epoch producer,
                   struct kl_bytes key, struct kl_bytes value);
    void (*marker)(struct kl_coordinator_context *context, const struct kl_marker *marker,
                   int8_t transaction_version);
    void (*answer)(struct kl_coordinator_context *context, struct kl_coordinator_op *op);
};

/* What the state machine is given for one event. Every pointer is valid until the event ends. */
struct kl_coordinator_context {
    const struct kl_state_machine *machine;
    void *state;
    int64_t now_ms;  /* Monotonic time, for timers. */
    int64_t wall_ms; /* Wall-clock time, for timestamps in records. */
    const struct kl_image *image;
    const struct kl_config *config;
    int32_t leader_epoch;
    int64_t next_offset;     /* The offset that the next record or marker will have. */
    size_t max_record_bytes; /* The limit on the combined size of a key and its value. */
    struct kl_arena scratch; /* Freed when the event ends. */
    const struct kl_coordinator_sink *sink;
};

/* Writes a record and replays it. The records of one event go into one batch, and so are committed
 * atomically, unless they do not fit into one batch. Returns false, having changed nothing, if the
 * record is larger than max_record_bytes. */
KL_MUST_USE bool kl_context_write(struct kl_coordinator_context *context, struct kl_bytes key,
                                  struct kl_bytes value);

/* Like kl_context_write, but the record is part of the producer's transaction. */
KL_MUST_USE bool kl_context_write_transactional(struct kl_coordinator_context *context,
                                                struct kl_producer_id_and_epoch producer,
                                                struct kl_bytes key, struct kl_bytes value);

/* Writes and replays a marker, which commits or aborts a producer's transaction in this
 * partition. */
void kl_context_write_marker(struct kl_coordinator_context *context, const struct kl_marker *marker,
                             int8_t transaction_version);

/* Declares that the operation's results are filled in. The state machine must not access the
 * operation after the current event ends. */
void kl_context_answer(struct kl_coordinator_context *context, struct kl_coordinator_op *op);
