/* Drives libraft: passes it proposals and messages, reports role changes and committed batches,
 * reconciles the membership, and transfers leadership. */
#include "libraft/raft_thread.h"

#include "handover/quorum_state.h"
#include "klamm/base/latch.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/log/log.h"
#include "klamm/metrics/metrics.h"
#include "klamm/record/batch.h"
#include "libraft/io.h"
#include "libraft/membership_change.h"
#include "libraft/message_codec.h"
#include "libraft/peers.h"
#include "libraft/raft_id.h"
#include "libraft/voter_recovery.h"

#define HEARTBEATS_PER_ELECTION_TIMEOUT 5

/* A leadership transfer takes a few milliseconds, unless the target has just crashed or hung. */
#define TRANSFER_TIMEOUT_MS 500
#define TRANSFER_CHECK_MS 10

/* How many election timeouts the leader waits before it sends a snapshot again. */
#define SNAPSHOT_RESEND_TIMEOUTS 4

/* How many election timeouts a stalled leader waits before it tries another leadership transfer. */
#define STALLED_TRANSFER_TIMEOUTS 4

KL_METRIC(vote_gauge, "klamm_quorum_has_vote", KL_GAUGE,
          .help = "1 once this node has caught up and may vote, in a quorum of several.");

enum raft_instance_state {
    INSTANCE_UNINITIALISED, /* raft_init has not succeeded. */
    INSTANCE_INITIALISED,   /* raft_init has succeeded, so raft_close is needed. */
    INSTANCE_RUNNING,       /* raft_start has succeeded too. */
    INSTANCE_CLOSED,        /* Closing, or closed. */
};

struct kl_raft_thread {
    const struct kl_quorum_context *context;
    const char *path;
    const struct kl_membership *membership;
    struct kl_raft_thread_events events;
    struct kl_loop *loop;
    int64_t election_timeout_ms;

    struct raft raft;
    struct raft_fsm fsm;
    struct kl_raft_io io;
    struct kl_peers peers;
    struct kl_voter_recovery recovery;
    _Atomic int64_t voter_raft_ids[KL_MAX_VOTERS]; /* Read by any thread. 0 for a free slot. */
    struct kl_timer tick;
    enum raft_instance_state state;

    /* The role that was last reported through the events. */
    uint64_t leadership_id;
    bool accepts_proposals;
    raft_term notified_term;
    int32_t notified_leader_id;

    struct raft_barrier barrier;
    raft_term barrier_term; /* The term of the pending barrier, or 0 if none is pending. */
    struct raft_change change;
    bool is_changing_membership;
    struct raft_transfer transfer;
    atomic_bool is_stalled;
    /* Limits how fast leadership moves among the voters if all of them are stalled. */
    int64_t next_stalled_transfer_ms;

    /* The most recent leader from which this voter, under its current raft id, received
     * AppendEntries. */
    raft_id leader_raft_id;
    raft_term leader_term;
    int64_t leader_heard_at_ms;

    struct kl_latch *transfer_done; /* Non-NULL during a requested leadership transfer. */
    struct kl_timer transfer_timer;
    int64_t transfer_deadline_ms;
    struct kl_latch *closed;
};

static int32_t epoch_of(const struct kl_raft_thread *thread, raft_term term)
{
    return (int32_t)KL_MIN(thread->membership->bootstrap_config.epoch_base + term,
                           (raft_term)INT32_MAX);
}

static bool is_leader(struct kl_raft_thread *thread)
{
    return thread->state == INSTANCE_RUNNING && raft_state(&thread->raft) == RAFT_LEADER;
}

static void notify_follower(struct kl_raft_thread *thread, int32_t leader_id)
{
    const raft_term term = raft_current_term(&thread->raft);
    if (thread->accepts_proposals || term != thread->notified_term ||
        leader_id != thread->notified_leader_id) {
        thread->accepts_proposals = false;
        thread->notified_term = term;
        thread->notified_leader_id = leader_id;
        thread->events.on_follower(thread->events.arg, leader_id, epoch_of(thread, term));
    }
}

/* Calls on_follower if the term or the leader has changed. It only reads libraft's state, so it is
 * safe inside libraft's callbacks. */
