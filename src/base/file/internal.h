/* The fault injection helpers that file.c and path.c share.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/file.h"

/* Returns true, with errno set, if the test fault hook fails this step. */
bool kl_file_step_fails(enum kl_file_step step, const char *path);

/* Like open(2), but the test fault hook may fail it. */
int kl_file_open_descriptor(const char *path, int flags);
