/* Reads standard input when it is ready, and finds the delimiters in it. */
#include "records/line_reader.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#define READ_BYTES (256 * KL_KIB)

static void on_ready(void *arg, unsigned events)
{
    (void)events;
    const struct kl_line_reader *reader = arg;
    kl_watch_set(reader->watch, 0);
}

enum kl_status kl_line_reader_init(struct kl_line_reader *reader, struct kl_loop *loop,
                                   struct kl_str delimiter, struct kl_error *error)
{
    /* Watching standard input directly would make it non-blocking, for the shell and the other
     * processes that share it too. So the loop watches an epoll instance that holds it. */
    *reader =
        (struct kl_line_reader){ .delimiter = delimiter, .epoll_fd = epoll_create1(EPOLL_CLOEXEC) };
    struct epoll_event event = { .events = EPOLLIN };
    if (reader->epoll_fd < 0 || epoll_ctl(reader->epoll_fd, EPOLL_CTL_ADD, STDIN_FILENO, &event)) {
        return errno == EPERM ? KL_OK : kl_fail_errno(error, errno, "cannot watch the input");
    }
    const enum kl_status status =
        kl_watch_open(loop, reader->epoll_fd, on_ready, reader, &reader->watch);
    return status == KL_OK ? KL_OK : kl_fail(error, status, "cannot watch the input");
}

void kl_line_reader_fini(struct kl_line_reader *reader)
{
    if (reader->watch) {
        kl_watch_close(reader->watch);
    }
    close(reader->epoll_fd);
    kl_buf_fini(&reader->buffer);
}

enum kl_status kl_line_reader_fill(struct kl_line_reader *reader, struct kl_error *error)
{
    if (reader->line_start > 0) {
        kl_buf_consume(&reader->buffer, reader->line_start);
        reader->scanned -= reader->line_start;
        reader->line_start = 0;
    }
    if (reader->buffer.size > KL_MAX_LINE_BYTES) {
        return kl_fail(error, KL_LIMIT, "it is longer than 128 MiB");
    }
    struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
    if (reader->watch && poll(&input, 1, 0) <= 0) {
        kl_watch_set(reader->watch, KL_READABLE);
        return KL_AGAIN;
    }
    const ssize_t size =
        read(STDIN_FILENO, kl_buf_reserve(&reader->buffer, READ_BYTES), READ_BYTES);
    if (size < 0) {
        return errno == EAGAIN ? KL_AGAIN : kl_fail_errno(error, errno, "cannot read the input");
    }
    reader->buffer.size += (size_t)size;
    reader->is_at_end = size == 0;
    return KL_OK;
}

bool kl_line_reader_next(struct kl_line_reader *reader, struct kl_str *line)
{
    const struct kl_str text = kl_buf_str(&reader->buffer);
    const struct kl_str delimiter = reader->delimiter;
    const char *found = delimiter.data
                            ? memmem(text.data + reader->scanned, text.size - reader->scanned,
                                     delimiter.data, delimiter.size)
                            : NULL;
    const bool has_last_line =
        reader->line_start < text.size || (!delimiter.data && reader->line_number == 0);
    if (!found && !(reader->is_at_end && has_last_line)) {
        /* The first part of a delimiter may be at the end. */
        reader->scanned = text.size - KL_MIN(text.size - reader->line_start, delimiter.size);
        return false;
    }
    const size_t end = found ? (size_t)(found - text.data) : text.size;
    *line = (struct kl_str){ text.data + reader->line_start, end - reader->line_start };
    reader->line_start = reader->scanned = found ? end + delimiter.size : end;
    reader->line_number++;
    return true;
}
