/* Scans the log from a share-partition's next offset, and turns the result into acquired records
 * and the file extent that holds them. */
#include "leader/delivery.h"

#include "klamm/metrics/metrics.h"

/* A scan is sized from the bytes per offset of the previous one, because the log checks that all of
 * it is in the page cache. These are the first estimate, and a margin. */
#define FIRST_BYTES_PER_OFFSET (2 * KL_KIB)
#define SCAN_MARGIN_BYTES (64 * KL_KIB)

/* How many scans in a row may find only markers and aborted records before other work gets a
 * turn. */
#define MAX_SCANS_PER_TURN 4

/* While fetches follow each other within READ_AHEAD_MS, a scan for new records covers up to this
 * many fetches, offsets and bytes. It is kept for no longer than that. */
#define READ_AHEAD_MS 100
#define READ_AHEAD_FETCHES 16
#define READ_AHEAD_OFFSETS 8192
#define READ_AHEAD_BYTES (2 * KL_MIB)

KL_METRIC(delivered, "klamm_share_records_acquired_total", KL_COUNTER,
          .help = "Records that share consumers acquired, including repeated deliveries.");

/* Returns the offset to read from, or -1 if there is nothing to deliver. */
static int64_t next_offset(struct kl_leader_partition *partition)
{
    struct kl_share_partition *state = &partition->state;
    int64_t offset = kl_share_partition_next_offset(state);
    if (offset < 0) {
        return -1;
    }
    const struct kl_partition_state replica = kl_partition_state(partition->replica);
    if (replica.role != KL_ROLE_LEADER || replica.leader_epoch != partition->leader_epoch) {
        return -1;
    }
    if (offset < replica.log_start_offset) {
        kl_share_partition_skip(state, offset, replica.log_start_offset);
        kl_leader_partition_schedule_update(partition);
        offset = kl_share_partition_next_offset(state);
    }
    const int64_t bound =
        partition->is_read_committed ? replica.last_stable_offset : replica.high_watermark;
    /* Without memory, a share-partition finishes the records in flight before it takes more. */
    const bool must_wait = offset >= state->end_offset && state->ranges.count > 0 &&
                           kl_leader_group_is_out_of_memory(partition->group);
    return offset < bound && !must_wait ? offset : -1;
}

static bool is_ready(const struct kl_leader_partition *partition)
{
    return partition->stage == KL_LEADER_PARTITION_ACTIVE && partition->has_stored_start &&
           !partition->cold.is_running;
}

bool kl_leader_partition_has_records(struct kl_leader_partition *partition)
{
    return is_ready(partition) && next_offset(partition) >= 0;
}

/* A deposed leader may not know it yet, and would deliver records that members have since
 * acknowledged on its successor. So it needs proof that it was still the leader after the request
 * arrived. On a busy share-partition the writes of its state give that proof, and the followers
 * need not be asked. */
static bool is_leadership_confirmed(struct kl_leader_partition *partition, int64_t arrived_ns)
{
    return arrived_ns <= partition->confirmed_ns ||
           arrived_ns <= kl_partition_confirm_leadership(partition->replica, arrived_ns);
}

static void scan_on_disk(struct kl_job *job)
{
    struct kl_leader_partition *partition =
        KL_CONTAINER_OF(job, struct kl_leader_partition, cold.job);
    struct kl_cold_scan *cold = &partition->cold;
    const bool is_done = kl_partition_scan(partition->replica, &cold->query, &cold->scan);
    KL_ASSERT(is_done);
}

static void on_disk_scanned(struct kl_job *job)
{
    struct kl_leader_partition *partition =
        KL_CONTAINER_OF(job, struct kl_leader_partition, cold.job);
    partition->cold.is_running = false;
    partition->cold.has_result = true;
    kl_leader_partition_serve_waiters(partition);
    if (partition->cold.has_result) {
        partition->cold.has_result = false;
        kl_scan_fini(&partition->cold.scan);
    }
    kl_leader_partition_release(partition);
}

void kl_read_ahead_drop(struct kl_read_ahead *ahead)
{
    kl_timer_stop(&ahead->timer);
    kl_scan_fini(&ahead->scan);
}

static void on_read_ahead_expired(struct kl_timer *timer)
{
    struct kl_leader_partition *partition =
        KL_CONTAINER_OF(timer, struct kl_leader_partition, ahead.timer);
    kl_read_ahead_drop(&partition->ahead);
    kl_leader_partition_schedule_update(partition);
}

void kl_leader_partition_init_delivery(struct kl_leader_partition *partition)
{
    kl_timer_init(&partition->ahead.timer, partition->group->loop, on_read_ahead_expired);
}

