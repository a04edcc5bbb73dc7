/* The RSA key pairs of rsm.config.encryption.key.pairs, which wrap each segment's AES key.
 * Threads: immutable. */
#pragma once

#include "format/encryption.h"
#include "format/manifest.h"

struct kl_keyring;

/* Reads the key files, and checks that each private key unwraps what its public key wraps. With
 * encryption off, a pair that fails is left out with a warning, since only old segments need it.
 * Blocks. */
KL_MUST_USE enum kl_status kl_keyring_new(const struct kl_config *config,
                                          struct kl_keyring **keyring, struct kl_error *error);

/* Accepts NULL. */
void kl_keyring_free(struct kl_keyring *keyring);

/* If encryption is on, generates a key for a new segment and sets the manifest's encryption fields,
 * which are allocated in arena. */
KL_MUST_USE enum kl_status kl_keyring_generate(const struct kl_keyring *keyring,
                                               struct kl_arena *arena, struct kl_manifest *manifest,
                                               struct kl_data_key *key, struct kl_error *error);

/* Recovers the key of an encrypted segment. KL_DENIED if the keyring has no pair that can. */
KL_MUST_USE enum kl_status kl_keyring_unwrap(const struct kl_keyring *keyring,
                                             const struct kl_manifest *manifest,
                                             struct kl_data_key *key, struct kl_error *error);
