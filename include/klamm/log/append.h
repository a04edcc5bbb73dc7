/* Appending to a log. An append is all or nothing, and reaches the page cache before it returns.
 *
 * Without may_block, an append that must first open a file, roll a segment or wait for a
 * truncation answers KL_AGAIN and changes nothing. Then either repeat it on a worker with
 * may_block, or run kl_log_prepare_append on a worker and try again. Keeping later appends behind
 * it meanwhile is up to the caller.
 *
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/slice.h"
#include "klamm/base/status.h"
#include "klamm/log/log.h"
#include "klamm/protocol/errors.h"

enum kl_append_origin {
    KL_APPEND_CLIENT,      /* Sequences are checked, and duplicates found. */
    KL_APPEND_COORDINATOR, /* Markers and internal records. May use the reserved space. */
};

struct kl_append {
    /* One valid batch. Its base offset and leader epoch are overwritten in place. */
    uint8_t *batch;
    size_t size;

    enum kl_append_origin origin;
    int32_t leader_epoch;
    bool may_block;

    /* If set, a batch that would open a transaction must bring the guard that
     * kl_log_begin_verification gave. */
    bool verify_transaction;
    uint64_t verification_guard;

    /* For a marker: from version 2 its epoch must exceed that of an open transaction. */
    int16_t transaction_version;
};

struct kl_appended {
    enum kl_wire_error refusal; /* Set with KL_INVALID. */
    int64_t first_offset;       /* Both are -1 if nothing was appended. */
    int64_t last_offset;
    int64_t max_timestamp;
    size_t size;       /* Bytes written. */
    bool is_duplicate; /* Nothing was written; the offsets and timestamp are the original's. */
    bool needs_sync;   /* flush.messages or flush.ms asks for a sync before acknowledging. */
};

/* Assigns the next offsets. KL_INVALID, with a message fit for the client, if the batch is refused:
 * OUT_OF_ORDER_SEQUENCE_NUMBER, INVALID_PRODUCER_EPOCH, INVALID_TXN_STATE,
 * TRANSACTION_COORDINATOR_FENCED, RECORD_LIST_TOO_LARGE (larger than a segment), INVALID_RECORD (a
 * malformed marker), NOT_ENOUGH_REPLICAS (a new producer must wait because of
 * klamm.max.producer.states) or NOT_LEADER_OR_FOLLOWER (the log has seen a newer leader epoch). */
KL_MUST_USE enum kl_status kl_log_append(struct kl_log *log, const struct kl_append *append,
                                         struct kl_appended *appended, struct kl_error *error);

struct kl_copy {
    struct kl_bytes batches; /* As fetched: a partial batch at the end is ignored. */

    /* The epoch that the fetch was made in. The copy stops before a batch of a newer epoch, which
     * may follow a truncation that we have yet to make. -1 checks nothing. */
    int32_t leader_epoch;
    bool may_block;

    /* The leader waits for this replica. On a full disk it may then put what coordinators write,
     * the internal topics and transaction markers, into the reserved space, as the leader did. */
    bool is_in_isr;
};

/* Appends a leader's batches as they are, after checking their checksums. It may take only the
 * first few, or none: go on from the log's end. Offsets may skip but not go back, except that an
 * empty log takes a batch that spans its start. KL_INVALID with CORRUPT_MESSAGE, with
 * OFFSET_OUT_OF_RANGE for offsets that go back, or with FENCED_LEADER_EPOCH. */
KL_MUST_USE enum kl_status kl_log_append_copy(struct kl_log *log, const struct kl_copy *copy,
                                              struct kl_appended *appended, struct kl_error *error);

/* Does what the last append that answered KL_AGAIN was waiting for. Blocks. */
KL_MUST_USE enum kl_status kl_log_prepare_append(struct kl_log *log, struct kl_error *error);
