/* Parses the GS2 header (RFC 5801), with which the first SCRAM and OAUTHBEARER messages start. */
#include "sasl/internal.h"

struct kl_str kl_gs2_unescape(struct kl_str name, struct kl_arena *arena)
{
    char *plain = kl_arena_alloc(arena, name.size + 1);
    size_t size = 0;
    for (size_t i = 0; i < name.size; i++) {
        const struct kl_str rest = { name.data + i, name.size - i };
        const bool is_comma = kl_str_starts_with(rest, KL_STR("=2C"));
        if (is_comma || kl_str_starts_with(rest, KL_STR("=3D"))) {
            plain[size++] = is_comma ? ',' : '=';
            i += 2;
        } else if (name.data[i] == '=' || name.data[i] == '\0') {
            return KL_STR_NULL;
        } else {
            plain[size++] = name.data[i];
        }
    }
    plain[size] = '\0';
    return (struct kl_str){ plain, size };
}

bool kl_gs2_take_header(struct kl_str *message, struct kl_arena *arena,
                        struct kl_str *authorization_id)
{
    struct kl_str binding;
    struct kl_str id;
    *authorization_id = KL_STR_NULL;
    /* "y" means that the client supports channel binding but believes that the server does not. */
    if (!kl_str_split(message, ',', &binding) || !kl_str_split(message, ',', &id) ||
        !message->data || !(kl_str_is(binding, "n") || kl_str_is(binding, "y"))) {
        return false;
    }
    if (id.size == 0 || kl_str_is(id, "a=")) {
        return true;
    }
    if (kl_str_starts_with(id, KL_STR("a="))) {
        *authorization_id = kl_gs2_unescape((struct kl_str){ id.data + 2, id.size - 2 }, arena);
    }
    return authorization_id->data != NULL;
}
