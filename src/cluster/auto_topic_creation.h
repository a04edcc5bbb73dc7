/* Creates topics on the broker's own behalf: internal topics, and those that
 * auto.create.topics.enable allows.
 * Threads: the control loop; any for new and free. */
#pragma once

#include "klamm/cluster/calls.h"
#include "metadata/metadata_sync.h"

struct kl_topic_creator;

struct kl_topic_creator *kl_topic_creator_new(struct kl_cluster_context *context,
                                              struct kl_channel *channel,
                                              const struct kl_metadata_publisher *publisher,
                                              struct kl_metadata_sync *sync);

/* Implements kl_cluster_create_topic. Threads: any loop. */
void kl_topic_creator_create(struct kl_topic_creator *creator,
                             const struct kl_topic_creation *creation);

/* Completes the queued creations. Those in flight complete when the channel or the sync stops. */
void kl_topic_creator_stop(struct kl_topic_creator *creator);
void kl_topic_creator_free(struct kl_topic_creator *creator);
