/* Starts and closes libraft, and runs the periodic work of the Raft thread. */
#include "handover/quorum_state.h"
#include "klamm/base/alloc.h"
#include "klamm/config/config.h"
#include "klamm/log/log.h"
#include "klamm/metrics/metrics.h"
#include "libraft/raft_id.h"
#include "libraft/thread/internal.h"

/* How many election timeouts the leader waits before it sends a snapshot again. */
#define SNAPSHOT_RESEND_TIMEOUTS 4

KL_METRIC(vote_gauge, "klamm_quorum_has_vote", KL_GAUGE,
          .help = "1 once this node has caught up and may vote, in a quorum of several.");

static void before_truncation(struct kl_raft_io *io)
{
    kl_voter_recovery_record_progress(&KL_CONTAINER_OF(io, struct kl_raft_thread, io)->recovery);
}

static void fail_as_duplicate(struct kl_raft_thread *thread)
{
    char *message = kl_format(
        "another process is running as voter %d: voter %d reaches it, and not this one, at the "
        "voter's address. Stop that process first, or correct node.id",
        thread->context->node->id, thread->peers.duplicate_reported_by);
    thread->events.on_failed(thread->events.arg, message);
    free(message);
}

static void on_tick(struct kl_timer *timer)
{
    struct kl_raft_thread *thread = KL_CONTAINER_OF(timer, struct kl_raft_thread, tick);
    const int64_t interval_ms = thread->election_timeout_ms / KL_HEARTBEATS_PER_ELECTION_TIMEOUT;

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
    /* Another quorum of this cluster replaces this one only if it has reached a later epoch. */
    if (thread->peers.removal_reported_by >= 0 &&
        thread->peers.removal_epoch > kl_raft_thread_epoch(thread)) {
        thread->events.on_removed(thread->events.arg, thread->peers.removal_reported_by);
    }
    kl_raft_thread_update_peers(thread);
    kl_voter_recovery_tick(&thread->recovery);
    kl_raft_thread_send_progress_reports(thread);
    kl_raft_thread_transfer_if_unfit(thread);
    kl_raft_thread_tick_elections(thread);
    kl_raft_thread_update_role(thread);
    kl_raft_thread_reconcile_membership(thread);
    kl_series_set(kl_metric_series(&vote_gauge), kl_voter_recovery_has_vote(&thread->recovery));
    kl_timer_start(timer, interval_ms);
}

static void configure_raft(struct kl_raft_thread *thread)
{
    struct raft *raft = &thread->raft;
    const unsigned timeout_ms = (unsigned)thread->election_timeout_ms;
    const unsigned entries =
        (unsigned)kl_config_int(thread->context->config, KL_SET_KLAMM_QUORUM_SNAPSHOT_ENTRIES);
    raft_set_election_timeout(raft, timeout_ms);
    raft_set_heartbeat_timeout(raft, timeout_ms / KL_HEARTBEATS_PER_ELECTION_TIMEOUT);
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
    thread->io.send = kl_raft_thread_send;
    thread->io.on_vote_synced = kl_raft_thread_on_vote_synced;
    thread->io.before_truncation = before_truncation;
    thread->io.on_state_needed = thread->events.on_state_needed;
    thread->io.arg = thread->events.arg;
    const enum kl_status status = kl_raft_io_open(&thread->io, thread->path, thread->loop, error);
    if (status != KL_OK) {
        return status;
    }
    kl_raft_thread_init_state_machine(thread);
    int result = raft_init(&thread->raft, &thread->io.workarounds.io, &thread->fsm, (raft_id)own_id,
                           kl_raft_address_of(own_id).text);
    if (result == 0) {
        thread->state = KL_RAFT_INITIALISED;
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
    kl_voter_recovery_open(&thread->recovery, &thread->raft, &thread->io.workarounds);
    thread->state = KL_RAFT_RUNNING;
    on_tick(&thread->tick);
}

struct kl_raft_thread *kl_raft_thread_open(const struct kl_quorum_context *context,
                                           struct kl_loop *loop, const char *path,
                                           const struct kl_membership *membership,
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
    thread->loop = loop;
    kl_timer_init(&thread->tick, thread->loop, on_tick);
    kl_loop_call(thread->loop, start, thread);
    return thread;
}

void kl_raft_thread_post(struct kl_raft_task work)
{
    struct kl_raft_task *copy = kl_memdup(&work, sizeof(work));
    kl_loop_post(work.thread->loop, &copy->task);
}

void kl_raft_thread_set_controller_state(struct kl_raft_thread *thread,
                                         uint64_t active_leadership_id,
                                         const char *reason_not_to_lead)
{
    atomic_store(&thread->active_leadership_id, active_leadership_id);
    atomic_store(&thread->reason_not_to_lead, reason_not_to_lead);
}

static void on_closed(struct raft *raft)
{
    const struct kl_raft_thread *thread = KL_CONTAINER_OF(raft, struct kl_raft_thread, raft);
    thread->events.on_closed(thread->events.arg);
}

static void close_raft(void *arg)
{
    struct kl_raft_thread *thread = arg;
    const bool needs_close = thread->state != KL_RAFT_UNINITIALISED;
    thread->state = KL_RAFT_CLOSED;
    kl_series_set(kl_metric_series(&vote_gauge), 0);
    kl_timer_stop(&thread->tick);
    kl_raft_thread_end_transfer(thread);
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
    kl_loop_call(thread->loop, close_raft, thread);
}

static void free_thread(void *arg)
{
    struct kl_raft_thread *thread = arg;
    kl_raft_io_fini(&thread->io);
    kl_arena_fini(&thread->waiting_snapshot_arena);
    free(thread);
}

/* The task runs after those that the control loop posted earlier. */
void kl_raft_thread_free(struct kl_raft_thread *thread)
{
    kl_loop_call(thread->loop, free_thread, thread);
}
