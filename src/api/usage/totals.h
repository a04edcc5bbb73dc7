/* The broker's usage totals: one bounded table for each way of grouping clients.
 *
 * When a table is full, a new entry replaces the least busy of a few that are chosen at random. How
 * busy an entry is decays with time. So a flood of names that are each used briefly evicts only its
 * own entries. The tables are separate, so that a flood of client ids leaves the totals of its user
 * and its address exact.
 * Threads: any, with the caller's lock held. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/base/random.h"
#include "klamm/security/client_quotas.h"

#define KL_USAGE_TABLE_ENTRIES 1024

/* A longer user name or client id is truncated. */
#define KL_USAGE_MAX_NAME_BYTES 255

enum kl_usage_grouping {
    KL_USAGE_BY_USER,
    KL_USAGE_BY_CLIENT_ID,
    KL_USAGE_BY_ADDRESS,
    KL_USAGE_BY_CLIENT, /* By all three together. */
    KL_USAGE_GROUPING_COUNT,
};

/* The first three groupings are also the parts of a client's identity. */
#define KL_USAGE_PART_COUNT KL_USAGE_BY_CLIENT

struct kl_usage_counts {
    int64_t requests;
    int64_t received_bytes;
    int64_t sent_bytes;
    int64_t throttle_ms;
    enum kl_quota_kind throttled_by; /* Valid if throttle_ms is above zero. */
};

/* A client's user, client id and address, each after a byte with its length. */
struct kl_usage_key {
    struct kl_bytes bytes;
    struct kl_str parts[KL_USAGE_PART_COUNT]; /* They point into bytes. Null if not grouped by. */
};

/* Copies the parts, of which any may be null, to the heap. Free the key's bytes afterwards. */
struct kl_usage_key kl_usage_key_new(const struct kl_str *parts);

struct kl_usage_entry {
    struct kl_usage_key key;
    int64_t serial;
    int64_t weight; /* How busy it has been lately. */
    struct kl_usage_counts counts;
};

struct kl_usage_table {
    struct kl_usage_entry entries[KL_USAGE_TABLE_ENTRIES];
    size_t count;
    struct kl_map by_key;
};

/* A zeroed struct is empty. */
struct kl_usage_totals {
    struct kl_usage_table tables[KL_USAGE_GROUPING_COUNT];
    struct kl_usage_counts everyone;
    int64_t last_serial;
    int64_t decayed_ms;
    struct kl_rng rng;
};

/* Remembers a client's entries, so that adding to them again needs no look-up. Zero it first. */
struct kl_usage_refs {
    struct kl_usage_entry *entries[KL_USAGE_GROUPING_COUNT];
    int64_t serials[KL_USAGE_GROUPING_COUNT];
};

void kl_usage_totals_fini(struct kl_usage_totals *totals);

/* Adds counts to the client's entry in each table. */
void kl_usage_totals_add(struct kl_usage_totals *totals, const struct kl_usage_key *client,
                         struct kl_usage_refs *refs, const struct kl_usage_counts *counts,
                         int64_t now_ms);
