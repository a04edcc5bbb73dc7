/* Updates a log's producer state as batches are appended or replayed, and expires idle
 * producers. */
#include "producer/state_table.h"

#include "klamm/metrics/metrics.h"

KL_METRIC(producer_states, "klamm_log_producer_states", KL_GAUGE,
          .help = "Producers that are remembered, counted once for each partition.");

static struct kl_producer_txn *txn_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_producer_txn, link);
}

struct kl_producer_table *kl_producer_table_new(struct kl_producer_budget *budget)
{
    struct kl_producer_table *table = KL_NEW(struct kl_producer_table);
    table->budget = budget;
    table->last_offset = -1;
    kl_list_init(&table->in_txn);
    return table;
}

static void remove_producer(struct kl_producer_table *table, struct kl_producer_state *producer)
{
    kl_map_remove(&table->by_id, KL_BYTES_OF(producer->id));
    kl_producer_discard_txn(producer);
    free(producer);
    kl_metric_add(&producer_states, -1);
    atomic_fetch_sub(&table->budget->producers, 1);
    if (table->by_id.count == 0) {
        atomic_fetch_sub(&table->budget->tables, 1);
    }
}

void kl_producer_table_free(struct kl_producer_table *table)
{
    if (!table) {
        return;
    }
    KL_MAP_EACH(struct kl_producer_state, producer, &table->by_id) {
        remove_producer(table, producer);
    }
    kl_map_fini(&table->by_id);
    KL_VEC_FINI(&table->ended);
    free(table->refusals);
    free(table);
}

struct kl_producer_state *kl_producer_table_find(const struct kl_producer_table *table, int64_t id)
{
    return kl_map_get(&table->by_id, KL_BYTES_OF(id));
}

static size_t size_with(size_t batch_capacity)
{
    return sizeof(struct kl_producer_state) + batch_capacity * sizeof(struct kl_batch_metadata);
}

static struct kl_producer_state *add(struct kl_producer_table *table, int64_t id)
{
    if (table->by_id.count == 0) {
        atomic_fetch_add(&table->budget->tables, 1);
    }
    atomic_fetch_add(&table->budget->producers, 1);
    kl_metric_add(&producer_states, 1);

    struct kl_producer_state *producer = kl_calloc(1, size_with(1));
    producer->batch_capacity = 1;
    producer->id = id;
    producer->epoch = -1;
    producer->coordinator_epoch = -1;
    producer->last_timestamp = KL_NO_TIMESTAMP;
    kl_map_put(&table->by_id, KL_BYTES_OF(producer->id), producer);
    return producer;
}

struct kl_producer_state *kl_producer_table_touch(struct kl_producer_table *table, int64_t id,
                                                  int64_t now_ms)
{
    struct kl_producer_state *producer = kl_producer_table_find(table, id);
    if (!producer) {
        producer = add(table, id);
    }
    producer->active_ms = now_ms;
    producer->replayed_timestamp = INT64_MAX;
    return producer;
}

struct kl_producer_state *kl_producer_table_add_batch(struct kl_producer_table *table,
                                                      struct kl_producer_state *producer,
                                                      struct kl_batch_metadata batch)
{
    if (producer->batch_count == KL_RETAINED_BATCHES) {
        producer->batch_count--;
        memmove(producer->batches, producer->batches + 1, producer->batch_count * sizeof(batch));
    } else if (producer->batch_count == producer->batch_capacity) {
        /* The map's key points into the struct, so remove the entry while the struct is
         * reallocated. */
        kl_map_remove(&table->by_id, KL_BYTES_OF(producer->id));
        producer->batch_capacity++;
        producer = kl_realloc(producer, 1, size_with(producer->batch_capacity));
        kl_map_put(&table->by_id, KL_BYTES_OF(producer->id), producer);
    }
    producer->batches[producer->batch_count++] = batch;
    return producer;
}

struct kl_producer_txn *kl_producer_ensure_txn(struct kl_producer_state *producer)
{
    if (!producer->txn) {
        producer->txn = KL_NEW(struct kl_producer_txn);
        producer->txn->first_offset = -1;
        kl_list_init(&producer->txn->link);
    }
    return producer->txn;
}

