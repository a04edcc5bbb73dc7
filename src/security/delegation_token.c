/* Computes the HMACs of delegation tokens, and checks their owners and expiry. */
#include "klamm/security/delegation_token.h"

#include "klamm/config/config.h"
#include "klamm/metadata/image.h"
#include "sasl/scram_keys.h"

struct kl_bytes kl_token_secret(const struct kl_config *config)
{
    return kl_str_bytes(kl_str_from(kl_config_text(config, KL_SET_TOKEN_SECRET_KEY)));
}

struct kl_bytes kl_token_hmac(struct kl_bytes secret, struct kl_str token_id,
                              struct kl_arena *arena)
{
    return kl_scram_hmac(KL_SCRAM_SHA_512, secret, token_id, arena);
}

bool kl_token_is_expired(const struct kl_token_image *token, int64_t wall_ms)
{
    return token->expiry_ms < wall_ms || token->max_ms < wall_ms;
}

bool kl_token_owner_is_valid(struct kl_principal owner)
{
    return kl_str_is(owner.type, "User") && owner.name.size > 0 &&
           !memchr(owner.name.data, '\0', owner.name.size);
}

struct kl_principal kl_token_choose_owner(struct kl_principal requester, struct kl_str type,
                                          struct kl_str name)
{
    return name.size == 0
               ? requester
               : (struct kl_principal){ .type = type.data ? type : KL_STR(""), .name = name };
}

/* This does not use printf, which would cut a name short at a zero byte. */
struct kl_str kl_principal_format(struct kl_principal principal, struct kl_arena *arena)
{
    const size_t size = principal.type.size + 1 + principal.name.size;
    char *text = kl_arena_alloc(arena, size);
    char *colon = mempcpy(text, principal.type.data, principal.type.size);
    *colon = ':';
    memcpy(colon + 1, principal.name.data, principal.name.size);
    return (struct kl_str){ text, size };
}

struct kl_principal kl_principal_parse(struct kl_str text)
{
    struct kl_str type = KL_STR("");
    kl_str_split(&text, ':', &type);
    return (struct kl_principal){ .type = type, .name = text.data ? text : KL_STR("") };
}
