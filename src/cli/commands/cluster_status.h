/* The implementation of `klamm cluster status`. Threads: the main thread. */
#pragma once

#include "command.h"

/* Runs klamm cluster status. */
void kl_cluster_status(struct kl_cli *cli);
