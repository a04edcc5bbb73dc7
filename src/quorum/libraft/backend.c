/* The quorum backend for three or more voters. libraft replicates and orders the batches, and each
 * voter appends the committed ones to its metadata log. This file runs on the control loop, and
 * exchanges events with the Raft thread (raft_thread.h). */
#include "backend.h"
#include "klamm/base/alloc.h"
#include "klamm/log/log.h"
#include "libraft/bootstrap.h"
#include "libraft/message_codec.h"
#include "libraft/raft_id.h"
#include "libraft/raft_thread.h"
#include "libraft/state_transfer.h"
#include "libraft/workarounds.h"

/* The state that another voter reported in its last message. */
struct voter_status {
    struct kl_replica_progress progress;
    int64_t raft_id; /* 0 until the voter's first message. */
    bool has_vote;
};

struct libraft_backend {
    struct kl_quorum_backend backend;
    const struct kl_quorum_context *context;
    char *path;
    struct kl_membership membership;

    struct kl_quorum_bootstrap *bootstrap;
    /* NULL until bootstrap has made this voter a member. */
    _Atomic(struct kl_raft_thread *) raft_thread;
    uint64_t leadership_id;
    struct kl_state_export_request export_request;
    struct voter_status voters[KL_MAX_VOTERS];
};

static struct libraft_backend *libraft_of(struct kl_quorum_backend *backend)
{
    return KL_CONTAINER_OF(backend, struct libraft_backend, backend);
}

/* An event from the Raft thread, posted to the control loop. */
struct event {
    struct kl_task task;
    struct libraft_backend *libraft;
    void (*handle)(struct libraft_backend *libraft, const struct event *event);
    struct kl_bytes bytes;
    uint64_t leadership_id;
    int32_t leader_id;
    int32_t epoch;
};

static void run_event(struct kl_task *task)
{
    struct event *event = KL_CONTAINER_OF(task, struct event, task);
    if (!kl_quorum_is_stopping(event->libraft->context->quorum)) {
        event->handle(event->libraft, event);
    }
    kl_bytes_free(event->bytes);
    free(event);
}

static void post(struct libraft_backend *libraft, struct event event)
{
    event.task.run = run_event;
    event.libraft = libraft;
    event.bytes = kl_bytes_dup(event.bytes);
    struct event *copy = kl_memdup(&event, sizeof(event));
    kl_loop_post(libraft->context->loop, &copy->task);
}

static void lead(struct libraft_backend *libraft, const struct event *event)
{
    libraft->leadership_id = event->leadership_id;
    kl_quorum_become_leader(libraft->context->quorum, event->epoch);
}

static void on_leader_ready(void *arg, uint64_t leadership_id, int32_t epoch)
{
    post(arg, (struct event){ .handle = lead, .leadership_id = leadership_id, .epoch = epoch });
}

static void follow(struct libraft_backend *libraft, const struct event *event)
{
    kl_quorum_become_follower(libraft->context->quorum, event->leader_id, event->epoch);
}

static void on_follower(void *arg, int32_t leader_id, int32_t epoch)
{
    post(arg, (struct event){ .handle = follow, .leader_id = leader_id, .epoch = epoch });
}

static void commit(struct libraft_backend *libraft, const struct event *event)
{
    kl_metadata_log_append(libraft->context->metadata_log, event->bytes);
}

static void on_committed(void *arg, struct kl_bytes batch)
{
    post(arg, (struct event){ .handle = commit, .bytes = batch });
}

static void restore(struct libraft_backend *libraft, const struct event *event)
{
    if (!kl_state_import(libraft->context->metadata_log, event->bytes, false)) {
        kl_quorum_fail(libraft->context->quorum, "libraft's snapshot cannot be decoded");
    }
}

static void on_restored(void *arg, struct kl_bytes state)
{
    post(arg, (struct event){ .handle = restore, .bytes = state });
}

static void on_state_exported(struct kl_state_export_request *request, struct kl_buf *state)
{
    struct libraft_backend *libraft =
        KL_CONTAINER_OF(request, struct libraft_backend, export_request);
    if (state->size > 0) {
        kl_raft_thread_provide_state(libraft->raft_thread, kl_buf_bytes(state));
    }
    kl_buf_fini(state);
}

/* Events arrive in order, so every batch that libraft applied before it asked for a snapshot is
 * already queued in the metadata log, and is included in the exported state. */