/* If the scan has batches beyond last_offset, keeps it and replaces *scan with the part up to
 * there. */
static void keep_read_ahead(struct kl_leader_partition *partition, int64_t offset,
                            int64_t last_offset, struct kl_scan *scan)
{
    struct kl_read_ahead *ahead = &partition->ahead;
    struct kl_scan slice;
    if (scan->batches.count > 0 &&
        scan->batches.items[scan->batches.count - 1].first_offset > last_offset &&
        kl_scan_slice(scan, offset, last_offset, &slice)) {
        kl_scan_fini(&ahead->scan);
        ahead->scan = *scan;
        ahead->offset = offset;
        ahead->is_read_committed = partition->is_read_committed;
        kl_timer_start(&ahead->timer, READ_AHEAD_MS);
        *scan = slice;
    }
}

static size_t estimate_bytes(const struct kl_leader_partition *partition, int64_t offset_count)
{
    const size_t bytes_per_offset =
        partition->bytes_per_offset > 0 ? partition->bytes_per_offset : FIRST_BYTES_PER_OFFSET;
    return (2 * (size_t)offset_count * bytes_per_offset) + SCAN_MARGIN_BYTES;
}

static struct kl_scan_query plan_scan(const struct kl_leader_partition *partition,
                                      const struct kl_delivery_request *request, int64_t offset,
                                      int64_t last_offset, bool reads_ahead)
{
    const int64_t count = KL_MIN(last_offset - offset + 1, KL_SHARE_MAX_IN_FLIGHT);
    struct kl_scan_query query = {
        .leader_epoch = partition->leader_epoch,
        .offset = offset,
        .last_offset = last_offset,
        .max_bytes = KL_MIN(request->max_bytes, estimate_bytes(partition, count)),
        .is_read_committed = partition->is_read_committed,
    };
    if (reads_ahead) {
        const int64_t ahead_count = KL_MIN(count * READ_AHEAD_FETCHES, READ_AHEAD_OFFSETS);
        const size_t ahead_bytes = KL_MIN(estimate_bytes(partition, ahead_count), READ_AHEAD_BYTES);
        query.last_offset = KL_MAX(last_offset, offset + ahead_count - 1);
        query.max_bytes = KL_MAX(query.max_bytes, ahead_bytes);
    }
    return query;
}

/* Returns false if the scan needs the disk. */
static bool scan_log(struct kl_leader_partition *partition,
                     const struct kl_delivery_request *request, int64_t offset,
                     struct kl_scan *scan)
{
    struct kl_read_ahead *ahead = &partition->ahead;
    const int64_t now_ms = kl_loop_now_ms(partition->group->loop);
    const bool reads_ahead = now_ms - ahead->last_scan_ms < READ_AHEAD_MS &&
                             offset >= partition->state.end_offset &&
                             !kl_leader_group_is_out_of_memory(partition->group);
    ahead->last_scan_ms = now_ms;
    const int64_t last_offset =
        kl_share_partition_last_offset(&partition->state, request->max_records);
    if (offset >= ahead->offset && ahead->is_read_committed == partition->is_read_committed &&
        kl_scan_slice(&ahead->scan, offset, last_offset, scan)) {
        return true;
    }
    struct kl_cold_scan *cold = &partition->cold;
    if (cold->has_result && cold->query.offset == offset &&
        cold->query.is_read_committed == partition->is_read_committed) {
        *scan = cold->scan;
        cold->scan = (struct kl_scan){ 0 };
        cold->has_result = false;
        keep_read_ahead(partition, offset, last_offset, scan);
        return true;
    }
    const struct kl_scan_query query =
        plan_scan(partition, request, offset, last_offset, reads_ahead);
    if (kl_partition_scan(partition->replica, &query, scan)) {
        keep_read_ahead(partition, offset, last_offset, scan);
        return true;
    }
    kl_scan_fini(&cold->scan);
    *cold = (struct kl_cold_scan){
        .job = { .work = scan_on_disk, .done = on_disk_scanned },
        .query = query,
        .is_running = true,
    };
    cold->query.may_block = true;
    kl_leader_partition_retain(partition);
    kl_executor_submit(kl_partition_executor(partition->replica, KL_DISK_READS), &cold->job,
                       partition->group->loop);
    return false;
}

static size_t end_position(const struct kl_scanned_batch *batch)
{
    return (size_t)batch->position + batch->size;
}

