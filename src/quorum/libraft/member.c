/* The control loop's side of a member of the quorum: handles the Raft thread's events, and checks
 * the other voters' messages before it passes them to that thread. */
#include <inttypes.h>

#include "klamm/base/alloc.h"
#include "klamm/base/logging.h"
#include "libraft/backend_internal.h"
#include "libraft/raft_id.h"

/* An event from the Raft thread, posted to the control loop. */
struct event {
    struct kl_task task;
    struct kl_libraft_backend *libraft;
    void (*handle)(struct kl_libraft_backend *libraft, const struct event *event);
    struct kl_bytes bytes;
    uint64_t leadership_id;
    int32_t node_id;
    int32_t epoch;
};

static void run_event(struct kl_task *task)
{
    struct event *event = KL_CONTAINER_OF(task, struct event, task);
    if (event->libraft->state == KL_LIBRAFT_MEMBER &&
        !kl_quorum_is_stopping(event->libraft->context->quorum)) {
        event->handle(event->libraft, event);
    }
    kl_bytes_free(event->bytes);
    free(event);
}

static void post(struct kl_libraft_backend *libraft, struct event event)
{
    event.task.run = run_event;
    event.libraft = libraft;
    event.bytes = kl_bytes_dup(event.bytes);
    struct event *copy = kl_memdup(&event, sizeof(event));
    kl_loop_post(libraft->context->loop, &copy->task);
}

/* Why this node should pass the leadership on, or NULL. */
static const char *reason_not_to_lead(const struct kl_libraft_backend *libraft)
{
    const struct kl_quorum_context *context = libraft->context;
    if (kl_metadata_log_is_stalled(context->metadata_log)) {
        return "this node cannot store metadata";
    }
    if (kl_catch_up_is_behind(libraft)) {
        return "this node's metadata log is behind";
    }
    return kl_voter_registry_is_voter(context->voters, context->node->id) ? NULL
                                                                          : "this node was removed";
}

void kl_member_poll(struct kl_libraft_backend *libraft)
{
    const struct kl_quorum_context *context = libraft->context;
    kl_catch_up_poll(libraft);
    if (libraft->elected_epoch >= 0 && !kl_catch_up_is_behind(libraft)) {
        const int32_t epoch = libraft->elected_epoch;
        libraft->elected_epoch = -1;
        kl_quorum_become_leader(context->quorum, epoch);
    }
    const bool is_active = kl_quorum_leader_id(context->quorum) == context->node->id;
    kl_raft_thread_set_controller_state(
        libraft->raft_thread, is_active ? libraft->leadership_id : 0, reason_not_to_lead(libraft));
}

static void lead(struct kl_libraft_backend *libraft, const struct event *event)
{
    kl_quorum_become_follower(libraft->context->quorum, -1, event->epoch);
    libraft->leadership_id = event->leadership_id;
    libraft->elected_epoch = event->epoch;
    kl_member_poll(libraft);
}

static void on_leader_ready(void *arg, uint64_t leadership_id, int32_t epoch)
{
    post(arg, (struct event){ .handle = lead, .leadership_id = leadership_id, .epoch = epoch });
}

static void follow(struct kl_libraft_backend *libraft, const struct event *event)
{
    struct kl_quorum *quorum = libraft->context->quorum;
    libraft->elected_epoch = -1;
    /* As an observer, this node may have seen a later epoch than libraft has yet. */
    kl_quorum_become_follower(quorum, event->epoch < kl_quorum_epoch(quorum) ? -1 : event->node_id,
                              event->epoch);
    kl_member_poll(libraft);
}

static void on_follower(void *arg, int32_t leader_id, int32_t epoch)
{
    post(arg, (struct event){ .handle = follow, .node_id = leader_id, .epoch = epoch });
}

static void commit(struct kl_libraft_backend *libraft, const struct event *event)
{
    kl_catch_up_append(libraft, event->bytes);
}

static void on_committed(void *arg, struct kl_bytes batch)
{
    post(arg, (struct event){ .handle = commit, .bytes = batch });
}

static void restore(struct kl_libraft_backend *libraft, const struct event *event)
{
    struct kl_metadata_log *metadata_log = libraft->context->metadata_log;
    if (kl_state_is_position(event->bytes, &libraft->catch_up.applied_offset)) {
        if (kl_catch_up_is_behind(libraft)) {
            KL_WARN(QUORUM,
                    "the metadata log has lost the records from offset %" PRId64 " to %" PRId64
                    ", and this voter cannot lead until it has fetched them from the leader",
                    kl_metadata_log_queued_end(metadata_log).offset,
                    libraft->catch_up.applied_offset);
        }
    } else if (!kl_state_import(metadata_log, event->bytes, false)) {
        kl_quorum_fail(libraft->context->quorum, "libraft's snapshot cannot be decoded");
    }
    kl_member_poll(libraft);
}

