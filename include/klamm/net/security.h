/* The key stores and trust stores of the node that this process runs. Its socket servers and its
 * connections to other nodes all use the same load of them, so a renewal reaches all or none.
 * Threads: as each function says. */
#pragma once

#include <stdbool.h>

#include "klamm/base/status.h"

struct kl_config;

/* Loads the stores. It comes before any socket server with a TLS listener is made, and
 * kl_node_tls_close after the last is freed. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_node_tls_open(struct kl_config *config, struct kl_error *error);
void kl_node_tls_close(void);

/* From the weakest to the strongest. */
enum kl_tls_update {
    KL_TLS_IF_CHANGED, /* Renew the stores if a security setting has changed. */
    KL_TLS_RELOAD,     /* Renew them in any case. */
    KL_TLS_RESTORE,    /* These are the settings of before the restart, and no renewal. */
};

/* Notes new settings. The stores are read during the kl_socket_server_apply or
 * kl_socket_server_reload that must follow on each socket server. Threads: any. */
void kl_node_tls_update(struct kl_config *config, enum kl_tls_update update);

/* Whether a node could start with config's TLS and SASL settings. Reads all that a start reads for
 * them, and changes nothing. If they are the same as in checked, which may be NULL, it reads
 * nothing. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_socket_server_check_security(struct kl_config *config,
                                                           const struct kl_config *checked,
                                                           struct kl_error *error);
