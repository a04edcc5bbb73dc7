/* Reads and writes the scrub-checkpoint file, which keeps the scrubber's progress in each log
 * directory.
 *
 * The file has the layout of Kafka's checkpoint files, and Kafka ignores it. The first entry is the
 * time at which the current pass began, or 0. Each other entry describes a segment:
 *
 *     <partition directory> <topic id> <base offset> <size> <position reached> <time last verified>
 *
 * Threads: any. Both functions block, and report their own failures. */
#pragma once

#include "dir/dir.h"

/* Restores each segment's progress, and returns the time at which the unfinished pass began, or 0.
 * Ignores the entry of a segment that has changed since the file was written, which can happen
 * under Kafka or before a crash. */
int64_t kl_scrub_checkpoint_load(struct kl_log_dir *dir);

/* Writes the file, unless the directory is offline, and returns its size. */
size_t kl_scrub_checkpoint_save(struct kl_log_dir *dir, int64_t pass_began_ms);
