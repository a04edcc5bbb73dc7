/* Allocates producer ids from blocks that the controller grants with AllocateProducerIds (KIP-730).
 * Threads: the control loop, except where a function says otherwise; any for new and free. */
#pragma once

#include "controller/channel.h"

struct kl_producer_id_manager;

struct kl_producer_id_manager *kl_producer_id_manager_new(struct kl_cluster_context *context,
                                                          struct kl_channel *channel);

/* Requests a block with this broker epoch. No block is requested before the first call. */
void kl_producer_id_manager_on_registered(struct kl_producer_id_manager *manager,
                                          int64_t broker_epoch);

/* Implements kl_cluster_take_producer_id. Threads: any. */
bool kl_producer_id_manager_take(struct kl_producer_id_manager *manager, int64_t *producer_id);

/* Implements kl_cluster_await_producer_id. Threads: any loop. */
void kl_producer_id_manager_await(struct kl_producer_id_manager *manager, int64_t timeout_ms,
                                  void (*on_done)(void *arg, int64_t producer_id), void *arg);

void kl_producer_id_manager_stop(struct kl_producer_id_manager *manager);
void kl_producer_id_manager_free(struct kl_producer_id_manager *manager);
