/* A sole voter's note of how far its log has been synced. It tells what a power cut made of writes
 * that were never committed from damage to those that were. The note is not synced itself, so it
 * may lag. A clean stop removes it, since Kafka may be the next to extend the log. Threads: owner
 * only. Everything here blocks. */
#pragma once

#include <stdint.h>

#include "klamm/base/file.h"

/* INT64_MAX if dir has no note. */
int64_t kl_sync_mark_read(const char *dir);

KL_MUST_USE enum kl_status kl_sync_mark_open(struct kl_file *mark, const char *dir, int64_t offset,
                                             struct kl_error *error);
KL_MUST_USE enum kl_status kl_sync_mark_write(const struct kl_file *mark, int64_t offset,
                                              struct kl_error *error);

/* Harmless on a mark that is not open. */
void kl_sync_mark_close(struct kl_file *mark, bool is_all_synced);
