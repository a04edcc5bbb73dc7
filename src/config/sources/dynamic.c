/* Validates dynamic broker settings, and builds snapshots that include them. */
#include "klamm/config/dynamic.h"

#include "klamm/base/assert.h"
#include "klamm/base/logging.h"
#include "klamm/config/placeholder.h"
#include "providers/references.h"
#include "snapshot.h"
#include "validation/value.h"

static enum kl_status check_scope(enum kl_source layer, const struct kl_key *key,
                                  struct kl_error *error)
{
    const struct kl_setting_row *row = kl_setting_row(key->id);
    if (row->change == KL_STATIC) {
        return kl_fail(error, KL_INVALID, "cannot change while the broker runs");
    }
    if (row->change == KL_PER_BROKER && layer == KL_SOURCE_CLUSTER) {
        return kl_fail(error, KL_INVALID, "can be set for one broker, but not for the cluster");
    }
    if (!key->listener.data && kl_str_starts_with(key->name, KL_STR("ssl."))) {
        return kl_fail(error, KL_INVALID,
                       "can change only for one listener, as listener.name.<name>.%s", row->name);
    }
    return KL_OK;
}

/* Checks a property whose references have been resolved. */
static enum kl_status check(enum kl_source layer, struct kl_property property,
                            struct kl_error *error)
{
    const struct kl_key key = kl_key_parse(property.key);
    if (key.id == KL_SET_NONE) {
        if (kl_setting_find(key.name) != KL_SET_NONE) {
            return kl_fail(error, KL_INVALID, "cannot take this prefix");
        }
        if (key.kafka && !key.kafka->is_dynamic) {
            return kl_fail(error, KL_INVALID, "cannot change while the broker runs");
        }
        return kl_key_check_ignorable(&key, property.value, error);
    }
    enum kl_status status = check_scope(layer, &key, error);
    if (status == KL_OK) {
        struct kl_arena scratch = { 0 };
        struct kl_value value = { 0 };
        status = kl_setting_parse_exact(key.id, property.value, &scratch, &value, error);
        kl_arena_fini(&scratch);
    }
    return status;
}

enum kl_status kl_config_check_dynamic(enum kl_source layer, struct kl_property property,
                                       struct kl_error *error)
{
    enum kl_status status;
    if (kl_references_appear_in(property)) {
        const struct kl_key key = kl_key_parse(property.key);
        status = check_scope(layer, &key, error);
    } else {
        status = kl_placeholder_check_setting(property, error);
        status = status == KL_OK ? check(layer, property, error) : status;
    }
    if (status != KL_OK) {
        kl_error_prefix(error, "%.*s", KL_STR_ARG(property.key));
    }
    return status;
}

/* Whether the key is in klamm.skipped.dynamic.keys, so that this node ignores its stored value. */
static bool is_skipped(const struct kl_config *config, struct kl_str key)
{
    KL_EACH(skipped, kl_config_value(config, KL_SET_SKIPPED_DYNAMIC_KEYS)->list) {
        if (kl_str_equal(*skipped, key)) {
            return true;
        }
    }
    return false;
}

bool kl_config_refers_to_providers(struct kl_properties layer)
{
    KL_EACH(property, layer) {
        if (kl_references_appear_in(*property)) {
            return true;
        }
    }
    return false;
}

void kl_config_read_providers(const struct kl_config *base, struct kl_properties cluster,
                              struct kl_properties broker)
{
    kl_references_refresh(base->references, cluster, broker);
}

void kl_config_check_stored(const struct kl_config *base, struct kl_properties stored,
                            struct kl_findings *findings)
{
    struct kl_arena scratch = { 0 };
    KL_EACH(property, stored) {
        if (is_skipped(base, property->key)) {
            continue;
        }
        const struct kl_key key = kl_key_parse(property->key);
        struct kl_str value;
        struct kl_error error;
        enum kl_status status =
            kl_references_resolve(base->references, &stored, *property, &scratch, &value, &error);
        /* Kafka too ignores a stored value for a key that is not dynamic. */
        if (status == KL_OK && key.id == KL_SET_NONE && key.kafka && key.kafka->is_dynamic) {
            status = kl_key_check_ignorable(&key, value, &error);
        }
        if (status != KL_OK) {
            kl_findings_block(findings, status, "%.*s: %s", KL_STR_ARG(property->key),
                              error.message);
        }
    }
    kl_arena_fini(&scratch);
}

