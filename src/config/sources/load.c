/* Loads the first snapshot of the settings, from the file, the environment and the command line. */

#include <unistd.h>

#include "klamm/base/assert.h"
#include "klamm/base/logging.h"
#include "klamm/config/dynamic.h"
#include "klamm/config/system_properties.h"
#include "snapshot.h"
#include "sources/environment.h"
#include "validation/value.h"

static enum kl_status parse_override(const char *text, struct kl_property *property,
                                     struct kl_error *error)
{
    struct kl_str value = kl_str_from(text);
    struct kl_str key;
    if (!kl_str_split(&value, '=', &key) || !value.data || kl_str_trim(key).size == 0) {
        return kl_fail(error, KL_INVALID, "--override %.*s: must have the form key=value",
                       KL_STR_ARG(key));
    }
    *property = (struct kl_property){ .key = kl_str_trim(key), .value = kl_str_trim(value) };
    return KL_OK;
}

static enum kl_status append_overrides(struct kl_properties *properties,
                                       const char *const *overrides, size_t count,
                                       struct kl_arena *arena, struct kl_error *error)
{
    struct kl_property *all = KL_ARENA_ARRAY(arena, struct kl_property, properties->count + count);
    for (size_t i = 0; i < properties->count; i++) {
        all[i] = properties->items[i];
    }
    for (size_t i = 0; i < count; i++) {
        const enum kl_status status =
            parse_override(overrides[i], &all[properties->count + i], error);
        if (status != KL_OK) {
            return status;
        }
    }
    *properties = (struct kl_properties){ all, properties->count + count };
    return KL_OK;
}

static enum kl_status build(struct kl_config *config, struct kl_properties properties,
                            struct kl_error *error)
{
    KL_EACH(property, properties) {
        if (kl_properties_find(properties, property->key) == property) {
            const enum kl_status status =
                kl_config_add_property(config, KL_SOURCE_STATIC, *property, error);
            if (status != KL_OK) {
                return status;
            }
        }
    }
    return kl_config_finish(config, error);
}

static bool has_listener(const struct kl_config *config, struct kl_str name)
{
    KL_EACH(listener, config->node.listeners) {
        if (kl_str_is_nocase(name, listener->name)) {
            return true;
        }
    }
    const char *controller = config->node.controller_listener_name;
    return controller && kl_str_is_nocase(name, controller);
}

static void report_key(struct kl_config *config, const struct kl_config_property *given,
                       bool follows_secret)
{
    const struct kl_key *key = &given->key;
    const char *place = kl_config_location(config, KL_SOURCE_STATIC, given->property.line);
    const char *text = given->property.key.data;

    if (key->id != KL_SET_NONE) {
        if (key->listener.data && !has_listener(config, key->listener)) {
            KL_WARN(CONFIG, "%s: %s: there is no listener named %.*s", place, text,
                    KL_STR_ARG(key->listener));
        }
        return;
    }
    const char *nearest = kl_key_nearest(key->name);
    if (kl_setting_find(key->name) != KL_SET_NONE) {
        KL_WARN(CONFIG, "%s: %s has no effect: %.*s cannot take this prefix", place, text,
                KL_STR_ARG(key->name));
    } else if (nearest) {
        KL_WARN(CONFIG, "%s: unknown key %s; the nearest is %s", place, text, nearest);
    } else if (follows_secret) {
        /* The line before holds a secret, and this key may be the rest of it, so do not log the
         * key. */
        KL_WARN(CONFIG, "%s: unknown key; does the line before lack a backslash?", place);
    } else {
        KL_WARN(CONFIG, "%s: unknown key %s", place, text);
    }
}

static void report_keys(struct kl_config *config)
{
    struct kl_buf idle = { 0 };
    bool follows_secret = false;
    KL_EACH(given, config->properties) {
        const struct kl_key *key = &given->key;
        if (key->kafka && kl_setting_find(key->name) == KL_SET_NONE) {
            kl_buf_printf(&idle, "%s%s", idle.size > 0 ? ", " : "", given->property.key.data);
        } else {
            report_key(config, given, follows_secret);
        }
        if (key->kafka || key->id != KL_SET_NONE) {
            follows_secret = kl_config_key_is_sensitive(given->property.key);
        }
    }
    if (idle.size > 0) {
        KL_WARN(CONFIG, "these Kafka settings have no effect in Klamm: %.*s",
                KL_STR_ARG(kl_buf_str(&idle)));
    }
    kl_buf_fini(&idle);
}

