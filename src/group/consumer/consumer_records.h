/* Declares the functions that write and replay a consumer group's records. A write function returns
 * false, having changed nothing, if its record is too large. */
#pragma once

#include "consumer/consumer_group_internal.h"
#include "modern/records.h"

/* Each of these two makes the group a consumer group. The second also creates the member if
 * necessary. */
bool kl_consumer_write_epoch(struct kl_coordinator_context *context, const struct kl_group *group,
                             int32_t epoch, int64_t metadata_hash);
bool kl_consumer_write_member(struct kl_coordinator_context *context, const struct kl_group *group,
                              struct kl_str member_id, const struct kl_modern_metadata *metadata);

bool kl_consumer_write_current_assignment(struct kl_coordinator_context *context,
                                          const struct kl_modern_member *member,
                                          const struct kl_current_assignment *current);
bool kl_consumer_write_matches(struct kl_coordinator_context *context, const struct kl_group *group,
                               const struct kl_pattern_matches *matches);

/* Writes tombstones for the matches of the regular expressions that no member subscribes to. */
void kl_consumer_write_pattern_removals(struct kl_coordinator_context *context,
                                        const struct kl_group *group);

/* Writes tombstones for all of the group's records except its offsets, in the order that Kafka's
 * replay requires. May free the group. */
void kl_consumer_write_tombstones(struct kl_coordinator_context *context, struct kl_group *group);

void kl_consumer_replay_epoch(const struct kl_group_record *record);
void kl_consumer_replay_member(const struct kl_group_record *record);
void kl_consumer_replay_current_assignment(const struct kl_group_record *record);
void kl_consumer_replay_pattern(const struct kl_group_record *record);
