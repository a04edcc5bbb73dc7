/* The quorum backend for several voters. libraft replicates and orders the batches, and each voter
 * appends the committed ones to its metadata log. This file moves the node between being no member
 * (bootstrap.c) and being one (member.c). */
#include "handover/quorum_state.h"
#include "klamm/base/alloc.h"
#include "klamm/log/log.h"
#include "libraft/backend_internal.h"
#include "membership/greeting.h"
#include "raft_path.h"

static struct kl_libraft_backend *libraft_of(struct kl_quorum_backend *backend)
{
    return KL_CONTAINER_OF(backend, struct kl_libraft_backend, backend);
}

static struct kl_libraft_backend *owner_of(struct kl_disk_step *step)
{
    return KL_CONTAINER_OF(step, struct kl_libraft_backend, step);
}

static const char *log_path_of(const struct kl_quorum_context *context)
{
    return kl_log_identity(kl_metadata_log_partition(context->metadata_log))->path;
}

static enum kl_status open_raft_dir(struct kl_disk_step *step, struct kl_error *error)
{
    struct kl_libraft_backend *libraft = owner_of(step);
    return kl_raft_dir_open(libraft->path, libraft->context->node->id, &libraft->membership, error);
}

static void on_raft_dir_opened(struct kl_disk_step *step)
{
    struct kl_libraft_backend *libraft = owner_of(step);
    if (libraft->membership.is_member) {
        kl_member_start(libraft);
    } else {
        libraft->state = KL_LIBRAFT_NO_MEMBER;
        kl_quorum_bootstrap_start(libraft->bootstrap);
    }
}

static void start(struct kl_quorum_backend *backend)
{
    struct kl_libraft_backend *libraft = libraft_of(backend);
    libraft->state = KL_LIBRAFT_OPENING;
    libraft->step = (struct kl_disk_step){ .work = open_raft_dir, .on_done = on_raft_dir_opened };
    kl_disk_step_run(&libraft->step, libraft->context);
}

static void on_member(void *libraft)
{
    kl_member_start(libraft);
}

static void on_fetched(void *arg, int32_t leader_id, int32_t epoch)
{
    struct kl_libraft_backend *libraft = arg;
    if (libraft->state == KL_LIBRAFT_NO_MEMBER) {
        kl_quorum_bootstrap_on_fetched(libraft->bootstrap, leader_id, epoch);
    }
}

static enum kl_status delete_raft_dir(struct kl_disk_step *step, struct kl_error *error)
{
    const struct kl_libraft_backend *libraft = owner_of(step);
    const enum kl_status status = kl_raft_dir_delete(libraft->path, error);
    return status == KL_OK && libraft->state == KL_LIBRAFT_LAST_VOTER
               ? kl_quorum_state_unblock_kafka(log_path_of(libraft->context), error)
               : status;
}

static void on_raft_dir_deleted(struct kl_disk_step *step)
{
    struct kl_libraft_backend *libraft = owner_of(step);
    kl_voter_registry_set_member(libraft->context->voters, NULL);
    if (libraft->state == KL_LIBRAFT_LAST_VOTER) {
        libraft->state = KL_LIBRAFT_IDLE;
        kl_quorum_become_sole_voter(libraft->context->quorum);
    } else {
        start(&libraft->backend);
    }
}

void kl_libraft_on_thread_closed(struct kl_libraft_backend *libraft)
{
    kl_raft_thread_free(libraft->raft_thread);
    libraft->raft_thread = NULL;
    if (!kl_quorum_is_stopping(libraft->context->quorum)) {
        libraft->step =
            (struct kl_disk_step){ .work = delete_raft_dir, .on_done = on_raft_dir_deleted };
        kl_disk_step_run(&libraft->step, libraft->context);
    }
    kl_quorum_end_work(libraft->context->quorum);
}

void kl_libraft_leave(struct kl_libraft_backend *libraft, enum kl_libraft_state state)
{
    libraft->state = state;
    kl_catch_up_stop(libraft);
    kl_quorum_begin_work(libraft->context->quorum);
    kl_raft_thread_close(libraft->raft_thread);
}

static void leave_as_last_voter(struct kl_quorum_backend *backend)
{
    kl_libraft_leave(libraft_of(backend), KL_LIBRAFT_LAST_VOTER);
}

static void stop(struct kl_quorum_backend *backend)
{
    struct kl_libraft_backend *libraft = libraft_of(backend);
    kl_quorum_bootstrap_stop(libraft->bootstrap);
    if (libraft->state == KL_LIBRAFT_MEMBER) {
        kl_libraft_leave(libraft, KL_LIBRAFT_IDLE);
    }
}

static void submit(struct kl_quorum_backend *backend, struct kl_buf *batch)
{
    struct kl_libraft_backend *libraft = libraft_of(backend);
    kl_raft_thread_propose(libraft->raft_thread, libraft->leadership_id, kl_buf_bytes(batch));
    kl_buf_fini(batch);
}

static void poll_member(struct kl_quorum_backend *backend)
{
    if (libraft_of(backend)->state == KL_LIBRAFT_MEMBER) {
        kl_member_poll(libraft_of(backend));
    }
}

/* A node's own has_vote is not enough: it may still report a vote after the leader has removed its
 * raft id from the configuration. */
