#include "libraft/raft_thread.h"

#include "klamm/base/latch.h"
#include "klamm/base/logging.h"
#include "klamm/config/config.h"
#include "klamm/record/batch.h"
#include "libraft/io.h"
#include "libraft/membership_change.h"
#include "libraft/message_codec.h"
#include "libraft/peers.h"
#include "libraft/raft_id.h"
#include "libraft/voter_recovery.h"

#define HEARTBEATS_PER_ELECTION_TIMEOUT 5

/* A hand-over takes a few milliseconds, unless the heir has just died or frozen. */
#define HAND_OVER_MS 500
#define HAND_OVER_CHECK_MS 10

/* How many election timeouts the leader waits before it sends a snapshot again. */
#define SNAPSHOT_PATIENCE 4

/* And how many a stalled leader waits before it offers the lead again. */
#define OFFER_PATIENCE 4

KL_METRIC(vote_gauge, "klamm_quorum_has_vote", KL_GAUGE,
          .help = "1 once this node has caught up and may vote, in a quorum of several.");

struct kl_engine {
    struct kl_quorum *quorum;
    const char *path;
    const struct kl_membership *membership;
    struct kl_engine_events events;
    struct kl_loop *loop;
    int64_t election_timeout_ms;

    struct raft raft;
    struct raft_fsm fsm;
    struct kl_raft_io io;
    struct kl_peers peers;
    struct kl_voter_recovery recovery;
    _Atomic int64_t voter_raft_ids[KL_MAX_VOTERS]; /* Read by any thread. 0 for a free slot. */
    struct kl_timer tick;
    bool is_initialised; /* raft needs closing. */
    bool is_running;

    /* What was last told. */
    uint64_t reign;
    bool is_reigning;
    raft_term told_term;
    int32_t told_leader_id;

    struct raft_barrier barrier;
    raft_term barrier_term; /* 0 unless the barrier is out. */
    struct raft_change change;
    bool is_changing;
    struct raft_transfer transfer;
    atomic_bool is_stalled;
    int64_t next_offer_ms; /* If every voter is stalled, the lead should not spin among them. */

    /* The newest leader that has spoken to this raft id. */
    raft_id led_by;
    raft_term led_in_term;
    int64_t led_at_ms;

    struct kl_latch *handed_over; /* Set while the lead is on offer. */
    struct kl_timer hand_over_timer;
    int64_t hand_over_by_ms;
    struct kl_latch *closed;
};

static int32_t epoch_of(const struct kl_engine *engine, raft_term term)
{
    return (int32_t)KL_MIN(engine->membership->charter.epoch_base + term, (raft_term)INT32_MAX);
}

static bool is_leader(struct kl_engine *engine)
{
    return engine->is_running && raft_state(&engine->raft) == RAFT_LEADER;
}

static void tell_following(struct kl_engine *engine, int32_t leader_id)
{
    const raft_term term = raft_current_term(&engine->raft);
    if (engine->is_reigning || term != engine->told_term || leader_id != engine->told_leader_id) {
        engine->is_reigning = false;
        engine->told_term = term;
        engine->told_leader_id = leader_id;
        engine->events.on_following(engine->events.arg, leader_id, epoch_of(engine, term));
    }
}

/* Only reads libraft's state, so it is safe inside libraft's callbacks. */
static void tell_changes(struct kl_engine *engine)
{
    if (!engine->is_running || (engine->is_reigning && is_leader(engine) &&
                                raft_current_term(&engine->raft) == engine->told_term)) {
        return;
    }

    /* raft_leader goes on naming the old leader when a vote raises the term, and Kafka's brokers
     * fail if they hear of two leaders for one epoch. */
    const bool is_led = raft_state(&engine->raft) == RAFT_FOLLOWER && engine->led_by != 0 &&
                        engine->led_in_term == raft_current_term(&engine->raft);
    tell_following(engine, is_led ? kl_raft_id_node((int64_t)engine->led_by) : -1);
}

