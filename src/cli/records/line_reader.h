/* Splits standard input into lines, without blocking the event loop.
 * Threads: the main thread. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/loop.h"

#define KL_MAX_LINE_BYTES (128 * KL_MIB)

struct kl_line_reader {
    int64_t line_number; /* Of the last line returned, counting from 1. */
    bool is_at_end;      /* The input has ended. Some lines may still be buffered. */

    /* Private. */
    struct kl_str delimiter;
    struct kl_buf buffer;
    size_t line_start;
    size_t scanned;
    int epoll_fd;
    struct kl_watch *watch; /* NULL for a regular file, which is always ready. */
};

/* Retains delimiter. If it is null, the whole input is one line. */
KL_MUST_USE enum kl_status kl_line_reader_init(struct kl_line_reader *reader, struct kl_loop *loop,
                                               struct kl_str delimiter, struct kl_error *error);
void kl_line_reader_fini(struct kl_line_reader *reader);

/* Reads more input, after kl_line_reader_next has returned false. Returns KL_AGAIN if there is none
 * yet, and the loop then wakes up when there is. Returns KL_LIMIT for a line that is too long. */
KL_MUST_USE enum kl_status kl_line_reader_fill(struct kl_line_reader *reader,
                                               struct kl_error *error);

/* Returns the next buffered line without its delimiter, valid until the next fill. The last line
 * of the input needs no delimiter. */
bool kl_line_reader_next(struct kl_line_reader *reader, struct kl_str *line);
