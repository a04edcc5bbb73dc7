/* Parses the keys of settings, suggests the right name for a misspelt one, and refuses keys that
 * are unsafe to ignore. */
#include "validation/key.h"

#include <ctype.h>

#include "klamm/config/dynamic.h"

/* Longer text is not a misspelling of any name. */
#define MAX_NAME_BYTES 96
#define MAX_SLIP_DISTANCE 2

static const struct kl_kafka_key kafka_keys[] = {
#define KL_PLAIN(name, is_dynamic) { (name), (is_dynamic), NULL },
#define KL_GUARDED(name, is_dynamic, harmless) { (name), (is_dynamic), (harmless) },
#include "validation/kafka_keys.def"
#include "validation/plugin_keys.def"
#undef KL_GUARDED
#undef KL_PLAIN
};

/* Kafka reaches __remote_log_metadata through clients, which these keys configure, and some of them
 * hold secrets. Klamm uses its connections to the other brokers instead. */
static const struct kl_kafka_key rlmm_prefixes[] = {
    { "rlmm.config.remote.log.metadata.common.client.", false, "*" },
    { "rlmm.config.remote.log.metadata.producer.", false, "*" },
    { "rlmm.config.remote.log.metadata.consumer.", false, "*" },
    { "rlmm.config.remote.log.metadata.admin.", false, "*" },
    { "rlmm.config.remote.log.metadata.consume.wait.ms", false, NULL },
    { "rlmm.config.remote.log.metadata.initialization.retry.", false, NULL },
};

static const struct kl_kafka_key *find_kafka_key(struct kl_str name)
{
    for (size_t i = 0; i < KL_COUNT_OF(kafka_keys); i++) {
        if (kl_str_is(name, kafka_keys[i].name)) {
            return &kafka_keys[i];
        }
    }
    for (size_t i = 0; i < KL_COUNT_OF(rlmm_prefixes); i++) {
        if (kl_str_starts_with(name, kl_str_from(rlmm_prefixes[i].name))) {
            return &rlmm_prefixes[i];
        }
    }
    return NULL;
}

static bool is_known(struct kl_str name)
{
    return kl_setting_find(name) != KL_SET_NONE || find_kafka_key(name);
}

/* Moves the first dotted word from *rest to *word, if more follows it. */
static bool take_word(struct kl_str *rest, struct kl_str *word)
{
    struct kl_str after = *rest;
    struct kl_str first;
    if (!kl_str_split(&after, '.', &first) || first.size == 0 || after.size == 0) {
        return false;
    }
    *word = first;
    *rest = after;
    return true;
}

static void take_prefixes(struct kl_key *key)
{
    const struct kl_str prefix = KL_STR("listener.name.");
    if (!kl_str_starts_with(key->name, prefix)) {
        return;
    }
    struct kl_str rest = { key->name.data + prefix.size, key->name.size - prefix.size };
    if (!take_word(&rest, &key->listener)) {
        return;
    }
    key->name = rest;
    struct kl_str mechanism;
    if (!is_known(rest) && take_word(&rest, &mechanism) &&
        (is_known(rest) || kl_str_starts_with(rest, KL_STR("sasl.")))) {
        key->mechanism = mechanism;
        key->name = rest;
    }
}

static void take_key_pair(struct kl_key *key, enum kl_setting id)
{
    const struct kl_str name = kl_str_from(kl_setting_row(id)->name);
    const struct kl_str before = { name.data, strcspn(name.data, "<") };
    const struct kl_str after = kl_str_from(strchr(name.data, '>') + 1);
    if (key->name.size > before.size + after.size && kl_str_starts_with(key->name, before) &&
        kl_str_ends_with(key->name, after)) {
        key->key_pair = (struct kl_str){ key->name.data + before.size,
                                         key->name.size - before.size - after.size };
        key->name = name;
    }
}

struct kl_key kl_key_parse(struct kl_str text)
{
    struct kl_key key = { .name = text };
    key.is_provider_option = kl_str_starts_with(text, KL_STR("config.providers."));
    take_prefixes(&key);
    take_key_pair(&key, KL_SET_RSM_PUBLIC_KEY_FILE);
    take_key_pair(&key, KL_SET_RSM_PRIVATE_KEY_FILE);
    key.kafka = find_kafka_key(key.name);

    const enum kl_setting id = kl_setting_find(key.name);
    enum kl_setting_prefix needed = key.listener.data ? KL_BY_LISTENER : KL_NO_PREFIX;
    if (key.mechanism.data) {
        needed = KL_BY_MECHANISM;
    }
    if (id != KL_SET_NONE && kl_setting_row(id)->prefix >= needed) {
        key.id = id;
    }
    return key;
}

bool kl_config_key_is_sensitive(struct kl_str key)
{
    const struct kl_key parsed = kl_key_parse(key);
    if (parsed.id != KL_SET_NONE) {
        return kl_setting_row(parsed.id)->type == KL_TYPE_PASSWORD;
    }
    return !parsed.kafka || parsed.kafka->harmless;
}

