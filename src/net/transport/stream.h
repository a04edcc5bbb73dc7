/* A stream is a connected socket, with or without TLS. All reads and writes of connections go
 * through it. Each transfer returns KL_OK, KL_AGAIN if the socket is not ready, KL_CLOSED if the
 * peer has gone, or KL_DENIED if TLS failed. For the last two, error has the cause.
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
    struct kl_buf unsent; /* Ciphertext that the kernel has not accepted yet. */
    bool has_ended;       /* The peer closed or TLS failed, so send no close_notify. */
};

/* The buffers of one read. A plaintext read fills direct and then spill; a TLS read uses only
 * spill. */
struct kl_stream_read_buffers {
    uint8_t *direct; /* The unfilled part of the current frame; may be empty. */
    size_t direct_size;
    uint8_t *spill; /* Has room for KL_TLS_RECORD_BYTES more than spill_size. */
    size_t spill_size;
};

/* Starts TLS as a client, and queues the ClientHello in unsent. Consumes tls. */
KL_MUST_USE enum kl_status kl_stream_begin_tls(struct kl_stream *stream, struct kl_tls *tls,
                                               struct kl_error *error);

static inline bool kl_stream_is_handshaking(const struct kl_stream *stream)
{
    return stream->tls && !kl_tls_is_established(stream->tls);
}

/* Closes the socket and frees the TLS session. */
void kl_stream_close(struct kl_stream *stream);

/* Reads once, and sets direct_size and spill_size to the bytes received. Under TLS both may be
 * zero, and the read may add handshake output to unsent. */
KL_MUST_USE enum kl_status kl_stream_read(struct kl_stream *stream,
                                          struct kl_stream_read_buffers *read,
                                          struct kl_error *error);

/* Writes as much of pieces as possible and sets *taken, which may be nonzero even with KL_AGAIN.
 * The last write or flush must have returned KL_OK, and the TLS handshake must be complete. With
 * has_more, some of the bytes may be held back, in unsent or by the kernel, to share a system call
 * or a packet with the write or sendfile that follows. */
KL_MUST_USE enum kl_status kl_stream_write(struct kl_stream *stream, struct iovec *pieces,
                                           size_t count, bool has_more, size_t *taken,
                                           struct kl_error *error);

/* Sends a file range with sendfile; plaintext only. Returns KL_IO if the range cannot be read. */
KL_MUST_USE enum kl_status kl_stream_send_file(struct kl_stream *stream, int fd, int64_t position,
                                               size_t size, size_t *taken, struct kl_error *error);

/* Sends the ciphertext in unsent. Returns KL_AGAIN if some remains. */
KL_MUST_USE enum kl_status kl_stream_flush(struct kl_stream *stream, struct kl_error *error);

/* Whether the socket's receive buffer holds bytes that could be part of a request. A lone TLS
 * close_notify does not count. */
bool kl_stream_has_input(const struct kl_stream *stream);
