/* Remembers which limits have recently refused or delayed which clients, for the status page. The
 * table has a fixed size, and each limit keeps only its latest clients, so a flood against one
 * limit cannot hide another.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"

/* A refusal is forgotten this long after it last happened. */
#define KL_REFUSAL_LIFETIME_MS 20000

/* Only limit is required. Long text is truncated. */
struct kl_refusal {
    const char *limit; /* The name of the setting or the quota. */
    const char *listener;
    struct kl_str address;
    struct kl_str client_id;
    bool is_delay; /* The client was made to wait, and not turned away. */
};

/* Takes a lock that all threads share. */
void kl_refusal_note(const struct kl_refusal *refusal);

/* Calls visit, with that lock held, for each recent refusal. count is how often it has happened
 * since it was last forgotten, and age_ms the time since the last. */
void kl_refusals_visit(void (*visit)(void *arg, const struct kl_refusal *refusal, int64_t count,
                                     int64_t age_ms),
                       void *arg);