static void free_txn_if_unused(struct kl_producer_state *producer)
{
    struct kl_producer_txn *txn = producer->txn;
    if (txn && txn->first_offset < 0 && txn->verification.guard == 0) {
        free(txn);
        producer->txn = NULL;
    }
}

void kl_producer_table_open_txn(struct kl_producer_table *table, struct kl_producer_state *producer,
                                int64_t first_offset)
{
    struct kl_producer_txn *txn = kl_producer_ensure_txn(producer);
    kl_list_remove(&txn->link);
    txn->first_offset = first_offset;
    /* Keep the list sorted. Transactions are added out of order only when a snapshot is loaded. */
    struct kl_list *before = table->in_txn.prev;
    while (before != &table->in_txn && txn_of(before)->first_offset > first_offset) {
        before = before->prev;
    }
    kl_list_push_front(before, &txn->link);
}

void kl_producer_discard_txn(struct kl_producer_state *producer)
{
    if (producer->txn) {
        kl_list_remove(&producer->txn->link);
        free(producer->txn);
        producer->txn = NULL;
    }
}

static int64_t first_open_offset(const struct kl_producer_table *table)
{
    return kl_list_is_empty(&table->in_txn) ? INT64_MAX : txn_of(table->in_txn.next)->first_offset;
}

static void end_txn(struct kl_producer_table *table, struct kl_producer_txn *txn,
                    int64_t marker_offset)
{
    const struct kl_unreplicated_txn ended = { txn->first_offset, marker_offset };
    while (table->ended.count > table->ended_head &&
           table->ended.items[table->ended.count - 1].first_offset >= ended.first_offset) {
        table->ended.count--;
    }
    KL_VEC_PUSH(&table->ended, ended);
    txn->first_offset = -1;
    kl_list_remove(&txn->link);
}

static bool apply_marker(struct kl_producer_table *table, struct kl_producer_state *producer,
                         const struct kl_stored_batch *parsed, struct kl_index_entry *aborted)
{
    const int64_t first_offset = kl_producer_txn_first_offset(producer);
    const int64_t marker_offset = parsed->header.base_offset;
    producer->coordinator_epoch = parsed->marker.coordinator_epoch;
    if (first_offset < 0) {
        return false;
    }
    end_txn(table, producer->txn, marker_offset);
    *aborted = (struct kl_index_entry){
        .producer_id = producer->id,
        .first_offset = first_offset,
        .offset = marker_offset,
        .last_stable = KL_MIN(first_open_offset(table), marker_offset + 1),
    };
    return !parsed->marker.is_commit;
}

static void clear_verification(struct kl_producer_txn *txn, const struct kl_batch_header *header)
{
    /* In transaction version 2, a marker carries the epoch of the next transaction (KIP-890). A
     * verification with that epoch is for the next transaction, so the marker must not clear it. */
    const bool is_for_next_txn = header->is_control && txn->verification.bumps_epoch &&
                                 txn->verification.epoch == header->producer_epoch;
    if (header->is_transactional && !is_for_next_txn) {
        txn->verification.guard = 0;
    }
}

bool kl_producer_table_apply(struct kl_producer_table *table, const struct kl_stored_batch *parsed,
                             int64_t now_ms, struct kl_index_entry *aborted)
{
    const struct kl_batch_header *header = &parsed->header;
    table->max_timestamp = KL_MAX(table->max_timestamp, KL_MIN(header->max_timestamp, now_ms));
    if (header->is_transactional) {
        table->no_txns_from = kl_batch_last_offset(header) + 1;
    }
    if (header->producer_id < 0 || (header->is_control && !parsed->is_marker)) {
        return false;
    }
    /* A marker cannot be rejected, so at the limit it must not add a producer. That is safe,
     * because an unknown producer has no transaction to end on this partition, and no batch to
     * retry. */
    if (parsed->is_marker && !kl_producer_table_find(table, header->producer_id) &&
        kl_producer_table_is_full(table)) {
        return false;
    }
    struct kl_producer_state *producer =
        kl_producer_table_touch(table, header->producer_id, now_ms);
    if (producer->epoch != header->producer_epoch) {
        producer->epoch = header->producer_epoch;
        producer->batch_count = 0;
    }
    producer->last_timestamp = header->max_timestamp;
    table->last_offset = kl_batch_last_offset(header);
    if (producer->txn) {
        clear_verification(producer->txn, header);
    }
    if (parsed->is_marker) {
        const bool aborts = apply_marker(table, producer, parsed, aborted);
        free_txn_if_unused(producer);
        return aborts;
    }

    const struct kl_batch_metadata batch = {
        .last_offset = kl_batch_last_offset(header),
        .timestamp = header->max_timestamp,
        .last_sequence = kl_batch_last_sequence(header),
        .offset_delta = header->last_offset_delta,
    };
    producer = kl_producer_table_add_batch(table, producer, batch);
    if (header->is_transactional && kl_producer_txn_first_offset(producer) < 0) {
        kl_producer_table_open_txn(table, producer, header->base_offset);
    }
    return false;
}

