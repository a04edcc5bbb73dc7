/* Reads values from a snapshot of the settings, and counts the references to it. */
#include "klamm/config/config.h"

#include "klamm/base/assert.h"
#include "snapshot.h"

struct kl_config *kl_config_retain(struct kl_config *config)
{
    kl_ref_acquire(&config->ref);
    return config;
}

void kl_config_release(struct kl_config *config)
{
    while (config && kl_ref_release(&config->ref)) {
        struct kl_config *loaded = config->loaded;
        KL_VEC_FINI(&config->properties);
        kl_arena_fini(&config->arena);
        free(config);
        config = loaded;
    }
}

static void retain(void *config)
{
    kl_config_retain(config);
}

static void release(void *config)
{
    kl_config_release(config);
}

struct kl_rcu_pointer *kl_config_rcu_new(struct kl_config *config)
{
    return kl_rcu_new(config, retain, release);
}

const struct kl_value *kl_config_value(const struct kl_config *config, enum kl_setting id)
{
    KL_DEBUG_ASSERT(id > KL_SET_NONE && id < KL_SET_COUNT);
    return &config->values[id];
}

static inline bool has_type(enum kl_setting id, enum kl_setting_type type)
{
    return kl_setting_row(id)->type == type;
}

bool kl_config_bool(const struct kl_config *config, enum kl_setting id)
{
    KL_DEBUG_ASSERT(has_type(id, KL_TYPE_BOOLEAN));
    return config->values[id].number != 0;
}

int32_t kl_config_int(const struct kl_config *config, enum kl_setting id)
{
    KL_DEBUG_ASSERT(has_type(id, KL_TYPE_INT) || has_type(id, KL_TYPE_SHORT));
    return (int32_t)config->values[id].number;
}

int64_t kl_config_long(const struct kl_config *config, enum kl_setting id)
{
    KL_DEBUG_ASSERT(has_type(id, KL_TYPE_LONG) || has_type(id, KL_TYPE_INT) ||
                    has_type(id, KL_TYPE_SHORT));
    return config->values[id].number;
}

double kl_config_double(const struct kl_config *config, enum kl_setting id)
{
    KL_DEBUG_ASSERT(has_type(id, KL_TYPE_DOUBLE));
    return config->values[id].real;
}

const char *kl_config_text(const struct kl_config *config, enum kl_setting id)
{
    return config->values[id].text;
}

struct kl_str_list kl_config_list(const struct kl_config *config, enum kl_setting id)
{
    KL_DEBUG_ASSERT(has_type(id, KL_TYPE_LIST));
    return config->values[id].list;
}

bool kl_config_is_set(const struct kl_config *config, enum kl_setting id)
{
    return config->values[id].source != KL_SOURCE_DEFAULT;
}

static bool is_same_word(struct kl_str a, struct kl_str b)
{
    return a.size == b.size && (a.size == 0 || strncasecmp(a.data, b.data, a.size) == 0);
}

static const struct kl_value *find_prefixed(const struct kl_config *config, enum kl_setting id,
                                            struct kl_str listener, struct kl_str mechanism)
{
    KL_EACH(given, config->properties) {
        if (given->key.id == id && given->value.is_prefixed &&
            is_same_word(given->key.listener, listener) &&
            is_same_word(given->key.mechanism, mechanism)) {
            return &given->value;
        }
    }
    return NULL;
}

const struct kl_value *kl_config_for_listener(const struct kl_config *config, enum kl_setting id,
                                              const char *listener)
{
    const struct kl_value *value = find_prefixed(config, id, kl_str_from(listener), KL_STR_NULL);
    return value ? value : &config->values[id];
}

const struct kl_value *kl_config_for_mechanism(const struct kl_config *config, enum kl_setting id,
                                               const char *listener, const char *mechanism)
{
    const struct kl_value *value =
        find_prefixed(config, id, kl_str_from(listener), kl_str_from(mechanism));
    return value ? value : kl_config_for_listener(config, id, listener);
}

const char *kl_config_for_key_pair(const struct kl_config *config, enum kl_setting id,
                                   struct kl_str key_pair)
{
    KL_EACH(given, config->properties) {
        if (given->key.id == id && kl_str_equal(given->key.key_pair, key_pair)) {
            return given->value.text;
        }
    }
    return NULL;
}

bool kl_config_has_object_store(const struct kl_config *config)
{
    return kl_str_from(kl_config_text(config, KL_SET_TIERED_URL)).size > 0 ||
           kl_config_bool(config, KL_SET_REMOTE_LOG_STORAGE_SYSTEM_ENABLE);
}

static bool is_same_value(const struct kl_value *a, const struct kl_value *b)
{
    if (!a || !b) {
        return a == b;
    }
    return a->text && b->text ? strcmp(a->text, b->text) == 0 : a->text == b->text;
}

static bool has_prefixed_change(const struct kl_config *from, const struct kl_config *to,
                                enum kl_setting id)
{
    KL_EACH(given, from->properties) {
        const struct kl_key *key = &given->key;
        if (key->id == id && given->value.is_prefixed &&
            !is_same_value(find_prefixed(from, id, key->listener, key->mechanism),
                           find_prefixed(to, id, key->listener, key->mechanism))) {
            return true;
        }
    }
    return false;
}

bool kl_config_differs(const struct kl_config *a, const struct kl_config *b, enum kl_setting id)
{
    return !is_same_value(&a->values[id], &b->values[id]) || has_prefixed_change(a, b, id) ||
           has_prefixed_change(b, a, id);
}
