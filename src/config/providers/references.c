/* Finds the references to config providers in a value, replaces them, and caches the results for
 * dynamic settings. */
#include "providers/references.h"

#include <pthread.h>

#include "klamm/base/assert.h"
#include "klamm/base/logging.h"
#include "klamm/base/regex.h"
#include "klamm/config/dynamic.h"
#include "klamm/config/placeholder.h"
#include "providers/provider.h"
#include "validation/key.h"
#include "validation/value.h"

/* Limits on one value, since a client writes the dynamic ones. */
#define MAX_REFERENCES 1000
#define MAX_VALUE_BYTES KL_MIB

struct cache_entry {
    enum kl_source layer;
    struct kl_property property;
    enum kl_status status;
    struct kl_str result; /* The value, or the message of a failure. */
};

struct cache {
    struct kl_arena arena;
    KL_VEC(struct cache_entry) entries;
};

struct kl_references {
    KL_VEC(struct kl_property) definitions; /* They do not change once the file is loaded. */

    pthread_mutex_t mutex; /* Guards cache. It is not held while a file is read. */
    struct cache cache;
};

static void cache_fini(struct cache *cache)
{
    KL_VEC_FINI(&cache->entries);
    kl_arena_fini(&cache->arena);
}

static void references_fini(void *arg)
{
    struct kl_references *references = arg;
    cache_fini(&references->cache);
    pthread_mutex_destroy(&references->mutex);
    KL_VEC_FINI(&references->definitions);
}

static struct kl_property copy_property(struct kl_property property, struct kl_arena *arena)
{
    return (struct kl_property){ kl_arena_str(arena, property.key),
                                 kl_arena_str(arena, property.value), property.line };
}

struct kl_references *kl_references_new(struct kl_properties file, struct kl_arena *arena)
{
    struct kl_references *references = KL_ARENA_NEW(arena, struct kl_references);
    pthread_mutex_init(&references->mutex, NULL);
    kl_arena_on_fini(arena, references_fini, references);
    KL_EACH(property, file) {
        if (kl_str_starts_with(property->key, KL_STR(KL_PROVIDERS_KEY))) {
            KL_VEC_PUSH(&references->definitions, copy_property(*property, arena));
        }
    }
    return references;
}

struct reference {
    struct kl_str before; /* The text since the previous reference. */
    struct kl_str whole;
    struct kl_str provider;
    struct kl_str path; /* Empty in ${provider:key}. */
    struct kl_str key;
};

/* Moves *rest past its first reference. A key may hold colons, and a path may not. */
static bool take_reference(struct kl_str *rest, struct reference *reference)
{
    if (rest->size == 0) {
        return false;
    }
    const char *end = rest->data + rest->size;
    for (const char *at = rest->data; (at = memmem(at, (size_t)(end - at), "${", 2)) != NULL;) {
        const char *closing = memchr(at, '}', (size_t)(end - at));
        if (!closing) {
            return false;
        }
        struct kl_str inside = { at + 2, (size_t)(closing - at - 2) };
        if (kl_str_split(&inside, ':', &reference->provider) && inside.data) {
            reference->path = KL_STR("");
            if (memchr(inside.data, ':', inside.size)) {
                (void)kl_str_split(&inside, ':', &reference->path);
            }
            reference->key = inside;
            reference->before = (struct kl_str){ rest->data, (size_t)(at - rest->data) };
            reference->whole = (struct kl_str){ at, (size_t)(closing + 1 - at) };
            *rest = (struct kl_str){ closing + 1, (size_t)(end - closing - 1) };
            return true;
        }
        at = closing + 1;
    }
    return false;
}

bool kl_references_appear_in(struct kl_property property)
{
    struct reference reference;
    return take_reference(&property.value, &reference) &&
           kl_key_parse(property.key).id != KL_SET_NONE;
}

struct resolution {
    struct kl_references *references;
    const struct kl_properties *layer;
    struct kl_property property;
    size_t count;
    struct kl_buf value;
    /* The value with a letter for each reference. What a provider gives is data, so only this text
     * is searched for placeholders. */
    struct kl_buf written;
};

/* Whether text, the start of a JAAS configuration, ends where the value of a password option
 * begins. Text with a comment never does, because a comment could hide a quote. */
