/* Finds the environment variables that ask for security and would have no effect. */

#include <unistd.h>

#include "environment/internal.h"
#include "klamm/config/system_properties.h"
#include "validation/key.h"

/* A name is about security if one of its words starts with one of these. */
static const char *const security_words[] = {
    "ACL",      "AUTH",      "CERT",   "CREDENTIAL", "ENCRYPT", "FIPS",   "JAAS",
    "KERBEROS", "KEYSTORE",  "KEYTAB", "KRB5",       "LDAP",    "MTLS",   "OAUTH",
    "PASSWORD", "PRINCIPAL", "RBAC",   "SASL",       "SCRAM",   "SECRET", "SECUR",
    "SSL",      "TLS",       "USER",   "TRUSTSTORE",
};

/* Names with one of these concern something else: ZooKeeper, JMX, the clients with which
 * Confluent's broker sends its metrics, the account that runs the broker, or the address of a
 * Kubernetes service whose name starts with "kafka". */
static const char *const unrelated_parts[] = {
    "KAFKA_ZOOKEEPER_",
    "KAFKA_CFG_ZOOKEEPER_",
    "KAFKA_JMX_",
    "KAFKA_DAEMON_",
    "_SERVICE_HOST",
    "_SERVICE_PORT",
    "_PORT_",
    "KAFKA_CONFLUENT_TELEMETRY_",
    "KAFKA_CONFLUENT_METRICS_REPORTER_",
};

static bool is_about_security(struct kl_str name)
{
    for (struct kl_str word; kl_str_split(&name, '_', &word);) {
        for (size_t i = 0; i < KL_COUNT_OF(security_words); i++) {
            if (strncasecmp(word.data, security_words[i], strlen(security_words[i])) == 0) {
                return true;
            }
        }
    }
    return false;
}

static bool is_unrelated(struct kl_str name)
{
    for (size_t i = 0; i < KL_COUNT_OF(unrelated_parts); i++) {
        if (memmem(name.data, name.size, unrelated_parts[i], strlen(unrelated_parts[i]))) {
            return true;
        }
    }
    return kl_str_ends_with(name, KL_STR("_PORT")) || kl_str_is(name, "KAFKA_USER");
}

static bool means_off(struct kl_str value)
{
    return value.size == 0 || kl_str_is_nocase(value, "false") || kl_str_is_nocase(value, "no") ||
           kl_str_is_nocase(value, "none") || kl_str_is_nocase(value, "PLAINTEXT");
}

/* Bitnami's image reads NAME from the file that NAME_FILE names. */
static bool names_file_of_options(struct kl_str name)
{
    return kl_str_ends_with(name, KL_STR("_OPTS_FILE")) ||
           (kl_str_starts_with(name, KL_STR("KAFKA_CFG_")) &&
            kl_str_ends_with(name, KL_STR("_FILE")));
}

static enum kl_status check_unknown(const struct kl_variable *variable, struct kl_error *error)
{
    const struct kl_str name = variable->name;
    if (means_off(variable->property.value) || is_unrelated(name) ||
        !(is_about_security(name) || names_file_of_options(name))) {
        return KL_OK;
    }
    return kl_fail(error, KL_UNSUPPORTED,
                   "%.*s: there is no setting %s, and ignoring it would be unsafe; correct the "
                   "variable or unset it",
                   KL_STR_ARG(name), variable->property.key.data);
}

/* Several nodes often share one set of variables, so a listener that is only in
 * listener.security.protocol.map counts as known: it may belong to another node. */
static bool is_listener_known(const struct kl_config *config, struct kl_str name)
{
    const char *controller = kl_config_node(config)->controller_listener_name;
    bool is_known =
        (controller && kl_str_is_nocase(name, controller)) ||
        (kl_config_node(config)->http_has_tls && kl_str_is_nocase(name, KL_HTTP_LISTENER_NAME));
    KL_EACH(listener, kl_config_node(config)->listeners) {
        is_known = is_known || kl_str_is_nocase(name, listener->name);
    }
    if (!kl_config_is_set(config, KL_SET_LISTENER_SECURITY_PROTOCOL_MAP)) {
        return is_known;
    }
    struct kl_str map = kl_str_from(kl_config_text(config, KL_SET_LISTENER_SECURITY_PROTOCOL_MAP));
    for (struct kl_str entry, mapped; kl_str_split(&map, ',', &entry);) {
        if (kl_str_split(&entry, ':', &mapped)) {
            mapped = kl_str_trim(mapped);
            is_known = is_known || (mapped.size == name.size &&
                                    strncasecmp(mapped.data, name.data, name.size) == 0);
        }
    }
    return is_known;
}

