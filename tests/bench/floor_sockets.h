/* The socket calls that floor.c and replica_floor.c share. Each exits if it fails. */
#pragma once

#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

static inline long check(long result, const char *call)
{
    if (result < 0) {
        err(1, "%s", call);
    }
    return result;
}

static inline void watch(int poller, int socket, void *connection)
{
    struct epoll_event event = { .events = EPOLLIN, .data.ptr = connection };
    check(epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event), "epoll_ctl");
}

static inline int new_socket(void)
{
    const int created = (int)check(socket(AF_INET, SOCK_STREAM, 0), "socket");
    check(setsockopt(created, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)), "setsockopt");
    return created;
}

/* Prints the port. Accepted sockets inherit TCP_NODELAY. */
static inline int listen_on_loopback(void)
{
    struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
    socklen_t size = sizeof(address);
    const int listener = new_socket();
    check(bind(listener, (struct sockaddr *)&address, size), "bind");
    check(listen(listener, SOMAXCONN), "listen");
    check(getsockname(listener, (struct sockaddr *)&address, &size), "getsockname");
    check(dprintf(STDOUT_FILENO, "%d\n", ntohs(address.sin_port)), "dprintf");
    return listener;
}
