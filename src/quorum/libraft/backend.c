/* A quorum of several voters. libraft orders the batches, and each voter gives the committed ones
 * to its ledger. This file is the control loop's side of that. */
#include "klamm/log/log.h"
#include "libraft/bootstrap.h"
#include "libraft/message_codec.h"
#include "libraft/raft_id.h"
#include "libraft/raft_thread.h"
#include "libraft/state_transfer.h"
#include "libraft/workarounds.h"

/* What another voter last said about itself. */
struct voter_status {
    struct kl_progress progress;
    int64_t raft_id; /* 0 until it is heard. */
    bool has_vote;
};

struct consensus {
    struct kl_backend backend;
    struct kl_quorum *quorum;
    char *path;
    struct kl_membership membership;

    struct kl_founding *founding;
    _Atomic(struct kl_engine *) engine; /* Once this voter is a member. */
    uint64_t reign;
    struct kl_state_order state_order;
    struct voter_status voters[KL_MAX_VOTERS];
};

static struct consensus *consensus_of(struct kl_backend *backend)
{
    return KL_CONTAINER_OF(backend, struct consensus, backend);
}

/* One of the engine's events, on its way to the control loop. */
struct event {
    struct kl_task task;
    struct consensus *consensus;
    void (*handle)(struct consensus *consensus, const struct event *event);
    struct kl_bytes bytes;
    uint64_t reign;
    int32_t leader_id;
    int32_t epoch;
};

static void run_event(struct kl_task *task)
{
    struct event *event = KL_CONTAINER_OF(task, struct event, task);
    if (!event->consensus->quorum->is_stopping) {
        event->handle(event->consensus, event);
    }
    kl_bytes_free(event->bytes);
    free(event);
}

static void post(struct consensus *consensus, struct event event)
{
    event.task.run = run_event;
    event.consensus = consensus;
    event.bytes = kl_bytes_dup(event.bytes);
    struct event *copy = kl_memdup(&event, sizeof(event));
    kl_loop_post(consensus->quorum->options.loop, &copy->task);
}

static void lead(struct consensus *consensus, const struct event *event)
{
    consensus->reign = event->reign;
    kl_quorum_lead(consensus->quorum, event->epoch);
}

static void on_reign(void *arg, uint64_t reign, int32_t epoch)
{
    post(arg, (struct event){ .handle = lead, .reign = reign, .epoch = epoch });
}

static void follow(struct consensus *consensus, const struct event *event)
{
    kl_quorum_follow(consensus->quorum, event->leader_id, event->epoch);
}

static void on_following(void *arg, int32_t leader_id, int32_t epoch)
{
    post(arg, (struct event){ .handle = follow, .leader_id = leader_id, .epoch = epoch });
}

static void commit(struct consensus *consensus, const struct event *event)
{
    kl_ledger_append(&consensus->quorum->ledger, event->bytes);
}

static void on_committed(void *arg, struct kl_bytes batch)
{
    post(arg, (struct event){ .handle = commit, .bytes = batch });
}

static void restore(struct consensus *consensus, const struct event *event)
{
    if (!kl_state_import(&consensus->quorum->ledger, event->bytes, false)) {
        kl_quorum_fail(consensus->quorum, "libraft's snapshot cannot be decoded");
    }
}

static void on_restored(void *arg, struct kl_bytes state)
{
    post(arg, (struct event){ .handle = restore, .bytes = state });
}

static void on_state_exported(struct kl_state_order *order, struct kl_buf *state)
{
    struct consensus *consensus = KL_CONTAINER_OF(order, struct consensus, state_order);
    if (state->size > 0) {
        kl_engine_give_state(consensus->engine, kl_buf_bytes(state));
    }
    kl_buf_fini(state);
}

/* The batches that libraft has applied came through the same mailbox, and so are all in it. */
static void export_state(struct consensus *consensus, const struct event *event)
{
    (void)event;
    consensus->state_order.on_exported = on_state_exported;
    kl_state_export(consensus->quorum, &consensus->state_order);
}

