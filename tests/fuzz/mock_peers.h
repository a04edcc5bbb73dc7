/* A mock controller and a mock broker 2, which give correct responses to broker 1.
 *
 * The cluster is set up so that broker 1 sends every kind of inter-node request. The metadata log
 * begins with a snapshot. Broker 2 leads a-0, whose log starts at an offset that broker 1 has not
 * reached, and is outside the ISR of a-1. Broker 1 coordinates the transactional id "t", and broker
 * 2 the id "u". */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/protocol/schema.h"

struct fuzz_peers;

/* The mock and its responses are allocated in the arena. */
struct fuzz_peers *fuzz_peers_new(struct kl_arena *arena);

/* Returns the response to the request, or NULL for a Fetch that has to wait for new data. */
const void *fuzz_peers_answer(struct fuzz_peers *peers, const struct kl_api_schema *api,
                              const void *request);

/* Whether the request is a Fetch of the metadata log. */
bool fuzz_is_metadata_fetch(const struct kl_api_schema *api, const void *request);
