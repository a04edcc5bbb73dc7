/* Small helpers over OpenSSL: error messages, base64, and the handling of secrets.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/arena.h"
#include "klamm/base/buf.h"
#include "klamm/base/status.h"

/* Like kl_fail, but appends the reason from OpenSSL's error queue, and clears the queue. */
enum kl_status kl_fail_openssl(struct kl_error *error, enum kl_status status, const char *format,
                               ...) KL_PRINTF(3, 4);

/* Appends standard, padded base64. */
void kl_base64_encode(struct kl_buf *out, struct kl_bytes bytes);

/* Accepts the standard or the URL-safe alphabet, with or without padding. */
bool kl_base64_decode(struct kl_str text, struct kl_arena *arena, struct kl_bytes *bytes);

/* Whether guess equals secret. It compares their SHA-256 digests in constant time, so the timing
 * does not show where they differ or whether their lengths match. */
bool kl_secret_matches(struct kl_bytes secret, struct kl_bytes guess);

/* Overwrites the contents before freeing them. */
void kl_buf_fini_secret(struct kl_buf *buf);
