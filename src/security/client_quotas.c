/* Finds the quota that applies to a client, and keeps a token bucket for each quota entity. */
#include "klamm/security/client_quotas.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "klamm/base/list.h"
#include "klamm/base/loop.h"
#include "klamm/base/map.h"
#include "klamm/config/config.h"
#include "klamm/metadata/image.h"

#define STRIPE_COUNT 64
#define NS_PER_MS 1e6

/* While a bucket is at least half full, a loop puts off charging it for up to this long, and up to
 * this part of its capacity. All loops together then hold back at most an eighth of the capacity,
 * so the client cannot be over its quota. */
#define MAX_DEFERRAL_MS 100
#define DEFERRALS_PER_BURST (8 * KL_MAX_LOOPS)
#define DEFERRALS_PER_LOOP 64

static const struct {
    const char *key;
    double per_ms; /* The tokens that a quota value of 1 adds per millisecond. */
} kinds[KL_QUOTA_KIND_COUNT] = {
    [KL_QUOTA_PRODUCED_BYTES] = { "producer_byte_rate", 1e-3 },
    [KL_QUOTA_FETCHED_BYTES] = { "consumer_byte_rate", 1e-3 },
    [KL_QUOTA_BUSY_NS] = { "request_percentage", NS_PER_MS / 100 },
    [KL_QUOTA_CHANGED_PARTITIONS] = { "controller_mutation_rate", 1e-3 },
};

/* Names are stored as keyed hashes, so that a client cannot make a bucket larger by choosing a long
 * name. */
struct bucket_key {
    uint64_t kind;
    uint64_t user;      /* Zero if the quota entity has no user part. */
    uint64_t client_id; /* Zero if the quota entity has no client-id part. */
};

struct bucket {
    struct bucket_key key;
    double tokens;
    int64_t updated_at_ms;
    int64_t full_at_ms;
    struct kl_list link;
};

struct limit {
    struct bucket_key key;
    double per_ms;
};

/* What one loop has not charged to a bucket yet. */
struct deferral {
    struct limit limit;
    int64_t amount;
    double tokens; /* The bucket's balance after the loop's last charge. */
    int64_t until_ms;
    uint64_t low_charges; /* The stripe's, before that charge. */
};

struct stripe {
    /* Counts the charges that left a bucket under half full. Each ends the stripe's deferrals. */
    alignas(KL_CACHE_LINE_BYTES) _Atomic uint64_t low_charges;
    alignas(KL_CACHE_LINE_BYTES) pthread_mutex_t mutex;
    struct kl_map buckets;
    struct kl_list lru; /* Least recently used first. */
};

struct kl_client_quotas {
    double window_ms[KL_QUOTA_KIND_COUNT];
    double burst_ms[KL_QUOTA_KIND_COUNT];
    struct deferral *deferrals[KL_MAX_LOOPS]; /* Each loop allocates and uses its own. */
    struct stripe stripes[STRIPE_COUNT];
};

const char *kl_quota_kind_key(enum kl_quota_kind kind)
{
    return kinds[kind].key;
}

struct kl_client_quotas *kl_client_quotas_new(const struct kl_config *config)
{
    struct kl_client_quotas *quotas = kl_calloc_cache_lines(sizeof(*quotas));
    for (enum kl_quota_kind kind = 0; kind < KL_QUOTA_KIND_COUNT; kind++) {
        /* Kafka averages rates over one window fewer than the configured number, except for
         * controller_mutation_rate. */
        int32_t seconds = kl_config_int(config, KL_SET_QUOTA_WINDOW_SIZE_SECONDS);
        int32_t windows = kl_config_int(config, KL_SET_QUOTA_WINDOW_NUM) - 1;
        if (kind == KL_QUOTA_CHANGED_PARTITIONS) {
            seconds = kl_config_int(config, KL_SET_CONTROLLER_QUOTA_WINDOW_SIZE_SECONDS);
            windows = kl_config_int(config, KL_SET_CONTROLLER_QUOTA_WINDOW_NUM);
        }
        quotas->window_ms[kind] = 1000.0 * seconds;
        quotas->burst_ms[kind] = quotas->window_ms[kind] * KL_MAX(windows, 1);
    }
    for (size_t i = 0; i < STRIPE_COUNT; i++) {
        pthread_mutex_init(&quotas->stripes[i].mutex, NULL);
        kl_list_init(&quotas->stripes[i].lru);
    }
    return quotas;
}

