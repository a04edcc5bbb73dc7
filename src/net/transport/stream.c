/* Reads and writes a connected socket, encrypting and decrypting if it uses TLS. */
#include "transport/stream.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "klamm/base/alloc.h"

/* The maximum amounts of ciphertext in one system call. */
#define MAX_RECEIVE_BYTES (96 * KL_KIB)
#define MAX_UNSENT_BYTES (160 * KL_KIB)

/* The size of a close_notify record under an AEAD cipher. A record that holds a request is
 * larger. */
#define CLOSE_NOTIFY_BYTES 31

static enum kl_status socket_failure(struct kl_error *error)
{
    if (errno == EAGAIN || errno == EINTR) {
        return KL_AGAIN;
    }
    kl_fail_errno(error, errno, "the connection failed");
    return KL_CLOSED;
}

/* A peer may never read the rest, and only its size is charged to the memory budget. So the buffer
 * keeps no more than that. */
static void shrink_unsent(struct kl_buf *unsent)
{
    if (unsent->capacity == unsent->size) {
        return;
    }
    if (unsent->size == 0) {
        kl_buf_fini(unsent);
    } else {
        unsent->data = kl_realloc(unsent->data, unsent->size, 1);
        unsent->capacity = unsent->size;
    }
}

enum kl_status kl_stream_flush(struct kl_stream *stream, struct kl_error *error)
{
    struct kl_buf *unsent = &stream->unsent;
    enum kl_status status = KL_OK;
    if (unsent->size > 0) {
        const ssize_t size = send(stream->fd, unsent->data, unsent->size, MSG_NOSIGNAL);
        if (size < 0) {
            status = socket_failure(error);
        } else {
            kl_buf_consume(unsent, (size_t)size);
            status = unsent->size > 0 ? KL_AGAIN : KL_OK;
        }
    }
    shrink_unsent(unsent);
    return status;
}

/* Tries once to send a final TLS alert, and ignores failure. */
static void try_to_flush(struct kl_stream *stream)
{
    const enum kl_status status = kl_stream_flush(stream, NULL);
    (void)status;
}

enum kl_status kl_stream_begin_tls(struct kl_stream *stream, struct kl_tls *tls,
                                   struct kl_error *error)
{
    stream->tls = tls;
    uint8_t plain[KL_TLS_RECORD_BYTES];
    size_t size = 0;
    return kl_tls_receive(tls, KL_BYTES_EMPTY, plain, &size, &stream->unsent, error) == KL_OK
               ? KL_OK
               : KL_DENIED;
}

void kl_stream_close(struct kl_stream *stream)
{
    if (stream->tls) {
        if (!stream->has_ended) {
            kl_tls_shutdown(stream->tls, &stream->unsent);
            try_to_flush(stream);
        }
        kl_tls_free(stream->tls);
    }
    kl_buf_fini(&stream->unsent);
    close(stream->fd);
    *stream = (struct kl_stream){ .fd = -1 };
}

static enum kl_status read_result(struct kl_stream *stream, ssize_t size, struct kl_error *error)
{
    if (size > 0) {
        return KL_OK;
    }
    const enum kl_status status = size < 0
                                      ? socket_failure(error)
                                      : kl_fail(error, KL_CLOSED, "the peer closed the connection");
    stream->has_ended = stream->has_ended || status == KL_CLOSED;
    return status;
}

static enum kl_status read_encrypted(struct kl_stream *stream, struct kl_stream_read_buffers *read,
                                     struct kl_error *error)
{
    if (stream->has_ended) {
        return read_result(stream, 0, error);
    }
    uint8_t received[MAX_RECEIVE_BYTES];
    const ssize_t size = recv(stream->fd, received, KL_MIN(sizeof(received), read->spill_size), 0);
    enum kl_status status = read_result(stream, size, error);
    if (status != KL_OK) {
        return status;
    }
    read->direct_size = 0;
    status = kl_tls_receive(stream->tls, (struct kl_bytes){ received, (size_t)size }, read->spill,
                            &read->spill_size, &stream->unsent, error);
    if (status == KL_CLOSED) {
        /* The data before the close_notify is valid, so return it. Shutting down the read side
         * makes the socket readable, so the next read reports the end even if the peer keeps the
         * TCP connection open. */
        stream->has_ended = true;
        shutdown(stream->fd, SHUT_RD);
    } else if (status != KL_OK) {
        try_to_flush(stream);
        stream->has_ended = true;
        return KL_DENIED;
    }
    return KL_OK;
}

