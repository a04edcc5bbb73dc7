/* A seeded simulation of one share-partition, with members that fetch, acknowledge, stall and
 * leave, writes that fail before or after being stored, a log that loses records, and changes of
 * leader.
 *
 * A model with one entry for each offset checks that no record is held by two members, that none is
 * delivered after its acknowledgement succeeded, and, once the faults stop, that none is lost. */
#include <inttypes.h>

#include "fixture.h"
#include "unit.h"

#define MAX_OFFSETS 600
#define MEMBER_COUNT 4
#define STEPS_PER_RUN 1500
#define RUN_COUNT 60

struct record {
    bool exists;     /* It is in a deliverable batch that is still in the log. */
    uint64_t holder; /* The member that was last given it, until that member lets it go. */
    int64_t deadline_ms;
    int16_t highest_count;
    bool was_accepted; /* A member asked for that, whether or not the write succeeded. */
    bool was_rejected;
    bool is_settled; /* A member was told that its accept or reject succeeded. */
    bool has_dead_letter;
    int waiting_type; /* The acknowledgement that waits for the next write, or -1. */
    int writing_type; /* The one in the write in progress, or -1. */
    /* At the share coordinator. */
    int8_t stored_state;
    int16_t stored_count;
};

struct simulation {
    struct fixture fixture;
    struct kl_rng *rng;
    struct record records[MAX_OFFSETS];
    int64_t stored_start_offset;
    struct kl_share_state write;
};

static int64_t below(struct simulation *sim, int64_t bound)
{
    return (int64_t)kl_rng_below(sim->rng, (uint64_t)bound);
}

static void append(struct simulation *sim)
{
    struct fixture *fixture = &sim->fixture;
    const int64_t count = 1 + below(sim, 12);
    const bool is_deliverable = below(sim, 6) > 0;
    if (fixture->log_end_offset + count <= MAX_OFFSETS) {
        for (int64_t i = 0; i < count; i++) {
            sim->records[fixture->log_end_offset + i].exists = is_deliverable;
        }
        fixture_append(fixture, count, is_deliverable);
    }
}

/* Removes one batch, as compaction and retention do. */
static void remove_batch(struct simulation *sim)
{
    struct fixture *fixture = &sim->fixture;
    if (fixture->log.count == 0) {
        return;
    }
    const size_t index = (size_t)below(sim, (int64_t)fixture->log.count);
    struct kl_scanned_batch *batch = &fixture->log.items[index];
    for (int64_t offset = batch->first_offset; offset <= batch->last_offset; offset++) {
        sim->records[offset].exists = false;
    }
    memmove(batch, batch + 1, (--fixture->log.count - index) * sizeof(*batch));
}

static bool is_pending(const struct record *record)
{
    return record->waiting_type >= 0 || record->writing_type >= 0;
}

static bool is_held_by(const struct simulation *sim, const struct record *record, uint64_t member)
{
    return record->holder == member && record->deadline_ms > sim->fixture.now_ms &&
           !is_pending(record);
}

static void fetch(struct simulation *sim, uint64_t member)
{
    const int32_t max_records = 1 + (int32_t)below(sim, 25);
    const bool is_record_limited = below(sim, 2);
    const struct kl_share_fetch_response_acquired_array acquired =
        fixture_fetch(&sim->fixture, member, max_records, is_record_limited);
    int32_t count = 0;
    KL_EACH(range, acquired) {
        for (int64_t offset = range->first_offset; offset <= range->last_offset;
             offset++, count++) {
            struct record *record = &sim->records[offset];
            ck_assert_msg(record->exists, "%" PRId64 " has no record", offset);
            ck_assert_msg(!record->is_settled && !record->has_dead_letter,
                          "%" PRId64 " was delivered after it was settled", offset);
            ck_assert_msg(!is_pending(record) &&
                              (record->holder == 0 || record->deadline_ms <= sim->fixture.now_ms),
                          "%" PRId64 " is held by two members", offset);
            ck_assert_int_le(range->delivery_count,
                             sim->fixture.partition.limits.delivery_count_limit);
            record->holder = member;
            record->deadline_ms = sim->fixture.now_ms + LOCK_MS;
            record->highest_count = KL_MAX(record->highest_count, range->delivery_count);
        }
    }
    ck_assert(!is_record_limited || count <= max_records);
}

/* Acknowledges from a random record of the member on, sometimes into records that it does not
 * hold. The model predicts whether that is allowed. */
