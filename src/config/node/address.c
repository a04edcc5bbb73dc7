/* Parses the host:port addresses in settings. */
#include "node/address.h"

#include <arpa/inet.h>
#include <ctype.h>

static bool is_host(struct kl_str host)
{
    for (size_t i = 0; i < host.size; i++) {
        if (!isalnum((unsigned char)host.data[i]) && !strchr(".-_:%", host.data[i])) {
            return false;
        }
    }
    return true;
}

bool kl_host_port_parse(struct kl_str text, struct kl_arena *arena, struct kl_host_port *address)
{
    const char *colon = text.size > 0 ? memrchr(text.data, ':', text.size) : NULL;
    if (!colon) {
        return false;
    }
    struct kl_str host = { text.data, (size_t)(colon - text.data) };
    int64_t port;
    if (!kl_str_to_i64((struct kl_str){ colon + 1, text.size - host.size - 1 }, &port) ||
        port < 0 || port > UINT16_MAX) {
        return false;
    }
    if (kl_str_starts_with(host, KL_STR("[")) && kl_str_ends_with(host, KL_STR("]"))) {
        host = (struct kl_str){ host.data + 1, host.size - 2 };
    }
    *address = (struct kl_host_port){ kl_arena_str(arena, host).data, (uint16_t)port };
    return is_host(host);
}

bool kl_host_is_wildcard(const char *host)
{
    struct in6_addr v6;
    return strcmp(host, "0.0.0.0") == 0 ||
           (inet_pton(AF_INET6, host, &v6) == 1 && IN6_IS_ADDR_UNSPECIFIED(&v6));
}