static void notify_role_change(struct kl_raft_thread *thread)
{
    if (thread->state != INSTANCE_RUNNING ||
        (thread->accepts_proposals && is_leader(thread) &&
         raft_current_term(&thread->raft) == thread->notified_term)) {
        return;
    }

    /* raft_leader is not used here, because it still returns the old leader after a vote request
     * has raised the term. Kafka's brokers fail if they learn of two leaders for one epoch. */
    const bool has_leader = raft_state(&thread->raft) == RAFT_FOLLOWER &&
                            thread->leader_raft_id != 0 &&
                            thread->leader_term == raft_current_term(&thread->raft);
    notify_follower(thread, has_leader ? kl_raft_id_node((int64_t)thread->leader_raft_id) : -1);
}

static void on_barrier_passed(struct raft_barrier *barrier, int status)
{
    struct kl_raft_thread *thread = KL_CONTAINER_OF(barrier, struct kl_raft_thread, barrier);
    const raft_term term = thread->barrier_term;
    thread->barrier_term = 0;
    if (status == 0 && is_leader(thread) && raft_current_term(&thread->raft) == term &&
        !thread->transfer_done) {
        thread->accepts_proposals = true;
        thread->notified_term = term;
        thread->events.on_leader_ready(thread->events.arg, ++thread->leadership_id,
                                       epoch_of(thread, term));
    }
}

static void on_membership_changed(struct raft_change *change, int status)
{
    (void)status; /* The next tick checks the configuration again, and retries if needed. */
    KL_CONTAINER_OF(change, struct kl_raft_thread, change)->is_changing_membership = false;
}

static void reconcile_membership(struct kl_raft_thread *thread)
{
    int64_t alive[KL_MAX_VOTERS];
    size_t alive_count = 0;
    for (size_t i = 0; i < thread->peers.count; i++) {
        if (kl_peers_is_alive(&thread->peers, thread->peers.items[i].raft_id)) {
            alive[alive_count++] = thread->peers.items[i].raft_id;
        }
    }
    struct raft *raft = &thread->raft;
    const struct kl_membership_change step =
        kl_membership_change_next(&raft->configuration, alive, alive_count);
    const raft_id id = (raft_id)step.raft_id;
    const char *description = NULL;
    int result = 0;
    switch (step.action) {
    case KL_MEMBERSHIP_KEEP:
        return;
    case KL_MEMBERSHIP_REMOVE:
        result = raft_remove(raft, &thread->change, id, on_membership_changed);
        description = "has lost its files, so its old raft id is removed from the quorum";
        break;
    case KL_MEMBERSHIP_ADD:
        result = raft_add(raft, &thread->change, id, kl_raft_address_of(step.raft_id).text,
                          on_membership_changed);
        description = "is admitted to the quorum";
        break;
    case KL_MEMBERSHIP_PROMOTE:
        result = raft_assign(raft, &thread->change, id, RAFT_VOTER, on_membership_changed);
        description = "gets a vote as soon as it has caught up";
        break;
    }
    thread->is_changing_membership = result == 0;
    if (thread->is_changing_membership) {
        KL_INFO(QUORUM, "node %d %s", kl_raft_id_node(step.raft_id), description);
    }
}

/* Reports a role change and, on a new leader, starts the barrier. Call it after anything that may
 * have changed libraft's state, but never from inside a libraft callback. */
static void update_role(struct kl_raft_thread *thread)
{
    notify_role_change(thread);

    /* No barrier is started after a storage failure: workarounds.c then fails every send, and
     * raft_barrier would free its entry twice. */
    if (is_leader(thread) && !thread->accepts_proposals && thread->barrier_term == 0 &&
        !thread->transfer_done && !kl_workarounds_failure(&thread->io.workarounds) &&
        raft_barrier(&thread->raft, &thread->barrier, on_barrier_passed) == 0) {
        thread->barrier_term = raft_current_term(&thread->raft);
    }
}

static void send_request(struct kl_raft_thread *thread, int32_t node_id,
                         struct kl_quorum_message_request *request)
{
    if (kl_workarounds_failure(&thread->io.workarounds)) {
        return; /* The attached report could contain a term that was never stored. */
    }
    kl_voter_recovery_record_progress(&thread->recovery);
    kl_voter_recovery_add_report(&thread->recovery, node_id, request);
    kl_peers_send(&thread->peers, node_id, request);
}

