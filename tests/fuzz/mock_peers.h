/* What a sound controller and a sound broker 2 would answer to broker 1, in a cluster that is laid
 * out to make broker 1 ask them everything:
 *
 * - its metadata begins with a snapshot;
 * - broker 2 leads a-0, from an offset that broker 1 has not reached, and is out of a-1's ISR;
 * - broker 1 coordinates the transactional id "t", and broker 2 the id "u". */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/protocol/schema.h"

struct fuzz_peers;

/* Lives in the arena, as do the answers. */
struct fuzz_peers *fuzz_peers_new(struct kl_arena *arena);

/* The response to a request of that API, or NULL if it has to wait for news. */
const void *fuzz_peers_answer(struct fuzz_peers *peers, const struct kl_api_schema *api,
                              const void *request);

/* Whether the request is a Fetch of the metadata log. */
bool fuzz_is_metadata_fetch(const struct kl_api_schema *api, const void *request);
