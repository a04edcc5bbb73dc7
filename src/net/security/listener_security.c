/* Loads a listener's TLS and SASL contexts, and detects changes in the security settings. */
#include "security/listener_security.h"

#include "client/credentials.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "klamm/net/security.h"
#include "klamm/net/socket_server.h"

enum kl_status kl_listener_security_take_tls(struct kl_listener_security *security,
                                             const struct kl_listener_config *listener,
                                             const struct kl_tls_set *set, struct kl_error *error)
{
    if (!kl_protocol_has_tls(listener->protocol)) {
        return KL_OK;
    }
    struct kl_tls_context *context = kl_tls_set_context(set, listener->name, KL_TLS_SERVER);
    if (!context) {
        return kl_fail(error, KL_INVALID, "listener %s: its key store was not loaded",
                       listener->name);
    }
    kl_tls_context_retain(context);
    kl_tls_context_release(security->tls);
    security->tls = context;
    return KL_OK;
}

enum kl_status kl_listener_security_load_sasl(struct kl_listener_security *security,
                                              const struct kl_config *config,
                                              const struct kl_listener_config *listener,
                                              struct kl_rcu_pointer *image, struct kl_error *error)
{
    const char *name = listener->name;
    struct kl_sasl_context *context = NULL;
    if (kl_protocol_has_sasl(listener->protocol)) {
        const enum kl_status status =
            kl_sasl_server_context_new(config, name, image, &context, error);
        if (status != KL_OK) {
            kl_error_prefix(error, "listener %s", name);
            return status;
        }
    }
    kl_sasl_context_release(security->sasl);
    security->sasl = context;
    security->max_sasl_frame_bytes =
        (size_t)kl_config_for_listener(config, KL_SET_SASL_SERVER_MAX_RECEIVE_SIZE, name)->number;
    return KL_OK;
}

void kl_socket_server_check_security(struct kl_config *config, const struct kl_config *checked,
                                     struct kl_findings *findings)
{
    if (checked && !kl_tls_settings_differ(checked, config)) {
        return;
    }
    kl_tls_set_check(config, findings);
    KL_EACH(listener, kl_config_node(config)->listeners) {
        if (kl_protocol_has_sasl(listener->protocol)) {
            kl_sasl_server_check(config, listener->name, findings);
        }
    }
    kl_credentials_check_logins(config, findings);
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

bool kl_socket_server_is_security_key(struct kl_str key)
{
    /* Skip the "listener.name.NAME." prefix, because NAME itself may be "ssl" or "sasl". */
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
        if (kl_socket_server_is_security_key(kl_str_from(kl_setting_row(id)->name)) &&
            kl_config_differs(a, b, id)) {
            return true;
        }
    }
    return false;
}

static bool has_tls_listener_beyond(const struct kl_config *config, const struct kl_config *other)
{
    KL_EACH(listener, kl_config_node(config)->listeners) {
        const struct kl_listener_config *same =
            kl_node_listener(kl_config_node(other), listener->name);
        if (kl_protocol_has_tls(listener->protocol) &&
            (!same || same->protocol != listener->protocol)) {
            return true;
        }
    }
    return false;
}

bool kl_tls_settings_differ(const struct kl_config *a, const struct kl_config *b)
{
    return kl_security_settings_differ(a, b) || has_tls_listener_beyond(a, b) ||
           has_tls_listener_beyond(b, a);
}
