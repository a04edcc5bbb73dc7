/* Parses, formats and compares IP addresses and ranges. An IPv4 address is stored in its
 * IPv4-mapped IPv6 form, so a peer has the same address on an IPv4 socket and on a dual-stack
 * socket.
 * Threads: any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/slice.h"

struct sockaddr;

/* The buffer size for any address as text, including the NUL. */
#define KL_IP_TEXT_SIZE 46

/* The buffer size for "[host]:port" with the longest host name. */
#define KL_ENDPOINT_TEXT_SIZE 272

struct kl_ip {
    uint8_t bytes[16];
};

/* A CIDR range: the addresses whose first prefix_bits (of 128) equal those of base. */
struct kl_ip_range {
    struct kl_ip base;
    unsigned prefix_bits;
};

/* address is AF_INET or AF_INET6. port may be NULL. */
struct kl_ip kl_ip_from_sockaddr(const struct sockaddr *address, uint16_t *port);

/* Parses a literal address, such as "10.0.0.1", "::1" or "[::1]". Does not resolve host names. */
bool kl_ip_parse(struct kl_str text, struct kl_ip *ip);

/* Parses an address, optionally followed by "/" and a prefix length. */
bool kl_ip_range_parse(struct kl_str text, struct kl_ip_range *range);

/* The range of that length that contains ip, with zeros after the prefix. */
struct kl_ip_range kl_ip_range_of(struct kl_ip ip, unsigned prefix_bits);

/* Orders ranges from kl_ip_range_of by prefix length, and then by address. */
int kl_ip_range_compare(const struct kl_ip_range *a, const struct kl_ip_range *b);

bool kl_ip_range_contains(const struct kl_ip_range *range, const struct kl_ip *ip);
bool kl_ip_is_v4(const struct kl_ip *ip);

/* Assigns an address to one of a fixed number of buckets, for accounting by address in bounded
 * memory. Addresses that differ only in their last byte never share a bucket. */
#define KL_IP_BUCKETS 256
uint8_t kl_ip_bucket(const struct kl_ip *ip);

/* Writes the address in its canonical form, dotted for IPv4, and returns text. */
const char *kl_ip_format(const struct kl_ip *ip, char text[static KL_IP_TEXT_SIZE]);

/* Writes "host:port", with an IPv6 address in brackets, and returns text. */
const char *kl_endpoint_format(const char *host, int port, char text[static KL_ENDPOINT_TEXT_SIZE]);
