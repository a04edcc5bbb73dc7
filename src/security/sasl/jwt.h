/* Verifies signed JSON Web Tokens (RFC 7519) against JSON Web Key Sets (RFC 7517). Only public-key
 * algorithms are accepted: RS, PS and ES, each with 256, 384 or 512.
 * Threads: any; a key set is immutable. */
#pragma once

#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/status.h"
#include "klamm/config/settings.h"

struct kl_jwks;

/* Parses a key set. Keys that are not for signing, or are of an unsupported type, are skipped.
 * Fails if no key is left. */
KL_MUST_USE enum kl_status kl_jwks_parse(struct kl_bytes json, struct kl_jwks **keys,
                                         struct kl_error *error);
void kl_jwks_retain(struct kl_jwks *keys);
void kl_jwks_release(struct kl_jwks *keys);

struct kl_jwt_policy {
    const char *issuer;           /* NULL to accept any issuer. */
    struct kl_str_list audiences; /* The token must have one of these, unless the list is empty. */
    const char *subject_claim;
    int64_t clock_skew_ms;
};

struct kl_jwt_identity {
    const char *subject; /* Allocated in the arena. */
    int64_t expiry_ms;
};

/* Returns KL_NOT_FOUND if no key in the set verifies the signature, in which case a refreshed key
 * set might, and KL_DENIED for any other failure. An error message never contains a secret. */
KL_MUST_USE enum kl_status kl_jwt_verify(struct kl_str token, const struct kl_jwks *keys,
                                         const struct kl_jwt_policy *policy, int64_t wall_ms,
                                         struct kl_arena *arena, struct kl_jwt_identity *identity,
                                         struct kl_error *error);

/* Whether some key that suits the algorithm verifies the signature of text. If key_id is not NULL,
 * only keys with that id are tried. */
bool kl_jwks_verify(const struct kl_jwks *keys, const char *algorithm, const char *key_id,
                    struct kl_str text, struct kl_bytes signature);
