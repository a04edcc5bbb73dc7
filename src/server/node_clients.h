/* Calls several other nodes at once, from a thread that may wait for their replies.
 *
 * A connection is opened on first use, and closed after a minute without use. Once a call to a node
 * has timed out, further calls fail at once until the node answers a probe. A hung node therefore
 * delays only the first caller.
 * Threads: any but a loop, except where a function says otherwise. */
#pragma once

#include "klamm/api/services.h"
#include "klamm/base/arena.h"
#include "klamm/net/client.h"

struct kl_image;
struct kl_node_clients;

struct kl_node_call {
    int32_t node_id; /* A broker, or else a controller. A broker may call itself. */
    const struct kl_api_schema *api;
    struct kl_versions versions;
    const void *request;

    /* The results, which last as long as the arena. */
    enum kl_reply_outcome outcome;
    const char *cause;    /* Unless the outcome is KL_REPLY_OK. */
    const void *response; /* NULL unless it is. */
};

/* For a node with the broker role. The connections have the client id "broker-<node id>-<purpose>",
 * and belong to loop. Retains all the arguments. Threads: any. */
struct kl_node_clients *kl_node_clients_new(const struct kl_services *services,
                                            struct kl_loop *loop, const char *purpose);

/* Closes the connections. No call may be in progress, and the loop must still run. */
void kl_node_clients_close(struct kl_node_clients *clients);

/* Makes the calls, and returns when each has its results. A node answers its calls in order, so the
 * timeout, which counts from now, must allow for all of them. */
void kl_node_clients_call(struct kl_node_clients *clients, struct kl_node_call *calls, size_t count,
                          int64_t timeout_ms, struct kl_arena *arena);

/* Returns a new client for the node at its address in image, or NULL if it has none there. */
struct kl_client *kl_node_client_new(const struct kl_services *services, struct kl_loop *loop,
                                     const struct kl_image *image, int32_t node_id,
                                     const char *purpose);
