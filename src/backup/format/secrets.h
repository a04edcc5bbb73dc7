/* Encrypts the secrets in a backup with a key that is derived from klamm.backup.key.
 * Threads: owner only. Deriving a key takes a fraction of a second. */
#pragma once

#include "klamm/base/status.h"
#include "klamm/protocol/messages/klamm_backup_records.h"

/* Set passphrase, which may be NULL, and zero the rest. */
struct kl_backup_cipher {
    const char *passphrase;

    /* Private: the key that was last derived. */
    bool has_key;
    uint8_t salt[16];
    uint8_t key[32];
};

/* Sets the three byte fields of secret, in arena. They stay empty if there is no passphrase. */
void kl_backup_encrypt(struct kl_backup_cipher *cipher, struct kl_bytes plaintext,
                       struct kl_arena *arena, struct kl_backup_secret *secret);

/* KL_DENIED if the passphrase is wrong. There must be one. */
KL_MUST_USE enum kl_status kl_backup_decrypt(struct kl_backup_cipher *cipher,
                                             const struct kl_backup_secret *secret,
                                             struct kl_arena *arena, struct kl_bytes *plaintext,
                                             struct kl_error *error);
