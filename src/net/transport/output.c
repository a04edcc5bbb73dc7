/* Writes queued messages to a stream, with vectored writes and sendfile. */
#include "transport/output.h"

#include <sys/uio.h>

#define MAX_PIECES 128
#define STAGING_BYTES (64 * KL_KIB)

/* For a smaller extent, copying is cheaper than the extra system calls that sendfile needs. */
#define SENDFILE_MIN_BYTES (32 * KL_KIB)

/* A contiguous part of a chain: bytes in the chain's buffer or, if data is NULL, the rest of a
 * file extent. */
struct piece {
    uint8_t *data;
    struct kl_extent extent;
    size_t size; /* Zero at the end of the chain. */
};

/* The data for one vectored write. */
struct batch {
    struct iovec pieces[MAX_PIECES];
    size_t count;
    size_t size;
    bool has_more; /* It does not reach the end of the output. */
    bool precedes_file_send;
    size_t staged_bytes;
    uint8_t staging[STAGING_BYTES];
};

static const struct kl_splice *splice_at(const struct kl_chain *chain, struct kl_chain_cursor at)
{
    return at.splice < chain->splices.count ? &chain->splices.items[at.splice] : NULL;
}

static struct piece piece_at(const struct kl_chain *chain, struct kl_chain_cursor at)
{
    const struct kl_splice *splice = splice_at(chain, at);
    if (splice && splice->at == at.byte) {
        struct kl_extent rest = splice->extent;
        rest.position += (int64_t)at.into_extent;
        rest.size -= at.into_extent;
        return (struct piece){ .extent = rest, .size = rest.size };
    }
    return (struct piece){ .data = chain->buf.data + at.byte,
                           .size = (splice ? splice->at : chain->buf.size) - at.byte };
}

/* Moves the cursor forward by size, which must not exceed the piece at the cursor. */
static void advance(const struct kl_chain *chain, struct kl_chain_cursor *at, size_t size)
{
    const struct kl_splice *splice = splice_at(chain, *at);
    if (splice && splice->at == at->byte) {
        at->into_extent += size;
    } else {
        at->byte += size;
    }
    while (splice && splice->at == at->byte && at->into_extent == splice->extent.size) {
        at->splice++;
        at->into_extent = 0;
        splice = splice_at(chain, *at);
    }
}

static enum kl_status check_intact(struct kl_extent extent, struct kl_error *error)
{
    if (!kl_extent_is_intact(extent)) {
        return kl_fail(error, KL_IO, "the log was truncated under a queued reply");
    }
    return KL_OK;
}

static bool uses_sendfile(const struct kl_stream *stream, struct kl_extent extent)
{
    return !stream->tls && extent.size >= SENDFILE_MIN_BYTES;
}

/* Copies the start of extent into buffer, and fills it. flags are for preadv2. */
static enum kl_status read_extent(struct kl_extent extent, struct iovec buffer, int flags,
                                  struct kl_error *error)
{
    const ssize_t size = preadv2(extent.pin->fd, &buffer, 1, extent.position, flags);
    /* Check after reading, because a truncated file may already hold different records at that
     * position. */
    const enum kl_status status = check_intact(extent, error);
    if (status == KL_OK && size != (ssize_t)buffer.iov_len) {
        return kl_fail(error, flags == RWF_NOWAIT ? KL_BUSY : KL_IO,
                       "the records of a queued reply can no longer be read");
    }
    return status;
}

/* Reads as much of the piece's extent as fits into the staging buffer, and points the piece at
 * that copy. KL_BUSY if the read might block. */
static enum kl_status stage(struct batch *batch, struct piece *piece, struct kl_error *error)
{
    piece->data = batch->staging + batch->staged_bytes;
    piece->size = KL_MIN(piece->size, STAGING_BYTES - batch->staged_bytes);
    batch->staged_bytes += piece->size;
    return read_extent(piece->extent, (struct iovec){ piece->data, piece->size }, RWF_NOWAIT,
                       error);
}

static enum kl_status gather(struct kl_output *output, const struct kl_stream *stream,
                             struct batch *batch, struct kl_error *error)
{
    batch->count = batch->size = batch->staged_bytes = 0;
    batch->has_more = true;
    batch->precedes_file_send = false;
    KL_LIST_EACH(link, &output->queue) {
        const struct kl_outgoing *outgoing = KL_CONTAINER_OF(link, struct kl_outgoing, link);
        struct kl_chain_cursor at = outgoing->sent;
        for (struct piece piece = piece_at(&outgoing->chain, at); piece.size > 0;
             piece = piece_at(&outgoing->chain, at)) {
            if (batch->count == MAX_PIECES || batch->staged_bytes == STAGING_BYTES) {
                return KL_OK;
            }
            enum kl_status status = KL_OK;
            if (!piece.data) {
                status =
                    uses_sendfile(stream, piece.extent) ? KL_BUSY : stage(batch, &piece, error);
            }
            if (status != KL_OK) {
                batch->precedes_file_send = status == KL_BUSY;
                return batch->precedes_file_send ? KL_OK : status;
            }
            batch->pieces[batch->count++] = (struct iovec){ piece.data, piece.size };
            batch->size += piece.size;
            advance(&outgoing->chain, &at, piece.size);
        }
    }
    batch->has_more = false;
    return KL_OK;
}