static void on_barrier_passed(struct raft_barrier *barrier, int status)
{
    struct kl_engine *engine = KL_CONTAINER_OF(barrier, struct kl_engine, barrier);
    const raft_term term = engine->barrier_term;
    engine->barrier_term = 0;
    if (status == 0 && is_leader(engine) && raft_current_term(&engine->raft) == term &&
        !engine->handed_over) {
        engine->is_reigning = true;
        engine->told_term = term;
        engine->events.on_reign(engine->events.arg, ++engine->reign, epoch_of(engine, term));
    }
}

static void on_roster_changed(struct raft_change *change, int status)
{
    (void)status; /* The next tick looks at the configuration again. */
    KL_CONTAINER_OF(change, struct kl_engine, change)->is_changing = false;
}

static void mend_roster(struct kl_engine *engine)
{
    int64_t present[KL_MAX_VOTERS];
    size_t present_count = 0;
    for (size_t i = 0; i < engine->peers.count; i++) {
        if (kl_peers_have(&engine->peers, engine->peers.items[i].raft_id)) {
            present[present_count++] = engine->peers.items[i].raft_id;
        }
    }
    struct raft *raft = &engine->raft;
    const struct kl_roster_step step = kl_roster_next(&raft->configuration, present, present_count);
    const raft_id id = (raft_id)step.raft_id;
    const char *news = NULL;
    int result = 0;
    switch (step.action) {
    case KL_ROSTER_KEEP:
        return;
    case KL_ROSTER_REMOVE:
        result = raft_remove(raft, &engine->change, id, on_roster_changed);
        news = "has lost its files, and with them its vote";
        break;
    case KL_ROSTER_ADD:
        result = raft_add(raft, &engine->change, id, kl_raft_address_of(step.raft_id).text,
                          on_roster_changed);
        news = "is admitted to the quorum";
        break;
    case KL_ROSTER_PROMOTE:
        result = raft_assign(raft, &engine->change, id, RAFT_VOTER, on_roster_changed);
        news = "gets a vote as soon as it has caught up";
        break;
    }
    engine->is_changing = result == 0;
    if (engine->is_changing) {
        KL_INFO(QUORUM, "node %d %s", kl_raft_id_node(step.raft_id), news);
    }
}

/* Runs after whatever may have changed libraft's state, and never inside libraft. */
static void advance(struct kl_engine *engine)
{
    tell_changes(engine);

    /* After a failure the guards refuse to send, and raft_barrier would then free its entry twice.
     */
    if (is_leader(engine) && !engine->is_reigning && engine->barrier_term == 0 &&
        !engine->handed_over && !kl_guards_failure(&engine->io.guarded) &&
        raft_barrier(&engine->raft, &engine->barrier, on_barrier_passed) == 0) {
        engine->barrier_term = raft_current_term(&engine->raft);
    }
}

static void send_request(struct kl_engine *engine, int32_t node_id,
                         struct kl_quorum_message_request *request)
{
    if (kl_guards_failure(&engine->io.guarded)) {
        return; /* The report could name a term that was never stored. */
    }
    kl_voter_recovery_record_progress(&engine->recovery);
    kl_voter_recovery_add_report(&engine->recovery, node_id, request);
    kl_peers_send(&engine->peers, node_id, request);
}

static void send_message(struct kl_raft_io *io, const struct raft_message *message)
{
    struct kl_engine *engine = KL_CONTAINER_OF(io, struct kl_engine, io);
    if (engine->is_running && kl_voter_recovery_allows(&engine->recovery, message)) {
        struct kl_arena arena = { 0 };
        struct kl_quorum_message_request request = kl_quorum_message_request_defaults;
        kl_wire_encode(message, &arena, &request);
        send_request(engine, kl_raft_id_node(request.to_raft_id), &request);
        kl_arena_fini(&arena);
    }
}