void kl_client_quotas_free(struct kl_client_quotas *quotas)
{
    if (!quotas) {
        return;
    }
    for (struct stripe *stripe = quotas->stripes; stripe < quotas->stripes + STRIPE_COUNT;
         stripe++) {
        KL_LIST_EACH(link, &stripe->lru) {
            free(KL_CONTAINER_OF(link, struct bucket, link));
        }
        kl_map_fini(&stripe->buckets);
        pthread_mutex_destroy(&stripe->mutex);
    }
    for (size_t i = 0; i < KL_MAX_LOOPS; i++) {
        free(quotas->deferrals[i]);
    }
    free(quotas);
}

/* How a quota entity matches the client's user or client id, most specific first. */
enum match_kind {
    BY_NAME,
    BY_DEFAULT,
    NOT_AT_ALL
};

static void set_entity_part(struct kl_quota_entity *entity, enum kl_quota_dimension dimension,
                            enum match_kind match_kind, struct kl_str name)
{
    entity->parts[dimension].present = match_kind != NOT_AT_ALL;
    entity->parts[dimension].name = match_kind == BY_NAME ? name : KL_STR_NULL;
}

static uint64_t hash_of(enum match_kind match_kind, struct kl_str name)
{
    return match_kind == NOT_AT_ALL ? 0 : kl_hash(kl_str_bytes(name));
}

static bool find_limit(const struct kl_quota_client *client, enum kl_quota_kind kind,
                       struct limit *limit)
{
    const struct kl_str key = kl_str_from(kinds[kind].key);
    struct kl_quota_entity entity = { 0 };
    for (enum match_kind user = BY_NAME; user <= NOT_AT_ALL; user++) {
        for (enum match_kind id = BY_NAME; id <= NOT_AT_ALL; id++) {
            set_entity_part(&entity, KL_QUOTA_USER, user, client->user);
            set_entity_part(&entity, KL_QUOTA_CLIENT_ID, id, client->client_id);
            double value;
            if (kl_quota_image_get(kl_image_quota(client->image, &entity), key, &value)) {
                limit->key = (struct bucket_key){ kind, hash_of(user, client->user),
                                                  hash_of(id, client->client_id) };
                /* Clamp the quota so that the arithmetic stays finite. */
                limit->per_ms = KL_MAX(KL_MIN(value, 1e19), 1e-9) * kinds[kind].per_ms;
                return true;
            }
        }
    }
    return false;
}

static int64_t clamp(double value, int64_t max)
{
    if (value >= (double)max) {
        return max;
    }
    return value > 0 ? (int64_t)value : 0;
}

/* Evicts least recently used buckets while the stripe is at its limit, and while the oldest bucket
 * has refilled completely. Evicting a full bucket loses nothing, because a new bucket starts
 * full. */
static void evict_buckets(struct stripe *stripe, int64_t now_ms)
{
    KL_LIST_EACH(link, &stripe->lru) {
        struct bucket *oldest = KL_CONTAINER_OF(link, struct bucket, link);
        if (oldest->full_at_ms > now_ms &&
            stripe->buckets.count < KL_MAX_QUOTA_BUCKETS / STRIPE_COUNT) {
            return;
        }
        kl_map_remove(&stripe->buckets, KL_BYTES_OF(oldest->key));
        kl_list_remove(link);
        free(oldest);
    }
}

static struct stripe *stripe_of(struct kl_client_quotas *quotas, struct bucket_key key)
{
    return &quotas->stripes[(key.user + 3 * key.client_id) % STRIPE_COUNT];
}

static double burst_of(const struct kl_client_quotas *quotas, const struct limit *limit)
{
    return limit->per_ms * quotas->burst_ms[limit->key.kind];
}