static void on_state_wanted(void *arg)
{
    post(arg, (struct event){ .handle = export_state });
}

static void fail(struct consensus *consensus, const struct event *event)
{
    kl_quorum_fail(consensus->quorum, kl_bytes_str(event->bytes).data);
}

static void on_failed(void *arg, const char *message)
{
    const struct kl_bytes terminated = { (const uint8_t *)message, strlen(message) + 1 };
    post(arg, (struct event){ .handle = fail, .bytes = terminated });
}

static void start_engine(void *arg)
{
    struct consensus *consensus = arg;
    const struct kl_engine_events events = {
        .on_reign = on_reign,
        .on_following = on_following,
        .on_committed = on_committed,
        .on_restored = on_restored,
        .on_state_wanted = on_state_wanted,
        .on_failed = on_failed,
        .arg = consensus,
    };
    consensus->engine =
        kl_engine_open(consensus->quorum, consensus->path, &consensus->membership, &events);
}

static void start(struct kl_backend *backend)
{
    struct consensus *consensus = consensus_of(backend);
    if (consensus->membership.is_member) {
        start_engine(consensus);
    } else {
        kl_founding_start(consensus->founding);
    }
}

static void submit(struct kl_backend *backend, struct kl_buf *batch)
{
    struct consensus *consensus = consensus_of(backend);
    kl_engine_propose(consensus->engine, consensus->reign, kl_buf_bytes(batch));
    kl_buf_fini(batch);
}

static void set_stalled(struct kl_backend *backend, bool is_stalled)
{
    struct kl_engine *engine = consensus_of(backend)->engine;
    if (engine) {
        kl_engine_set_stalled(engine, is_stalled);
    }
}

/* NULL for this node, and for one that is no voter. */
static struct voter_status *other_voter(struct consensus *consensus, int32_t node_id)
{
    const struct kl_quorum *quorum = consensus->quorum;
    for (size_t i = 0; i < quorum->voter_ids.count; i++) {
        if (consensus->voters[i].progress.node_id == node_id && node_id != quorum->node->id) {
            return &consensus->voters[i];
        }
    }
    return NULL;
}

/* A node may believe that it is a voter after the leader has replaced its raft id. */
static bool describe(struct kl_backend *backend, struct kl_progress *progress)
{
    struct consensus *consensus = consensus_of(backend);
    const struct voter_status *voter = other_voter(consensus, progress->node_id);
    *progress = voter->progress;
    return voter->raft_id == 0 ||
           (voter->has_vote && kl_engine_is_voter(consensus->engine, voter->raft_id));
}

static void greet(struct kl_backend *backend, kl_quorum_reply_fn *on_reply, void *arg)
{
    struct consensus *consensus = consensus_of(backend);
    kl_founding_answer(consensus->quorum, &consensus->membership, on_reply, arg);
}

static enum kl_wire_error receive(struct kl_backend *backend,
                                  const struct kl_quorum_message_request *request)
{
    struct consensus *consensus = consensus_of(backend);
    struct kl_quorum *quorum = consensus->quorum;
    const int32_t node_id = kl_raft_id_node(request->from_raft_id);
    struct voter_status *voter = other_voter(consensus, node_id);
    struct raft_message message;
    if (request->to_node_id >= 0 && request->to_node_id != quorum->node->id) {
        return KL_WIRE_INVALID_VOTER_KEY;
    }
    if (!voter) {
        return KL_WIRE_INCONSISTENT_VOTER_SET;
    }
    if (!consensus->engine) {
        return KL_WIRE_BROKER_NOT_AVAILABLE;
    }
    if (!kl_uuid_equal(request->quorum_id, consensus->membership.charter.quorum_id)) {
        return KL_WIRE_INCONSISTENT_CLUSTER_ID;
    }
    const enum kl_incarnation_status sender =
        kl_incarnations_check(&quorum->incarnations, node_id, request->incarnation_id);
    if (sender == KL_INCARNATION_DUPLICATE) {
        return KL_WIRE_DUPLICATE_VOTER;
    }
    if (!kl_wire_decode(request, &message)) {
        return KL_WIRE_INVALID_REQUEST;
    }
    if (sender == KL_INCARNATION_CURRENT) {
        voter->raft_id = request->from_raft_id;
        voter->has_vote = request->has_vote;
        kl_quorum_note_voter(quorum, node_id);
        kl_quorum_note_progress(quorum, &voter->progress, request->directory_id,
                                request->end_offset);
    }
    kl_engine_receive(consensus->engine, &message, request);
    return KL_WIRE_NONE;
}

