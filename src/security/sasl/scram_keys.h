/* The hash and HMAC functions of SCRAM. Results are allocated in the arena.
 * Threads: any. */
#pragma once

#include "klamm/security/scram.h"

struct kl_bytes kl_scram_digest(enum kl_scram_hash hash, struct kl_bytes data,
                                struct kl_arena *arena);
struct kl_bytes kl_scram_hmac(enum kl_scram_hash hash, struct kl_bytes key, struct kl_str text,
                              struct kl_arena *arena);
