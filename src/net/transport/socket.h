/* Wraps the system calls that resolve names and set up sockets. Every socket is non-blocking and
 * close-on-exec.
 * Threads: any. */
#pragma once

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/address.h"
#include "klamm/base/status.h"

/* The maximum number of addresses used for one host name. */
#define KL_MAX_ADDRESSES 32

union kl_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct kl_sockaddrs {
    union kl_sockaddr items[KL_MAX_ADDRESSES];
    size_t count;
};

struct kl_keepalive {
    int idle_seconds; /* Zero disables TCP keepalive. */
    int interval_seconds;
    int probes;
};

/* Accepted sockets inherit these options from the listening socket, so they need no system calls
 * of their own. */
struct kl_socket_options {
    struct kl_keepalive keepalive;
    int send_buffer_bytes; /* For both buffers, zero or less keeps the kernel's default. */
    int receive_buffer_bytes;
};

/* Resolves host to at least one address, IPv4 addresses first as in Java. Blocks unless host is
 * a literal IP address. */
KL_MUST_USE enum kl_status kl_resolve(const char *host, uint16_t port,
                                      struct kl_sockaddrs *addresses, struct kl_error *error);

/* The wildcard address: dual-stack if the kernel supports IPv6, and otherwise IPv4. */
union kl_sockaddr kl_sockaddr_wildcard(uint16_t port);

/* These two return a descriptor, or -1 with errno set. The connect completes asynchronously. */
int kl_socket_bind(const union kl_sockaddr *address);
int kl_socket_connect(const union kl_sockaddr *address, const struct kl_socket_options *options);

void kl_socket_configure(int fd, const struct kl_socket_options *options);

/* For a connection that sends in bulk, and has no configured buffer size. BBR paces queued data
 * with a timer for each packet, which over a very short link only costs CPU and throughput. So if
 * the socket uses BBR, and its round trip is as short as on one host, this sets a small, fixed send
 * buffer. The kernel still sizes the buffer of any other socket. */
void kl_socket_fit_send_buffer(int fd);

void kl_socket_set_keepalive(int fd, struct kl_keepalive keepalive);

/* The errno of a failed connect, or zero if it succeeded. */
int kl_socket_connect_error(int fd);

uint16_t kl_socket_port(int fd);

/* The length of a listening socket's accept queue. */
size_t kl_socket_backlog(int fd);
