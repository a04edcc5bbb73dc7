/* `klamm migrate status`.
 * Threads: the main thread. */
#pragma once

#include "command.h"

void kl_migrate_status(struct kl_cli *cli);