static void send_message(struct kl_raft_io *io, const struct raft_message *message)
{
    struct kl_raft_thread *thread = KL_CONTAINER_OF(io, struct kl_raft_thread, io);
    if (thread->state == INSTANCE_RUNNING && kl_voter_recovery_allows(&thread->recovery, message)) {
        struct kl_arena arena = { 0 };
        struct kl_quorum_message_request request = kl_quorum_message_request_defaults;
        kl_raft_message_encode(message, &arena, &request);
        send_request(thread, kl_raft_id_node(request.to_raft_id), &request);
        kl_arena_fini(&arena);
    }
}

static void before_truncation(struct kl_raft_io *io)
{
    kl_voter_recovery_record_progress(&KL_CONTAINER_OF(io, struct kl_raft_thread, io)->recovery);
}

static void send_progress_report(struct kl_raft_thread *thread, int32_t node_id)
{
    struct kl_quorum_message_request report_only = kl_quorum_message_request_defaults;
    report_only.type = KL_RAFT_PROGRESS_REPORT;
    send_request(thread, node_id, &report_only);
}

/* Sends a message that carries only this voter's report to each voter that was sent
 * nothing since the last tick. These keep the reports current between followers, tell the leader
 * about a new raft id, and detect that the leader's process has exited. */
static void send_progress_reports(struct kl_raft_thread *thread)
{
    for (size_t i = 0; i < thread->peers.count; i++) {
        struct kl_peer_voter *peer = &thread->peers.items[i];
        if (!peer->was_sent_to) {
            send_progress_report(thread, peer->node_id);
        }
        peer->was_sent_to = false;
    }
}

/* Shortens failover. In libraft a follower rejects every candidate until its own election timeout
 * has expired, and the rejected candidate then waits another full timeout. So a follower starts an
 * election as soon as its connection to the leader is lost, and a candidate retries at every tick.
 * These attempts are pre-votes, which do not raise the term and cannot depose a working leader. */
static void start_election_early(struct kl_raft_thread *thread)
{
    struct raft *raft = &thread->raft;
    if (thread->leader_raft_id == 0 || thread->leader_term != raft_current_term(raft) ||
        raft_role(raft) != RAFT_VOTER) {
        return;
    }
    const int32_t leader_id = kl_raft_id_node((int64_t)thread->leader_raft_id);
    if (raft_state(raft) == RAFT_CANDIDATE) {
        kl_workarounds_expire_election_timer(&thread->io.workarounds);
    } else if (kl_peers_is_down(&thread->peers, leader_id)) {
        KL_LOG_LIMITED(QUORUM, INFO, "standing for election, since node %d is down", leader_id);
        kl_workarounds_expire_election_timer(&thread->io.workarounds);
    }
}

/* The live voter with the highest match index, or 0 if there is none. */
static raft_id choose_transfer_target(struct kl_raft_thread *thread)
{
    const struct raft_configuration *configuration = &thread->raft.configuration;
    raft_id target = 0;
    raft_index best_index = 0;
    for (unsigned i = 0; i < configuration->n; i++) {
        const struct raft_server *server = &configuration->servers[i];
        raft_index index = 0;
        if (server->role == RAFT_VOTER && kl_peers_is_alive(&thread->peers, (int64_t)server->id) &&
            raft_match_index(&thread->raft, server->id, &index) == 0 && index >= best_index) {
            target = server->id;
            best_index = index;
        }
    }
    return target;
}

void kl_raft_thread_set_stalled(struct kl_raft_thread *thread, bool is_stalled)
{
    atomic_store(&thread->is_stalled, is_stalled);
}

static void transfer_while_stalled(struct kl_raft_thread *thread)
{
    const int64_t now_ms = kl_loop_now_ms(thread->loop);
    const raft_id target = thread->raft.transfer ? 0 : choose_transfer_target(thread);
    if (target != 0 && now_ms >= thread->next_stalled_transfer_ms &&
        raft_transfer(&thread->raft, &thread->transfer, target, NULL) == 0) {
        KL_WARN(QUORUM,
                "transferring leadership to node %d, because this node cannot store metadata",
                kl_raft_id_node((int64_t)target));
        thread->next_stalled_transfer_ms =
            now_ms + STALLED_TRANSFER_TIMEOUTS * thread->election_timeout_ms;
        notify_follower(thread, -1);
    }
}

