/* Tracks this voter's role, tells the controller when it gains or loses leadership and when its
 * batches are committed, and shuts the quorum down in order. */
#include <inttypes.h>

#include "internal.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/features.h"
#include "klamm/metadata/records.h"
#include "klamm/metadata/snapshot.h"

KL_METRIC(leader_gauge, "klamm_quorum_leader_id", KL_GAUGE,
          .help = "The active controller as this voter sees it, or -1.");
KL_METRIC(epoch_gauge, "klamm_quorum_epoch", KL_GAUGE,
          .help = "The epoch of the controller quorum.");
KL_METRIC(offset_gauge, "klamm_quorum_high_watermark", KL_GAUGE,
          .help = "The end of the committed metadata log on this voter.");
KL_METRIC(elections_won, "klamm_quorum_elections_won_total", KL_COUNTER,
          .help = "Times that this node became the active controller.");

static void check_idle(struct kl_quorum *quorum)
{
    if (quorum->idle && !kl_metadata_log_is_writing(quorum->context.metadata_log) &&
        !kl_snapshot_generator_is_writing(quorum->snapshot_generator) && quorum->work_count == 0) {
        struct kl_latch *idle = quorum->idle;
        quorum->idle = NULL;
        kl_latch_open(idle);
    }
}

static void set_leader(struct kl_quorum *quorum, int32_t leader_id, int32_t epoch)
{
    const bool is_new_leader =
        leader_id >= 0 && (leader_id != quorum->leader_id || epoch != quorum->epoch);
    quorum->leader_id = leader_id;
    quorum->epoch = KL_MAX(quorum->epoch, epoch);
    if (is_new_leader && leader_id != quorum->context.node->id) {
        KL_INFO(QUORUM, "node %d is the active controller in epoch %d", leader_id, epoch);
        quorum->other_leader_id = leader_id;
        quorum->other_leader_heard_at_ms = kl_monotonic_ms();
    }
    if (is_new_leader && quorum->options.on_leader) {
        quorum->options.on_leader(quorum->options.arg, leader_id, quorum->epoch);
    }
    kl_series_set(kl_metric_series(&leader_gauge), leader_id);
    kl_series_set(kl_metric_series(&epoch_gauge), quorum->epoch);
    kl_observers_wake_fetches(quorum->observers);
    kl_controller_registration_manager_poll(&quorum->registration);
}

/* Calls on_elected or on_committed if either is due. on_elected waits until no proposal is
 * uncommitted, so that the image given to the listener ends exactly at the listener's first
 * offset. */
static void notify_listener(struct kl_quorum *quorum)
{
    const struct kl_raft_client_listener *listener = &quorum->listener;
    const int64_t committed = kl_metadata_log_committed(quorum->context.metadata_log).offset;
    if (quorum->role != KL_QUORUM_LEADER || !listener->on_elected) {
        return;
    }
    if (!quorum->is_listener_elected && committed == quorum->next_offset) {
        quorum->is_listener_elected = true;
        quorum->notified_offset = committed;
        listener->on_elected(listener->arg, quorum->epoch,
                             kl_metadata_log_image(quorum->context.metadata_log), committed);
    } else if (quorum->is_listener_elected && committed > quorum->notified_offset) {
        quorum->notified_offset = committed;
        listener->on_committed(listener->arg, committed);
    }
}

static void on_notify_due(struct kl_timer *timer)
{
    notify_listener(KL_CONTAINER_OF(timer, struct kl_quorum, notify_timer));
}

static void publish_image(struct kl_quorum *quorum)
{
    const struct kl_image *old_image = quorum->published_image;
    const struct kl_image *new_image = kl_metadata_log_image(quorum->context.metadata_log);
    if (new_image == old_image) {
        return;
    }
    quorum->published_image = kl_image_retain(new_image);
    kl_voter_registry_set_image(quorum->context.voters, new_image);
    kl_rcu_publish(quorum->images, (void *)kl_image_retain(new_image));
    kl_series_set(kl_metric_series(&offset_gauge),
                  kl_metadata_log_committed(quorum->context.metadata_log).offset);
    if (quorum->options.on_image) {
        quorum->options.on_image(quorum->options.arg, old_image, new_image);
    }
    kl_image_release(old_image);
}

