/* Builds a socket server's policy from the settings, and validates it. */
#include "policy.h"

#include <sys/resource.h>

#include "client/credentials.h"
#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "klamm/config/address_limit.h"
#include "klamm/config/config.h"
#include "security/node_tls.h"

struct builder {
    const struct kl_socket_server_options *options;
    const struct kl_config *config;
    const struct kl_socket_policy *previous;
    struct kl_socket_policy *policy;
    bool is_strict;
    bool is_reload;
    bool reads_security;
    struct kl_tls_set *tls;
    struct kl_error error;
};

static void log_unapplied(const struct builder *builder)
{
    KL_ERROR(NET, "a setting was not applied: %s", builder->error.message);
}

/* Returns a failure in strict mode. Otherwise logs the failure and returns KL_OK. */
static enum kl_status fail_if_strict(const struct builder *builder, enum kl_status status)
{
    if (status == KL_OK || builder->is_strict) {
        return status;
    }
    log_unapplied(builder);
    return KL_OK;
}

static size_t descriptor_limit(void)
{
    struct rlimit limit = { 0 };
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? KL_MIN(limit.rlim_cur, INT32_MAX) : 1024;
}

/* Descriptors set aside for event loops, listeners, connections between nodes, and files that
 * are open briefly. */
static size_t reserved_descriptors(void)
{
    const size_t share = descriptor_limit() / 16;
    return 64 + KL_MIN(share, 1024);
}

static int32_t max_connections_for_descriptors(const struct kl_socket_server_options *options)
{
    const size_t limit = descriptor_limit();
    const size_t taken = options->storage_descriptors + reserved_descriptors();
    const size_t left = limit > taken ? limit - taken : 0;
    return (int32_t)KL_MAX(left, limit / 16 + 1);
}

/* Adds one entry of max.connections.per.ip.overrides. Config validation has already checked its
 * syntax. */
static enum kl_status add_override(struct builder *builder, struct kl_str entry)
{
    struct kl_str host;
    int32_t count = 0;
    const bool is_well_formed = kl_config_split_address_limit(entry, &host, &count);
    KL_ASSERT(is_well_formed);
    struct kl_ip_range range;
    if (kl_ip_range_parse(host, &range)) {
        KL_VEC_PUSH(&builder->policy->ip_overrides, (struct kl_ip_limit){ range, count });
        return KL_OK;
    }
    const struct kl_str name = kl_str_dup(host);
    struct kl_sockaddrs addresses = { .count = 0 };
    const enum kl_status status = kl_resolve(name.data, 0, &addresses, &builder->error);
    kl_str_free(name);
    for (size_t i = 0; i < addresses.count; i++) {
        range = (struct kl_ip_range){ kl_ip_from_sockaddr(&addresses.items[i].any, NULL), 128 };
        KL_VEC_PUSH(&builder->policy->ip_overrides, (struct kl_ip_limit){ range, count });
    }
    return status;
}

static enum kl_status resolve_overrides(struct builder *builder)
{
    enum kl_status failure = KL_OK;
    struct kl_str rest =
        kl_str_from(kl_config_text(builder->config, KL_SET_MAX_CONNECTIONS_PER_IP_OVERRIDES));
    for (struct kl_str entry; kl_str_split(&rest, ',', &entry);) {
        entry = kl_str_trim(entry);
        const enum kl_status status = entry.size > 0 ? add_override(builder, entry) : KL_OK;
        failure = status == KL_OK ? failure : status;
    }
    if (failure != KL_OK) {
        kl_error_prefix(&builder->error, "max.connections.per.ip.overrides");
    }
    return failure;
}

static enum kl_status read_ip_limits(struct builder *builder)
{
    struct kl_socket_policy *policy = builder->policy;
    const struct kl_socket_policy *previous = builder->previous;
    policy->max_per_ip = kl_config_int(builder->config, KL_SET_MAX_CONNECTIONS_PER_IP);
    if (!previous || kl_config_differs(previous->config, builder->config,
                                       KL_SET_MAX_CONNECTIONS_PER_IP_OVERRIDES)) {
        return fail_if_strict(builder, resolve_overrides(builder));
    }
    if (builder->is_reload && !builder->is_strict) {
        if (resolve_overrides(builder) == KL_OK) {
            return KL_OK;
        }
        log_unapplied(builder);
        policy->ip_overrides.count = 0;
    }
    KL_EACH(limit, previous->ip_overrides) {
        KL_VEC_PUSH(&policy->ip_overrides, *limit);
    }
    return KL_OK;
}