static void publish_voters(struct kl_raft_thread *thread)
{
    const struct raft_configuration *configuration = &thread->raft.configuration;
    for (unsigned i = 0; i < KL_MAX_VOTERS; i++) {
        const bool is_voter = i < configuration->n && configuration->servers[i].role == RAFT_VOTER;
        thread->voter_raft_ids[i] = is_voter ? (int64_t)configuration->servers[i].id : 0;
    }
    kl_series_set(kl_metric_series(&vote_gauge), kl_voter_recovery_has_vote(&thread->recovery));
}

bool kl_raft_thread_is_voter(struct kl_raft_thread *thread, int64_t raft_id)
{
    for (size_t i = 0; i < KL_MAX_VOTERS; i++) {
        if (thread->voter_raft_ids[i] == raft_id) {
            return true;
        }
    }
    return false;
}

static void fail_as_duplicate(struct kl_raft_thread *thread)
{
    char *message = kl_format(
        "another process is running as voter %d: voter %d reaches it, and not this one, at the "
        "address in controller.quorum.voters. Stop that process first, or correct node.id",
        thread->context->node->id, thread->peers.duplicate_reported_by);
    thread->events.on_failed(thread->events.arg, message);
    free(message);
}

static void on_tick(struct kl_timer *timer)
{
    struct kl_raft_thread *thread = KL_CONTAINER_OF(timer, struct kl_raft_thread, tick);
    const int64_t interval_ms = thread->election_timeout_ms / HEARTBEATS_PER_ELECTION_TIMEOUT;

    const char *failure = kl_workarounds_failure(&thread->io.workarounds);
    if (failure) {
        thread->events.on_failed(thread->events.arg, failure);
        return;
    }
    /* Fail as a duplicate only if no voter has sent this process a message. If any has, this
     * process may be the original, and the reporting voter may be resolving the host name to a copy
     * by mistake. That must not stop the original. */
    if (thread->peers.duplicate_reported_by >= 0 &&
        !kl_voter_recovery_has_heard_any(&thread->recovery)) {
        fail_as_duplicate(thread);
        return;
    }
    kl_voter_recovery_tick(&thread->recovery);
    send_progress_reports(thread);
    if (is_leader(thread) && atomic_load(&thread->is_stalled)) {
        transfer_while_stalled(thread);
    }
    if (!is_leader(thread) &&
        kl_loop_now_ms(thread->loop) - thread->leader_heard_at_ms > 2 * interval_ms) {
        start_election_early(thread);
    }
    update_role(thread);
    if (thread->accepts_proposals && !thread->is_changing_membership) {
        reconcile_membership(thread);
    }
    publish_voters(thread);
    kl_timer_start(timer, interval_ms);
}

static int apply(struct raft_fsm *fsm, const struct raft_buffer *entry, void **result)
{
    struct kl_raft_thread *thread = fsm->data;
    struct kl_bytes rest = { entry->base, entry->len };
    struct kl_bytes batch = rest;
    struct kl_batch_header header;
    *result = NULL;
    notify_role_change(thread);
    if (thread->state == INSTANCE_RUNNING) {
        kl_voter_recovery_record_progress(&thread->recovery);
    }

    /* Strip the entry's zero padding. An entry that is not a valid batch is passed on unchanged,
     * and the metadata log reports the error. */
    if (kl_batch_next(&rest, &batch, &header, NULL) != KL_OK) {
        batch = rest;
    }
    thread->events.on_committed(thread->events.arg, batch);
    return 0;
}

/* Returns a snapshot without data. The metadata state belongs to the control loop, so io.c requests
 * it asynchronously when libraft stores the snapshot. */
static int take_empty_snapshot(struct raft_fsm *fsm, struct raft_buffer *buffers[], unsigned *count)
{
    const struct kl_raft_thread *thread = fsm->data;
    *buffers = NULL;
    *count = 0;
    return kl_workarounds_may_snapshot(&thread->io.workarounds) ? 0 : RAFT_BUSY;
}

static int restore(struct raft_fsm *fsm, struct raft_buffer *state)
{
    struct kl_raft_thread *thread = fsm->data;
    notify_role_change(thread);
    thread->events.on_restored(thread->events.arg, (struct kl_bytes){ state->base, state->len });
    raft_free(state->base);
    return 0;
}

