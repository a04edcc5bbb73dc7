/* Converts between a consumer group's state and the consumer protocol that classic members embed in
 * JoinGroup and SyncGroup. The consumer protocol identifies topics by name, and the group
 * identifies them by id. Partitions of topics that do not exist are omitted. */
#pragma once

#include "consumer/consumer_group_internal.h"

/* Decodes a subscription into the topics and rack of *metadata, and its owned partitions into
 * *owned. The results point into encoded and context->scratch. Returns false if the subscription is
 * malformed. */
bool kl_classic_codec_read_subscription(struct kl_coordinator_context *context,
                                        struct kl_bytes encoded,
                                        struct kl_modern_metadata *metadata,
                                        struct kl_assignment_set *owned);

/* Decodes an assignment into *set, giving each partition the epoch. Returns false if the assignment
 * is malformed, or has a custom assignor's user data, which a consumer group cannot store. */
bool kl_classic_codec_read_assignment(struct kl_coordinator_context *context,
                                      struct kl_bytes assignment, int32_t epoch,
                                      struct kl_assignment_set *set);

/* Encodes the member's current assignment in arena, in the same version as its subscription. */
struct kl_bytes kl_classic_codec_write_assignment(struct kl_coordinator_context *context,
                                                  struct kl_arena *arena,
                                                  const struct kl_modern_member *member);
