#include "listener_security.h"

#include "klamm/config/config.h"
#include "klamm/net/server.h"

enum kl_status
kl_listener_security_init(struct kl_listener_security *security, const struct kl_config *config,
                          const struct kl_listener_config *listener, struct kl_cell *image,
                          const struct kl_listener_security *previous, struct kl_error *error)
{
    const char *name = listener->name;
    *security = (struct kl_listener_security){
        .max_login_frame_bytes =
            (size_t)kl_config_for_listener(config, KL_SET_SASL_SERVER_MAX_RECEIVE_SIZE, name)
                ->number,
    };
    enum kl_status status = KL_OK;
    if (kl_protocol_has_tls(listener->protocol)) {
        status = kl_tls_context_new(config, name, KL_TLS_SERVER, previous ? previous->tls : NULL,
                                    &security->tls, error);
    }
    if (status == KL_OK && kl_protocol_has_sasl(listener->protocol)) {
        status = kl_sasl_server_context_new(config, name, image, &security->sasl, error);
    }
    if (status != KL_OK) {
        kl_listener_security_fini(security);
        kl_error_prefix(error, "listener %s", name);
    }
    return status;
}

void kl_listener_security_copy(struct kl_listener_security *to,
                               const struct kl_listener_security *from)
{
    *to = *from;
    if (to->tls) {
        kl_tls_context_retain(to->tls);
    }
    if (to->sasl) {
        kl_sasl_context_retain(to->sasl);
    }
}

void kl_listener_security_fini(struct kl_listener_security *security)
{
    if (security->tls) {
        kl_tls_context_release(security->tls);
    }
    if (security->sasl) {
        kl_sasl_context_release(security->sasl);
    }
    *security = (struct kl_listener_security){ 0 };
}

bool kl_net_is_security_key(struct kl_str key)
{
    /* The listener's own name may well be "ssl". */
    if (kl_str_starts_with(key, KL_STR("listener.name."))) {
        struct kl_str word;
        for (int i = 0; i < 3 && kl_str_split(&key, '.', &word); i++) {
        }
    }
    static const char *const words[] = { "ssl.", "sasl.", "jaas." };
    for (size_t i = 0; key.data && i < KL_COUNT_OF(words); i++) {
        if (memmem(key.data, key.size, words[i], strlen(words[i]))) {
            return true;
        }
    }
    return false;
}

bool kl_security_settings_differ(const struct kl_config *a, const struct kl_config *b)
{
    for (enum kl_setting id = KL_SET_NONE + 1; a != b && id < KL_SET_COUNT; id++) {
        if (kl_net_is_security_key(kl_str_from(kl_setting_row(id)->name)) &&
            kl_config_differs(a, b, id)) {
            return true;
        }
    }
    return false;
}