static void configure_raft(struct kl_raft_thread *thread)
{
    struct raft *raft = &thread->raft;
    const unsigned timeout_ms = (unsigned)thread->election_timeout_ms;
    const unsigned entries =
        (unsigned)kl_config_int(thread->context->config, KL_SET_KLAMM_QUORUM_SNAPSHOT_ENTRIES);
    raft_set_election_timeout(raft, timeout_ms);
    raft_set_heartbeat_timeout(raft, timeout_ms / HEARTBEATS_PER_ELECTION_TIMEOUT);
    raft_set_install_snapshot_timeout(raft, timeout_ms * SNAPSHOT_RESEND_TIMEOUTS);
    raft_set_pre_vote(raft, true);

    /* libraft seeds its election timeouts from the clock, so voters that start together could pick
     * the same timeouts. */
    raft_seed(raft, (unsigned)kl_random_u64());

    raft_set_snapshot_threshold(raft, entries);
    raft_set_snapshot_trailing(raft, entries);

    /* The default threshold requires more reserved disk space than Klamm's small Raft segments
     * preallocate. */
    raft_set_capacity_threshold(raft, 0);
}

static enum kl_status start_raft(struct kl_raft_thread *thread, struct kl_error *error)
{
    const int64_t own_id = thread->membership->raft_id;
    thread->io.send = send_message;
    thread->io.before_truncation = before_truncation;
    thread->io.on_state_needed = thread->events.on_state_needed;
    thread->io.arg = thread->events.arg;
    const enum kl_status status = kl_raft_io_open(&thread->io, thread->path, thread->loop, error);
    if (status != KL_OK) {
        return status;
    }
    thread->fsm = (struct raft_fsm){ 1, thread, apply, take_empty_snapshot, restore };
    int result = raft_init(&thread->raft, &thread->io.workarounds.io, &thread->fsm, (raft_id)own_id,
                           kl_raft_address_of(own_id).text);
    if (result == 0) {
        thread->state = INSTANCE_INITIALISED;
        configure_raft(thread);
        result = raft_start(&thread->raft);
    }
    if (result == 0) {
        return KL_OK;
    }
    const char *cause = raft_errmsg(&thread->raft);
    return kl_fail(error, KL_IO, "libraft cannot use %s: %s. %s", thread->path,
                   cause[0] ? cause : raft_strerror(result),
                   strstr(cause, "io_setup")
                       ? "It needs the io_setup system call: check fs.aio-max-nr and seccomp"
                       : "If it is damaged, remove it, and this voter will rejoin the quorum");
}

static void start(void *arg)
{
    struct kl_raft_thread *thread = arg;
    struct kl_error error;
    kl_peers_open(&thread->peers, thread->context, thread->membership, thread->loop,
                  thread->election_timeout_ms);
    const struct kl_log *log = kl_metadata_log_partition(thread->context->metadata_log);
    if (kl_quorum_state_block_kafka(kl_log_identity(log)->path, &error) != KL_OK ||
        start_raft(thread, &error) != KL_OK) {
        thread->events.on_failed(thread->events.arg, error.message);
        return;
    }
    int32_t peer_ids[KL_MAX_VOTERS];
    for (size_t i = 0; i < thread->peers.count; i++) {
        peer_ids[i] = thread->peers.items[i].node_id;
    }
    kl_voter_recovery_open(&thread->recovery, &thread->raft, &thread->io.workarounds, peer_ids,
                           thread->peers.count);
    thread->state = INSTANCE_RUNNING;
    on_tick(&thread->tick);
}

struct kl_raft_thread *kl_raft_thread_open(const struct kl_quorum_context *context,
                                           const char *path, const struct kl_membership *membership,
                                           const struct kl_raft_thread_events *events)
{
    struct kl_raft_thread *thread = KL_NEW(struct kl_raft_thread);
    thread->context = context;
    thread->path = path;
    thread->membership = membership;
    thread->events = *events;
    thread->election_timeout_ms =
        KL_MAX(kl_config_long(context->config, KL_SET_CONTROLLER_QUORUM_ELECTION_TIMEOUT_MS),
               kl_config_long(context->config, KL_SET_CONTROLLER_QUORUM_FETCH_TIMEOUT_MS));
    thread->notified_leader_id = -1;
    thread->loop = kl_loop_new("raft");
    kl_timer_init(&thread->tick, thread->loop, on_tick);
    kl_loop_call(thread->loop, start, thread);
    kl_loop_start(thread->loop);
    return thread;
}

