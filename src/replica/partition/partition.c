/* Manages a partition's lifetime, its role, its listeners and its high watermark. */
#include "klamm/base/alloc.h"
#include "klamm/base/clock.h"
#include "klamm/base/logging.h"
#include "klamm/log/log_manager.h"
#include "klamm/metadata/image.h"
#include "partition/internal.h"

#define MAX_TOPIC_SERIES 10000

KL_METRIC(bytes_in, "klamm_topic_bytes_in_total", KL_COUNTER, .labels = { "topic" },
          .max_series = MAX_TOPIC_SERIES, .help = "Record bytes appended as the leader.");
KL_METRIC(records_in, "klamm_topic_records_in_total", KL_COUNTER, .labels = { "topic" },
          .max_series = MAX_TOPIC_SERIES, .help = "Records appended as the leader.");
KL_METRIC(bytes_out, "klamm_topic_bytes_out_total", KL_COUNTER, .labels = { "topic" },
          .max_series = MAX_TOPIC_SERIES, .help = "Record bytes sent to consumers.");
KL_METRIC(shrinks, "klamm_isr_shrinks_total", KL_COUNTER,
          .help = "Lagging followers that this broker, as a leader, asked to drop from an ISR.");
KL_METRIC(expansions, "klamm_isr_expansions_total", KL_COUNTER,
          .help = "Followers that this broker, as a leader, asked to admit to an ISR.");

/* Both parts share one allocation, which the partition pointer frees. */
struct allocation {
    struct kl_partition partition;
    struct kl_partition_guarded guarded;
};

static void on_proposal(struct kl_wakeup *wakeup)
{
    struct kl_partition *partition = KL_CONTAINER_OF(wakeup, struct kl_partition, proposal_wakeup);
    partition->context->on_isr_proposed(partition);
}

struct kl_partition *kl_partition_new(const struct kl_partition_context *context,
                                      struct kl_replica_manager *replicas, struct kl_str topic,
                                      struct kl_uuid topic_id, int32_t index)
{
    struct allocation *allocation = kl_alloc(sizeof(*allocation));
    struct kl_partition *partition = &allocation->partition;
    *partition = (struct kl_partition){
        .self = (uintptr_t)partition,
        .context = context,
        .guarded = &allocation->guarded,
        .replicas = replicas,
        .topic = kl_str_dup(topic),
        .topic_id = topic_id,
        .index = index,
        .bytes_in = KL_SERIES(&bytes_in, topic),
        .records_in = KL_SERIES(&records_in, topic),
        .bytes_out = KL_SERIES(&bytes_out, topic),
        .assignment = { .leader_id = KL_NO_LEADER, .leader_epoch = -1 },
    };
    allocation->guarded = (struct kl_partition_guarded){
        .partition = partition,
        .role = KL_ROLE_OPENING,
        .role_epoch = -1,
        .led_epoch = -1,
        .predecessor_id = KL_NO_LEADER,
        .may_lack_committed = true,
        .refused_epoch = -1,
    };
    kl_ref_init(&partition->ref);
    kl_wakeup_init(&partition->proposal_wakeup, context->wakers, on_proposal);
    pthread_mutex_init(&partition->guarded->mutex, NULL);
    kl_list_init(&partition->guarded->end_listeners);
    kl_list_init(&partition->guarded->commit_listeners);
    kl_list_init(&partition->guarded->queued);
    kl_list_init(&partition->guarded->awaiting_sync);
    kl_list_init(&partition->guarded->awaiting_commit);
    return partition;
}

void kl_partition_retain(struct kl_partition *partition)
{
    kl_ref_acquire(&partition->ref);
}

