/* Maps KAFKA_* and KAFKA_CFG_* environment variables to settings. */
#include "sources/environment.h"

#include <ctype.h>

/* Variables that Kafka's start-up scripts read, and that are not settings. Nor is any name that
 * ends in _OPTS. */
static const char *const script_variables[] = {
    "OPTS", "HOME", "VERSION", "DEBUG", "JMX_HOSTNAME", "JMX_PORT", "TOOLS_LOG4J_LOGLEVEL",
};

static bool is_for_scripts(struct kl_str name)
{
    for (size_t i = 0; i < KL_COUNT_OF(script_variables); i++) {
        if (kl_str_is(name, script_variables[i])) {
            return true;
        }
    }
    return kl_str_ends_with(name, KL_STR("_OPTS"));
}

/* One underscore is a dot, two are an underscore, and three a dash. */
static struct kl_str key_of(struct kl_str name, struct kl_arena *arena)
{
    if (kl_str_is(name, "LOG4J_ROOT_LOGLEVEL")) {
        return KL_STR("klamm.logging.level");
    }
    if (kl_str_is(name, "TLS_CLIENT_AUTH")) {
        return KL_STR("ssl.client.auth");
    }
    char *key = kl_arena_calloc(arena, name.size + 1, 1);
    size_t size = 0;
    for (size_t at = 0; at < name.size;) {
        size_t run = 0;
        while (run < 3 && at + run < name.size && name.data[at + run] == '_') {
            run++;
        }
        key[size++] = run > 0 ? "._-"[run - 1] : (char)tolower((unsigned char)name.data[at]);
        at += KL_MAX(run, 1);
    }
    return (struct kl_str){ key, size };
}

/* Bitnami's image keeps the underscore in the listener names SASL_SSL and SASL_PLAINTEXT. */
static struct kl_str bitnami_key_of(struct kl_str name, struct kl_arena *arena)
{
    const struct kl_str key = key_of(name, arena);
    const char *prefix = "listener.name.sasl";
    if (kl_str_starts_with(key, KL_STR("listener.name.sasl.ssl.")) ||
        kl_str_starts_with(key, KL_STR("listener.name.sasl.plaintext."))) {
        return kl_arena_format(arena, "%s_%s", prefix, key.data + strlen(prefix) + 1);
    }
    return key;
}

static bool take_prefix(struct kl_str *text, struct kl_str prefix)
{
    if (text->size <= prefix.size || !kl_str_starts_with(*text, prefix)) {
        return false;
    }
    *text = (struct kl_str){ text->data + prefix.size, text->size - prefix.size };
    return true;
}

bool kl_environment_parse(const char *text, struct kl_arena *arena, struct kl_variable *variable)
{
    struct kl_str value = kl_str_from(text);
    if (!kl_str_split(&value, '=', &variable->name) || !value.data) {
        return false;
    }
    struct kl_str name = variable->name;
    if (!take_prefix(&name, KL_STR("KAFKA_")) || is_for_scripts(name)) {
        return false;
    }
    const bool is_bitnami = take_prefix(&name, KL_STR("CFG_"));
    variable->property = (struct kl_property){
        .key = is_bitnami ? bitnami_key_of(name, arena) : key_of(name, arena),
        .value = kl_str_trim(value),
        .line = KL_LINE_ENVIRONMENT,
    };
    return true;
}

struct kl_properties kl_environment_properties(char *const *variables, struct kl_arena *arena)
{
    size_t most = 0;
    while (variables[most]) {
        most++;
    }
    struct kl_property *items = KL_ARENA_ARRAY(arena, struct kl_property, most);
    size_t count = 0;
    for (struct kl_variable variable; *variables; variables++) {
        if (kl_environment_parse(*variables, arena, &variable)) {
            items[count++] = variable.property;
        }
    }
    return (struct kl_properties){ items, count };
}

struct kl_properties kl_environment_defaults(char *const *variables)
{
    /* Bitnami's image requires client certificates on SSL listeners, where Kafka does not. */
    static const struct kl_property bitnami = {
        { "ssl.client.auth", sizeof("ssl.client.auth") - 1 },
        { "required", sizeof("required") - 1 },
        KL_LINE_ENVIRONMENT,
    };
    for (; *variables; variables++) {
        const struct kl_str text = kl_str_from(*variables);
        if (kl_str_starts_with(text, KL_STR("KAFKA_CFG_LISTENERS=")) ||
            kl_str_starts_with(text, KL_STR("KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP="))) {
            return (struct kl_properties){ &bitnami, 1 };
        }
    }
    return (struct kl_properties){ 0 };
}
