/* Declares the functions on a group's offsets, both committed ones and those pending in a
 * transaction. */
#pragma once

#include "group.h"
#include "klamm/protocol/messages/group_records.h"

/* Replays an offset record. value is NULL for a tombstone, which also removes the partition's
 * pending offsets. */
void kl_offsets_replay(struct kl_group_shard *shard, const struct kl_offset_commit_key *key,
                       const struct kl_offset_commit_value *value, int64_t producer_id);

/* Implements kl_state_machine.replay_marker: commits or discards the producer's pending offsets. */
void kl_offsets_replay_marker(void *state, int64_t producer_id, bool is_commit);

/* Writes a tombstone for each of the group's committed and pending offsets. */
void kl_offsets_delete_all(struct kl_coordinator_context *context, struct kl_group *group);

/* Calls visitor->on_offset for each of the group's committed offsets. */
void kl_offsets_visit(const struct kl_group *group, const struct kl_group_visitor *visitor);

/* Frees all of the group's offsets without writing tombstones. */
void kl_offsets_clear(struct kl_group *group);
