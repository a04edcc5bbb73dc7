/* Sends requests from any loop to the active controller: the broker's own, and clients' requests
 * wrapped in an Envelope (KIP-590).
 * Threads: any loop. */
#pragma once

#include "controller/channel.h"
#include "klamm/cluster/calls.h"
#include "metadata/metadata_sync.h"

/* Implements kl_cluster_send. */
void kl_forwarding_send(struct kl_cluster_context *context, struct kl_channel *channel,
                        const struct kl_cluster_call *call);

/* Implements kl_cluster_forward. */
void kl_forwarding_send_envelope(struct kl_cluster_context *context, struct kl_channel *channel,
                                 struct kl_metadata_sync *sync,
                                 const struct kl_cluster_forward *forward);

/* Implements kl_cluster_sync_image. */
void kl_forwarding_sync_image(struct kl_cluster_context *context, struct kl_metadata_sync *sync,
                              void (*on_done)(void *arg, bool is_synced), void *arg);
