/* Where the cluster is and how to log in: the options, the environment and the client file.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/config/config.h"

struct kl_client_file {
    struct kl_config *config; /* The caller's to release. */
    const char *client_id;
    struct {
        struct kl_host_port *items;
        size_t count; /* Never zero. */
    } servers;
};

/* Ends the process over a mistake in any of them, or a key store that cannot be read. */
struct kl_client_file kl_client_file_load(struct kl_cli *cli);
