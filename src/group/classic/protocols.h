/* The protocols that a classic member offers, in the order of its preference. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/name_counts.h"
#include "klamm/protocol/messages/join_group.h"

struct kl_protocol {
    struct kl_str name;
    struct kl_bytes metadata;
};

/* Each name occurs once. */
struct kl_protocols {
    struct kl_protocol *items;
    size_t count;
};

/* A view of the offers in a request, which are at most KL_GROUP_MAX_PROTOCOLS. */
struct kl_protocols kl_protocols_of_request(const struct kl_join_group_request *request,
                                            struct kl_arena *arena);

/* Replaces the heap copy in *field, and its names in tally. An empty value frees it. */
void kl_protocols_set(struct kl_protocols *field, struct kl_protocols value,
                      struct kl_name_counts *counts);

/* NULL if it is not offered. */
const struct kl_protocol *kl_protocols_find(struct kl_protocols protocols, struct kl_str name);

/* The first that all member_count members in tally offer too, or NULL. */
const struct kl_protocol *kl_protocols_first_common(struct kl_protocols protocols,
                                                    const struct kl_name_counts *counts,
                                                    size_t member_count);

bool kl_protocols_equal(struct kl_protocols a, struct kl_protocols b);
size_t kl_protocols_size(struct kl_protocols protocols);