void kl_partition_release(struct kl_partition *partition)
{
    if (!kl_ref_release(&partition->ref)) {
        return;
    }
    if (partition->log) {
        kl_log_release(partition->log);
    }
    kl_series_release(partition->bytes_in);
    kl_series_release(partition->records_in);
    kl_series_release(partition->bytes_out);
    kl_isr_fini(&partition->guarded->isr);
    KL_VEC_FINI(&partition->assignment.members);
    kl_str_free(partition->topic);
    pthread_mutex_destroy(&partition->guarded->mutex);
    free(partition);
}

struct kl_str kl_partition_topic(const struct kl_partition *partition)
{
    return partition->topic;
}

struct kl_uuid kl_partition_topic_id(const struct kl_partition *partition)
{
    return partition->topic_id;
}

int32_t kl_partition_index(const struct kl_partition *partition)
{
    return partition->index;
}

struct kl_executor *kl_partition_executor(const struct kl_partition *partition,
                                          enum kl_disk_work work)
{
    const struct kl_log *log = partition->log;
    return log ? kl_log_executor(log, work)
               : kl_log_manager_executor(partition->context->log_manager, 0, work);
}

void kl_partition_listen(struct kl_partition *partition, struct kl_partition_listener *listener,
                         bool wants_log_end)
{
    kl_list_remove(&listener->link);
    kl_list_push_back(wants_log_end ? &partition->guarded->end_listeners
                                    : &partition->guarded->commit_listeners,
                      &listener->link);
}

static void notify_listeners(struct kl_list *listeners, unsigned changes, int64_t truncated_to)
{
    KL_LIST_EACH(link, listeners) {
        struct kl_partition_listener *listener =
            KL_CONTAINER_OF(link, struct kl_partition_listener, link);
        if (!listener->on_change(listener, changes, truncated_to)) {
            kl_list_remove(link);
        }
    }
}

void kl_partition_notify(struct kl_partition *partition, unsigned changes)
{
    if (changes != 0) {
        notify_listeners(&partition->guarded->end_listeners, changes, INT64_MAX);
    }
    if ((changes & ~(unsigned)KL_CHANGE_LOG_END) != 0) {
        notify_listeners(&partition->guarded->commit_listeners, changes, INT64_MAX);
    }
}

void kl_partition_notify_truncated(struct kl_partition *partition, int64_t truncated_to)
{
    const unsigned changes = KL_CHANGE_TRUNCATED | KL_CHANGE_LOG_END | KL_CHANGE_COMMITTED;
    notify_listeners(&partition->guarded->end_listeners, changes, truncated_to);
    notify_listeners(&partition->guarded->commit_listeners, changes, truncated_to);
}

void kl_partition_advance_high_watermark(struct kl_partition *partition, unsigned changes,
                                         int64_t now_ms)
{
    const struct kl_log_offsets offsets = kl_log_offsets(partition->log);
    int64_t bound = kl_isr_commit_bound(&partition->guarded->isr, offsets.end, now_ms);
    if (offsets.synced < partition->guarded->sync_target) {
        bound = KL_MIN(bound, offsets.synced);
    }
    if (bound > offsets.high_watermark && kl_log_raise_high_watermark(partition->log, bound)) {
        changes |= KL_CHANGE_COMMITTED;
        kl_appends_commit(partition, bound);
    }
    kl_partition_notify(partition, changes);
}

void kl_partition_submit_proposal(struct kl_partition *partition)
{
    KL_EACH(follower, partition->guarded->isr.followers) {
        if (follower->in_proposal != follower->member.in_isr) {
            kl_metric_add(follower->in_proposal ? &expansions : &shrinks, 1);
            KL_LOG_LIMITED(REPLICA, INFO, "%s-%d: asking to %s broker %d, which is at offset %lld",
                           partition->topic.data, partition->index,
                           follower->in_proposal ? "admit to the ISR" : "drop from the ISR",
                           follower->member.id, (long long)follower->end_offset);
        }
    }
    kl_wakeup_signal(&partition->proposal_wakeup);
}