/* Makes letters lower case and all separators equal, so that LOG_DIRS matches log.dirs. */
static int fold(char letter)
{
    return letter == '_' || letter == '-' ? '.' : tolower((unsigned char)letter);
}

/* The Levenshtein edit distance. */
static size_t distance(struct kl_str given, const char *known)
{
    size_t row[MAX_NAME_BYTES + 1];
    for (size_t i = 0; i <= given.size; i++) {
        row[i] = i;
    }
    for (; *known; known++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= given.size; i++) {
            const size_t replaced = diagonal + (fold(given.data[i - 1]) != *known);
            const size_t gapped = KL_MIN(row[i], row[i - 1]) + 1;
            diagonal = row[i];
            row[i] = KL_MIN(replaced, gapped);
        }
    }
    return row[given.size];
}

struct nearest {
    struct kl_str given;
    const char *name;
    size_t distance;
};

static struct nearest start_search(struct kl_str given)
{
    return (struct nearest){ .given = given, .distance = given.size / 2 + 1 };
}

static void consider(struct nearest *nearest, const char *name)
{
    if (!name || nearest->given.size > MAX_NAME_BYTES) {
        return;
    }
    const size_t size = strlen(name);
    if (KL_MAX(size, nearest->given.size) - KL_MIN(size, nearest->given.size) < nearest->distance) {
        const size_t measured = distance(nearest->given, name);
        if (measured < nearest->distance) {
            nearest->name = name;
            nearest->distance = measured;
        }
    }
}

const char *kl_key_nearest(struct kl_str name)
{
    struct nearest nearest = start_search(name);
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        const struct kl_setting_row *row = kl_setting_row(id);
        if (row->topic_name && kl_str_is(name, row->topic_name)) {
            return row->name;
        }
        consider(&nearest, row->topic_only ? NULL : row->name);
    }
    for (size_t i = 0; i < KL_COUNT_OF(kafka_keys); i++) {
        consider(&nearest, kafka_keys[i].name);
    }
    return nearest.name;
}

const char *kl_key_nearest_topic(struct kl_str name)
{
    struct nearest nearest = start_search(name);
    for (enum kl_setting id = KL_SET_NONE + 1; id < KL_SET_COUNT; id++) {
        const struct kl_setting_row *row = kl_setting_row(id);
        consider(&nearest, row->topic_only ? row->name : row->topic_name);
    }
    return nearest.name;
}

enum kl_status kl_config_check_key(struct kl_str key, struct kl_error *error)
{
    const struct kl_key parsed = kl_key_parse(key);
    if (kl_setting_find(parsed.name) != KL_SET_NONE || parsed.is_provider_option) {
        return KL_OK;
    }
    if (parsed.kafka) {
        return kl_fail(error, KL_UNSUPPORTED, "%.*s has no effect in Klamm", KL_STR_ARG(key));
    }
    const char *nearest = kl_key_nearest(parsed.name);
    return kl_fail(error, KL_NOT_FOUND, "%.*s is no broker setting%s%s", KL_STR_ARG(key),
                   nearest ? "; the nearest is " : "", nearest ? nearest : "");
}

static enum kl_status check_misspelling(struct kl_str name, struct kl_error *error)
{
    struct nearest nearest = { .given = name, .distance = MAX_SLIP_DISTANCE + 1 };
    for (size_t i = 0; i < KL_COUNT_OF(kafka_keys); i++) {
        consider(&nearest, kafka_keys[i].harmless ? kafka_keys[i].name : NULL);
    }
    return nearest.name ? kl_fail(error, KL_INVALID,
                                  "unknown, and too like %s to be ignored safely", nearest.name)
                        : KL_OK;
}

enum kl_status kl_key_check_ignorable(const struct kl_key *key, struct kl_str value,
                                      struct kl_error *error)
{
    if (!key->kafka) {
        return check_misspelling(key->name, error);
    }
    const char *harmless = key->kafka->harmless;
    if (!harmless) {
        return KL_OK;
    }
    if (kl_setting_find(key->name) != KL_SET_NONE) {
        return kl_fail(error, KL_UNSUPPORTED, "cannot be set for one %s",
                       key->mechanism.data ? "mechanism" : "listener");
    }
    struct kl_str rest = kl_str_from(harmless);
    value = kl_str_trim(value);
    for (struct kl_str choice; kl_str_split(&rest, '|', &choice);) {
        if (kl_str_is(choice, "*") ||
            (choice.size == value.size &&
             (value.size == 0 || strncasecmp(choice.data, value.data, value.size) == 0))) {
            return KL_OK;
        }
    }
    const int default_size = (int)strcspn(harmless, "|");
    return kl_fail(error, KL_UNSUPPORTED,
                   "Klamm does not support this setting, and ignoring it would be unsafe; remove "
                   "it%s%.*s",
                   default_size > 0 ? " or set it to " : "", default_size, harmless);
}
