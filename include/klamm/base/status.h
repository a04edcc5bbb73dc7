/* Operational failures. A refusal that a client should see is an enum kl_wire_error instead.
 * Threads: any. */
#pragma once

#include "klamm/base/macros.h"

enum kl_status {
    KL_OK,
    KL_INVALID,     /* A setting, an argument or a peer's message makes no sense. */
    KL_CORRUPT,     /* Stored bytes are damaged. */
    KL_UNSUPPORTED, /* Well formed, but not something that we can do. */
    KL_NOT_FOUND,
    KL_EXISTS,
    KL_DENIED,
    KL_BUSY,     /* Someone else holds the port or the lock. */
    KL_NO_SPACE, /* The disk or its quota is full. */
    KL_LIMIT,    /* Out of descriptors, or past a bound of our own. */
    KL_IO,
    KL_AGAIN, /* It would block. */
    KL_TIMEOUT,
    KL_CLOSED,
    KL_CANCELLED,
};

/* The cause of a failure, as one line for an operator. The function that fails fills it in, and
 * the caller that decides on recovery logs it. A NULL kl_error pointer is always allowed. */
struct kl_error {
    char message[512];
};

const char *kl_status_name(enum kl_status status);

/* Sets the message and returns status. */
enum kl_status kl_fail(struct kl_error *error, enum kl_status status, const char *format, ...)
    KL_PRINTF(3, 4);

/* Sets the message, followed by ": " and errnum's text, and returns errnum as a status. */
enum kl_status kl_fail_errno(struct kl_error *error, int errnum, const char *format, ...)
    KL_PRINTF(3, 4);

/* Puts context and ": " in front of the message. */
void kl_error_prefix(struct kl_error *error, const char *format, ...) KL_PRINTF(2, 3);