static void acknowledge(struct simulation *sim, uint64_t member, bool only_accepts)
{
    const int64_t start_offset = sim->fixture.partition.start_offset;
    int64_t first = start_offset + (only_accepts ? 0 : below(sim, 20));
    while (first < MAX_OFFSETS && sim->records[first].holder != member) {
        first++;
    }
    const bool may_overreach = !only_accepts && below(sim, 10) == 0;
    char types[32] = { 0 };
    int64_t count = 0;
    bool is_allowed = true;
    for (const int64_t wanted = 1 + below(sim, 30); count < wanted && first + count < MAX_OFFSETS;
         count++) {
        const bool is_held = is_held_by(sim, &sim->records[first + count], member);
        if (!is_held && !may_overreach) {
            break;
        }
        is_allowed &= is_held;
        types[count] = only_accepts ? '1' : "1111222234"[below(sim, 10)];
    }
    if (count == 0) {
        return;
    }
    const struct kl_acknowledgement_result result =
        fixture_acknowledge(&sim->fixture, member, first, first + count - 1, types);
    ck_assert_int_eq(result.error == KL_WIRE_NONE, is_allowed);
    for (int64_t i = 0; is_allowed && i < count; i++) {
        struct record *record = &sim->records[first + i];
        const int type = types[i] - '0';
        record->was_accepted |= type == KL_ACKNOWLEDGE_ACCEPT;
        record->was_rejected |= type == KL_ACKNOWLEDGE_REJECT;
        if (type == KL_ACKNOWLEDGE_RENEW) {
            record->deadline_ms = sim->fixture.now_ms + LOCK_MS;
        } else {
            record->waiting_type = type;
        }
    }
}

static void leave(struct simulation *sim, uint64_t member)
{
    kl_share_partition_release(&sim->fixture.partition, member);
    for (size_t i = 0; i < MAX_OFFSETS; i++) {
        if (sim->records[i].holder == member) {
            sim->records[i].holder = 0;
        }
    }
}

/* Merges the write as Kafka's share coordinator does, which lets the start offset fall. */
static void store(struct simulation *sim)
{
    sim->stored_start_offset = sim->write.start_offset;
    KL_EACH(batch, sim->write.batches) {
        ck_assert_int_ge(batch->first_offset, sim->write.start_offset);
        ck_assert_int_ne(batch->delivery_state, KL_DELIVERY_ACQUIRED);
        for (int64_t offset = batch->first_offset; offset <= batch->last_offset; offset++) {
            struct record *record = &sim->records[offset];
            if (batch->delivery_count > record->stored_count ||
                (batch->delivery_count == record->stored_count &&
                 batch->delivery_state > record->stored_state)) {
                record->stored_count = batch->delivery_count;
                record->stored_state = batch->delivery_state;
            }
        }
    }
    for (int64_t offset = 0; offset < sim->stored_start_offset; offset++) {
        sim->records[offset].stored_count = 0;
        sim->records[offset].stored_state = KL_DELIVERY_AVAILABLE;
    }
}

/* Begins a write, or ends the one in progress. */
static void advance_write(struct simulation *sim, bool may_fail)
{
    struct kl_share_partition *partition = &sim->fixture.partition;
    if (!partition->is_writing) {
        for (size_t i = 0; i < MAX_OFFSETS; i++) {
            if (sim->records[i].waiting_type >= 0 && !partition->needs_write) {
                ck_abort_msg("the acknowledgement of %zu would never be written", i);
            }
            sim->records[i].writing_type = sim->records[i].waiting_type;
            sim->records[i].waiting_type = -1;
        }
        if (partition->needs_write) {
            sim->write = kl_share_partition_begin_write(partition, &sim->fixture.arena);
        }
        return;
    }
    const bool succeeds = !may_fail || below(sim, 5) > 0;
    if (succeeds || below(sim, 2)) {
        store(sim);
    }
    kl_share_partition_end_write(partition, succeeds);
    for (size_t i = 0; i < MAX_OFFSETS; i++) {
        struct record *record = &sim->records[i];
        if (succeeds && record->writing_type >= 0) {
            record->is_settled = record->writing_type != KL_ACKNOWLEDGE_RELEASE;
            record->holder = 0;
        }
        record->writing_type = -1;
    }
}

static void write_dead_letters(struct simulation *sim, bool may_fail)
{
    struct kl_share_partition *partition = &sim->fixture.partition;
    KL_EACH(range, partition->ranges) {
        if (kl_share_range_awaits_dead_letters(range)) {
            for (int64_t offset = range->first_offset; offset <= range->last_offset; offset++) {
                sim->records[offset].has_dead_letter = true;
            }
            if (!may_fail || below(sim, 4) > 0) {
                kl_share_partition_finish_archiving(partition, range->first_offset,
                                                    range->last_offset);
            }
            return;
        }
    }
}

