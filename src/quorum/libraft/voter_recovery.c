/* The voter recovery state machine, and the reports that voters exchange for it. */
#include "libraft/voter_recovery.h"

#include "klamm/base/assert.h"
#include "klamm/base/logging.h"
#include "libraft/raft_id.h"

/* A tick is a fifth of the election timeout. */
#define FIRST_WARNING_TICK 30
#define WARNING_INTERVAL_TICKS 200

static int64_t current_term(const struct kl_voter_recovery *recovery)
{
    return (int64_t)raft_current_term(recovery->raft);
}

/* libraft has no function that returns the last entry's term, so it is read from raft->trail, a
 * ring buffer of the terms in the log. The trail is empty when the log ends at a snapshot. */
static struct kl_raft_log_end own_log_end(const struct kl_voter_recovery *recovery)
{
    const struct raft_trail *trail = &recovery->raft->trail;
    const raft_term term = trail->front == trail->back
                               ? trail->snapshot.term
                               : trail->records[(trail->back + trail->size - 1) % trail->size].term;
    return (struct kl_raft_log_end){ (int64_t)term, (int64_t)raft_last_index(recovery->raft) };
}

static int64_t stored_committed_index(const struct kl_voter_recovery *recovery)
{
    return (int64_t)KL_MIN(recovery->raft->last_stored, raft_commit_index(recovery->raft));
}

/* Raft's order of logs: by the last entry's term, and then by length. */
static bool is_behind(struct kl_raft_log_end a, struct kl_raft_log_end b)
{
    return a.term != b.term ? a.term < b.term : a.index < b.index;
}

static struct kl_voter_recovery_peer *find_peer(struct kl_voter_recovery *recovery, int32_t node_id)
{
    for (size_t i = 0; i < recovery->peer_count; i++) {
        if (recovery->peers[i].node_id == node_id) {
            return &recovery->peers[i];
        }
    }
    return NULL;
}

/* The node's slot in the progress file, or a free one. NULL if there is neither. */
static struct kl_stored_peer *find_stored_peer(struct kl_voter_recovery *recovery, int32_t node_id)
{
    for (size_t i = 0; i < KL_MAX_VOTERS; i++) {
        struct kl_stored_peer *stored = &recovery->progress.peers[i];
        if (stored->raft_id == 0 || kl_raft_id_node(stored->raft_id) == node_id) {
            return stored;
        }
    }
    return NULL;
}

static void write_progress(struct kl_voter_recovery *recovery, bool needs_sync)
{
    kl_progress_file_write(&recovery->file, &recovery->progress, needs_sync);
    recovery->has_unwritten_progress = false;
}

static void raise_to(struct kl_voter_recovery *recovery, int64_t *stored, int64_t value)
{
    if (value > *stored) {
        *stored = value;
        recovery->has_unwritten_progress = true;
    }
}

void kl_voter_recovery_record_progress(struct kl_voter_recovery *recovery)
{
    struct kl_stored_progress *progress = &recovery->progress;
    const int64_t last_index = (int64_t)recovery->raft->last_stored;
    if (kl_workarounds_failure(recovery->workarounds)) {
        return; /* libraft's in-memory state may not have been stored. */
    }
    raise_to(recovery, &progress->highest_committed_index, stored_committed_index(recovery));
    if (current_term(recovery) != progress->term || last_index != progress->last_index) {
        /* Sync after a truncation. Otherwise a power failure could leave the old, higher index in
         * the file, and the truncation would look like a loss of entries. */
        const bool was_truncated = last_index < progress->last_index;
        progress->term = current_term(recovery);
        progress->last_index = last_index;
        write_progress(recovery, was_truncated);
    }
    if (raft_state(recovery->raft) == RAFT_LEADER ||
        (recovery->catch_up_index >= 0 &&
         stored_committed_index(recovery) >= recovery->catch_up_index)) {
        recovery->has_caught_up = true;
    }
}