/* Kafka's own examples give brokers a client's security.protocol or sasl.mechanism, which Kafka
 * ignores. That is harmless if a listener offers what it asks for. */
static bool restates_listener(const struct kl_variable *variable, const struct kl_config *config)
{
    const struct kl_property *property = &variable->property;
    bool is_offered = false;
    KL_EACH(listener, kl_config_node(config)->listeners) {
        is_offered |=
            kl_str_is(property->key, "security.protocol") &&
            kl_str_is_nocase(property->value, kl_security_protocol_name(listener->protocol));
        const bool has_sasl = listener->protocol == KL_PROTOCOL_SASL_PLAINTEXT ||
                              listener->protocol == KL_PROTOCOL_SASL_SSL;
        const struct kl_str_list mechanisms =
            kl_config_for_listener(config, KL_SET_SASL_ENABLED_MECHANISMS, listener->name)->list;
        KL_EACH(mechanism, mechanisms) {
            is_offered |= has_sasl && kl_str_is(property->key, "sasl.mechanism") &&
                          kl_str_is_nocase(property->value, mechanism->data);
        }
    }
    return is_offered;
}

static enum kl_status check_variable(const struct kl_variable *variable,
                                     const struct kl_config *config, struct kl_error *error)
{
    const struct kl_key key = kl_key_parse(variable->property.key);
    const bool is_secret = kl_kafka_image_names_listener_secret(variable->name);
    if (key.id == KL_SET_NONE && !key.kafka && !key.is_provider_option && !is_secret) {
        return restates_listener(variable, config) ? KL_OK : check_unknown(variable, error);
    }
    if (key.listener.data && (is_secret || (key.kafka && key.kafka->harmless)) &&
        !is_listener_known(config, key.listener)) {
        return kl_fail(error, KL_INVALID,
                       "%.*s: there is no listener named %.*s, so this would protect nothing",
                       KL_STR_ARG(variable->name), KL_STR_ARG(key.listener));
    }
    return KL_OK;
}

/* Two variables that name the same setting must agree, because the environment has no order that
 * could pick one. */
static enum kl_status check_agreement(const struct kl_variable *a, const struct kl_variable *b,
                                      struct kl_error *error)
{
    if (kl_str_equal(a->property.key, b->property.key) &&
        !kl_str_equal(a->property.value, b->property.value)) {
        return kl_fail(error, KL_INVALID, "%.*s and %.*s give %s different values; unset one",
                       KL_STR_ARG(a->name), KL_STR_ARG(b->name), a->property.key.data);
    }
    return KL_OK;
}

static void check_settings(const struct kl_config *config, struct kl_findings *findings)
{
    struct kl_arena scratch = { 0 };
    KL_VEC(struct kl_variable) seen = { 0 };
    for (char *const *text = environ; *text; text++) {
        struct kl_variable variable;
        struct kl_error error;
        if (!kl_environment_parse(*text, &scratch, &variable)) {
            continue;
        }
        kl_findings_record(findings, check_variable(&variable, config, &error), &error);
        KL_EACH(earlier, seen) {
            kl_findings_record(findings, check_agreement(earlier, &variable, &error), &error);
        }
        KL_VEC_PUSH(&seen, variable);
    }
    KL_VEC_FINI(&seen);
    kl_arena_fini(&scratch);
}

void kl_environment_check(const struct kl_config *config, struct kl_findings *findings)
{
    const struct kl_node_config *node = kl_config_node(config);
    const char *allows_plaintext = kl_environment_variable("ALLOW_PLAINTEXT_LISTENER");
    bool is_secured = node->controller_protocol != KL_PROTOCOL_PLAINTEXT;
    KL_EACH(listener, node->listeners) {
        if (listener->protocol != KL_PROTOCOL_PLAINTEXT) {
            is_secured = true;
        } else if (allows_plaintext && means_off(kl_str_from(allows_plaintext))) {
            kl_findings_block(findings, KL_INVALID,
                              "ALLOW_PLAINTEXT_LISTENER is %s, but listener %s is PLAINTEXT",
                              allows_plaintext, listener->name);
        }
    }
    if (is_secured && kl_environment_variable("JAVA_TOOL_OPTIONS_FILE")) {
        kl_findings_block(findings, KL_UNSUPPORTED,
                          "JAVA_TOOL_OPTIONS_FILE: Klamm does not read this variable, and ignoring "
                          "it would be unsafe; replace it with JAVA_TOOL_OPTIONS");
    }
    /* JVM options only adjust TLS and SASL, and cannot turn either on. So they matter only if a
     * listener is secured. */
    if (is_secured) {
        kl_system_properties_check(findings);
    }
    check_settings(config, findings);
}
