/* Builds a snapshot of the settings: takes the defaults and each layer's properties, and
 * resolves every setting's effective value. */
#include "snapshot.h"

#include <inttypes.h>
#include <stdio.h>

#include "defaults/memory_shares.h"
#include "environment/environment.h"
#include "klamm/base/assert.h"
#include "klamm/config/budget.h"
#include "providers/references.h"
#include "validation/value.h"

static void set_default(struct kl_config *config, enum kl_setting id, const char *text)
{
    struct kl_value *default_value = &config->defaults[id];
    default_value->source = KL_SOURCE_DEFAULT;
    if (text &&
        kl_setting_parse(id, kl_str_from(text), &config->arena, default_value, NULL) != KL_OK) {
        kl_panic(__FILE__, __LINE__, kl_setting_row(id)->name);
    }
}

static const char *text_within_range(struct kl_config *config, const struct kl_setting_row *row,
                                     int64_t number)
{
    if (row->has_range) {
        number = KL_MAX(row->min, KL_MIN(number, row->max));
    }
    return kl_arena_format(&config->arena, "%" PRId64, number).data;
}

struct kl_config *kl_config_begin(const char *path, const struct kl_config *base)
{
    struct kl_config *config = KL_NEW(struct kl_config);
    kl_ref_init(&config->ref);
    config->path = kl_arena_str(&config->arena, kl_str_from(path)).data;

    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        const struct kl_setting_row *row = kl_setting_row(id);
        if (!path && row->default_without_file) {
            set_default(config, id, row->default_without_file);
        } else if (row->machine_default) {
            set_default(config, id,
                        base ? base->defaults[id].text
                             : text_within_range(config, row, row->machine_default()));
        } else {
            set_default(config, id, row->default_value);
        }
    }
    return config;
}

enum kl_status kl_config_add_property(struct kl_config *config, enum kl_source source,
                                      struct kl_property property, struct kl_error *error)
{
    struct kl_config_property given = { .property = property, .value.source = source };
    given.property.key = kl_arena_str(&config->arena, property.key);
    given.property.value = kl_arena_str(&config->arena, property.value);
    given.key = kl_key_parse(given.property.key);

    const enum kl_status status =
        given.key.id == KL_SET_NONE
            ? kl_key_check_ignorable(&given.key, property.value, error)
            : kl_setting_parse(given.key.id, property.value, &config->arena, &given.value, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "%s: %s", kl_config_location(config, source, property.line),
                        given.property.key.data);
        return status;
    }
    given.value.is_prefixed = given.key.listener.data || given.key.key_pair.data;
    KL_VEC_PUSH(&config->properties, given);
    return KL_OK;
}

enum kl_status kl_config_add_static(struct kl_config *config, struct kl_property property,
                                    struct kl_error *error)
{
    const enum kl_status status = kl_references_resolve(config->references, NULL, property,
                                                        &config->arena, &property.value, error);
    if (status != KL_OK) {
        kl_error_prefix(error, "%s: %.*s",
                        kl_config_location(config, KL_SOURCE_STATIC, property.line),
                        KL_STR_ARG(property.key));
        return status;
    }
    return kl_config_add_property(config, KL_SOURCE_STATIC, property, error);
}

static const struct kl_config_property *find_plain(const struct kl_config *config,
                                                   enum kl_setting id)
{
    KL_EACH(given, config->properties) {
        if (given->key.id == id && !given->value.is_prefixed) {
            return given;
        }
    }
    return NULL;
}

static const struct kl_value *own_value(const struct kl_config *config, enum kl_setting id)
{
    const struct kl_config_property *given = find_plain(config, id);
    return given ? &given->value : &config->defaults[id];
}

/* Finds which setting supplies this one's value: the first, among itself and its synonyms, that
 * an operator set, or else the first that has a default. */
