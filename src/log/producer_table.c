#include "producer_table.h"

#include "klamm/metrics/metrics.h"

/* However many logs share the budget, each may keep this many producers. */
#define MIN_SHARE 8

KL_METRIC(producer_states, "klamm_log_producer_states", KL_GAUGE,
          .help = "Producers that are remembered, counted once for each partition.");
KL_METRIC(evictions, "klamm_log_producer_evictions_total", KL_COUNTER,
          .help = "Producers forgotten early because of klamm.max.producer.states.");

static struct kl_producer *producer_of(struct kl_list *link)
{
    return KL_CONTAINER_OF(link, struct kl_producer, link);
}

struct kl_producer_table *kl_producer_table_new(struct kl_producer_budget *budget)
{
    struct kl_producer_table *table = KL_NEW(struct kl_producer_table);
    table->budget = budget;
    table->last_offset = -1;
    kl_list_init(&table->idle);
    kl_list_init(&table->in_txn);
    return table;
}

static void forget(struct kl_producer_table *table, struct kl_producer *producer)
{
    kl_map_remove(&table->by_id, KL_BYTES_OF(producer->id));
    kl_list_remove(&producer->link);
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
    KL_MAP_EACH(struct kl_producer, producer, &table->by_id) {
        forget(table, producer);
    }
    kl_map_fini(&table->by_id);
    KL_VEC_FINI(&table->ended);
    free(table);
}

struct kl_producer *kl_producer_table_find(const struct kl_producer_table *table, int64_t id)
{
    return kl_map_get(&table->by_id, KL_BYTES_OF(id));
}

static bool is_over_budget(const struct kl_producer_table *table)
{
    const int64_t limit = atomic_load(&table->budget->limit);
    const int64_t tables = atomic_load(&table->budget->tables);
    const int64_t share = KL_MAX(limit / KL_MAX(tables, 1), MIN_SHARE);
    return atomic_load(&table->budget->producers) >= limit && (int64_t)table->by_id.count >= share;
}

static struct kl_producer *add(struct kl_producer_table *table, int64_t id)
{
    /* Two for one, so that a table far above its share comes down without a long pause. */
    for (int i = 0; i < 2 && is_over_budget(table) && !kl_list_is_empty(&table->idle); i++) {
        forget(table, producer_of(kl_list_pop_front(&table->idle)));
        kl_metric_add(&evictions, 1);
    }
    if (table->by_id.count == 0) {
        atomic_fetch_add(&table->budget->tables, 1);
    }
    atomic_fetch_add(&table->budget->producers, 1);
    kl_metric_add(&producer_states, 1);

    struct kl_producer *producer = KL_NEW(struct kl_producer);
    producer->id = id;
    producer->epoch = -1;
    producer->coordinator_epoch = -1;
    producer->last_timestamp = KL_NO_TIMESTAMP;
    producer->txn_first_offset = -1;
    kl_list_init(&producer->link);
    kl_map_put(&table->by_id, KL_BYTES_OF(producer->id), producer);
    return producer;
}

static void move_to_idle(struct kl_producer_table *table, struct kl_producer *producer)
{
    kl_list_remove(&producer->link);
    kl_list_push_back(&table->idle, &producer->link);
}

struct kl_producer *kl_producer_table_touch(struct kl_producer_table *table, int64_t id,
                                            int64_t now_ms)
{
    struct kl_producer *producer = kl_producer_table_find(table, id);
    if (!producer) {
        producer = add(table, id);
    }
    producer->active_ms = now_ms;
    if (producer->txn_first_offset < 0) {
        move_to_idle(table, producer);
    }
    return producer;
}

void kl_producer_add_batch(struct kl_producer *producer, struct kl_sent_batch batch)
{
    if (producer->batch_count == KL_REMEMBERED_BATCHES) {
        producer->batch_count--;
        memmove(producer->batches, producer->batches + 1, producer->batch_count * sizeof(batch));
    }
    producer->batches[producer->batch_count++] = batch;
}

