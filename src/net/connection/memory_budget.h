/* The memory budget (queued.max.request.bytes) limits what a server's connections hold for
 * requests and unsent replies.
 *
 * Charging never fails. Instead, a connection calls kl_budget_request before it reads more of a
 * large frame, and waits while usage is at or above its tier's threshold. Partly read frames
 * could fill the budget and deadlock, so one frame at a time is exempt and may finish
 * regardless. Its size is counted separately. When that frame is freed, the exemption passes to
 * a waiting inter-broker connection, or else to the longest waiter.
 *
 * Every charge also goes to the account of the client's address. While one address holds nearly all
 * that is in use, only its own connections wait.
 *
 * Nearly every request is charged, so usage is kept in batched counters, and the thresholds are
 * compared with their estimates.
 *
 * Threads: any. The mutex is taken only when memory is short. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "klamm/base/address.h"
#include "klamm/base/batched_counters.h"
#include "klamm/base/list.h"
#include "klamm/base/loop.h"

/* Each tier has a lower threshold than the tier before it, so it cannot starve that tier. */
enum kl_budget_tier {
    KL_BUDGET_INTER_BROKER, /* Waits at 150% of the limit. */
    KL_BUDGET_ORDINARY,     /* Waits at the limit. */
    KL_BUDGET_HUGE,         /* For very large frames; waits at 50% of the limit. */
    KL_BUDGET_TIER_COUNT,
};

struct kl_budget_account {
    struct kl_budget *budget;
    size_t counter; /* Its index in budget->used_bytes. */
};

struct kl_budget {
    size_t limit_bytes;
    struct kl_batched_counters *used_bytes; /* One for each account, and one for their total. */
    atomic_size_t exempt_bytes;
    atomic_size_t wake_below; /* The highest threshold of any waiter; zero if there is none. */
    struct kl_budget_account accounts[KL_IP_BUCKETS];
    struct kl_budget_account shared; /* For buffers that hold the requests of several clients. */

    pthread_mutex_t mutex;
    struct kl_list waiters[KL_BUDGET_TIER_COUNT];
    uint64_t next_sequence;
    bool is_exemption_taken;
};

struct kl_budget_waiter {
    struct kl_loop *loop;
    struct kl_task task; /* Posted to loop when the wait ends. */
    bool got_exemption;  /* The task must take or release the exemption. */
    uint64_t sequence;
    struct kl_list link;
};

enum kl_budget_result {
    KL_BUDGET_AVAILABLE,
    KL_BUDGET_EXEMPT, /* The caller now holds the exemption. */
    KL_BUDGET_WAIT,   /* The waiter is queued. */
};

void kl_budget_init(struct kl_budget *budget, size_t limit_bytes);
void kl_budget_fini(struct kl_budget *budget);

void kl_budget_charge(struct kl_budget_account *account, size_t size);
void kl_budget_refund(struct kl_budget_account *account, size_t size);

/* The exact usage, with the exempt frame. It is costlier than the checks below. */
size_t kl_budget_used_bytes(const struct kl_budget *budget);

/* Whether usage has reached half of the limit (the threshold of KL_BUDGET_HUGE), or the whole
 * limit. */
bool kl_budget_is_half_used(const struct kl_budget *budget);
bool kl_budget_is_exhausted(const struct kl_budget *budget);

/* Whether usage, apart from own_bytes, has reached twice the limit. Reading large frames alone
 * never gets that far. */
bool kl_budget_others_reach_twice_limit(const struct kl_budget *budget, size_t own_bytes);

/* Whether three times the limit is in use. */
bool kl_budget_reaches_three_times_limit(const struct kl_budget *budget);

bool kl_budget_has_waiters(const struct kl_budget *budget);

enum kl_budget_result kl_budget_request(struct kl_budget_account *account,
                                        struct kl_budget_waiter *waiter, enum kl_budget_tier tier);

/* Removes a waiter from its queue. Returns false if it was already woken; its task will then
 * still run. */
bool kl_budget_cancel(struct kl_budget *budget, struct kl_budget_waiter *waiter);

/* Records the current size of the exempt frame. Only the holder of the exemption calls it. */
void kl_budget_set_exempt_size(struct kl_budget *budget, size_t size);
void kl_budget_release_exemption(struct kl_budget *budget);
