/* Reads the definitions of config providers, enforces their allow-lists, and looks up values in
 * properties files, directories and the environment. */
#include "providers/provider.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "klamm/base/regex.h"
#include "validation/value.h"

#define PACKAGE "org.apache.kafka.common.config.provider."

static const struct {
    const char *name;
    const char *allow_list_option;
} classes[KL_PROVIDER_CUSTOM] = {
    [KL_PROVIDER_FILE] = { PACKAGE "FileConfigProvider", "allowed.paths" },
    [KL_PROVIDER_DIRECTORY] = { PACKAGE "DirectoryConfigProvider", "allowed.paths" },
    [KL_PROVIDER_ENVIRONMENT] = { PACKAGE "EnvVarConfigProvider", "allowlist.pattern" },
};

static const char *value_of(struct kl_properties definitions, struct kl_str key,
                            struct kl_arena *arena)
{
    const struct kl_property *found = kl_properties_find(definitions, key);
    return found ? kl_arena_str(arena, kl_str_trim(found->value)).data : NULL;
}

static struct kl_str_list names_in(struct kl_properties definitions, struct kl_arena *arena)
{
    const char *text = value_of(definitions, KL_STR(KL_PROVIDERS_KEY), arena);
    return kl_list_split(kl_str_from(text ? text : ""), arena);
}

bool kl_provider_find(struct kl_properties definitions, struct kl_str name, struct kl_arena *arena,
                      struct kl_provider *provider)
{
    *provider = (struct kl_provider){ .kind = KL_PROVIDER_CUSTOM };
    const struct kl_str_list names = names_in(definitions, arena);
    KL_EACH(listed, names) {
        provider->name = kl_str_equal(*listed, name) ? listed->data : provider->name;
    }
    if (!provider->name) {
        return false;
    }
    provider->class_name = value_of(
        definitions, kl_arena_format(arena, KL_PROVIDERS_KEY ".%s.class", provider->name), arena);
    for (enum kl_provider_class kind = 0; kind < KL_PROVIDER_CUSTOM; kind++) {
        if (kl_str_is(kl_str_from(provider->class_name), classes[kind].name)) {
            const struct kl_str key =
                kl_arena_format(arena, KL_PROVIDERS_KEY ".%s.param.%s", provider->name,
                                classes[kind].allow_list_option);
            provider->kind = kind;
            provider->allow_list = value_of(definitions, key, arena);
        }
    }
    return provider->class_name != NULL;
}

static enum kl_status match_variable(const struct kl_provider *provider, const char *name,
                                     bool *matches, struct kl_error *error)
{
    pcre2_code *pattern = NULL;
    const enum kl_status status =
        kl_regex_compile(kl_str_from(provider->allow_list), KL_REGEX_JAVA,
                         PCRE2_ANCHORED | PCRE2_ENDANCHORED, &pattern, error);
    *matches = status == KL_OK && kl_regex_matches(pattern, kl_str_from(name));
    pcre2_code_free(pattern);
    return status;
}

static enum kl_status check_allow_list(const struct kl_provider *provider, struct kl_arena *arena,
                                       struct kl_error *error)
{
    if (provider->kind == KL_PROVIDER_ENVIRONMENT) {
        bool matches;
        return match_variable(provider, "", &matches, error);
    }
    const struct kl_str_list paths = kl_list_split(kl_str_from(provider->allow_list), arena);
    KL_EACH(path, paths) {
        struct stat info;
        if (path->data[0] != '/') {
            return kl_fail(error, KL_INVALID, "%s must be an absolute path", path->data);
        }
        if (stat(path->data, &info) != 0) {
            return kl_fail_errno(error, errno, "%s", path->data);
        }
    }
    return KL_OK;
}

/* A misspelt allow-list would allow everything, so every option must be one that has an effect. */
static void check_options(struct kl_properties definitions, const struct kl_provider *provider,
                          struct kl_arena *arena, struct kl_findings *findings)
{
    const char *option = classes[provider->kind].allow_list_option;
    const struct kl_str prefix = kl_arena_format(arena, KL_PROVIDERS_KEY ".%s.", provider->name);
    const struct kl_str known = kl_arena_format(arena, "%sparam.%s", prefix.data, option);
    KL_EACH(property, definitions) {
        if (kl_str_starts_with(property->key, prefix) && !kl_str_equal(property->key, known) &&
            !kl_str_ends_with(property->key, KL_STR(".class"))) {
            kl_findings_block(findings, KL_INVALID, "%.*s: unknown; this provider takes only %s",
                              KL_STR_ARG(property->key), known.data);
        }
    }
    struct kl_error error;
    if (provider->allow_list && check_allow_list(provider, arena, &error) != KL_OK) {
        kl_findings_block(findings, KL_INVALID, "%s: %s", known.data, error.message);
    }
}

void kl_providers_check(struct kl_properties definitions, struct kl_findings *findings)
{
    struct kl_arena arena = { 0 };
    const struct kl_str_list names = names_in(definitions, &arena);
    KL_EACH(name, names) {
        struct kl_provider provider;
        if (!kl_provider_find(definitions, *name, &arena, &provider)) {
            kl_findings_warn(findings, KL_PROVIDERS_KEY " lists %s, which has no class",
                             name->data);
        } else if (provider.kind == KL_PROVIDER_CUSTOM) {
            kl_findings_warn(findings,
                             "config provider %s is the Java class %s, so no setting can use it",
                             provider.name, provider.class_name);
        } else {
            check_options(definitions, &provider, &arena, findings);
        }
    }
    kl_arena_fini(&arena);
}

