/* Keeps a voter that has lost state from voting until it has recovered.
 *
 * Raft assumes that a voter never forgets its term, its vote or an entry that it acknowledged. A
 * voter that was restored from a copy, or whose log was damaged, breaks that assumption: it could
 * vote twice in a term, or help to elect a leader that lacks committed entries. libraft's leader
 * also never sends it the lost entries again.
 *
 * Every message between voters carries a report. A voter starts to recover if its files are a
 * copy, if they are behind its own progress file, or if a report shows that it had come further.
 *
 *   NORMAL       Messages pass.
 *   COLLECTING   No message of libraft's passes. The voter waits for reports from enough voters
 *                that one of them must have each committed entry: both others of three, or three
 *                of five. It then raises its term above all of theirs, which forces an election.
 *                The new leader finds out afresh where this voter's log ends.
 *   CATCHING_UP  It votes only in later terms, and only for a candidate, itself included, whose
 *                log is as up to date as the best that was reported. It is NORMAL again once it
 *                has stored an entry from the new leader, and COLLECTING again if later reports
 *                show that no voter has that log any more.
 *
 * A crash or a power cut loses nothing that was acknowledged, and so starts no recovery.
 * Threads: libraft's loop. */
#pragma once

#include "klamm/protocol/messages/quorum_message.h"
#include "libraft/progress_file.h"
#include "libraft/workarounds.h"

enum kl_voter_recovery_state {
    KL_RECOVERY_NORMAL,
    KL_RECOVERY_COLLECTING,
    KL_RECOVERY_CATCHING_UP,
};

/* The last entry of a log. */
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
    struct kl_voter_report report; /* The newest since recovery began; raft_id is 0 if none. */
};

/* All fields are private. */
struct kl_voter_recovery {
    struct raft *raft;
    struct kl_workarounds *workarounds;
    enum kl_voter_recovery_state state;
    uint64_t ticks_in_state;
    struct kl_voter_recovery_peer peers[KL_MAX_VOTERS];
    size_t peer_count;

    struct kl_progress_file file;
    struct kl_stored_progress progress;
    bool has_unwritten_progress;

    /* As libraft loaded them, or as they were when the last recovery ended. */
    int64_t initial_term;
    int64_t initial_last_index;

    /* While CATCHING_UP. */
    int64_t raised_term;
    struct kl_raft_log_end best_log_end;

    /* The commit index of the first leader heard since the start or the last recovery, or -1. */
    int64_t catch_up_index;
    bool has_caught_up;
};

/* libraft has started on guarded, and has been given no message. Retains both. peer_ids are the
 * node ids of the other voters. */
void kl_voter_recovery_open(struct kl_voter_recovery *recovery, struct raft *raft,
                            struct kl_workarounds *workarounds, const int32_t *peer_ids,
                            size_t peer_count);

/* Harmless on a zeroed one. */
void kl_voter_recovery_close(struct kl_voter_recovery *recovery);

struct kl_voter_report kl_voter_report_of(const struct kl_quorum_message_request *request);

/* Fills in this voter's report for that node. Safe inside libraft's callbacks. */
void kl_voter_recovery_add_report(struct kl_voter_recovery *recovery, int32_t node_id,
                                  struct kl_quorum_message_request *request);

/* Call before the message that carried the report goes to libraft. May step libraft. */
void kl_voter_recovery_on_report(struct kl_voter_recovery *recovery,
                                 const struct kl_voter_report *report);

/* Whether a message, incoming or outgoing, may pass. */
bool kl_voter_recovery_allows(const struct kl_voter_recovery *recovery,
                              const struct raft_message *message);

/* A leader of the current term or a later one has sent its commit index. */
void kl_voter_recovery_on_leader_commit(struct kl_voter_recovery *recovery,
                                        raft_index commit_index);

/* Records libraft's term and last synced entry. Call it before anything is acknowledged, applied
 * or truncated. Safe inside libraft's callbacks. */
void kl_voter_recovery_record_progress(struct kl_voter_recovery *recovery);

/* Ends a recovery that is complete, and writes what the other voters have reported. */
void kl_voter_recovery_tick(struct kl_voter_recovery *recovery);

/* Whether this node is a voter, is not recovering, and has caught up with a leader. */
bool kl_voter_recovery_has_vote(const struct kl_voter_recovery *recovery);

/* Whether any other voter has sent this process a message. */
bool kl_voter_recovery_has_heard_any(const struct kl_voter_recovery *recovery);
