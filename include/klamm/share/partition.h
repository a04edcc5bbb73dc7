/* A share-partition on its leader (KIP-932), as a pure state machine: which records are available,
 * who holds the others, and what the share coordinator has not stored yet.
 *
 *                  fetch               accept
 *     Available ----------> Acquired ----------> Acknowledged
 *         ^                  |  |  |     gap
 *         +------------------+  |  +-----------> Archived
 *      release, lock expiry,    |                   ^
 *      or the member leaves     +--> Archiving -----+
 *                         reject, or the        the dead letter
 *                         delivery limit        is written
 *
 * Without a dead-letter topic, Archiving is skipped. An acknowledgement takes effect only once it
 * is stored. Until then its records stay Acquired, and their lock does not expire. Every other
 * change takes effect at once and is stored afterwards. One write at a time is in progress, and it
 * carries all the changes since the previous one.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/vec.h"
#include "klamm/protocol/messages/share_fetch.h"
#include "klamm/replica/scan.h"
#include "klamm/share/state.h"

/* A fetch may go beyond max_record_locks to the end of a batch, but never acquires a new offset
 * this far above the start offset. This bounds the number of ranges. */
#define KL_SHARE_MAX_IN_FLIGHT 32768

enum kl_acknowledge_type {
    KL_ACKNOWLEDGE_GAP, /* The offset has no record. */
    KL_ACKNOWLEDGE_ACCEPT,
    KL_ACKNOWLEDGE_RELEASE,
    KL_ACKNOWLEDGE_REJECT,
    KL_ACKNOWLEDGE_RENEW, /* KIP-1222 */
    KL_ACKNOWLEDGE_TYPE_COUNT,
};

enum kl_range_storage {
    KL_RANGE_STORED,
    KL_RANGE_CHANGED, /* The next write includes it. */
    KL_RANGE_WRITING, /* The write in progress includes it. */
};

/* Consecutive offsets, both ends included, whose records are all in the same state. */
struct kl_share_range {
    int64_t first_offset;
    int64_t last_offset;
    uint64_t member;     /* Who holds the lock. Zero unless Acquired. */
    int64_t deadline_ms; /* When the lock expires. Zero unless Acquired. */
    /* How many records were first delivered together with these. Repeated deliveries are limited to
     * a fraction of it. */
    int32_t first_delivery_size;
    int16_t delivery_count;
    uint8_t state; /* An enum kl_delivery_state. */
    /* Differs from state while an acknowledgement waits to be stored. */
    uint8_t next_state;
    uint8_t storage;  /* An enum kl_range_storage. */
    bool is_rejected; /* Archiving because a member rejected it, and not for the delivery limit. */
};

struct kl_share_ranges {
    struct kl_share_range *items;
    size_t count;
    size_t capacity;
};

/* The group's settings. They may change between any two calls. */
struct kl_share_limits {
    int32_t lock_duration_ms;
    int32_t delivery_count_limit;
    int32_t max_record_locks;
    bool has_dead_letter_topic;
};

/* Callers may set limits, and read the other fields. */
struct kl_share_partition {
    struct kl_share_limits limits;
    int64_t start_offset; /* Every record below it is finished. */
    int64_t end_offset;   /* No record from here on has been delivered. */
    /* In order, and covering every offset from start_offset up to end_offset. */
    struct kl_share_ranges ranges;
    bool needs_write;
    bool is_writing;
};

/* Starts from the state that the share coordinator returned. If that has no start offset, the
 * share-partition starts at reset_offset, and needs a write to record this. Returns false, with
 * nothing to free, if the stored batches are out of order or malformed. */
KL_MUST_USE bool kl_share_partition_init(struct kl_share_partition *partition,
                                         struct kl_share_limits limits,
                                         const struct kl_share_state *stored, int64_t reset_offset);
void kl_share_partition_fini(struct kl_share_partition *partition);

/* Returns the lowest offset that a fetch could acquire, or -1 if there is no available record and
 * max_record_locks allows no new one. */
int64_t kl_share_partition_next_offset(const struct kl_share_partition *partition);

/* Returns the last offset that a fetch of max_records needs to read, if every offset has a record.
 * There must be a next offset. */
int64_t kl_share_partition_last_offset(const struct kl_share_partition *partition,
                                       int32_t max_records);

/* Archives the available offsets from first_offset up to end_offset, which have no record to
 * deliver: retention or compaction removed them, or they are transaction markers or aborted. */