static void begin(struct kl_voter_recovery *recovery, const char *cause)
{
    KL_WARN(QUORUM, "this voter has no vote until it has recovered from the others, because %s",
            cause);
    recovery->state = KL_RECOVERY_COLLECTING;
    recovery->ticks_in_state = 0;
    recovery->catch_up_index = -1;
    recovery->has_caught_up = false;
    for (size_t i = 0; i < recovery->peer_count; i++) {
        recovery->peers[i].report.raft_id = 0;
    }
    recovery->progress.is_recovering = true;
    write_progress(recovery, true);
}

/* Why the local files require recovery, or NULL if they do not. */
static const char *find_local_cause(const struct kl_voter_recovery *recovery,
                                    enum kl_progress_file_state file_state)
{
    if (file_state == KL_PROGRESS_FILE_COPIED) {
        return "its files are a copy, and may be out of date";
    }
    if (file_state == KL_PROGRESS_FILE_DAMAGED) {
        return "its progress file is damaged";
    }
    if (recovery->workarounds->has_dropped_damaged_segment ||
        recovery->initial_last_index < recovery->progress.last_index) {
        return "it has lost entries that it had stored";
    }
    if (recovery->initial_term < recovery->progress.term) {
        return "it has lost a term that it had stored";
    }
    return recovery->progress.is_recovering ? "it was stopped during a recovery" : NULL;
}

void kl_voter_recovery_open(struct kl_voter_recovery *recovery, struct raft *raft,
                            struct kl_workarounds *workarounds)
{
    *recovery = (struct kl_voter_recovery){
        .raft = raft,
        .workarounds = workarounds,
        .initial_term = (int64_t)raft_current_term(raft),
        .initial_last_index = (int64_t)raft_last_index(raft),
        .catch_up_index = -1,
    };
    const char *cause = find_local_cause(
        recovery, kl_progress_file_open(&recovery->file, workarounds->path, &recovery->progress));
    if (cause) {
        begin(recovery, cause);
    } else {
        /* Sync the first write, which allocates the file's block, so that a power failure cannot
         * leave the file torn. */
        write_progress(recovery, true);
    }
    kl_voter_recovery_record_progress(recovery);
}

void kl_voter_recovery_set_peers(struct kl_voter_recovery *recovery, const int32_t *peer_ids,
                                 size_t peer_count)
{
    struct kl_voter_recovery_peer peers[KL_MAX_PEERS];
    for (size_t i = 0; i < peer_count; i++) {
        const struct kl_voter_recovery_peer *known = find_peer(recovery, peer_ids[i]);
        peers[i] = known ? *known : (struct kl_voter_recovery_peer){ .node_id = peer_ids[i] };
    }
    memcpy(recovery->peers, peers, peer_count * sizeof(*peers));
    recovery->peer_count = peer_count;

    /* Free the slots of former voters in the progress file. Free slots come last. */
    struct kl_stored_peer *stored = recovery->progress.peers;
    size_t kept = 0;
    for (size_t i = 0; i < KL_MAX_VOTERS; i++) {
        if (stored[i].raft_id != 0 && find_peer(recovery, kl_raft_id_node(stored[i].raft_id))) {
            stored[kept++] = stored[i];
        }
    }
    memset(stored + kept, 0, (KL_MAX_VOTERS - kept) * sizeof(*stored));
}

void kl_voter_recovery_close(struct kl_voter_recovery *recovery)
{
    if (recovery->has_unwritten_progress) {
        write_progress(recovery, false);
    }
    kl_progress_file_close(&recovery->file);
}

struct kl_voter_report kl_voter_report_of(const struct kl_quorum_message_request *request)
{
    return (struct kl_voter_report){
        .raft_id = request->from_raft_id,
        .term = request->current_term,
        .log_end = { request->last_log_term, request->last_log_index },
        .is_intact_voter = request->is_intact_voter,
        .committed_index = request->committed_index,
        .highest_committed_index = request->highest_committed_index,
        .recipient = { request->recipient_raft_id, request->recipient_term,
                       request->recipient_committed_index },
        .recipient_match_index = request->recipient_match_index,
    };
}

