/* Implements a transaction shard's state: replaying and writing records, transaction timeouts, and
 * the expiration of transactional ids. */
#include "state/shard_internal.h"

#include "klamm/base/assert.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/image.h"

/* The steps of a map scan that kl_txn_count_some takes, which need well under a millisecond. */
#define COUNT_STEPS 4096

/* How long calls wait for a transaction's markers. It is short because markers take a few
 * milliseconds unless a partition is offline, and a waiting call blocks its connection. */
#define MARKER_WAIT_TIMEOUT_MS 250

#define RETRY_MS 10000

const char *kl_txn_state_name(enum kl_txn_state state)
{
    static const char *const names[KL_TXN_STATE_COUNT] = {
        [KL_TXN_EMPTY] = "Empty",
        [KL_TXN_ONGOING] = "Ongoing",
        [KL_TXN_PREPARE_COMMIT] = "PrepareCommit",
        [KL_TXN_PREPARE_ABORT] = "PrepareAbort",
        [KL_TXN_COMPLETE_COMMIT] = "CompleteCommit",
        [KL_TXN_COMPLETE_ABORT] = "CompleteAbort",
        [KL_TXN_DEAD] = "Dead",
        [KL_TXN_PREPARE_EPOCH_FENCE] = "PrepareEpochFence",
    };
    return names[state];
}

struct kl_txn *kl_txn_find(const struct kl_coordinator_context *context, struct kl_str id)
{
    const struct kl_txn_shard *shard = context->state;
    return kl_map_get(&shard->txns, kl_str_bytes(id));
}

static int64_t id_bytes(const struct kl_txn *txn)
{
    return (int64_t)(sizeof(*txn) + txn->status.id.size);
}

/* Replaces the arena that holds the transaction's partitions, and updates the memory counters.
 * Consumes arena. */
static void replace_arena(struct kl_txn_shard *shard, struct kl_txn *txn, struct kl_arena arena)
{
    const int64_t growth = (int64_t)arena.used_bytes - (int64_t)txn->arena.used_bytes;
    atomic_fetch_add(&shard->host->used_bytes, growth);
    atomic_fetch_add(&shard->host->partition_bytes, growth);
    kl_arena_fini(&txn->arena);
    txn->arena = arena;
}

static void remove_txn(struct kl_txn_shard *shard, struct kl_txn *txn)
{
    for (struct kl_list *link; (link = kl_list_pop_front(&txn->waiting));) {
        free(KL_CONTAINER_OF(link, struct kl_txn_waiter, link));
    }
    kl_map_remove(&shard->txns, kl_str_bytes(txn->status.id));
    kl_coordinator_timer_cancel(shard->timers, &txn->timer);
    replace_arena(shard, txn, (struct kl_arena){ 0 });
    atomic_fetch_sub(&shard->host->used_bytes, id_bytes(txn));
    kl_str_free(txn->status.id);
    free(txn);
}

static void expire(struct kl_coordinator_context *context, const struct kl_txn *txn)
{
    struct kl_buf key = { 0 };
    kl_txn_encode_key(&key, txn->status.id);
    if (!kl_context_write(context, kl_buf_bytes(&key), KL_BYTES_NULL)) {
        KL_LOG_LIMITED(TXN, WARN,
                       "a transactional id is too long for its topic's max.message.bytes");
    }
    kl_buf_fini(&key);
}

static void on_due(struct kl_coordinator_timer *timer, struct kl_coordinator_context *context)
{
    struct kl_txn *txn = KL_CONTAINER_OF(timer, struct kl_txn, timer);
    if (kl_txn_is_prepared(txn)) {
        kl_txn_resume_waiters(context, txn);
        return;
    }
    /* Retry later if the write below fails. A successful write resets or cancels the timer. */
    const struct kl_txn_shard *shard = context->state;
    kl_coordinator_timer_set(shard->timers, timer, context->now_ms + RETRY_MS);
    if (txn->status.state == KL_TXN_ONGOING) {
        KL_LOG_LIMITED(TXN, INFO, "aborting the transaction of %.*s after its timeout of %d ms",
                       KL_STR_ARG(txn->status.id), txn->status.timeout_ms);
        kl_txn_fence(context, txn);
    } else {
        expire(context, txn);
    }
}

static struct kl_txn *new_txn(struct kl_txn_shard *shard, struct kl_str id)
{
    struct kl_txn *txn = KL_NEW(struct kl_txn);
    txn->status.id = kl_str_dup(id);
    txn->last_epoch = -1;
    txn->timer.on_expired = on_due;
    kl_list_init(&txn->waiting);
    kl_map_put(&shard->txns, kl_str_bytes(txn->status.id), txn);
    atomic_fetch_add(&shard->host->used_bytes, id_bytes(txn));
    return txn;
}

static enum kl_status replay(void *state, const struct kl_coordinator_record *record,
                             struct kl_error *error)
{
    struct kl_txn_shard *shard = state;
    struct kl_str id;
    enum kl_status result = kl_txn_decode_key(record->key, &id, error);
    if (result != KL_OK) {
        return result == KL_NOT_FOUND ? KL_OK : result;
    }
    struct kl_txn *txn = kl_map_get(&shard->txns, kl_str_bytes(id));
    if (!record->value.data) {
        if (txn) {
            remove_txn(shard, txn);
        }
        return KL_OK;
    }
    struct kl_arena arena = { 0 };
    struct kl_txn_status status;
    result = kl_txn_decode_value(record->value, &arena, &status, error);
    if (result != KL_OK) {
        return result;
    }
    txn = txn ? txn : new_txn(shard, id);
    status.id = txn->status.id;
    replace_arena(shard, txn, arena);
    txn->status = status;
    return KL_OK;
}

