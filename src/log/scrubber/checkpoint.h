/* The scrub-checkpoint file, in which each log directory keeps the scrub's progress.
 *
 * It has the layout of Kafka's checkpoint files, and Kafka ignores it. The first entry is the time
 * at which the current pass began, or 0. Each other entry is a segment:
 *
 *   <partition directory> <topic id> <base offset> <size> <position reached> <time last verified>
 *
 * Threads: the compaction thread. Both functions block, and report their own failures. */
#pragma once

#include "klamm/log/log_manager.h"

/* Gives the segments their progress back, and returns when the unfinished pass began, or 0. Entries
 * are ignored if the segment has changed since, as it may have under Kafka or before a crash. */
int64_t kl_scrub_checkpoint_load(struct kl_log_manager *manager);

/* Returns the number of bytes that the files hold. */
size_t kl_scrub_checkpoint_save(struct kl_log_manager *manager, int64_t pass_began_ms);
