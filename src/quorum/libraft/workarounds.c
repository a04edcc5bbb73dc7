/* Implements the workarounds for bugs in libraft 0.22. Each bug is described at its workaround. */
#include "libraft/workarounds.h"

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "libraft/segment_recovery.h"

static struct kl_workarounds *workarounds_of(struct raft_io *io)
{
    return KL_CONTAINER_OF(io, struct kl_workarounds, io);
}

void kl_raft_message_fini(struct raft_message *message)
{
    if (message->type == RAFT_APPEND_ENTRIES && message->append_entries.n_entries > 0) {
        raft_free(message->append_entries.entries[0].batch);
        raft_free(message->append_entries.entries);
    } else if (message->type == RAFT_INSTALL_SNAPSHOT) {
        raft_configuration_close(&message->install_snapshot.conf);
        raft_free(message->install_snapshot.data.base);
    }
}

void kl_raft_loaded_free(struct raft_snapshot *snapshot, struct raft_entry *entries, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i + 1 == count || entries[i].batch != entries[i + 1].batch) {
            raft_free(entries[i].batch);
        }
    }
    raft_free(entries);
    if (snapshot) {
        raft_configuration_close(&snapshot->configuration);
        raft_free(snapshot->bufs[0].base);
        raft_free(snapshot->bufs);
        raft_free(snapshot);
    }
}

static bool log_continues_snapshot(const struct raft_snapshot *snapshot, raft_index start_index,
                                   const struct raft_entry *entries, size_t count)
{
    return count > 0 && (start_index > snapshot->index ||
                         entries[snapshot->index - start_index].term == snapshot->term);
}

static int fail_load(struct raft_io *io, const struct kl_error *error)
{
    (void)snprintf(io->errmsg, sizeof(io->errmsg), "%.200s", error->message);
    return RAFT_IOERR;
}

/* The name of the damaged segment that made a load fail, or an empty string. libraft names the
 * segment only in its error text, and reports a truncated file as an I/O error. */
static struct kl_str find_damaged_segment(const struct raft_io *io, int result)
{
    const bool is_damage = result == RAFT_CORRUPT || result == RAFT_MALFORMED ||
                           (result == RAFT_IOERR && (strstr(io->errmsg, "short read") ||
                                                     strstr(io->errmsg, "file has only")));
    const struct kl_str text = kl_str_from(io->errmsg);
    if (!is_damage || !(kl_str_starts_with(text, KL_STR("load closed segment ")) ||
                        kl_str_starts_with(text, KL_STR("load open segment ")))) {
        return KL_STR("");
    }
    const char *name = strstr(io->errmsg, "segment ") + strlen("segment ");
    return (struct kl_str){ name, strcspn(name, ":") };
}

/* Repairs the directory, and loads it. libraft installs a snapshot by writing it and then deleting
 * its log. If it is killed between the two steps, it either refuses to start, or keeps the old
 * segments and gives new entries wrong indexes. This function completes the deletion. It also
 * completes an interrupted truncation, and sets damaged segments aside. */
static int load(struct raft_io *io, raft_term *term, raft_id *vote, struct raft_snapshot **snapshot,
                raft_index *start_index, struct raft_entry *entries[], size_t *count)
{
    struct kl_workarounds *workarounds = workarounds_of(io);
    struct kl_error error;
    if (kl_raft_dir_finish_truncation(workarounds->path, &error) != KL_OK ||
        kl_raft_segments_set_aside_after_gap(workarounds->path, &error) != KL_OK) {
        return fail_load(io, &error);
    }
    struct kl_segment_recovery segment_recovery;
    if (kl_segment_recovery_begin(&segment_recovery, workarounds->path, &error) != KL_OK) {
        kl_segment_recovery_end(&segment_recovery, NULL);
        return fail_load(io, &error);
    }
    int result = workarounds->inner.load(io, term, vote, snapshot, start_index, entries, count);
    kl_segment_recovery_end(&segment_recovery, result == 0 ? workarounds->path : NULL);
    const struct kl_str damaged = find_damaged_segment(io, result);
    if (damaged.size > 0) {
        KL_ERROR(QUORUM, "%s is damaged: %s", workarounds->path, io->errmsg);
        if (kl_raft_segments_set_aside_from(workarounds->path, damaged, &error) != KL_OK) {
            return fail_load(io, &error);
        }
        workarounds->has_dropped_damaged_segment = true;
        result = workarounds->inner.load(io, term, vote, snapshot, start_index, entries, count);
    }
    if (result == 0 && *snapshot &&
        !log_continues_snapshot(*snapshot, *start_index, *entries, *count)) {
        kl_raft_loaded_free(*snapshot, *entries, *count);
    } else if (result != RAFT_CORRUPT || !strstr(io->errmsg, "is behind last snapshot")) {
        return result;
    }
    if (kl_raft_dir_drop_entries(workarounds->path, &error) != KL_OK) {
        return fail_load(io, &error);
    }
    return workarounds->inner.load(io, term, vote, snapshot, start_index, entries, count);
}

