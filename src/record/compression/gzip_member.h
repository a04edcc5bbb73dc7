/* Inflates one gzip member (RFC 1952). It accepts only what zlib accepts, because both the Java
 * client and librdkafka use zlib.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>

#include "klamm/base/buf.h"

struct kl_gzip_member;

struct kl_gzip_member *kl_gzip_member_new(void);
void kl_gzip_member_free(struct kl_gzip_member *member);

/* Prepares for a new member, even if the previous member has not ended. */
void kl_gzip_member_reset(struct kl_gzip_member *member);

/* Consumes bytes from the front of input, which must contain the whole rest of the member, and
 * appends up to room decompressed bytes to out. Returns an error message, or NULL on success. */
const char *kl_gzip_member_inflate(struct kl_gzip_member *member, struct kl_bytes *input,
                                   struct kl_buf *out, size_t room, bool *has_ended);
