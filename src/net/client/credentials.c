/* Loads and validates the TLS and SASL credentials that this node uses to connect to other
 * nodes. */
#include "client/credentials.h"

#include <pthread.h>
#include <stdatomic.h>

#include "klamm/base/assert.h"
#include "klamm/base/logging.h"
#include "klamm/base/vec.h"
#include "klamm/config/config.h"
#include "security/node_tls.h"

/* Incremented by each reload, which makes the credentials of all clients in the process stale. */
static atomic_uint generation;

/* The last logins that loaded, for brokers and for controllers. A JAAS file that is shared between
 * nodes can be damaged on all of them at once, and new connections must still log in. */
static struct login {
    struct kl_config *config;
    struct kl_sasl_context *context;
} last_logins[2];
static pthread_mutex_t last_logins_mutex = PTHREAD_MUTEX_INITIALIZER;

static void release_login(struct login *login)
{
    if (login->context) {
        kl_sasl_context_release(login->context);
        kl_config_release(login->config);
    }
    *login = (struct login){ 0 };
}

/* A check may be of settings that are never applied, so it only fills a place that is empty. */
static void remember_login(const struct kl_credentials *credentials, bool is_for_controller,
                           bool is_check)
{
    pthread_mutex_lock(&last_logins_mutex);
    struct login *login = &last_logins[is_for_controller];
    if (!is_check || !login->context) {
        release_login(login);
        kl_sasl_context_retain(credentials->contexts.sasl);
        *login =
            (struct login){ kl_config_retain(credentials->config), credentials->contexts.sasl };
    }
    pthread_mutex_unlock(&last_logins_mutex);
}

/* Returns the last login that loaded, retained, or NULL if it was for other settings. */
static struct kl_sasl_context *recall_login(const struct kl_config *config, bool is_for_controller)
{
    struct kl_sasl_context *context = NULL;
    pthread_mutex_lock(&last_logins_mutex);
    const struct login *login = &last_logins[is_for_controller];
    if (login->context && !kl_security_settings_differ(login->config, config)) {
        context = login->context;
        kl_sasl_context_retain(context);
    }
    pthread_mutex_unlock(&last_logins_mutex);
    return context;
}

void kl_credentials_forget_logins(void)
{
    pthread_mutex_lock(&last_logins_mutex);
    for (size_t i = 0; i < KL_COUNT_OF(last_logins); i++) {
        release_login(&last_logins[i]);
    }
    pthread_mutex_unlock(&last_logins_mutex);
}

void kl_credentials_expire_all(void)
{
    generation++;
}

bool kl_credentials_are_fresh(const struct kl_credentials *credentials,
                              const struct kl_config *config)
{
    return credentials->config && !credentials->were_rejected &&
           credentials->generation == generation &&
           !kl_security_settings_differ(credentials->config, config);
}

enum kl_security_protocol kl_credentials_protocol(const struct kl_config *config,
                                                  bool is_for_controller)
{
    const struct kl_node_config *node = kl_config_node(config);
    if (is_for_controller) {
        return node->controller_protocol;
    }
    return node->inter_broker_listener ? node->inter_broker_listener->protocol
                                       : KL_PROTOCOL_PLAINTEXT;
}

static const char *listener_for(const struct kl_config *config, bool is_for_controller)
{
    const struct kl_node_config *node = kl_config_node(config);
    return is_for_controller ? node->controller_listener_name : node->inter_broker_listener->name;
}

static enum kl_setting mechanism_setting(bool is_for_controller)
{
    return is_for_controller ? KL_SET_SASL_MECHANISM_CONTROLLER_PROTOCOL
                             : KL_SET_SASL_MECHANISM_INTER_BROKER_PROTOCOL;
}

/* A node connects with the stores that it has loaded and validated, even if the files have
 * changed since. Command-line tools run no node, so they read the files. */
static enum kl_status take_tls(const struct kl_config *config, const char *listener,
                               struct kl_tls_context **context, struct kl_error *error)
{
    struct kl_tls_set *set = kl_node_tls_acquire();
    if (!set) {
        return kl_tls_context_new(config, listener, KL_TLS_CLIENT, NULL, context, error);
    }
    *context = kl_tls_set_context(set, listener, KL_TLS_CLIENT);
    KL_ASSERT(*context); /* The inter-broker and controller listeners cannot change at run time. */
    kl_tls_context_retain(*context);
    kl_tls_set_release(set);
    return KL_OK;
}