static int start(struct raft_io *io, unsigned tick_ms, raft_io_tick_cb tick,
                 raft_io_recv_cb receive)
{
    workarounds_of(io)->tick = tick;
    workarounds_of(io)->receive = receive;
    return workarounds_of(io)->inner.start(io, tick_ms, tick, receive);
}

/* Records the first storage failure, which stops the node. libraft itself continues with a term or
 * vote that it failed to store, and so could vote twice in a term after a restart. It also ignores
 * failures to store entries and snapshots. */
static int record_failure(struct kl_workarounds *workarounds, int result, const char *what)
{
    if (result != 0 && result != RAFT_CANCELED && workarounds->failure.message[0] == '\0') {
        kl_fail(&workarounds->failure, KL_IO, "libraft cannot store its %s in %s: %s", what,
                workarounds->path,
                workarounds->io.errmsg[0] ? workarounds->io.errmsg : raft_strerror(result));
    }
    return result;
}

static int set_term(struct raft_io *io, raft_term term)
{
    return record_failure(workarounds_of(io), workarounds_of(io)->inner.set_term(io, term), "term");
}

static int set_vote(struct raft_io *io, raft_id vote)
{
    return record_failure(workarounds_of(io), workarounds_of(io)->inner.set_vote(io, vote), "vote");
}

static int append_entries(struct raft_io *io, struct raft_io_append *append,
                          const struct raft_entry entries[], unsigned count,
                          raft_io_append_cb on_appended)
{
    struct kl_workarounds *workarounds = workarounds_of(io);
    return record_failure(
        workarounds, workarounds->inner.append(io, append, entries, count, on_appended), "log");
}

/* libraft retries a failed log write forever, and only its error text shows the failure. */
const char *kl_workarounds_failure(struct kl_workarounds *workarounds)
{
    if (strstr(workarounds->io.errmsg, "write failed") ||
        strstr(workarounds->io.errmsg, "io_submit")) {
        record_failure(workarounds, RAFT_IOERR, "log");
    }
    return workarounds->failure.message[0] ? workarounds->failure.message : NULL;
}

/* While closing, libraft frees an installed snapshot only if the write is reported as cancelled. */
static void on_snapshot_put(struct raft_io_snapshot_put *put, int status)
{
    struct kl_workarounds *workarounds = KL_CONTAINER_OF(put, struct kl_workarounds, put);
    const raft_io_snapshot_put_cb on_put = workarounds->on_put;
    workarounds->on_put = NULL;
    record_failure(workarounds, status, "snapshot");
    on_put(workarounds->outer_put, workarounds->is_closing ? RAFT_CANCELED : status);
}

static int put_snapshot(struct raft_io *io, unsigned trailing, struct raft_io_snapshot_put *put,
                        const struct raft_snapshot *snapshot, raft_io_snapshot_put_cb on_put)
{
    struct kl_workarounds *workarounds = workarounds_of(io);
    const int result =
        workarounds->inner.snapshot_put(io, trailing, &workarounds->put, snapshot, on_snapshot_put);
    if (result == 0) {
        workarounds->outer_put = put;
        workarounds->on_put = on_put;
    }
    return result;
}

