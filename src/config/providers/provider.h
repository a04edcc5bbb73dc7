/* Kafka's three built-in config providers (KIP-297, KIP-993): FileConfigProvider,
 * DirectoryConfigProvider and EnvVarConfigProvider, each with its allow-list.
 * Threads: any that may block, except kl_provider_find. */
#pragma once

#include "klamm/config/findings.h"
#include "klamm/config/properties.h"

#define KL_PROVIDERS_KEY "config.providers"

enum kl_provider_class {
    KL_PROVIDER_FILE,
    KL_PROVIDER_DIRECTORY,
    KL_PROVIDER_ENVIRONMENT,
    KL_PROVIDER_CUSTOM, /* A Java class that Klamm cannot run. */
};

struct kl_provider {
    const char *name;
    const char *class_name;
    enum kl_provider_class kind;
    /* allowed.paths or allowlist.pattern. NULL allows everything. */
    const char *allow_list;
};

/* Finds the provider that definitions list in config.providers and give a class. */
bool kl_provider_find(struct kl_properties definitions, struct kl_str name, struct kl_arena *arena,
                      struct kl_provider *provider);

/* Checks the allow-list of each provider in definitions, and warns of those that cannot run. */
void kl_providers_check(struct kl_properties definitions, struct kl_findings *findings);

/* Whether definitions have a provider of this class whose allow-list admits the reference. */
bool kl_providers_allow(struct kl_properties definitions, enum kl_provider_class kind,
                        const char *path, const char *key);

/* Looks up ${name:path:key}, where path may be empty. A failure's message never holds a value. */
KL_MUST_USE enum kl_status kl_provider_get(const struct kl_provider *provider, const char *path,
                                           const char *key, struct kl_arena *arena,
                                           struct kl_str *value, struct kl_error *error);