static int64_t number_for(const struct builder *builder, enum kl_setting id, const char *listener)
{
    return kl_config_for_listener(builder->config, id, listener)->number;
}

/* Refuses to lower a limit to zero at run time, because no client could then connect to undo the
 * change. */
static enum kl_status refuse_new_zero(struct builder *builder, enum kl_setting id, int32_t *limit,
                                      int32_t before)
{
    if (*limit > 0 || before == 0) {
        return KL_OK;
    }
    *limit = before;
    return fail_if_strict(builder, kl_fail(&builder->error, KL_INVALID,
                                           "%s cannot be lowered to 0 on a running node",
                                           kl_setting_row(id)->name));
}

static enum kl_status check_limits(struct builder *builder, struct kl_conn_limits *limits,
                                   const struct kl_conn_limits *before)
{
    if (!builder->previous) {
        return KL_OK;
    }
    const enum kl_status status =
        refuse_new_zero(builder, KL_SET_MAX_CONNECTIONS, &limits->max_connections,
                        before ? before->max_connections : KL_CONN_UNLIMITED);
    return status != KL_OK
               ? status
               : refuse_new_zero(builder, KL_SET_MAX_CONNECTION_CREATION_RATE, &limits->max_rate,
                                 before ? before->max_rate : KL_CONN_UNLIMITED);
}

static struct kl_listener_policy read_listener_policy(const struct builder *builder,
                                                      const struct kl_listener_config *config)
{
    const char *name = config->name;
    const bool is_inter_broker = kl_config_node(builder->config)->inter_broker_listener == config;
    return (struct kl_listener_policy){
        .limits = { (int32_t)number_for(builder, KL_SET_MAX_CONNECTIONS, name),
                    (int32_t)number_for(builder, KL_SET_MAX_CONNECTION_CREATION_RATE, name) },
        .is_privileged = is_inter_broker || config->is_controller,
        .idle_ms = number_for(builder, KL_SET_CONNECTIONS_MAX_IDLE_MS, name),
        .socket = {
            .keepalive = { (int)number_for(builder, KL_SET_KEEPALIVE_IDLE_SECONDS, name),
                           (int)number_for(builder, KL_SET_KEEPALIVE_INTERVAL_SECONDS, name),
                           (int)number_for(builder, KL_SET_KEEPALIVE_PROBES, name) },
            .send_buffer_bytes = kl_config_int(builder->config, KL_SET_SOCKET_SEND_BUFFER_BYTES),
            .receive_buffer_bytes =
                kl_config_int(builder->config, KL_SET_SOCKET_RECEIVE_BUFFER_BYTES),
        },
    };
}

static const struct kl_listener_policy *find_previous(const struct builder *builder,
                                                      const struct kl_listener_config *config)
{
    if (builder->previous) {
        KL_EACH(listener_policy, builder->previous->listeners) {
            if (kl_listener_matches(listener_policy->listener, config)) {
                return listener_policy;
            }
        }
    }
    return NULL;
}

static void release_listener_policy(struct kl_listener_policy *listener_policy)
{
    if (listener_policy->listener) {
        kl_listener_release(listener_policy->listener);
    }
    kl_listener_security_fini(&listener_policy->security);
}

/* Loads a listener's TLS and SASL contexts. If that fails for an existing listener in non-strict
 * mode, the listener keeps its current contexts. */
static enum kl_status read_security(struct builder *builder,
                                    const struct kl_listener_config *config,
                                    struct kl_listener_security *security,
                                    const struct kl_listener_policy *before)
{
    if (before) {
        kl_listener_security_copy(security, &before->security);
    }
    enum kl_status status =
        kl_listener_security_take_tls(security, config, builder->tls, &builder->error);
    if (status == KL_OK && (!before || builder->reads_security)) {
        status = kl_listener_security_load_sasl(security, builder->config, config,
                                                builder->options->image, &builder->error);
    }
    return before ? fail_if_strict(builder, status) : status;
}

