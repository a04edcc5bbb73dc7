/* The broker's side of RelayOverview. The few unfenced brokers with the lowest ids each keep a
 * request waiting at every node that is only a controller, and gather its status page when it asks.
 * That needs no active controller, so such a page still works when the quorum is lost.
 * Threads: any but a loop. */
#pragma once

#include "overview/gather.h"

struct kl_relay_client;

/* Starts at once. Retains gatherer and loop. */
struct kl_relay_client *kl_relay_client_new(const struct kl_gatherer *gatherer,
                                            struct kl_loop *loop);

/* Waits for any gathering in progress, and closes the connections. The loop must still run. */
void kl_relay_client_close(struct kl_relay_client *relay);