static bool ends_at_jaas_password(struct kl_str text)
{
#define QUOTED(quote) quote "(?:[^" quote "\\\\]++|\\\\.)*+" quote
#define EARLIER_TEXT "(?:[^\"'/]|" QUOTED("\"") "|" QUOTED("'") ")*"
#define OPTION_NAME "(?:[\\w.]*password|clientSecret|user_[^\\s\"'=/]+|\"user_[^\"\\\\]+\")"
    pcre2_code *pattern = NULL;
    const enum kl_status status =
        kl_regex_compile(KL_STR(EARLIER_TEXT "\\s" OPTION_NAME "\\s*=\\s*[\"']?"), KL_REGEX_JAVA,
                         PCRE2_ANCHORED | PCRE2_ENDANCHORED, &pattern, NULL);
    KL_ASSERT(status == KL_OK);
    const bool matches = text.size > 0 && kl_regex_matches(pattern, text);
    pcre2_code_free(pattern);
    return matches;
}

/* A client chooses where a dynamic reference stands, so it may stand only where the node never
 * shows the value. DescribeConfigs returns the settings that are not sensitive, errors and logs
 * quote a login module's other options, and a secret that is spliced into PEM text could become
 * part of a certificate that the node serves. */
static enum kl_status check_position(const struct resolution *resolution,
                                     const struct reference *reference, struct kl_error *error)
{
    const struct kl_property *property = &resolution->property;
    if (!kl_config_key_is_sensitive(property->key)) {
        return kl_fail(error, KL_DENIED,
                       "clients can read this setting, so its dynamic value cannot come from a "
                       "config provider; give the value itself, or put the reference in the "
                       "node's file");
    }
    if (kl_str_equal(kl_str_trim(property->value), reference->whole)) {
        return KL_OK;
    }
    if (kl_key_parse(property->key).id != KL_SET_SASL_JAAS_CONFIG) {
        return kl_fail(error, KL_DENIED, "in a dynamic setting, this must be the whole value");
    }
    return ends_at_jaas_password(kl_buf_str(&resolution->value))
               ? KL_OK
               : kl_fail(error, KL_DENIED,
                         "in a dynamic setting, this must be the whole value, or start the value "
                         "of a password, user_NAME or clientSecret option with no comment before "
                         "it");
}

/* Leaves *value null if no provider has the reference's name. */
static enum kl_status look_up(struct resolution *resolution, const struct reference *reference,
                              struct kl_arena *arena, struct kl_str *value, struct kl_error *error)
{
    const struct kl_properties in_file = { resolution->references->definitions.items,
                                           resolution->references->definitions.count };
    const char *path = kl_arena_str(arena, reference->path).data;
    const char *key = kl_arena_str(arena, reference->key).data;
    struct kl_provider provider;
    if (resolution->layer &&
        kl_provider_find(*resolution->layer, reference->provider, arena, &provider)) {
        /* Otherwise, a client that may alter configs could read any file and any variable. */
        if (provider.kind != KL_PROVIDER_CUSTOM &&
            !kl_providers_allow(in_file, provider.kind, path, key)) {
            return kl_fail(
                error, KL_DENIED,
                "a dynamic setting may read only what the node's file allows, and this "
                "is missing or not allowed; declare a %s there whose allow-list admits it",
                provider.class_name);
        }
    } else if (!kl_provider_find(in_file, reference->provider, arena, &provider)) {
        return KL_OK;
    }
    const enum kl_status status =
        resolution->layer ? check_position(resolution, reference, error) : KL_OK;
    return status == KL_OK ? kl_provider_get(&provider, path, key, arena, value, error) : status;
}

static enum kl_status replace(struct resolution *resolution, const struct reference *reference,
                              struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    struct kl_str value = KL_STR_NULL;
    kl_buf_append_str(&resolution->value, reference->before);
    enum kl_status status = look_up(resolution, reference, &scratch, &value, error);
    kl_buf_append_str(&resolution->value, value.data ? value : reference->whole);
    kl_buf_append_str(&resolution->written, reference->before);
    kl_buf_append_str(&resolution->written, value.data ? KL_STR("x") : reference->whole);
    kl_arena_fini(&scratch);

    if (status != KL_OK) {
        kl_error_prefix(error, "%.*s", KL_STR_ARG(reference->whole));
    } else if (++resolution->count > MAX_REFERENCES || resolution->value.size > MAX_VALUE_BYTES) {
        status = kl_fail(error, KL_LIMIT, "may hold at most %d references, and 1 MiB once resolved",
                         MAX_REFERENCES);
    }
    return status;
}

