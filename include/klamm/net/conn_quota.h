/* Decides who may connect, from counts and the time; it does no I/O. docs/connections.md has the
 * rules as a table (KIP-402, KIP-612).
 *
 * Before accepting, ask kl_conn_quota_check. If it is open, accept one socket and pass its address
 * to kl_conn_quota_admit. Nothing but an admission or new limits can shut a gate, so as long as
 * one thread does these, the answer holds while other threads release.
 *
 * Threads: one at a time; the server guards it with a mutex. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/address.h"

struct kl_conn_quota;
struct kl_quota_listener;

#define KL_CONN_UNLIMITED INT32_MAX

/* How many addresses without a connection are remembered for their creation rate. */
#define KL_CONN_MAX_IDLE_ADDRESSES 65536

/* A limit for each address of a range, not for their sum. The narrowest range wins, and among
 * equals the last. */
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
    int32_t max_rate; /* New connections a second. */
};

/* Rates are averaged over count windows, the newest of which is still filling. */
struct kl_rate_windows {
    int32_t count;
    int64_t size_ms;
};

/* Why a listener must wait. */
enum kl_accept_block_cause {
    KL_NOT_BLOCKED,
    KL_BLOCKED_LISTENER_FULL,
    KL_BLOCKED_BROKER_FULL,
    KL_BLOCKED_LISTENER_RATE,
    KL_BLOCKED_BROKER_RATE,
};

struct kl_accept_block {
    enum kl_accept_block_cause cause;
    int64_t until_ms; /* For a rate; a count opens with a release or new limits. */
};

enum kl_admission_result {
    KL_ADMITTED,
    KL_REFUSED_IP_COUNT, /* Close the socket. */
    KL_REFUSED_IP_RATE,  /* Hold the socket unread for close_delay_ms, then close it. */
};

/* What an admitted connection counts against. */
struct kl_conn_slot {
    struct kl_quota_listener *listener;
    struct kl_quota_address *address; /* NULL on the protected listener. */
};

struct kl_admission {
    enum kl_admission_result result;
    struct kl_conn_slot slot; /* If admitted. */
    int32_t limit;            /* If refused: the limit that applied. */
    bool is_override;         /* It was a range's, not the fallback. */
    int64_t close_delay_ms;
};

/* Starts without limits. */
struct kl_conn_quota *kl_conn_quota_new(struct kl_rate_windows windows);

/* Every slot must have been released. */
void kl_conn_quota_free(struct kl_conn_quota *quota);

/* These copy the limits. Only the broker's count affects connections that are already open. */
void kl_conn_quota_set_broker(struct kl_conn_quota *quota, struct kl_conn_limits limits);
void kl_conn_quota_set_ip_counts(struct kl_conn_quota *quota, struct kl_ip_limits limits);
void kl_conn_quota_set_ip_rates(struct kl_conn_quota *quota, struct kl_ip_limits limits);

/* Starts unprotected and without limits. */
struct kl_quota_listener *kl_quota_listener_new(void);

/* A protected listener obeys its own limits only, and its connections are never evicted. */
void kl_conn_quota_set_listener(struct kl_conn_quota *quota, struct kl_quota_listener *listener,
                                struct kl_conn_limits limits, bool is_protected);

/* Consumes listener. Its connections count until they are released. */
void kl_quota_listener_retire(struct kl_quota_listener *listener);

struct kl_accept_block kl_conn_quota_check(const struct kl_conn_quota *quota,
                                           const struct kl_quota_listener *listener,
                                           int64_t now_ms);

/* Judges a socket that was accepted through an open gate. */
struct kl_admission kl_conn_quota_admit(struct kl_conn_quota *quota,
                                        struct kl_quota_listener *listener, const struct kl_ip *ip,
                                        int64_t now_ms);

/* Consumes slot, undoing every count that it holds. */
void kl_conn_quota_release(struct kl_conn_quota *quota, struct kl_conn_slot slot);

/* How many connections must be evicted to get back to the broker's limit, or as near as the
 * unprotected ones allow. */
size_t kl_conn_quota_excess(const struct kl_conn_quota *quota);

/* Releases slot and returns true, if it is unprotected and there is an excess. */
bool kl_conn_quota_evict(struct kl_conn_quota *quota, struct kl_conn_slot slot);

size_t kl_conn_quota_total(const struct kl_conn_quota *quota);
size_t kl_quota_listener_count(const struct kl_quota_listener *listener);

/* How many addresses have a connection or a recent rate. */
size_t kl_conn_quota_address_count(const struct kl_conn_quota *quota);
