/* Words the sizes, times and counts in the messages about a plan. The text is in the command's
 * arena.
 * Threads: the main thread. */
#pragma once

#include "command.h"

/* "1.5 GiB" */
const char *kl_text_size(struct kl_cli *cli, int64_t bytes);

/* "40 s", "12 min" or "3 h 20 min" */
const char *kl_text_duration(struct kl_cli *cli, int64_t duration_ms);

/* "1 move" or "3 moves" */
const char *kl_text_count(struct kl_cli *cli, int64_t count, const char *noun);

/* "at up to 32.0 MiB/s for each broker", or "without a throttle" for a rate of zero. */
const char *kl_text_throttle(struct kl_cli *cli, int64_t bytes_per_s);
