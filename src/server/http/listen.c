/* Resolves and binds the address of the HTTP endpoint. */
#include "http/listen.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#include "klamm/base/address.h"
#include "klamm/base/logging.h"

/* Returns the socket, or -1 with errno set. */
static int listen_on(const struct addrinfo *address)
{
    const int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        return -1;
    }
    const int on = 1;
    const int off = 0;
    (void)setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (address->ai_family == AF_INET6) {
        (void)setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    }
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0) {
        return fd;
    }
    const int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static enum kl_status open_socket(const char *host, uint16_t port, int *fd, struct kl_error *error)
{
    char service[8];
    (void)snprintf(service, sizeof(service), "%u", port);
    const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    struct addrinfo *found;
    const int failure = getaddrinfo(host, service, &hints, &found);
    if (failure != 0) {
        return kl_fail(error, KL_NOT_FOUND, "cannot resolve %s: %s", host, gai_strerror(failure));
    }
    /* Prefers the host's IPv4 address if it has one, as the Kafka listeners do. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next) {
        chosen = chosen->ai_next;
    }
    *fd = listen_on(chosen);
    const int cause = errno;
    freeaddrinfo(found);
    char endpoint[KL_ENDPOINT_TEXT_SIZE];
    return *fd >= 0 ? KL_OK
                    : kl_fail_errno(error, cause, "cannot listen on %s",
                                    kl_endpoint_format(host, port, endpoint));
}

static void log_bound_address(int fd, bool has_tls)
{
    struct sockaddr_storage bound;
    socklen_t size = sizeof(bound);
    if (getsockname(fd, (struct sockaddr *)&bound, &size) == 0) {
        uint16_t port;
        const struct kl_ip ip = kl_ip_from_sockaddr((struct sockaddr *)&bound, &port);
        char host[KL_IP_TEXT_SIZE];
        char endpoint[KL_ENDPOINT_TEXT_SIZE];
        KL_INFO(SERVER, "serving %s on %s", has_tls ? "HTTPS" : "HTTP",
                kl_endpoint_format(kl_ip_format(&ip, host), port, endpoint));
    }
}

enum kl_status kl_http_listen(const struct kl_node_config *node, int *fd, struct kl_error *error)
{
    const struct kl_host_port address = node->http;
    enum kl_status status =
        open_socket(*address.host ? address.host : "::", address.port, fd, error);
    if (status != KL_OK && !*address.host) {
        status = open_socket("0.0.0.0", address.port, fd, error); /* The host may lack IPv6. */
    }
    if (status == KL_OK) {
        log_bound_address(*fd, node->http_has_tls);
    }
    return status;
}
