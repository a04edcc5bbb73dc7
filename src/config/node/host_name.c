/* Finds the canonical name of this machine. */
#include "node/host_name.h"

#include <limits.h>
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static char plain_name[HOST_NAME_MAX + 1];
static char canonical_name[NI_MAXHOST];
static atomic_bool has_canonical_name;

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

static void read_plain_name(void)
{
    if (gethostname(plain_name, HOST_NAME_MAX) != 0 || !*plain_name) {
        (void)snprintf(plain_name, sizeof(plain_name), "localhost");
    }
}

const char *kl_host_name(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_plain_name);
    return has_canonical_name ? canonical_name : plain_name;
}

static void look_up(void)
{
    struct addrinfo *addresses = NULL;
    if (getaddrinfo(kl_host_name(), NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
                    &addresses) != 0) {
        return;
    }
    const struct addrinfo *own = preferred(addresses);
    char *name = canonical_name;
    if (getnameinfo(own->ai_addr, own->ai_addrlen, name, NI_MAXHOST, NULL, 0, NI_NAMEREQD) == 0 &&
        resolves_to(name, own)) {
        has_canonical_name = strncmp(name, "localhost", strlen("localhost")) != 0;
    } else {
        has_canonical_name = getnameinfo(own->ai_addr, own->ai_addrlen, name, NI_MAXHOST, NULL, 0,
                                         NI_NUMERICHOST) == 0;
    }
    freeaddrinfo(addresses);
}

void kl_host_name_look_up(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look_up);
}