static void export_state(struct libraft_backend *libraft, const struct event *event)
{
    (void)event;
    libraft->export_request.on_exported = on_state_exported;
    kl_state_export(libraft->context, &libraft->export_request);
}

static void on_state_needed(void *arg)
{
    post(arg, (struct event){ .handle = export_state });
}

static void fail(struct libraft_backend *libraft, const struct event *event)
{
    kl_quorum_fail(libraft->context->quorum, kl_bytes_str(event->bytes).data);
}

static void on_failed(void *arg, const char *message)
{
    const struct kl_bytes terminated = { (const uint8_t *)message, strlen(message) + 1 };
    post(arg, (struct event){ .handle = fail, .bytes = terminated });
}

static void start_raft_thread(void *arg)
{
    struct libraft_backend *libraft = arg;
    const struct kl_raft_thread_events events = {
        .on_leader_ready = on_leader_ready,
        .on_follower = on_follower,
        .on_committed = on_committed,
        .on_restored = on_restored,
        .on_state_needed = on_state_needed,
        .on_failed = on_failed,
        .arg = libraft,
    };
    libraft->raft_thread =
        kl_raft_thread_open(libraft->context, libraft->path, &libraft->membership, &events);
}

static void start(struct kl_quorum_backend *backend)
{
    struct libraft_backend *libraft = libraft_of(backend);
    if (libraft->membership.is_member) {
        start_raft_thread(libraft);
    } else {
        kl_quorum_bootstrap_start(libraft->bootstrap);
    }
}

static void submit(struct kl_quorum_backend *backend, struct kl_buf *batch)
{
    struct libraft_backend *libraft = libraft_of(backend);
    kl_raft_thread_propose(libraft->raft_thread, libraft->leadership_id, kl_buf_bytes(batch));
    kl_buf_fini(batch);
}

static void set_stalled(struct kl_quorum_backend *backend, bool is_stalled)
{
    struct kl_raft_thread *raft_thread = libraft_of(backend)->raft_thread;
    if (raft_thread) {
        kl_raft_thread_set_stalled(raft_thread, is_stalled);
    }
}

/* NULL for this node, and for a node that is not in controller.quorum.voters. */
static struct voter_status *other_voter(struct libraft_backend *libraft, int32_t node_id)
{
    const struct kl_quorum_context *context = libraft->context;
    for (size_t i = 0; i < context->voter_ids.count; i++) {
        if (libraft->voters[i].progress.node_id == node_id && node_id != context->node->id) {
            return &libraft->voters[i];
        }
    }
    return NULL;
}

/* A node's own has_vote is not enough: it may still report a vote after the leader has removed its
 * raft id from the configuration. */
static bool describe(struct kl_quorum_backend *backend, struct kl_replica_progress *progress)
{
    struct libraft_backend *libraft = libraft_of(backend);
    const struct voter_status *voter = other_voter(libraft, progress->node_id);
    *progress = voter->progress;
    return voter->raft_id == 0 ||
           (voter->has_vote && kl_raft_thread_is_voter(libraft->raft_thread, voter->raft_id));
}

static void handle_greeting(struct kl_quorum_backend *backend, kl_quorum_reply_fn *on_reply,
                            void *arg)
{
    struct libraft_backend *libraft = libraft_of(backend);
    kl_quorum_bootstrap_handle_greeting(libraft->context, &libraft->membership, on_reply, arg);
}

static enum kl_wire_error receive(struct kl_quorum_backend *backend,
                                  const struct kl_quorum_message_request *request)
{
    struct libraft_backend *libraft = libraft_of(backend);
    const struct kl_quorum_context *context = libraft->context;
    const int32_t node_id = kl_raft_id_node(request->from_raft_id);
    struct voter_status *voter = other_voter(libraft, node_id);
    struct raft_message message;
    if (request->to_node_id >= 0 && request->to_node_id != context->node->id) {
        return KL_WIRE_INVALID_VOTER_KEY;
    }
    if (!voter) {
        return KL_WIRE_INCONSISTENT_VOTER_SET;
    }
    if (!libraft->raft_thread) {
        return KL_WIRE_BROKER_NOT_AVAILABLE;
    }
    if (!kl_uuid_equal(request->quorum_id, libraft->membership.bootstrap_config.quorum_id)) {
        return KL_WIRE_INCONSISTENT_CLUSTER_ID;
    }
    const enum kl_incarnation_status sender =
        kl_incarnations_check(context->incarnations, node_id, request->incarnation_id);
    if (sender == KL_INCARNATION_DUPLICATE) {
        return KL_WIRE_DUPLICATE_VOTER;
    }
    if (!kl_raft_message_decode(request, &message)) {
        return KL_WIRE_INVALID_REQUEST;
    }
    if (sender == KL_INCARNATION_CURRENT) {
        voter->raft_id = request->from_raft_id;
        voter->has_vote = request->has_vote;
        kl_quorum_record_voter_contact(context->quorum, node_id);
        kl_replica_progress_update(&voter->progress, request->directory_id, request->end_offset,
                                   kl_metadata_log_committed(context->metadata_log).offset);
    }
    kl_raft_thread_receive(libraft->raft_thread, &message, request);
    return KL_WIRE_NONE;
}

