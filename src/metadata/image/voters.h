/* The VotersRecord that successive images share.
 * Threads: immutable. */
#pragma once

#include "klamm/base/ref.h"
#include "klamm/metadata/voters.h"

struct kl_voters_image {
    struct kl_ref ref;
    struct kl_arena arena;
    const struct kl_voters_record *record;
};

/* Copies record. */
struct kl_voters_image *kl_voters_image_new(const struct kl_voters_record *record);

/* Both accept NULL. */
struct kl_voters_image *kl_voters_image_retain(struct kl_voters_image *voters);
void kl_voters_image_release(struct kl_voters_image *voters);