bool kl_producer_table_replay(struct kl_producer_table *table, const struct kl_stored_batch *parsed,
                              int64_t latest_ms, struct kl_index_entry *aborted)
{
    const bool aborts = kl_producer_table_apply(table, parsed, latest_ms, aborted);
    struct kl_producer_state *producer = kl_producer_table_find(table, parsed->header.producer_id);
    if (producer) {
        producer->replayed_timestamp = table->max_timestamp;
    }
    /* Expire during the replay, because a log may contain far more producers than were ever live at
     * one time. */
    if (table->by_id.count >= table->next_expiry_count && kl_producer_table_is_full(table)) {
        kl_producer_table_expire(table, INT64_MIN);
        table->next_expiry_count = 2 * table->by_id.count;
    }
    return aborts;
}

int64_t kl_producer_table_first_unstable(const struct kl_producer_table *table)
{
    const int64_t open = first_open_offset(table);
    if (table->ended_head == table->ended.count) {
        return open;
    }
    return KL_MIN(open, table->ended.items[table->ended_head].first_offset);
}

void kl_producer_table_set_high_watermark(struct kl_producer_table *table, int64_t offset)
{
    while (table->ended_head < table->ended.count &&
           table->ended.items[table->ended_head].marker_offset < offset) {
        table->ended_head++;
    }
    if (table->ended_head > table->ended.count / 2) {
        table->ended.count -= table->ended_head;
        memmove(table->ended.items, table->ended.items + table->ended_head,
                table->ended.count * sizeof(*table->ended.items));
        table->ended_head = 0;
    }
}

void kl_producer_table_expire(struct kl_producer_table *table, int64_t before_ms)
{
    /* Clients choose record timestamps, so expiration relies on them only when the table is
     * full. */
    const int64_t replayed_before =
        kl_producer_table_is_full(table)
            ? table->max_timestamp - atomic_load(&table->budget->expiration_ms)
            : INT64_MIN;
    KL_MAP_EACH(struct kl_producer_state, producer, &table->by_id) {
        const bool has_expired =
            producer->active_ms < before_ms || producer->replayed_timestamp < replayed_before;
        if (has_expired && kl_producer_txn_first_offset(producer) < 0) {
            remove_producer(table, producer);
        }
    }
    if (table->by_id.count == 0) {
        kl_map_fini(&table->by_id);
    }
}

bool kl_producer_table_needs_records_below(const struct kl_producer_table *table, int64_t offset)
{
    KL_MAP_EACH(const struct kl_producer_state, producer, &table->by_id) {
        /* A producer without batches got its epoch from a marker. The marker's offset is not
         * recorded, so assume that it is below offset. */
        if (producer->batch_count > 0 ? producer->batches[0].last_offset < offset
                                      : producer->epoch >= 0) {
            return true;
        }
    }
    return first_open_offset(table) < offset;
}

struct kl_producer_info kl_producer_describe(const struct kl_producer_state *producer)
{
    const uint8_t count = producer->batch_count;
    return (struct kl_producer_info){
        .producer_id = producer->id,
        .producer_epoch = producer->epoch,
        .last_sequence = count > 0 ? producer->batches[count - 1].last_sequence : -1,
        .last_timestamp = producer->last_timestamp,
        .coordinator_epoch = producer->coordinator_epoch,
        .txn_first_offset = kl_producer_txn_first_offset(producer),
    };
}