static void transfer_leadership(struct kl_quorum_backend *backend)
{
    struct kl_raft_thread *raft_thread = libraft_of(backend)->raft_thread;
    if (raft_thread) {
        kl_raft_thread_transfer_leadership(raft_thread);
    }
}

static void stop_bootstrap(void *bootstrap)
{
    kl_quorum_bootstrap_stop(bootstrap);
}

static void stop(struct kl_quorum_backend *backend)
{
    struct libraft_backend *libraft = libraft_of(backend);
    kl_loop_call_and_wait(libraft->context->loop, stop_bootstrap, libraft->bootstrap);
    if (libraft->raft_thread) {
        kl_raft_thread_close(libraft->raft_thread);
    }
}

static void free_backend(struct kl_quorum_backend *backend)
{
    struct libraft_backend *libraft = libraft_of(backend);
    if (libraft->raft_thread) {
        kl_raft_thread_free(libraft->raft_thread);
    }
    kl_quorum_bootstrap_free(libraft->bootstrap);
    free(libraft->path);
    free(libraft);
}

static enum kl_status check_voters(const struct libraft_backend *libraft, struct kl_error *error)
{
    const struct kl_bootstrap_config *bootstrap_config = &libraft->membership.bootstrap_config;
    for (size_t i = 0; i < bootstrap_config->initial_voter_count; i++) {
        const int32_t node_id = kl_raft_id_node(bootstrap_config->initial_voters[i]);
        if (!kl_quorum_voter(libraft->context, node_id)) {
            return kl_fail(error, KL_INVALID,
                           "controller.quorum.voters leaves out node %d, which is a voter of this "
                           "quorum. Voters can be added and replaced, but not removed",
                           node_id);
        }
    }
    return KL_OK;
}

enum kl_status kl_libraft_backend_open(const struct kl_quorum_context *context,
                                       struct kl_quorum_backend **backend, struct kl_error *error)
{
    const size_t voter_count = context->voter_ids.count;
    if (voter_count < 3 || voter_count > KL_MAX_VOTERS) {
        return kl_fail(error, KL_INVALID,
                       "controller.quorum.voters names %zu voters; use one, or from three to %d. "
                       "Three survive one failure, and five survive two",
                       voter_count, KL_MAX_VOTERS);
    }
    struct libraft_backend *libraft = KL_NEW(struct libraft_backend);
    libraft->backend = (struct kl_quorum_backend){
        .start = start,
        .submit = submit,
        .set_stalled = set_stalled,
        .describe = describe,
        .handle_greeting = handle_greeting,
        .receive = receive,
        .transfer_leadership = transfer_leadership,
        .stop = stop,
        .free = free_backend,
    };
    libraft->context = context;
    libraft->path =
        kl_format("%s/" KL_RAFT_DIR_NAME,
                  kl_log_identity(kl_metadata_log_partition(context->metadata_log))->path);
    libraft->bootstrap = kl_quorum_bootstrap_new(context, libraft->path, &libraft->membership,
                                                 start_raft_thread, libraft);
    for (size_t i = 0; i < voter_count; i++) {
        libraft->voters[i].progress = kl_replica_progress_unknown(context->voter_ids.items[i]);
    }
    enum kl_status status =
        kl_raft_dir_open(libraft->path, context->node->id, &libraft->membership, error);
    if (status == KL_OK) {
        status = check_voters(libraft, error);
    }
    if (status != KL_OK) {
        free_backend(&libraft->backend);
        return status;
    }
    *backend = &libraft->backend;
    return KL_OK;
}
