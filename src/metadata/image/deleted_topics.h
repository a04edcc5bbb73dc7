/* The ids of the most recently deleted topics that may have remote segments. A list is immutable,
 * and shared between images. Each function accepts NULL, which is the empty list.
 * Threads: any. */
#pragma once

#include "klamm/metadata/image.h"

/* Returns a list with id added, and consumes list. */
struct kl_deleted_topics *kl_deleted_topics_add(struct kl_deleted_topics *list, struct kl_uuid id);

struct kl_deleted_topics *kl_deleted_topics_retain(struct kl_deleted_topics *list);
void kl_deleted_topics_release(struct kl_deleted_topics *list);
