/* Reads a log by offset, and searches it by timestamp.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/buf.h"
#include "klamm/base/chain.h"
#include "klamm/base/status.h"
#include "klamm/base/vec.h"
#include "klamm/log/log.h"

/* The offset at which a read stops. */
enum kl_read_bound {
    KL_READ_TO_END,
    KL_READ_TO_HIGH_WATERMARK,
    KL_READ_TO_LAST_STABLE,
};

static inline int64_t kl_read_bound_offset(struct kl_log_offsets offsets, enum kl_read_bound bound)
{
    if (bound == KL_READ_TO_END) {
        return offsets.end;
    }
    return bound == KL_READ_TO_HIGH_WATERMARK ? offsets.high_watermark : offsets.last_stable;
}

struct kl_read_request {
    int64_t offset;
    size_t max_bytes;
    enum kl_read_bound bound;
    bool at_least_one; /* Return the first batch even if it exceeds max_bytes. */
    bool list_aborted; /* Implied by KL_READ_TO_LAST_STABLE. */
    bool may_block;
    /* For a response, which a client can hold for long. If the file may not be pinned, the batches
     * are copied, and max_copy_bytes applies as well as max_bytes. */
    bool is_for_response;
    size_t max_copy_bytes;
    /* The reader has just been woken from waiting for this log to grow. The log's last batch is
     * then new, so it is taken to be in the page cache without asking the kernel. */
    bool was_woken;
};

static inline bool kl_read_lists_aborted(const struct kl_read_request *read)
{
    return read->list_aborted || read->bound == KL_READ_TO_LAST_STABLE;
}

/* A response with copied batches grows only to about this size, so that clients that do not read
 * hold little memory. */
#define KL_MAX_RESPONSE_COPY_BYTES KL_MIB

struct kl_aborted_txn {
    int64_t producer_id;
    int64_t first_offset;
    int64_t last_offset; /* The offset of the abort marker. */
    int64_t last_stable; /* The last stable offset when the marker was written. */
};

/* Keeps batches in memory for as long as read results refer to them. Threads: any. */
struct kl_read_buffer {
    struct kl_ref ref;
    void (*on_released)(struct kl_read_buffer *buffer);
};

static inline void kl_read_buffer_release(struct kl_read_buffer *buffer)
{
    if (kl_ref_release(&buffer->ref)) {
        buffer->on_released(buffer);
    }
}

struct kl_read_result {
    /* Whole batches from one segment, already in the page cache. They start with the batch that
     * holds the requested offset, or with the next batch if that offset is in a gap. The pin is
     * NULL when the size is 0, or the batches are in memory: in copy or, from the remote tier, in
     * buffered, which buffer keeps alive. */
    struct kl_extent extent;
    struct kl_buf copy;
    struct kl_bytes buffered;
    struct kl_read_buffer *buffer;
    int64_t next_offset; /* The offset at which the next read should start. */
    bool has_more;       /* More batches exist below the bound. */

    /* The aborted transactions that overlap the extent, sorted by first offset. */
    KL_VEC(struct kl_aborted_txn) aborted;

    struct kl_log_offsets offsets; /* At the time of the read. Also set with KL_NOT_FOUND. */
};

/* The result's batches, if its extent has no pin. */
static inline struct kl_bytes kl_read_result_bytes(const struct kl_read_result *result)
{
    return result->buffer ? result->buffered : kl_buf_bytes(&result->copy);
}

/* Reads batches from read->offset on. A read between the bound and the log end offset returns no
 * records and no error, and only takes the log's mutex. Recently appended batches are located
 * without a system call.
 *
 * KL_NOT_FOUND: the offset is below the local start offset or above the log end offset.
 * KL_AGAIN: may_block is false, and the read needs the disk. Repeat it on a worker thread with
 * may_block. The first read that lists aborted transactions among records from before a restart
 * always needs the disk.
 * KL_LIMIT: extents pin all the files that may be open. Treat it as no records for now.
 * KL_CORRUPT: the segment is damaged at that offset, which has been logged.
 *
 * Call kl_read_result_fini after KL_OK. It is harmless after a failure. */
KL_MUST_USE enum kl_status kl_log_read(struct kl_log *log, const struct kl_read_request *read,
                                       struct kl_read_result *result, struct kl_error *error);

void kl_read_result_sort_aborted(struct kl_read_result *result);

/* Releases the extent's pin and the buffer, and frees the copy and the list of aborted
 * transactions. */
void kl_read_result_fini(struct kl_read_result *result);

/* kl_log_read for callers that parse the batches. It appends their bytes to out, and the result's
 * extent has a size but no pin. */
KL_MUST_USE enum kl_status kl_log_read_into(struct kl_log *log, const struct kl_read_request *read,
                                            struct kl_buf *out, struct kl_read_result *result,
                                            struct kl_error *error);

/* All fields are -1 when no record matches. */
struct kl_timed_offset {
    int64_t offset;
    int64_t timestamp;
    int32_t leader_epoch;
};

/* Finds the first record, between the local start offset and the bound, whose timestamp is at least
 * the given timestamp. Blocks. */
KL_MUST_USE enum kl_status kl_log_find_time(struct kl_log *log, int64_t timestamp,
                                            enum kl_read_bound bound, struct kl_timed_offset *found,
                                            struct kl_error *error);

/* Finds the first record with the largest timestamp between the local start offset and the bound
 * (KIP-734). Blocks. */
KL_MUST_USE enum kl_status kl_log_find_max_time(struct kl_log *log, enum kl_read_bound bound,
                                                struct kl_timed_offset *found,
                                                struct kl_error *error);
