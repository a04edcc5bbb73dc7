/* What one version of the settings means for one server, with every name resolved.
 * Threads: immutable and counted. */
#pragma once

#include "accept/listener.h"
#include "klamm/base/vec.h"
#include "klamm/net/socket_server.h"
#include "security/listener_security.h"

struct kl_listener_policy {
    struct kl_listener *listener;
    struct kl_conn_limits limits;
    bool is_protected;
    bool is_privileged;
    bool has_extra_budget; /* Its peers may go past the memory budget. */
    int64_t idle_ms;       /* Negative for never. */
    struct kl_socket_options socket;
    struct kl_listener_security security;
};

struct kl_socket_policy {
    struct kl_ref ref;
    struct kl_config *config;
    KL_VEC(struct kl_listener_policy) listeners;
    struct kl_listener_policy local; /* The in-process link's. */

    struct kl_conn_limits limits;
    bool is_max_derived;
    int32_t max_per_ip;
    KL_VEC(struct kl_ip_limit) ip_overrides;
    size_t max_throttled_sockets; /* Sockets that wait out their address's rate. */

    int backlog;
    size_t max_frame_bytes;
    int64_t stall_ms;
    int64_t authentication_timeout_ms;
    int64_t failed_authentication_delay_ms;
};

struct kl_policy_request {
    const struct kl_socket_server_options *options;
    struct kl_config *config;
    const struct kl_socket_policy
        *previous; /* May be NULL. Its listeners are shared, if they stay. */
    bool is_strict;
    bool is_reload; /* Key stores and host names are read even if no setting changed. */
};

/* What cannot be honoured is a failure if the request is strict. Otherwise it is logged, and stays
 * as it was or is left out. Settings that did not change are never a failure, so an operator stays
 * in control while a name server or an identity provider is down. Threads: any that may block. */
KL_MUST_USE enum kl_status kl_policy_new(const struct kl_policy_request *request,
                                         struct kl_socket_policy **policy, struct kl_error *error);

struct kl_socket_policy *kl_policy_retain(struct kl_socket_policy *policy);
void kl_policy_release(struct kl_socket_policy *policy);

/* NULL if the listener is not one of the policy's. */
const struct kl_listener_policy *kl_policy_find(const struct kl_socket_policy *policy,
                                                const struct kl_listener *listener);

/* Logs the combinations of settings that are allowed but will disappoint. */
void kl_policy_log_warnings(const struct kl_socket_policy *policy,
                            const struct kl_socket_server_options *options,
                            const struct kl_config *config);
