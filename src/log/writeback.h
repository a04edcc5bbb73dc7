/* Starts writing a large file to disk while it is still being filled, so that the disk and the CPU
 * work at the same time, and the final sync finds few dirty pages.
 * Threads: owner only. */
#pragma once

#include "klamm/base/file.h"

/* Call after appending to file, which is now size bytes long. *started is where the write-back has
 * got to, and begins as the position of the first append. A failure is left for kl_file_sync to
 * report. May block. */
void kl_writeback_advance(const struct kl_file *file, int64_t size, int64_t *started);
