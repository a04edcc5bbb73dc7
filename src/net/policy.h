/* A policy is a socket server's settings, parsed and ready to use: host names are resolved and
 * credentials are loaded. Each configuration change produces a new policy.
 * Threads: any; it is immutable and reference-counted. */
#pragma once

#include "accept/listener.h"
#include "klamm/base/vec.h"
#include "klamm/net/socket_server.h"
#include "security/listener_security.h"

struct kl_listener_policy {
    struct kl_listener *listener;
    struct kl_conn_limits limits;
    bool is_protected;     /* Subject only to its own connection limits, and never evicted from. */
    bool is_privileged;    /* The inter-broker listener, or a controller listener. */
    bool has_extra_budget; /* Its connections may use the memory budget's inter-broker tier. */
    int64_t idle_ms;       /* connections.max.idle.ms; negative for no limit. */
    struct kl_socket_options socket;
    struct kl_listener_security security;
};

struct kl_socket_policy {
    struct kl_ref ref;
    struct kl_config *config;
    KL_VEC(struct kl_listener_policy) listeners;
    struct kl_listener_policy local; /* The policy of the in-process link. */

    struct kl_conn_limits limits;
    bool is_max_derived;
    int32_t max_per_ip;
    KL_VEC(struct kl_ip_limit) ip_overrides;
    /* The limit on sockets kept open while their address is throttled. */
    size_t max_throttled_sockets;

    int backlog;
    size_t max_frame_bytes;
    int64_t stall_ms;
    int64_t authentication_timeout_ms;
    int64_t failed_authentication_delay_ms;
};

struct kl_policy_request {
    const struct kl_socket_server_options *options;
    struct kl_config *config;
    /* The policy in force, or NULL. The new policy shares its unchanged listeners. */
    const struct kl_socket_policy *previous;
    bool is_strict;
    bool is_reload; /* Load credentials and resolve host names even if no setting changed. */
};

/* Builds a policy. If the request is strict, a setting that cannot be applied is a failure.
 * Otherwise it is logged, and keeps its previous value or is left out. Unchanged settings never
 * cause a failure, so an operator can still alter others while DNS or an identity provider is
 * down.
 * Threads: any that may block. */
KL_MUST_USE enum kl_status kl_policy_new(const struct kl_policy_request *request,
                                         struct kl_socket_policy **policy, struct kl_error *error);

struct kl_socket_policy *kl_policy_retain(struct kl_socket_policy *policy);
void kl_policy_release(struct kl_socket_policy *policy);

/* Returns the listener's policy, or NULL if policy does not include the listener. */
const struct kl_listener_policy *kl_policy_find(const struct kl_socket_policy *policy,
                                                const struct kl_listener *listener);

/* Warns of valid settings that are likely to cause trouble: connection limits on a listener that
 * brokers and clients share, and a max.connections that exceeds the descriptor limit. */
void kl_policy_log_warnings(const struct kl_socket_policy *policy,
                            const struct kl_socket_server_options *options,
                            const struct kl_config *config);
