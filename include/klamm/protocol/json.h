/* Converts protocol messages to human-readable JSON.
 * Threads: any. */
#pragma once

#include "klamm/base/json.h"
#include "klamm/protocol/schema.h"

/* Returns a new JSON object with the fields of that version. Fields of type bytes show only their
 * size, because they may hold secret keys. */
json_t *kl_message_json(const struct kl_schema *schema, int16_t version, const void *message);
