/* Connection quotas: limits on the number of connections (KIP-402) and on their creation rate
 * (KIP-612), per broker, listener and IP address. This module only counts and decides; it does
 * no I/O. docs/reference/connections.md has the rules as a table.
 *
 * Call kl_conn_quota_check before accepting. If the listener is not blocked, accept one socket
 * and pass its address to kl_conn_quota_admit. Only an admission or a change of limits can block
 * a listener, so if one thread does both, the check's result stays true while other threads
 * release connections.
 *
 * Threads: one at a time; the socket server guards the quota with its mutex. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/address.h"

struct kl_conn_quota;
struct kl_quota_listener;

#define KL_CONN_UNLIMITED INT32_MAX

/* The maximum number of IP addresses whose creation rate is tracked while they have no
 * connection. */
#define KL_CONN_MAX_IDLE_ADDRESSES 65536

/* A limit that applies to each address in a range separately. If several ranges contain an
 * address, the narrowest applies, and the last of equally narrow ones. */
struct kl_ip_limit {
    struct kl_ip_range range;
    int32_t limit;
};

struct kl_ip_limits {
    int32_t fallback;
    const struct kl_ip_limit *items;
    size_t count;
};

struct kl_conn_limits {
    int32_t max_connections;
    int32_t max_rate; /* New connections per second. */
};

/* A rate is averaged over count windows of size_ms each; the newest window is still filling. */
struct kl_rate_windows {
    int32_t count;
    int64_t size_ms;
};

/* The limit that keeps a listener from accepting. */
enum kl_accept_block_cause {
    KL_NOT_BLOCKED,
    KL_BLOCKED_LISTENER_FULL,
    KL_BLOCKED_BROKER_FULL,
    KL_BLOCKED_LISTENER_RATE,
    KL_BLOCKED_BROKER_RATE,
};

struct kl_accept_block {
    enum kl_accept_block_cause cause;
    /* When a rate limit ends. A count limit ends only when a connection closes or the limit
     * changes. */
    int64_t until_ms;
};

enum kl_admission_result {
    KL_ADMITTED,
    KL_REFUSED_IP_COUNT, /* The caller must close the socket. */
    /* The caller must leave the socket unread for close_delay_ms, then close it. */
    KL_REFUSED_IP_RATE,
};

/* The listener and the address whose counts include an admitted connection. */
struct kl_conn_slot {
    struct kl_quota_listener *listener;
    struct kl_quota_address *address; /* NULL on the protected listener. */
};

struct kl_admission {
    enum kl_admission_result result;
    struct kl_conn_slot slot; /* If admitted. */
    int32_t limit;            /* If refused: the limit that applied. */
    bool is_override;         /* The limit came from a range, not from the fallback. */
    int64_t close_delay_ms;
};

/* Starts without limits. */
struct kl_conn_quota *kl_conn_quota_new(struct kl_rate_windows windows);

/* Every slot must have been released. */
void kl_conn_quota_free(struct kl_conn_quota *quota);

/* These three copy the limits. Only the broker's max_connections affects connections that are
 * already open, through eviction. */
void kl_conn_quota_set_broker(struct kl_conn_quota *quota, struct kl_conn_limits limits);
void kl_conn_quota_set_ip_counts(struct kl_conn_quota *quota, struct kl_ip_limits limits);
void kl_conn_quota_set_ip_rates(struct kl_conn_quota *quota, struct kl_ip_limits limits);

/* Starts unprotected and without limits. */
struct kl_quota_listener *kl_quota_listener_new(void);

/* A protected listener (the inter-broker listener, as in KIP-402) is subject only to its own
 * limits, and its connections are never evicted. */
void kl_conn_quota_set_listener(struct kl_conn_quota *quota, struct kl_quota_listener *listener,
                                struct kl_conn_limits limits, bool is_protected);

/* Consumes listener. Its open connections still count until they are released. */
void kl_quota_listener_retire(struct kl_quota_listener *listener);

struct kl_accept_block kl_conn_quota_check(const struct kl_conn_quota *quota,
                                           const struct kl_quota_listener *listener,
                                           int64_t now_ms);

/* Applies the per-address limits to a socket that was just accepted, and counts the connection
 * if it is admitted. The listener must not be blocked. */
struct kl_admission kl_conn_quota_admit(struct kl_conn_quota *quota,
                                        struct kl_quota_listener *listener, const struct kl_ip *ip,
                                        int64_t now_ms);

/* Consumes slot, and decrements the broker's, listener's and address's counts. */
void kl_conn_quota_release(struct kl_conn_quota *quota, struct kl_conn_slot slot);

/* The number of connections to evict to get back to the broker's max_connections. Connections of
 * the protected listener cannot be evicted, so the result never exceeds the number of others. */
size_t kl_conn_quota_excess(const struct kl_conn_quota *quota);

/* If kl_conn_quota_excess is positive and slot is not on the protected listener, releases slot
 * and returns true. */
bool kl_conn_quota_evict(struct kl_conn_quota *quota, struct kl_conn_slot slot);

size_t kl_conn_quota_total(const struct kl_conn_quota *quota);
size_t kl_quota_listener_count(const struct kl_quota_listener *listener);

/* The number of IP addresses that have a connection, or whose creation rate is still tracked. */
size_t kl_conn_quota_address_count(const struct kl_conn_quota *quota);

/* The number of per-address rate limits, including the fallback if it is set. */
size_t kl_conn_quota_ip_rate_count(const struct kl_conn_quota *quota);
