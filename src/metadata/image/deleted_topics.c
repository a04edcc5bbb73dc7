/* Remembers which topics were deleted, as opposed to being missing from metadata that was lost. */
#include "image/deleted_topics.h"

#include "klamm/base/alloc.h"

#define MAX_COUNT 4096

struct kl_deleted_topics {
    struct kl_ref ref;
    size_t count;
    struct kl_uuid ids[]; /* The newest first. */
};

struct kl_deleted_topics *kl_deleted_topics_add(struct kl_deleted_topics *list, struct kl_uuid id)
{
    const size_t kept_count = list ? KL_MIN(list->count, (size_t)MAX_COUNT - 1) : 0;
    struct kl_deleted_topics *added = kl_alloc(sizeof(*added) + ((kept_count + 1) * sizeof(id)));
    kl_ref_init(&added->ref);
    added->count = kept_count + 1;
    added->ids[0] = id;
    if (list) {
        memcpy(&added->ids[1], list->ids, kept_count * sizeof(id));
    }
    kl_deleted_topics_release(list);
    return added;
}

struct kl_deleted_topics *kl_deleted_topics_retain(struct kl_deleted_topics *list)
{
    if (list) {
        kl_ref_acquire(&list->ref);
    }
    return list;
}

void kl_deleted_topics_release(struct kl_deleted_topics *list)
{
    if (list && kl_ref_release(&list->ref)) {
        free(list);
    }
}

bool kl_image_recalls_deletion(const struct kl_image *image, struct kl_uuid topic_id)
{
    for (size_t i = 0; image->deleted_topics && i < image->deleted_topics->count; i++) {
        if (kl_uuid_equal(image->deleted_topics->ids[i], topic_id)) {
            return true;
        }
    }
    return false;
}
