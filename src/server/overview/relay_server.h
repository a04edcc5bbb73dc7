/* The controller's side of RelayOverview, on a node that is not a broker. It holds the brokers'
 * requests until somebody looks at its status page, and then answers them with the query.
 * Threads: any but a loop, except where a function says otherwise. */
#pragma once

#include "klamm/api/request.h"
#include "klamm/base/json.h"
#include "report/query.h"

struct kl_relay_server;

/* loop must be the one that serves the controller listeners. */
struct kl_relay_server *kl_relay_server_new(struct kl_loop *loop);

/* Answers the waiting requests, and refuses later ones. */
void kl_relay_server_stop(struct kl_relay_server *relay);

/* Threads: any, once the loop has stopped. */
void kl_relay_server_free(struct kl_relay_server *relay);

/* Returns the first overview that a broker gathers, or NULL if none does so in time. One thread at
 * a time may call it. */
json_t *kl_relay_server_ask(struct kl_relay_server *relay, const struct kl_status_query *query);

/* Handles an authorised request with the relay server of its services, or refuses it if there is
 * none. Threads: the request's loop. */
void kl_relay_server_handle(struct kl_request *request);
