/* Finds the bootstrap servers and the client's credentials in the options, the environment and
 * the client properties file.
 * Threads: the main thread. */
#pragma once

#include "command.h"
#include "klamm/config/config.h"

struct kl_client_file {
    struct kl_config *config; /* The caller releases it. */
    const char *client_id;
    struct {
        struct kl_host_port *items;
        size_t count; /* Never zero. */
    } servers;
};

/* Exits the process if any of those is invalid, or a key store cannot be read. */
struct kl_client_file kl_client_file_load(struct kl_cli *cli);