static enum kl_status load_login(struct kl_credentials *credentials, bool is_for_controller,
                                 bool is_check, struct kl_error *error)
{
    const struct kl_config *config = credentials->config;
    const enum kl_status status =
        kl_sasl_client_context_new(config, listener_for(config, is_for_controller),
                                   kl_config_text(config, mechanism_setting(is_for_controller)),
                                   &credentials->contexts.sasl, error);
    if (status == KL_OK) {
        remember_login(credentials, is_for_controller, is_check);
        return KL_OK;
    }
    credentials->contexts.sasl = is_check ? NULL : recall_login(config, is_for_controller);
    if (!credentials->contexts.sasl) {
        return status;
    }
    KL_LOG_LIMITED(NET, WARN, "connecting with the previous login: %s", error->message);
    return KL_OK;
}

static enum kl_status load(struct kl_credentials *credentials, struct kl_config *config,
                           bool is_for_controller, bool is_check, struct kl_error *error)
{
    *credentials =
        (struct kl_credentials){ .config = kl_config_retain(config), .generation = generation };
    const enum kl_security_protocol protocol = kl_credentials_protocol(config, is_for_controller);
    enum kl_status status = KL_OK;
    /* The stores are checked with the listeners'. */
    if (kl_protocol_has_tls(protocol) && !is_check) {
        status = take_tls(config, listener_for(config, is_for_controller),
                          &credentials->contexts.tls, error);
    }
    if (status == KL_OK && kl_protocol_has_sasl(protocol)) {
        status = load_login(credentials, is_for_controller, is_check, error);
    }
    if (status != KL_OK) {
        kl_credentials_fini(credentials);
        kl_error_prefix(error, "connecting to %s on listener %s",
                        is_for_controller ? "controllers" : "other brokers",
                        listener_for(config, is_for_controller));
    }
    return status;
}

enum kl_status kl_credentials_init(struct kl_credentials *credentials, struct kl_config *config,
                                   bool is_for_controller, struct kl_error *error)
{
    return load(credentials, config, is_for_controller, false, error);
}

void kl_credentials_fini(struct kl_credentials *credentials)
{
    kl_listener_security_fini(&credentials->contexts);
    kl_config_release(credentials->config);
    *credentials = (struct kl_credentials){ 0 };
}

static enum kl_status check_mechanism(const struct kl_config *config, bool is_for_controller,
                                      struct kl_error *error)
{
    const char *listener = listener_for(config, is_for_controller);
    const enum kl_setting id = mechanism_setting(is_for_controller);
    if (!kl_node_listener(kl_config_node(config), listener)) {
        return KL_OK;
    }
    const struct kl_value *enabled =
        kl_config_for_listener(config, KL_SET_SASL_ENABLED_MECHANISMS, listener);
    KL_EACH(mechanism, enabled->list) {
        if (kl_str_is(*mechanism, kl_config_text(config, id))) {
            return KL_OK;
        }
    }
    return kl_fail(error, KL_INVALID,
                   "%s is %s, which is not among the sasl.enabled.mechanisms of listener %s",
                   kl_setting_row(id)->name, kl_config_text(config, id), listener);
}

static void check_target(struct kl_config *config, bool is_for_controller,
                         struct kl_findings *findings)
{
    struct kl_error error;
    if (!kl_protocol_has_sasl(kl_credentials_protocol(config, is_for_controller)) ||
        !kl_findings_record(findings, check_mechanism(config, is_for_controller, &error), &error)) {
        return;
    }
    struct kl_credentials credentials;
    kl_findings_record(findings, load(&credentials, config, is_for_controller, true, &error),
                       &error);
    kl_credentials_fini(&credentials);
}

void kl_credentials_check_logins(struct kl_config *config, struct kl_findings *findings)
{
    /* A sole voter may be a single-node cluster, which never connects to another node. */
    if (!kl_config_node(config)->is_sole_voter) {
        check_target(config, true, findings);
        check_target(config, false, findings);
    }
}

enum kl_status kl_credentials_check(struct kl_config *config, struct kl_error *error)
{
    struct kl_findings findings = { 0 };
    kl_credentials_check_logins(config, &findings);
    return kl_findings_finish(&findings, error);
}
