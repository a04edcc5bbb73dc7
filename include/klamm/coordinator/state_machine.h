/* The contract between the coordinator runtime and a state machine that keeps its state in one
 * partition of an internal topic.
 *
 * A machine does no I/O and reads no clock. It acts in turns: one for each operation, alarm and
 * change of metadata. A turn may write records, each of which goes through replay at once, just
 * as it will on followers and after a restart, and may answer operations. The runtime holds every
 * answer back until all that was written before it is committed, so no client sees state that
 * could be lost. Nothing is ever undone: if a write fails, the state is destroyed, whatever was
 * unanswered fails, and the log is read again.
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
    int64_t producer_id;   /* Of the transaction that it is part of, or -1. */
};

struct kl_state_machine {
    /* An empty state. Retains alarms, which outlives it. Threads: any shard's loop. */
    void *(*create)(void *arg, struct kl_deadline_heap *timers);

    /* Cancels its alarms, and forgets the operations that it holds without touching them. */
    void (*destroy)(void *state);

    /* Applies a record, which is borrowed. Compaction may have removed any record before it. A
     * failure means that the record cannot be understood, and puts the shard out of service. */
    enum kl_status (*replay)(void *state, const struct kl_coordinator_record *record,
                             struct kl_error *error);

    /* Applies a transaction marker. May be NULL. */
    void (*replay_marker)(void *state, int64_t producer_id, bool is_commit);

    /* The state is about to be served: for the first time, in a new leader epoch, or after a spell
     * in which clients were refused. Time to start sessions afresh, and to take up again whatever
     * was tied to the old epoch. No alarm rings before this. */
    void (*activate)(struct kl_coordinator_context *context);

    /* The topics differ between old_image and the turn's image. May be NULL. */
    void (*on_topics_changed)(struct kl_coordinator_context *context,
                              const struct kl_image *old_image);
};

/* A request to a shard, embedded in a struct that holds its arguments and its results. The caller
 * zeroes it and fills in what it needs of the members above error. */
struct kl_coordinator_op {
    /* Must answer the operation, in this turn or a later one. */
    void (*run)(struct kl_coordinator_op *op, struct kl_coordinator_context *context);
    /* On the caller's loop, exactly once. */
    void (*done)(struct kl_coordinator_op *op);
    /* For the results. The shard has it to itself until done. */
    struct kl_arena *arena;
    /* Such an operation is refused without running while the partition takes no writes. */
    bool may_write;
    /* If not zero, a kl_monotonic_ns that has passed. The operation sees all that any leader had
     * committed by then, at the cost of a round trip to the followers. */
    int64_t fresh_as_of_ns;
    /* Runs just before run, with a log that holds every transactional batch and marker that the
     * shard has written (marker.h). An error refuses the operation. */
    enum kl_wire_error (*check)(struct kl_coordinator_op *op, struct kl_log *log);

    /* Set for done. The check's error, NOT_COORDINATOR, COORDINATOR_LOAD_IN_PROGRESS or
     * COORDINATOR_NOT_AVAILABLE voids the results; what the operation wrote may or may not survive.
     */
    enum kl_wire_error error;

    /* Private. */
    struct kl_list link;
    struct kl_task task;
    struct kl_loop *caller;
    struct kl_coordinator_loop *per_loop;
    int32_t partition;
    int64_t end_offset; /* Its answer waits until the log is committed up to here. */
};

struct kl_producer_id_and_epoch {
    int64_t id;
    int16_t epoch;
};

#define KL_NO_PRODUCER ((struct kl_producer_id_and_epoch){ .id = -1, .epoch = -1 })

/* Where a turn's output goes: the runtime, or a test. */
struct kl_coordinator_sink {
    void (*record)(struct kl_coordinator_context *context, struct kl_producer_id_and_epoch producer,
                   struct kl_bytes key, struct kl_bytes value);
    void (*marker)(struct kl_coordinator_context *context, const struct kl_marker *marker,
                   int8_t transaction_version);
    void (*answer)(struct kl_coordinator_context *context, struct kl_coordinator_op *op);
};

/* Everything in it is borrowed until the turn ends. */
struct kl_coordinator_context {
    const struct kl_state_machine *machine;
    void *state;
    int64_t now_ms;  /* Monotonic, for alarms. */
    int64_t wall_ms; /* For what is stored. */
    const struct kl_image *image;
    const struct kl_config *config;
    int32_t leader_epoch;
    size_t max_record_bytes; /* Of a key and its value together. */
    struct kl_arena scratch; /* Emptied after the turn. */
    const struct kl_coordinator_sink *sink;
};

/* Writes a record and replays it. A turn's records share a batch, and so survive together, unless
 * they are too many for one. False if the record is larger than max_record_bytes; nothing has
 * happened then. */
KL_MUST_USE bool kl_context_write(struct kl_coordinator_context *context, struct kl_bytes key,
                                  struct kl_bytes value);

/* The same, as part of a producer's transaction. */
KL_MUST_USE bool kl_context_write_transactional(struct kl_coordinator_context *context,
                                                struct kl_producer_id_and_epoch producer,
                                                struct kl_bytes key, struct kl_bytes value);

/* Ends a producer's transaction in this partition. */
void kl_context_write_marker(struct kl_coordinator_context *context, const struct kl_marker *marker,
                             int8_t transaction_version);

/* The operation's results are in place. The machine must not touch it after this turn. */
void kl_context_answer(struct kl_coordinator_context *context, struct kl_coordinator_op *op);
