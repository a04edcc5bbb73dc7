/* Translates between slots and the consumer protocol that classic members embed in their
 * metadata and assignments, which names topics. Topics that do not exist are left out. */
#pragma once

#include "consumer/consumer_group_internal.h"

/* Fills in the topics and the rack of a profile from a subscription, and what it says the member
 * owns. All of it points into metadata and the turn's scratch. False if it is malformed. */
bool kl_classic_codec_read_subscription(struct kl_coordinator_context *context,
                                        struct kl_bytes encoded,
                                        struct kl_consumer_metadata *metadata,
                                        struct kl_assignment_set *owned);

/* False if it is malformed, or holds data of a custom assignor that slots cannot carry. */
bool kl_classic_codec_read_assignment(struct kl_coordinator_context *context,
                                      struct kl_bytes assignment, int32_t epoch,
                                      struct kl_assignment_set *set);

/* In arena, and at the version of the member's subscription. */
struct kl_bytes kl_classic_codec_write_assignment(struct kl_coordinator_context *context,
                                                  struct kl_arena *arena,
                                                  const struct kl_consumer_member *member);
