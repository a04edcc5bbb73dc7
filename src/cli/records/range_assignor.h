/* The "range" assignor, which the leader of a classic consumer group runs. Every Kafka client has
 * it, so klamm can share a group with any of them.
 * Threads: any. */
#pragma once

#include "client/partitions.h"
#include "klamm/protocol/messages/join_group.h"
#include "klamm/protocol/messages/sync_group.h"

/* These encode the bytes that a member sends in JoinGroup, and decode those that it receives in
 * SyncGroup. The results live in the arena. */
struct kl_bytes kl_subscription_encode(struct kl_arena *arena, struct kl_str_array topics);
struct kl_named_partition_array kl_assignment_decode(struct kl_arena *arena, struct kl_bytes bytes);

/* The distinct topics that the members subscribe to. */
struct kl_str_array kl_subscribed_topics(struct kl_arena *arena,
                                         struct kl_join_group_response_member_array members);

/* Gives each subscriber of a topic a run of its partitions. Reorders members. */
struct kl_sync_group_request_assignment_array
kl_range_assign(struct kl_arena *arena, struct kl_join_group_response_member_array members,
                const struct kl_metadata_response *metadata);
