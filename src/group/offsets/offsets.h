/* A group's offsets: those that are committed, and those that wait for a transaction to end. */
#pragma once

#include "group.h"
#include "klamm/protocol/messages/group_records.h"

/* value is NULL for a tombstone, which removes the pending offsets too. */
void kl_offsets_replay(struct kl_group_shard *shard, const struct kl_offset_commit_key *key,
                       const struct kl_offset_commit_value *value, int64_t producer_id);

/* The machine's replay_marker. */
void kl_offsets_replay_marker(void *state, int64_t producer_id, bool is_commit);

/* Writes a tombstone for each of the group's committed and pending offsets. */
void kl_offsets_delete_all(struct kl_coordinator_context *context, struct kl_group *group);

/* Calls visitor->on_offset for each of the group's committed offsets. */
void kl_offsets_visit(const struct kl_group *group, const struct kl_group_visitor *visitor);

/* Frees them all, writing nothing. */
void kl_offsets_clear(struct kl_group *group);