static bool is_intact_voter(const struct kl_voter_recovery *recovery)
{
    return recovery->state == KL_RECOVERY_NORMAL && raft_role(recovery->raft) == RAFT_VOTER;
}

void kl_voter_recovery_add_report(struct kl_voter_recovery *recovery, int32_t node_id,
                                  struct kl_quorum_message_request *request)
{
    const struct kl_voter_recovery_peer *peer = find_peer(recovery, node_id);
    const struct kl_stored_peer *stored = find_stored_peer(recovery, node_id);
    const struct kl_raft_log_end log_end = own_log_end(recovery);
    request->has_vote = kl_voter_recovery_has_vote(recovery);
    request->is_intact_voter = is_intact_voter(recovery);
    request->current_term = current_term(recovery);
    request->last_log_term = log_end.term;
    request->last_log_index = log_end.index;
    request->highest_committed_index = recovery->progress.highest_committed_index;

    /* A peer's first report is compared with the state that libraft loaded, so it must describe
     * only what this voter reported before the restart. Until that report has arrived, -1 tells the
     * peer not to store this one. */
    request->committed_index = peer && peer->is_checked ? stored_committed_index(recovery) : -1;

    raft_index match_index = 0;
    if (stored && stored->raft_id != 0) {
        request->recipient_raft_id = stored->raft_id;
        request->recipient_term = stored->term;
        request->recipient_committed_index = stored->committed_index;
        if (raft_state(recovery->raft) == RAFT_LEADER &&
            raft_match_index(recovery->raft, (raft_id)stored->raft_id, &match_index) == 0) {
            request->recipient_match_index = (int64_t)match_index;
        }
    }
}

static void store_report(struct kl_voter_recovery *recovery, const struct kl_voter_report *report)
{
    struct kl_stored_peer *stored = find_stored_peer(recovery, kl_raft_id_node(report->raft_id));
    raise_to(recovery, &recovery->progress.highest_committed_index,
             report->highest_committed_index);
    if (stored && stored->raft_id != report->raft_id) {
        *stored = (struct kl_stored_peer){ .raft_id = report->raft_id };
        recovery->has_unwritten_progress = true;
    }
    if (stored && report->committed_index >= 0) {
        raise_to(recovery, &stored->term, report->term);
        raise_to(recovery, &stored->committed_index, report->committed_index);
    }
}

/* Whether the report shows that this voter once had a higher term than `term`, or entries beyond
 * last_index. A leader's match index counts only if that leader's term is not outdated, because it
 * may include uncommitted entries that a later leader has legitimately truncated. */
static bool shows_loss(const struct kl_voter_recovery *recovery,
                       const struct kl_voter_report *report, int64_t term, int64_t last_index)
{
    return report->recipient.raft_id == (int64_t)recovery->raft->id &&
           (report->recipient.term > term || report->recipient.committed_index > last_index ||
            (report->term >= term && report->recipient_match_index > last_index));
}

/* libraft has no function that raises the term, so this injects a RequestVote with that term. The
 * request has an empty log, so the vote is never granted. */
static void raise_term(struct kl_voter_recovery *recovery, int64_t term, int64_t from_raft_id)
{
    const struct kl_raft_address address = kl_raft_address_of(from_raft_id);
    struct raft_message message = {
        .type = RAFT_REQUEST_VOTE,
        .server_id = (raft_id)from_raft_id,
        .server_address = address.text,
        .request_vote = { .term = (raft_term)term,
                          .candidate_id = (raft_id)from_raft_id,
                          .disrupt_leader = true },
    };
    kl_workarounds_receive(recovery->workarounds, &message);
}

/* Whether every committed entry must be on some voter that has reported. A committed entry is on a
 * majority, so at most half of the other voters lack it, even if this voter was part of that
 * majority. Voters that are themselves recovering do not count, but once every voter has reported
 * there is nothing more to wait for. */