static enum kl_status add_listener(struct builder *builder, const struct kl_listener_config *config)
{
    const struct kl_listener_policy *before = find_previous(builder, config);
    struct kl_listener_policy listener_policy = read_listener_policy(builder, config);
    enum kl_status status =
        check_limits(builder, &listener_policy.limits, before ? &before->limits : NULL);
    if (status == KL_OK) {
        status = read_security(builder, config, &listener_policy.security, before);
    }
    if (status == KL_OK && before) {
        listener_policy.listener = kl_listener_retain(before->listener);
    } else if (status == KL_OK) {
        status = kl_listener_new(config, &listener_policy.listener, &builder->error);
    }
    if (status != KL_OK) {
        release_listener_policy(&listener_policy);
        return fail_if_strict(builder, status);
    }
    KL_VEC_PUSH(&builder->policy->listeners, listener_policy);
    return KL_OK;
}

static enum kl_status read_listeners(struct builder *builder)
{
    struct kl_socket_policy *policy = builder->policy;
    const bool is_controller = builder->options->role == KL_SOCKET_SERVER_CONTROLLER;
    KL_EACH(config, kl_config_node(builder->config)->listeners) {
        const enum kl_status status =
            config->is_controller == is_controller ? add_listener(builder, config) : KL_OK;
        if (status != KL_OK) {
            return status;
        }
    }
    /* The inter-broker listener is protected only if there are others (KIP-402). On a single
     * listener, brokers cannot be told from clients. */
    KL_EACH(listener_policy, policy->listeners) {
        listener_policy->is_protected =
            !is_controller && listener_policy->is_privileged && policy->listeners.count > 1;
        listener_policy->has_extra_budget = listener_policy->is_protected;
        /* The broker's max.connections does not block the protected listener, so use it as the
         * listener's own limit, even if it was derived from the descriptor limit. */
        if (listener_policy->is_protected &&
            listener_policy->limits.max_connections == KL_CONN_UNLIMITED) {
            listener_policy->limits.max_connections = policy->limits.max_connections;
        }
    }
    return KL_OK;
}

static enum kl_status read_server_limits(struct builder *builder)
{
    struct kl_socket_policy *policy = builder->policy;
    const struct kl_config *config = builder->config;
    policy->limits.max_connections = kl_config_int(config, KL_SET_MAX_CONNECTIONS);
    policy->limits.max_rate = kl_config_int(config, KL_SET_MAX_CONNECTION_CREATION_RATE);
    if (policy->limits.max_connections == KL_CONN_UNLIMITED) {
        policy->limits.max_connections = max_connections_for_descriptors(builder->options);
        policy->is_max_derived = true;
    }
    policy->max_throttled_sockets = reserved_descriptors() / 4;
    policy->backlog = kl_config_int(config, KL_SET_SOCKET_LISTEN_BACKLOG_SIZE);
    policy->max_frame_bytes = (size_t)kl_config_int(config, KL_SET_SOCKET_REQUEST_MAX_BYTES);
    policy->stall_ms = kl_config_int(config, KL_SET_SOCKET_STALL_TIMEOUT_MS);
    policy->authentication_timeout_ms = kl_config_int(config, KL_SET_AUTHENTICATION_TIMEOUT_MS);
    policy->failed_authentication_delay_ms =
        kl_config_int(config, KL_SET_CONNECTION_FAILED_AUTHENTICATION_DELAY_MS);
    return check_limits(builder, &policy->limits,
                        builder->previous ? &builder->previous->limits : NULL);
}

/* Gets the TLS contexts. A strict request on a running server is only a validation, so it loads
 * changed stores without putting them in force. */
static enum kl_status read_tls(struct builder *builder)
{
    if (!builder->is_strict) {
        builder->tls = kl_node_tls_refresh(builder->options->image);
    } else if (builder->previous &&
               (builder->is_reload ||
                kl_tls_settings_differ(builder->previous->config, builder->config))) {
        return kl_node_tls_try(builder->config, builder->options->image, &builder->tls,
                               &builder->error);
    } else {
        builder->tls = kl_node_tls_acquire();
    }
    return KL_OK;
}

