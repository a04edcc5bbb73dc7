/* Declares the functions that write and replay a Streams group's records. A write function returns
 * false, having changed nothing, if its record is too large. */
#pragma once

#include "modern/records.h"
#include "streams/streams_group_internal.h"

/* These four implement the fields of kl_modern_ops with the same names. */
bool kl_streams_write_epoch(struct kl_coordinator_context *context, const struct kl_group *group,
                            int32_t epoch, int64_t metadata_hash);
bool kl_streams_write_member(struct kl_coordinator_context *context, const struct kl_group *group,
                             struct kl_str member_id, const struct kl_modern_metadata *metadata);
bool kl_streams_write_target(struct kl_coordinator_context *context,
                             const struct kl_modern_member *member,
                             struct kl_assignment_set target);
bool kl_streams_write_current(struct kl_coordinator_context *context,
                              const struct kl_modern_member *member,
                              const struct kl_current_assignment *current);

/* Also makes the group a Streams group. */
bool kl_streams_write_topology(struct kl_coordinator_context *context, struct kl_str group_id,
                               const struct kl_topology *topology);

void kl_streams_replay_epoch(const struct kl_group_record *record);
void kl_streams_replay_member(const struct kl_group_record *record);
void kl_streams_replay_target(const struct kl_group_record *record);
void kl_streams_replay_current(const struct kl_group_record *record);
void kl_streams_replay_topology(const struct kl_group_record *record);