/* The parser's own message would quote the value, which may be a secret in the wrong place. */
static enum kl_status check_provided(enum kl_setting id, struct kl_str value,
                                     struct kl_error *error)
{
    struct kl_arena scratch = { 0 };
    struct kl_value parsed = { 0 };
    const enum kl_status status = kl_setting_parse(id, value, &scratch, &parsed, NULL);
    kl_arena_fini(&scratch);
    if (status != KL_OK) {
        struct kl_buf allowed = { 0 };
        kl_setting_allowed(kl_setting_row(id), &allowed);
        kl_fail(error, status, "the config provider's value is not valid%s%.*s",
                allowed.size > 0 ? "; it must be " : "", KL_STR_ARG(kl_buf_str(&allowed)));
        kl_buf_fini(&allowed);
    }
    return status;
}

enum kl_status kl_references_resolve(struct kl_references *references,
                                     const struct kl_properties *layer, struct kl_property property,
                                     struct kl_arena *arena, struct kl_str *value,
                                     struct kl_error *error)
{
    *value = property.value;
    if (!kl_references_appear_in(property)) {
        return kl_placeholder_check_setting(property, error);
    }
    struct resolution resolution = {
        .references = references,
        .layer = layer,
        .property = property,
    };
    enum kl_status status = KL_OK;
    struct kl_str rest = property.value;
    for (struct reference reference; status == KL_OK && take_reference(&rest, &reference);) {
        status = replace(&resolution, &reference, error);
    }
    kl_buf_append_str(&resolution.value, rest);
    kl_buf_append_str(&resolution.written, rest);
    if (status == KL_OK) {
        property.value = kl_buf_str(&resolution.written);
        status = kl_placeholder_check_setting(property, error);
    }
    if (status == KL_OK) {
        *value = kl_arena_str(arena, kl_buf_str(&resolution.value));
        status = check_provided(kl_key_parse(property.key).id, *value, error);
    }
    kl_buf_fini(&resolution.value);
    kl_buf_fini(&resolution.written);
    return status;
}

enum kl_status kl_references_cached(struct kl_references *references, enum kl_source layer,
                                    struct kl_property property, struct kl_arena *arena,
                                    struct kl_str *value, struct kl_error *error)
{
    enum kl_status status = KL_AGAIN;
    pthread_mutex_lock(&references->mutex);
    KL_EACH(entry, references->cache.entries) {
        if (entry->layer == layer && kl_str_equal(entry->property.key, property.key) &&
            kl_str_equal(entry->property.value, property.value)) {
            status = entry->status;
            if (status == KL_OK) {
                *value = kl_arena_str(arena, entry->result);
            } else {
                kl_fail(error, status, "%s", entry->result.data);
            }
        }
    }
    pthread_mutex_unlock(&references->mutex);
    return status;
}

static void add_layer(struct kl_references *references, enum kl_source layer,
                      struct kl_properties properties, struct cache *cache)
{
    KL_EACH(property, properties) {
        if (!kl_references_appear_in(*property)) {
            continue;
        }
        struct cache_entry entry = { layer, copy_property(*property, &cache->arena) };
        struct kl_error error;
        if (kl_references_resolve(references, &properties, *property, &cache->arena, &entry.result,
                                  &error) == KL_OK) {
            entry.status = KL_OK;
        } else if (kl_references_cached(references, layer, *property, &cache->arena, &entry.result,
                                        NULL) == KL_OK) {
            KL_WARN(CONFIG, "%s keeps its earlier value: %s", entry.property.key.data,
                    error.message);
        } else {
            entry.status = KL_INVALID;
            entry.result = kl_arena_str(&cache->arena, kl_str_from(error.message));
        }
        KL_VEC_PUSH(&cache->entries, entry);
    }
}

void kl_references_refresh(struct kl_references *references, struct kl_properties cluster,
                           struct kl_properties broker)
{
    struct cache fresh = { 0 };
    add_layer(references, KL_SOURCE_CLUSTER, cluster, &fresh);
    add_layer(references, KL_SOURCE_BROKER, broker, &fresh);

    pthread_mutex_lock(&references->mutex);
    struct cache old = references->cache;
    references->cache = fresh;
    pthread_mutex_unlock(&references->mutex);
    cache_fini(&old);
}
