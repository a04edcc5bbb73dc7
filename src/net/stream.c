#include "stream.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

static enum kl_status socket_failure(struct kl_error *error)
{
    if (errno == EAGAIN || errno == EINTR) {
        return KL_AGAIN;
    }
    kl_fail_errno(error, errno, "the connection failed");
    return KL_CLOSED;
}

void kl_stream_close(struct kl_stream *stream)
{
    close(stream->fd);
    *stream = (struct kl_stream){ .fd = -1 };
}

enum kl_status kl_stream_read(struct kl_stream *stream, struct kl_read *read,
                              struct kl_error *error)
{
    ssize_t size = 0;
    if (read->direct_size == 0) {
        size = recv(stream->fd, read->spill, read->spill_size, 0);
    } else {
        struct iovec pieces[] = { { read->direct, read->direct_size },
                                  { read->spill, read->spill_size } };
        struct msghdr message = { .msg_iov = pieces, .msg_iovlen = KL_COUNT_OF(pieces) };
        size = recvmsg(stream->fd, &message, 0);
    }
    if (size <= 0) {
        return size < 0 ? socket_failure(error)
                        : kl_fail(error, KL_CLOSED, "the peer closed the connection");
    }
    read->direct_size = KL_MIN(read->direct_size, (size_t)size);
    read->spill_size = (size_t)size - read->direct_size;
    return KL_OK;
}

enum kl_status kl_stream_write(struct kl_stream *stream, struct iovec *pieces, size_t count,
                               bool has_more, size_t *taken, struct kl_error *error)
{
    const int flags = MSG_NOSIGNAL | (has_more ? MSG_MORE : 0);
    const struct msghdr message = { .msg_iov = pieces, .msg_iovlen = count };
    const ssize_t size = count == 1 ? send(stream->fd, pieces->iov_base, pieces->iov_len, flags)
                                    : sendmsg(stream->fd, &message, flags);
    *taken = size < 0 ? 0 : (size_t)size;
    return size < 0 ? socket_failure(error) : KL_OK;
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

enum kl_status kl_stream_flush(struct kl_stream *stream, struct kl_error *error)
{
    (void)stream;
    (void)error;
    return KL_OK;
}

bool kl_stream_has_input(const struct kl_stream *stream)
{
    int size = 0;
    return ioctl(stream->fd, FIONREAD, &size) == 0 && size > 0;
}