static void before_truncation(struct kl_raft_io *io)
{
    kl_voter_recovery_record_progress(&KL_CONTAINER_OF(io, struct kl_engine, io)->recovery);
}

static void send_hello(struct kl_engine *engine, int32_t node_id)
{
    struct kl_quorum_message_request hello = kl_quorum_message_request_defaults;
    hello.type = KL_WIRE_HELLO;
    send_request(engine, node_id, &hello);
}

/* Sends a hello to each voter that was sent nothing since the last tick. That keeps the reports
 * current between followers, tells the leader of a new raft id, and shows whether the leader's
 * process is still there. */
static void send_hellos(struct kl_engine *engine)
{
    for (size_t i = 0; i < engine->peers.count; i++) {
        struct kl_peer_voter *peer = &engine->peers.items[i];
        if (!peer->was_sent_to) {
            send_hello(engine, peer->node_id);
        }
        peer->was_sent_to = false;
    }
}

/* A follower turns every candidate down until its own timeout has run out, and the candidate then
 * waits a whole timeout more. So a follower gives up a dead leader at once, and a candidate asks
 * again at every tick. Until the term rises these are pre-votes, which depose nobody. */
static void hasten_election(struct kl_engine *engine)
{
    struct raft *raft = &engine->raft;
    if (engine->led_by == 0 || engine->led_in_term != raft_current_term(raft) ||
        raft_role(raft) != RAFT_VOTER) {
        return;
    }
    const int32_t leader_id = kl_raft_id_node((int64_t)engine->led_by);
    if (raft_state(raft) == RAFT_CANDIDATE) {
        kl_guards_stand_now(&engine->io.guarded);
    } else if (kl_peers_is_down(&engine->peers, leader_id)) {
        KL_LOG_LIMITED(QUORUM, INFO, "standing for election, since node %d is down", leader_id);
        kl_guards_stand_now(&engine->io.guarded);
    }
}

/* The present voter that has the most of our log, or 0. */
static raft_id choose_heir(struct kl_engine *engine)
{
    const struct raft_configuration *configuration = &engine->raft.configuration;
    raft_id heir = 0;
    raft_index best_index = 0;
    for (unsigned i = 0; i < configuration->n; i++) {
        const struct raft_server *server = &configuration->servers[i];
        raft_index index = 0;
        if (server->role == RAFT_VOTER && kl_peers_have(&engine->peers, (int64_t)server->id) &&
            raft_match_index(&engine->raft, server->id, &index) == 0 && index >= best_index) {
            heir = server->id;
            best_index = index;
        }
    }
    return heir;
}

void kl_engine_set_stalled(struct kl_engine *engine, bool is_stalled)
{
    atomic_store(&engine->is_stalled, is_stalled);
}

static void stand_aside(struct kl_engine *engine)
{
    const int64_t now_ms = kl_loop_now_ms(engine->loop);
    const raft_id heir = engine->raft.transfer ? 0 : choose_heir(engine);
    if (heir != 0 && now_ms >= engine->next_offer_ms &&
        raft_transfer(&engine->raft, &engine->transfer, heir, NULL) == 0) {
        KL_WARN(QUORUM, "handing the lead to node %d, since this one cannot store metadata",
                kl_raft_id_node((int64_t)heir));
        engine->next_offer_ms = now_ms + OFFER_PATIENCE * engine->election_timeout_ms;
        tell_following(engine, -1);
    }
}

static void publish_voters(struct kl_engine *engine)
{
    const struct raft_configuration *configuration = &engine->raft.configuration;
    for (unsigned i = 0; i < KL_MAX_VOTERS; i++) {
        const bool is_voter = i < configuration->n && configuration->servers[i].role == RAFT_VOTER;
        engine->voter_raft_ids[i] = is_voter ? (int64_t)configuration->servers[i].id : 0;
    }
    kl_series_set(kl_metric_series(&vote_gauge), kl_voter_recovery_has_vote(&engine->recovery));
}

