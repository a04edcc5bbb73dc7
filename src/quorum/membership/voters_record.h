/* Builds the VotersRecord that the leader writes when the voters change.
 * Threads: the control loop, on the leader. */
#pragma once

#include "context.h"

/* The current voters, with the directory ids that they last reported. Allocated in arena. */
struct kl_voters_record kl_voters_record_current(const struct kl_quorum_context *context,
                                                 struct kl_arena *arena);

/* Appends a voter with no endpoints yet. Threads: any. */
struct kl_voters_record_voter *kl_voters_record_add(struct kl_voters_record *record,
                                                    int32_t node_id, struct kl_uuid directory_id,
                                                    struct kl_arena *arena);

void kl_voters_record_remove(struct kl_voters_record *record, int32_t node_id);

/* Whether the log should get `current` although no voter is being added or removed: a voter's disk
 * was replaced, or the quorum formed from bootstrap servers and its voters are in no file. */
bool kl_voters_record_is_due(const struct kl_quorum_context *context,
                             const struct kl_voters_record *current);
