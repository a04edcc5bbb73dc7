/* Converts one record to JSON for `klamm dump`.
 * Threads: any. */
#pragma once

#include <jansson.h>

#include "klamm/record/reader.h"

enum kl_record_view {
    KL_VIEW_NONE,
    KL_VIEW_TEXT,
    KL_VIEW_HEX,
    KL_VIEW_METADATA, /* A value that is not a known metadata record is shown in hex. */
};

json_t *kl_dump_record(const struct kl_record *record, bool is_control, enum kl_record_view view);
