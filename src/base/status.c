/* Formats error messages, and maps errno values to status codes. */
#include "klamm/base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define CUT_MARK "..."

const char *kl_status_name(enum kl_status status)
{
    static const char *const names[] = {
        [KL_OK] = "ok",
        [KL_INVALID] = "invalid",
        [KL_CORRUPT] = "corrupt",
        [KL_UNSUPPORTED] = "unsupported",
        [KL_NOT_FOUND] = "not found",
        [KL_EXISTS] = "already exists",
        [KL_DENIED] = "denied",
        [KL_BUSY] = "in use",
        [KL_NO_SPACE] = "out of space",
        [KL_LIMIT] = "over a limit",
        [KL_IO] = "I/O error",
        [KL_AGAIN] = "would block",
        [KL_TIMEOUT] = "timed out",
        [KL_CLOSED] = "closed",
        [KL_CANCELLED] = "cancelled",
    };
    return names[status];
}

static enum kl_status status_of(int errnum)
{
    switch (errnum) {
    case ENOENT:
        return KL_NOT_FOUND;
    case EEXIST:
    case ENOTEMPTY:
        return KL_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS:
        return KL_DENIED;
    case EADDRINUSE:
    case EBUSY:
        return KL_BUSY;
    case ENOSPC:
    case EDQUOT:
        return KL_NO_SPACE;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return KL_LIMIT;
    case EAGAIN:
        return KL_AGAIN;
    case ETIMEDOUT:
        return KL_TIMEOUT;
    case ECONNRESET:
    case EPIPE:
        return KL_CLOSED;
    default:
        return KL_IO;
    }
}

/* Truncates text to at most size bytes, at a UTF-8 character boundary and ending in "...". */
static void shorten(char *text, size_t size)
{
    if (strlen(text) <= size) {
        return;
    }
    size -= strlen(CUT_MARK);
    while (size > 0 && ((unsigned char)text[size] & 0xc0) == 0x80) {
        size--;
    }
    memcpy(text + size, CUT_MARK, sizeof(CUT_MARK));
}

/* Sets the message to the formatted text, followed by ": " and cause if cause is not NULL. If
 * both do not fit, the text is shortened first, so that a long path or key leaves up to half of
 * the space for the cause. */
KL_PRINTF(3, 0)
static void describe(struct kl_error *error, const char *cause, const char *format, va_list args)
{
    if (!error) {
        return;
    }
    /* Format into a temporary buffer, because an argument may point to error->message. */
    const size_t room = sizeof(error->message) - 1;
    char text[2 * sizeof(error->message) + 2];
    (void)vsnprintf(text, sizeof(text), format, args);
    if (cause) {
        shorten(text, room - KL_MIN(strlen(": ") + strlen(cause), room / 2));
        const size_t size = strlen(text);
        (void)snprintf(text + size, sizeof(text) - size, ": %s", cause);
    }
    shorten(text, room);
    memcpy(error->message, text, strlen(text) + 1);
}

enum kl_status kl_fail(struct kl_error *error, enum kl_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    describe(error, NULL, format, args);
    va_end(args);
    return status;
}

enum kl_status kl_fail_errno(struct kl_error *error, int errnum, const char *format, ...)
{
    char text[128];
    va_list args;
    va_start(args, format);
    describe(error, strerror_r(errnum, text, sizeof(text)), format, args);
    va_end(args);
    return status_of(errnum);
}

void kl_error_prefix(struct kl_error *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    describe(error, error ? error->message : NULL, format, args);
    va_end(args);
}
