/* Status codes and error messages for operational failures. An error that is returned to a
 * client is an enum kl_wire_error instead.
 * Threads: any. */
#pragma once

#include "klamm/base/macros.h"

enum kl_status {
    KL_OK,
    KL_INVALID,     /* A setting, an argument or a peer's message is invalid. */
    KL_CORRUPT,     /* Stored bytes are damaged. */
    KL_UNSUPPORTED, /* The input is valid, but not supported. */
    KL_NOT_FOUND,
    KL_EXISTS,
    KL_DENIED,
    KL_BUSY,     /* The port or the lock is already in use. */
    KL_NO_SPACE, /* The disk or its quota is full. */
    KL_LIMIT,    /* Descriptors or memory ran out, or a limit of Klamm's was exceeded. */
    KL_IO,
    KL_AGAIN, /* The operation would block, or is not finished. */
    KL_TIMEOUT,
    KL_CLOSED,
    KL_CANCELLED,
};

/* The cause of a failure, as one line for an operator. The function that fails fills it in, and
 * the caller that decides on recovery logs it. A NULL kl_error pointer is always allowed. */
struct kl_error {
    char message[512];
};

/* Returns the status from the calling function unless it is KL_OK. */
#define KL_TRY(step)                                \
    do {                                            \
        const enum kl_status tried_status = (step); \
        if (tried_status != KL_OK) {                \
            return tried_status;                    \
        }                                           \
    } while (0)

const char *kl_status_name(enum kl_status status);

/* Sets the message and returns status. */
enum kl_status kl_fail(struct kl_error *error, enum kl_status status, const char *format, ...)
    KL_PRINTF(3, 4);

/* Sets the message, followed by ": " and errnum's text, and returns errnum as a status. */
enum kl_status kl_fail_errno(struct kl_error *error, int errnum, const char *format, ...)
    KL_PRINTF(3, 4);

/* Prepends the formatted text and ": " to the message. */
void kl_error_prefix(struct kl_error *error, const char *format, ...) KL_PRINTF(2, 3);
