/* A connected socket, with or without TLS: the one place where a connection's bytes move.
 * Every transfer gives KL_OK, KL_AGAIN when the socket is not ready, KL_CLOSED when the peer is
 * gone, or KL_DENIED when TLS failed; error has the cause of the last two.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "klamm/base/buf.h"
#include "klamm/base/status.h"
#include "klamm/security/tls.h"

struct kl_stream {
    int fd;
    struct kl_tls *tls;   /* NULL for plaintext. */
    struct kl_buf unsent; /* What TLS produced and the kernel has not taken. */
    bool has_ended;       /* The peer has, so it needs no farewell. */
};

/* Where a read may put bytes. It fills direct first, unless the stream is encrypted. */
struct kl_stream_read_buffers {
    uint8_t *direct; /* The rest of a frame that has begun; may be empty. */
    size_t direct_size;
    uint8_t *spill; /* Has room for KL_TLS_RECORD_BYTES more than spill_size. */
    size_t spill_size;
};

/* Consumes tls, and makes a client's first flight unsent. */
KL_MUST_USE enum kl_status kl_stream_begin_tls(struct kl_stream *stream, struct kl_tls *tls,
                                               struct kl_error *error);

static inline bool kl_stream_is_handshaking(const struct kl_stream *stream)
{
    return stream->tls && !kl_tls_is_established(stream->tls);
}

/* Closes the socket and frees the session. */
void kl_stream_close(struct kl_stream *stream);

/* Reads once, and sets both sizes to what arrived. Under TLS that may be nothing, and may leave
 * something unsent. */
KL_MUST_USE enum kl_status kl_stream_read(struct kl_stream *stream,
                                          struct kl_stream_read_buffers *read,
                                          struct kl_error *error);

/* Takes a prefix of the pieces, perhaps also when it gives KL_AGAIN. Nothing may be unsent, and a
 * handshake must be over. With is_file_next, they wait to share a packet with that file's bytes. */
KL_MUST_USE enum kl_status kl_stream_write(struct kl_stream *stream, struct iovec *pieces,
                                           size_t count, bool is_file_next, size_t *taken,
                                           struct kl_error *error);

/* Plaintext only. KL_IO if the file cannot supply the bytes. */
KL_MUST_USE enum kl_status kl_stream_send_file(struct kl_stream *stream, int fd, int64_t position,
                                               size_t size, size_t *taken, struct kl_error *error);

/* Sends what is unsent; KL_AGAIN while some remains. */
KL_MUST_USE enum kl_status kl_stream_flush(struct kl_stream *stream, struct kl_error *error);

/* Whether the kernel holds bytes that could be part of a request. */
bool kl_stream_has_input(const struct kl_stream *stream);
