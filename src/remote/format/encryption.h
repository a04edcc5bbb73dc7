/* Encrypts a chunk or an index with its segment's own key, using AES-256-GCM. The result is a
 * 12-byte IV, the ciphertext and a 16-byte tag.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/buf.h"

#define KL_DATA_KEY_BYTES 32
#define KL_ENCRYPTION_OVERHEAD_BYTES 28

struct kl_data_key {
    uint8_t secret[KL_DATA_KEY_BYTES];
    struct kl_bytes aad; /* Authenticated with each chunk. Stored in the manifest. */
};

/* Appends the encrypted form of plain to out. */
void kl_encrypt_chunk(const struct kl_data_key *key, struct kl_bytes plain, struct kl_buf *out);

/* stored must be longer than the overhead, and plain must have room for the difference. Returns
 * false if the tag does not match. */
KL_MUST_USE bool kl_decrypt_chunk(const struct kl_data_key *key, struct kl_bytes stored,
                                  uint8_t *plain);