static bool describe(struct kl_quorum_backend *backend, struct kl_replica_progress *progress)
{
    struct kl_libraft_backend *libraft = libraft_of(backend);
    const struct kl_voter_status *voter = kl_member_voter_status(libraft, progress->node_id);
    if (!voter) {
        return true;
    }
    *progress = voter->progress;
    const struct kl_raft_membership raft =
        kl_voter_registry_raft_membership(libraft->context->voters);
    KL_EACH(id, raft.voter_raft_ids) {
        if (*id == voter->raft_id) {
            return voter->has_vote;
        }
    }
    return false;
}

static bool is_outdated(struct kl_quorum_backend *backend, int32_t node_id)
{
    const struct kl_voter_status *voter = kl_member_voter_status(libraft_of(backend), node_id);
    return voter && voter->protocol_level < KL_QUORUM_PROTOCOL_LEVEL;
}

/* A member's response to an earlier release, which needs all the metadata in it. */
struct full_response {
    struct kl_state_export_request request;
    struct kl_arena arena;
    struct kl_quorum_greeting_response *response;
    kl_quorum_reply_fn *on_reply;
    void *arg;
};

static void on_state_exported(struct kl_state_export_request *request, struct kl_buf *state)
{
    struct full_response *full = KL_CONTAINER_OF(request, struct full_response, request);
    full->response->error_code = state->size > 0 ? KL_WIRE_NONE : KL_WIRE_BROKER_NOT_AVAILABLE;
    full->response->state = kl_buf_bytes(state);
    full->on_reply(full->arg, full->response);
    kl_buf_fini(state);
    kl_arena_fini(&full->arena);
    free(full);
}

static void handle_greeting(struct kl_quorum_backend *backend,
                            const struct kl_quorum_greeting_request *request,
                            struct kl_quorum_greeting_response *response,
                            kl_quorum_reply_fn *on_reply, void *arg)
{
    struct kl_libraft_backend *libraft = libraft_of(backend);
    struct kl_buf bootstrap_config = { 0 };
    if (libraft->state == KL_LIBRAFT_NO_MEMBER) {
        kl_quorum_bootstrap_describe(libraft->bootstrap, response);
    } else if (libraft->state == KL_LIBRAFT_MEMBER) {
        kl_bootstrap_config_format(&libraft->membership.bootstrap_config, &bootstrap_config);
        response->raft_id = libraft->membership.raft_id;
        response->bootstrap_config = kl_buf_bytes(&bootstrap_config);
    } else {
        response->error_code = KL_WIRE_BROKER_NOT_AVAILABLE;
    }
    if (bootstrap_config.size > 0 && request->protocol_level < KL_QUORUM_PROTOCOL_LEVEL) {
        struct full_response *full = KL_NEW(struct full_response);
        full->request.on_exported = on_state_exported;
        full->response =
            kl_message_copy(&kl_quorum_greeting_schema.response, response, &full->arena);
        full->on_reply = on_reply;
        full->arg = arg;
        kl_state_export(libraft->context, &full->request);
    } else {
        on_reply(arg, response);
    }
    kl_buf_fini(&bootstrap_config);
}

static void receive(struct kl_quorum_backend *backend,
                    const struct kl_quorum_message_request *request,
                    struct kl_quorum_message_response *response)
{
    kl_member_receive(libraft_of(backend), request, response);
}

static void transfer_leadership(struct kl_quorum_backend *backend, struct kl_latch *done)
{
    struct kl_libraft_backend *libraft = libraft_of(backend);
    if (libraft->state == KL_LIBRAFT_MEMBER) {
        kl_raft_thread_transfer_leadership(libraft->raft_thread, done);
    } else if (done) {
        kl_latch_open(done);
    }
}

static void free_backend(struct kl_quorum_backend *backend)
{
    struct kl_libraft_backend *libraft = libraft_of(backend);
    if (libraft->raft_loop) {
        kl_loop_stop(libraft->raft_loop);
        kl_loop_free(libraft->raft_loop);
    }
    kl_quorum_bootstrap_free(libraft->bootstrap);
    kl_log_fetcher_free(libraft->fetcher);
    free(libraft->path);
    free(libraft);
}

struct kl_quorum_backend *kl_libraft_backend_new(const struct kl_quorum_context *context,
                                                 struct kl_error *error)
{
    (void)error;
    struct kl_libraft_backend *libraft = KL_NEW(struct kl_libraft_backend);
    libraft->backend = (struct kl_quorum_backend){
        .start = start,
        .submit = submit,
        .poll = poll_member,
        .describe = describe,
        .is_outdated = is_outdated,
        .handle_greeting = handle_greeting,
        .receive = receive,
        .transfer_leadership = transfer_leadership,
        .leave_as_last_voter = leave_as_last_voter,
        .stop = stop,
        .free = free_backend,
    };
    libraft->context = context;
    libraft->path = kl_format("%s/" KL_RAFT_DIR_NAME, log_path_of(context));
    libraft->fetcher =
        kl_log_fetcher_new(context, &(struct kl_log_fetcher_options){ on_fetched, libraft });
    libraft->bootstrap = kl_quorum_bootstrap_new(&(struct kl_quorum_bootstrap_options){
        .context = context,
        .path = libraft->path,
        .fetcher = libraft->fetcher,
        .membership = &libraft->membership,
        .on_member = on_member,
        .arg = libraft,
    });
    return &libraft->backend;
}
