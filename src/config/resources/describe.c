/* Builds the entries of a DescribeConfigs response for a topic, a broker or the cluster's
 * defaults. */
#include "klamm/config/describe.h"

#include "klamm/config/dynamic.h"
#include "snapshot.h"

/* A setting's name, and up to two synonyms. */
#define MAX_NAMES 3
/* The topic's own value, and each name in each of the broker's four layers. */
#define MAX_LAYERS (1 + 4 * MAX_NAMES)

struct names {
    struct kl_str items[MAX_NAMES];
    size_t count;
};

static struct names names_of_setting(enum kl_setting id)
{
    const struct kl_setting_row *row = kl_setting_row(id);
    struct names names = { .items = { kl_str_from(row->name) }, .count = 1 };
    for (size_t i = 0; i < KL_COUNT_OF(row->synonyms) && row->synonyms[i].id != KL_SET_NONE; i++) {
        names.items[names.count++] = kl_str_from(kl_setting_row(row->synonyms[i].id)->name);
    }
    return names;
}

static struct kl_str text_in_layer(const struct kl_config *config, enum kl_source source,
                                   struct kl_str name)
{
    if (source == KL_SOURCE_DEFAULT) {
        return kl_str_from(config->defaults[kl_setting_find(name)].text);
    }
    KL_EACH(given, config->properties) {
        if (given->value.source == source && kl_str_equal(given->property.key, name)) {
            return given->property.value;
        }
    }
    return KL_STR_NULL;
}

/* Lists the sources that give a value. As in Kafka, the list starts at the first layer that sets
 * the setting under its own name. So a value that comes only from a synonym, such as
 * log.retention.hours, is reported with the source DEFAULT_CONFIG. */
static size_t find_layers(const struct kl_config *config, struct names names,
                          struct kl_config_layer *layers)
{
    size_t count = 0;
    for (enum kl_source source = KL_SOURCE_BROKER; source <= KL_SOURCE_DEFAULT; source++) {
        for (size_t i = 0; i < names.count && (i == 0 || count > 0); i++) {
            const struct kl_str text = text_in_layer(config, source, names.items[i]);
            if (text.data) {
                layers[count++] = (struct kl_config_layer){ names.items[i], text, source };
            }
        }
    }
    return count;
}

/* Fills in the entry's synonyms and source, and hides its values if they are sensitive. */
static struct kl_config_entry finish_entry(struct kl_config_entry entry,
                                           const struct kl_config_layer *layers, size_t count,
                                           struct kl_arena *arena)
{
    struct kl_config_layer *kept = KL_ARENA_ARRAY(arena, struct kl_config_layer, count);
    for (size_t i = 0; i < count; i++) {
        kept[i] = layers[i];
        kept[i].value = entry.is_sensitive ? KL_STR_NULL : layers[i].value;
    }
    entry.value = entry.is_sensitive ? KL_STR_NULL : entry.value;
    entry.source = count > 0 ? layers[0].source : KL_SOURCE_DEFAULT;
    entry.layers.items = kept;
    entry.layers.count = count;
    return entry;
}

/* Null if topics cannot override the setting. */
static struct kl_str topic_name_of(enum kl_setting id)
{
    const struct kl_setting_row *row = kl_setting_row(id);
    return kl_str_from(row->topic_only ? row->name : row->topic_name);
}

static struct kl_config_entry topic_entry(const struct kl_config *config, enum kl_setting id,
                                          const struct kl_property *own, struct kl_arena *arena)
{
    const struct kl_setting_row *row = kl_setting_row(id);
    const struct kl_str name = topic_name_of(id);
    struct kl_config_entry entry = {
        .name = name,
        .value = kl_str_from(kl_config_text(config, id)),
        .type = row->type,
        .help = row->help,
    };
    struct kl_config_layer layers[MAX_LAYERS];
    size_t count = 0;
    if (own) {
        struct kl_value value = { 0 };
        const bool is_valid = kl_setting_parse(id, own->value, arena, &value, NULL) == KL_OK;
        entry.value = is_valid ? kl_str_from(value.text) : own->value;
        layers[count++] = (struct kl_config_layer){ name, entry.value, KL_SOURCE_TOPIC };
    }
    if (!row->topic_only) {
        count += find_layers(config, names_of_setting(id), layers + count);
    }
    return finish_entry(entry, layers, count, arena);
}

struct kl_config_entries kl_config_describe_topic_defaults(const struct kl_config *config,
                                                           struct kl_arena *arena)
{
    size_t count = 0;
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        count += kl_setting_row(id)->topic_only || kl_setting_row(id)->topic_name;
    }
    struct kl_config_entry *entries = KL_ARENA_ARRAY(arena, struct kl_config_entry, count);
    count = 0;
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        if (topic_name_of(id).data && !kl_setting_row(id)->internal) {
            entries[count++] = topic_entry(config, id, NULL, arena);
        }
    }
    return (struct kl_config_entries){ entries, count };
}

