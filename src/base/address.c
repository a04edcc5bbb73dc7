/* Parses, formats and compares IP addresses and CIDR ranges. */
#include "klamm/base/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <stdio.h>

#include "klamm/base/map.h"

#define V4_OFFSET 12

static const struct kl_ip v4_mapped = { .bytes = { [10] = 0xff, [11] = 0xff } };

struct kl_ip kl_ip_from_sockaddr(const struct sockaddr *address, uint16_t *port)
{
    struct kl_ip ip = v4_mapped;
    uint16_t network_port = 0;
    if (address->sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const void *)address;
        memcpy(ip.bytes + V4_OFFSET, &v4->sin_addr, sizeof(v4->sin_addr));
        network_port = v4->sin_port;
    } else {
        const struct sockaddr_in6 *v6 = (const void *)address;
        memcpy(ip.bytes, &v6->sin6_addr, sizeof(ip.bytes));
        network_port = v6->sin6_port;
    }
    if (port) {
        *port = ntohs(network_port);
    }
    return ip;
}

bool kl_ip_parse(struct kl_str text, struct kl_ip *ip)
{
    if (text.size >= 2 && text.data[0] == '[' && text.data[text.size - 1] == ']') {
        text = (struct kl_str){ text.data + 1, text.size - 2 };
    }
    char terminated[KL_IP_TEXT_SIZE] = { 0 };
    if (text.size == 0 || text.size >= sizeof(terminated) || memchr(text.data, 0, text.size)) {
        return false;
    }
    memcpy(terminated, text.data, text.size);
    *ip = v4_mapped;
    return inet_pton(AF_INET, terminated, ip->bytes + V4_OFFSET) == 1 ||
           inet_pton(AF_INET6, terminated, ip->bytes) == 1;
}

bool kl_ip_range_parse(struct kl_str text, struct kl_ip_range *range)
{
    struct kl_str address = KL_STR_NULL;
    if (!kl_str_split(&text, '/', &address) || !kl_ip_parse(address, &range->base)) {
        return false;
    }
    const int64_t written_bits = memchr(address.data, ':', address.size) ? 128 : 32;
    int64_t length = written_bits;
    if (text.data && (!kl_str_to_i64(text, &length) || length < 0 || length > written_bits)) {
        return false;
    }
    range->prefix_bits = (unsigned)(128 - written_bits + length);
    return true;
}

struct kl_ip_range kl_ip_range_of(struct kl_ip ip, unsigned prefix_bits)
{
    for (unsigned i = prefix_bits / 8; i < sizeof(ip.bytes); i++) {
        ip.bytes[i] &= i == prefix_bits / 8 ? (uint8_t)(0xff00 >> prefix_bits % 8) : 0;
    }
    return (struct kl_ip_range){ ip, prefix_bits };
}

int kl_ip_range_compare(const struct kl_ip_range *a, const struct kl_ip_range *b)
{
    if (a->prefix_bits != b->prefix_bits) {
        return a->prefix_bits < b->prefix_bits ? -1 : 1;
    }
    return memcmp(a->base.bytes, b->base.bytes, sizeof(a->base.bytes));
}

bool kl_ip_range_contains(const struct kl_ip_range *range, const struct kl_ip *ip)
{
    const unsigned whole_bytes = range->prefix_bits / 8;
    const unsigned odd_bits = range->prefix_bits % 8;
    if (memcmp(range->base.bytes, ip->bytes, whole_bytes) != 0) {
        return false;
    }
    return odd_bits == 0 ||
           (range->base.bytes[whole_bytes] ^ ip->bytes[whole_bytes]) >> (8 - odd_bits) == 0;
}

bool kl_ip_is_v4(const struct kl_ip *ip)
{
    return memcmp(ip->bytes, v4_mapped.bytes, V4_OFFSET) == 0;
}

uint8_t kl_ip_bucket(const struct kl_ip *ip)
{
    const size_t last = sizeof(ip->bytes) - 1;
    return (uint8_t)(kl_hash((struct kl_bytes){ ip->bytes, last }) + ip->bytes[last]);
}

const char *kl_ip_format(const struct kl_ip *ip, char text[static KL_IP_TEXT_SIZE])
{
    if (kl_ip_is_v4(ip)) {
        inet_ntop(AF_INET, ip->bytes + V4_OFFSET, text, KL_IP_TEXT_SIZE);
    } else {
        inet_ntop(AF_INET6, ip->bytes, text, KL_IP_TEXT_SIZE);
    }
    return text;
}

const char *kl_endpoint_format(const char *host, int port, char text[static KL_ENDPOINT_TEXT_SIZE])
{
    const bool is_v6 = strchr(host, ':') != NULL;
    (void)snprintf(text, KL_ENDPOINT_TEXT_SIZE, "%s%.255s%s:%d", is_v6 ? "[" : "", host,
                   is_v6 ? "]" : "", port);
    return text;
}
