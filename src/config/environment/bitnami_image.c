/* Applies the variables and the mounted files from which the start-up script of Bitnami's image
 * derives settings. Its users and passwords are in bitnami_users.c. */
#include <unistd.h>

#include "environment/internal.h"

#define MOUNTED_CONFIG_DIR "/bitnami/kafka/config"
#define IMAGE_CONFIG_DIR "/opt/bitnami/kafka/config"

/* Each may also be given as NAME_FILE. */
static const char *const script_variables[] = {
    "CLIENT_USERS",     "CLIENT_PASSWORDS",    "INTER_BROKER_USER",    "INTER_BROKER_PASSWORD",
    "CONTROLLER_USER",  "CONTROLLER_PASSWORD", "CERTIFICATE_PASSWORD", "TLS_TYPE",
    "TLS_CLIENT_AUTH",  "TLS_TRUSTSTORE_FILE", "CLUSTER_ID",           "KRAFT_CLUSTER_ID",
    "MOUNTED_CONF_DIR",
};

/* These steer steps of the script that Klamm does not need. Bitnami's Helm chart has already
 * written the OAuth client ids and secrets into the properties file. */
static const char *const unneeded_variables[] = {
    "INTER_BROKER_CLIENT_ID",      "INTER_BROKER_CLIENT_SECRET",
    "CONTROLLER_CLIENT_ID",        "CONTROLLER_CLIENT_SECRET",
    "CLIENT_LISTENER_NAME",        "ENABLE_KRAFT",
    "KRAFT_BOOTSTRAP_SCRAM_USERS", "SKIP_KRAFT_STORAGE_INIT",
    "SKIP_STORAGE_INIT",           "VOLUME_DIR",
};

bool kl_bitnami_image_reads(struct kl_str name)
{
    struct kl_str stem = name;
    if (kl_str_ends_with(stem, KL_STR("_FILE"))) {
        stem.size -= strlen("_FILE");
    }
    bool is_read = false;
    for (size_t i = 0; i < KL_COUNT_OF(script_variables); i++) {
        is_read |= kl_str_is(name, script_variables[i]) || kl_str_is(stem, script_variables[i]);
    }
    for (size_t i = 0; i < KL_COUNT_OF(unneeded_variables); i++) {
        is_read |= kl_str_is(stem, unneeded_variables[i]);
    }
    return is_read;
}

const char *kl_bitnami_variable(struct kl_environment *environment, const char *name)
{
    const char *path =
        kl_environment_variable(kl_arena_format(environment->arena, "%s_FILE", name).data);
    if (!path) {
        return kl_environment_variable(name);
    }
    struct kl_str value;
    struct kl_error error;
    const enum kl_status status =
        kl_properties_read_value(path, environment->arena, &value, &error);
    if (status != KL_OK) {
        kl_findings_block(environment->findings, status, "%s_FILE: %s", name, error.message);
    }
    return status == KL_OK && value.size > 0 ? value.data : NULL;
}

void kl_bitnami_set(struct kl_environment *environment, const char *key, const char *value)
{
    if (!environment->file || !kl_properties_find(*environment->file, kl_str_from(key))) {
        kl_environment_set(environment, key, value);
    }
}

/* The path of a file in one of the two directories in which the image looks for it. NULL if it is
 * in neither, unless is_needed, so that the error for the missing file names the usual place. */
static const char *find_mounted(const struct kl_environment *environment, const char *name,
                                bool is_needed)
{
    const char *chosen = kl_environment_variable("KAFKA_MOUNTED_CONF_DIR");
    const char *mounted =
        kl_arena_format(environment->arena, "%s/%s", chosen ? chosen : MOUNTED_CONFIG_DIR, name)
            .data;
    const char *in_image = kl_arena_format(environment->arena, IMAGE_CONFIG_DIR "/%s", name).data;
    if (access(mounted, F_OK) == 0) {
        return mounted;
    }
    if (access(in_image, F_OK) == 0) {
        return in_image;
    }
    return is_needed ? mounted : NULL;
}

/* Uses the mounted stores, except where the settings name others. */
static void apply_stores(struct kl_environment *environment)
{
    const char *type = kl_bitnami_variable(environment, "KAFKA_TLS_TYPE");
    const char *password = kl_bitnami_variable(environment, "KAFKA_CERTIFICATE_PASSWORD");
    const char *trust = kl_bitnami_variable(environment, "KAFKA_TLS_TRUSTSTORE_FILE");
    const bool is_pem = kl_str_is_nocase(kl_str_from(type), "PEM");
    const bool is_needed = type || password;

    kl_environment_default(environment, "ssl.keystore.type", type);
    kl_environment_default(environment, "ssl.truststore.type", type);
    kl_environment_default(environment, "ssl.key.password", password);
    kl_environment_default(environment, "ssl.keystore.password", is_pem ? NULL : password);
    kl_environment_default(environment, "ssl.truststore.password", is_pem ? NULL : password);

    if (!kl_environment_get(environment, "ssl.keystore.key") &&
        !kl_environment_get(environment, "ssl.keystore.location")) {
        const char *name = is_pem ? "certs/kafka.keystore.pem" : "certs/kafka.keystore.jks";
        kl_environment_set(environment, "ssl.keystore.location",
                           find_mounted(environment, name, is_needed));
        kl_environment_default(environment, "klamm.ssl.key.location",
                               is_pem ? find_mounted(environment, "certs/kafka.keystore.key", true)
                                      : NULL);
    }
    if (!kl_environment_get(environment, "ssl.truststore.certificates")) {
        const char *name = is_pem ? "certs/kafka.truststore.pem" : "certs/kafka.truststore.jks";
        kl_environment_default(environment, "ssl.truststore.location",
                               trust ? trust : find_mounted(environment, name, is_needed));
    }
}

void kl_bitnami_image_apply(struct kl_environment *environment)
{
    const char *id_key = "klamm.cluster.id";
    kl_environment_default(environment, id_key,
                           kl_bitnami_variable(environment, "KAFKA_CLUSTER_ID"));
    kl_environment_default(environment, id_key,
                           kl_bitnami_variable(environment, "KAFKA_KRAFT_CLUSTER_ID"));

    /* Bitnami's image requires client certificates on SSL listeners, where Kafka does not. */
    const bool is_bitnami =
        getenv("KAFKA_CFG_LISTENERS") || getenv("KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP");
    kl_environment_set(environment, "ssl.client.auth",
                       kl_bitnami_variable(environment, "KAFKA_TLS_CLIENT_AUTH"));
    kl_environment_default(environment, "ssl.client.auth", is_bitnami ? "required" : NULL);

    const struct kl_environment_listeners listeners = kl_environment_listeners(environment);
    if (listeners.has_tls) {
        apply_stores(environment);
    }
    const char *jaas_file = find_mounted(environment, "kafka_jaas.conf", false);
    kl_environment_default(environment, "klamm.jaas.file", jaas_file);
    kl_bitnami_apply_users(environment, listeners, jaas_file != NULL);
}
