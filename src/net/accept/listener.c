/* Creates listeners, and binds their sockets. */
#include "accept/listener.h"

#include <errno.h>
#include <unistd.h>

#include "klamm/base/alloc.h"
#include "klamm/config/config.h"
#include "klamm/net/security.h"

static struct kl_listener *create(const struct kl_listener_config *config)
{
    struct kl_listener *listener = KL_NEW(struct kl_listener);
    kl_ref_init(&listener->ref);
    listener->name = kl_strdup(config->name);
    listener->protocol = config->protocol;
    listener->host = kl_strdup(config->bind.host);
    listener->configured_port = config->bind.port;
    listener->fd = listener->port = -1;
    kl_listener_metrics_init(&listener->metrics, config->name);
    return listener;
}

enum kl_status kl_listener_new(const struct kl_listener_config *config,
                               struct kl_listener **listener, struct kl_error *error)
{
    struct kl_sockaddrs addresses;
    if (config->bind.host[0] == '\0') {
        addresses.items[0] = kl_sockaddr_wildcard(config->bind.port);
    } else {
        const enum kl_status status =
            kl_resolve(config->bind.host, config->bind.port, &addresses, error);
        if (status != KL_OK) {
            kl_error_prefix(error, "listener %s", config->name);
            return status;
        }
    }
    *listener = create(config);
    (*listener)->address = addresses.items[0];
    return KL_OK;
}

struct kl_listener *kl_listener_new_local(void)
{
    return create(&(struct kl_listener_config){ .name = "LOCAL", .bind.host = "" });
}

struct kl_listener *kl_listener_retain(struct kl_listener *listener)
{
    kl_ref_acquire(&listener->ref);
    return listener;
}

void kl_listener_release(struct kl_listener *listener)
{
    if (kl_ref_release(&listener->ref)) {
        kl_listener_unbind(listener);
        kl_listener_metrics_fini(&listener->metrics);
        free(listener->name);
        free(listener->host);
        free(listener);
    }
}

bool kl_listener_matches(const struct kl_listener *listener,
                         const struct kl_listener_config *config)
{
    return strcmp(listener->name, config->name) == 0 && listener->protocol == config->protocol &&
           strcmp(listener->host, config->bind.host) == 0 &&
           listener->configured_port == config->bind.port;
}

enum kl_status kl_listener_fail(const struct kl_listener *listener, int errnum,
                                struct kl_error *error)
{
    char endpoint[KL_ENDPOINT_TEXT_SIZE];
    return kl_fail_errno(error, errnum, "listener %s cannot listen on %s", listener->name,
                         kl_endpoint_format(listener->host, listener->configured_port, endpoint));
}

enum kl_status kl_listener_bind(struct kl_listener *listener, struct kl_error *error)
{
    listener->fd = kl_socket_bind(&listener->address);
    if (listener->fd < 0) {
        return kl_listener_fail(listener, errno, error);
    }
    listener->port = kl_socket_port(listener->fd);
    return KL_OK;
}

void kl_listener_unbind(struct kl_listener *listener)
{
    if (listener->fd >= 0) {
        close(listener->fd);
        listener->fd = -1;
    }
}

static void check_address(const struct kl_listener_config *config, struct kl_findings *findings)
{
    struct kl_listener *listener = NULL;
    struct kl_error error;
    if (!kl_findings_record(findings, kl_listener_new(config, &listener, &error), &error)) {
        return;
    }
    const int fd = kl_socket_bind(&listener->address);
    if (fd >= 0) {
        close(fd);
    } else if (errno != EADDRINUSE) {
        const enum kl_status status =
            kl_fail_errno(&error, errno, "listener %s: cannot bind %s:%u", config->name,
                          config->bind.host, config->bind.port);
        kl_findings_record(findings, status, &error);
    }
    kl_listener_release(listener);
}

void kl_socket_server_check_addresses(const struct kl_config *config, struct kl_findings *findings)
{
    const struct kl_node_config *node = kl_config_node(config);
    KL_EACH(listener, node->listeners) {
        check_address(listener, findings);
    }
    if (node->http.host) {
        const struct kl_listener_config http = { .name = "klamm.http.listener",
                                                 .bind = node->http };
        check_address(&http, findings);
    }
}
