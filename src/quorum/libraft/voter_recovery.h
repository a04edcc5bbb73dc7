/* Keeps a voter that has lost state from voting until it has recovered that state.
 *
 * Raft assumes that a voter never forgets its term, its vote or an entry that it acknowledged. A
 * voter that was restored from a copy, or whose log was damaged, breaks that assumption: it could
 * vote twice in a term, or help to elect a leader that lacks committed entries. In addition,
 * libraft's leader never resends entries that a follower has acknowledged.
 *
 * Every message between voters carries a report: the sender's term and log end, and what the
 * recipient has reported in the past. A voter starts recovery if its files are a copy, if they are
 * behind its own progress file, or if a report shows that it once had a later term or more entries.
 * The states are:
 *
 *   NORMAL       All messages are allowed.
 *   COLLECTING   libraft neither sends nor receives. The voter waits for reports from enough
 *                voters that each committed entry must be on one of them: both other voters of
 *                three, or three of five. It then raises its term above all reported terms, which
 *                forces an election. The new leader determines again where this voter's log ends.
 *   CATCHING_UP  The voter votes only in later terms, and only for a candidate, itself included,
 *                whose log is as up to date as the best reported log. It returns to NORMAL once it
 *                has stored an entry from the new leader, or to COLLECTING if later reports show
 *                that no voter has the best log any more.
 *
 * A crash or a power failure loses nothing that was acknowledged, and so does not start recovery.
 * Threads: the Raft thread. */
#pragma once

#include "klamm/protocol/messages/quorum_message.h"
#include "libraft/progress_file.h"
#include "libraft/workarounds.h"
#include "membership/voter_registry.h"

enum kl_voter_recovery_state {
    KL_RECOVERY_NORMAL,
    KL_RECOVERY_COLLECTING,
    KL_RECOVERY_CATCHING_UP,
};

/* The term and index of a log's last entry. */
struct kl_raft_log_end {
    int64_t term;
    int64_t index;
};

/* The tagged fields of a QuorumMessage request, whose schema describes them. */
struct kl_voter_report {
    int64_t raft_id;
    int64_t term; /* -1 from a release that sends no reports. */
    struct kl_raft_log_end log_end;
    bool is_intact_voter;
    int64_t committed_index;
    int64_t highest_committed_index;
    struct kl_stored_peer recipient;
    int64_t recipient_match_index;
};

struct kl_voter_recovery_peer {
    int32_t node_id;
    bool is_checked;               /* Its first report was compared with what libraft loaded. */
    struct kl_voter_report report; /* The latest since recovery began; raft_id is 0 if none. */
};

/* All fields are private. */
struct kl_voter_recovery {
    struct raft *raft;
    struct kl_workarounds *workarounds;
    enum kl_voter_recovery_state state;
    uint64_t ticks_in_state;
    struct kl_voter_recovery_peer peers[KL_MAX_PEERS];
    size_t peer_count;

    struct kl_progress_file file;
    struct kl_stored_progress progress;
    bool has_unwritten_progress;

    /* The term and last index that libraft loaded at startup, or that it had when the last recovery
     * ended. */
    int64_t initial_term;
    int64_t initial_last_index;

    /* While CATCHING_UP. */
    int64_t raised_term;
    struct kl_raft_log_end best_log_end;

    /* The commit index in the first AppendEntries since startup or since the last recovery began,
     * or -1. The voter has caught up once it has stored the entries up to this index. */
    int64_t catch_up_index;
    bool has_caught_up;
};

/* Call it after raft_start and before libraft receives any message. Retains raft and workarounds.
 */
void kl_voter_recovery_open(struct kl_voter_recovery *recovery, struct raft *raft,
                            struct kl_workarounds *workarounds);

/* Sets the node ids of the other voters, of which there are at most KL_MAX_PEERS. Call it before
 * any report is sent or processed, and whenever the voters change. */
void kl_voter_recovery_set_peers(struct kl_voter_recovery *recovery, const int32_t *peer_ids,
                                 size_t peer_count);

/* Does nothing for a zeroed struct. */
void kl_voter_recovery_close(struct kl_voter_recovery *recovery);

struct kl_voter_report kl_voter_report_of(const struct kl_quorum_message_request *request);

/* Fills in this voter's report for that node. Safe inside libraft's callbacks. */
void kl_voter_recovery_add_report(struct kl_voter_recovery *recovery, int32_t node_id,
                                  struct kl_quorum_message_request *request);

/* Processes another voter's report. Call it before libraft receives the message that carried the
 * report. It may call into libraft to raise the term. */
void kl_voter_recovery_on_report(struct kl_voter_recovery *recovery,
                                 const struct kl_voter_report *report);

/* Whether the current state allows a message to be sent or received. */
bool kl_voter_recovery_allows(const struct kl_voter_recovery *recovery,
                              const struct raft_message *message);

/* A leader of the current term or a later one has sent its commit index. */
void kl_voter_recovery_on_leader_commit(struct kl_voter_recovery *recovery,
                                        raft_index commit_index);

/* Records libraft's term and last synced entry. Call it before anything is acknowledged, applied
 * or truncated. Safe inside libraft's callbacks. */
void kl_voter_recovery_record_progress(struct kl_voter_recovery *recovery);

/* Returns to NORMAL if recovery is complete, and writes the other voters' reports to the progress
 * file. */
void kl_voter_recovery_tick(struct kl_voter_recovery *recovery);

/* Whether this node is a voter, is not recovering, and has caught up with a leader. */
bool kl_voter_recovery_has_vote(const struct kl_voter_recovery *recovery);

/* Whether any other voter has sent this process a message. */
bool kl_voter_recovery_has_heard_any(const struct kl_voter_recovery *recovery);
