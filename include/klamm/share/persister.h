/* Declares the persister, through which partition leaders and the group coordinator read and write
 * share state, like Kafka's PersisterStateManager.
 *
 * It finds each share-partition's coordinator in the metadata, and creates __share_group_state if
 * that is missing. A call to this broker's own coordinator goes straight to the shard. Calls to
 * another broker, which may run Apache Kafka, are batched into few requests. A call that fails
 * because the coordinator moved, is loading or cannot be reached is retried until its timeout.
 * Threads: any processor loop, except where a function says otherwise. */
#pragma once

#include "klamm/base/list.h"
#include "klamm/coordinator/coordinator.h"
#include "klamm/share/share_coordinator.h"

struct kl_persister;
struct kl_executors;

/* The caller zeroes a call, and sets request, arena and done. */
struct kl_persister_call {
    struct kl_share_request request;
    /* Holds a read's batches and an error's message. Nothing else may use it until done runs, so
     * calls that are in progress together each need their own (see kl_arena_new_child). */
    struct kl_arena *arena;
    /* Runs exactly once, on the calling loop, and never inside kl_persister_submit. */
    void (*done)(struct kl_persister_call *call);
    /* How long to keep retrying; 0 means 30 seconds. The call then fails with
     * COORDINATOR_NOT_AVAILABLE, and may or may not have taken effect. */
    int64_t timeout_ms;

    /* The remaining fields are private to the persister. */
    struct kl_share_coordinator_call local;
    struct kl_persister_loop *per_loop;
    struct kl_list link;
    struct kl_timer retry_timer;
    int64_t deadline_ms;
    int64_t backoff_ms;
};

/* Retains every pointer in host, executors and coordinator. Threads: any. */
struct kl_persister *kl_persister_new(const struct kl_coordinator_host *host,
                                      struct kl_executors *executors,
                                      struct kl_share_coordinator *coordinator);

/* Threads: the control loop. */
void kl_persister_start(struct kl_persister *persister);

/* Fails pending and later calls with COORDINATOR_NOT_AVAILABLE. Their done functions may run after
 * this has returned, but before the loops are freed.
 * Threads: any thread other than a loop or a worker, while the loops are still running. */
void kl_persister_stop(struct kl_persister *persister);

/* Threads: any, once the loops have been freed. */
void kl_persister_free(struct kl_persister *persister);

/* Starts the call. Retains call, and the group id and batches that it points to, until call->done
 * runs. A retry can reorder calls, so wait for one call before starting another that depends on
 * it. Writes need not wait for each other, because merging their batches gives the same result in
 * any order. The persister has no limit of its own, so callers bound their pending calls. */
void kl_persister_submit(struct kl_persister *persister, struct kl_persister_call *call);

/* Makes a call for each of the requests, a limited number at a time, and gives each its outcome.
 * The calls share one timeout. Batches and messages are allocated in children of
 * arena. on_done runs once, on the calling loop and after this call has returned. Retains
 * requests until then. */
void kl_persister_submit_all(struct kl_persister *persister, struct kl_share_requests requests,
                             int64_t timeout_ms, struct kl_arena *arena, void (*on_done)(void *arg),
                             void *arg);

/* Takes the Initialize requests that have reset a group's offsets, and stores each partition's
 * current leader epoch with its new start offset. A request for which that fails gets the error.
 * arena and on_done are as in kl_persister_submit_all. */
void kl_persister_store_reset_epochs(struct kl_persister *persister,
                                     struct kl_share_requests resets, struct kl_arena *arena,
                                     void (*on_done)(void *arg), void *arg);

/* Finds the high watermark of each request's partition, from which its lag is computed, by asking
 * the partition's leader. Sets end_offsets[i] for requests.items[i]. It may be -1 if the request
 * has an error or no start offset, or if the leader does not answer. arena and on_done are as in
 * kl_persister_submit_all. */
void kl_persister_find_end_offsets(struct kl_persister *persister,
                                   struct kl_share_requests requests, int64_t *end_offsets,
                                   struct kl_arena *arena, void (*on_done)(void *arg), void *arg);