void kl_share_partition_skip(struct kl_share_partition *partition, int64_t first_offset,
                             int64_t end_offset);

struct kl_share_acquisition {
    uint64_t member; /* Not zero. */
    int32_t max_records;
    /* max_records is exact (KIP-1206). Otherwise the last batch is acquired to its end. */
    bool is_record_limited;
    int64_t now_ms;

    /* The result of reading the log. The offsets from read_offset up to read_end_offset that none
     * of the batches covers have no record, and are archived. */
    int64_t read_offset;
    int64_t read_end_offset;
    const struct kl_scanned_batch *batches;
    size_t batch_count;
};

/* Locks available records among the batches for the member, appends their offsets to acquired in
 * order, and returns their number.
 *
 * A record that keeps coming back may be what makes its consumers fail. So from half the delivery
 * limit on, records are delivered in sets that halve each time, and alone on their last delivery.
 * The records around such a record are thereby not archived with it. */
int32_t kl_share_partition_acquire(struct kl_share_partition *partition,
                                   const struct kl_share_acquisition *acquisition,
                                   struct kl_arena *arena,
                                   struct kl_share_fetch_response_acquired_array *acquired);

struct kl_share_acknowledgement {
    uint64_t member;
    struct kl_share_fetch_request_batch_array batches;
    bool may_renew;
    /* It is refused if it would add ranges, because the broker's memory for them is used up. */
    bool must_not_grow;
    int64_t now_ms;
};

struct kl_acknowledgement_result {
    /* INVALID_REQUEST, INVALID_RECORD_STATE or, for must_not_grow, THROTTLING_QUOTA_EXCEEDED. */
    enum kl_wire_error error;
    const char *message;
    /* The acknowledgement succeeds or fails with the next write that begins. */
    bool awaits_write;
    int64_t counts[KL_ACKNOWLEDGE_TYPE_COUNT]; /* The records of each type. */
};

/* Checks the form of the batches, which needs no state. Returns NULL, or why they are an
 * INVALID_REQUEST. */
const char *kl_share_acknowledgement_check(const struct kl_share_acknowledgement *acknowledgement);

/* Applies all of the batches, or none. They must have passed kl_share_acknowledgement_check. As in
 * Kafka, offsets below the start offset are ignored. */
struct kl_acknowledgement_result
kl_share_partition_acknowledge(struct kl_share_partition *partition,
                               const struct kl_share_acknowledgement *acknowledgement);

/* Releases the records whose locks have expired, and returns their number. */
int64_t kl_share_partition_expire(struct kl_share_partition *partition, int64_t now_ms);

/* Releases the records that the member holds, because its session has ended. */
void kl_share_partition_release(struct kl_share_partition *partition, uint64_t member);

/* When the next lock expires, or INT64_MAX if none can. */
int64_t kl_share_partition_deadline_ms(const struct kl_share_partition *partition);

/* Returns the start offset, the batches and the count of finished records to store. Call it only if
 * needs_write is set and is_writing is not. The epochs are left for the caller to set. */
struct kl_share_state kl_share_partition_begin_write(struct kl_share_partition *partition,
                                                     struct kl_arena *arena);

/* If the write failed, its acknowledgements are rolled back, so their members hold the records
 * again, and another write is needed. */
void kl_share_partition_end_write(struct kl_share_partition *partition, bool is_stored);

/* Makes the next write include every range, because the share coordinator may have none of them. */
void kl_share_partition_mark_unstored(struct kl_share_partition *partition);

/* Asks for a write even if nothing has changed. */
static inline void kl_share_partition_request_write(struct kl_share_partition *partition)
{
    partition->needs_write = true;
}

/* Whether the range's dead letters can be written. Archiving must be stored first, or else the next
 * leader could deliver a record that is in the dead-letter topic. */
static inline bool kl_share_range_awaits_dead_letters(const struct kl_share_range *range)
{
    return range->state == KL_DELIVERY_ARCHIVING && range->storage == KL_RANGE_STORED;
}

/* Archives the Archiving records from first_offset to last_offset, whose dead letters are
 * written. */
void kl_share_partition_finish_archiving(struct kl_share_partition *partition, int64_t first_offset,
                                         int64_t last_offset);

/* Whether the share coordinator has everything: no record is Acquired or Archiving, and no write is
 * needed or in progress. Only then can the share-partition be dropped without a loss. */
bool kl_share_partition_is_idle(const struct kl_share_partition *partition);
