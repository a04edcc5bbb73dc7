/* Inflates one gzip member, and accepts only what zlib accepts, since both the Java client and
 * librdkafka inflate with zlib.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>

#include "klamm/base/buf.h"

struct kl_gzip_member;

struct kl_gzip_member *kl_gzip_member_new(void);
void kl_gzip_member_free(struct kl_gzip_member *member);

/* Forgets the previous member, whether or not it has ended. */
void kl_gzip_member_reset(struct kl_gzip_member *member);

/* Takes from the front of input, which holds all that is left of the member, and appends up to room
 * bytes to out. Returns a fault, or NULL. */
const char *kl_gzip_member_inflate(struct kl_gzip_member *member, struct kl_bytes *input,
                                   struct kl_buf *out, size_t room, bool *has_ended);
