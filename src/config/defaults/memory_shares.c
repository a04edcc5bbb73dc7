/* The table of the limits that share a node's memory, and their division of it. */
#include "defaults/memory_shares.h"

#include "klamm/base/assert.h"
#include "klamm/base/macros.h"

/* For the memory that no setting limits: threads, connections, decompression, scrapes, and what the
 * allocator cannot reuse. */
#define RESERVED_BYTES ((int64_t)(64 * KL_MIB))

/* The limits must fit in any memory of at least this size. */
#define SMALLEST_MEMORY_BYTES 256000000

/* The limits shrink together in steps of one part in this many. */
#define SCALE_STEPS 256

struct share {
    enum kl_setting id;
    int64_t divisor;     /* If there is room, the limit is the memory divided by this. */
    int64_t least;       /* The limit is never lower than this. */
    int64_t most;        /* If not zero, the limit is never higher than this. */
    int64_t unit_bytes;  /* The most memory that one unit of the limit takes. */
    bool is_fixed;       /* The limit does not shrink to make room for the others. */
    bool is_for_tiering; /* Without an object store, the limit takes no memory. */
};

/* Add a row for each new kind of state that clients can create, and list it in
 * docs/reference/limits.md. The setting's own row then needs no default. */
static const struct share shares[] = {
    /* One request may exceed the budget. Clients are configured to fit this limit, so it does not
     * shrink. 32 MiB holds any message between voters except a snapshot. */
    { KL_SET_SOCKET_REQUEST_MAX_BYTES, .divisor = 8, .least = 32 * KL_MIB, .most = 100 * KL_MIB,
      .unit_bytes = 1, .is_fixed = true },
    /* Connections are closed when three times the budget is in use. */
    { KL_SET_QUEUED_MAX_REQUEST_BYTES, .divisor = 8, .least = 16 * KL_MIB, .most = 512 * KL_MIB,
      .unit_bytes = 3 },
    /* A partition takes 3.4 KB, and 8 KB as the only one of a topic with the longest name. */
    { KL_SET_KLAMM_MAX_PARTITIONS, .divisor = 16 * KL_KIB, .least = 7000, .unit_bytes = 8000 },
    /* The controller and the broker each have an image, and a snapshot is a third copy. */
    { KL_SET_KLAMM_MAX_METADATA_BYTES, .divisor = 64, .unit_bytes = 3 },
    /* Likewise, and the controller also indexes the tokens by HMAC. */
    { KL_SET_TOKEN_MAX_MEMORY_BYTES, .divisor = 512, .most = 16 * KL_MIB, .unit_bytes = 4 },
    { KL_SET_KLAMM_GROUP_MAX_MEMORY_BYTES, .divisor = 8, .unit_bytes = 1 },
    { KL_SET_TRANSACTION_MAX_MEMORY_BYTES, .divisor = 16, .unit_bytes = 1 },
    { KL_SET_SHARE_STATE_MAX_MEMORY_BYTES, .divisor = 16, .unit_bytes = 1 },
    { KL_SET_SHARE_LEADER_MAX_MEMORY_BYTES, .divisor = 32, .unit_bytes = 1 },
    /* A scrape makes two more copies. */
    { KL_SET_TELEMETRY_MAX_MEMORY_BYTES, .divisor = 256, .most = 32 * KL_MIB, .unit_bytes = 3 },
    { KL_SET_KLAMM_MAX_PRODUCER_STATES, .divisor = 4 * KL_KIB, .unit_bytes = 160 },
    { KL_SET_KLAMM_FETCH_SESSION_CACHE_BYTES, .divisor = 16, .most = 128 * KL_MIB,
      .unit_bytes = 1 },
    { KL_SET_KLAMM_TIERED_FETCH_MAX_MEMORY_BYTES, .divisor = 32, .most = 256 * KL_MIB,
      .unit_bytes = 1, .is_for_tiering = true },
    { KL_SET_RSM_CHUNK_CACHE_SIZE, .divisor = 16, .most = 256 * KL_MIB, .unit_bytes = 1,
      .is_for_tiering = true },
    { KL_SET_RSM_INDEX_CACHE_SIZE, .divisor = 64, .most = 64 * KL_MIB, .unit_bytes = 1,
      .is_for_tiering = true },
    { KL_SET_LOG_CLEANER_DEDUPE_BUFFER_SIZE, .divisor = 16, .most = 128 * KL_MIB, .unit_bytes = 1 },
};

static int64_t limit_of(const struct share *share, int64_t memory_bytes, int64_t scale)
{
    const int64_t scaled_bytes =
        share->is_fixed ? memory_bytes : memory_bytes / SCALE_STEPS * scale;
    const int64_t limit = KL_MAX(scaled_bytes / share->divisor, share->least);
    return share->most > 0 ? KL_MIN(limit, share->most) : limit;
}

static int64_t total_bytes(int64_t memory_bytes, bool has_object_store, int64_t scale)
{
    int64_t total = RESERVED_BYTES;
    for (size_t i = 0; i < KL_COUNT_OF(shares); i++) {
        if (has_object_store || !shares[i].is_for_tiering) {
            total += limit_of(&shares[i], memory_bytes, scale) * shares[i].unit_bytes;
        }
    }
    return total;
}

void kl_memory_divide(int64_t memory_bytes, bool has_object_store,
                      void (*on_limit)(void *arg, enum kl_setting id, int64_t limit), void *arg)
{
    /* With much less than 256 MB, the reserve and the least values alone do not fit. The other
     * limits then stop at a quarter, since shrinking them further would leave the node unusable. */
    int64_t scale = SCALE_STEPS;
    while (scale > SCALE_STEPS / 4 &&
           total_bytes(memory_bytes, has_object_store, scale) > memory_bytes) {
        scale--;
    }
    KL_ASSERT(memory_bytes < SMALLEST_MEMORY_BYTES ||
              total_bytes(memory_bytes, has_object_store, scale) <= memory_bytes);
    for (size_t i = 0; i < KL_COUNT_OF(shares); i++) {
        on_limit(arg, shares[i].id, limit_of(&shares[i], memory_bytes, scale));
    }
}
