/* Defines the list of protocols (for consumers, assignors) that a classic member supports, in order
 * of preference. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/base/name_counts.h"
#include "klamm/protocol/messages/join_group.h"

struct kl_protocol {
    struct kl_str name;
    struct kl_bytes metadata;
};

/* No name appears twice. */
struct kl_protocols {
    struct kl_protocol *items;
    size_t count;
};

/* Returns the request's protocols without duplicates. The result points into the request, which
 * must list at most KL_GROUP_MAX_PROTOCOLS. */
struct kl_protocols kl_protocols_of_request(const struct kl_join_group_request *request,
                                            struct kl_arena *arena);

/* Replaces *field with a heap copy of value, and updates the count of each protocol name in counts.
 * An empty value just frees *field. */
void kl_protocols_set(struct kl_protocols *field, struct kl_protocols value,
                      struct kl_name_counts *counts);

/* Returns NULL if the list has no protocol of that name. */
const struct kl_protocol *kl_protocols_find(struct kl_protocols protocols, struct kl_str name);

/* Returns the first protocol that all member_count members in counts also support, or NULL. */
const struct kl_protocol *kl_protocols_first_common(struct kl_protocols protocols,
                                                    const struct kl_name_counts *counts,
                                                    size_t member_count);

bool kl_protocols_equal(struct kl_protocols a, struct kl_protocols b);
size_t kl_protocols_size(struct kl_protocols protocols);
