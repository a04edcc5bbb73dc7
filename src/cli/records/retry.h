/* Tracks a series of failures: when to try again, and when to give up.
 * Threads: the main thread. */
#pragma once

#include "command.h"

/* A zeroed struct means that the last attempt succeeded. */
struct kl_retry {
    int64_t not_before_ms;
    int64_t backoff_ms;
    int64_t first_failure_ms;
    /* The failures have lasted for KL_RETRY_TIMEOUTS times --timeout, which is long enough for a
     * broker to be fenced and its partitions to get new leaders. */
    bool is_exhausted;
    char cause[256]; /* Of the last failure. */
};

#define KL_RETRY_TIMEOUTS 4

void kl_retry_fail(struct kl_retry *retry, const struct kl_cli *cli, const char *cause);
void kl_retry_succeed(struct kl_retry *retry);
bool kl_retry_is_due(const struct kl_retry *retry);

/* Tells the user that the failures go on, and starts a new series. For a command that never gives
 * up. */
void kl_retry_warn(struct kl_retry *retry, const char *what);
