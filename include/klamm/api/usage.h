/* Counts the requests, bytes and throttle time of each user, client id and address, for /metrics
 * and `klamm top`. Its memory is bounded: it keeps the busiest, and forgets the others.
 * Threads: any. */
#pragma once

struct kl_usage;

struct kl_usage *kl_usage_new(void);

/* Every connection must have closed. Does nothing for NULL. */
void kl_usage_free(struct kl_usage *usage);