static bool has_enough_reports(const struct kl_voter_recovery *recovery)
{
    size_t reported = 0;
    size_t intact = 0;
    for (size_t i = 0; i < recovery->peer_count; i++) {
        const struct kl_voter_report *report = &recovery->peers[i].report;
        reported += report->raft_id != 0;
        intact += report->raft_id != 0 && report->is_intact_voter;
    }
    return reported == recovery->peer_count || intact > recovery->peer_count / 2;
}

static struct kl_raft_log_end best_reported_log_end(const struct kl_voter_recovery *recovery)
{
    struct kl_raft_log_end best = own_log_end(recovery);
    for (size_t i = 0; i < recovery->peer_count; i++) {
        const struct kl_voter_report *report = &recovery->peers[i].report;
        if (report->raft_id != 0 && is_behind(best, report->log_end)) {
            best = report->log_end;
        }
    }
    return best;
}

static void try_to_finish_collecting(struct kl_voter_recovery *recovery, int64_t from_raft_id)
{
    const struct kl_raft_log_end best = best_reported_log_end(recovery);
    if (!has_enough_reports(recovery) || best.index < recovery->progress.highest_committed_index) {
        return;
    }
    int64_t term = current_term(recovery);
    for (size_t i = 0; i < recovery->peer_count; i++) {
        const struct kl_voter_report *report = &recovery->peers[i].report;
        if (report->raft_id != 0) {
            term = KL_MAX(term, KL_MAX(report->term, report->recipient.term));
        }
    }
    recovery->raised_term = term + 1;
    recovery->best_log_end = best;
    raise_term(recovery, recovery->raised_term, from_raft_id);
    recovery->state = KL_RECOVERY_CATCHING_UP;
    recovery->ticks_in_state = 0;
    KL_INFO(QUORUM, "forcing an election, in order to catch up to entry %" PRId64, best.index);
}

void kl_voter_recovery_on_report(struct kl_voter_recovery *recovery,
                                 const struct kl_voter_report *report)
{
    struct kl_voter_recovery_peer *peer = find_peer(recovery, kl_raft_id_node(report->raft_id));
    KL_ASSERT(peer != NULL);
    store_report(recovery, report);
    if (recovery->state == KL_RECOVERY_NORMAL &&
        (peer->is_checked
             ? shows_loss(recovery, report, current_term(recovery), own_log_end(recovery).index)
             : shows_loss(recovery, report, recovery->initial_term,
                          recovery->initial_last_index))) {
        char *cause =
            kl_format("voter %d knows of a term or entries that it has lost", peer->node_id);
        begin(recovery, cause);
        free(cause);
    }
    peer->is_checked = true;
    if (report->term < 0) {
        return;
    }
    peer->report = *report;

    /* The voter that reported the best log has since lost it too, so no candidate could ever
     * qualify. Collect reports again. */
    if (recovery->state == KL_RECOVERY_CATCHING_UP &&
        is_behind(best_reported_log_end(recovery), recovery->best_log_end)) {
        recovery->state = KL_RECOVERY_COLLECTING;
        recovery->ticks_in_state = 0;
    }
    if (recovery->state == KL_RECOVERY_COLLECTING) {
        try_to_finish_collecting(recovery, report->raft_id);
    } else if (raft_state(recovery->raft) == RAFT_CANDIDATE &&
               report->term > current_term(recovery) + 1) {
        /* libraft rejects a pre-vote for an old term without telling the candidate the newer term.
         * If the voter with the newer term cannot win either, no leader would ever be elected, so
         * adopt the reported term. */
        raise_term(recovery, report->term, report->raft_id);
    }
}