/* Casts const away, since the reference count is the only mutable part of a snapshot. */
static struct kl_config *retain(const struct kl_config *config)
{
    return kl_config_retain((struct kl_config *)config);
}

struct layer_set {
    const struct kl_config *base;
    struct kl_properties cluster;
    struct kl_properties broker;
    bool is_left_out[KL_SET_COUNT];
    bool is_reported;
    bool may_block; /* Otherwise, references and the host name come from caches. */
};

static bool is_in_force(const struct kl_config *config, enum kl_source layer, struct kl_str key)
{
    KL_EACH(given, config->properties) {
        if (given->value.source == layer && kl_str_equal(given->property.key, key)) {
            return true;
        }
    }
    return false;
}

/* Replaces the references in the property's value. KL_AGAIN if they have not been read yet. */
static enum kl_status resolve(struct kl_config *config, const struct layer_set *layer_set,
                              enum kl_source layer, struct kl_property *property,
                              struct kl_error *error)
{
    const struct kl_properties *all =
        layer == KL_SOURCE_BROKER ? &layer_set->broker : &layer_set->cluster;
    if (layer_set->may_block || !kl_references_appear_in(*property)) {
        return kl_references_resolve(config->references, all, *property, &config->arena,
                                     &property->value, error);
    }
    return kl_references_cached(config->references, layer, *property, &config->arena,
                                &property->value, error);
}

static enum kl_status add(struct kl_config *config, const struct layer_set *layer_set,
                          enum kl_source layer, struct kl_property property, struct kl_error *error)
{
    enum kl_status status = resolve(config, layer_set, layer, &property, error);
    status = status == KL_OK ? check(layer, property, error) : status;
    if (status != KL_OK && status != KL_AGAIN) {
        kl_error_prefix(error, "%.*s", KL_STR_ARG(property.key));
    }
    return status == KL_OK ? kl_config_add_property(config, layer, property, error) : status;
}

/* Leaves out an invalid value. It fails only for a reference that was just read, because nothing
 * has checked that before. */
static enum kl_status add_layer(struct kl_config *config, const struct layer_set *layer_set,
                                enum kl_source layer, struct kl_properties properties,
                                struct kl_error *failure)
{
    KL_EACH(property, properties) {
        const struct kl_key key = kl_key_parse(property->key);
        if (layer_set->is_left_out[key.id] || is_skipped(layer_set->base, property->key)) {
            continue;
        }
        struct kl_error error;
        const enum kl_status status = add(config, layer_set, layer, *property, &error);
        if (status != KL_OK && layer_set->may_block && kl_references_appear_in(*property)) {
            return kl_fail(failure, status, "%s", error.message);
        }
        if (!layer_set->is_reported || status == KL_AGAIN) {
            continue;
        }
        if (status != KL_OK) {
            KL_WARN(CONFIG, "ignoring a value in %s: %s", kl_config_location(config, layer, 0),
                    error.message);
        } else if (key.id == KL_SET_NONE && !key.is_provider_option &&
                   !is_in_force(layer_set->base, layer, property->key)) {
            KL_WARN(CONFIG, "%s: %.*s has no effect in Klamm", kl_config_location(config, layer, 0),
                    KL_STR_ARG(property->key));
        }
    }
    return KL_OK;
}

static bool is_same_socket(const struct kl_listener_config *a, const struct kl_listener_config *b)
{
    return a->bind.port == b->bind.port && strcmp(a->bind.host, b->bind.host) == 0;
}

/* Listeners may be added and removed, with two exceptions. The inter-broker and controller
 * listeners must stay, or the node would lose contact with the cluster. And a listener's
 * security protocol must not change, or its open connections would keep the old one. */
