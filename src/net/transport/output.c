/* Writes queued messages to a stream, with vectored writes and sendfile. */
#include "transport/output.h"

#include <unistd.h>

#define MAX_PIECES 128
#define STAGING_BYTES (64 * KL_KIB)

/* For a smaller extent, copying is cheaper than the extra system calls that sendfile needs. */
#define SENDFILE_MIN_BYTES (32 * KL_KIB)

/* After sending this much, a connection yields so that its loop can serve the others. */
#define MAX_SEND_BYTES (256 * KL_KIB)

/* A contiguous part of a chain: bytes in the chain's buffer or, if data is NULL, the rest of a
 * file extent. */
struct piece {
    uint8_t *data;
    struct kl_extent extent;
    size_t size; /* Zero at the end of the chain. */
};

/* The data for one vectored write, optionally followed by an extent for sendfile. */
struct batch {
    struct iovec pieces[MAX_PIECES];
    size_t count;
    size_t size;
    struct kl_extent extent;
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
    if (extent.position + (int64_t)extent.size > extent.pin->intact_size) {
        return kl_fail(error, KL_IO, "the log was truncated under a queued reply");
    }
    return KL_OK;
}

/* Reads as much of the piece's extent as fits into the staging buffer, and points the piece at
 * that copy. */
static enum kl_status stage(struct batch *batch, struct piece *piece, struct kl_error *error)
{
    piece->data = batch->staging + batch->staged_bytes;
    piece->size = KL_MIN(piece->size, STAGING_BYTES - batch->staged_bytes);
    batch->staged_bytes += piece->size;
    const ssize_t size =
        pread(piece->extent.pin->fd, piece->data, piece->size, piece->extent.position);
    /* Check after reading, because a truncated file may already hold different records at that
     * position. */
    const enum kl_status status = check_intact(piece->extent, error);
    if (status == KL_OK && size != (ssize_t)piece->size) {
        return kl_fail(error, KL_IO, "the records of a queued reply can no longer be read");
    }
    return status;
}

static enum kl_status gather(struct kl_output *output, bool can_sendfile, struct batch *batch,
                             struct kl_error *error)
{
    batch->count = batch->size = batch->staged_bytes = 0;
    batch->extent.pin = NULL;
    KL_LIST_EACH(link, &output->queue) {
        const struct kl_outgoing *outgoing = KL_CONTAINER_OF(link, struct kl_outgoing, link);
        struct kl_chain_cursor at = outgoing->sent;
        for (struct piece piece = piece_at(&outgoing->chain, at); piece.size > 0;
             piece = piece_at(&outgoing->chain, at)) {
            if (!piece.data && can_sendfile && piece.size >= SENDFILE_MIN_BYTES) {
                batch->extent = piece.extent;
                return check_intact(piece.extent, error);
            }
            if (batch->count == MAX_PIECES || batch->staged_bytes == STAGING_BYTES) {
                return KL_OK;
            }
            const enum kl_status status = piece.data ? KL_OK : stage(batch, &piece, error);
            if (status != KL_OK) {
                return status;
            }
            batch->pieces[batch->count++] = (struct iovec){ piece.data, piece.size };
            batch->size += piece.size;
            advance(&outgoing->chain, &at, piece.size);
        }
    }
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
    const struct kl_extent extent = batch->extent;
    if (batch->count > 0) {
        const enum kl_status status =
            kl_stream_write(stream, batch->pieces, batch->count, extent.pin != NULL, size, error);
        if (status != KL_OK || *size < batch->size) {
            return status == KL_OK ? KL_AGAIN : status;
        }
    }
    if (!extent.pin) {
        return KL_OK;
    }
    const size_t wanted = KL_MIN(extent.size, MAX_SEND_BYTES);
    size_t taken = 0;
    const enum kl_status status =
        kl_stream_send_file(stream, extent.pin->fd, extent.position, wanted, &taken, error);
    *size += taken;
    return status == KL_OK && taken < wanted ? KL_AGAIN : status;
}

void kl_output_init(struct kl_output *output)
{
    *output = (struct kl_output){ 0 };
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
    size_t total_sent = 0;
    enum kl_status status = kl_stream_flush(stream, error);
    while (status == KL_OK && output->count > 0) {
        struct batch batch;
        size_t sent = 0;
        status =
            total_sent < MAX_SEND_BYTES ? gather(output, !stream->tls, &batch, error) : KL_AGAIN;
        if (status == KL_OK) {
            status = send_batch(stream, &batch, &sent, error);
        }
        mark_sent(output, sent);
        total_sent += sent;
    }
    *size += total_sent;
    return status;
}
