/* Converts one record to JSON for `klamm dump`.
 * Threads: any. */
#pragma once

#include <jansson.h>

#include "dump/internal_records.h"

enum kl_record_view {
    KL_VIEW_NONE,
    KL_VIEW_TEXT,
    KL_VIEW_HEX,
};

/* If topic is not NULL, the record is decoded as one of its own, and view applies only if that
 * fails. */
json_t *kl_dump_record(const struct kl_record *record, bool is_control, enum kl_record_view view,
                       const struct kl_internal_topic *topic);