static enum kl_partition_role wanted_role(const struct kl_partition *partition)
{
    if (partition->is_removed) {
        return KL_ROLE_REMOVED;
    }
    if (partition->is_offline) {
        return KL_ROLE_OFFLINE;
    }
    if (!partition->log) {
        return KL_ROLE_OPENING;
    }
    if (partition->assignment.leader_id != partition->context->node_id) {
        return KL_ROLE_FOLLOWER;
    }
    if (kl_partition_needs_remote_check(partition)) {
        return partition->guarded->refused_epoch == partition->assignment.leader_epoch
                   ? KL_ROLE_OFFLINE
                   : KL_ROLE_OPENING;
    }
    /* A new epoch's start offset is unknown until a write from an earlier epoch has finished. */
    const bool awaits_write =
        partition->guarded->is_writing &&
        partition->guarded->writing_epoch != partition->assignment.leader_epoch;
    return awaits_write ? KL_ROLE_OPENING : KL_ROLE_LEADER;
}

static void update_leader_state(struct kl_partition *partition, bool is_new_epoch, int64_t now_ms)
{
    const struct kl_assignment *assignment = &partition->assignment;
    if (is_new_epoch) {
        partition->guarded->led_epoch = assignment->leader_epoch;
        partition->guarded->may_lack_committed = false;
        kl_isr_start_epoch(&partition->guarded->isr,
                           kl_log_become_leader(partition->log, assignment->leader_epoch),
                           partition->guarded->predecessor_id);
    }
    if (assignment->is_flushed && kl_log_needs_sync(partition->log)) {
        partition->guarded->sync_target = kl_log_offsets(partition->log).end;
    }
    const struct kl_isr_assignment decided = {
        .leader_id = assignment->leader_id,
        .partition_epoch = assignment->partition_epoch,
        .is_recovering = assignment->is_recovering,
        .members = assignment->members.items,
        .member_count = assignment->members.count,
    };
    kl_isr_assign(&partition->guarded->isr, &decided, assignment->rules, now_ms);
    if (kl_isr_propose_recovered(&partition->guarded->isr)) {
        kl_partition_submit_proposal(partition);
    }
}

/* Keeps tombstones and transaction markers while any replica is out of the ISR. If compaction
 * removed them meanwhile, that replica would never receive them, and would serve the deleted data
 * when it next became the leader. */
static void hold_tombstones(struct kl_partition *partition)
{
    bool has_replica_out_of_isr = false;
    KL_EACH(member, partition->assignment.members) {
        has_replica_out_of_isr |= !member->in_isr;
    }
    kl_log_hold_tombstones(partition->log, has_replica_out_of_isr ? 0 : INT64_MAX);
}

void kl_partition_update_role(struct kl_partition *partition)
{
    const enum kl_partition_role role = wanted_role(partition);
    const int32_t epoch = partition->assignment.leader_epoch;
    const bool is_new = role != partition->guarded->role || epoch != partition->guarded->role_epoch;
    const int64_t now_ms = kl_monotonic_ms();
    partition->guarded->role = role;
    partition->guarded->role_epoch = epoch;

    if (is_new) {
        partition->guarded->connectivity = KL_CONNECTIVITY_FULL;
        partition->guarded->leader_high_watermark = -1;
        partition->guarded->matches_leader = false;
        KL_DEBUG(REPLICA, "%s-%d: broker %d leads in epoch %d", partition->topic.data,
                 partition->index, partition->assignment.leader_id, epoch);
    }
    if (partition->log) {
        hold_tombstones(partition);
    }
    const unsigned changes = KL_CHANGE_REPLICAS | (is_new ? KL_CHANGE_ROLE : 0);
    if (role == KL_ROLE_LEADER) {
        update_leader_state(partition, is_new, now_ms);
        kl_partition_advance_high_watermark(partition, changes, now_ms);
    } else {
        kl_isr_fini(&partition->guarded->isr);
        partition->guarded->sync_target = 0;
        if (role == KL_ROLE_FOLLOWER && is_new) {
            kl_log_become_follower(partition->log, epoch);
        }
        const bool awaits_check = kl_partition_needs_remote_check(partition);
        kl_partition_notify(partition, changes | (awaits_check ? KL_CHANGE_REMOTE_CHECK : 0));
    }
    kl_appends_recheck(partition);
}