static void close_io(struct raft_io *io, raft_io_close_cb on_closed)
{
    workarounds_of(io)->is_closing = true;
    workarounds_of(io)->inner.close(io, on_closed);
}

struct snapshot_load {
    struct raft_io_snapshot_get get;
    struct kl_workarounds *workarounds;
    struct raft_io_snapshot_get *outer_get;
    raft_io_snapshot_get_cb on_loaded;
};

static void on_snapshot_loaded(struct raft_io_snapshot_get *get, struct raft_snapshot *snapshot,
                               int status)
{
    struct snapshot_load *fetch = KL_CONTAINER_OF(get, struct snapshot_load, get);
    if (status == 0) {
        fetch->workarounds->loaded_index = snapshot->index;
        fetch->workarounds->loaded_term = snapshot->term;
    }
    fetch->on_loaded(fetch->outer_get, snapshot, status);
    free(fetch);
}

static int get_snapshot(struct raft_io *io, struct raft_io_snapshot_get *get,
                        raft_io_snapshot_get_cb on_loaded)
{
    struct snapshot_load *fetch = KL_NEW(struct snapshot_load);
    *fetch = (struct snapshot_load){
        .workarounds = workarounds_of(io),
        .outer_get = get,
        .on_loaded = on_loaded,
    };
    const int result = fetch->workarounds->inner.snapshot_get(io, &fetch->get, on_snapshot_loaded);
    if (result != 0) {
        free(fetch);
    }
    return result;
}

/* The slot of unanswered that holds id, or NULL. */
static raft_id *find_unanswered(struct kl_workarounds *workarounds, raft_id id)
{
    for (size_t i = 0; i < KL_MAX_VOTERS; i++) {
        if (workarounds->unanswered[i] == id) {
            return &workarounds->unanswered[i];
        }
    }
    return NULL;
}

static void record_vote_request(struct kl_workarounds *workarounds,
                                const struct raft_message *message)
{
    workarounds->vote_request = message->request_vote;
    raft_id *slot = find_unanswered(workarounds, message->server_id);
    slot = slot ? slot : find_unanswered(workarounds, 0);
    if (slot) {
        *slot = message->server_id;
    }
}

/* If two voters request pre-votes at the same time, each would grant the other's request and then
 * vote for itself, and the split vote would cost a full election timeout. So the candidate with the
 * more up-to-date log, or with the lower id in a tie, ignores the other's request. */
static bool should_ignore_pre_vote(struct kl_workarounds *workarounds,
                                   const struct raft_request_vote *theirs)
{
    const struct raft_request_vote *ours = &workarounds->vote_request;
    if (!theirs->pre_vote || !ours->pre_vote || theirs->term != ours->term ||
        raft_state(workarounds->io.data) != RAFT_CANDIDATE ||
        !find_unanswered(workarounds, theirs->candidate_id)) {
        return false;
    }
    if (theirs->last_log_term != ours->last_log_term) {
        return theirs->last_log_term < ours->last_log_term;
    }
    return theirs->last_log_index != ours->last_log_index
               ? theirs->last_log_index < ours->last_log_index
               : theirs->candidate_id > ours->candidate_id;
}

/* If the snapshot on disk is newer than the snapshot that libraft meant to send, libraft updates
 * the message's last index but not its last term, and the follower's log would then never match the
 * leader's. This function corrects the term. */
static int send_message(struct raft_io *io, struct raft_io_send *send,
                        const struct raft_message *message, raft_io_send_cb on_sent)
{
    struct kl_workarounds *workarounds = workarounds_of(io);
    if (workarounds->failure.message[0]) {
        return RAFT_CANCELED;
    }
    if (message->type == RAFT_REQUEST_VOTE) {
        record_vote_request(workarounds, message);
    }
    struct raft_message corrected = *message;
    if (message->type == RAFT_INSTALL_SNAPSHOT &&
        message->install_snapshot.last_index == workarounds->loaded_index) {
        corrected.install_snapshot.last_term = workarounds->loaded_term;
    }
    return workarounds->inner.send(io, send, &corrected, on_sent);
}