static void on_restored(void *arg, struct kl_bytes state)
{
    post(arg, (struct event){ .handle = restore, .bytes = state });
}

static void on_snapshot_synced(struct kl_disk_step *step)
{
    struct kl_libraft_backend *libraft =
        KL_CONTAINER_OF(step, struct kl_libraft_backend, snapshot_step);
    if (libraft->state == KL_LIBRAFT_MEMBER) {
        struct kl_buf state = { 0 };
        kl_state_encode_position(&state, libraft->snapshot_end);
        kl_raft_thread_provide_state(libraft->raft_thread, kl_buf_bytes(&state));
        kl_buf_fini(&state);
    }
}

/* Events arrive in order, so every batch that libraft applied before it asked for a snapshot is
 * already queued in the metadata log. Once the log is synced, libraft may delete those entries. */
static void take_snapshot(struct kl_libraft_backend *libraft, const struct event *event)
{
    (void)event;
    libraft->snapshot_end = kl_metadata_log_queued_end(libraft->context->metadata_log);
    libraft->snapshot_end.offset =
        KL_MAX(libraft->snapshot_end.offset, libraft->catch_up.applied_offset);
    libraft->snapshot_step = (struct kl_disk_step){ .on_done = on_snapshot_synced };
    kl_disk_step_run(&libraft->snapshot_step, libraft->context);
}

static void on_state_needed(void *arg)
{
    post(arg, (struct event){ .handle = take_snapshot });
}

static void on_full_state_exported(struct kl_state_export_request *request, struct kl_buf *state)
{
    struct kl_libraft_backend *libraft =
        KL_CONTAINER_OF(request, struct kl_libraft_backend, export_request);
    libraft->is_exporting = false;
    if (libraft->state == KL_LIBRAFT_MEMBER) {
        kl_raft_thread_send_full_state(libraft->raft_thread, kl_buf_bytes(state));
    }
    kl_buf_fini(state);
}

static void export_full_state(struct kl_libraft_backend *libraft, const struct event *event)
{
    (void)event;
    if (libraft->is_exporting || kl_catch_up_is_behind(libraft)) {
        kl_raft_thread_send_full_state(libraft->raft_thread, KL_BYTES_NULL);
        return;
    }
    libraft->is_exporting = true;
    libraft->export_request.on_exported = on_full_state_exported;
    kl_state_export(libraft->context, &libraft->export_request);
}

static void on_full_state_needed(void *arg)
{
    post(arg, (struct event){ .handle = export_full_state });
}

static void leave(struct kl_libraft_backend *libraft, const struct event *event)
{
    KL_INFO(QUORUM,
            "node %d reports that this node is no longer a voter, so it becomes an observer",
            event->node_id);
    kl_quorum_become_follower(libraft->context->quorum, -1,
                              kl_quorum_epoch(libraft->context->quorum));
    kl_libraft_leave(libraft, KL_LIBRAFT_REMOVED);
}

static void on_removed(void *arg, int32_t reported_by_id)
{
    post(arg, (struct event){ .handle = leave, .node_id = reported_by_id });
}

static void fail(struct kl_libraft_backend *libraft, const struct event *event)
{
    kl_quorum_fail(libraft->context->quorum, kl_bytes_str(event->bytes).data);
}

static void on_failed(void *arg, const char *message)
{
    const struct kl_bytes terminated = { (const uint8_t *)message, strlen(message) + 1 };
    post(arg, (struct event){ .handle = fail, .bytes = terminated });
}

static void finish_closing(void *libraft)
{
    kl_libraft_on_thread_closed(libraft);
}

static void on_closed(void *arg)
{
    const struct kl_libraft_backend *libraft = arg;
    kl_loop_call(libraft->context->loop, finish_closing, arg);
}

void kl_member_start(struct kl_libraft_backend *libraft)
{
    const struct kl_bootstrap_config *config = &libraft->membership.bootstrap_config;
    struct kl_voter_set initial_voters = config->addresses;
    for (size_t i = 0; i < config->initial_voter_count; i++) {
        kl_voter_set_add(&initial_voters,
                         &(struct kl_voter){ .id = kl_raft_id_node(config->initial_voters[i]) });
    }
    kl_voter_registry_set_member(libraft->context->voters, &initial_voters);

    const struct kl_raft_thread_events events = {
        .on_leader_ready = on_leader_ready,
        .on_follower = on_follower,
        .on_committed = on_committed,
        .on_restored = on_restored,
        .on_state_needed = on_state_needed,
        .on_full_state_needed = on_full_state_needed,
        .on_removed = on_removed,
        .on_failed = on_failed,
        .on_closed = on_closed,
        .arg = libraft,
    };
    if (!libraft->raft_loop) {
        libraft->raft_loop = kl_loop_new("raft");
        kl_loop_start(libraft->raft_loop);
    }
    libraft->state = KL_LIBRAFT_MEMBER;
    libraft->elected_epoch = -1;
    memset(libraft->voters, 0, sizeof(libraft->voters));
    libraft->raft_thread = kl_raft_thread_open(libraft->context, libraft->raft_loop, libraft->path,
                                               &libraft->membership, &events);
    kl_member_poll(libraft);
}