static struct kl_synonym find_supplier(const struct kl_config *config, enum kl_setting id)
{
    const struct kl_setting_row *row = kl_setting_row(id);
    struct kl_synonym supplier = { id, 1 };
    for (size_t i = 0; i < KL_COUNT_OF(row->synonyms) && row->synonyms[i].id != KL_SET_NONE; i++) {
        if (find_plain(config, supplier.id)) {
            break;
        }
        if (find_plain(config, row->synonyms[i].id) || !config->defaults[supplier.id].text) {
            supplier = row->synonyms[i];
        }
    }
    return supplier;
}

static void resolve(struct kl_config *config, enum kl_setting id)
{
    const struct kl_synonym supplier = find_supplier(config, id);
    struct kl_value *value = &config->values[id];
    *value = *own_value(config, supplier.id);
    if (value->text && supplier.scale > 1) {
        /* A negative number stands for "no limit" in any unit. */
        value->number = value->number < 0 ? -1 : value->number * supplier.scale;
        value->text = kl_arena_format(&config->arena, "%" PRId64, value->number).data;
    }
}

static void resolve_all(struct kl_config *config)
{
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        resolve(config, id);
    }
}

static void on_memory_limit(void *arg, enum kl_setting id, int64_t limit)
{
    struct kl_config *config = arg;
    if (id == KL_SET_QUEUED_MAX_REQUEST_BYTES) {
        /* Its default stays Kafka's -1, which is also what many files say. */
        const int64_t configured = kl_config_long(config, id);
        config->budget_bytes = (size_t)(configured > 0 ? configured : limit);
    } else {
        set_default(config, id, text_within_range(config, kl_setting_row(id), limit));
        resolve(config, id);
    }
}

size_t kl_config_budget_bytes(const struct kl_config *config)
{
    return config->budget_bytes;
}

static void derive_defaults(struct kl_config *config)
{
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        const struct kl_setting_row *row = kl_setting_row(id);
        if (row->derived_default && !kl_config_is_set(config, id)) {
            set_default(config, id, text_within_range(config, row, row->derived_default(config)));
            resolve(config, id);
        }
    }
}

enum kl_status kl_config_finish(struct kl_config *config, struct kl_error *error)
{
    resolve_all(config);
    kl_memory_divide(kl_config_long(config, KL_SET_KLAMM_MEMORY_BYTES),
                     kl_config_has_object_store(config), on_memory_limit, config);
    const enum kl_status status = kl_config_derive_node(config, error);
    if (status != KL_OK) {
        return status;
    }
    derive_defaults(config);
    return kl_config_cross_check(config, error);
}

const char *kl_config_location(struct kl_config *config, enum kl_source source, int line)
{
    if (source == KL_SOURCE_BROKER) {
        return "the broker's dynamic settings";
    }
    if (source == KL_SOURCE_CLUSTER) {
        return "the cluster's dynamic defaults";
    }
    if (line == KL_LINE_ENVIRONMENT) {
        return "the KAFKA_* environment";
    }
    return line > 0 ? kl_arena_format(&config->arena, "%s: line %d", config->path, line).data
                    : "--override";
}

enum kl_status kl_config_reject(struct kl_config *config, enum kl_setting id,
                                struct kl_error *error, const char *format, ...)
{
    config->rejected = id;
    if (!error) {
        return KL_INVALID;
    }
    va_list args;
    va_start(args, format);
    char reason[sizeof(error->message)];
    (void)vsnprintf(reason, sizeof(reason), format, args);
    va_end(args);

    const struct kl_config_property *given = find_plain(config, find_supplier(config, id).id);
    if (given) {
        return kl_fail(error, KL_INVALID, "%s: %s: %s",
                       kl_config_location(config, given->value.source, given->property.line),
                       given->property.key.data, reason);
    }
    return kl_fail(error, KL_INVALID, "%s%s%s: %s", config->path ? config->path : "",
                   config->path ? ": " : "", kl_setting_row(id)->name, reason);
}