static int64_t submit_records(struct kl_quorum *quorum, const struct kl_bytes *values, size_t count)
{
    const struct kl_position at = { quorum->next_offset, quorum->epoch };
    struct kl_buf batch = { 0 };
    kl_metadata_write_batch(&batch, at, kl_wall_ms(), values, count);
    quorum->next_offset += (int64_t)count;
    quorum->backend->submit(quorum->backend, &batch);
    return quorum->next_offset;
}

int64_t kl_quorum_propose_voters(struct kl_quorum *quorum, const struct kl_voters_record *record)
{
    KL_ASSERT(quorum->role == KL_QUORUM_LEADER);
    const struct kl_position at = { quorum->next_offset, quorum->epoch };
    struct kl_buf batch = { 0 };
    quorum->next_offset +=
        kl_metadata_write_voters(&batch, at, kl_wall_ms(), record,
                                 !kl_voter_registry_is_authoritative(quorum->context.voters));
    quorum->backend->submit(quorum->backend, &batch);
    if (quorum->is_listener_elected && quorum->listener.on_offsets_taken) {
        quorum->listener.on_offsets_taken(quorum->listener.arg, quorum->next_offset);
    }
    return quorum->next_offset;
}

/* Aborts a metadata transaction that an earlier leader began and did not end (KIP-868). */
static void abort_transaction(struct kl_quorum *quorum)
{
    const struct kl_abort_transaction_record record = { KL_STR("the controller changed") };
    struct kl_buf value = { 0 };
    const bool is_encoded = kl_metadata_record_encode(&value, &kl_abort_transaction_record_schema,
                                                      KL_METADATA_TRANSACTIONS, &record);
    KL_ASSERT(is_encoded);
    const struct kl_bytes bytes = kl_buf_bytes(&value);
    submit_records(quorum, &bytes, 1);
    kl_buf_fini(&value);
}

/* Makes this node the active controller. Called when everything submitted since the election is
 * committed. If the image is behind the log, a metadata transaction is still open, and is aborted
 * first. */
static void become_active(struct kl_quorum *quorum)
{
    if (kl_metadata_log_image(quorum->context.metadata_log)->offset + 1 <
        kl_metadata_log_committed(quorum->context.metadata_log).offset) {
        abort_transaction(quorum);
        return;
    }
    KL_INFO(QUORUM, "this node is the active controller in epoch %d, from offset %" PRId64,
            quorum->epoch, quorum->next_offset);
    kl_metric_add(&elections_won, 1);
    quorum->role = KL_QUORUM_LEADER;
    set_leader(quorum, quorum->context.node->id, quorum->epoch);
    kl_voter_changes_poll(quorum->voter_changes);
}

void kl_quorum_on_log_progress(void *arg)
{
    struct kl_quorum *quorum = arg;
    if (!quorum->is_stopping) {
        publish_image(quorum);
        /* A removed voter can win an election until libraft has removed it too. It only passes the
         * leadership on. */
        if (quorum->role == KL_QUORUM_ELECTED &&
            kl_voter_registry_is_voter(quorum->context.voters, quorum->context.node->id) &&
            kl_metadata_log_committed(quorum->context.metadata_log).offset >= quorum->next_offset) {
            become_active(quorum);
        }
        if (quorum->backend->poll) {
            quorum->backend->poll(quorum->backend);
        }
        kl_observers_wake_fetches(quorum->observers);
        notify_listener(quorum);
        kl_quorum_switch_backend_if_due(quorum);
        kl_snapshot_generator_poll(quorum->snapshot_generator);
        kl_controller_registration_manager_poll(&quorum->registration);
    }
    check_idle(quorum);
}

void kl_quorum_become_follower(struct kl_quorum *quorum, int32_t leader_id, int32_t epoch)
{
    if (quorum->role == KL_QUORUM_LEADER && !quorum->is_stopping) {
        KL_INFO(QUORUM, "this node has lost its leadership of epoch %d", quorum->epoch);
        quorum->other_leader_id = -1;
    }
    if (quorum->is_stopping || quorum->has_failed) {
        leader_id = -1;
    }
    quorum->role = KL_QUORUM_FOLLOWER;
    set_leader(quorum, leader_id, epoch);
    kl_observers_clear(quorum->observers);
    if (quorum->is_listener_elected) {
        quorum->is_listener_elected = false;
        quorum->listener.on_leadership_lost(quorum->listener.arg);
    }
}

