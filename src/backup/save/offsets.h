/* Collects one broker's part of a backup.
 * Threads: any but a loop or a worker. */
#pragma once

#include "format/archive.h"
#include "klamm/backup/saver.h"

/* Adds the offsets of the groups that this broker coordinates, and then the start and end of the
 * partitions that it leads. */
void kl_backup_write_offsets(struct kl_archive_writer *writer,
                             const struct kl_backup_saver_options *broker);
