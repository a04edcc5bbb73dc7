/* The system calls that set sockets up. Every socket is non-blocking and closed on exec.
 * Threads: any. */
#pragma once

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/address.h"
#include "klamm/base/status.h"

/* How many of a name's addresses are considered. */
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
    int idle_seconds; /* Zero for no probes. */
    int interval_seconds;
    int probes;
};

/* Accepted sockets inherit these from their listener, at no cost of their own. */
struct kl_socket_options {
    struct kl_keepalive keepalive;
    int send_buffer_bytes; /* Zero or less leaves either buffer to the kernel. */
    int receive_buffer_bytes;
};

/* Gives at least one address, IPv4 ones first as in Java. Blocks unless host is an address. */
KL_MUST_USE enum kl_status kl_resolve(const char *host, uint16_t port,
                                      struct kl_sockaddrs *addresses, struct kl_error *error);

/* The address that stands for every interface, of both families where the kernel has IPv6. */
union kl_sockaddr kl_sockaddr_wildcard(uint16_t port);

/* These return a descriptor, or -1 with errno set. Connecting goes on in the background. */
int kl_socket_bind(const union kl_sockaddr *address);
int kl_socket_connect(const union kl_sockaddr *address, const struct kl_socket_options *options);

void kl_socket_configure(int fd, const struct kl_socket_options *options);
void kl_socket_set_keepalive(int fd, struct kl_keepalive keepalive);

/* The errno that connecting failed with, or zero. */
int kl_socket_connect_error(int fd);

uint16_t kl_socket_port(int fd);

/* How many connections wait on a listening socket. */
size_t kl_socket_backlog(int fd);
