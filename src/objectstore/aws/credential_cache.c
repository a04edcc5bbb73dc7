/* Decides when AWS credentials are looked up again. That happens only on demand, and requests go on
 * with the old credentials meanwhile, unless those have expired. */
#include "aws/credential_cache.h"

#include "klamm/base/clock.h"
#include "klamm/base/executor.h"
#include "klamm/base/logging.h"

/* EC2 offers new credentials at least this long before the old ones expire. */
#define REFRESH_AHEAD_MS (5 * 60 * 1000)
/* Credentials that do not expire may come from a file that is rewritten. */
#define REREAD_INTERVAL_MS 10000
#define MIN_INTERVAL_MS 1000

struct lookup {
    struct kl_arena arena;
    struct kl_aws_credentials credentials;
    enum kl_status status;
    struct kl_error error;
};

struct kl_credential_cache {
    const struct kl_aws_options *options;
    struct kl_loop *loop;
    struct kl_executor *executor;
    void (*on_refreshed)(void *arg);
    void *arg;

    struct kl_job job;
    bool is_refreshing;
    struct lookup latest; /* The worker owns it while is_refreshing. */

    struct lookup current; /* The last one that succeeded. */
    int64_t refreshed_ms;
    int64_t refresh_at_ms;
    int64_t usable_until_ms;
};

static void look_up(struct kl_job *job)
{
    struct kl_credential_cache *cache = KL_CONTAINER_OF(job, struct kl_credential_cache, job);
    struct lookup *latest = &cache->latest;
    latest->status = kl_aws_credentials_find(cache->options, &latest->arena, &latest->credentials,
                                             &latest->error);
}

static void on_looked_up(struct kl_job *job)
{
    struct kl_credential_cache *cache = KL_CONTAINER_OF(job, struct kl_credential_cache, job);
    const int64_t now_ms = kl_loop_now_ms(cache->loop);
    cache->is_refreshing = false;
    cache->refreshed_ms = now_ms;
    cache->refresh_at_ms = now_ms + MIN_INTERVAL_MS;
    if (cache->latest.status != KL_OK) {
        if (now_ms < cache->usable_until_ms) {
            KL_LOG_LIMITED(STORAGE, WARN, "cannot refresh the object store's credentials: %s",
                           cache->latest.error.message);
        }
        kl_arena_fini(&cache->latest.arena);
        cache->on_refreshed(cache->arg);
        return;
    }
    kl_arena_fini(&cache->current.arena);
    cache->current = cache->latest;
    cache->latest = (struct lookup){ 0 };
    const int64_t expires_ms = cache->current.credentials.expires_ms;
    if (expires_ms == 0) {
        cache->usable_until_ms = INT64_MAX;
        cache->refresh_at_ms = now_ms + REREAD_INTERVAL_MS;
    } else {
        /* Credentials that seem to have expired already are tried anyway, so that the store can
         * say whether this machine's clock is wrong. */
        const int64_t life_ms = KL_MAX(expires_ms - kl_wall_ms(), 2 * MIN_INTERVAL_MS);
        cache->usable_until_ms = now_ms + life_ms;
        cache->refresh_at_ms = cache->usable_until_ms - KL_MIN(life_ms / 2, REFRESH_AHEAD_MS);
    }
    cache->on_refreshed(cache->arg);
}

struct kl_credential_cache *kl_credential_cache_new(const struct kl_aws_options *options,
                                                    struct kl_loop *loop,
                                                    void (*on_refreshed)(void *arg), void *arg)
{
    struct kl_credential_cache *cache = KL_NEW(struct kl_credential_cache);
    *cache = (struct kl_credential_cache){
        .options = options,
        .loop = loop,
        .executor = kl_executor_new("store-login", 1),
        .on_refreshed = on_refreshed,
        .arg = arg,
        .job = { .work = look_up, .done = on_looked_up },
    };
    return cache;
}

static void free_on_loop(void *arg)
{
    struct kl_credential_cache *cache = arg;
    kl_arena_fini(&cache->current.arena);
    free(cache);
}

void kl_credential_cache_free(struct kl_credential_cache *cache)
{
    kl_executor_free(cache->executor);
    /* The last refresh has posted its completion, which runs before this. */
    kl_loop_call_and_wait(cache->loop, free_on_loop, cache);
}

enum kl_status kl_credential_cache_get(struct kl_credential_cache *cache,
                                       const struct kl_aws_credentials **credentials,
                                       struct kl_error *error)
{
    const int64_t now_ms = kl_loop_now_ms(cache->loop);
    if (!cache->is_refreshing && now_ms >= cache->refresh_at_ms) {
        cache->is_refreshing = true;
        kl_executor_submit(cache->executor, &cache->job, cache->loop);
    }
    if (now_ms < cache->usable_until_ms) {
        *credentials = &cache->current.credentials;
        return KL_OK;
    }
    return cache->is_refreshing
               ? KL_AGAIN
               : kl_fail(error, cache->latest.status, "%s", cache->latest.error.message);
}

void kl_credential_cache_on_refused(struct kl_credential_cache *cache)
{
    cache->refresh_at_ms = KL_MIN(cache->refresh_at_ms, cache->refreshed_ms + MIN_INTERVAL_MS);
}
