/* The memory that a server's connections hold for requests and for unsent replies.
 *
 * Charging never fails. Instead, a connection asks before it reads more of a large frame, and
 * waits while its tier has no room. Half-read frames alone could fill the budget for ever, so one
 * frame at a time holds a pass to finish regardless. That frame is counted apart, where it takes
 * nobody's room. The pass goes to a peer or else to the longest waiter, and returns when the
 * frame's memory does.
 *
 * Threads: any. Only a budget that is short takes a lock. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "klamm/base/list.h"
#include "klamm/base/loop.h"

/* Each tier stops at a lower level than the one before, so it cannot shut that one out. */
enum kl_budget_tier {
    KL_BUDGET_INTER_BROKER, /* At one and a half times the limit. */
    KL_BUDGET_ORDINARY,     /* At the limit. */
    KL_BUDGET_HUGE,         /* At half of it. */
    KL_BUDGET_TIER_COUNT,
};

struct kl_budget {
    size_t limit_bytes;
    atomic_size_t used_bytes;
    atomic_size_t exempt_bytes;
    atomic_size_t wake_below; /* The highest level that anyone waits for; zero if nobody does. */

    pthread_mutex_t mutex;
    struct kl_list waiters[KL_BUDGET_TIER_COUNT];
    uint64_t next_sequence;
    bool is_exemption_taken;
};

struct kl_budget_waiter {
    struct kl_loop *loop;
    struct kl_task task; /* Posted to loop when the wait ends. */
    bool got_exemption;  /* Set for the task, which takes the pass over. */
    uint64_t sequence;
    struct kl_list link;
};

enum kl_budget_result {
    KL_BUDGET_AVAILABLE,
    KL_BUDGET_EXEMPT, /* The caller now holds the pass. */
    KL_BUDGET_WAIT,   /* The waiter is queued. */
};

void kl_budget_init(struct kl_budget *budget, size_t limit_bytes);
void kl_budget_fini(struct kl_budget *budget);

void kl_budget_charge(struct kl_budget *budget, size_t size);
void kl_budget_refund(struct kl_budget *budget, size_t size);

/* Tight is when the lowest tier has no room; spent is at the limit. */
bool kl_budget_is_half_used(const struct kl_budget *budget);
bool kl_budget_is_exhausted(const struct kl_budget *budget);

/* Whether others hold twice the limit, which reading frames alone never comes to. */
bool kl_budget_others_use_double(const struct kl_budget *budget, size_t own_bytes);

/* Whether three times the limit is in use. */
bool kl_budget_is_triple_used(const struct kl_budget *budget);

bool kl_budget_has_waiters(const struct kl_budget *budget);

enum kl_budget_result kl_budget_request(struct kl_budget *budget, struct kl_budget_waiter *waiter,
                                        enum kl_budget_tier tier);

/* Takes a queued waiter back. False if it is too late, and its task will still run. */
bool kl_budget_cancel(struct kl_budget *budget, struct kl_budget_waiter *waiter);

/* For the holder of the pass: how much its frame takes now. */
void kl_budget_set_exempt_size(struct kl_budget *budget, size_t size);
void kl_budget_release_exemption(struct kl_budget *budget);
