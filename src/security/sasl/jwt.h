/* Signed JSON Web Tokens (RFC 7519), and the key sets that they are checked against (RFC 7517).
 * Only public-key algorithms are taken: RS, PS and ES with 256, 384 or 512.
 * Threads: any; a key set is immutable. */
#pragma once

#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/status.h"
#include "klamm/config/settings.h"

struct kl_jwks;

/* Skips keys that are not for signing, or of a type that we lack; fails if none is left. */
KL_MUST_USE enum kl_status kl_jwks_parse(struct kl_bytes json, struct kl_jwks **keys,
                                         struct kl_error *error);
void kl_jwks_retain(struct kl_jwks *keys);
void kl_jwks_release(struct kl_jwks *keys);

struct kl_jwt_policy {
    const char *issuer;           /* NULL for any. */
    struct kl_str_list audiences; /* The token must name one of them, unless there are none. */
    const char *subject_claim;
    int64_t clock_skew_ms;
};

struct kl_jwt_identity {
    const char *subject; /* In the arena. */
    int64_t expiry_ms;
};

/* KL_NOT_FOUND if no key in the set made the signature, which a newer set may change, and
 * KL_DENIED for any other fault. An error quotes nothing secret. */
KL_MUST_USE enum kl_status kl_jwt_verify(struct kl_str token, const struct kl_jwks *keys,
                                         const struct kl_jwt_policy *policy, int64_t wall_ms,
                                         struct kl_arena *arena, struct kl_jwt_identity *identity,
                                         struct kl_error *error);

/* Whether a key that fits the algorithm, and has key_id if that is not NULL, signed the text. */
bool kl_jwks_verify(const struct kl_jwks *keys, const char *algorithm, const char *key_id,
                    struct kl_str text, struct kl_bytes signature);
