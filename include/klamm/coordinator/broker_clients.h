/* Declares a set of connections to the other brokers, for calls that a coordinator or a partition
 * leader makes on them. Each processor loop has its own connections, which are opened on first use.
 * A broker answers one request at a time on a connection, so calls that may wait for each other
 * need separate sets.
 * Threads: any processor loop, except where a function says otherwise. */
#pragma once

#include "klamm/coordinator/coordinator.h"
#include "klamm/net/client.h"

struct kl_broker_clients;

/* The connections have the client id "broker-<node id>-<purpose>". Retains executors and every
 * pointer in host. Threads: any. */
struct kl_broker_clients *kl_broker_clients_new(const struct kl_coordinator_host *host,
                                                struct kl_executors *executors,
                                                const char *purpose);

/* Makes calls to this broker itself use the in-process link to server, which needs no credentials
 * and no ACLs. Threads: any, before the first call. */
void kl_broker_clients_use_local_link(struct kl_broker_clients *clients,
                                      struct kl_socket_server *server);

/* Subscribes to metadata changes. Threads: the control loop. */
void kl_broker_clients_start(struct kl_broker_clients *clients);

/* Closes the connections, which cancels their requests.
 * Threads: any thread other than a loop or a worker, while the loops are still running. */
void kl_broker_clients_stop(struct kl_broker_clients *clients);

/* Threads: any, once the loops have been freed. */
void kl_broker_clients_free(struct kl_broker_clients *clients);

/* Returns the calling loop's client for the broker, to be used before the loop does anything else.
 * Returns NULL if the broker has no known inter-broker endpoint, or the set has stopped. */
struct kl_client *kl_broker_clients_get(struct kl_broker_clients *clients, int32_t broker_id);