/* Drops the batches that exceed the request's max_bytes. */
static void trim_scan(struct kl_scan *scan, const struct kl_delivery_request *request)
{
    while (scan->batches.count > (request->at_least_one ? 1 : 0) &&
           end_position(&scan->batches.items[scan->batches.count - 1]) > request->max_bytes) {
        scan->end_offset = scan->batches.items[--scan->batches.count].first_offset;
    }
}

static void release_pin(void *pin)
{
    kl_pin_release(pin);
}

/* Moves the part of the scan's extent that holds the acquired records into the delivery. */
static void take_extent(struct kl_scan *scan, struct kl_delivery *delivery, struct kl_arena *arena)
{
    const int64_t first_offset = delivery->acquired.items[0].first_offset;
    const int64_t last_offset = delivery->acquired.items[delivery->acquired.count - 1].last_offset;
    const struct kl_scanned_batch *first = scan->batches.items;
    while (first->last_offset < first_offset) {
        first++;
    }
    const struct kl_scanned_batch *last = first;
    while (last->last_offset < last_offset) {
        last++;
    }
    delivery->extent =
        (struct kl_extent){ scan->extent.pin, scan->extent.position + first->position,
                            end_position(last) - first->position };
    if (scan->extent.pin) {
        kl_arena_on_fini(arena, release_pin, scan->extent.pin);
        scan->extent.pin = NULL;
    } else {
        delivery->copy = kl_arena_bytes(
            arena, (struct kl_bytes){ scan->copy.data + first->position, delivery->extent.size });
    }
}

static void acquire(struct kl_leader_partition *partition,
                    const struct kl_delivery_request *request, int64_t offset, struct kl_scan *scan,
                    struct kl_delivery *delivery)
{
    const struct kl_share_acquisition acquisition = {
        .member = request->member,
        .max_records = request->max_records,
        .is_record_limited = request->is_record_limited,
        .now_ms = kl_loop_now_ms(partition->group->loop),
        .read_offset = offset,
        .read_end_offset = scan->end_offset,
        .batches = scan->batches.items,
        .batch_count = scan->batches.count,
    };
    delivery->record_count = kl_share_partition_acquire(&partition->state, &acquisition,
                                                        request->arena, &delivery->acquired);
    kl_leader_partition_schedule_update(partition);
    if (delivery->record_count > 0) {
        take_extent(scan, delivery, request->arena);
        kl_partition_count_bytes_out(partition->replica, delivery->extent.size);
        kl_metric_add(&delivered, delivery->record_count);
    }
}

/* Returns true if the scan only archived offsets, so that another may find records. */
static bool deliver_scan(struct kl_leader_partition *partition,
                         const struct kl_delivery_request *request, int64_t offset,
                         struct kl_scan *scan, struct kl_delivery *delivery)
{
    if (scan->error != KL_WIRE_NONE) {
        /* If the log start offset has just moved, the next attempt skips to it. */
        delivery->error = scan->error == KL_WIRE_OFFSET_OUT_OF_RANGE ? KL_WIRE_NONE : scan->error;
        return delivery->error == KL_WIRE_NONE;
    }
    delivery->is_pending = scan->is_loading;
    trim_scan(scan, request);
    if (scan->batches.count > 0) {
        const struct kl_scanned_batch *last = &scan->batches.items[scan->batches.count - 1];
        const int64_t offset_count = last->last_offset - scan->batches.items[0].first_offset + 1;
        partition->bytes_per_offset = (end_position(last) / (size_t)offset_count) + 1;
        if (request->is_dry_run) {
            delivery->extent.size = end_position(last);
            delivery->record_count = (int32_t)KL_MIN(last->last_offset - offset + 1, INT32_MAX);
            return false;
        }
    }
    if (scan->end_offset <= offset) {
        return false;
    }
    acquire(partition, request, offset, scan, delivery);
    return delivery->record_count == 0;
}

struct kl_delivery kl_leader_partition_deliver(struct kl_leader_partition *partition,
                                               const struct kl_delivery_request *request)
{
    struct kl_delivery delivery = { 0 };
    for (size_t i = 0; i < MAX_SCANS_PER_TURN && is_ready(partition); i++) {
        const int64_t offset = next_offset(partition);
        if (offset < 0) {
            return delivery;
        }
        struct kl_scan scan;
        if (!is_leadership_confirmed(partition, request->arrived_ns) ||
            !scan_log(partition, request, offset, &scan)) {
            break;
        }
        const bool may_find_more = deliver_scan(partition, request, offset, &scan, &delivery);
        kl_scan_fini(&scan);
        if (!may_find_more) {
            return delivery;
        }
    }
    delivery.is_pending = true;
    return delivery;
}