bool kl_voter_recovery_allows(const struct kl_voter_recovery *recovery,
                              const struct raft_message *message)
{
    if (recovery->state != KL_RECOVERY_CATCHING_UP) {
        return recovery->state == KL_RECOVERY_NORMAL;
    }
    if (message->type != RAFT_REQUEST_VOTE) {
        return true;
    }
    const struct raft_request_vote *request = &message->request_vote;
    const struct kl_raft_log_end candidate = { (int64_t)request->last_log_term,
                                               (int64_t)request->last_log_index };
    return !is_behind(candidate, recovery->best_log_end) &&
           (request->pre_vote || (int64_t)request->term > recovery->raised_term);
}

void kl_voter_recovery_on_leader_commit(struct kl_voter_recovery *recovery, raft_index commit_index)
{
    if (recovery->catch_up_index < 0) {
        recovery->catch_up_index = (int64_t)commit_index;
    }
}

/* Whether this voter has synced an entry of raised_term or later. Its log then also has every entry
 * that was committed before that entry. */
static bool has_stored_entry_of_new_leader(const struct kl_voter_recovery *recovery)
{
    const struct raft_trail *trail = &recovery->raft->trail;
    raft_index last_older_index = trail->offset;
    for (unsigned i = trail->front; i != trail->back; i = (i + 1) % trail->size) {
        if ((int64_t)trail->records[i].term < recovery->raised_term) {
            last_older_index = trail->records[i].index;
        }
    }
    return own_log_end(recovery).term >= recovery->raised_term &&
           (recovery->raft->last_stored > last_older_index ||
            recovery->raft->last_stored == raft_last_index(recovery->raft));
}

static void log_why_still_collecting(const struct kl_voter_recovery *recovery)
{
    struct kl_buf ids = { 0 };
    for (size_t i = 0; i < recovery->peer_count; i++) {
        if (recovery->peers[i].report.raft_id == 0) {
            kl_buf_printf(&ids, "%s%d", ids.size > 0 ? ", " : "", recovery->peers[i].node_id);
        }
    }
    if (ids.size > 0) {
        KL_WARN(QUORUM, "recovery is waiting to hear from these voters: %.*s",
                KL_STR_ARG(kl_buf_str(&ids)));
    } else {
        KL_ERROR(QUORUM,
                 "entry %" PRId64 " was committed, but the most complete log of any voter ends at "
                 "%" PRId64 ". To go on without it, stop the voter with that log, and run `klamm "
                 "quorum recover` there",
                 recovery->progress.highest_committed_index, best_reported_log_end(recovery).index);
    }
    kl_buf_fini(&ids);
}

void kl_voter_recovery_tick(struct kl_voter_recovery *recovery)
{
    kl_voter_recovery_record_progress(recovery);
    if (recovery->state == KL_RECOVERY_CATCHING_UP && has_stored_entry_of_new_leader(recovery)) {
        KL_INFO(QUORUM, "this voter has recovered");
        recovery->state = KL_RECOVERY_NORMAL;
        recovery->initial_term = current_term(recovery);
        recovery->initial_last_index = own_log_end(recovery).index;
        recovery->progress.is_recovering = false;
        write_progress(recovery, true);
    }
    const bool is_warning_due =
        ++recovery->ticks_in_state % WARNING_INTERVAL_TICKS == FIRST_WARNING_TICK;
    if (is_warning_due && recovery->state == KL_RECOVERY_COLLECTING) {
        log_why_still_collecting(recovery);
    } else if (is_warning_due && recovery->state == KL_RECOVERY_CATCHING_UP) {
        KL_WARN(QUORUM,
                "recovery is waiting for a leader that has entry %" PRId64
                ". Start every voter that is down",
                recovery->best_log_end.index);
    }
    if (recovery->has_unwritten_progress) {
        write_progress(recovery, false);
    }
}

bool kl_voter_recovery_has_vote(const struct kl_voter_recovery *recovery)
{
    return is_intact_voter(recovery) && recovery->has_caught_up;
}

bool kl_voter_recovery_has_heard_any(const struct kl_voter_recovery *recovery)
{
    for (size_t i = 0; i < recovery->peer_count; i++) {
        if (recovery->peers[i].is_checked) {
            return true;
        }
    }
    return false;
}
