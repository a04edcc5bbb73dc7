/* Applies exponential back-off to a series of failures, and limits how long it lasts. */
#include "records/retry.h"

#include <stdio.h>

#include "client/admin_client.h"
#include "klamm/base/backoff.h"
#include "klamm/base/clock.h"

#define FIRST_BACKOFF_MS 50
#define MAX_BACKOFF_MS 1000

void kl_retry_fail(struct kl_retry *retry, const struct kl_cli *cli, const char *cause)
{
    const int64_t now_ms = kl_monotonic_ms();
    if (retry->backoff_ms == 0) {
        retry->first_failure_ms = now_ms;
    }
    const int64_t backoff_ms =
        kl_backoff_next_ms(&retry->backoff_ms, FIRST_BACKOFF_MS, MAX_BACKOFF_MS);
    retry->not_before_ms = KL_MAX(retry->not_before_ms, now_ms + backoff_ms);
    retry->is_exhausted = now_ms - retry->first_failure_ms >=
                          KL_RETRY_TIMEOUTS * kl_admin_response_timeout_ms(cli->admin);
    (void)snprintf(retry->cause, sizeof(retry->cause), "%s", cause);
}

void kl_retry_succeed(struct kl_retry *retry)
{
    retry->backoff_ms = 0;
    retry->is_exhausted = false;
}

bool kl_retry_is_due(const struct kl_retry *retry)
{
    return kl_monotonic_ms() >= retry->not_before_ms;
}

void kl_retry_warn(struct kl_retry *retry, const char *what)
{
    kl_cli_warn("still trying to reach %s: %s", what, retry->cause);
    kl_retry_succeed(retry);
}