static enum kl_status check_listeners(const struct kl_node_config *before, struct kl_config *config,
                                      struct kl_error *error)
{
    const struct kl_node_config *after = &config->node;
    KL_EACH(old, before->listeners) {
        const struct kl_listener_config *now = kl_node_listener(after, old->name);
        if (now && now->protocol != old->protocol) {
            return kl_config_reject(config, KL_SET_LISTENER_SECURITY_PROTOCOL_MAP, error,
                                    "the protocol of %s cannot change", old->name);
        }
        const bool is_inter_broker = old == before->inter_broker_listener;
        if ((old->is_controller || is_inter_broker) &&
            (!now || !is_same_socket(old, now) ||
             is_inter_broker != (now == after->inter_broker_listener))) {
            return kl_config_reject(config, KL_SET_LISTENERS, error,
                                    "%s connects the cluster, so it must stay as it is", old->name);
        }
    }
    if (before->controller_protocol != after->controller_protocol) {
        return kl_config_reject(config, KL_SET_LISTENER_SECURITY_PROTOCOL_MAP, error,
                                "the protocol of %s cannot change",
                                after->controller_listener_name);
    }
    return KL_OK;
}

/* Sets *built even on failure, so that the caller can read which setting was rejected. */
static enum kl_status build(const struct layer_set *layer_set, struct kl_config **built,
                            struct kl_error *error)
{
    struct kl_config *config = kl_config_begin(layer_set->base->path, layer_set->base);
    config->loaded = retain(layer_set->base->loaded ? layer_set->base->loaded : layer_set->base);
    config->references = config->loaded->references;
    config->may_look_up_host = layer_set->may_block && config->loaded->may_look_up_host;
    *built = config;
    enum kl_status status =
        add_layer(config, layer_set, KL_SOURCE_BROKER, layer_set->broker, error);
    if (status == KL_OK) {
        status = add_layer(config, layer_set, KL_SOURCE_CLUSTER, layer_set->cluster, error);
    }
    if (status != KL_OK) {
        return status;
    }
    KL_EACH(given, layer_set->base->properties) {
        if (given->value.source == KL_SOURCE_STATIC) {
            status = kl_config_add_property(config, KL_SOURCE_STATIC, given->property, NULL);
            KL_ASSERT(status == KL_OK);
        }
    }
    status = kl_config_finish(config, error);
    if (status == KL_OK) {
        /* A restart applies these values directly to the file's settings, so they must fit those
         * as well as the current snapshot. */
        status = check_listeners(&config->loaded->node, config, error);
    }
    return status != KL_OK ? status : check_listeners(&layer_set->base->node, config, error);
}

enum kl_status kl_config_try_dynamic(const struct kl_config *base, struct kl_properties cluster,
                                     struct kl_properties broker, struct kl_config **candidate,
                                     struct kl_error *error)
{
    const struct layer_set layer_set = {
        .base = base,
        .cluster = cluster,
        .broker = broker,
        .may_block = true,
    };
    struct kl_config *config;
    const enum kl_status status = build(&layer_set, &config, error);
    if (status != KL_OK) {
        kl_config_release(config);
        return status;
    }
    *candidate = config;
    return KL_OK;
}

/* Marks the rejected setting to be left out of the next attempt. If it already was, marks its
 * whole section of the table. Returns false if there is nothing more to leave out. */
static bool leave_out_more(struct layer_set *layer_set, enum kl_setting rejected)
{
    if (!layer_set->is_left_out[rejected]) {
        layer_set->is_left_out[rejected] = true;
        return true;
    }
    bool is_more = false;
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        if (strcmp(kl_setting_row(id)->section, kl_setting_row(rejected)->section) == 0) {
            is_more |= !layer_set->is_left_out[id];
            layer_set->is_left_out[id] = true;
        }
    }
    return is_more;
}

struct kl_config *kl_config_with_dynamic(const struct kl_config *base, struct kl_properties cluster,
                                         struct kl_properties broker)
{
    struct layer_set layer_set = {
        .base = base,
        .cluster = cluster,
        .broker = broker,
        .is_reported = true,
    };
    struct kl_config *config;
    struct kl_error error;
    while (build(&layer_set, &config, &error) != KL_OK) {
        if (layer_set.is_reported) {
            KL_WARN(CONFIG, "ignoring dynamic settings that do not fit: %s", error.message);
        }
        layer_set.is_reported = false;
        const bool can_retry = leave_out_more(&layer_set, config->rejected);
        kl_config_release(config);
        if (!can_retry) {
            return retain(base);
        }
    }
    return config;
}