/* A proposal, a message or snapshot data, posted to the Raft thread. */
struct thread_task {
    struct kl_task task;
    struct kl_raft_thread *thread;
    struct raft_buffer buffer;
    uint64_t leadership_id;
    struct raft_apply request;
    struct raft_message message;
    int64_t to_raft_id;
    struct kl_uuid incarnation_id;
    struct kl_voter_report report;
};

static void post(struct thread_task work)
{
    struct thread_task *copy = kl_memdup(&work, sizeof(work));
    kl_loop_post(work.thread->loop, &copy->task);
}

static void on_proposal_done(struct raft_apply *request, int status, void *result)
{
    /* A proposal fails only if leadership is lost, which notify_role_change reports. */
    (void)status;
    (void)result;
    free(KL_CONTAINER_OF(request, struct thread_task, request));
}

static void propose(struct kl_task *task)
{
    struct thread_task *work = KL_CONTAINER_OF(task, struct thread_task, task);
    struct kl_raft_thread *thread = work->thread;
    notify_role_change(thread);
    if (thread->state == INSTANCE_RUNNING && thread->accepts_proposals &&
        work->leadership_id == thread->leadership_id) {
        const int result =
            raft_apply(&thread->raft, &work->request, &work->buffer, 1, on_proposal_done);
        if (result == 0) {
            return;
        }
        KL_WARN(QUORUM, "libraft refused a batch: %s", raft_strerror(result));
        notify_follower(thread, -1);
        if (result != RAFT_NOTLEADER && result != RAFT_NOSPACE) {
            /* After these errors, libraft has already freed the buffer. */
            work->buffer.base = NULL;
        }
    }
    raft_free(work->buffer.base);
    free(work);
}

void kl_raft_thread_propose(struct kl_raft_thread *thread, uint64_t leadership_id,
                            struct kl_bytes batch)
{
    post((struct thread_task){ { propose }, thread, kl_raft_buffer_of(batch), leadership_id });
}

/* Verifies the sender's incarnation and processes its report. Returns whether the message should be
 * passed to libraft. */
static bool accept_message(struct kl_raft_thread *thread, const struct thread_task *work)
{
    const struct raft_message *message = &work->message;
    const int32_t node_id = kl_raft_id_node((int64_t)message->server_id);
    if (kl_incarnations_check(thread->context->incarnations, node_id, work->incarnation_id) !=
        KL_INCARNATION_CURRENT) {
        if (kl_peers_verify(&thread->peers, node_id, work->incarnation_id)) {
            send_progress_report(thread, node_id);
        }
        return false;
    }
    kl_peers_record_contact(&thread->peers, (int64_t)message->server_id);
    kl_voter_recovery_on_report(&thread->recovery, &work->report);

    /* A message addressed to this node's previous raft id must not be answered under the new id. */
    return work->to_raft_id == thread->membership->raft_id &&
           (int)message->type != KL_RAFT_PROGRESS_REPORT &&
           kl_voter_recovery_allows(&thread->recovery, message);
}

static void deliver(struct kl_raft_thread *thread, struct raft_message *message)
{
    const struct kl_raft_address address = kl_raft_address_of((int64_t)message->server_id);
    if (message->type == RAFT_APPEND_ENTRIES &&
        message->append_entries.term >= raft_current_term(&thread->raft)) {
        thread->leader_raft_id = message->server_id;
        thread->leader_term = message->append_entries.term;
        thread->leader_heard_at_ms = kl_loop_now_ms(thread->loop);
        kl_voter_recovery_on_leader_commit(&thread->recovery,
                                           message->append_entries.leader_commit);
    }
    message->server_address = address.text;
    kl_workarounds_receive(&thread->io.workarounds, message);
    message->server_address = NULL;
}

static void receive(struct kl_task *task)
{
    struct thread_task *work = KL_CONTAINER_OF(task, struct thread_task, task);
    struct kl_raft_thread *thread = work->thread;
    if (thread->state == INSTANCE_RUNNING && accept_message(thread, work)) {
        deliver(thread, &work->message);
    } else {
        kl_raft_message_fini(&work->message);
    }
    update_role(thread);
    free(work);
}

void kl_raft_thread_receive(struct kl_raft_thread *thread, struct raft_message *message,
                            const struct kl_quorum_message_request *request)
{
    post((struct thread_task){
        .task = { receive },
        .thread = thread,
        .message = *message,
        .to_raft_id = request->to_raft_id,
        .incarnation_id = request->incarnation_id,
        .report = kl_voter_report_of(request),
    });
}

