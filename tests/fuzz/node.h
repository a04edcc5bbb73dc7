/* A whole node inside this process, and one client's connection to it over loopback. */
#pragma once

#include "klamm/base/arena.h"
#include "klamm/protocol/schema.h"

void fuzz_node_start(void);
/* Aborts unless the node stops cleanly. */
void fuzz_node_stop(void);

/* Sends a frame, putting its size in front, on a new connection if the last one was closed. */
void fuzz_node_send(struct kl_bytes frame);
/* The next frame, without its size; null if the node closed the connection. Aborts if the node
 * does neither. */
struct kl_bytes fuzz_node_receive(struct kl_arena *arena);
void fuzz_node_hang_up(void);

/* Aborts unless frame is exactly one response of that API and version. */
void *fuzz_decode_response(struct kl_bytes frame, const struct kl_api_schema *api, int16_t version,
                           struct kl_arena *arena);

/* Makes a call that must be answered. */
void *fuzz_node_call(const struct kl_api_schema *api, int16_t version, const void *request,
                     struct kl_arena *arena);

/* Deletes every topic and ACL, and with them all groups and transactions. Then waits until the
 * coordinators and the topics "a" and "b" are served, and gives the ids of those two. */
void fuzz_node_reset(struct kl_uuid topic_ids[static 2]);
