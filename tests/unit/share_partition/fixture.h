/* Drives a share-partition in tests, with a log that is a list of batches. */
#pragma once

#include "klamm/share/partition.h"

#define LOCK_MS 1000

struct fixture {
    struct kl_share_partition partition;
    KL_VEC(struct kl_scanned_batch) log;
    int64_t log_end_offset;
    int64_t now_ms;
    struct kl_arena arena;
};

/* A share-partition at offset 0, whose start offset is stored, over an empty log. */
struct fixture fixture_new(struct kl_share_limits limits);
void fixture_fini(struct fixture *fixture);

void fixture_append(struct fixture *fixture, int64_t count, bool is_deliverable);

/* Reads from the next offset to the last one that the fetch needs, as the broker does, and
 * acquires. */
struct kl_share_fetch_response_acquired_array fixture_fetch(struct fixture *fixture,
                                                            uint64_t member, int32_t max_records,
                                                            bool is_record_limited);

/* types has a digit for each offset from first_offset on, or one digit for all of them. */
struct kl_acknowledgement_result fixture_acknowledge(struct fixture *fixture, uint64_t member,
                                                     int64_t first_offset, int64_t last_offset,
                                                     const char *types);
