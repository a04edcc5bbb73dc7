/* Converts a Kafka client's properties into the settings of a node with one listener. */
#include "klamm/config/client.h"

#include "klamm/config/placeholder.h"
#include "node/address.h"
#include "providers/provider.h"
#include "providers/references.h"
#include "snapshot.h"

#define LISTENER "CLIENT"

/* Client properties that have a different name as broker settings. */
static const struct {
    const char *key;
    enum kl_setting id;
} renamed[] = {
    { "security.protocol", KL_SET_SECURITY_INTER_BROKER_PROTOCOL },
    { "sasl.mechanism", KL_SET_SASL_MECHANISM_INTER_BROKER_PROTOCOL },
};

static enum kl_status add_renamed(struct kl_config *config, struct kl_property property,
                                  enum kl_setting id, struct kl_error *error)
{
    struct kl_value value;
    const enum kl_status status =
        kl_setting_parse(id, property.value, &config->arena, &value, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "%s: line %d: %s", config->path, property.line, property.key.data);
        return status;
    }
    property.key = kl_str_from(kl_setting_row(id)->name);
    if (id == KL_SET_SECURITY_INTER_BROKER_PROTOCOL) {
        property.key = KL_STR("listener.security.protocol.map");
        property.value = kl_arena_format(&config->arena, LISTENER ":%s", value.text);
    }
    return kl_config_add_property(config, KL_SOURCE_STATIC, property, error);
}

static enum kl_status add(struct kl_config *config, struct kl_property property,
                          struct kl_error *error)
{
    if ((kl_str_is(property.key, "bootstrap.servers") || kl_str_is(property.key, "client.id")) &&
        kl_placeholder_check_text(property.value, error) != KL_OK) {
        kl_error_prefix(error, "%s: line %d: %s", config->path, property.line, property.key.data);
        return KL_INVALID;
    }
    for (size_t i = 0; i < KL_COUNT_OF(renamed); i++) {
        if (kl_str_is(property.key, renamed[i].key)) {
            return add_renamed(config, property, renamed[i].id, error);
        }
    }
    if (!kl_str_starts_with(property.key, KL_STR("ssl.")) &&
        !kl_str_starts_with(property.key, KL_STR("sasl."))) {
        return KL_OK;
    }
    const struct kl_key key = kl_key_parse(property.key);
    if (key.id == KL_SET_NONE && !key.kafka) {
        return kl_fail(error, KL_INVALID,
                       "%s: line %d: unknown key %s; the keys are those of Kafka's Java client, "
                       "such as ssl.truststore.location and sasl.jaas.config",
                       config->path, property.line, property.key.data);
    }
    return kl_config_add_static(config, property, error);
}

static enum kl_status build(struct kl_config *config, struct kl_properties properties,
                            struct kl_error *error)
{
    struct kl_findings findings = { 0 };
    kl_providers_check(properties, &findings);
    if (kl_findings_finish(&findings, error) != KL_OK) {
        kl_error_prefix(error, "%s", config->path);
        return KL_INVALID;
    }
    config->references = kl_references_new(properties, &config->arena);
    KL_EACH(property, properties) {
        const enum kl_status status = kl_properties_find(properties, property->key) == property
                                          ? add(config, *property, error)
                                          : KL_OK;
        if (status != KL_OK) {
            return status;
        }
    }
    /* The first value added for a key wins, so the file's security.protocol, which was added
     * above, overrides the PLAINTEXT here. */
    const struct kl_property client_defaults[] = {
        { KL_STR("listeners"), KL_STR(LISTENER "://127.0.0.1:0") },
        { KL_STR("inter.broker.listener.name"), KL_STR(LISTENER) },
        { KL_STR("listener.security.protocol.map"), KL_STR(LISTENER ":PLAINTEXT") },
    };
    enum kl_status status = KL_OK;
    for (size_t i = 0; i < KL_COUNT_OF(client_defaults) && status == KL_OK; i++) {
        status = kl_config_add_property(config, KL_SOURCE_STATIC, client_defaults[i], error);
    }
    return status == KL_OK ? kl_config_finish(config, error) : status;
}

enum kl_status kl_config_for_client(const char *path, struct kl_properties properties,
                                    struct kl_config **config, struct kl_error *error)
{
    struct kl_config *version = kl_config_begin(path, NULL);
    version->is_client = true;
    const enum kl_status status = build(version, properties, error);
    if (status == KL_OK) {
        *config = version;
    } else {
        kl_config_release(version);
    }
    return status;
}

bool kl_config_is_client(const struct kl_config *config)
{
    return config->is_client;
}

bool kl_client_address_parse(struct kl_str text, struct kl_arena *arena,
                             struct kl_host_port *address)
{
    const char *scheme_end = memmem(text.data, text.size, "://", 3);
    if (scheme_end) {
        text = (struct kl_str){ scheme_end + 3, text.size - (size_t)(scheme_end + 3 - text.data) };
    }
    return kl_host_port_parse(kl_str_trim(text), arena, address) && *address->host &&
           address->port != 0;
}