bool kl_engine_is_voter(struct kl_engine *engine, int64_t raft_id)
{
    for (size_t i = 0; i < KL_MAX_VOTERS; i++) {
        if (engine->voter_raft_ids[i] == raft_id) {
            return true;
        }
    }
    return false;
}

static void fail_as_duplicate(struct kl_engine *engine)
{
    char *message = kl_format(
        "another process is running as voter %d: voter %d reaches it, and not this one, at the "
        "address in controller.quorum.voters. Stop that process first, or correct node.id",
        engine->quorum->node->id, engine->peers.duplicate_reported_by);
    engine->events.on_failed(engine->events.arg, message);
    free(message);
}

static void on_tick(struct kl_timer *timer)
{
    struct kl_engine *engine = KL_CONTAINER_OF(timer, struct kl_engine, tick);
    const int64_t interval_ms = engine->election_timeout_ms / HEARTBEATS_PER_ELECTION_TIMEOUT;

    const char *failure = kl_guards_failure(&engine->io.guarded);
    if (failure) {
        engine->events.on_failed(engine->events.arg, failure);
        return;
    }
    /* A process that the others have already reached goes on. One of them may be following a name
     * that points to a copy by mistake, and that must not stop the original. */
    if (engine->peers.duplicate_reported_by >= 0 &&
        !kl_voter_recovery_has_heard_any(&engine->recovery)) {
        fail_as_duplicate(engine);
        return;
    }
    kl_voter_recovery_tick(&engine->recovery);
    send_hellos(engine);
    if (is_leader(engine) && atomic_load(&engine->is_stalled)) {
        stand_aside(engine);
    }
    if (!is_leader(engine) && kl_loop_now_ms(engine->loop) - engine->led_at_ms > 2 * interval_ms) {
        hasten_election(engine);
    }
    advance(engine);
    if (engine->is_reigning && !engine->is_changing) {
        mend_roster(engine);
    }
    publish_voters(engine);
    kl_timer_start(timer, interval_ms);
}

static int apply(struct raft_fsm *fsm, const struct raft_buffer *entry, void **result)
{
    struct kl_engine *engine = fsm->data;
    struct kl_bytes rest = { entry->base, entry->len };
    struct kl_bytes batch = rest;
    struct kl_batch_header header;
    *result = NULL;
    tell_changes(engine);
    if (engine->is_running) {
        kl_voter_recovery_record_progress(&engine->recovery);
    }

    /* This takes off the padding. The ledger deals with an entry that is no batch. */
    if (kl_batch_next(&rest, &batch, &header, NULL) != KL_OK) {
        batch = rest;
    }
    engine->events.on_committed(engine->events.arg, batch);
    return 0;
}

/* The state is on the control loop, so io.c fetches it when libraft comes to store this. */
static int take_empty_snapshot(struct raft_fsm *fsm, struct raft_buffer *buffers[], unsigned *count)
{
    const struct kl_engine *engine = fsm->data;
    *buffers = NULL;
    *count = 0;
    return kl_guards_may_snapshot(&engine->io.guarded) ? 0 : RAFT_BUSY;
}

static int restore(struct raft_fsm *fsm, struct raft_buffer *state)
{
    struct kl_engine *engine = fsm->data;
    tell_changes(engine);
    engine->events.on_restored(engine->events.arg, (struct kl_bytes){ state->base, state->len });
    raft_free(state->base);
    return 0;
}

