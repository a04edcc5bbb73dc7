#include "libraft/workarounds.h"

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "libraft/segment_recovery.h"

static struct kl_guarded_io *guarded_of(struct raft_io *io)
{
    return KL_CONTAINER_OF(io, struct kl_guarded_io, io);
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

static void unload(struct raft_snapshot *snapshot, struct raft_entry *entries, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i + 1 == count || entries[i].batch != entries[i + 1].batch) {
            raft_free(entries[i].batch);
        }
    }
    raft_free(entries);
    raft_configuration_close(&snapshot->configuration);
    raft_free(snapshot->bufs[0].base);
    raft_free(snapshot->bufs);
    raft_free(snapshot);
}

static bool follows_on(const struct raft_snapshot *snapshot, raft_index start_index,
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

/* The segment that a failed load found damaged, or an empty string. Only the error text names it.
 * libraft reports a file that ends too early as an I/O error. */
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

/* libraft installs a snapshot by writing it and then removing its log. Killed in between, it
 * either refuses to start, or keeps old segments after which it would misnumber new entries. This
 * finishes the removal. */
static int load(struct raft_io *io, raft_term *term, raft_id *vote, struct raft_snapshot **snapshot,
                raft_index *start_index, struct raft_entry *entries[], size_t *count)
{
    struct kl_guarded_io *guarded = guarded_of(io);
    struct kl_error error;
    if (kl_raft_dir_finish_truncation(guarded->path, &error) != KL_OK ||
        kl_salvage_segments_after_gap(guarded->path, &error) != KL_OK) {
        return fail_load(io, &error);
    }
    struct kl_salvage salvage;
    if (kl_salvage_begin(&salvage, guarded->path, &error) != KL_OK) {
        kl_salvage_end(&salvage, NULL);
        return fail_load(io, &error);
    }
    int result = guarded->inner.load(io, term, vote, snapshot, start_index, entries, count);
    kl_salvage_end(&salvage, result == 0 ? guarded->path : NULL);
    const struct kl_str damaged = find_damaged_segment(io, result);
    if (damaged.size > 0) {
        KL_ERROR(QUORUM, "%s is damaged: %s", guarded->path, io->errmsg);
        if (kl_salvage_segments_from(guarded->path, damaged, &error) != KL_OK) {
            return fail_load(io, &error);
        }
        guarded->has_dropped_damaged_segment = true;
        result = guarded->inner.load(io, term, vote, snapshot, start_index, entries, count);
    }
    if (result == 0 && *snapshot && !follows_on(*snapshot, *start_index, *entries, *count)) {
        unload(*snapshot, *entries, *count);
    } else if (result != RAFT_CORRUPT || !strstr(io->errmsg, "is behind last snapshot")) {
        return result;
    }
    if (kl_raft_dir_drop_entries(guarded->path, &error) != KL_OK) {
        return fail_load(io, &error);
    }
    return guarded->inner.load(io, term, vote, snapshot, start_index, entries, count);
}

static int start(struct raft_io *io, unsigned tick_ms, raft_io_tick_cb tick,
                 raft_io_recv_cb receive)
{
    guarded_of(io)->tick = tick;
    guarded_of(io)->receive = receive;
    return guarded_of(io)->inner.start(io, tick_ms, tick, receive);
}

/* libraft goes on with a term or a vote that it failed to store, and after a restart could vote a
 * second time. It likewise passes over entries and snapshots that the disk refused. */
static int note_result(struct kl_guarded_io *guarded, int result, const char *what)
{
    if (result != 0 && result != RAFT_CANCELED && guarded->failure.message[0] == '\0') {
        kl_fail(&guarded->failure, KL_IO, "libraft cannot store its %s in %s: %s", what,
                guarded->path, guarded->io.errmsg[0] ? guarded->io.errmsg : raft_strerror(result));
    }
    return result;
}

static int set_term(struct raft_io *io, raft_term term)
{
    return note_result(guarded_of(io), guarded_of(io)->inner.set_term(io, term), "term");
}

static int set_vote(struct raft_io *io, raft_id vote)
{
    return note_result(guarded_of(io), guarded_of(io)->inner.set_vote(io, vote), "vote");
}

static int append_entries(struct raft_io *io, struct raft_io_append *append,
                          const struct raft_entry entries[], unsigned count,
                          raft_io_append_cb on_appended)
{
    struct kl_guarded_io *guarded = guarded_of(io);
    return note_result(guarded, guarded->inner.append(io, append, entries, count, on_appended),
                       "log");
}

/* A failed write is tried again for ever, and only this text shows it. */
const char *kl_guards_failure(struct kl_guarded_io *guarded)
{
    if (strstr(guarded->io.errmsg, "write failed") || strstr(guarded->io.errmsg, "io_submit")) {
        note_result(guarded, RAFT_IOERR, "log");
    }
    return guarded->failure.message[0] ? guarded->failure.message : NULL;
}

/* Once it is closing, libraft frees an installed snapshot only if told that it was cancelled. */
static void on_snapshot_put(struct raft_io_snapshot_put *put, int status)
{
    struct kl_guarded_io *guarded = KL_CONTAINER_OF(put, struct kl_guarded_io, put);
    const raft_io_snapshot_put_cb on_put = guarded->on_put;
    guarded->on_put = NULL;
    note_result(guarded, status, "snapshot");
    on_put(guarded->outer_put, guarded->is_closing ? RAFT_CANCELED : status);
}

static int put_snapshot(struct raft_io *io, unsigned trailing, struct raft_io_snapshot_put *put,
                        const struct raft_snapshot *snapshot, raft_io_snapshot_put_cb on_put)
{
    struct kl_guarded_io *guarded = guarded_of(io);
    const int result =
        guarded->inner.snapshot_put(io, trailing, &guarded->put, snapshot, on_snapshot_put);
    if (result == 0) {
        guarded->outer_put = put;
        guarded->on_put = on_put;
    }
    return result;
}

static void close_io(struct raft_io *io, raft_io_close_cb on_closed)
{
    guarded_of(io)->is_closing = true;
    guarded_of(io)->inner.close(io, on_closed);
}

struct snapshot_load {
    struct raft_io_snapshot_get get;
    struct kl_guarded_io *guarded;
    struct raft_io_snapshot_get *outer_get;
    raft_io_snapshot_get_cb on_loaded;
};

static void on_snapshot_loaded(struct raft_io_snapshot_get *get, struct raft_snapshot *snapshot,
                               int status)
{
    struct snapshot_load *fetch = KL_CONTAINER_OF(get, struct snapshot_load, get);
    if (status == 0) {
        fetch->guarded->loaded_index = snapshot->index;
        fetch->guarded->loaded_term = snapshot->term;
    }
    fetch->on_loaded(fetch->outer_get, snapshot, status);
    free(fetch);
}

static int get_snapshot(struct raft_io *io, struct raft_io_snapshot_get *get,
                        raft_io_snapshot_get_cb on_loaded)
{
    struct snapshot_load *fetch = KL_NEW(struct snapshot_load);
    *fetch = (struct snapshot_load){
        .guarded = guarded_of(io),
        .outer_get = get,
        .on_loaded = on_loaded,
    };
    const int result = fetch->guarded->inner.snapshot_get(io, &fetch->get, on_snapshot_loaded);
    if (result != 0) {
        free(fetch);
    }
    return result;
}

/* The place that holds id, or NULL. */
static raft_id *find_unanswered(struct kl_guarded_io *guarded, raft_id id)
{
    for (size_t i = 0; i < KL_MAX_VOTERS; i++) {
        if (guarded->unanswered[i] == id) {
            return &guarded->unanswered[i];
        }
    }
    return NULL;
}

static void note_ballot(struct kl_guarded_io *guarded, const struct raft_message *message)
{
    guarded->ballot = message->request_vote;
    raft_id *place = find_unanswered(guarded, message->server_id);
    place = place ? place : find_unanswered(guarded, 0);
    if (place) {
        *place = message->server_id;
    }
}

/* Two voters whose requests for pre-votes cross would each approve the other, then each vote for
 * itself, and lose a whole timeout. So the better candidate ignores the other's request. */
static bool loses_crossing(struct kl_guarded_io *guarded, const struct raft_request_vote *theirs)
{
    const struct raft_request_vote *ours = &guarded->ballot;
    if (!theirs->pre_vote || !ours->pre_vote || theirs->term != ours->term ||
        raft_state(guarded->io.data) != RAFT_CANDIDATE ||
        !find_unanswered(guarded, theirs->candidate_id)) {
        return false;
    }
    if (theirs->last_log_term != ours->last_log_term) {
        return theirs->last_log_term < ours->last_log_term;
    }
    return theirs->last_log_index != ours->last_log_index
               ? theirs->last_log_index < ours->last_log_index
               : theirs->candidate_id > ours->candidate_id;
}

/* When the snapshot on disk is newer than the one that libraft meant to send, it corrects the
 * message's index but not its term, and the follower's log would then never match. */
static int send_message(struct raft_io *io, struct raft_io_send *send,
                        const struct raft_message *message, raft_io_send_cb on_sent)
{
    struct kl_guarded_io *guarded = guarded_of(io);
    if (guarded->failure.message[0]) {
        return RAFT_CANCELED;
    }
    if (message->type == RAFT_REQUEST_VOTE) {
        note_ballot(guarded, message);
    }
    struct raft_message corrected = *message;
    if (message->type == RAFT_INSTALL_SNAPSHOT &&
        message->install_snapshot.last_index == guarded->loaded_index) {
        corrected.install_snapshot.last_term = guarded->loaded_term;
    }
    return guarded->inner.send(io, send, &corrected, on_sent);
}

/* libraft files a membership change under the index of the first entry that came with it, and so
 * can forget it. The leader sends what is cut off again, with the change in front. */
static void cut_before_change(struct raft_append_entries *append)
{
    for (unsigned i = 1; i < append->n_entries; i++) {
        if (append->entries[i].type == RAFT_CHANGE) {
            append->n_entries = i;
        }
    }
}

/* libraft remembers one unsettled membership change. Given a second, it forgets the first, and
 * goes back to before both if the second is cut off. A leader appends a change only once the one
 * before is committed, so the message is made to say just that. The leader will send it again. */
static void settle_before_change(const struct raft *raft, struct raft_message *message)
{
    struct raft_append_entries *append = &message->append_entries;
    const raft_index unsettled = raft->configuration_uncommitted_index;
    if (append->n_entries > 0 && append->entries[0].type == RAFT_CHANGE &&
        unsettled > raft->last_applied && unsettled <= append->prev_log_index) {
        kl_raft_message_fini(message);
        append->entries = NULL;
        append->n_entries = 0;
        append->leader_commit = KL_MAX(append->leader_commit, unsettled);
    }
}

/* Given a commit index beyond the message's entries, libraft takes the last of those, even if
 * that moves its own commit index backwards. */
static void clamp_commit(struct raft_append_entries *append)
{
    append->leader_commit =
        KL_MIN(append->leader_commit, append->prev_log_index + append->n_entries);
}

void kl_guards_receive(struct kl_guarded_io *guarded, struct raft_message *message)
{
    /* libraft crashes if a snapshot arrives while it writes one of its own, and leaks it while it
     * installs another. The leader will send it again. */
    if ((message->type == RAFT_INSTALL_SNAPSHOT && guarded->on_put) ||
        guarded->failure.message[0]) {
        kl_raft_message_fini(message);
        return;
    }
    if (message->type == RAFT_REQUEST_VOTE && loses_crossing(guarded, &message->request_vote)) {
        return;
    }
    raft_id *asked = find_unanswered(guarded, message->server_id);
    if (asked && message->type == RAFT_REQUEST_VOTE_RESULT) {
        *asked = 0;
    }
    if (message->type == RAFT_APPEND_ENTRIES) {
        cut_before_change(&message->append_entries);
        settle_before_change(guarded->io.data, message);
        clamp_commit(&message->append_entries);
    }
    guarded->receive(&guarded->io, message);
}

/* libraft learns that a membership change is committed only after it has applied the entries. A
 * snapshot taken in between would cover the change and yet hold the membership from before it. */
bool kl_guards_may_snapshot(const struct kl_guarded_io *guarded)
{
    const struct raft *raft = guarded->io.data;
    return raft->configuration_uncommitted_index == 0;
}

/* Each setting of the timeout draws a new deadline. */
void kl_guards_stand_now(struct kl_guarded_io *guarded)
{
    struct raft *raft = guarded->io.data;
    const unsigned timeout_ms = raft->election_timeout;
    raft_set_election_timeout(raft, 1);
    guarded->tick(&guarded->io);
    raft_set_election_timeout(raft, timeout_ms);
}

void kl_guards_install(struct kl_guarded_io *guarded, const char *path)
{
    guarded->path = path;
    guarded->inner = guarded->io;
    guarded->io.load = load;
    guarded->io.close = close_io;
    guarded->io.start = start;
    guarded->io.set_term = set_term;
    guarded->io.set_vote = set_vote;
    guarded->io.append = append_entries;
    guarded->io.snapshot_put = put_snapshot;
    guarded->io.snapshot_get = get_snapshot;
    guarded->io.send = send_message;
}
