/* Holds the table of settings, and finds its rows by name. */
#include "klamm/config/settings.h"

#include <pthread.h>

#include "defaults/derived.h"
#include "defaults/machine.h"
#include "klamm/base/assert.h"
#include "klamm/base/map.h"
#include "validation/value_checks.h"

static const struct kl_setting_row rows[KL_SET_COUNT] = {
#define KL_SETTING(id, key, value_type, ...) \
    [KL_SET_##id] = { .name = (key), .section = KL_SECTION, .type = (value_type), __VA_ARGS__ },
#include "settings/all.def"
#undef KL_SETTING
};

static struct kl_map by_name;
static struct kl_map by_topic_name;

static void index_row(struct kl_map *index, const char *name, const struct kl_setting_row *row)
{
    const void *duplicate = kl_map_put(index, kl_str_bytes(kl_str_from(name)), (void *)row);
    KL_ASSERT(!duplicate);
}

static void index_rows(void)
{
    for (const struct kl_setting_row *row = rows + 1; row < rows + KL_SET_COUNT; row++) {
        index_row(row->topic_only ? &by_topic_name : &by_name, row->name, row);
        if (row->topic_name) {
            index_row(&by_topic_name, row->topic_name, row);
        }
    }
}

static enum kl_setting find(const struct kl_map *index, struct kl_str name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, index_rows);
    const struct kl_setting_row *row = kl_map_get(index, kl_str_bytes(name));
    return row ? (enum kl_setting)(row - rows) : KL_SET_NONE;
}

const struct kl_setting_row *kl_setting_row(enum kl_setting id)
{
    KL_ASSERT(id > KL_SET_NONE && id < KL_SET_COUNT);
    return &rows[id];
}

enum kl_setting kl_setting_find(struct kl_str name)
{
    return find(&by_name, name);
}

enum kl_setting kl_setting_find_topic(struct kl_str name)
{
    return find(&by_topic_name, name);
}
