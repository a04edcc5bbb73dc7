/* Reads and formats Kafka's checkpoint files. Such a file has a line with the version (0), a line
 * with the number of entries, and one line for each entry.
 * Threads: any. */
#pragma once

#include "klamm/base/buf.h"
#include "klamm/base/status.h"

/* Calls take with each entry's line; take returns false if the line is malformed. KL_NOT_FOUND if
 * the file is missing, or is empty as Kafka first creates it. KL_CORRUPT if the file is malformed,
 * in which case take may already have seen some entries. Blocks. */
KL_MUST_USE enum kl_status kl_checkpoint_read(const char *path,
                                              bool (*take)(void *arg, struct kl_str line),
                                              void *arg, struct kl_error *error);

/* The same for the text of a file. Returns false if it is malformed. */
bool kl_checkpoint_parse(struct kl_str text, bool (*take)(void *arg, struct kl_str line),
                         void *arg);

/* Appends the text of a whole checkpoint file to out. lines holds the count entries. */
void kl_checkpoint_format(struct kl_buf *out, size_t count, struct kl_str lines);

/* Parses the next space-separated field of *rest into *value, and advances *rest. Returns false
 * unless the field is a number from 0 to max. */
bool kl_checkpoint_take_number(struct kl_str *rest, int64_t max, int64_t *value);