static void provide_state(struct kl_task *task)
{
    struct thread_task *work = KL_CONTAINER_OF(task, struct thread_task, task);
    struct kl_raft_thread *thread = work->thread;
    struct kl_error error;
    if (thread->state != INSTANCE_RUNNING) {
        raft_free(work->buffer.base);
    } else if (kl_raft_io_provide_state(&thread->io, work->buffer, &error) != KL_OK) {
        thread->events.on_failed(thread->events.arg, error.message);
    }
    free(work);
}

void kl_raft_thread_provide_state(struct kl_raft_thread *thread, struct kl_bytes state)
{
    post((struct thread_task){ { provide_state }, thread, kl_raft_buffer_of(state) });
}

static void end_transfer(struct kl_raft_thread *thread)
{
    struct kl_latch *latch = thread->transfer_done;
    thread->transfer_done = NULL;
    kl_timer_stop(&thread->transfer_timer);
    if (latch) {
        kl_latch_open(latch);
    }
}

static void on_transferred(struct raft_transfer *transfer)
{
    end_transfer(KL_CONTAINER_OF(transfer, struct kl_raft_thread, transfer));
}

static void check_transfer(struct kl_timer *timer)
{
    struct kl_raft_thread *thread = KL_CONTAINER_OF(timer, struct kl_raft_thread, transfer_timer);
    if (kl_loop_now_ms(thread->loop) < thread->transfer_deadline_ms &&
        kl_peers_is_alive(&thread->peers, (int64_t)thread->transfer.id)) {
        kl_timer_start(timer, TRANSFER_CHECK_MS);
    } else {
        end_transfer(thread);
    }
}

struct blocking_call {
    struct kl_raft_thread *thread;
    struct kl_latch done;
};

static void transfer_leadership(void *arg)
{
    struct blocking_call *call = arg;
    struct kl_raft_thread *thread = call->thread;
    const raft_id target =
        is_leader(thread) && !thread->raft.transfer ? choose_transfer_target(thread) : 0;
    if (target == 0 ||
        raft_transfer(&thread->raft, &thread->transfer, target, on_transferred) != 0) {
        kl_latch_open(&call->done);
        return;
    }
    KL_INFO(QUORUM, "transferring leadership to node %d", kl_raft_id_node((int64_t)target));
    thread->transfer_done = &call->done;
    kl_timer_init(&thread->transfer_timer, thread->loop, check_transfer);
    kl_timer_start(&thread->transfer_timer, TRANSFER_CHECK_MS);
    thread->transfer_deadline_ms = kl_loop_now_ms(thread->loop) + TRANSFER_TIMEOUT_MS;
    notify_follower(thread, -1);
}

static void run_and_wait(struct kl_raft_thread *thread, void (*run)(void *))
{
    struct blocking_call call = { .thread = thread };
    kl_latch_init(&call.done);
    kl_loop_call(thread->loop, run, &call);
    kl_latch_wait(&call.done);
}

void kl_raft_thread_transfer_leadership(struct kl_raft_thread *thread)
{
    run_and_wait(thread, transfer_leadership);
}

static void on_closed(struct raft *raft)
{
    kl_latch_open(KL_CONTAINER_OF(raft, struct kl_raft_thread, raft)->closed);
}

static void close_raft(void *arg)
{
    struct blocking_call *call = arg;
    struct kl_raft_thread *thread = call->thread;
    const bool needs_close = thread->state != INSTANCE_UNINITIALISED;
    thread->state = INSTANCE_CLOSED;
    thread->closed = &call->done;
    kl_timer_stop(&thread->tick);
    kl_peers_close(&thread->peers);
    kl_voter_recovery_close(&thread->recovery);
    if (needs_close) {
        raft_close(&thread->raft, on_closed);
    } else {
        on_closed(&thread->raft);
    }
}

void kl_raft_thread_close(struct kl_raft_thread *thread)
{
    run_and_wait(thread, close_raft);
}

void kl_raft_thread_free(struct kl_raft_thread *thread)
{
    kl_loop_stop(thread->loop);
    kl_loop_free(thread->loop);
    kl_raft_io_fini(&thread->io);
    free(thread);
}