static struct kl_properties join(struct kl_properties lower, struct kl_properties upper,
                                 struct kl_arena *arena)
{
    const size_t count = lower.count + upper.count;
    struct kl_property *all = KL_ARENA_ARRAY(arena, struct kl_property, count);
    for (size_t i = 0; i < count; i++) {
        all[i] = i < lower.count ? lower.items[i] : upper.items[i - lower.count];
    }
    return (struct kl_properties){ all, count };
}

static struct kl_properties with_environment(struct kl_properties file, struct kl_arena *arena)
{
    return join(join(kl_environment_defaults(environ), file, arena),
                kl_environment_properties(environ, arena), arena);
}

/* Passes java.security.krb5.conf to the Kerberos library, through its environment variable. That
 * is safe because no other thread runs yet. */
static void set_up_kerberos(struct kl_arena *arena)
{
    const char *path = kl_system_property("java.security.krb5.conf", arena);
    if (path) {
        setenv("KRB5_CONFIG", path, 1);
    }
}

/* Runs before the settings are validated, so that warnings about other keys already have the
 * configured format and level. */
static void set_up_logging(struct kl_properties properties)
{
    const struct kl_property *format =
        kl_properties_find(properties, kl_str_from(kl_setting_row(KL_SET_LOGGING_FORMAT)->name));
    const struct kl_property *chosen =
        kl_properties_find(properties, kl_str_from(kl_setting_row(KL_SET_LOGGING_LEVEL)->name));
    if (format && kl_str_is_nocase(format->value, "json")) {
        kl_logging_use_json();
    }
    enum kl_level level;
    if (chosen && kl_level_parse(chosen->value, &level)) {
        for (enum kl_logger logger = 0; logger < KL_LOGGER_COUNT; logger++) {
            kl_logger_set_level(logger, level);
        }
    }
}

static enum kl_status load(const char *path, const char *const *overrides, size_t override_count,
                           bool is_for_process, struct kl_config **config, struct kl_error *error)
{
    struct kl_config *version = kl_config_begin(path, NULL);
    struct kl_arena scratch = { 0 };
    struct kl_properties properties = { 0 };

    enum kl_status status = path ? kl_properties_read(path, &scratch, &properties, error) : KL_OK;
    if (is_for_process) {
        properties =
            with_environment(status == KL_OK ? properties : (struct kl_properties){ 0 }, &scratch);
    }
    if (status == KL_OK) {
        status = append_overrides(&properties, overrides, override_count, &scratch, error);
    }
    if (is_for_process) {
        set_up_logging(properties);
        set_up_kerberos(&scratch);
    }
    if (status == KL_OK) {
        status = build(version, properties, error);
    }
    if (status == KL_OK && is_for_process) {
        status = kl_environment_check(environ, version, error);
    }
    kl_arena_fini(&scratch);
    if (status != KL_OK) {
        kl_config_release(version);
        return status;
    }
    report_keys(version);
    *config = version;
    return KL_OK;
}

enum kl_status kl_config_load(const char *path, const char *const *overrides, size_t override_count,
                              struct kl_config **config, struct kl_error *error)
{
    return load(path, overrides, override_count, false, config, error);
}

enum kl_status kl_config_load_for_process(const char *path, const char *const *overrides,
                                          size_t override_count, struct kl_config **config,
                                          struct kl_error *error)
{
    return load(path, overrides, override_count, true, config, error);
}

struct kl_config *kl_config_from_text(const char *text)
{
    struct kl_config *config = kl_config_begin("(text)", NULL);
    struct kl_properties properties;
    struct kl_error error;
    if (kl_properties_parse(kl_str_bytes(kl_str_from(text)), &config->arena, &properties, &error) !=
            KL_OK ||
        build(config, properties, &error) != KL_OK) {
        kl_panic(__FILE__, __LINE__, error.message);
    }
    return config;
}
