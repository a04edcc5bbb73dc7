/* Runs the transaction state machine in place of the coordinator runtime, with a clock and a log
 * that the test controls. */
#pragma once

#include "klamm/config/config.h"
#include "klamm/metadata/builder.h"
#include "klamm/txn/calls.h"
#include "unit.h"

/* An operation's end_offset until it is answered. */
#define TIMEOUT_MS 1000
#define UNANSWERED (-1)

struct shard {
    void *state;
    struct kl_deadline_heap timers;
};

struct fixture {
    struct kl_arena arena;
    struct kl_config *config;
    struct kl_image_builder *metadata;
    struct kl_txn_host host;
    struct shard live;
    KL_VEC(struct kl_coordinator_record) log;
    int64_t now_ms;
    int64_t next_producer_id;
    int32_t leader_epoch;
    size_t prepared_count;
    size_t max_record_bytes;
    void (*on_answer)(struct kl_coordinator_op *op); /* May be NULL. */
};

extern struct fixture fixture;

/* Ids expire after twenty times TIMEOUT_MS. */
void set_up(void);
void tear_down(void);

/* Loads a new shard from the log. */
void load(struct shard *shard);
void unload(struct shard *shard);

void pass_ms(int64_t duration_ms);
void run(const struct shard *shard, struct kl_coordinator_op *op,
         void (*what)(struct kl_coordinator_op *, struct kl_coordinator_context *));

/* Calls are freed by tear_down. new_call only allocates one; the others also run it on the live
 * shard. */
struct kl_txn_call *new_call(struct kl_str id, struct kl_producer_id_and_epoch producer,
                             int16_t version);
struct kl_txn_call *init(struct kl_str id, struct kl_producer_id_and_epoch producer);
struct kl_txn_call *add(struct kl_str id, struct kl_producer_id_and_epoch producer, int32_t index);
struct kl_txn_call *end(struct kl_str id, struct kl_producer_id_and_epoch producer, int16_t version,
                        bool is_commit);

struct kl_txn_describe_call describe(const struct shard *shard, struct kl_str id);

/* Reports that the markers are written. */
void complete(struct kl_str id);
