/* Maps KAFKA_* and KAFKA_CFG_* environment variables to settings. */
#include <ctype.h>
#include <unistd.h>

#include "environment/internal.h"
#include "validation/value.h"

/* Variables that Kafka's start-up scripts read, and that are not settings. Nor is any name that
 * ends in _OPTS. */
static const char *const script_variables[] = {
    "OPTS",          "HOME", "VERSION", "DEBUG", "JMX_HOSTNAME", "JMX_PORT", "TOOLS_LOG4J_LOGLEVEL",
    "LOG4J_LOGGERS",
};

static bool is_for_scripts(struct kl_str name)
{
    for (size_t i = 0; i < KL_COUNT_OF(script_variables); i++) {
        if (kl_str_is(name, script_variables[i])) {
            return true;
        }
    }
    return kl_str_ends_with(name, KL_STR("_OPTS")) || kl_kafka_image_reads(name) ||
           kl_bitnami_image_reads(name);
}

const char *kl_environment_lower(struct kl_str text, struct kl_arena *arena)
{
    char *lower = kl_arena_calloc(arena, text.size + 1, 1);
    for (size_t i = 0; i < text.size; i++) {
        lower[i] = (char)tolower((unsigned char)text.data[i]);
    }
    return lower;
}

/* One underscore is a dot, two are an underscore, and three a dash. */
static struct kl_str key_of(struct kl_str name, struct kl_arena *arena)
{
    if (kl_str_is(name, "LOG4J_ROOT_LOGLEVEL")) {
        return KL_STR("klamm.logging.level");
    }
    /* Bitnami's TLS_<listener>_CLIENT_AUTH. */
    const size_t frame_size = strlen("TLS__CLIENT_AUTH");
    if (name.size > frame_size && kl_str_starts_with(name, KL_STR("TLS_")) &&
        kl_str_ends_with(name, KL_STR("_CLIENT_AUTH"))) {
        const struct kl_str listener = { name.data + strlen("TLS_"), name.size - frame_size };
        return kl_arena_format(arena, "listener.name.%s.ssl.client.auth",
                               kl_environment_lower(listener, arena));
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

const char *kl_environment_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *kl_environment_get(const struct kl_environment *environment, const char *key)
{
    const struct kl_properties settings = { environment->settings.items,
                                            environment->settings.count };
    const struct kl_property *found = kl_properties_find(environment->overrides, kl_str_from(key));
    found = found ? found : kl_properties_find(settings, kl_str_from(key));
    return found ? kl_arena_str(environment->arena, found->value).data : NULL;
}

void kl_environment_set(struct kl_environment *environment, const char *key, const char *value)
{
    if (value) {
        const struct kl_property property = { kl_str_from(key), kl_str_from(value),
                                              KL_LINE_ENVIRONMENT };
        KL_VEC_PUSH(&environment->settings, property);
    }
}

void kl_environment_default(struct kl_environment *environment, const char *key, const char *value)
{
    if (!kl_environment_get(environment, key)) {
        kl_environment_set(environment, key, value);
    }
}

static struct kl_str_list list_of(const struct kl_environment *environment, const char *key)
{
    const char *text = kl_environment_get(environment, key);
    return kl_list_split(kl_str_from(text ? text : ""), environment->arena);
}

/* A listener that is not in the protocol map is named after its protocol. */
static struct kl_str protocol_of(const struct kl_environment *environment, const char *listener)
{
    const struct kl_str_list map = list_of(environment, "listener.security.protocol.map");
    KL_EACH(entry, map) {
        struct kl_str protocol = *entry;
        struct kl_str name;
        if (kl_str_split(&protocol, ':', &name) && kl_str_is_nocase(kl_str_trim(name), listener)) {
            return kl_str_trim(protocol);
        }
    }
    return kl_str_from(listener);
}

struct kl_environment_listeners kl_environment_listeners(const struct kl_environment *environment)
{
    const struct kl_str_list controllers = list_of(environment, "controller.listener.names");
    const struct kl_str_list served = list_of(environment, "listeners");
    struct kl_environment_listener *items = KL_ARENA_ARRAY(
        environment->arena, struct kl_environment_listener, controllers.count + served.count);
    struct kl_environment_listeners listeners = { .items = items };

    for (size_t i = 0; i < controllers.count + served.count; i++) {
        const bool is_controller = i < controllers.count;
        const char *entry =
            (is_controller ? controllers.items[i] : served.items[i - controllers.count]).data;
        const char *name =
            kl_environment_lower((struct kl_str){ entry, strcspn(entry, ":") }, environment->arena);
        if (!is_controller && kl_list_has_nocase(controllers, name)) {
            continue;
        }
        const struct kl_str protocol = protocol_of(environment, name);
        const bool has_both = kl_str_is_nocase(protocol, "SASL_SSL");
        items[listeners.count] = (struct kl_environment_listener){
            .name = name,
            .has_tls = has_both || kl_str_is_nocase(protocol, "SSL"),
            .has_sasl = has_both || kl_str_is_nocase(protocol, "SASL_PLAINTEXT"),
            .is_controller = is_controller,
        };
        listeners.has_tls |= items[listeners.count++].has_tls;
    }
    return listeners;
}

/* The images write each variable into a properties file, so its value has that file's escapes. */
static void add_variable(struct kl_environment *environment, const struct kl_variable *variable)
{
    struct kl_str value;
    struct kl_error error;
    const enum kl_status status =
        kl_properties_unescape(variable->property.value, environment->arena, &value, &error);
    if (status == KL_OK) {
        kl_environment_set(environment, variable->property.key.data, value.data);
    } else {
        kl_findings_block(environment->findings, status, "%.*s: %s", KL_STR_ARG(variable->name),
                          error.message);
    }
}

struct kl_properties kl_environment_apply(const struct kl_properties *file,
                                          struct kl_properties overrides, struct kl_arena *arena,
                                          struct kl_findings *findings)
{
    struct kl_environment environment = {
        .arena = arena,
        .findings = findings,
        .file = file,
        .overrides = overrides,
    };
    for (size_t i = 0; file && i < file->count; i++) {
        KL_VEC_PUSH(&environment.settings, file->items[i]);
    }
    for (char *const *text = environ; *text; text++) {
        struct kl_variable variable;
        if (kl_environment_parse(*text, arena, &variable) &&
            !kl_kafka_image_names_listener_secret(variable.name)) {
            add_variable(&environment, &variable);
        }
    }
    kl_kafka_image_apply(&environment);
    kl_bitnami_image_apply(&environment);
    kl_arena_on_fini(arena, free, environment.settings.items);
    return (struct kl_properties){ environment.settings.items, environment.settings.count };
}
