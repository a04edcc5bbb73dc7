/* Tracks a leader's followers, and decides how far the high watermark may rise and which in-sync
 * replica set (ISR) to propose to the controller. It does no I/O, and the time is passed in.
 *
 * Only the controller changes the ISR. While a proposal is pending, either the old or the proposed
 * ISR may be the committed one, so the high watermark waits for the members of both (KIP-497).
 * Threads: owner only. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "klamm/base/vec.h"

/* What the metadata says of a replica's broker. */
struct kl_broker_state {
    int64_t epoch; /* -1 if it is not registered. */
    uint64_t rack; /* A hash of the rack name; zero for no rack. */
    bool is_unfenced;
    bool is_shutting_down;
};

struct kl_isr_member {
    int32_t id;
    bool in_isr;
    /* An eligible leader replica: outside the ISR, but it has all committed records (KIP-966). */
    bool in_elr;
    struct kl_broker_state broker;
    bool is_adding; /* By a reassignment. */
};

struct kl_follower_state {
    struct kl_isr_member member;
    bool in_proposal;
    /* broker_epoch when the proposal started. Retries send this value, so that they cannot add a
     * broker that has restarted since (KIP-903). */
    int64_t proposed_epoch;
    bool has_fetched;  /* In this leader epoch. */
    bool is_disk_full; /* From the follower's last fetch. */
    /* From the follower's fetches; -1 if their version has no broker epoch. */
    int64_t broker_epoch;
    int64_t start_offset; /* This and end_offset are -1 until the first fetch. */
    int64_t end_offset;
    /* When the follower last had the leader's whole log; INT64_MIN for never. */
    int64_t caught_up_ms;
    int64_t fetched_ms;
    int64_t leader_end_at_fetch;
    /* Consecutive fetches at the same offset although the leader had more. */
    unsigned stuck_count;
    /* When the leader last completed this follower's fetch early, as a probe to confirm its
     * leadership. See partition/read_index.c. */
    int64_t probed_ns;
    int32_t probed_session_id;
    /* The follower is known to have sent a fetch in this leader epoch after this time. */
    int64_t confirmed_ns;
    /* When the leader began to wait for the follower's next fetch to confirm its leadership, or
     * 0. */
    int64_t probe_pending_ms;
};

struct kl_isr_rules {
    /* min.insync.replicas. The replica count is used if that is smaller. */
    int32_t min_replicas;
    int32_t min_racks;
    int64_t max_lag_ms;
};

/* The partition's state in the metadata image. */
struct kl_isr_assignment {
    int32_t leader_id;
    int32_t partition_epoch;
    bool is_recovering; /* After an unclean election, until the leader reports otherwise. */
    const struct kl_isr_member *members; /* Every replica, the leader included. */
    size_t member_count;
};

/* Zeroed while this broker is not the leader. */
struct kl_isr {
    struct kl_isr_rules rules;
    /* The replicas that a reassignment is adding, while none of them is in the ISR; otherwise 0.
     * They are left out of the replica count, so that a partition with fewer replicas than
     * min_replicas takes writes while they copy it. */
    size_t copying_count;
    KL_VEC(struct kl_follower_state) followers;
    uint64_t leader_rack;
    int64_t epoch_start_offset;
    int32_t predecessor_id;
    int32_t partition_epoch;
    bool is_recovering;
    bool is_proposing;
    bool is_sufficient; /* The committed ISR meets both min_replicas and min_racks. */
    /* Records below epoch_start_offset may be committed even if is_sufficient is false. See
     * kl_isr_commit_bound. */
    bool may_commit_inherited;
};

void kl_isr_fini(struct kl_isr *isr);

/* Starts a leader epoch, and forgets every follower's position. predecessor_id is the leader of the
 * previous epoch if this broker's whole log is known to be a prefix of that leader's log, and
 * otherwise -1. Call kl_isr_assign next. */
void kl_isr_start_epoch(struct kl_isr *isr, int64_t log_end_offset, int32_t predecessor_id);

/* Applies the newest metadata. Its ISR is ignored if an AlterPartition response has already
 * reported a later partition epoch. Metadata with a later partition epoch ends a pending
 * proposal. */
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

/* Records a follower's fetch. Returns false and changes nothing if the fetch has a stale broker
 * epoch, because that broker may have restarted with an empty disk since (KIP-903). */
bool kl_follower_fetched(struct kl_follower_state *follower, struct kl_follower_fetch fetch,
                         int64_t leader_end_offset, int64_t now_ms);

/* Call when the leader's log grows past old_end_offset. ISR members at that offset are marked as
 * caught up until now, so that an idle partition needs no update on each fetch. */
void kl_isr_appended(struct kl_isr *isr, int64_t old_end_offset, int64_t now_ms);

/* The highest offset that may be committed. If it is below the current high watermark, the high
 * watermark stays where it is. It is -1 while the ISR is below the minimums, with one exception:
 * for records below epoch_start_offset, the previous leader counts towards the minimums. That
 * leader may have acknowledged those records before this broker learned of its high watermark, and
 * they would otherwise be unreadable until it returned. */
int64_t kl_isr_commit_bound(const struct kl_isr *isr, int64_t leader_end_offset, int64_t now_ms);

/* The earliest confirmed_ns among the followers that could be elected instead of this leader, or
 * INT64_MAX if there are none. While the ISR is below the minimums, ELR members count too, in two
 * cases: the replicas outside the ISR are enough to commit records on their own, or may_be_fenced
 * is true, since a reassignment could have made them enough. */
int64_t kl_isr_confirmed_ns(const struct kl_isr *isr, bool may_be_fenced);

/* Each of these starts a proposal and returns true, if one is needed and none is pending. They add
 * a follower that has caught up, remove the followers that lag, and report the end of leader
 * recovery (KIP-704), respectively. */
bool kl_isr_propose_expansion(struct kl_isr *isr, int32_t follower_id, int64_t high_watermark);
bool kl_isr_propose_shrink(struct kl_isr *isr, int64_t leader_end_offset, int64_t now_ms);
bool kl_isr_propose_recovered(struct kl_isr *isr);

/* Like the functions above, but removes the followers whose disks are full, provided that the
 * members with free space meet both minimums on their own. A follower with a full disk is added
 * back only to an ISR that is below the minimums. */
bool kl_isr_propose_dropping_full(struct kl_isr *isr, bool is_leader_full);

/* Whether any ISR follower could take over without losing an acks=1 write: each has free space and
 * the leader's whole log, and together they meet both minimums without the leader. */
bool kl_isr_can_replace_leader(const struct kl_isr *isr, int64_t leader_end_offset);

/* Applies the ISR from a successful AlterPartition response, unless the metadata already has a
 * later partition epoch. */
void kl_isr_proposal_accepted(struct kl_isr *isr, int32_t partition_epoch, const int32_t *ids,
                              size_t id_count);

/* Ends a proposal that the controller has definitely not committed. */
void kl_isr_proposal_refused(struct kl_isr *isr);

/* The lowest log start offset among the leader and its unfenced followers. */
int64_t kl_isr_low_watermark(const struct kl_isr *isr, int64_t leader_start_offset);

/* The follower that a consumer in rack should read fetch_offset from (KIP-392), or -1 to stay
 * with the leader. */
int32_t kl_isr_nearest_follower(const struct kl_isr *isr, uint64_t rack, int64_t fetch_offset);
