/* Loads and reloads this node's TLS key stores and trust stores. The socket servers and the
 * connections to other nodes share one loaded copy, so a reload applies to all of them or to
 * none.
 * Threads: as each function says. */
#pragma once

#include <stdbool.h>

#include "klamm/config/findings.h"

struct kl_config;
struct kl_scrape;

/* Loads the stores. Call it before creating a socket server with a TLS listener, and call
 * kl_node_tls_close after freeing the last socket server. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_node_tls_open(struct kl_config *config, struct kl_error *error);
void kl_node_tls_close(void);

/* If several updates are pending, the one that comes last in this list applies. */
enum kl_tls_update {
    KL_TLS_IF_CHANGED, /* Reload the stores if a security setting has changed. */
    KL_TLS_RELOAD,     /* Reload the stores even if no setting has changed. */
    /* Load the stores as at startup, without checking them against the current ones. For dynamic
     * settings that were already in force before a restart. */
    KL_TLS_RESTORE,
};

/* Records new settings without reading any file. The caller must then call
 * kl_socket_server_apply or kl_socket_server_reload on each socket server, which reads the
 * stores. Threads: any. */
void kl_node_tls_update(struct kl_config *config, enum kl_tls_update update);

/* Returns the current context of a listener that has TLS, with a new reference. Threads: any. */
struct kl_tls_context *kl_node_tls_server_context(const char *listener);

/* Emits when the certificate of such a listener expires, for one that is not a socket server's.
 * Threads: within a collector. */
void kl_node_tls_emit_expiry(struct kl_scrape *scrape, const char *listener);

/* Whether the last reload failed, which left the stores before it in use. Threads: any. */
bool kl_node_tls_was_refused(void);

/* Checks that a node could start with config's TLS and SASL settings, by loading everything that
 * startup loads for them. Changes nothing. Skips the check if the security settings equal those
 * of checked, which may be NULL. Threads: any that may block. */
void kl_socket_server_check_security(struct kl_config *config, const struct kl_config *checked,
                                     struct kl_findings *findings);

/* Checks that each listener's host resolves to an address of this machine, and that this user may
 * bind its port. A port that is in use passes, because the node to be replaced may be running.
 * Threads: any that may block. */
void kl_socket_server_check_addresses(const struct kl_config *config, struct kl_findings *findings);
