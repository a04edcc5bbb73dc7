/* The synced-offset file, in which a sole voter records how far its metadata log has been synced.
 * After a power failure, damage beyond that offset is a torn write that was never committed, and
 * damage below it is a loss of committed records. The file is not synced after each update, so it
 * may lag behind the log. A clean shutdown deletes it, because Kafka, which would not update it,
 * may be the next to append to the log.
 * Threads: owner only. Every function blocks. */
#pragma once

#include <stdint.h>

#include "klamm/base/file.h"

/* The recorded offset, or INT64_MAX if dir has no valid synced-offset file. */
int64_t kl_synced_offset_read(const char *dir);

KL_MUST_USE enum kl_status kl_synced_offset_open(struct kl_file *file, const char *dir,
                                                 int64_t offset, struct kl_error *error);
KL_MUST_USE enum kl_status kl_synced_offset_write(const struct kl_file *file, int64_t offset,
                                                  struct kl_error *error);

/* Closes the file, and deletes it if is_all_synced. Does nothing if the file is not open. */
void kl_synced_offset_close(struct kl_file *file, bool is_all_synced);
