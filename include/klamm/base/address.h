/* IP addresses as values. IPv4 is held in its IPv4-mapped IPv6 form, so a peer has one identity
 * whichever kind of socket it reached.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"

struct sockaddr;

/* Room for any address as text, with its terminator. */
#define KL_IP_TEXT_SIZE 46

/* Room for "[host]:port" with the longest host name. */
#define KL_ENDPOINT_TEXT_SIZE 272

struct kl_ip {
    uint8_t bytes[16];
};

/* The addresses that share their first prefix_bits, out of 128, with base. */
struct kl_ip_range {
    struct kl_ip base;
    unsigned prefix_bits;
};

/* address is AF_INET or AF_INET6. port may be NULL. */
struct kl_ip kl_ip_from_sockaddr(const struct sockaddr *address, uint16_t *port);

/* Takes "10.0.0.1", "::1" and "[::1]". Looks up no names. */
bool kl_ip_parse(struct kl_str text, struct kl_ip *ip);

/* Takes an address, alone or followed by "/" and a prefix length. */
bool kl_ip_range_parse(struct kl_str text, struct kl_ip_range *range);

bool kl_ip_range_contains(const struct kl_ip_range *range, const struct kl_ip *ip);
bool kl_ip_is_v4(const struct kl_ip *ip);

/* Writes the usual short form, and returns text. */
const char *kl_ip_format(const struct kl_ip *ip, char text[static KL_IP_TEXT_SIZE]);

/* Writes "host:port", with an IPv6 address in brackets, and returns text. */
const char *kl_endpoint_format(const char *host, int port, char text[static KL_ENDPOINT_TEXT_SIZE]);
