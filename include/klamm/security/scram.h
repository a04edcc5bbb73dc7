/* Derives and parses SCRAM credentials (RFC 5802), in the form that the metadata log stores.
 * Threads: any. */
#pragma once

#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/base/status.h"

/* The values are Kafka's. */
enum kl_scram_hash {
    KL_SCRAM_SHA_256 = 1,
    KL_SCRAM_SHA_512 = 2,
};

#define KL_SCRAM_MIN_ITERATIONS 4096
#define KL_SCRAM_MAX_ITERATIONS 16384

struct kl_scram_credential {
    struct kl_str user;
    enum kl_scram_hash hash;
    int32_t iterations;
    struct kl_bytes salt;
    struct kl_bytes stored_key;
    struct kl_bytes server_key;
};

struct kl_scram_credentials {
    struct kl_scram_credential *items;
    size_t count;
};

/* Computes SaltedPassword with the credential's hash, salt and iterations. This is PBKDF2, which is
 * slow by design. */
struct kl_bytes kl_scram_salt_password(const struct kl_scram_credential *credential,
                                       struct kl_str password, struct kl_arena *arena);

/* Sets the credential's stored_key and server_key, allocated in arena, using its hash. */
void kl_scram_derive_keys(struct kl_scram_credential *credential, struct kl_bytes salted_password,
                          struct kl_arena *arena);

/* Parses the value of klamm.scram.initial.credentials, which may be NULL, and hashes its passwords.
 * The syntax is that of kafka-storage --add-scram, repeated any number of times:
 * SCRAM-SHA-256=[name=ann,password=secret]. An error message never contains a secret. Threads: any
 * that may block. */
KL_MUST_USE enum kl_status kl_scram_parse_initial(const char *text, struct kl_arena *arena,
                                                  struct kl_scram_credentials *credentials,
                                                  struct kl_error *error);
