/* Messages as JSON, for people to read.
 * Threads: any. */
#pragma once

#include "klamm/base/json.h"
#include "klamm/protocol/schema.h"

/* A new object with the fields of that version. Bytes, which may be keys, show only their size. */
json_t *kl_message_json(const struct kl_schema *schema, int16_t version, const void *message);
