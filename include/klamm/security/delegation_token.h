/* The rules of delegation tokens (KIP-48) that the controller, the API handlers and SCRAM share. A
 * token's password is the HMAC of its id under delegation.token.secret.key. It is never stored.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/arena.h"
#include "klamm/security/access.h"

struct kl_config;
struct kl_token_image;

#define KL_TOKEN_HMAC_BYTES 64

/* Returns delegation.token.secret.key, which lives as long as config. If it is empty, tokens are
 * disabled. */
struct kl_bytes kl_token_secret(const struct kl_config *config);

/* Returns KL_TOKEN_HMAC_BYTES, allocated in arena. */
struct kl_bytes kl_token_hmac(struct kl_bytes secret, struct kl_str token_id,
                              struct kl_arena *arena);

bool kl_token_is_expired(const struct kl_token_image *token, int64_t wall_ms);

/* Whether a session can run as this principal. A SASL session's principal is always a User, and its
 * name has no zero byte, so a token of any other owner would log in as someone else. */
bool kl_token_owner_is_valid(struct kl_principal owner);

/* Returns the owner that a CreateDelegationToken request names (KIP-373), or requester if name is
 * empty. */
struct kl_principal kl_token_choose_owner(struct kl_principal requester, struct kl_str type,
                                          struct kl_str name);

/* These convert a principal to and from the text that token records and ACLs hold, such as
 * "User:ann". The parsed principal points into text. */
struct kl_str kl_principal_format(struct kl_principal principal, struct kl_arena *arena);
struct kl_principal kl_principal_parse(struct kl_str text);
