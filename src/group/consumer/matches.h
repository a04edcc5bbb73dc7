/* Declares how a consumer group keeps the topics that match its members' regular expressions.
 *
 * Without an authorizer, members with the same pattern share one result. With one, each member's
 * pattern is matched with that member's permissions, and it is assigned only the topics of its own
 * result. The stored result is then the union of the members' results. Those are not stored, so
 * after a failover each member is matched again before its next heartbeat is answered. */
#pragma once

#include "consumer/consumer_group_internal.h"
#include "modern/heartbeat.h"

/* Whether the heartbeat's caller must match the pattern: it is new, topics have changed, or the
 * refresh interval has passed. The periodic refresh picks up ACL changes. */
bool kl_matches_are_wanted(const struct kl_heartbeat *heartbeat, struct kl_str pattern);

/* Rejects a new pattern that failed to match or matches too many topics. One that is already in use
 * keeps its previous matches instead, and is rejected only if the member's own result would exceed
 * the memory limit. */
enum kl_wire_error kl_matches_check(struct kl_heartbeat *heartbeat,
                                    const struct kl_pattern_matches *matches);

/* Stores new matches for the member's pattern. Returns whether the group needs a new target
 * assignment. */
bool kl_matches_store(struct kl_coordinator_context *context, struct kl_modern_member *member,
                      const struct kl_pattern_matches *matches);

/* Returns the sorted topics that the member may be assigned through its pattern. A member whose own
 * result is not known yet may only keep the topics of its target. */
struct kl_str_array kl_matches_for_assignor(struct kl_coordinator_context *context,
                                            struct kl_modern_member *member);

/* Whether the topic is among the matches of a member that has just sent a heartbeat. */
bool kl_matches_have(const struct kl_modern_member *member, struct kl_str topic);
