/* The SCRAM keys of delegation tokens. A token's SCRAM password is its HMAC in base64. Deriving the
 * keys is slow by design, and the workers of a job all log in with one token, so the keys of
 * recently used tokens are cached.
 * Threads: any. */
#pragma once

#include "klamm/security/scram.h"

struct kl_token_keys;

/* Copies secret. The result is freed with arena. */
struct kl_token_keys *kl_token_keys_new(struct kl_bytes secret, struct kl_arena *arena);

/* Both set the stored_key and server_key of credential, whose user is a token id, and allocate them
 * in arena. Every call for one id must pass the same hash, salt and iterations. kl_token_keys_find
 * returns false if the keys are not cached. kl_token_keys_derive must run on a worker. */
bool kl_token_keys_find(struct kl_token_keys *keys, struct kl_scram_credential *credential,
                        struct kl_arena *arena);
void kl_token_keys_derive(struct kl_token_keys *keys, struct kl_scram_credential *credential,
                          struct kl_arena *arena);