/* Returns how much of allowed_ms remains after since_ms. since_ms may come from another broker's
 * clock, so a time in the future is treated as now. */
static int64_t time_left_ms(const struct kl_coordinator_context *context, int64_t since_ms,
                            int64_t allowed_ms)
{
    const int64_t passed_ms = context->wall_ms - KL_MIN(KL_MAX(since_ms, 0), context->wall_ms);
    return KL_MAX(allowed_ms - passed_ms, 0);
}

/* Sets the transactional id's timer for its current state, and requests markers if the transaction
 * is prepared. */
static void schedule_next_step(struct kl_coordinator_context *context, struct kl_txn *txn)
{
    struct kl_txn_shard *shard = context->state;
    const struct kl_txn_status *status = &txn->status;
    int64_t delay_ms;
    if (kl_txn_is_prepared(txn)) {
        delay_ms = MARKER_WAIT_TIMEOUT_MS;
        shard->host->on_prepared(shard->host, status->id);
    } else if (status->state != KL_TXN_ONGOING) {
        delay_ms =
            time_left_ms(context, status->updated_ms,
                         kl_config_long(context->config, KL_SET_TRANSACTIONAL_ID_EXPIRATION_MS));
    } else if (status->timeout_ms == INT32_MAX) {
        /* Kafka stores this timeout for a two-phase commit transaction (KIP-939), which must never
         * time out. */
        delay_ms = INT64_MAX;
    } else {
        delay_ms = time_left_ms(context, status->started_ms, status->timeout_ms);
    }
    kl_coordinator_timer_set(shard->timers, &txn->timer, kl_deadline_ms(context->now_ms, delay_ms));
}

struct kl_txn *kl_txn_store(struct kl_coordinator_context *context, struct kl_txn_status status)
{
    const struct kl_txn *before = kl_txn_find(context, status.id);
    status.previous_producer_id = before ? before->status.producer.id : status.producer.id;
    status.updated_ms = context->wall_ms;

    struct kl_buf key = { 0 };
    struct kl_buf value = { 0 };
    kl_txn_encode_key(&key, status.id);
    kl_txn_encode_value(&value, &status, context->image, &context->scratch);
    const bool is_written = kl_context_write(context, kl_buf_bytes(&key), kl_buf_bytes(&value));
    kl_buf_fini(&key);
    kl_buf_fini(&value);
    if (!is_written) {
        KL_LOG_LIMITED(TXN, WARN,
                       "the state of %.*s is too large for its topic's max.message.bytes",
                       KL_STR_ARG(status.id));
        return NULL;
    }
    struct kl_txn *txn = kl_txn_find(context, status.id);
    schedule_next_step(context, txn);
    return txn;
}

void kl_txn_fence(struct kl_coordinator_context *context, struct kl_txn *txn)
{
    const bool bumps =
        kl_image_feature_level(context->image, KL_FEATURE_TRANSACTION) >= KL_TXN_VERSION_2;
    struct kl_txn_status status = txn->status;
    const int16_t epoch = status.producer.epoch;
    status.state = KL_TXN_PREPARE_ABORT;
    status.producer.epoch = (int16_t)KL_MIN(epoch + 1, INT16_MAX);
    status.next_producer_id = -1;
    status.version = bumps ? KL_TXN_VERSION_2 : 0;
    if (kl_txn_store(context, status)) {
        txn->last_epoch = bumps ? epoch : -1;
    }
}

void kl_txn_resume_waiters(struct kl_coordinator_context *context, struct kl_txn *txn)
{
    /* Run only the calls that are waiting now. One of them may prepare a new transaction, and the
     * calls after it then join the list again. */
    size_t count = 0;
    KL_LIST_EACH(link, &txn->waiting) {
        count++;
    }
    for (; count > 0; count--) {
        struct kl_txn_waiter *waiter =
            KL_CONTAINER_OF(kl_list_pop_front(&txn->waiting), struct kl_txn_waiter, link);
        struct kl_coordinator_op *op = &waiter->call->op;
        free(waiter);
        op->run(op, context);
    }
}

static void *create(void *host, struct kl_deadline_heap *timers)
{
    struct kl_txn_shard *shard = KL_NEW(struct kl_txn_shard);
    shard->host = host;
    shard->timers = timers;
    return shard;
}

static void destroy(void *state)
{
    struct kl_txn_shard *shard = state;
    KL_MAP_EACH(struct kl_txn, txn, &shard->txns) {
        remove_txn(shard, txn);
    }
    kl_map_fini(&shard->txns);
    free(shard);
}

static void activate(struct kl_coordinator_context *context)
{
    const struct kl_txn_shard *shard = context->state;
    KL_MAP_EACH(struct kl_txn, txn, &shard->txns) {
        schedule_next_step(context, txn);
    }
}

static void count_txn(void *arg, void *value)
{
    int64_t *counts = arg;
    const struct kl_txn *txn = value;
    counts[txn->status.state]++;
}

void kl_txn_count_some(void *counts, const void *state, struct kl_map_scan *scan)
{
    const struct kl_txn_shard *shard = state;
    for (size_t step = 0; step < COUNT_STEPS && !scan->is_done; step++) {
        kl_map_scan(&shard->txns, scan, count_txn, counts);
    }
}

const struct kl_state_machine kl_txn_state_machine = {
    .create = create,
    .destroy = destroy,
    .replay = replay,
    .activate = activate,
};
