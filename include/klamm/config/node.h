/* A node's id, roles, listeners, voters and directories, derived from several settings and
 * cross-checked.
 * Threads: immutable. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct kl_config;

/* Numbered as in a broker's registration. */
enum kl_security_protocol {
    KL_PROTOCOL_PLAINTEXT,
    KL_PROTOCOL_SSL,
    KL_PROTOCOL_SASL_PLAINTEXT,
    KL_PROTOCOL_SASL_SSL,
};

const char *kl_security_protocol_name(enum kl_security_protocol protocol);

struct kl_host_port {
    const char *host; /* A name or an address, without brackets. */
    uint16_t port;
};

struct kl_listener_config {
    const char *name; /* In upper case. */
    enum kl_security_protocol protocol;
    bool is_controller;
    /* An empty host means every interface, and port 0 any free port. */
    struct kl_host_port bind;
    /* The host is never empty. Port 0 means the port that the listener was bound to. */
    struct kl_host_port advertised;
    /* False for a broker listener that advertised.listeners leaves out. */
    bool is_advertised;
};

struct kl_voter_config {
    int32_t id; /* -1 for a bootstrap server. */
    struct kl_host_port address;
};

/* The name under which the HTTP listener has ssl.* settings of its own. */
#define KL_HTTP_LISTENER_NAME "HTTP"

struct kl_node_config {
    int32_t id;
    bool is_broker;
    bool is_controller;
    /* The settings name no other controller, so this node needs no controller listener. It is the
     * only voter, unless voters have been added to its quorum since. */
    bool is_sole_voter;
    bool has_static_voters; /* controller.quorum.voters is set. */
    const char *rack;       /* May be NULL. */

    struct {
        const struct kl_listener_config *items;
        size_t count;
    } listeners;

    /* One of listeners; NULL unless is_broker. */
    const struct kl_listener_config *inter_broker_listener;

    /* The listener through which controllers are reached: the first of
     * controller.listener.names, or NULL if that is not set. A node that is only a broker does
     * not listen on it. */
    const char *controller_listener_name;
    enum kl_security_protocol controller_protocol;

    /* controller.quorum.voters, or else the bootstrap servers; never empty. A sole voter has one
     * entry with its own id, whose host is NULL if it has no controller listener. */
    struct {
        const struct kl_voter_config *items;
        size_t count;
    } voters;

    /* As given, without a trailing slash; never empty. */
    struct {
        const char *const *items;
        size_t count;
    } log_dirs;
    const bool *is_cordoned;      /* Has an entry for each of log_dirs. */
    const char *metadata_log_dir; /* May be one of log_dirs. */

    struct kl_host_port http; /* The host is NULL when HTTP is off. */
    bool http_has_tls;
    const char *http_token; /* NULL if none is required. */
};

/* Lives as long as config. */
const struct kl_node_config *kl_config_node(const struct kl_config *config);

/* Ignores case. NULL if the node has no such listener. */
const struct kl_listener_config *kl_node_listener(const struct kl_node_config *node,
                                                  const char *name);
