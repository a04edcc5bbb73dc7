/* Resolves host names, and creates and configures TCP sockets. */
#include "transport/socket.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The kernel doubles the buffer size, which then allows 60 Gbit/s at this round-trip time. */
#define NEARBY_PEER_RTT_US 50
#define NEARBY_PEER_SEND_BUFFER_BYTES (200 * 1024)

static void collect_family(const struct addrinfo *found, int family, struct kl_sockaddrs *addresses)
{
    for (; found && addresses->count < KL_MAX_ADDRESSES; found = found->ai_next) {
        if (found->ai_family == family) {
            memcpy(&addresses->items[addresses->count++], found->ai_addr, found->ai_addrlen);
        }
    }
}

enum kl_status kl_resolve(const char *host, uint16_t port, struct kl_sockaddrs *addresses,
                          struct kl_error *error)
{
    char service[8];
    (void)snprintf(service, sizeof(service), "%u", port);
    const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
    struct addrinfo *found = NULL;
    const int result = getaddrinfo(host, service, &hints, &found);
    if (result != 0) {
        return kl_fail(error, KL_NOT_FOUND, "cannot resolve %s: %s", host, gai_strerror(result));
    }
    addresses->count = 0;
    collect_family(found, AF_INET, addresses);
    collect_family(found, AF_INET6, addresses);
    freeaddrinfo(found);
    return addresses->count > 0 ? KL_OK : kl_fail(error, KL_NOT_FOUND, "%s has no address", host);
}

union kl_sockaddr kl_sockaddr_wildcard(uint16_t port)
{
    const int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0 && errno == EAFNOSUPPORT) {
        return (union kl_sockaddr){ .v4 = { .sin_family = AF_INET, .sin_port = htons(port) } };
    }
    if (probe >= 0) {
        close(probe);
    }
    return (union kl_sockaddr){ .v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) } };
}

/* Ignores failure, since the socket works without any of these options. */
static void set_option(int fd, int level, int name, int value)
{
    (void)setsockopt(fd, level, name, &value, sizeof(value));
}

static socklen_t size_of(const union kl_sockaddr *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

static int open_socket(const union kl_sockaddr *address)
{
    return socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static int discard(int fd)
{
    const int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int kl_socket_bind(const union kl_sockaddr *address)
{
    const int fd = open_socket(address);
    if (fd < 0) {
        return -1;
    }
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->any.sa_family == AF_INET6) {
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    }
    return bind(fd, &address->any, size_of(address)) == 0 ? fd : discard(fd);
}

int kl_socket_connect(const union kl_sockaddr *address, const struct kl_socket_options *options)
{
    const int fd = open_socket(address);
    if (fd < 0) {
        return -1;
    }
    /* The kernel may pick the listening port of a restarting local node as this socket's source
     * port. SO_REUSEADDR lets that node bind the port anyway. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    kl_socket_configure(fd, options);
    return connect(fd, &address->any, size_of(address)) == 0 || errno == EINPROGRESS ? fd
                                                                                     : discard(fd);
}

void kl_socket_configure(int fd, const struct kl_socket_options *options)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    kl_socket_set_keepalive(fd, options->keepalive);
    if (options->send_buffer_bytes > 0) {
        set_option(fd, SOL_SOCKET, SO_SNDBUF, options->send_buffer_bytes);
    }
    if (options->receive_buffer_bytes > 0) {
        set_option(fd, SOL_SOCKET, SO_RCVBUF, options->receive_buffer_bytes);
    }
}

void kl_socket_fit_send_buffer(int fd)
{
    char algorithm[16] = "";
    socklen_t name_size = sizeof(algorithm) - 1;
    struct tcp_info info = { .tcpi_min_rtt = UINT32_MAX };
    socklen_t info_size = sizeof(info);
    if (getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, algorithm, &name_size) == 0 &&
        strcmp(algorithm, "bbr") == 0 &&
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &info_size) == 0 &&
        info.tcpi_min_rtt <= NEARBY_PEER_RTT_US) {
        set_option(fd, SOL_SOCKET, SO_SNDBUF, NEARBY_PEER_SEND_BUFFER_BYTES);
    }
}

void kl_socket_set_keepalive(int fd, struct kl_keepalive keepalive)
{
    if (keepalive.idle_seconds > 0) {
        set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, keepalive.idle_seconds);
        set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, keepalive.interval_seconds);
        set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, keepalive.probes);
    }
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, keepalive.idle_seconds > 0);
}

/* Detects a TCP self-connection. If nothing listens on a local port, the kernel may pick that
 * same port as the source port, and the socket connects to itself. */
static bool is_own_peer(int fd)
{
    uint8_t own[sizeof(union kl_sockaddr)];
    uint8_t peer[sizeof(union kl_sockaddr)];
    socklen_t own_size = sizeof(own);
    socklen_t peer_size = sizeof(peer);
    return getsockname(fd, (struct sockaddr *)own, &own_size) == 0 &&
           getpeername(fd, (struct sockaddr *)peer, &peer_size) == 0 && own_size == peer_size &&
           memcmp(own, peer, own_size) == 0;
}

int kl_socket_connect_error(int fd)
{
    int cause = 0;
    socklen_t size = sizeof(cause);
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &size) != 0) {
        return errno;
    }
    return cause == 0 && is_own_peer(fd) ? ECONNREFUSED : cause;
}

uint16_t kl_socket_port(int fd)
{
    union kl_sockaddr address = { .v6 = { 0 } };
    socklen_t size = sizeof(address);
    uint16_t port = 0;
    if (getsockname(fd, &address.any, &size) == 0) {
        kl_ip_from_sockaddr(&address.any, &port);
    }
    return port;
}

size_t kl_socket_backlog(int fd)
{
    /* On a listening socket, Linux reports the length of the accept queue in this field. */
    struct tcp_info info = { 0 };
    socklen_t size = sizeof(info);
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 ? info.tcpi_unacked : 0;
}
