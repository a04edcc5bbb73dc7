/* What a leader knows of one partition's replicas, and the decisions that follow from it: how far
 * the high watermark may rise, and which in-sync replica set (ISR) to ask the controller for.
 * There is no I/O here, and time is passed in.
 *
 * The controller owns the ISR. While a proposal is unanswered either outcome may already be
 * committed, so the high watermark waits for the members of both sets.
 * Threads: owner only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/vec.h"

/* What the metadata says of a replica's broker. */
struct kl_broker_state {
    int64_t epoch; /* -1 if it is not registered. */
    uint64_t rack; /* Equal for equal racks. Zero is no rack. */
    bool is_unfenced;
    bool is_shutting_down;
};

struct kl_isr_member {
    int32_t id;
    bool in_isr;
    bool in_elr; /* Out of the ISR, yet electable as having all that is committed (KIP-966). */
    struct kl_broker_state broker;
};

struct kl_follower_state {
    struct kl_isr_member member;
    bool in_proposal;
    int64_t proposed_epoch; /* broker_epoch when the proposal began, so that a retry of it cannot
                             * vouch for a later incarnation. */
    bool has_fetched;       /* In this leader epoch. */
    bool is_disk_full;      /* As its last fetch stated it. */
    int64_t broker_epoch;   /* As its fetches state it; -1 if they are too old to. */
    int64_t start_offset;   /* -1 until it fetches, like end_offset. */
    int64_t end_offset;
    int64_t caught_up_ms; /* When it last held all that the leader did; INT64_MIN for never. */
    int64_t fetched_ms;
    int64_t leader_end_at_fetch;
    unsigned stuck_count; /* Fetches in a row that found it behind, and no further. */
    int64_t probed_ns;    /* When a roll call last answered its fetch. */
    int32_t probed_session_id;
    int64_t confirmed_ns;     /* It has fetched in this epoch since then. */
    int64_t probe_pending_ms; /* Since when a roll call has waited for its next fetch, or 0. */
};

struct kl_isr_rules {
    int32_t min_replicas; /* Counts as the number of replicas if that is smaller. */
    int32_t min_racks;
    int64_t max_lag_ms;
};

/* The controller's decision, as the leader sees it. */
struct kl_isr_assignment {
    int32_t leader_id;
    int32_t partition_epoch;
    bool is_recovering; /* After an unclean election, until the leader reports otherwise. */
    const struct kl_isr_member *members; /* Every replica, the leader included. */
    size_t member_count;
};

/* Zeroed is a partition that we do not lead. */
struct kl_isr {
    struct kl_isr_rules rules;
    KL_VEC(struct kl_follower_state) followers;
    uint64_t leader_rack;
    int64_t epoch_start_offset;
    int32_t predecessor_id;
    int32_t partition_epoch;
    bool is_recovering;
    bool is_proposing;
    bool is_sufficient;        /* The committed ISR meets both minimums. */
    bool may_commit_inherited; /* It may commit up to epoch_start_offset even if it does not. */
};

void kl_isr_fini(struct kl_isr *isr);

/* Begins a leader epoch, forgetting every follower's position. predecessor_id is the leader of
 * the epoch just before, if our whole log is known to be a prefix of its own, and otherwise -1.
 * kl_isr_assign must follow. */
void kl_isr_start_epoch(struct kl_isr *isr, int64_t log_end_offset, int32_t predecessor_id);

/* Takes the newest metadata. Its ISR is ignored if the controller has already told us of a later
 * partition epoch, and a later one than ours ends a proposal. */
void kl_isr_assign(struct kl_isr *isr, const struct kl_isr_assignment *assignment,
                   struct kl_isr_rules rules, int64_t now_ms);

/* NULL if that broker is not a follower. Valid until the next kl_isr_assign. */
struct kl_follower_state *kl_isr_follower(const struct kl_isr *isr, int32_t id);

/* The size of the committed ISR, with the leader. */
size_t kl_isr_size(const struct kl_isr *isr);

struct kl_follower_fetch {
    int64_t broker_epoch;
    int64_t start_offset;
    int64_t fetch_offset;
    bool is_disk_full;
};

/* Records a follower's position. False, and nothing changes, if the fetch comes from an earlier
 * incarnation of the broker, whose disk may be gone. */
bool kl_follower_fetched(struct kl_follower_state *follower, struct kl_follower_fetch fetch,
                         int64_t leader_end_offset, int64_t now_ms);

/* To be called when the leader's log grows past old_end_offset. Followers that had everything
 * were caught up until now, which spares idle partitions any upkeep on each fetch. */
void kl_isr_appended(struct kl_isr *isr, int64_t old_end_offset, int64_t now_ms);

/* The highest offset that may be committed. It can be below the current high watermark, which
 * then stays where it is. While the ISR is not sufficient it is -1, with one exception: the
 * predecessor counts as a holder of what we inherited. It may have acknowledged those records
 * without telling us, and they would otherwise be unreadable until it came back. */
int64_t kl_isr_commit_bound(const struct kl_isr *isr, int64_t leader_end_offset, int64_t now_ms);

/* The earliest confirmed_ns among the followers that could be elected in our place, or INT64_MAX.
 * Those in the ELR count while the ISR is too small, if the replicas outside it are enough to
 * commit without us. Otherwise they could commit only after a reassignment, and count if
 * may_be_fenced. */
int64_t kl_isr_confirmed_ns(const struct kl_isr *isr, bool may_be_fenced);

/* Each starts a proposal and returns true if one is called for and none is under way: to admit a
 * follower that has caught up, to drop those that lag, or to report the end of recovery. */
bool kl_isr_propose_expansion(struct kl_isr *isr, int32_t follower_id, int64_t high_watermark);
bool kl_isr_propose_shrink(struct kl_isr *isr, int64_t leader_end_offset, int64_t now_ms);
bool kl_isr_propose_recovered(struct kl_isr *isr);

/* Likewise, to drop the followers whose disks are full, if the members with room meet both minimums
 * by themselves. Such a follower is admitted again only to an ISR that is not sufficient. */
bool kl_isr_propose_dropping_full(struct kl_isr *isr, bool is_leader_full);

/* Whether the followers in the ISR meet both minimums without the leader, and each of them has room
 * and holds the leader's whole log, so that any can be elected and no acks=1 write is lost. */
bool kl_isr_can_replace_leader(const struct kl_isr *isr, int64_t leader_end_offset);

/* The controller committed this set. Ignored if the metadata has overtaken it. */
void kl_isr_proposal_accepted(struct kl_isr *isr, int32_t partition_epoch, const int32_t *ids,
                              size_t id_count);

/* The controller certainly did not commit the proposal. */
void kl_isr_proposal_refused(struct kl_isr *isr);

/* The lowest log start offset among the leader and its unfenced followers. */
int64_t kl_isr_low_watermark(const struct kl_isr *isr, int64_t leader_start_offset);

/* The follower that a consumer in rack should read fetch_offset from (KIP-392), or -1 to stay
 * with the leader. */
int32_t kl_isr_nearest_follower(const struct kl_isr *isr, uint64_t rack, int64_t fetch_offset);
