/* Applies the variables that the start-up scripts of Apache Kafka's and Confluent's images turn
 * into settings: CLUSTER_ID, the stores in /etc/kafka/secrets, and the listeners. */
#include <unistd.h>

#include "environment/internal.h"
#include "validation/key.h"
#include "validation/value.h"

#define SECRETS_DIR "/etc/kafka/secrets"

/* Each of these names a file in the directory of secrets. */
static const struct secret {
    const char *variable;
    const char *key;
    bool is_password; /* The setting takes the file's contents, and not its path. */
} secrets[] = {
    { "KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location", false },
    { "KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password", true },
    { "KAFKA_SSL_KEY_CREDENTIALS", "ssl.key.password", true },
    { "KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location", false },
    { "KAFKA_SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password", true },
};

static struct kl_str suffix_of(const struct secret *secret)
{
    return kl_str_from(secret->variable + strlen("KAFKA"));
}

bool kl_kafka_image_names_listener_secret(struct kl_str variable)
{
    bool is_secret = false;
    for (size_t i = 0; i < KL_COUNT_OF(secrets); i++) {
        is_secret |= kl_str_ends_with(variable, suffix_of(&secrets[i]));
    }
    return is_secret && kl_str_starts_with(variable, KL_STR("KAFKA_LISTENER_NAME_"));
}

bool kl_kafka_image_reads(struct kl_str name)
{
    for (size_t i = 0; i < KL_COUNT_OF(secrets); i++) {
        if (kl_str_is(name, secrets[i].variable + strlen("KAFKA_"))) {
            return true;
        }
    }
    return false;
}

/* The value of the secret's setting, given the name of its file. NULL after a failure. */
static const char *read_secret(struct kl_environment *environment, const struct secret *secret,
                               const char *variable, const char *name)
{
    const char *dir = kl_environment_variable("KLAMM_SECRETS_DIR");
    dir = dir ? dir : SECRETS_DIR;
    struct kl_str value = kl_arena_format(environment->arena, "%s/%s", dir, name);
    if (!secret->is_password) {
        return value.data;
    }
    struct kl_error error;
    enum kl_status status =
        kl_properties_read_value(value.data, environment->arena, &value, &error);
    if (status == KL_OK) {
        status = kl_properties_unescape(value, environment->arena, &value, &error);
    }
    /* The variable may hold the password by mistake, so do not quote a name that is missing. */
    if (status == KL_NOT_FOUND) {
        kl_fail(&error, status, "must name a file in %s, and there is none of that name", dir);
    }
    if (status != KL_OK) {
        kl_findings_block(environment->findings, status, "%s: %s", variable, error.message);
    }
    return status == KL_OK ? value.data : NULL;
}

/* Confluent's examples also give these variables for one listener, usually beside the settings that
 * they stand for. So they apply only where those are missing. */
static void apply_for_listener(struct kl_environment *environment, const struct secret *secret,
                               const char *listener)
{
    for (char *const *text = environ; *text; text++) {
        struct kl_variable variable;
        if (!kl_environment_parse(*text, environment->arena, &variable) ||
            !kl_str_ends_with(variable.name, suffix_of(secret)) ||
            !kl_str_is(kl_key_parse(variable.property.key).listener, listener)) {
            continue;
        }
        struct kl_arena *arena = environment->arena;
        const char *key = kl_arena_format(arena, "listener.name.%s.%s", listener, secret->key).data;
        if (!kl_environment_get(environment, key)) {
            kl_environment_set(environment, key,
                               read_secret(environment, secret,
                                           kl_arena_str(arena, variable.name).data,
                                           kl_arena_str(arena, variable.property.value).data));
        }
    }
}

static void apply_secrets(struct kl_environment *environment)
{
    const struct kl_environment_listeners listeners = kl_environment_listeners(environment);
    /* Nodes often share their variables, and one without TLS may not have the secrets mounted. */
    for (size_t i = 0; listeners.has_tls && i < KL_COUNT_OF(secrets); i++) {
        const struct secret *secret = &secrets[i];
        const char *name = kl_environment_variable(secret->variable);
        if (name) {
            kl_environment_set(environment, secret->key,
                               read_secret(environment, secret, secret->variable, name));
        }
        KL_EACH(listener, listeners) {
            apply_for_listener(environment, secret, listener->name);
        }
    }
}

/* Without listeners, the node listens on the ports that it advertises. The host is that of the
 * default listener: every interface, or loopback for a node that has no file. */
static void derive_listeners(struct kl_environment *environment)
{
    if (!kl_environment_variable("KAFKA_ADVERTISED_LISTENERS")) {
        return;
    }
    const struct kl_str_list advertised = kl_list_split(
        kl_str_from(kl_environment_get(environment, "advertised.listeners")), environment->arena);
    struct kl_str *items = KL_ARENA_ARRAY(environment->arena, struct kl_str, advertised.count);
    for (size_t i = 0; i < advertised.count; i++) {
        const char *entry = advertised.items[i].data;
        const char *port = strrchr(entry, ':');
        items[i] =
            kl_arena_format(environment->arena, "%.*s://%s%s", (int)strcspn(entry, ":"), entry,
                            environment->file ? "0.0.0.0" : "127.0.0.1", port ? port : "");
    }
    const char *key = "listeners";
    const char *given = kl_environment_get(environment, key);
    if (!given || !*given) {
        const struct kl_str_list listeners = { items, advertised.count };
        kl_environment_set(environment, key, kl_list_join(listeners, environment->arena).data);
    }
}

void kl_kafka_image_apply(struct kl_environment *environment)
{
    kl_environment_default(environment, "klamm.cluster.id", kl_environment_variable("CLUSTER_ID"));
    derive_listeners(environment);
    apply_secrets(environment);
}
