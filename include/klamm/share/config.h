/* The settings of a share group that its partition leaders apply.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/config/group.h"

struct kl_image;

struct kl_share_config {
    int32_t record_lock_duration_ms;
    int32_t delivery_count_limit;
    int32_t max_record_locks;
    struct kl_offset_reset offset_reset;
    bool is_read_committed;
    bool allows_renewal;
    /* Empty if the group has none, or if share.version is below 2. It points into the image. */
    struct kl_str dead_letter_topic;
    bool copies_dead_letters; /* Whether a dead letter has the original key and value. */
};

/* Resolves the group's own configs against the broker's settings. */
struct kl_share_config kl_share_config_of(const struct kl_config *config,
                                          const struct kl_image *image, struct kl_str group_id);
