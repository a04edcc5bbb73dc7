/* What the two halves of the file layer share: asking the tests' fault hook, and opening.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/file.h"

/* True, with errno set, if the hook wants this step to fail. */
bool kl_file_step_fails(enum kl_file_step step, const char *path);

/* Like open, after asking the hook. */
int kl_file_open_descriptor(const char *path, int flags);
