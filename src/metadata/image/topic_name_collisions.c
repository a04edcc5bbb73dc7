/* Finds an existing topic whose name differs from a new name only in '.' and '_'. */
#include "klamm/metadata/names.h"

#include "klamm/base/assert.h"
#include "klamm/protocol/topic_name.h"

static bool starts_a_name(const struct kl_image *image, struct kl_str prefix)
{
    struct kl_tree_cursor cursor;
    const struct kl_topic_image *next =
        kl_tree_seek(&cursor, &image->topics, &(struct kl_topic_image){ .name = prefix });
    return next && kl_str_starts_with(next->name, prefix);
}

/* Searches the variants of name depth first, trying '.' before '_' at each position. Backtracks as
 * soon as no topic name starts with the prefix built so far. */
const struct kl_topic_image *kl_image_colliding_topic(const struct kl_image *image,
                                                      struct kl_str name)
{
    KL_ASSERT(name.size <= KL_TOPIC_NAME_MAX);
    char spelling[KL_TOPIC_NAME_MAX];
    size_t size = 0;
    for (;;) {
        bool is_possible = size == 0 || starts_a_name(image, (struct kl_str){ spelling, size });
        for (; is_possible && size < name.size; size++) {
            spelling[size] = name.data[size];
            if (spelling[size] == '_' || spelling[size] == '.') {
                spelling[size] = '.';
                is_possible = starts_a_name(image, (struct kl_str){ spelling, size + 1 });
            }
        }
        const struct kl_topic_image *topic =
            is_possible ? kl_image_topic(image, (struct kl_str){ spelling, size }) : NULL;
        if (topic && !kl_str_equal(topic->name, name)) {
            return topic;
        }
        while (size > 0 && spelling[size - 1] != '.') {
            size--;
        }
        if (size == 0) {
            return NULL;
        }
        spelling[size - 1] = '_';
    }
}