static void tune(struct kl_engine *engine)
{
    struct raft *raft = &engine->raft;
    const unsigned timeout_ms = (unsigned)engine->election_timeout_ms;
    const unsigned entries =
        (unsigned)kl_config_int(engine->quorum->config, KL_SET_KLAMM_QUORUM_SNAPSHOT_ENTRIES);
    raft_set_election_timeout(raft, timeout_ms);
    raft_set_heartbeat_timeout(raft, timeout_ms / HEARTBEATS_PER_ELECTION_TIMEOUT);
    raft_set_install_snapshot_timeout(raft, timeout_ms * SNAPSHOT_PATIENCE);
    raft_set_pre_vote(raft, true);

    /* Its own seed comes from the clock, so voters that start together may draw alike. */
    raft_seed(raft, (unsigned)kl_random_u64());

    raft_set_snapshot_threshold(raft, entries);
    raft_set_snapshot_trailing(raft, entries);

    /* The default asks for more room than our small segments reserve. */
    raft_set_capacity_threshold(raft, 0);
}

static enum kl_status start_raft(struct kl_engine *engine, struct kl_error *error)
{
    const int64_t own_id = engine->membership->raft_id;
    engine->io.send = send_message;
    engine->io.before_truncation = before_truncation;
    engine->io.on_state_wanted = engine->events.on_state_wanted;
    engine->io.arg = engine->events.arg;
    const enum kl_status status = kl_raft_io_open(&engine->io, engine->path, engine->loop, error);
    if (status != KL_OK) {
        return status;
    }
    engine->fsm = (struct raft_fsm){ 1, engine, apply, take_empty_snapshot, restore };
    int result = raft_init(&engine->raft, &engine->io.guarded.io, &engine->fsm, (raft_id)own_id,
                           kl_raft_address_of(own_id).text);
    engine->is_initialised = result == 0;
    if (result == 0) {
        tune(engine);
        result = raft_start(&engine->raft);
    }
    if (result == 0) {
        return KL_OK;
    }
    const char *cause = raft_errmsg(&engine->raft);
    return kl_fail(error, KL_IO, "libraft cannot use %s: %s. %s", engine->path,
                   cause[0] ? cause : raft_strerror(result),
                   strstr(cause, "io_setup")
                       ? "It needs the io_setup system call: check fs.aio-max-nr and seccomp"
                       : "If it is damaged, remove it, and this voter joins the others anew");
}

static void start(void *arg)
{
    struct kl_engine *engine = arg;
    struct kl_error error;
    kl_peers_open(&engine->peers, engine->quorum, engine->membership, engine->loop,
                  engine->election_timeout_ms);
    if (start_raft(engine, &error) != KL_OK) {
        engine->events.on_failed(engine->events.arg, error.message);
        return;
    }
    int32_t peer_ids[KL_MAX_VOTERS];
    for (size_t i = 0; i < engine->peers.count; i++) {
        peer_ids[i] = engine->peers.items[i].node_id;
    }
    kl_voter_recovery_open(&engine->recovery, &engine->raft, &engine->io.guarded, peer_ids,
                           engine->peers.count);
    engine->is_running = true;
    on_tick(&engine->tick);
}

struct kl_engine *kl_engine_open(struct kl_quorum *quorum, const char *path,
                                 const struct kl_membership *membership,
                                 const struct kl_engine_events *events)
{
    struct kl_engine *engine = KL_NEW(struct kl_engine);
    engine->quorum = quorum;
    engine->path = path;
    engine->membership = membership;
    engine->events = *events;
    engine->election_timeout_ms =
        KL_MAX(kl_config_long(quorum->config, KL_SET_CONTROLLER_QUORUM_ELECTION_TIMEOUT_MS),
               kl_config_long(quorum->config, KL_SET_CONTROLLER_QUORUM_FETCH_TIMEOUT_MS));
    engine->told_leader_id = -1;
    engine->loop = kl_loop_new("raft");
    kl_timer_init(&engine->tick, engine->loop, on_tick);
    kl_loop_call(engine->loop, start, engine);
    kl_loop_start(engine->loop);
    return engine;
}

/* Something on its way to the engine's loop. */
struct parcel {
    struct kl_task task;
    struct kl_engine *engine;
    struct raft_buffer buffer;
    uint64_t reign;
    struct raft_apply request;
    struct raft_message message;
    int64_t to_raft_id;
    struct kl_uuid incarnation_id;
    struct kl_voter_report report;
};