static void pop(struct kl_output *output)
{
    struct kl_outgoing *outgoing =
        KL_CONTAINER_OF(kl_list_pop_front(&output->queue), struct kl_outgoing, link);
    output->count--;
    output->memory_bytes -= outgoing->chain.buf.size;
    outgoing->on_done(outgoing);
}

static void mark_sent(struct kl_output *output, size_t size)
{
    output->turn_bytes += size;
    while (size > 0) {
        struct kl_outgoing *head = KL_CONTAINER_OF(output->queue.next, struct kl_outgoing, link);
        const size_t piece_size = piece_at(&head->chain, head->sent).size;
        const size_t part = KL_MIN(piece_size, size);
        advance(&head->chain, &head->sent, part);
        size -= part;
        if (piece_at(&head->chain, head->sent).size == 0) {
            pop(output);
        }
    }
}

/* Sends the batch. A short write returns KL_AGAIN: the socket is full, and another write would
 * only fail with EAGAIN. */
static enum kl_status send_batch(struct kl_stream *stream, struct batch *batch, size_t *size,
                                 struct kl_error *error)
{
    if (batch->count > 0) {
        const enum kl_status status =
            kl_stream_write(stream, batch->pieces, batch->count, batch->has_more, size, error);
        if (status != KL_OK || *size < batch->size) {
            return status == KL_OK ? KL_AGAIN : status;
        }
    }
    if (!batch->precedes_file_send) {
        return KL_OK;
    }
    /* Ciphertext that was held back may end an earlier reply, which must not wait for the disk. */
    const enum kl_status status = kl_stream_flush(stream, error);
    return status == KL_OK ? KL_BUSY : status;
}

void kl_output_init(struct kl_output *output)
{
    *output = (struct kl_output){ .max_turn_bytes = KL_OUTPUT_TURN_BYTES };
    kl_list_init(&output->queue);
}

void kl_output_push(struct kl_output *output, struct kl_outgoing *outgoing)
{
    outgoing->sent = (struct kl_chain_cursor){ 0 };
    kl_list_push_back(&output->queue, &outgoing->link);
    output->count++;
    output->memory_bytes += outgoing->chain.buf.size;
}

void kl_output_drop_all(struct kl_output *output)
{
    while (output->count > 0) {
        pop(output);
    }
}

enum kl_status kl_output_send(struct kl_output *output, struct kl_stream *stream, size_t *size,
                              struct kl_error *error)
{
    output->has_yielded = false;
    enum kl_status status = kl_stream_flush(stream, error);
    while (status == KL_OK && output->count > 0) {
        struct batch batch;
        size_t sent = 0;
        output->has_yielded = output->turn_bytes >= output->max_turn_bytes;
        status = output->has_yielded ? KL_AGAIN : gather(output, stream, &batch, error);
        if (status == KL_OK) {
            status = send_batch(stream, &batch, &sent, error);
        }
        mark_sent(output, sent);
        *size += sent;
    }
    if (status != KL_BUSY) {
        output->turn_bytes = 0;
    }
    return status;
}

void kl_file_send_begin(struct kl_file_send *send, struct kl_output *output,
                        struct kl_stream *stream)
{
    const struct kl_outgoing *head = KL_CONTAINER_OF(output->queue.next, struct kl_outgoing, link);
    send->stream = stream;
    send->extent = piece_at(&head->chain, head->sent).extent;
    send->max_bytes = output->max_turn_bytes;
    send->sent_bytes = 0;
    send->status = KL_CANCELLED;
    kl_ref_acquire(&send->extent.pin->ref);
}

void kl_file_send_run(struct kl_file_send *send)
{
    const struct kl_extent extent = send->extent;
    size_t wanted = 0;
    if (uses_sendfile(send->stream, extent)) {
        wanted = KL_MIN(extent.size, send->max_bytes);
        send->status = check_intact(extent, &send->error);
        if (send->status == KL_OK) {
            send->status = kl_stream_send_file(send->stream, extent.pin->fd, extent.position,
                                               wanted, &send->sent_bytes, &send->error);
        }
    } else {
        uint8_t staging[STAGING_BYTES];
        wanted = KL_MIN(extent.size, sizeof(staging));
        struct iovec copy = { staging, wanted };
        send->status = read_extent(extent, copy, 0, &send->error);
        if (send->status == KL_OK) {
            send->status =
                kl_stream_write(send->stream, &copy, 1, false, &send->sent_bytes, &send->error);
        }
    }
    if (send->status == KL_OK && send->sent_bytes < wanted) {
        send->status = KL_AGAIN;
    }
}

enum kl_status kl_file_send_end(struct kl_file_send *send, struct kl_output *output)
{
    kl_pin_release(send->extent.pin);
    if (output) {
        mark_sent(output, send->sent_bytes);
        output->turn_bytes = send->status == KL_OK ? output->turn_bytes : 0;
    }
    return send->status;
}
