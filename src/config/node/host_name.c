/* Finds the canonical name of this machine. */
#include "node/host_name.h"

#include <limits.h>
#include <netdb.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char own_name[NI_MAXHOST];

/* Java prefers IPv4. */
static const struct addrinfo *preferred(const struct addrinfo *addresses)
{
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        if (address->ai_family == AF_INET) {
            return address;
        }
    }
    return addresses;
}

static bool resolves_to(const char *name, const struct addrinfo *wanted)
{
    struct addrinfo *addresses = NULL;
    if (getaddrinfo(name, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &addresses) !=
        0) {
        return false;
    }
    bool is_found = false;
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        is_found |= address->ai_addrlen == wanted->ai_addrlen &&
                    memcmp(address->ai_addr, wanted->ai_addr, wanted->ai_addrlen) == 0;
    }
    freeaddrinfo(addresses);
    return is_found;
}

static void look_up(void)
{
    if (gethostname(own_name, HOST_NAME_MAX) != 0 || !*own_name) {
        (void)snprintf(own_name, sizeof(own_name), "localhost");
    }
    struct addrinfo *addresses = NULL;
    if (getaddrinfo(own_name, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &addresses) !=
        0) {
        return;
    }
    const struct addrinfo *own = preferred(addresses);
    char name[NI_MAXHOST];
    if (getnameinfo(own->ai_addr, own->ai_addrlen, name, sizeof(name), NULL, 0, NI_NAMEREQD) != 0 ||
        !resolves_to(name, own)) {
        (void)getnameinfo(own->ai_addr, own->ai_addrlen, own_name, sizeof(own_name), NULL, 0,
                          NI_NUMERICHOST);
    } else if (strncmp(name, "localhost", strlen("localhost")) != 0) {
        memcpy(own_name, name, sizeof(own_name));
    }
    freeaddrinfo(addresses);
}

const char *kl_canonical_host_name(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look_up);
    return own_name;
}