/* libraft records a membership change under the index of the first entry in the same AppendEntries
 * message, and so can lose track of the change. The message is therefore truncated before a change
 * that is not its first entry. The leader resends the rest, with the change first. */
static void truncate_before_change(struct raft_append_entries *append)
{
    for (unsigned i = 1; i < append->n_entries; i++) {
        if (append->entries[i].type == RAFT_CHANGE) {
            append->n_entries = i;
        }
    }
}

/* libraft tracks only one uncommitted membership change. A second overwrites the first, and if the
 * second is later truncated, libraft reverts to the configuration from before both. A leader
 * appends a change only after the previous change is committed. So a message that carries a second
 * change is turned into a heartbeat that commits the first, and the leader resends the second. */
static void commit_previous_change(const struct raft *raft, struct raft_message *message)
{
    struct raft_append_entries *append = &message->append_entries;
    const raft_index uncommitted = raft->configuration_uncommitted_index;
    if (append->n_entries > 0 && append->entries[0].type == RAFT_CHANGE &&
        uncommitted > raft->last_applied && uncommitted <= append->prev_log_index) {
        kl_raft_message_fini(message);
        append->entries = NULL;
        append->n_entries = 0;
        append->leader_commit = KL_MAX(append->leader_commit, uncommitted);
    }
}

/* If leader_commit is beyond the message's last entry, libraft sets its commit index to that entry,
 * even if that moves the commit index backwards. */
static void clamp_commit(struct raft_append_entries *append)
{
    append->leader_commit =
        KL_MIN(append->leader_commit, append->prev_log_index + append->n_entries);
}

void kl_workarounds_receive(struct kl_workarounds *workarounds, struct raft_message *message)
{
    /* Drop an InstallSnapshot that arrives during a snapshot write; the leader resends it. libraft
     * would crash if it were writing a snapshot of its own, and would leak the new snapshot if it
     * were installing another. After a storage failure, drop every message. */
    if ((message->type == RAFT_INSTALL_SNAPSHOT && workarounds->on_put) ||
        workarounds->failure.message[0]) {
        kl_raft_message_fini(message);
        return;
    }
    if (message->type == RAFT_REQUEST_VOTE &&
        should_ignore_pre_vote(workarounds, &message->request_vote)) {
        return;
    }
    raft_id *asked = find_unanswered(workarounds, message->server_id);
    if (asked && message->type == RAFT_REQUEST_VOTE_RESULT) {
        *asked = 0;
    }
    if (message->type == RAFT_APPEND_ENTRIES) {
        truncate_before_change(&message->append_entries);
        commit_previous_change(workarounds->io.data, message);
        clamp_commit(&message->append_entries);
    }
    workarounds->receive(&workarounds->io, message);
}

/* libraft marks a membership change as committed only after it has applied the entries. A snapshot
 * taken in between would include the change's index but contain the previous membership. */
bool kl_workarounds_may_snapshot(const struct kl_workarounds *workarounds)
{
    const struct raft *raft = workarounds->io.data;
    return raft->configuration_uncommitted_index == 0;
}

/* Setting the election timeout makes libraft compute a new election deadline. */
void kl_workarounds_expire_election_timer(struct kl_workarounds *workarounds)
{
    struct raft *raft = workarounds->io.data;
    const unsigned timeout_ms = raft->election_timeout;
    raft_set_election_timeout(raft, 1);
    workarounds->tick(&workarounds->io);
    raft_set_election_timeout(raft, timeout_ms);
}

void kl_workarounds_install(struct kl_workarounds *workarounds, const char *path)
{
    workarounds->path = path;
    workarounds->inner = workarounds->io;
    workarounds->io.load = load;
    workarounds->io.close = close_io;
    workarounds->io.start = start;
    workarounds->io.set_term = set_term;
    workarounds->io.set_vote = set_vote;
    workarounds->io.append = append_entries;
    workarounds->io.snapshot_put = put_snapshot;
    workarounds->io.snapshot_get = get_snapshot;
    workarounds->io.send = send_message;
}
