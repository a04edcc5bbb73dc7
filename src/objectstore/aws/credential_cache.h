/* Keeps the current AWS credentials, and refreshes them on a worker before they expire.
 * Threads: the loop's own, except for new and free. */
#pragma once

#include "aws/credentials.h"
#include "klamm/base/loop.h"

struct kl_credential_cache;

/* Retains options. on_refreshed runs on loop after each attempt to find credentials. */
struct kl_credential_cache *kl_credential_cache_new(const struct kl_aws_options *options,
                                                    struct kl_loop *loop,
                                                    void (*on_refreshed)(void *arg), void *arg);

/* Waits for a refresh that is under way. The loop must still be running, and nothing may call
 * kl_credential_cache_get any more. Threads: not a loop. */
void kl_credential_cache_free(struct kl_credential_cache *cache);

/* Gives credentials that are valid until the loop's next task. KL_AGAIN means that the caller must
 * wait for on_refreshed. Any other failure is that of a refresh within the last second. */
KL_MUST_USE enum kl_status kl_credential_cache_get(struct kl_credential_cache *cache,
                                                   const struct kl_aws_credentials **credentials,
                                                   struct kl_error *error);

/* Reports that the store refused the credentials, so that they are looked up again soon. */
void kl_credential_cache_on_refused(struct kl_credential_cache *cache);