static void hand_over(struct kl_backend *backend)
{
    struct kl_engine *engine = consensus_of(backend)->engine;
    if (engine) {
        kl_engine_hand_over(engine);
    }
}

static void stop_founding(void *founding)
{
    kl_founding_stop(founding);
}

static void stop(struct kl_backend *backend)
{
    struct consensus *consensus = consensus_of(backend);
    kl_loop_call_and_wait(consensus->quorum->options.loop, stop_founding, consensus->founding);
    if (consensus->engine) {
        kl_engine_close(consensus->engine);
    }
}

static void free_backend(struct kl_backend *backend)
{
    struct consensus *consensus = consensus_of(backend);
    if (consensus->engine) {
        kl_engine_free(consensus->engine);
    }
    kl_founding_free(consensus->founding);
    free(consensus->path);
    free(consensus);
}

static enum kl_status check_voters(const struct consensus *consensus, struct kl_error *error)
{
    const struct kl_charter *charter = &consensus->membership.charter;
    for (size_t i = 0; i < charter->founder_count; i++) {
        const int32_t node_id = kl_raft_id_node(charter->founders[i]);
        if (!kl_quorum_voter(consensus->quorum, node_id)) {
            return kl_fail(error, KL_INVALID,
                           "controller.quorum.voters leaves out node %d, which is a voter of this "
                           "quorum. Voters can be added and replaced, but not removed",
                           node_id);
        }
    }
    return KL_OK;
}

enum kl_status kl_consensus_open(struct kl_quorum *quorum, struct kl_backend **backend,
                                 struct kl_error *error)
{
    const size_t voter_count = quorum->voter_ids.count;
    if (voter_count < 3 || voter_count > KL_MAX_VOTERS) {
        return kl_fail(error, KL_INVALID,
                       "controller.quorum.voters names %zu voters; use one, or from three to %d. "
                       "Three survive one failure, and five survive two",
                       voter_count, KL_MAX_VOTERS);
    }
    struct consensus *consensus = KL_NEW(struct consensus);
    consensus->backend = (struct kl_backend){
        .start = start,
        .submit = submit,
        .set_stalled = set_stalled,
        .describe = describe,
        .greet = greet,
        .receive = receive,
        .hand_over = hand_over,
        .stop = stop,
        .free = free_backend,
    };
    consensus->quorum = quorum;
    consensus->path = kl_format("%s/" KL_RAFT_DIR_NAME, kl_log_identity(quorum->ledger.log)->path);
    consensus->founding =
        kl_founding_new(quorum, consensus->path, &consensus->membership, start_engine, consensus);
    for (size_t i = 0; i < voter_count; i++) {
        consensus->voters[i].progress = kl_progress_unknown(quorum->voter_ids.items[i]);
    }
    enum kl_status status =
        kl_raft_dir_open(consensus->path, quorum->node->id, &consensus->membership, error);
    if (status == KL_OK) {
        status = check_voters(consensus, error);
    }
    if (status != KL_OK) {
        free_backend(&consensus->backend);
        return status;
    }
    *backend = &consensus->backend;
    return KL_OK;
}