struct kl_voter_status *kl_member_voter_status(struct kl_libraft_backend *libraft, int32_t node_id)
{
    for (size_t i = 0; i < KL_COUNT_OF(libraft->voters); i++) {
        if (libraft->voters[i].raft_id != 0 && libraft->voters[i].progress.node_id == node_id) {
            return &libraft->voters[i];
        }
    }
    return NULL;
}

/* A new node takes the slot that has been silent for longest. */
static void record_status(struct kl_libraft_backend *libraft,
                          const struct kl_quorum_message_request *request)
{
    const struct kl_quorum_context *context = libraft->context;
    const int32_t node_id = kl_raft_id_node(request->from_raft_id);
    struct kl_voter_status *voter = kl_member_voter_status(libraft, node_id);
    if (!voter) {
        voter = libraft->voters;
        for (size_t i = 1; i < KL_COUNT_OF(libraft->voters); i++) {
            if (libraft->voters[i].progress.heard_at_ms < voter->progress.heard_at_ms) {
                voter = &libraft->voters[i];
            }
        }
        voter->progress = kl_replica_progress_unknown(node_id);
    }
    voter->raft_id = request->from_raft_id;
    voter->has_vote = request->has_vote;
    voter->protocol_level = request->protocol_level;
    kl_quorum_record_voter_contact(context->quorum, node_id);
    kl_replica_progress_update(&voter->progress, request->directory_id, request->end_offset,
                               kl_metadata_log_committed(context->metadata_log).offset);
}

static enum kl_wire_error check_sender(struct kl_libraft_backend *libraft,
                                       const struct kl_quorum_message_request *request,
                                       bool *is_sender_removed)
{
    const struct kl_quorum_context *context = libraft->context;
    const int32_t node_id = kl_raft_id_node(request->from_raft_id);
    if (request->to_node_id >= 0 && request->to_node_id != context->node->id) {
        return KL_WIRE_INVALID_VOTER_KEY;
    }
    if (libraft->state != KL_LIBRAFT_MEMBER) {
        return KL_WIRE_BROKER_NOT_AVAILABLE;
    }
    if (!kl_uuid_equal(request->quorum_id, libraft->membership.bootstrap_config.quorum_id)) {
        return KL_WIRE_INCONSISTENT_CLUSTER_ID;
    }
    const struct kl_voter_address address = kl_voter_address_of(request->host, request->port);
    kl_voter_registry_note_address(context->voters, node_id, &address, request->end_offset);
    const struct kl_node_ids peers = kl_voter_registry_peers(context->voters);
    if (kl_node_ids_contain(&peers, node_id)) {
        return KL_WIRE_NONE;
    }
    /* A voter that joins has the record that added it. So if this log is at least as long as the
     * sender's, the sender was removed, and is not a voter that this node has yet to hear of. */
    *is_sender_removed =
        node_id != context->node->id && kl_voter_registry_is_authoritative(context->voters) &&
        kl_voter_registry_raft_membership(context->voters).nodes.count > 0 &&
        request->end_offset <= kl_metadata_log_image(context->metadata_log)->offset + 1;
    return KL_WIRE_INCONSISTENT_VOTER_SET;
}

void kl_member_receive(struct kl_libraft_backend *libraft,
                       const struct kl_quorum_message_request *request,
                       struct kl_quorum_message_response *response)
{
    response->error_code = (int16_t)check_sender(libraft, request, &response->is_sender_removed);
    if (response->error_code != KL_WIRE_NONE) {
        return;
    }
    const int32_t node_id = kl_raft_id_node(request->from_raft_id);
    const enum kl_incarnation_status sender =
        kl_incarnations_check(libraft->context->incarnations, node_id, request->incarnation_id);
    if (sender == KL_INCARNATION_DUPLICATE) {
        response->error_code = KL_WIRE_DUPLICATE_VOTER;
        return;
    }
    struct kl_raft_delivery *delivery = kl_raft_delivery_new(request);
    if (!delivery) {
        response->error_code = KL_WIRE_INVALID_REQUEST;
        return;
    }
    if (sender == KL_INCARNATION_CURRENT) {
        record_status(libraft, request);
    }
    int64_t end_offset = 0;
    if (request->type == RAFT_INSTALL_SNAPSHOT &&
        kl_state_is_position(request->snapshot, &end_offset)) {
        kl_catch_up_hold(libraft, delivery, node_id, end_offset);
    } else {
        kl_raft_thread_deliver(libraft->raft_thread, delivery);
    }
}
