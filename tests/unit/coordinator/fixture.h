/* Runs a coordinator on one loop, over a single fake partition that the test controls. The state
 * machine keeps the sum of its records' amounts. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/coordinator/coordinator.h"
#include "klamm/log/producers.h"
#include "klamm/replica/partition.h"
#include "unit.h"

#define ck_assert_error(actual, name) \
    ck_assert_str_eq(kl_wire_error_name(actual), kl_wire_error_name(KL_WIRE_##name))

/* A record of this amount cannot be replayed. */
#define POISON 0xff

struct fixture {
    struct kl_coordinator *coordinator;
    struct kl_partition_state partition;
    size_t batch_count;
    int64_t confirmed_ns; /* The time up to which the followers have confirmed leadership. */
    bool defers_appends;  /* Hold appends until fixture_finish_appends. */
    enum kl_wire_error marker_refusal; /* The error that the log returns for every marker. */

    /* Counters for the tests to check. */
    int64_t records_read;
    int states_created;
    int activations;
    int topic_changes;
};

extern struct fixture fixture;

/* Starts as a follower in epoch 0, with an empty log. */
void fixture_start(void);
void fixture_stop(void);

/* Runs the loop until only timers are left. */
void fixture_run_until_idle(void);

/* Runs the loop, timers too, until the condition holds. */
#define FIXTURE_AWAIT(condition) \
    while (!(condition)) {       \
        fixture_step();          \
    }
void fixture_step(void);

/* Starts a new epoch, which the image shows only after fixture_publish. */
void fixture_set_role(enum kl_partition_role role);
void fixture_publish(void);

/* Makes this broker the leader in a new epoch, and publishes the image. */
void fixture_lead(void);

/* Appends another leader's record. */
void fixture_replicate(uint8_t amount);
void fixture_truncate(size_t batch_count);
void fixture_finish_appends(void);

/* Moves the high watermark to the log's end, which completes the writes. */
void fixture_commit(void);

/* Fails the writes in flight. Their records stay in the log. */
void fixture_fail_writes(enum kl_wire_error error);

struct call {
    struct kl_coordinator_op op;
    uint8_t amount;      /* The amount that each record adds to the sum. */
    int record_count;    /* 1 by default, if there is an amount. */
    int64_t producer_id; /* 0 for none. */
    bool waits;          /* Answer only when a timer of delay_ms expires. */
    int64_t delay_ms;
    int64_t fresh_as_of_ns;

    bool is_done;
    int64_t sum; /* The sum when the call was answered. */
};

/* Submits the call without running the loop. */
void fixture_post(struct call *call);
void fixture_submit(struct call *call);

/* Reads the sum with a call that must succeed. */
int64_t fixture_sum(void);
