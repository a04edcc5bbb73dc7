/* Implements the APPEND and SUBTRACT operations of IncrementalAlterConfigs. */

#include "klamm/base/map.h"
#include "klamm/base/vec.h"
#include "klamm/config/topic.h"
#include "validation/key.h"
#include "validation/value.h"

/* Copies the items that are not in seen yet to the end of kept. */
static size_t keep_unseen(struct kl_str_list list, struct kl_map *seen, struct kl_str *kept,
                          size_t count)
{
    KL_EACH(item, list) {
        if (!kl_map_put(seen, kl_str_bytes(*item), (void *)item)) {
            kept[count++] = *item;
        }
    }
    return count;
}

enum kl_status kl_config_edit_list(bool is_topic, struct kl_str key, struct kl_str current,
                                   struct kl_str items, bool append, struct kl_arena *arena,
                                   struct kl_str *edited, struct kl_error *error)
{
    const enum kl_setting id = is_topic ? kl_setting_find_topic(key) : kl_key_parse(key).id;
    if (id == KL_SET_NONE || kl_setting_row(id)->type != KL_TYPE_LIST) {
        return kl_fail(error, KL_INVALID, "%.*s: cannot %s a config that is not a list",
                       KL_STR_ARG(key), append ? "append to" : "subtract from");
    }
    const struct kl_str_list before = kl_list_split(
        current.data ? current : kl_str_from(kl_setting_row(id)->default_value), arena);
    const struct kl_str_list changes = kl_list_split(items, arena);

    struct kl_str *kept = KL_ARENA_ARRAY(arena, struct kl_str, before.count + changes.count);
    struct kl_map seen = { 0 };
    if (!append) {
        /* Marks the subtracted items as seen. Their copies in kept are overwritten below. */
        keep_unseen(changes, &seen, kept, 0);
    }
    size_t count = keep_unseen(before, &seen, kept, 0);
    count = keep_unseen(changes, &seen, kept, count);
    kl_map_fini(&seen);
    *edited = kl_list_join((struct kl_str_list){ kept, count }, arena);
    return KL_OK;
}