static void post(struct parcel parcel)
{
    struct parcel *copy = kl_memdup(&parcel, sizeof(parcel));
    kl_loop_post(parcel.engine->loop, &copy->task);
}

static void on_proposal_settled(struct raft_apply *request, int status, void *result)
{
    (void)status; /* It fails only with the leadership, which tell_changes sees. */
    (void)result;
    free(KL_CONTAINER_OF(request, struct parcel, request));
}

static void propose(struct kl_task *task)
{
    struct parcel *parcel = KL_CONTAINER_OF(task, struct parcel, task);
    struct kl_engine *engine = parcel->engine;
    tell_changes(engine);
    if (engine->is_running && engine->is_reigning && parcel->reign == engine->reign) {
        const int result =
            raft_apply(&engine->raft, &parcel->request, &parcel->buffer, 1, on_proposal_settled);
        if (result == 0) {
            return;
        }
        KL_WARN(QUORUM, "libraft refused a batch: %s", raft_strerror(result));
        tell_following(engine, -1);
        if (result != RAFT_NOTLEADER && result != RAFT_NOSPACE) {
            parcel->buffer.base = NULL; /* libraft got far enough to have freed it. */
        }
    }
    raft_free(parcel->buffer.base);
    free(parcel);
}

void kl_engine_propose(struct kl_engine *engine, uint64_t reign, struct kl_bytes batch)
{
    post((struct parcel){ { propose }, engine, kl_raft_buffer_of(batch), reign });
}

/* Takes the sender's report, and returns whether its message should go to libraft. */
static bool admit(struct kl_engine *engine, const struct parcel *parcel)
{
    const struct raft_message *message = &parcel->message;
    const int32_t node_id = kl_raft_id_node((int64_t)message->server_id);
    if (kl_incarnations_check(&engine->quorum->incarnations, node_id, parcel->incarnation_id) !=
        KL_INCARNATION_CURRENT) {
        if (kl_peers_verify(&engine->peers, node_id, parcel->incarnation_id)) {
            send_hello(engine, node_id);
        }
        return false;
    }
    kl_peers_note_heard(&engine->peers, (int64_t)message->server_id);
    kl_voter_recovery_on_report(&engine->recovery, &parcel->report);

    /* What was meant for this node's former raft id must not be answered under the new. */
    return parcel->to_raft_id == engine->membership->raft_id &&
           (int)message->type != KL_WIRE_HELLO &&
           kl_voter_recovery_allows(&engine->recovery, message);
}

static void deliver(struct kl_engine *engine, struct raft_message *message)
{
    const struct kl_raft_address address = kl_raft_address_of((int64_t)message->server_id);
    if (message->type == RAFT_APPEND_ENTRIES &&
        message->append_entries.term >= raft_current_term(&engine->raft)) {
        engine->led_by = message->server_id;
        engine->led_in_term = message->append_entries.term;
        engine->led_at_ms = kl_loop_now_ms(engine->loop);
        kl_voter_recovery_on_leader_commit(&engine->recovery,
                                           message->append_entries.leader_commit);
    }
    message->server_address = address.text;
    kl_guards_receive(&engine->io.guarded, message);
    message->server_address = NULL;
}

static void receive(struct kl_task *task)
{
    struct parcel *parcel = KL_CONTAINER_OF(task, struct parcel, task);
    struct kl_engine *engine = parcel->engine;
    if (engine->is_running && admit(engine, parcel)) {
        deliver(engine, &parcel->message);
    } else {
        kl_raft_message_fini(&parcel->message);
    }
    advance(engine);
    free(parcel);
}

void kl_engine_receive(struct kl_engine *engine, struct raft_message *message,
                       const struct kl_quorum_message_request *request)
{
    post((struct parcel){
        .task = { receive },
        .engine = engine,
        .message = *message,
        .to_raft_id = request->to_raft_id,
        .incarnation_id = request->incarnation_id,
        .report = kl_voter_report_of(request),
    });
}

