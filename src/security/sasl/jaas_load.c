/* Finds the source of a listener's login modules, and expands ${...} references in a JAAS file. */
#include "klamm/base/crypto.h"
#include "klamm/base/file.h"
#include "klamm/base/logging.h"
#include "klamm/config/client.h"
#include "klamm/config/placeholder.h"
#include "klamm/config/system_properties.h"
#include "klamm/security/sasl.h"
#include "listener_setting.h"
#include "sasl/jaas.h"

#define MAX_FILE_BYTES (16 * KL_MIB)
#define FILE_PROPERTY "java.security.auth.login.config"

/* Appends the value of a Java system property. is_whole_value is true if the ${name} reference is
 * the option's entire value. */
static enum kl_status append_property(struct kl_str name, bool is_whole_value, struct kl_buf *out,
                                      struct kl_arena *arena, struct kl_error *error)
{
    const char *value = kl_system_property(
        kl_str_is(name, "/") ? "file.separator" : kl_arena_str(arena, name).data, arena);
    if (!value && !is_whole_value) {
        /* Leave the name out of the error message, because it could be part of a literal
         * password. */
        return kl_fail(error, KL_INVALID,
                       "a ${...} in it is unresolved: KAFKA_OPTS has no -D option of that name");
    }
    if (!value) {
        /* Do not quote the text after a colon, which may be a default password. */
        const int size = (int)strcspn(name.data, ":}");
        return kl_fail(error, KL_INVALID,
                       "${%.*s%s} is unresolved: KAFKA_OPTS has no -D option of that name", size,
                       name.data, (size_t)size < name.size ? ":..." : "");
    }
    kl_buf_append_str(out, kl_str_from(value));
    /* Reject a value that is itself a placeholder, which a shell was meant to expand. */
    return kl_placeholder_check_password(kl_str_from(value), error);
}

/* Expands *text as Java does: ${name} is a system property and ${/} is a slash, while ${{text}} and
 * an unclosed "${" are left unchanged. */
static enum kl_status expand(const char **text, struct kl_arena *arena, struct kl_error *error)
{
    struct kl_buf out = { 0 };
    enum kl_status status = KL_OK;
    const char *rest = *text;
    for (const char *start; status == KL_OK && (start = strstr(rest, "${"));) {
        const bool is_literal = start[2] == '{';
        const char *end = strstr(start, is_literal ? "}}" : "}");
        if (!end) {
            break;
        }
        kl_buf_append(&out, rest, (size_t)((is_literal ? end + 1 : start) - rest));
        rest = end + 1;
        if (!is_literal) {
            const struct kl_str name = { start + 2, (size_t)(end - start - 2) };
            status = append_property(name, start == *text && !*rest, &out, arena, error);
        }
    }
    kl_buf_append_str(&out, kl_str_from(rest));
    if (status == KL_OK && out.size == 0 && **text) {
        status = kl_fail(error, KL_INVALID, "%s expands to nothing", *text);
    }
    *text = kl_arena_str(arena, kl_buf_str(&out)).data;
    kl_buf_fini_secret(&out);
    return status == KL_OK ? kl_placeholder_check_password(kl_str_from(*text), error) : status;
}

static enum kl_status expand_options(struct kl_jaas_module *module, struct kl_arena *arena,
                                     struct kl_error *error)
{
    for (; module; module = module->next) {
        for (struct kl_jaas_option *option = module->options; option; option = option->next) {
            enum kl_status status = kl_placeholder_check_text(kl_str_from(option->name), error);
            if (status == KL_OK) {
                status = expand(&option->value, arena, error);
            }
            if (status != KL_OK) {
                kl_error_prefix(error, "option %s", option->name);
                return status;
            }
        }
    }
    return KL_OK;
}

/* Finds the path of the JAAS file. *path is NULL if no file is configured. */
static enum kl_status find_file(const struct kl_config *config, struct kl_arena *arena,
                                const char **path, struct kl_error *error)
{
    *path = kl_config_text(config, KL_SET_JAAS_FILE);
    if (*path && **path) {
        return KL_OK;
    }
    *path = kl_system_property(FILE_PROPERTY, arena);
    if (!*path) {
        return KL_OK;
    }
    /* Java accepts a second '=', which means "use only this file", and a file: URL in place of a
     * path. */
    *path += **path == '=';
    *path += strncmp(*path, "file:", 5) == 0 ? 5 : 0;
    const enum kl_status status = expand(path, arena, error);
    if (status != KL_OK) {
        kl_error_prefix(error, FILE_PROPERTY);
    }
    return status;
}

const char *kl_sasl_jaas_path(const struct kl_config *config, struct kl_arena *arena)
{
    const char *path;
    struct kl_error error;
    return find_file(config, arena, &path, &error) == KL_OK ? path : NULL;
}

static enum kl_status load_file(const char *path, const char *listener, struct kl_arena *arena,
                                struct kl_jaas_module **modules, struct kl_error *error)
{
    struct kl_buf text = { 0 };
    enum kl_status status = kl_path_read(path, MAX_FILE_BYTES, &text, error);
    if (status == KL_OK) {
        const char *own_section = kl_arena_format(arena, "%s.KafkaServer", listener).data;
        status = kl_jaas_parse(kl_buf_str(&text), own_section, arena, modules, error);
    }
    if (status == KL_OK && !*modules) {
        status = kl_jaas_parse(kl_buf_str(&text), "KafkaServer", arena, modules, error);
    }
    if (status == KL_OK) {
        status = expand_options(*modules, arena, error);
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "the JAAS file %s", path);
    }
    kl_buf_fini_secret(&text);
    return status;
}

enum kl_status kl_jaas_load(const struct kl_config *config, const char *listener,
                            const char *mechanism, struct kl_arena *arena,
                            struct kl_jaas_module **modules, struct kl_error *error)
{
    *modules = NULL;
    const enum kl_setting id = KL_SET_SASL_JAAS_CONFIG;
    const char *text = kl_mechanism_text(config, id, listener, mechanism);
    const bool names_mechanism = text && kl_config_for_mechanism(config, id, listener, mechanism) !=
                                             kl_config_for_listener(config, id, listener);
    const char *path = NULL;
    enum kl_status status = KL_OK;
    if (!names_mechanism && !kl_config_is_client(config)) {
        status = find_file(config, arena, &path, error);
    }
    if (status == KL_OK && path) {
        status = load_file(path, listener, arena, modules, error);
    }
    if (status != KL_OK || !text) {
        return status;
    }
    if (*modules) {
        KL_LOG_LIMITED(SECURITY, WARN,
                       "listener %s: %s takes its login modules from %s, and ignores a "
                       "sasl.jaas.config that is not prefixed with the listener and the mechanism",
                       listener, mechanism, path);
        return KL_OK;
    }
    status = kl_jaas_parse(kl_str_from(text), NULL, arena, modules, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "sasl.jaas.config");
    }
    return status;
}
