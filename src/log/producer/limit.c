/* Enforces klamm.max.producer.states. A producer is never evicted to make room, because its next
 * retry would then be written twice. Instead, the leader rejects producers that are new to the
 * partition.
 *
 * A rejection must not reorder a producer's batches. A client has several batches in flight, and an
 * unknown producer may start at any sequence number, so its second batch could be accepted just
 * after its first was rejected. For some time after any rejection, a new producer is therefore
 * accepted only at sequence 0, or when it retries its lowest rejected sequence. */
#include <inttypes.h>

#include "klamm/base/logging.h"
#include "klamm/metrics/metrics.h"
#include "klamm/metrics/refusals.h"
#include "producer/state_table.h"

/* A partition may always have this many producers, even when the broker is at its limit. */
#define MIN_PER_PARTITION 8

/* Keeps a producer snapshot below the size that loading accepts. */
#define MAX_PER_PARTITION 2000000

/* Within this time, all batches that were in flight behind a rejected batch have arrived. */
#define ORDERING_WINDOW_MS 300000

/* A rejected producer has this long to retry before another producer may take its slot in struct
 * kl_producer_refusals. Losing the slot only costs it one more retry. */
#define SLOT_HOLD_MS 5000
#define SLOT_COUNT 32

KL_METRIC(refusals, "klamm_log_producer_refusals_total", KL_COUNTER,
          .help = "Batches of new producers that were refused because of "
                  "klamm.max.producer.states.");

struct refused_producer {
    int64_t id;
    int64_t held_until_ms;
    int32_t lowest_sequence;
};

struct kl_producer_refusals {
    int64_t latest_ms;
    struct refused_producer slots[SLOT_COUNT];
};

bool kl_producer_table_is_full(const struct kl_producer_table *table)
{
    const int64_t count = (int64_t)table->by_id.count;
    const int64_t limit = atomic_load(&table->budget->limit);
    const int64_t excess = atomic_load(&table->budget->producers) - limit;
    if (count >= MAX_PER_PARTITION) {
        return true;
    }
    if (excess < 0 || count < MIN_PER_PARTITION) {
        return false;
    }
    /* Partitions with less than an equal share may exceed the broker's limit by a quarter in total,
     * so that many producers on a few partitions do not block new producers everywhere. */
    const int64_t equal_share = limit / KL_MAX(atomic_load(&table->budget->tables), 1);
    return count >= equal_share || excess >= limit / 4;
}

static struct refused_producer *slot_of(struct kl_producer_refusals *refused, int64_t id)
{
    return &refused->slots[(uint64_t)id % SLOT_COUNT];
}

static bool is_in_order(struct kl_producer_refusals *refused, int64_t id, int32_t sequence,
                        int64_t now_ms)
{
    if (!refused || sequence == 0 || now_ms - refused->latest_ms > ORDERING_WINDOW_MS) {
        return true;
    }
    struct refused_producer *slot = slot_of(refused, id);
    if (slot->id != id || sequence > slot->lowest_sequence) {
        return false;
    }
    slot->held_until_ms = 0;
    return true;
}

static void record_refusal(struct kl_producer_table *table, int64_t id, int32_t sequence,
                           int64_t now_ms)
{
    if (!table->refusals) {
        table->refusals = KL_NEW(struct kl_producer_refusals);
    }
    table->refusals->latest_ms = now_ms;
    struct refused_producer *slot = slot_of(table->refusals, id);
    if (now_ms >= slot->held_until_ms || (slot->id == id && sequence <= slot->lowest_sequence)) {
        *slot = (struct refused_producer){
            .id = id,
            .held_until_ms = now_ms + SLOT_HOLD_MS,
            .lowest_sequence = sequence,
        };
    }
}

enum kl_wire_error kl_producer_table_admit(struct kl_producer_table *table, int64_t id,
                                           int32_t sequence, int64_t now_ms, struct kl_error *error)
{
    if (kl_producer_table_find(table, id)) {
        return KL_WIRE_NONE;
    }
    if (kl_producer_table_is_full(table)) {
        KL_LOG_LIMITED(STORAGE, WARN,
                       "new producers have to wait: this broker remembers %" PRId64
                       ", and the partition %zu; raise klamm.max.producer.states (%" PRId64
                       "), or lower producer.id.expiration.ms",
                       atomic_load(&table->budget->producers), table->by_id.count,
                       atomic_load(&table->budget->limit));
        kl_fail(error, KL_LIMIT,
                "Producer %" PRId64 " is new to this partition, and the broker already remembers "
                "as many producers as klamm.max.producer.states allows.",
                id);
    } else if (is_in_order(table->refusals, id, sequence, now_ms)) {
        return KL_WIRE_NONE;
    } else {
        kl_fail(error, KL_LIMIT,
                "An earlier batch of producer %" PRId64 " may have been refused because of "
                "klamm.max.producer.states. Retry in order.",
                id);
    }
    record_refusal(table, id, sequence, now_ms);
    kl_refusal_note(&(struct kl_refusal){ .limit = "klamm.max.producer.states" });
    kl_metric_add(&refusals, 1);
    /* Every client retries this error, and it tells the client that nothing was written. */
    return KL_WIRE_NOT_ENOUGH_REPLICAS;
}
