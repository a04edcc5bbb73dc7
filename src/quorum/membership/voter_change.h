/* Adds and removes voters on the leader, one at a time (KIP-853), and keeps the VotersRecord
 * current. A change is the commit of a new VotersRecord. Whichever voter leads then brings
 * libraft's configuration into line with that record, so a change that was committed survives any
 * crash. klamm/quorum/serve.h declares the request handlers. Threads: the control loop, except
 * kl_voter_changes_new and kl_voter_changes_free. */
#pragma once

#include "context.h"

struct kl_voter_changes;

/* Retains context. */
struct kl_voter_changes *kl_voter_changes_new(const struct kl_quorum_context *context);
void kl_voter_changes_free(struct kl_voter_changes *changes);

/* Call it when this node becomes the active controller, and when the quorum begins to stop. */
void kl_voter_changes_poll(struct kl_voter_changes *changes);

/* The quorum implements the functions below for this module. */

struct kl_voter_changes *kl_quorum_voter_changes(struct kl_quorum *quorum);

/* Proposes the record, and returns the offset after it. Only on the active controller. */
int64_t kl_quorum_propose_voters(struct kl_quorum *quorum, const struct kl_voters_record *record);

/* Whether that voter's last message came from a release that cannot change the voters. */
bool kl_quorum_voter_is_outdated(struct kl_quorum *quorum, int32_t node_id);

/* Whether this build can have several voters. */
bool kl_quorum_has_libraft(const struct kl_quorum *quorum);

/* Starts to transfer leadership to another voter. */
void kl_quorum_start_leadership_transfer(struct kl_quorum *quorum);