void kl_producer_table_open_txn(struct kl_producer_table *table, struct kl_producer *producer,
                                int64_t first_offset)
{
    kl_list_remove(&producer->link);
    producer->txn_first_offset = first_offset;
    /* Only a snapshot brings them out of order. */
    struct kl_list *before = table->in_txn.prev;
    while (before != &table->in_txn && producer_of(before)->txn_first_offset > first_offset) {
        before = before->prev;
    }
    kl_list_push_front(before, &producer->link);
}

static int64_t first_open_offset(const struct kl_producer_table *table)
{
    return kl_list_is_empty(&table->in_txn) ? INT64_MAX
                                            : producer_of(table->in_txn.next)->txn_first_offset;
}

static void end_txn(struct kl_producer_table *table, struct kl_producer *producer,
                    int64_t marker_offset)
{
    const struct kl_ended_txn ended = { producer->txn_first_offset, marker_offset };
    while (table->ended.count > table->ended_head &&
           table->ended.items[table->ended.count - 1].first_offset >= ended.first_offset) {
        table->ended.count--;
    }
    KL_VEC_PUSH(&table->ended, ended);
    producer->txn_first_offset = -1;
    move_to_idle(table, producer);
}

static bool apply_marker(struct kl_producer_table *table, struct kl_producer *producer,
                         const struct kl_frame *frame, struct kl_entry *aborted)
{
    const int64_t first_offset = producer->txn_first_offset;
    const int64_t marker_offset = frame->header.base_offset;
    producer->coordinator_epoch = frame->marker.coordinator_epoch;
    if (first_offset < 0) {
        return false;
    }
    end_txn(table, producer, marker_offset);
    *aborted = (struct kl_entry){
        .producer_id = producer->id,
        .first_offset = first_offset,
        .offset = marker_offset,
        .last_stable = KL_MIN(first_open_offset(table), marker_offset + 1),
    };
    return !frame->marker.is_commit;
}

static void settle_verification(struct kl_producer *producer, const struct kl_batch_header *header)
{
    /* Under version 2 a marker has the epoch of the next transaction, whose verification may
     * already be under way and is not what this marker ends. */
    const bool is_for_next_txn = header->is_control && producer->verification.bumps_epoch &&
                                 producer->verification.epoch == header->producer_epoch;
    if (header->is_transactional && !is_for_next_txn) {
        producer->verification.guard = 0;
    }
}

bool kl_producer_table_apply(struct kl_producer_table *table, const struct kl_frame *frame,
                             int64_t now_ms, struct kl_entry *aborted)
{
    const struct kl_batch_header *header = &frame->header;
    if (header->producer_id < 0 || (header->is_control && !frame->is_marker)) {
        return false;
    }
    struct kl_producer *producer = kl_producer_table_touch(table, header->producer_id, now_ms);
    if (producer->epoch != header->producer_epoch) {
        producer->epoch = header->producer_epoch;
        producer->batch_count = 0;
    }
    producer->last_timestamp = header->max_timestamp;
    table->last_offset = kl_batch_last_offset(header);
    settle_verification(producer, header);
    if (frame->is_marker) {
        return apply_marker(table, producer, frame, aborted);
    }

    const struct kl_sent_batch batch = {
        .last_offset = kl_batch_last_offset(header),
        .timestamp = header->max_timestamp,
        .last_sequence = kl_batch_last_sequence(header),
        .offset_delta = header->last_offset_delta,
    };
    kl_producer_add_batch(producer, batch);
    if (header->is_transactional && producer->txn_first_offset < 0) {
        kl_producer_table_open_txn(table, producer, header->base_offset);
    }
    return false;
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
    KL_LIST_EACH(link, &table->idle) {
        if (producer_of(link)->active_ms < before_ms) {
            forget(table, producer_of(link));
        }
    }
    if (table->by_id.count == 0) {
        kl_map_fini(&table->by_id);
    }
}

struct kl_producer_info kl_producer_describe(const struct kl_producer *producer)
{
    const uint8_t count = producer->batch_count;
    return (struct kl_producer_info){
        .producer_id = producer->id,
        .producer_epoch = producer->epoch,
        .last_sequence = count > 0 ? producer->batches[count - 1].last_sequence : -1,
        .last_timestamp = producer->last_timestamp,
        .coordinator_epoch = producer->coordinator_epoch,
        .txn_first_offset = producer->txn_first_offset,
    };
}