enum kl_status kl_policy_new(const struct kl_policy_request *request,
                             struct kl_socket_policy **policy, struct kl_error *error)
{
    const struct kl_socket_policy *previous = request->previous;
    struct builder builder = { .options = request->options,
                               .config = request->config,
                               .previous = previous,
                               .policy = KL_NEW(struct kl_socket_policy),
                               .is_strict = request->is_strict,
                               .is_reload = request->is_reload };
    builder.reads_security = request->is_reload || !previous ||
                             kl_security_settings_differ(previous->config, request->config);
    kl_ref_init(&builder.policy->ref);
    builder.policy->config = kl_config_retain(request->config);
    builder.policy->local = (struct kl_listener_policy){
        .listener =
            previous ? kl_listener_retain(previous->local.listener) : kl_listener_new_local(),
        .is_protected = true,
        .is_privileged = true,
        .has_extra_budget = true,
        .idle_ms = -1,
    };
    enum kl_status status = read_server_limits(&builder);
    if (status == KL_OK) {
        status = read_ip_limits(&builder);
    }
    if (status == KL_OK) {
        status = read_tls(&builder);
    }
    if (status == KL_OK) {
        status = read_listeners(&builder);
    }
    kl_tls_set_release(builder.tls);
    if (status == KL_OK && builder.reads_security && request->is_strict) {
        status = kl_credentials_check(request->config, &builder.error);
    }
    if (status != KL_OK) {
        kl_policy_release(builder.policy);
        return kl_fail(error, status, "%s", builder.error.message);
    }
    *policy = builder.policy;
    return KL_OK;
}

struct kl_socket_policy *kl_policy_retain(struct kl_socket_policy *policy)
{
    kl_ref_acquire(&policy->ref);
    return policy;
}

void kl_policy_release(struct kl_socket_policy *policy)
{
    if (!kl_ref_release(&policy->ref)) {
        return;
    }
    KL_EACH(listener_policy, policy->listeners) {
        release_listener_policy(listener_policy);
    }
    release_listener_policy(&policy->local);
    KL_VEC_FINI(&policy->listeners);
    KL_VEC_FINI(&policy->ip_overrides);
    kl_config_release(policy->config);
    free(policy);
}

const struct kl_listener_policy *kl_policy_find(const struct kl_socket_policy *policy,
                                                const struct kl_listener *listener)
{
    KL_EACH(listener_policy, policy->listeners) {
        if (listener_policy->listener == listener) {
            return listener_policy;
        }
    }
    return policy->local.listener == listener ? &policy->local : NULL;
}

static bool limits_connections(const struct kl_socket_policy *policy)
{
    const struct kl_conn_limits *own = &policy->listeners.items[0].limits;
    return !policy->is_max_derived || policy->limits.max_rate != KL_CONN_UNLIMITED ||
           own->max_connections != KL_CONN_UNLIMITED || own->max_rate != KL_CONN_UNLIMITED ||
           policy->max_per_ip != KL_CONN_UNLIMITED;
}

void kl_policy_log_warnings(const struct kl_socket_policy *policy,
                            const struct kl_socket_server_options *options,
                            const struct kl_config *config)
{
    if (options->role != KL_SOCKET_SERVER_BROKER || policy->listeners.count == 0) {
        return;
    }
    if (policy->listeners.count == 1 && !kl_config_node(config)->is_sole_voter &&
        limits_connections(policy)) {
        KL_WARN(NET,
                "listener %s serves both clients and other brokers, so clients that reach a "
                "connection limit lock those brokers out; give them a listener of their own with "
                "inter.broker.listener.name",
                policy->listeners.items[0].listener->name);
    }
    const int32_t possible = max_connections_for_descriptors(options);
    if (policy->limits.max_connections > possible) {
        KL_WARN(NET,
                "max.connections is %d, but a descriptor limit of %zu leaves room for only %d "
                "beside storage and peers; raise the descriptor limit or lower max.connections",
                policy->limits.max_connections, descriptor_limit(), possible);
    }
}