struct kl_config_entries kl_config_describe_topic(const struct kl_config *config,
                                                  struct kl_config_entries defaults,
                                                  struct kl_properties overrides,
                                                  struct kl_arena *arena)
{
    size_t count = defaults.count;
    struct kl_config_entry *entries =
        kl_arena_alloc(arena, (count + overrides.count) * sizeof(*entries));
    memcpy(entries, defaults.items, count * sizeof(*entries));
    KL_EACH(own, overrides) {
        const enum kl_setting id = kl_setting_find_topic(own->key);
        if (id == KL_SET_NONE) {
            continue;
        }
        /* An internal config is not among the defaults, and is added at the end. */
        size_t at = 0;
        while (at < count && !kl_str_equal(entries[at].name, own->key)) {
            at++;
        }
        entries[at] = topic_entry(config, id, own, arena);
        count = KL_MAX(count, at + 1);
    }
    return (struct kl_config_entries){ entries, count };
}

static struct kl_config_entry setting_entry(const struct kl_config *config, enum kl_setting id,
                                            struct kl_arena *arena)
{
    const struct kl_setting_row *row = kl_setting_row(id);
    struct kl_config_layer layers[MAX_LAYERS];
    const size_t count = find_layers(config, names_of_setting(id), layers);
    const struct kl_config_entry entry = {
        .name = kl_str_from(row->name),
        .value = count > 0 ? kl_str_from(kl_config_text(config, id)) : KL_STR_NULL,
        .type = row->type,
        .is_read_only = row->change == KL_STATIC,
        .is_sensitive = row->type == KL_TYPE_PASSWORD,
        .help = row->help,
    };
    return finish_entry(entry, layers, count, arena);
}

static struct kl_config_entry property_entry(const struct kl_config_property *given)
{
    struct kl_config_entry entry = {
        .name = given->property.key,
        .value = given->property.value,
        .is_read_only = !given->key.kafka || !given->key.kafka->is_dynamic,
        .is_sensitive = kl_config_key_is_sensitive(given->property.key),
    };
    if (given->key.id != KL_SET_NONE) {
        const struct kl_setting_row *row = kl_setting_row(given->key.id);
        entry.value = kl_str_from(given->value.text);
        entry.type = row->type;
        entry.is_read_only = row->change == KL_STATIC;
        entry.help = row->help;
    }
    return entry;
}

/* Whether a key that was set needs an entry in addition to those from the table of settings. An
 * unknown key from the file gets none, since it may be part of a secret that was split over two
 * lines. */
static bool is_extra(const struct kl_config *config, const struct kl_config_property *given)
{
    if (given->key.id != KL_SET_NONE && !given->value.is_prefixed) {
        return false;
    }
    for (const struct kl_config_property *above = config->properties.items; above < given;
         above++) {
        if (kl_str_equal(above->property.key, given->property.key)) {
            return false;
        }
    }
    return given->key.id != KL_SET_NONE || given->key.kafka ||
           given->value.source != KL_SOURCE_STATIC;
}

struct kl_config_entries kl_config_describe_broker(const struct kl_config *config,
                                                   struct kl_arena *arena)
{
    struct kl_config_entry *entries =
        KL_ARENA_ARRAY(arena, struct kl_config_entry, KL_SET_COUNT + config->properties.count);
    size_t count = 0;
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        const struct kl_setting_row *row = kl_setting_row(id);
        if (!row->topic_only && (!row->internal || kl_config_is_set(config, id))) {
            entries[count++] = setting_entry(config, id, arena);
        }
    }
    KL_EACH(given, config->properties) {
        if (is_extra(config, given)) {
            const struct names names = {
                .items = { given->property.key, given->key.name },
                .count = given->value.is_prefixed ? 2 : 1,
            };
            struct kl_config_layer layers[MAX_LAYERS];
            const size_t layer_count = find_layers(config, names, layers);
            entries[count++] = finish_entry(property_entry(given), layers, layer_count, arena);
        }
    }
    return (struct kl_config_entries){ entries, count };
}

struct kl_config_entries kl_config_describe_cluster(const struct kl_config *config,
                                                    struct kl_arena *arena)
{
    struct kl_config_entry *entries =
        KL_ARENA_ARRAY(arena, struct kl_config_entry, config->properties.count);
    size_t count = 0;
    KL_EACH(given, config->properties) {
        if (given->value.source == KL_SOURCE_CLUSTER) {
            const struct kl_config_layer layer = { given->property.key, given->property.value,
                                                   KL_SOURCE_CLUSTER };
            entries[count++] = finish_entry(property_entry(given), &layer, 1, arena);
        }
    }
    return (struct kl_config_entries){ entries, count };
}
