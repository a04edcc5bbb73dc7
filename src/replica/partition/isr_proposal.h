/* One partition's part of an AlterPartition request and its response (KIP-497).
 * Threads: the control loop. */
#pragma once

#include "klamm/protocol/messages/alter_partition.h"
#include "partition/partition.h"

/* Adds the partition's pending proposal, if it has one. The request's broker id and epoch must be
 * set, and partitions must be added in order of topic id. */
void kl_partition_add_isr_proposal(struct kl_partition *partition,
                                   struct kl_alter_partition_request *request,
                                   struct kl_arena *arena);

/* Applies the controller's response to the proposal that was sent. answer is NULL if no response
 * arrived. Does nothing if the leader epoch or partition epoch has changed since. */
void kl_partition_complete_isr_proposal(struct kl_partition *partition,
                                        const struct kl_alter_partition_request_partition *sent_isr,
                                        const struct kl_alter_partition_response_partition *answer);