/* Refills the bucket and subtracts amount. Returns the balance, which may be negative. */
static double consume_tokens(struct kl_client_quotas *quotas, const struct limit *limit,
                             int64_t now_ms, int64_t amount)
{
    const struct bucket_key key = limit->key;
    const double burst = burst_of(quotas, limit);
    struct stripe *stripe = stripe_of(quotas, key);

    pthread_mutex_lock(&stripe->mutex);
    struct bucket *bucket = kl_map_get(&stripe->buckets, KL_BYTES_OF(key));
    if (!bucket) {
        evict_buckets(stripe, now_ms);
        bucket = KL_NEW(struct bucket);
        *bucket = (struct bucket){ .key = key, .tokens = burst, .updated_at_ms = now_ms };
        kl_list_init(&bucket->link);
        kl_map_put(&stripe->buckets, KL_BYTES_OF(bucket->key), bucket);
    }
    /* Each event loop caches its own time, so now_ms may be earlier than the last update. */
    now_ms = KL_MAX(now_ms, bucket->updated_at_ms);
    const double refilled =
        bucket->tokens + limit->per_ms * (double)(now_ms - bucket->updated_at_ms);
    double tokens = KL_MIN(refilled, burst) - (double)amount;
    if (key.kind == KL_QUOTA_BUSY_NS) {
        /* As in Kafka, request-time throttling is capped at one window, so that a pause in the
         * broker itself does not throttle a client for long. */
        tokens = KL_MAX(tokens, -limit->per_ms * quotas->window_ms[key.kind]);
    }
    if (tokens < burst / 2) {
        stripe->low_charges++;
    }
    bucket->tokens = tokens;
    bucket->updated_at_ms = now_ms;
    bucket->full_at_ms = now_ms + 1 + clamp((burst - tokens) / limit->per_ms, INT32_MAX);
    kl_list_remove(&bucket->link);
    kl_list_push_back(&stripe->lru, &bucket->link);
    pthread_mutex_unlock(&stripe->mutex);
    return tokens;
}

static struct deferral *deferral_of(struct kl_client_quotas *quotas, const struct kl_loop *loop,
                                    struct bucket_key key)
{
    struct deferral **deferrals = &quotas->deferrals[kl_loop_index(loop)];
    if (!*deferrals) {
        *deferrals = kl_calloc_cache_lines(DEFERRALS_PER_LOOP * sizeof(**deferrals));
    }
    return &(*deferrals)[(key.user + 3 * key.client_id + key.kind) % DEFERRALS_PER_LOOP];
}

/* Like consume_tokens, but a loop collects the small charges of a client that is far from its
 * quota. Otherwise one user with many connections would have every loop take one mutex for each
 * request. */
static double consume_or_defer(struct kl_client_quotas *quotas, const struct limit *limit,
                               int64_t now_ms, int64_t amount)
{
    const struct kl_loop *loop = kl_loop_current();
    struct deferral *deferral = loop ? deferral_of(quotas, loop, limit->key) : NULL;
    const bool is_own =
        deferral && memcmp(&deferral->limit.key, &limit->key, sizeof(limit->key)) == 0;
    if (!deferral || (!is_own && now_ms < deferral->until_ms)) {
        return consume_tokens(quotas, limit, now_ms, amount);
    }
    const uint64_t low_charges = stripe_of(quotas, limit->key)->low_charges;
    if (is_own) {
        amount += deferral->amount;
        if (now_ms < deferral->until_ms && low_charges == deferral->low_charges &&
            limit->per_ms == deferral->limit.per_ms &&
            (double)amount < burst_of(quotas, limit) / DEFERRALS_PER_BURST) {
            deferral->amount = amount;
            return deferral->tokens - (double)amount;
        }
    } else if (deferral->amount > 0) {
        consume_tokens(quotas, &deferral->limit, now_ms, deferral->amount);
    }
    *deferral = (struct deferral){ .limit = *limit,
                                   .tokens = consume_tokens(quotas, limit, now_ms, amount),
                                   .until_ms = now_ms + MAX_DEFERRAL_MS,
                                   .low_charges = low_charges };
    return deferral->tokens;
}

int32_t kl_client_quotas_charge(struct kl_client_quotas *quotas,
                                const struct kl_quota_client *client, enum kl_quota_kind kind,
                                int64_t amount)
{
    struct limit limit;
    if (!find_limit(client, kind, &limit)) {
        return 0;
    }
    const double debt = -consume_or_defer(quotas, &limit, client->now_ms, amount);
    return (int32_t)clamp(debt / limit.per_ms + 0.5, INT32_MAX);
}

int64_t kl_client_quotas_allowance(struct kl_client_quotas *quotas,
                                   const struct kl_quota_client *client, enum kl_quota_kind kind)
{
    struct limit limit;
    if (!find_limit(client, kind, &limit)) {
        return INT64_MAX;
    }
    const double tokens = consume_or_defer(quotas, &limit, client->now_ms, 0);
    return clamp(tokens + limit.per_ms * quotas->window_ms[kind], INT64_MAX);
}