void kl_partition_begin_write(struct kl_partition *partition)
{
    struct kl_partition_guarded *guarded = partition->guarded;
    KL_ASSERT(!guarded->is_writing);
    guarded->is_writing = true;
    guarded->writing_epoch = guarded->role == KL_ROLE_LEADER ? guarded->role_epoch : -1;
}

void kl_partition_end_write(struct kl_partition *partition)
{
    partition->guarded->is_writing = false;
    if (partition->guarded->role == KL_ROLE_OPENING ||
        partition->guarded->role == KL_ROLE_OFFLINE) {
        kl_partition_update_role(partition);
    }
}

void kl_partition_assign(struct kl_partition *partition, const struct kl_assignment *assignment)
{
    kl_partition_lock(partition);
    const struct kl_assignment *old = &partition->assignment;
    if (assignment->leader_epoch != old->leader_epoch) {
        const bool is_direct =
            partition->guarded->matches_leader && assignment->leader_epoch - 1 == old->leader_epoch;
        partition->guarded->predecessor_id = is_direct ? old->leader_id : KL_NO_LEADER;
        partition->guarded->may_lack_committed |=
            assignment->is_recovering && assignment->leader_id == partition->context->node_id;
    }
    KL_VEC_FINI(&partition->assignment.members);
    partition->assignment = *assignment;
    kl_partition_update_role(partition);
    kl_partition_unlock(partition);
    partition->context->on_updated(partition);
}

void kl_partition_set_log(struct kl_partition *partition, struct kl_log *log)
{
    kl_partition_lock(partition);
    KL_ASSERT(!partition->log);
    partition->log = log;
    partition->is_offline = !log || kl_log_health(log) == KL_IO;
    kl_partition_update_role(partition);
    kl_partition_unlock(partition);
    partition->context->on_updated(partition);
}

void kl_partition_set_offline(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    partition->is_offline = true;
    kl_partition_update_role(partition);
    kl_partition_unlock(partition);
}

void kl_partition_remove(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    partition->is_removed = true;
    kl_partition_update_role(partition);
    kl_partition_unlock(partition);
    kl_wakeup_cancel(&partition->proposal_wakeup);
}

enum kl_wire_error kl_partition_check(const struct kl_partition *partition,
                                      struct kl_partition_access access)
{
    if (partition->guarded->role == KL_ROLE_OFFLINE) {
        return KL_WIRE_KAFKA_STORAGE_ERROR;
    }
    if (partition->guarded->role != KL_ROLE_LEADER &&
        partition->guarded->role != KL_ROLE_FOLLOWER) {
        return KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    }
    if (access.leader_epoch != -1 && access.leader_epoch != partition->guarded->role_epoch) {
        return access.leader_epoch < partition->guarded->role_epoch ? KL_WIRE_FENCED_LEADER_EPOCH
                                                                    : KL_WIRE_UNKNOWN_LEADER_EPOCH;
    }
    if (access.needs_leader && (partition->guarded->role != KL_ROLE_LEADER ||
                                partition->guarded->connectivity == KL_CONNECTIVITY_NONE)) {
        return KL_WIRE_NOT_LEADER_OR_FOLLOWER;
    }
    return KL_WIRE_NONE;
}

struct kl_log *kl_partition_log(struct kl_partition *partition, struct kl_partition_access access,
                                enum kl_wire_error *error)
{
    kl_partition_lock(partition);
    *error = kl_partition_check(partition, access);
    struct kl_log *log = *error == KL_WIRE_NONE ? partition->log : NULL;
    kl_partition_unlock(partition);
    return log;
}

