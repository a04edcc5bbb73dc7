/* Loads the first snapshot of the settings, from the file, the environment and the command line. */

#include "environment/environment.h"
#include "klamm/base/assert.h"
#include "klamm/base/logging.h"
#include "klamm/config/dynamic.h"
#include "klamm/config/system_properties.h"
#include "providers/provider.h"
#include "providers/references.h"
#include "snapshot.h"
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

static struct kl_properties parse_overrides(const char *const *overrides, size_t count,
                                            struct kl_arena *arena, struct kl_findings *findings)
{
    struct kl_property *items = KL_ARENA_ARRAY(arena, struct kl_property, count);
    size_t parsed_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct kl_error error;
        const enum kl_status status = parse_override(overrides[i], &items[parsed_count], &error);
        parsed_count += kl_findings_record(findings, status, &error);
    }
    return (struct kl_properties){ items, parsed_count };
}

/* Whether other checks would judge the wrong node, listener or directory without this setting. */
static bool describes_node(enum kl_setting id)
{
    switch (id) {
    case KL_SET_PROCESS_ROLES:
    case KL_SET_NODE_ID:
    case KL_SET_BROKER_ID:
    case KL_SET_LISTENERS:
    case KL_SET_LISTENER_SECURITY_PROTOCOL_MAP:
    case KL_SET_INTER_BROKER_LISTENER_NAME:
    case KL_SET_SECURITY_INTER_BROKER_PROTOCOL:
    case KL_SET_CONTROLLER_LISTENER_NAMES:
    case KL_SET_CONTROLLER_QUORUM_VOTERS:
    case KL_SET_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS:
    case KL_SET_LOG_DIRS:
    case KL_SET_LOG_DIR:
    case KL_SET_METADATA_LOG_DIR:
        return true;
    default:
        return false;
    }
}

/* Adds the valid properties. Returns false if one that describes the node is refused. */
static bool add_properties(struct kl_config *config, struct kl_properties properties,
                           const bool *is_left_out, struct kl_findings *findings)
{
    bool is_node_known = true;
    config->references = kl_references_new(properties, &config->arena);
    KL_EACH(property, properties) {
        const enum kl_setting id = kl_key_parse(property->key).id;
        struct kl_error error;
        if (!is_left_out[id] && kl_properties_find(properties, property->key) == property &&
            !kl_findings_record(findings, kl_config_add_static(config, *property, &error),
                                &error)) {
            is_node_known &= !describes_node(id);
        }
    }
    return is_node_known;
}

/* Finishing a snapshot stops at the first rule between settings that is broken. To find the others,
 * this starts again without the rejected setting. NULL if the node cannot be described. */
static struct kl_config *build(const char *path, struct kl_properties properties,
                               bool is_for_process, struct kl_findings *findings)
{
    bool is_left_out[KL_SET_COUNT] = { 0 };
    kl_providers_check(properties, findings);
    for (bool can_retry = true; can_retry;) {
        struct kl_config *config = kl_config_begin(path, NULL);
        config->may_look_up_host = is_for_process;
        struct kl_error error;
        can_retry = add_properties(config, properties, is_left_out, findings);
        if (can_retry && kl_findings_record(findings, kl_config_finish(config, &error), &error)) {
            return config;
        }
        can_retry = can_retry && config->rejected != KL_SET_NONE &&
                    !is_left_out[config->rejected] && !describes_node(config->rejected);
        is_left_out[config->rejected] = true;
        kl_config_release(config);
    }
    return NULL;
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
        } else if (!key->is_provider_option) {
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

static struct kl_config *load(const char *path, const char *const *override_texts,
                              size_t override_count, bool is_for_process,
                              struct kl_findings *findings)
{
    struct kl_arena scratch = { 0 };
    struct kl_properties properties = { 0 };
    struct kl_error error;
    const bool is_read =
        !path || kl_findings_record(
                     findings, kl_properties_read(path, &scratch, &properties, &error), &error);
    const struct kl_properties overrides =
        parse_overrides(override_texts, override_count, &scratch, findings);
    if (is_for_process) {
        properties = kl_environment_apply(path ? &properties : NULL, overrides, &scratch, findings);
    }
    properties = join(properties, overrides, &scratch);
    if (is_for_process) {
        set_up_logging(properties);
        set_up_kerberos(&scratch);
    }
    struct kl_config *config = is_read ? build(path, properties, is_for_process, findings) : NULL;
    kl_arena_fini(&scratch);
    if (config && is_for_process) {
        kl_environment_check(config, findings);
    }
    /* An unknown key may be the rest of a secret whose own line was refused, and so left out. */
    if (findings->blocker_count == 0) {
        report_keys(config);
    }
    return config;
}

static enum kl_status load_or_fail(const char *path, const char *const *overrides,
                                   size_t override_count, bool is_for_process,
                                   struct kl_config **config, struct kl_error *error)
{
    struct kl_findings findings = { 0 };
    struct kl_config *loaded = load(path, overrides, override_count, is_for_process, &findings);
    const enum kl_status status = kl_findings_finish(&findings, error);
    if (status == KL_OK) {
        *config = loaded;
    } else {
        kl_config_release(loaded);
    }
    return status;
}

enum kl_status kl_config_load(const char *path, const char *const *overrides, size_t override_count,
                              struct kl_config **config, struct kl_error *error)
{
    return load_or_fail(path, overrides, override_count, false, config, error);
}

enum kl_status kl_config_load_for_process(const char *path, const char *const *overrides,
                                          size_t override_count, struct kl_config **config,
                                          struct kl_error *error)
{
    return load_or_fail(path, overrides, override_count, true, config, error);
}

struct kl_config *kl_config_load_with_findings(const char *path, const char *const *overrides,
                                               size_t override_count, struct kl_findings *findings)
{
    return load(path, overrides, override_count, true, findings);
}

struct kl_config *kl_config_from_text(const char *text)
{
    struct kl_arena scratch = { 0 };
    struct kl_findings findings = { 0 };
    struct kl_properties properties;
    struct kl_error error;
    const enum kl_status status =
        kl_properties_parse(kl_str_bytes(kl_str_from(text)), &scratch, &properties, &error);
    struct kl_config *config =
        status == KL_OK ? build("(text)", properties, false, &findings) : NULL;
    if (status != KL_OK || kl_findings_finish(&findings, &error) != KL_OK) {
        kl_panic(__FILE__, __LINE__, error.message);
    }
    kl_arena_fini(&scratch);
    return config;
}
