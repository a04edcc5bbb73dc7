/* Finds delegation tokens by HMAC, which is how renewal and expiry requests name them. The metadata
 * has no HMACs, so each active controller computes its own index, a part at a time.
 * Threads: the control loop. */
#pragma once

#include "klamm/base/map.h"
#include "klamm/controller/operation.h"
#include "klamm/metadata/image.h"

/* A zeroed index is empty. */
struct kl_token_index {
    struct kl_map by_hmac;
    bool is_complete;
    struct kl_str next_id; /* Until it is complete, the tokens from this id on may be missing. */
};

/* Leaves the index empty. */
void kl_token_index_fini(struct kl_token_index *index);

/* The other functions work on the index in op's soft state. They do nothing if tokens are
 * disabled. */

/* Indexes up to count more of the tokens that the controller inherited. */
void kl_token_index_fill(const struct kl_operation *op, size_t count);

/* Call these after emitting the record that creates or removes a token. */
void kl_token_index_add(const struct kl_operation *op, struct kl_str token_id);
void kl_token_index_remove(const struct kl_operation *op, struct kl_str token_id);

/* Returns the token in op->image, or NULL. Completes the index first. */
const struct kl_token_image *kl_token_index_find(const struct kl_operation *op,
                                                 struct kl_bytes hmac);