void kl_quorum_become_leader(struct kl_quorum *quorum, int32_t epoch)
{
    kl_quorum_become_follower(quorum, -1, epoch);
    if (quorum->is_stopping || quorum->has_failed) {
        return;
    }
    const struct kl_position at = { kl_metadata_log_queued_end(quorum->context.metadata_log).offset,
                                    epoch };
    const struct kl_node_ids voters = kl_voter_registry_ids(quorum->context.voters);
    struct kl_buf batch = { 0 };
    kl_metadata_write_leader_change(&batch, at, kl_wall_ms(), quorum->context.node->id,
                                    (struct kl_broker_ids){ voters.items, voters.count });
    quorum->role = KL_QUORUM_ELECTED;
    quorum->next_offset = at.offset + 1;
    quorum->backend->submit(quorum->backend, &batch);
}

void kl_quorum_fail(struct kl_quorum *quorum, const char *message)
{
    if (!quorum->has_failed) {
        quorum->has_failed = true;
        kl_quorum_become_follower(quorum, -1, quorum->epoch);
        quorum->options.on_failed(quorum->options.arg, message);
    }
}

static void listen_to(struct kl_raft_client *raft_client,
                      const struct kl_raft_client_listener *listener)
{
    struct kl_quorum *quorum = KL_CONTAINER_OF(raft_client, struct kl_quorum, raft_client);
    KL_ASSERT_OWNER(quorum->options.loop);
    quorum->listener = listener ? *listener : (struct kl_raft_client_listener){ 0 };
    quorum->is_listener_elected = false;
    if (listener && quorum->role == KL_QUORUM_LEADER) {
        kl_timer_start(&quorum->notify_timer, 0);
    }
}

static int64_t propose(struct kl_raft_client *raft_client, const struct kl_bytes *values,
                       size_t count)
{
    struct kl_quorum *quorum = KL_CONTAINER_OF(raft_client, struct kl_quorum, raft_client);
    KL_ASSERT_OWNER(quorum->options.loop);
    KL_ASSERT(quorum->is_listener_elected && count > 0);
    return submit_records(quorum, values, count);
}

static bool may_register(struct kl_raft_client *raft_client, int32_t node_id,
                         struct kl_uuid incarnation_id)
{
    struct kl_quorum *quorum = KL_CONTAINER_OF(raft_client, struct kl_quorum, raft_client);
    return !kl_voter_registry_admits(quorum->context.voters, node_id) ||
           kl_incarnations_may_register(&quorum->incarnations, node_id, incarnation_id);
}

static void get_voters(struct kl_raft_client *raft_client, struct kl_voter_set *voters)
{
    kl_quorum_voters(KL_CONTAINER_OF(raft_client, struct kl_quorum, raft_client), voters);
}

void kl_quorum_init_role(struct kl_quorum *quorum)
{
    quorum->raft_client = (struct kl_raft_client){ .listen = listen_to,
                                                   .propose = propose,
                                                   .may_register = may_register,
                                                   .get_voters = get_voters };
    kl_timer_init(&quorum->notify_timer, quorum->options.loop, on_notify_due);
    quorum->leader_id = quorum->other_leader_id = -1;
    quorum->epoch = quorum->context.epoch_at_open;
}

void kl_quorum_start(struct kl_quorum *quorum, struct kl_socket_server *socket_server)
{
    KL_ASSERT_OWNER(quorum->options.loop);
    quorum->socket_server = socket_server;
    kl_controller_registration_manager_start(&quorum->registration, quorum);
    set_leader(quorum, -1, quorum->epoch);
    quorum->backend->start(quorum->backend);
}

/* A call from a thread that waits until the control loop opens the latch. */
struct blocking_call {
    struct kl_quorum *quorum;
    struct kl_latch done;
};

static void call_and_wait(struct kl_quorum *quorum, void (*run)(void *call))
{
    struct blocking_call call = { .quorum = quorum };
    kl_latch_init(&call.done);
    kl_loop_call_and_wait(quorum->options.loop, run, &call);
    kl_latch_wait(&call.done);
}

