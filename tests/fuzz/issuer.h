/* A test OAuth issuer with a per-process key. It signs JWTs, and provides its key set (JWKS). */
#pragma once

#include <openssl/evp.h>

#include "klamm/base/arena.h"

/* A P-256 key. Lasts as long as the process, as does the key set. */
EVP_PKEY *fuzz_issuer_key(void);
struct kl_bytes fuzz_issuer_jwks(void);

/* Signs with ES256, whatever the header says. */
struct kl_str fuzz_issuer_sign(struct kl_bytes header, struct kl_bytes claims,
                               struct kl_arena *arena);

#define FUZZ_TOKEN_HEADER "{\"alg\":\"ES256\",\"kid\":\"k\"}"
#define FUZZ_TOKEN_CLAIMS "{\"sub\":\"ann\",\"iss\":\"i\",\"aud\":[\"a\"],\"nbf\":1,\"exp\":9e11}"