enum kl_status kl_stream_read(struct kl_stream *stream, struct kl_stream_read_buffers *read,
                              struct kl_error *error)
{
    if (stream->tls) {
        return read_encrypted(stream, read, error);
    }
    struct iovec pieces[] = { { read->direct, read->direct_size },
                              { read->spill, read->spill_size } };
    struct msghdr message = { .msg_iov = pieces, .msg_iovlen = KL_COUNT_OF(pieces) };
    const ssize_t size = read->direct_size == 0 ? recv(stream->fd, read->spill, read->spill_size, 0)
                                                : recvmsg(stream->fd, &message, 0);
    if (size > 0) {
        read->direct_size = KL_MIN(read->direct_size, (size_t)size);
        read->spill_size = (size_t)size - read->direct_size;
    }
    return read_result(stream, size, error);
}

/* Splits iovecs into TLS records. Small pieces are copied together into one record; a full
 * record within one piece is not copied. */
struct record_splitter {
    const struct iovec *piece;
    const struct iovec *end;
    size_t offset;
    uint8_t gathered[KL_TLS_RECORD_BYTES];
};

static struct kl_bytes next_record(struct record_splitter *splitter)
{
    struct kl_bytes record = { splitter->gathered, 0 };
    while (splitter->piece < splitter->end && record.size < KL_TLS_RECORD_BYTES) {
        const uint8_t *data = (const uint8_t *)splitter->piece->iov_base + splitter->offset;
        const size_t size =
            KL_MIN(splitter->piece->iov_len - splitter->offset, KL_TLS_RECORD_BYTES - record.size);
        if (size == KL_TLS_RECORD_BYTES) {
            record.data = data;
        } else {
            memcpy(splitter->gathered + record.size, data, size);
        }
        record.size += size;
        splitter->offset += size;
        if (splitter->offset == splitter->piece->iov_len) {
            splitter->piece++;
            splitter->offset = 0;
        }
    }
    return record;
}

/* Encrypts at most MAX_UNSENT_BYTES ahead of what the kernel accepts, so a client that does not
 * read holds little memory. */
static enum kl_status write_encrypted(struct kl_stream *stream, const struct iovec *pieces,
                                      size_t count, bool has_more, size_t *taken,
                                      struct kl_error *error)
{
    struct record_splitter splitter;
    splitter.piece = pieces;
    splitter.end = pieces + count;
    splitter.offset = 0;
    enum kl_status status = KL_OK;
    while (status == KL_OK && splitter.piece < splitter.end) {
        const struct kl_bytes record = next_record(&splitter);
        if (record.size == KL_TLS_RECORD_BYTES && stream->unsent.size == 0) {
            kl_buf_reserve(&stream->unsent, MAX_UNSENT_BYTES);
        }
        if (kl_tls_send(stream->tls, record, &stream->unsent, error) != KL_OK) {
            return KL_DENIED;
        }
        *taken += record.size;
        if ((splitter.piece == splitter.end && !has_more) ||
            stream->unsent.size > MAX_UNSENT_BYTES - 2 * KL_TLS_RECORD_BYTES) {
            status = kl_stream_flush(stream, error);
        }
    }
    return status;
}

enum kl_status kl_stream_write(struct kl_stream *stream, struct iovec *pieces, size_t count,
                               bool has_more, size_t *taken, struct kl_error *error)
{
    *taken = 0;
    if (stream->tls) {
        return write_encrypted(stream, pieces, count, has_more, taken, error);
    }
    /* Use MSG_MORE and not TCP_CORK around the whole reply: under BBR, corking costs more CPU
     * than it saves in packets. */
    const int flags = MSG_NOSIGNAL | (has_more ? MSG_MORE : 0);
    const struct msghdr message = { .msg_iov = pieces, .msg_iovlen = count };
    const ssize_t size = count == 1 ? send(stream->fd, pieces->iov_base, pieces->iov_len, flags)
                                    : sendmsg(stream->fd, &message, flags);
    if (size < 0) {
        return socket_failure(error);
    }
    *taken = (size_t)size;
    return KL_OK;
}

enum kl_status kl_stream_send_file(struct kl_stream *stream, int fd, int64_t position, size_t size,
                                   size_t *taken, struct kl_error *error)
{
    off_t offset = position;
    const ssize_t sent = sendfile(stream->fd, fd, &offset, size);
    *taken = sent < 0 ? 0 : (size_t)sent;
    if (sent == 0 || (sent < 0 && errno == EIO)) {
        return kl_fail(error, KL_IO, "the records of a queued reply can no longer be read");
    }
    return sent < 0 ? socket_failure(error) : KL_OK;
}

bool kl_stream_has_input(const struct kl_stream *stream)
{
    int size = 0;
    return ioctl(stream->fd, FIONREAD, &size) == 0 && size > (stream->tls ? CLOSE_NOTIFY_BYTES : 0);
}