static void transfer_leadership(void *arg)
{
    struct blocking_call *call = arg;
    call->quorum->libraft->transfer_leadership(call->quorum->libraft, &call->done);
}

void kl_quorum_transfer_leadership(struct kl_quorum *quorum)
{
    if (quorum->libraft) {
        call_and_wait(quorum, transfer_leadership);
    }
}

void kl_quorum_start_leadership_transfer(struct kl_quorum *quorum)
{
    quorum->libraft->transfer_leadership(quorum->libraft, NULL);
}

void kl_quorum_begin_work(struct kl_quorum *quorum)
{
    quorum->work_count++;
}

void kl_quorum_end_work(struct kl_quorum *quorum)
{
    quorum->work_count--;
    check_idle(quorum);
}

static void resign(void *arg)
{
    struct kl_quorum *quorum = arg;
    quorum->is_stopping = true;
    kl_timer_stop(&quorum->notify_timer);
    kl_timer_stop(&quorum->switch_timer);
    kl_snapshot_generator_stop(quorum->snapshot_generator);
    kl_controller_registration_manager_stop(&quorum->registration);
    kl_quorum_become_follower(quorum, -1, quorum->epoch);
    kl_voter_changes_poll(quorum->voter_changes);
}

static void stop_work(void *arg)
{
    struct blocking_call *call = arg;
    struct kl_quorum *quorum = call->quorum;
    if (quorum->libraft) {
        quorum->libraft->stop(quorum->libraft);
    }
    kl_metadata_log_stop(quorum->context.metadata_log);
    quorum->idle = &call->done;
    check_idle(quorum);
}

void kl_quorum_stop(struct kl_quorum *quorum)
{
    kl_loop_call_and_wait(quorum->options.loop, resign, quorum);
    kl_quorum_transfer_leadership(quorum);
    call_and_wait(quorum, stop_work);
}

struct kl_raft_client *kl_quorum_raft_client(struct kl_quorum *quorum)
{
    return &quorum->raft_client;
}

struct kl_rcu_pointer *kl_quorum_images(const struct kl_quorum *quorum)
{
    return quorum->images;
}

const char *kl_quorum_cluster_id(const struct kl_quorum *quorum)
{
    return kl_log_manager_cluster_id(quorum->options.log_manager);
}

int32_t kl_quorum_leader_id(const struct kl_quorum *quorum)
{
    return quorum->leader_id;
}

int32_t kl_quorum_epoch(const struct kl_quorum *quorum)
{
    return quorum->epoch;
}

bool kl_quorum_is_stopping(const struct kl_quorum *quorum)
{
    return quorum->is_stopping;
}

struct kl_observers *kl_quorum_observers(struct kl_quorum *quorum)
{
    return quorum->observers;
}

struct kl_voter_changes *kl_quorum_voter_changes(struct kl_quorum *quorum)
{
    return quorum->voter_changes;
}

bool kl_quorum_has_libraft(const struct kl_quorum *quorum)
{
    return quorum->libraft != NULL;
}

bool kl_quorum_is_writing_snapshot(const struct kl_quorum *quorum)
{
    return kl_snapshot_generator_is_writing(quorum->snapshot_generator);
}

enum kl_wire_error kl_quorum_check_cluster(const struct kl_quorum *quorum, struct kl_str cluster_id)
{
    const char *own_id = kl_quorum_cluster_id(quorum);
    return cluster_id.data && own_id && !kl_str_is(cluster_id, own_id)
               ? KL_WIRE_INCONSISTENT_CLUSTER_ID
               : KL_WIRE_NONE;
}

enum kl_wire_error kl_quorum_check_epoch(const struct kl_quorum *quorum, int32_t epoch)
{
    if (epoch != quorum->epoch) {
        return epoch < quorum->epoch ? KL_WIRE_FENCED_LEADER_EPOCH : KL_WIRE_UNKNOWN_LEADER_EPOCH;
    }
    return quorum->role == KL_QUORUM_LEADER ? KL_WIRE_NONE : KL_WIRE_NOT_LEADER_OR_FOLLOWER;
}
