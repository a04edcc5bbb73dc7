/* Kafka's checkpoint files: a line "0", a line with a count, and that many lines of entries.
 * Threads: any. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/status.h"

/* Calls take with each entry's line; it returns false for one that is malformed. KL_NOT_FOUND if
 * the file is missing, or empty as Kafka creates it, and KL_CORRUPT, perhaps after some entries, if
 * it is malformed. Blocks. */
KL_MUST_USE enum kl_status kl_checkpoint_read(const char *path,
                                              bool (*take)(void *arg, struct kl_str line),
                                              void *arg, struct kl_error *error);

/* Appends a whole file to out, given its entries' lines. */
void kl_checkpoint_format(struct kl_buf *out, size_t count, struct kl_str lines);

/* Moves the next field of a line, a number from 0 to max, from *rest to *value. */
bool kl_checkpoint_take_number(struct kl_str *rest, int64_t max, int64_t *value);
