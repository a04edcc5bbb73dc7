/* Raft ids, which identify voters in libraft. The low 32 bits are the node id, and the high bits
 * are random. A voter that has lost its files has forgotten its votes, and must not be mistaken for
 * the server that cast them. It therefore rejoins with a new raft id, which the leader adds in
 * place of the old id.
 * Threads: any. */
#pragma once

#include <inttypes.h>
#include <raft.h>
#include <stdbool.h>
#include <stdint.h>

#include "klamm/base/random.h"

static inline int64_t kl_raft_id_new(int32_t node_id)
{
    const uint64_t number = 1 + (kl_random_u64() % INT32_MAX);
    return (int64_t)((number << 32) | (uint32_t)node_id);
}

static inline int32_t kl_raft_id_node(int64_t raft_id)
{
    return (int32_t)(raft_id & INT32_MAX);
}

static inline bool kl_raft_id_is_valid(int64_t raft_id)
{
    return raft_id > (int64_t)UINT32_MAX && (raft_id & UINT32_MAX) <= INT32_MAX;
}

/* libraft requires a distinct address for each server, so it gets the raft id as text. Klamm never
 * reads the address. */
struct kl_raft_address {
    char text[24];
};

static inline struct kl_raft_address kl_raft_address_of(int64_t raft_id)
{
    struct kl_raft_address address;
    (void)snprintf(address.text, sizeof(address.text), "%" PRId64, raft_id);
    return address;
}
