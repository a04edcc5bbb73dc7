/* The memory that a server's connections hold for requests and for unsent replies.
 *
 * Charging never fails. Instead, a connection asks before it reads more of a large frame, and
 * waits while the budget is spent. Half-read frames alone could fill the budget for ever, so one
 * frame at a time holds a pass to finish regardless. The pass goes to the longest waiter, and
 * returns when that frame's memory does.
 *
 * Threads: any. Only a spent budget takes a lock. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "klamm/base/list.h"
#include "klamm/base/loop.h"

struct kl_budget {
    size_t limit_bytes;
    atomic_size_t used_bytes;
    atomic_bool has_waiters;

    pthread_mutex_t mutex;
    struct kl_list waiters;
    bool is_pass_out;
};

struct kl_budget_waiter {
    struct kl_loop *loop;
    struct kl_task task; /* Posted to loop when the wait ends. */
    bool got_pass;       /* Set for the task, which takes the pass over. */
    struct kl_list link;
};

enum kl_budget_answer {
    KL_BUDGET_ROOM,
    KL_BUDGET_PASS, /* The caller now holds the pass. */
    KL_BUDGET_WAIT, /* The waiter is queued. */
};

void kl_budget_init(struct kl_budget *budget, size_t limit_bytes);
void kl_budget_fini(struct kl_budget *budget);

void kl_budget_charge(struct kl_budget *budget, size_t size);
void kl_budget_refund(struct kl_budget *budget, size_t size);
bool kl_budget_is_spent(const struct kl_budget *budget);

/* has_reserve, which is for peers, allows half as much again. */
enum kl_budget_answer kl_budget_ask(struct kl_budget *budget, struct kl_budget_waiter *waiter,
                                    bool has_reserve);

/* Takes a queued waiter back. False if it is too late, and its task will still run. */
bool kl_budget_cancel(struct kl_budget *budget, struct kl_budget_waiter *waiter);

void kl_budget_return_pass(struct kl_budget *budget);
