/* A whole node inside this process, and one client's connection to it over loopback. */
#pragma once

#include "fuzz.h"
#include "klamm/base/arena.h"
#include "klamm/protocol/schema.h"

/* The first starts a combined node. The second takes the lines that set the roles and one listener.
 */
void fuzz_node_start(void);
void fuzz_node_start_with(const char *settings);
/* Aborts unless the node stops cleanly. */
void fuzz_node_stop(void);

/* Sends a frame with its size prefix. Reconnects first if the last connection was closed. */
void fuzz_node_send(struct kl_bytes frame);
/* Returns the next frame without its size prefix, or null bytes if the node closed the connection.
 * Aborts if neither happens within FUZZ_TIMEOUT_MS. */
struct kl_bytes fuzz_node_receive(struct kl_arena *arena);
void fuzz_node_disconnect(void);

/* The locate function of a target whose pieces are request frames. */
bool fuzz_locate_request(struct kl_bytes piece, struct kl_rng *rng,
                         struct fuzz_message_location *location);

/* Aborts unless frame is exactly one response of that API and version. */
void *fuzz_decode_response(struct kl_bytes frame, const struct kl_api_schema *api, int16_t version,
                           struct kl_arena *arena);

/* Sends a request and returns the decoded response. Aborts if there is none. */
void *fuzz_node_call(const struct kl_api_schema *api, int16_t version, const void *request,
                     struct kl_arena *arena);

/* Deletes every ACL and every topic, including the internal topics that hold groups and
 * transactions. Then creates the topics "a" and "b", stores their ids in topic_ids, and waits until
 * the topics and both coordinators are available. */
void fuzz_node_reset(struct kl_uuid topic_ids[static 2]);