static void change_leader(struct simulation *sim)
{
    struct kl_share_partition *partition = &sim->fixture.partition;
    if (partition->is_writing && below(sim, 2)) {
        store(sim);
    }
    struct kl_state_batch batches[MAX_OFFSETS];
    struct kl_share_state stored = { .start_offset = sim->stored_start_offset,
                                     .batches.items = batches };
    for (int64_t offset = 0; offset < MAX_OFFSETS; offset++) {
        struct record *record = &sim->records[offset];
        record->holder = 0;
        record->waiting_type = record->writing_type = -1;
        if (record->stored_count > 0 || record->stored_state != KL_DELIVERY_AVAILABLE) {
            batches[stored.batches.count++] =
                (struct kl_state_batch){ offset, offset, record->stored_state,
                                         record->stored_count };
        }
    }
    const struct kl_share_limits limits = partition->limits;
    kl_share_partition_fini(partition);
    ck_assert(kl_share_partition_init(partition, limits, &stored, -1));
}

static void pass_time(struct simulation *sim, int64_t duration_ms)
{
    sim->fixture.now_ms += duration_ms;
    kl_share_partition_expire(&sim->fixture.partition, sim->fixture.now_ms);
    ck_assert_int_gt(kl_share_partition_deadline_ms(&sim->fixture.partition), sim->fixture.now_ms);
}

static void check_ranges(const struct kl_share_partition *partition)
{
    int64_t offset = partition->start_offset;
    KL_EACH(range, partition->ranges) {
        if (range->first_offset != offset || range->last_offset < offset ||
            (range->member != 0) != (range->state == KL_DELIVERY_ACQUIRED)) {
            ck_abort_msg("the range at %" PRId64 " is malformed", offset);
        }
        offset = range->last_offset + 1;
    }
    ck_assert_int_eq(offset, partition->end_offset);
}

static void step(struct simulation *sim)
{
    const uint64_t member = 1 + (uint64_t)below(sim, MEMBER_COUNT);
    const int64_t choice = below(sim, 100);
    if (choice < 8) {
        append(sim);
    } else if (choice < 28) {
        fetch(sim, member);
    } else if (choice < 58) {
        acknowledge(sim, member, false);
    } else if (choice < 84) {
        advance_write(sim, true);
    } else if (choice < 90) {
        pass_time(sim, below(sim, LOCK_MS / 2));
    } else if (choice < 96) {
        write_dead_letters(sim, true);
    } else if (choice < 98) {
        leave(sim, member);
    } else if (choice < 99) {
        remove_batch(sim);
    } else {
        change_leader(sim);
    }
    check_ranges(&sim->fixture.partition);
}

/* Without faults, one member must be able to finish the whole log. */
static void drain(struct simulation *sim)
{
    const struct kl_share_partition *partition = &sim->fixture.partition;
    for (int round = 0; !kl_share_partition_is_idle(partition) ||
                        partition->start_offset < sim->fixture.log_end_offset;
         round++) {
        ck_assert_int_lt(round, 4 * MAX_OFFSETS);
        pass_time(sim, round < 3 ? LOCK_MS : 0);
        fetch(sim, MEMBER_COUNT + 1);
        acknowledge(sim, MEMBER_COUNT + 1, true);
        advance_write(sim, false);
        advance_write(sim, false);
        write_dead_letters(sim, false);
    }
    ck_assert_int_eq(sim->stored_start_offset, sim->fixture.log_end_offset);
}

static void check_nothing_is_lost(const struct simulation *sim)
{
    const struct kl_share_limits *limits = &sim->fixture.partition.limits;
    for (size_t i = 0; i < MAX_OFFSETS; i++) {
        const struct record *record = &sim->records[i];
        const bool was_given_up =
            record->was_rejected || record->highest_count >= limits->delivery_count_limit;
        ck_assert_msg(
            !record->exists || record->was_accepted ||
                (was_given_up && record->has_dead_letter == limits->has_dead_letter_topic),
            "%zu is lost", i);
    }
}

START_TEST(no_record_is_lost_repeated_or_shared)
{
    struct kl_rng rng = unit_rng();
    struct simulation *sim = KL_NEW(struct simulation);
    for (int run = 0; run < RUN_COUNT; run++) {
        *sim = (struct simulation){ .rng = &rng };
        sim->fixture = fixture_new((struct kl_share_limits){
            .lock_duration_ms = LOCK_MS,
            .delivery_count_limit = 2 + (int32_t)below(sim, 6),
            .max_record_locks = 10 + (int32_t)below(sim, 90),
            .has_dead_letter_topic = below(sim, 2),
        });
        for (size_t i = 0; i < MAX_OFFSETS; i++) {
            sim->records[i].waiting_type = sim->records[i].writing_type = -1;
        }
        for (int i = 0; i < STEPS_PER_RUN; i++) {
            step(sim);
        }
        drain(sim);
        check_nothing_is_lost(sim);
        fixture_fini(&sim->fixture);
    }
    free(sim);
}
END_TEST

UNIT_CASE(simulation, tc)
{
    tcase_set_timeout(tc, 300);
    tcase_add_test(tc, no_record_is_lost_repeated_or_shared);
}
