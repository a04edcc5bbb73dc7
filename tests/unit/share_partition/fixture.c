/* Implements the log and the requests of the share-partition tests. */
#include "fixture.h"

#include "unit.h"

struct fixture fixture_new(struct kl_share_limits limits)
{
    struct fixture fixture = { .now_ms = 1 };
    ck_assert(
        kl_share_partition_init(&fixture.partition, limits, &(struct kl_share_state){ 0 }, -1));
    return fixture;
}

void fixture_fini(struct fixture *fixture)
{
    kl_share_partition_fini(&fixture->partition);
    KL_VEC_FINI(&fixture->log);
    kl_arena_fini(&fixture->arena);
}

void fixture_append(struct fixture *fixture, int64_t count, bool is_deliverable)
{
    const struct kl_scanned_batch batch = {
        .first_offset = fixture->log_end_offset,
        .last_offset = fixture->log_end_offset + count - 1,
        .is_deliverable = is_deliverable,
    };
    KL_VEC_PUSH(&fixture->log, batch);
    fixture->log_end_offset += count;
}

struct kl_share_fetch_response_acquired_array
fixture_fetch(struct fixture *fixture, uint64_t member, int32_t max_records, bool is_record_limited)
{
    struct kl_share_fetch_response_acquired_array acquired = { 0 };
    struct kl_share_acquisition acquisition = {
        .member = member,
        .max_records = max_records,
        .is_record_limited = is_record_limited,
        .now_ms = fixture->now_ms,
        .read_offset = kl_share_partition_next_offset(&fixture->partition),
        .read_end_offset = fixture->log_end_offset,
    };
    if (acquisition.read_offset < 0 || acquisition.read_offset >= fixture->log_end_offset) {
        return acquired;
    }
    int64_t last_offset = kl_share_partition_last_offset(&fixture->partition, max_records);
    KL_EACH(batch, fixture->log) {
        if (batch->last_offset < acquisition.read_offset) {
            continue;
        }
        if (acquisition.batch_count++ == 0) {
            acquisition.batches = batch;
        }
        last_offset += batch->is_deliverable ? 0 : batch->last_offset - batch->first_offset + 1;
        if (batch->last_offset >= last_offset) {
            acquisition.read_end_offset = batch->last_offset + 1;
            break;
        }
    }
    int64_t count =
        kl_share_partition_acquire(&fixture->partition, &acquisition, &fixture->arena, &acquired);
    KL_EACH(range, acquired) {
        count -= range->last_offset - range->first_offset + 1;
    }
    ck_assert_int_eq(count, 0);
    return acquired;
}

struct kl_acknowledgement_result fixture_acknowledge(struct fixture *fixture, uint64_t member,
                                                     int64_t first_offset, int64_t last_offset,
                                                     const char *types)
{
    struct kl_share_fetch_request_batch batch = { .first_offset = first_offset,
                                                  .last_offset = last_offset };
    for (; *types; types++) {
        *kl_i8_push(&fixture->arena, &batch.acknowledge_types) = (int8_t)(*types - '0');
    }
    const struct kl_share_acknowledgement acknowledgement = {
        .member = member,
        .batches = { .items = &batch, .count = 1 },
        .may_renew = true,
        .now_ms = fixture->now_ms,
    };
    const char *fault = kl_share_acknowledgement_check(&acknowledgement);
    if (fault) {
        return (struct kl_acknowledgement_result){ .error = KL_WIRE_INVALID_REQUEST,
                                                   .message = fault };
    }
    return kl_share_partition_acknowledge(&fixture->partition, &acknowledgement);
}