static void give_state(struct kl_task *task)
{
    struct parcel *parcel = KL_CONTAINER_OF(task, struct parcel, task);
    struct kl_engine *engine = parcel->engine;
    struct kl_error error;
    if (!engine->is_running) {
        raft_free(parcel->buffer.base);
    } else if (kl_raft_io_give_state(&engine->io, parcel->buffer, &error) != KL_OK) {
        engine->events.on_failed(engine->events.arg, error.message);
    }
    free(parcel);
}

void kl_engine_give_state(struct kl_engine *engine, struct kl_bytes state)
{
    post((struct parcel){ { give_state }, engine, kl_raft_buffer_of(state) });
}

static void end_hand_over(struct kl_engine *engine)
{
    struct kl_latch *latch = engine->handed_over;
    engine->handed_over = NULL;
    kl_timer_stop(&engine->hand_over_timer);
    if (latch) {
        kl_latch_open(latch);
    }
}

static void on_handed_over(struct raft_transfer *transfer)
{
    end_hand_over(KL_CONTAINER_OF(transfer, struct kl_engine, transfer));
}

static void check_hand_over(struct kl_timer *timer)
{
    struct kl_engine *engine = KL_CONTAINER_OF(timer, struct kl_engine, hand_over_timer);
    if (kl_loop_now_ms(engine->loop) < engine->hand_over_by_ms &&
        kl_peers_have(&engine->peers, (int64_t)engine->transfer.id)) {
        kl_timer_start(timer, HAND_OVER_CHECK_MS);
    } else {
        end_hand_over(engine);
    }
}

struct order {
    struct kl_engine *engine;
    struct kl_latch done;
};

static void hand_over(void *arg)
{
    struct order *order = arg;
    struct kl_engine *engine = order->engine;
    const raft_id heir = is_leader(engine) && !engine->raft.transfer ? choose_heir(engine) : 0;
    if (heir == 0 || raft_transfer(&engine->raft, &engine->transfer, heir, on_handed_over) != 0) {
        kl_latch_open(&order->done);
        return;
    }
    KL_INFO(QUORUM, "handing the lead to node %d", kl_raft_id_node((int64_t)heir));
    engine->handed_over = &order->done;
    kl_timer_init(&engine->hand_over_timer, engine->loop, check_hand_over);
    kl_timer_start(&engine->hand_over_timer, HAND_OVER_CHECK_MS);
    engine->hand_over_by_ms = kl_loop_now_ms(engine->loop) + HAND_OVER_MS;
    tell_following(engine, -1);
}

static void run_and_wait(struct kl_engine *engine, void (*run)(void *))
{
    struct order order = { .engine = engine };
    kl_latch_init(&order.done);
    kl_loop_call(engine->loop, run, &order);
    kl_latch_wait(&order.done);
}

void kl_engine_hand_over(struct kl_engine *engine)
{
    run_and_wait(engine, hand_over);
}

static void on_closed(struct raft *raft)
{
    kl_latch_open(KL_CONTAINER_OF(raft, struct kl_engine, raft)->closed);
}

static void close_raft(void *arg)
{
    struct order *order = arg;
    struct kl_engine *engine = order->engine;
    engine->is_running = false;
    engine->closed = &order->done;
    kl_timer_stop(&engine->tick);
    kl_peers_close(&engine->peers);
    kl_voter_recovery_close(&engine->recovery);
    if (engine->is_initialised) {
        raft_close(&engine->raft, on_closed);
    } else {
        on_closed(&engine->raft);
    }
}

void kl_engine_close(struct kl_engine *engine)
{
    run_and_wait(engine, close_raft);
}

void kl_engine_free(struct kl_engine *engine)
{
    kl_loop_stop(engine->loop);
    kl_loop_free(engine->loop);
    kl_raft_io_fini(&engine->io);
    free(engine);
}
