/* Parses an HTTP Authorization header, and compares its secret with the token. */
#include "klamm/security/http_token.h"

#include "klamm/base/crypto.h"

bool kl_http_token_matches(struct kl_str token, struct kl_str authorization)
{
    struct kl_str scheme;
    struct kl_str rest = authorization;
    if (!kl_str_split(&rest, ' ', &scheme) || !rest.data) {
        return false;
    }
    rest = kl_str_trim(rest);
    if (kl_str_is_nocase(scheme, "Bearer")) {
        return kl_secret_matches(kl_str_bytes(token), kl_str_bytes(rest));
    }
    struct kl_arena arena = { 0 };
    struct kl_bytes decoded;
    bool matches = false;
    if (kl_str_is_nocase(scheme, "Basic") && kl_base64_decode(rest, &arena, &decoded)) {
        struct kl_str user;
        struct kl_str password = kl_bytes_str(decoded);
        matches = kl_str_split(&password, ':', &user) && password.data &&
                  kl_secret_matches(kl_str_bytes(token), kl_str_bytes(password));
    }
    kl_arena_fini(&arena);
    return matches;
}
