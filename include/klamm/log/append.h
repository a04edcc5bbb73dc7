/* Appends record batches to a log, as a leader or as a follower. An append is atomic, and has three
 * steps, so that no lock is held while it writes:
 *
 *     reserve   Validates the batches, and fixes their offsets and file position. Does not block.
 *     write     Copies them to the page cache. Seldom blocks, but may.
 *     publish   Moves the log end offset, and updates the indexes and producers. Does not block.
 *
 * A log has one reservation at a time. A reservation that must first touch the disk or wait (to
 * open a file, roll a segment or measure free space, for example) returns KL_AGAIN and changes
 * nothing. The caller then runs kl_log_prepare_append on an executor, and retries. Meanwhile it
 * must hold back later appends, to keep them in order. Threads: any; the steps may run on different
 * threads. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/log/log.h"
#include "klamm/protocol/errors.h"

enum kl_append_origin {
    KL_APPEND_CLIENT,      /* Sequence numbers are checked, and duplicates detected. */
    KL_APPEND_COORDINATOR, /* Markers and internal records. May use reserved disk space. */
};

struct kl_append {
    /* One valid batch. Its base offset and leader epoch are overwritten in place. */
    uint8_t *batch;
    size_t size;

    enum kl_append_origin origin;
    int32_t leader_epoch;
    bool may_block; /* For kl_log_append: prepare the log and retry, instead of KL_AGAIN. */

    /* If set, a batch that would open a transaction is accepted only if verification_guard is the
     * guard from kl_log_begin_verification (KIP-890). */
    bool verify_transaction;
    uint64_t verification_guard;

    /* For a transaction marker. From transaction version 2, the marker's producer epoch must be
     * higher than the epoch of the open transaction (KIP-890). */
    int16_t transaction_version;
};

struct kl_appended {
    enum kl_wire_error refusal; /* The error code for the client, when the result is KL_INVALID. */
    int64_t first_offset;       /* This and last_offset are -1 if nothing was appended. */
    int64_t last_offset;
    int64_t max_timestamp;
    size_t size;      /* Bytes written. */
    bool is_reserved; /* The append must now be written and published. */
    /* Nothing was written. The offsets and timestamp are the original batch's. */
    bool is_duplicate;
    bool needs_sync; /* flush.messages or flush.ms requires a sync before the acknowledgement. */
};

/* Reserves an append as the leader, assigning the next offsets. After KL_OK, either
 * appended->is_reserved or appended->is_duplicate is set. A rejected batch gives KL_INVALID, a
 * message suitable for the client, and one of these errors in appended->refusal:
 * OUT_OF_ORDER_SEQUENCE_NUMBER, INVALID_PRODUCER_EPOCH, INVALID_TXN_STATE,
 * TRANSACTION_COORDINATOR_FENCED, RECORD_LIST_TOO_LARGE (larger than a segment), INVALID_RECORD (a
 * malformed batch or marker), NOT_ENOUGH_REPLICAS (a new producer must wait because of
 * klamm.max.producer.states), NOT_LEADER_OR_FOLLOWER (the log has seen a newer leader epoch) or
 * KAFKA_STORAGE_ERROR (the log has no offsets left). */
KL_MUST_USE enum kl_status kl_log_reserve(struct kl_log *log, const struct kl_append *append,
                                          struct kl_appended *appended, struct kl_error *error);

struct kl_follower_append {
    struct kl_bytes batches; /* As fetched: a partial batch at the end is ignored. */

    /* The leader epoch in which the fetch was sent. The append stops before any batch of a newer
     * epoch, because this replica may have to truncate before it follows that epoch. -1 disables
     * the check. */
    int32_t leader_epoch;
    bool may_block;

    /* This replica is in the ISR, so the leader waits for it. On a full disk it may then use the
     * reserved space for internal topics and transaction markers, as the leader does. */
    bool is_in_isr;
};

/* Reserves an append of fetched batches as a follower, unchanged, after verifying their checksums.
 * It may take only the first few batches, or none, so fetch again from the log end offset. Offsets
 * may have gaps but must not go backwards, except that an empty log accepts a batch that spans its
 * start offset. KL_INVALID comes with CORRUPT_MESSAGE, OFFSET_OUT_OF_RANGE (the offsets go
 * backwards) or FENCED_LEADER_EPOCH. */
KL_MUST_USE enum kl_status kl_log_reserve_as_follower(struct kl_log *log,
                                                      const struct kl_follower_append *copy,
                                                      struct kl_appended *appended,
                                                      struct kl_error *error);

/* The other two steps, which must follow every reservation. The batches must stay valid until
 * kl_log_publish has returned. It gives the result of the write; after a failure, the log is as it
 * was before the reservation. */
void kl_log_write_reserved(struct kl_log *log);
KL_MUST_USE enum kl_status kl_log_publish(struct kl_log *log, struct kl_appended *appended,
                                          struct kl_error *error);

/* These two run all three steps. They block. */
KL_MUST_USE enum kl_status kl_log_append(struct kl_log *log, const struct kl_append *append,
                                         struct kl_appended *appended, struct kl_error *error);
KL_MUST_USE enum kl_status kl_log_append_as_follower(struct kl_log *log,
                                                     const struct kl_follower_append *copy,
                                                     struct kl_appended *appended,
                                                     struct kl_error *error);

/* Does the blocking work, such as rolling or opening a segment, for which the last append returned
 * KL_AGAIN. Blocks. */
KL_MUST_USE enum kl_status kl_log_prepare_append(struct kl_log *log, struct kl_error *error);
