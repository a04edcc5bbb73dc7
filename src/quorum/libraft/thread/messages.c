/* Sends libraft's messages to the other voters with this voter's report attached, and passes theirs
 * to libraft. */
#include "klamm/base/alloc.h"
#include "libraft/message_codec.h"
#include "libraft/raft_id.h"
#include "libraft/state_transfer.h"
#include "libraft/thread/internal.h"
#include "membership/greeting.h"

struct kl_raft_delivery {
    struct kl_task task;
    struct kl_raft_thread *thread;
    struct raft_message message;
    int64_t to_raft_id;
    struct kl_uuid incarnation_id;
    int8_t protocol_level;
    struct kl_voter_report report;
};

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

/* The snapshot on disk and the recipient may be from different releases. A current release is sent
 * only the snapshot's position, and an earlier release needs all the metadata in the message. */
static void send_snapshot(struct kl_raft_thread *thread, struct kl_quorum_message_request *request)
{
    const int32_t node_id = kl_raft_id_node(request->to_raft_id);
    struct kl_buf position = { 0 };
    int64_t end_offset = 0;
    if (kl_peers_protocol_level(&thread->peers, node_id) >= KL_QUORUM_PROTOCOL_LEVEL) {
        if (kl_state_reduce_to_position(request->snapshot, &position)) {
            request->snapshot = kl_buf_bytes(&position);
        }
        send_request(thread, node_id, request);
    } else if (!kl_state_is_position(request->snapshot, &end_offset)) {
        send_request(thread, node_id, request);
    } else if (!thread->waiting_snapshot) {
        thread->waiting_snapshot = kl_message_copy(&kl_quorum_message_schema.request, request,
                                                   &thread->waiting_snapshot_arena);
        thread->events.on_full_state_needed(thread->events.arg);
    }
    kl_buf_fini(&position);
}

/* The state may be newer than the snapshot. The recipient then skips the batches that it has. */
static void send_full_state(struct kl_task *task)
{
    struct kl_raft_task *work = KL_CONTAINER_OF(task, struct kl_raft_task, task);
    struct kl_raft_thread *thread = work->thread;
    struct kl_quorum_message_request *request = thread->waiting_snapshot;
    if (thread->state == KL_RAFT_RUNNING && request && work->buffer.len > 0) {
        request->snapshot = (struct kl_bytes){ work->buffer.base, work->buffer.len };
        send_request(thread, kl_raft_id_node(request->to_raft_id), request);
    }
    thread->waiting_snapshot = NULL;
    kl_arena_fini(&thread->waiting_snapshot_arena);
    raft_free(work->buffer.base);
    free(work);
}

void kl_raft_thread_send_full_state(struct kl_raft_thread *thread, struct kl_bytes state)
{
    kl_raft_thread_post(
        (struct kl_raft_task){ { send_full_state }, thread, kl_raft_buffer_of(state) });
}

void kl_raft_thread_send(struct kl_raft_io *io, const struct raft_message *message)
{
    struct kl_raft_thread *thread = KL_CONTAINER_OF(io, struct kl_raft_thread, io);
    if (thread->state == KL_RAFT_RUNNING && kl_voter_recovery_allows(&thread->recovery, message)) {
        struct kl_arena arena = { 0 };
        struct kl_quorum_message_request request = kl_quorum_message_request_defaults;
        kl_raft_message_encode(message, &arena, &request);
        if (message->type == RAFT_INSTALL_SNAPSHOT) {
            send_snapshot(thread, &request);
        } else {
            send_request(thread, kl_raft_id_node(request.to_raft_id), &request);
        }
        kl_arena_fini(&arena);
    }
}

static void send_progress_report(struct kl_raft_thread *thread, int32_t node_id)
{
    struct kl_quorum_message_request report_only = kl_quorum_message_request_defaults;
    report_only.type = KL_RAFT_PROGRESS_REPORT;
    send_request(thread, node_id, &report_only);
}

void kl_raft_thread_send_progress_reports(struct kl_raft_thread *thread)
{
    for (size_t i = 0; i < KL_COUNT_OF(thread->peers.items); i++) {
        struct kl_peer_voter *peer = &thread->peers.items[i];
        if (peer->client && !peer->was_sent_to) {
            send_progress_report(thread, peer->node_id);
        }
        peer->was_sent_to = false;
    }
}

/* Verifies the sender's incarnation and processes its report. Returns whether the message should be
 * passed to libraft. */
static bool accept_message(struct kl_raft_thread *thread, const struct kl_raft_delivery *work)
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
    if (!kl_peers_record_contact(&thread->peers, (int64_t)message->server_id,
                                 work->protocol_level)) {
        return false; /* The sender becomes a peer at the next tick, or has just ceased to be one.
                       */
    }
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
    struct kl_raft_delivery *work = KL_CONTAINER_OF(task, struct kl_raft_delivery, task);
    struct kl_raft_thread *thread = work->thread;
    if (thread->state == KL_RAFT_RUNNING && accept_message(thread, work)) {
        deliver(thread, &work->message);
    } else {
        kl_raft_message_fini(&work->message);
    }
    kl_raft_thread_update_role(thread);
    free(work);
}

struct kl_raft_delivery *kl_raft_delivery_new(const struct kl_quorum_message_request *request)
{
    struct kl_raft_delivery delivery = {
        .task = { receive },
        .to_raft_id = request->to_raft_id,
        .incarnation_id = request->incarnation_id,
        .protocol_level = request->protocol_level,
        .report = kl_voter_report_of(request),
    };
    return kl_raft_message_decode(request, &delivery.message)
               ? kl_memdup(&delivery, sizeof(delivery))
               : NULL;
}

void kl_raft_delivery_free(struct kl_raft_delivery *delivery)
{
    kl_raft_message_fini(&delivery->message);
    free(delivery);
}

void kl_raft_thread_deliver(struct kl_raft_thread *thread, struct kl_raft_delivery *delivery)
{
    delivery->thread = thread;
    kl_loop_post(thread->loop, &delivery->task);
}
