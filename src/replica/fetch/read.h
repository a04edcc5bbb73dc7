/* What one partition answers to one entry of a fetch.
 * Threads: whoever holds the entry's set. */
#pragma once

#include "fetch/partition_set.h"
#include "klamm/log/read.h"

struct kl_fetch_result {
    struct kl_fetch_entry *entry;
    struct kl_fetch_result *next;

    enum kl_wire_error error;
    int32_t preferred_replica;
    struct kl_epoch_offset diverging;
    struct kl_read_result read; /* Its offsets are -1 with an error. */

    bool is_opening;   /* There is no answer yet. */
    bool is_throttled; /* Its bytes count against the leader's throttle. */
    bool is_unsettled; /* It must be read again even if the partition does not change. */
    bool is_called;    /* A roll call waits for this follower's next fetch. */
};

/* Back to no records and no error. */
void kl_fetch_result_clear(struct kl_fetch_result *result);

struct kl_fetch_allowance {
    size_t max_bytes;
    bool at_least_one;
    bool may_block;
    bool listen; /* Have the entry fire at the first change after this read. */
    int64_t now_ms;
};

/* Fills the entry's result, which is clear, from its partition. A follower's fetch also tells the
 * leader how far that follower is. False if it must be repeated with may_block. */
bool kl_fetch_entry_read(struct kl_fetch_entry *entry, const struct kl_fetch_allowance *allowance);
