/* Starts the write-back of a growing file, a few MiB at a time. */
#include "writeback.h"

#include <fcntl.h>

#include "klamm/base/macros.h"

#define STEP_BYTES ((int64_t)(4 * KL_MIB))

void kl_writeback_advance(const struct kl_file *file, int64_t size, int64_t *started)
{
    /* Leave out the last, partly filled page, which the next append would dirty again. */
    const int64_t end = size - size % STEP_BYTES;
    if (end > *started) {
        (void)sync_file_range(file->fd, *started, end - *started, SYNC_FILE_RANGE_WRITE);
        *started = end;
    }
}
