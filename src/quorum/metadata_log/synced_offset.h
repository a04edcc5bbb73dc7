/* A sole voter's note of how far its log has been synced. It tells what a power cut made of writes
 * that were never committed from damage to those that were. The note is not synced itself, so it
 * may lag. A clean stop removes it, since Kafka may be the next to extend the log. Threads: owner
 * only. Everything here blocks. */
#pragma once

#include <stdint.h>

#include "klamm/base/file.h"

/* INT64_MAX if dir has no note. */
int64_t kl_synced_offset_read(const char *dir);

KL_MUST_USE enum kl_status kl_synced_offset_open(struct kl_file *file, const char *dir,
                                                 int64_t offset, struct kl_error *error);
KL_MUST_USE enum kl_status kl_synced_offset_write(const struct kl_file *file, int64_t offset,
                                                  struct kl_error *error);

/* Harmless on a mark that is not open. */
void kl_synced_offset_close(struct kl_file *file, bool is_all_synced);