struct kl_partition_state kl_partition_snapshot(const struct kl_partition *partition)
{
    struct kl_log_offsets offsets = { -1, -1, -1, -1, -1, -1, -1 };
    if (partition->guarded->role == KL_ROLE_LEADER ||
        partition->guarded->role == KL_ROLE_FOLLOWER) {
        offsets = kl_log_offsets(partition->log);
    }
    return (struct kl_partition_state){
        .role = partition->guarded->role,
        .leader_id = partition->assignment.leader_id,
        .leader_epoch = partition->assignment.leader_epoch,
        .log_start_offset = offsets.start,
        .last_stable_offset = offsets.last_stable,
        .high_watermark = offsets.high_watermark,
        .log_end_offset = offsets.end,
        .epoch_start_offset = partition->guarded->role == KL_ROLE_LEADER
                                  ? partition->guarded->isr.epoch_start_offset
                                  : -1,
        .max_batch_bytes = partition->assignment.max_batch_bytes,
        .accepts_writes = partition->guarded->role == KL_ROLE_LEADER &&
                          partition->guarded->isr.is_sufficient &&
                          partition->guarded->connectivity == KL_CONNECTIVITY_FULL,
        .is_cut_off = partition->guarded->connectivity == KL_CONNECTIVITY_NONE,
    };
}

struct kl_partition_state kl_partition_state(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    const struct kl_partition_state state = kl_partition_snapshot(partition);
    kl_partition_unlock(partition);
    return state;
}

void kl_partition_remove_listener(struct kl_partition *partition,
                                  struct kl_partition_listener *listener)
{
    kl_partition_lock(partition);
    kl_list_remove(&listener->link);
    kl_partition_unlock(partition);
}

void kl_partition_on_start_raised(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    kl_partition_notify(partition,
                        KL_CHANGE_COMMITTED | KL_CHANGE_LOW_WATERMARK | KL_CHANGE_SEGMENTS);
    kl_partition_unlock(partition);
}

bool kl_partition_matches_leader(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    const bool matches = partition->guarded->matches_leader;
    kl_partition_unlock(partition);
    return matches;
}

bool kl_partition_has_working_leader(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    const bool has_leader =
        partition->guarded->matches_leader || partition->guarded->role == KL_ROLE_LEADER;
    kl_partition_unlock(partition);
    return has_leader;
}

bool kl_partition_can_resign(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    const bool can_resign =
        partition->guarded->role == KL_ROLE_LEADER &&
        kl_isr_can_replace_leader(&partition->guarded->isr, kl_log_offsets(partition->log).end);
    kl_partition_unlock(partition);
    return can_resign;
}

void kl_partition_inspect_log(struct kl_partition *partition,
                              void (*inspect)(void *arg, const struct kl_partition *partition),
                              void *arg)
{
    kl_partition_lock(partition);
    if (!partition->guarded->is_writing) {
        inspect(arg, partition);
    }
    kl_partition_unlock(partition);
}

struct kl_partition_stats kl_partition_stats(struct kl_partition *partition)
{
    kl_partition_lock(partition);
    const struct kl_partition_state state = kl_partition_snapshot(partition);
    const struct kl_isr *isr = &partition->guarded->isr;
    const bool is_leader = state.role == KL_ROLE_LEADER;
    const struct kl_partition_stats stats = {
        .role = state.role,
        .log = partition->log,
        .lag_records = KL_MAX(partition->guarded->leader_high_watermark - state.log_end_offset, 0),
        .is_isolated = partition->guarded->connectivity != KL_CONNECTIVITY_FULL,
        .is_under_replicated = is_leader && kl_isr_size(isr) <= isr->followers.count,
        .is_under_min_isr = is_leader && !isr->is_sufficient,
    };
    kl_partition_unlock(partition);
    return stats;
}