/* Links are followed on both sides, so that neither ".." nor a link leads out of a directory. */
static bool is_within(const char *file, const char *allowed)
{
    char real_file[PATH_MAX];
    char real_allowed[PATH_MAX];
    if (allowed[0] != '/' || !realpath(file, real_file) || !realpath(allowed, real_allowed)) {
        return false;
    }
    const size_t size = strcmp(real_allowed, "/") == 0 ? 0 : strlen(real_allowed);
    return strncmp(real_file, real_allowed, size) == 0 &&
           (real_file[size] == '/' || real_file[size] == '\0');
}

static const char *file_of(enum kl_provider_class kind, const char *path, const char *key,
                           struct kl_arena *arena)
{
    return kind == KL_PROVIDER_DIRECTORY ? kl_arena_format(arena, "%s/%s", path, key).data : path;
}

static bool allows(const struct kl_provider *provider, const char *path, const char *key,
                   struct kl_arena *arena)
{
    bool is_allowed = false;
    if (provider->kind == KL_PROVIDER_ENVIRONMENT) {
        return !provider->allow_list ||
               (match_variable(provider, key, &is_allowed, NULL) == KL_OK && is_allowed);
    }
    const struct kl_str_list paths =
        kl_list_split(kl_str_from(provider->allow_list ? provider->allow_list : ""), arena);
    KL_EACH(allowed, paths) {
        is_allowed |= is_within(file_of(provider->kind, path, key, arena), allowed->data);
    }
    return is_allowed || paths.count == 0;
}

bool kl_providers_allow(struct kl_properties definitions, enum kl_provider_class kind,
                        const char *path, const char *key)
{
    struct kl_arena arena = { 0 };
    bool is_allowed = false;
    const struct kl_str_list names = names_in(definitions, &arena);
    KL_EACH(name, names) {
        struct kl_provider provider;
        is_allowed |= kl_provider_find(definitions, *name, &arena, &provider) &&
                      provider.kind == kind && allows(&provider, path, key, &arena);
    }
    kl_arena_fini(&arena);
    return is_allowed;
}

static enum kl_status get_variable(const struct kl_provider *provider, const char *path,
                                   const char *key, struct kl_arena *arena, struct kl_str *value,
                                   struct kl_error *error)
{
    if (*path) {
        return kl_fail(error, KL_INVALID, "this provider takes a variable's name, and no path");
    }
    if (!allows(provider, path, key, arena)) {
        return kl_fail(error, KL_DENIED, "the variable does not match allowlist.pattern");
    }
    *value = kl_arena_str(arena, kl_str_from(getenv(key)));
    return value->data ? KL_OK : kl_fail(error, KL_NOT_FOUND, "the variable is not set");
}

static enum kl_status get_from_file(const struct kl_provider *provider, const char *path,
                                    const char *key, struct kl_arena *arena, struct kl_str *value,
                                    struct kl_error *error)
{
    const bool is_directory = provider->kind == KL_PROVIDER_DIRECTORY;
    if (!*path || (is_directory && strchr(key, '/'))) {
        return kl_fail(error, KL_INVALID, "this provider takes ${%s:%s}", provider->name,
                       is_directory ? "DIRECTORY:FILE" : "FILE:KEY");
    }
    const char *file = file_of(provider->kind, path, key, arena);
    if (!allows(provider, path, key, arena)) {
        return kl_fail(error, KL_DENIED, "%s is missing, or is not within allowed.paths", file);
    }
    /* Opening a pipe or a device could wait for ever. */
    struct stat info;
    if (stat(file, &info) == 0 && !S_ISREG(info.st_mode)) {
        return kl_fail(error, KL_INVALID, "%s is not a regular file", file);
    }
    if (is_directory) {
        return kl_properties_read_value(file, arena, value, error);
    }
    struct kl_properties properties;
    const enum kl_status status = kl_properties_read(file, arena, &properties, error);
    if (status != KL_OK) {
        return status;
    }
    *value = kl_str_from(value_of(properties, kl_str_from(key), arena));
    return value->data ? KL_OK : kl_fail(error, KL_NOT_FOUND, "%s has no key %s", file, key);
}

enum kl_status kl_provider_get(const struct kl_provider *provider, const char *path,
                               const char *key, struct kl_arena *arena, struct kl_str *value,
                               struct kl_error *error)
{
    switch (provider->kind) {
    case KL_PROVIDER_ENVIRONMENT:
        return get_variable(provider, path, key, arena, value, error);
    case KL_PROVIDER_CUSTOM:
        return kl_fail(error, KL_UNSUPPORTED,
                       "Klamm cannot run the Java class %s; mount the value as a file, and use "
                       "%s",
                       provider->class_name, classes[KL_PROVIDER_DIRECTORY].name);
    default:
        return get_from_file(provider, path, key, arena, value, error);
    }
}
