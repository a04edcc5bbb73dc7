/* The file layer's way to ask the tests' fault hook.
 * Threads: any. */
#pragma once

#include <stdbool.h>

#include "klamm/base/file.h"

/* True, with errno set, if the hook wants this step to fail. */
bool kl_file_step_fails(enum kl_file_step step, const char *path);
