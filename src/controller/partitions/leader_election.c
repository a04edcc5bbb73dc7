/* Computes a partition's next leader, ISR and ELR, and emits the PartitionChangeRecord.
 * leader_election.h states the safety invariant, and defines a complete replica. */
#include "partitions/leader_election.h"

#include "core/metrics.h"
#include "core/soft_state.h"
#include "klamm/base/logging.h"
#include "klamm/metadata/balancer.h"
#include "klamm/metadata/features.h"
#include "partitions/broker_ids.h"
#include "partitions/unclean_recovery.h"

struct change_builder {
    const struct kl_operation *op;
    const struct kl_partition_update *update;
    struct kl_arena *arena;
    struct kl_partition_image next;
    enum kl_election_kind kind;
};

struct kl_partition_update kl_partition_update_empty(const struct kl_image *image,
                                                     const struct kl_election_policy *policy,
                                                     const struct kl_topic_image *topic,
                                                     const struct kl_partition_image *partition)
{
    return (struct kl_partition_update){
        .image = image,
        .policy = policy,
        .topic = topic,
        .partition = partition,
        .wanted_leader = KL_NO_LEADER,
        .replicas = partition->replicas,
        .adding = partition->adding,
        .removing = partition->removing,
        .isr = partition->isr,
        .leader_recovery = partition->leader_recovery,
        .broker_id = -1,
    };
}

struct kl_uuid kl_default_directory(const struct kl_node_image *broker)
{
    if (broker && broker->directories.count <= 1) {
        return broker->directories.count == 1 ? broker->directories.items[0]
                                              : KL_DIRECTORY_MIGRATING;
    }
    return KL_DIRECTORY_UNASSIGNED;
}

static struct kl_str rack_of(const struct kl_image *image, int32_t broker_id)
{
    const struct kl_node_image *broker = kl_image_broker(image, broker_id);
    return broker ? broker->rack : KL_STR_NULL;
}

static bool is_in_preferred_rack(const struct kl_image *image,
                                 const struct kl_election_policy *policy, int32_t broker_id)
{
    return policy->preferred_rack.size > 0 &&
           kl_str_equal(rack_of(image, broker_id), policy->preferred_rack);
}

int32_t kl_preferred_leader(const struct kl_image *image, const struct kl_election_policy *policy,
                            struct kl_broker_ids replicas)
{
    KL_EACH(id, replicas) {
        if (is_in_preferred_rack(image, policy, *id)) {
            return *id;
        }
    }
    return replicas.items[0];
}

struct kl_broker_ids kl_leader_candidates(const struct kl_image *image, struct kl_broker_ids ids,
                                          struct kl_arena *arena)
{
    struct kl_broker_ids unmarked = ids;
    KL_EACH(id, ids) {
        if (kl_image_broker_mark(image, *id) != KL_MARK_NONE) {
            unmarked = kl_ids_without(arena, unmarked, *id);
        }
    }
    return unmarked.count > 0 ? unmarked : ids;
}

static struct kl_uuid directory_of(const struct kl_partition_update *update, int32_t broker_id)
{
    if (broker_id == update->broker_id && update->directory) {
        return *update->directory;
    }
    if (kl_broker_ids_contain(update->partition->replicas, broker_id)) {
        return kl_partition_image_directory(update->partition, broker_id);
    }
    return kl_default_directory(kl_image_broker(update->image, broker_id));
}

static enum kl_replica_condition condition_of(const struct kl_partition_update *update,
                                              int32_t broker_id)
{
    return broker_id == update->broker_id ? update->condition : KL_REPLICA_UNAFFECTED;
}

/* Returns the ids whose replica can lead or follow now: the broker is active, the directory is
 * online, and this update does not report a restart or a data loss for it. */
static struct kl_broker_ids online(const struct change_builder *builder, struct kl_broker_ids ids)
{
    int32_t *items = KL_ARENA_ARRAY(builder->arena, int32_t, ids.count);
    size_t count = 0;
    KL_EACH(id, ids) {
        const struct kl_node_image *broker = kl_image_broker(builder->update->image, *id);
        if (kl_broker_is_active(broker) &&
            condition_of(builder->update, *id) == KL_REPLICA_UNAFFECTED &&
            kl_broker_has_online_directory(broker, directory_of(builder->update, *id))) {
            items[count++] = *id;
        }
    }
    return (struct kl_broker_ids){ items, count };
}

/* Removes update->broker_id from ids if its replica's condition is at least as severe as condition.
 * A partition's only replica is not removed after a crash, because no other replica can have more
 * records. It is removed after a data loss, because the disk may merely be unmounted. */
static struct kl_broker_ids without_affected_replica(const struct change_builder *builder,
                                                     struct kl_broker_ids ids,
                                                     enum kl_replica_condition condition)
{
    const bool is_sole_replica_crash =
        builder->next.replicas.count == 1 && builder->update->condition == KL_REPLICA_CRASHED;
    if (builder->update->condition < condition || is_sole_replica_crash) {
        return ids;
    }
    return kl_ids_without(builder->arena, ids, builder->update->broker_id);
}

bool kl_spans_min_racks(const struct kl_image *image, const struct kl_election_policy *policy,
                        struct kl_broker_ids ids)
{
    int32_t racks = 0;
    for (size_t i = 0; i < ids.count && racks < policy->min_insync_racks; i++) {
        const struct kl_str rack = rack_of(image, ids.items[i]);
        size_t first = 0;
        while (!kl_str_equal(rack_of(image, ids.items[first]), rack)) {
            first++;
        }
        racks += first == i;
    }
    return racks >= policy->min_insync_racks;
}

/* Whether the leader would advance its high watermark with the next ISR. This must match the
 * leader's own rule, and a Java leader ignores klamm.min.insync.racks. */
static bool isr_meets_minimums(const struct change_builder *builder, int32_t leader)
{
    const struct kl_partition_update *update = builder->update;
    const struct kl_broker_ids isr = builder->next.isr;
    if (isr.count <
        KL_MIN((size_t)update->policy->min_insync_replicas, builder->next.replicas.count)) {
        return false;
    }
    const struct kl_node_image *broker = kl_image_broker(update->image, leader);
    if (broker && !kl_node_is_klamm(broker)) {
        return true;
    }
    return kl_spans_min_racks(update->image, update->policy, isr);
}

static void complete_reassignment(struct change_builder *builder)
{
    struct kl_partition_image *next = &builder->next;
    if (!kl_partition_image_is_reassigning(next)) {
        return;
    }
    const struct kl_broker_ids target =
        kl_ids_subtract(builder->arena, next->replicas, next->removing);
    if (target.count > 0 && kl_ids_contain_all(next->isr, target)) {
        next->replicas = target;
        next->isr = kl_ids_intersect(builder->arena, next->isr, target);
        next->adding = next->removing = KL_NO_IDS;
    }
}

bool kl_isr_is_last_known_elr(const struct kl_partition_image *partition)
{
    return partition->leader == KL_NO_LEADER && partition->leader_recovery == KL_LEADER_RECOVERING;
}

/* Returns the replicas, in or out of the ISR, that were complete before this update and still
 * are. */
static struct kl_broker_ids complete_replicas(const struct change_builder *builder)
{
    const struct kl_partition_image *old = builder->update->partition;
    struct kl_broker_ids ids =
        kl_isr_is_last_known_elr(old) ? old->elr : kl_ids_union(builder->arena, old->isr, old->elr);
    ids = kl_ids_intersect(builder->arena, ids, builder->next.replicas);
    return without_affected_replica(builder, ids, KL_REPLICA_CRASHED);
}

/* Computes the next ELR and last known ELR. A replica that was complete until it crashed stays in
 * the last known ELR until the ISR meets the minimums again, unless it has lost its disk. */
static void track_elr(struct change_builder *builder)
{
    struct kl_partition_image *next = &builder->next;
    const struct kl_partition_image *old = builder->update->partition;
    next->elr = kl_ids_subtract(builder->arena, complete_replicas(builder), next->isr);

    struct kl_broker_ids ids = kl_ids_union(builder->arena, old->isr, old->elr);
    ids = kl_ids_union(builder->arena, ids, old->last_known_elr);
    ids = kl_ids_intersect(builder->arena, next->replicas, ids);
    ids = kl_ids_subtract(builder->arena, ids, kl_ids_union(builder->arena, next->isr, next->elr));
    next->last_known_elr = without_affected_replica(builder, ids, KL_REPLICA_DATA_LOST);
}

/* For clusters with the ELR feature disabled: a partition without a leader keeps its ELR, or else
 * its last known ELR, in the isr field, so that the leader candidates are not forgotten. */
static void fold_elr_into_isr(struct kl_partition_image *next)
{
    if (next->leader == KL_NO_LEADER) {
        const bool needs_recovery = next->elr.count == 0 && next->last_known_elr.count > 0;
        next->isr = needs_recovery ? next->last_known_elr : next->elr;
        next->leader_recovery = needs_recovery ? KL_LEADER_RECOVERING : KL_LEADER_RECOVERED;
    }
    next->elr = next->last_known_elr = KL_NO_IDS;
}

/* Returns the best online replica among candidates, or KL_NO_LEADER. If the current leader is one
 * of them, it stays leader, unless this is a preferred election or another candidate is in the
 * preferred rack and the leader is not. A drained broker is chosen only if no other can be. */
static int32_t choose_leader(const struct change_builder *builder, struct kl_broker_ids candidates)
{
    const struct kl_partition_update *update = builder->update;
    const struct kl_broker_ids ranked = kl_leader_candidates(
        update->image,
        online(builder, kl_ids_intersect(builder->arena, builder->next.replicas, candidates)),
        builder->arena);
    if (ranked.count == 0) {
        return KL_NO_LEADER;
    }
    if (kl_broker_ids_contain(ranked, update->wanted_leader)) {
        return update->wanted_leader;
    }
    const int32_t preferred =
        kl_preferred_leader(update->image, update->policy, builder->next.replicas);
    if (update->election == KL_ELECT_PREFERRED && kl_broker_ids_contain(ranked, preferred)) {
        return preferred;
    }
    const int32_t best = kl_preferred_leader(update->image, update->policy, ranked);
    const int32_t current = update->partition->leader;
    const bool yields_to_preferred_rack =
        is_in_preferred_rack(update->image, update->policy, best) &&
        !is_in_preferred_rack(update->image, update->policy, current);
    return kl_broker_ids_contain(ranked, current) && !yields_to_preferred_rack ? current : best;
}

static struct kl_unclean_recovery recovery_of(const struct change_builder *builder)
{
    return (struct kl_unclean_recovery){
        .op = builder->op,
        .arena = builder->arena,
        .image = builder->update->image,
        .policy = builder->update->policy,
        .topic = builder->update->topic,
        .partition = builder->update->partition,
        .replicas = builder->next.replicas,
        .online = online(builder, builder->next.replicas),
        .last_known_elr = builder->next.last_known_elr,
    };
}

static bool needs_unclean_recovery(const struct kl_partition_image *partition)
{
    return partition->leader == KL_NO_LEADER && partition->elr.count == 0 &&
           partition->last_known_elr.count > 0;
}

/* Whether the replica is a copy that the balancer began, and the election is one that nobody asked
 * for. Electing the copy would complete the move and drop a replica that has more records. The
 * balancer undoes such a move instead. */
static bool is_partial_copy(const struct change_builder *builder, int32_t broker_id)
{
    const struct kl_partition_update *update = builder->update;
    return update->election != KL_ELECT_UNCLEAN &&
           kl_broker_ids_contain(builder->next.adding, broker_id) &&
           kl_image_running_move(update->image, update->topic->id, update->partition->index,
                                 builder->arena);
}

/* Tries an unclean recovery and then, if allowed, an unclean election. Called when no member of the
 * ISR or the ELR is online. */
static void elect_by_log_ends(struct change_builder *builder)
{
    const struct kl_partition_update *update = builder->update;
    struct kl_partition_image *next = &builder->next;
    const struct kl_unclean_recovery recovery = recovery_of(builder);
    const bool may_be_unclean =
        update->election == KL_ELECT_UNCLEAN ||
        (update->election == KL_ELECT_IF_NEEDED && update->policy->allows_unclean_election &&
         !kl_unclean_recovery_waits_for_online(&recovery));

    if (needs_unclean_recovery(next)) {
        const struct kl_broker_ids required = kl_unclean_recovery_required(&recovery);
        const struct kl_broker_ids needed = kl_unclean_recovery_required_with_disk(&recovery);
        const bool has_required =
            next->replicas.count == 1 || kl_unclean_recovery_missing(&recovery, needed).count == 0;
        if (has_required && (may_be_unclean || next->replicas.count == 1 ||
                             !kl_unclean_recovery_waits_for_others(&recovery))) {
            next->leader = choose_leader(builder, kl_unclean_recovery_best(&recovery));
            builder->kind = KL_RECOVERED_ELECTION;
            return;
        }
        /* With min.insync.replicas=1, acknowledged writes may have relied on a single replica. If
         * its broker cannot send ReportLogEnds, there is nothing to wait for, so elect that
         * replica. */
        if (required.count == 1 &&
            !kl_broker_reports_log_ends(kl_image_broker(update->image, required.items[0]))) {
            next->leader = choose_leader(builder, required);
        }
    }
    if (next->leader == KL_NO_LEADER && may_be_unclean) {
        const int32_t best = choose_leader(builder, kl_unclean_recovery_best(&recovery));
        next->leader = is_partial_copy(builder, best) ? KL_NO_LEADER : best;
    }
    builder->kind = KL_UNCLEAN_ELECTION;
}

static void elect(struct change_builder *builder)
{
    struct kl_partition_image *next = &builder->next;
    next->leader = choose_leader(builder, next->isr.count > 0 ? next->isr : next->elr);
    if (next->leader == KL_NO_LEADER) {
        elect_by_log_ends(builder);
    }
    if (next->leader == KL_NO_LEADER) {
        builder->kind = KL_CLEAN_ELECTION;
        return;
    }
    if (next->isr.count == 0) {
        next->isr = kl_ids_one(builder->arena, next->leader);
        next->elr = kl_ids_without(builder->arena, next->elr, next->leader);
        next->last_known_elr = kl_ids_without(builder->arena, next->last_known_elr, next->leader);
    }
    if (builder->kind == KL_UNCLEAN_ELECTION) {
        next->leader_recovery = KL_LEADER_RECOVERING;
        next->elr = next->last_known_elr = KL_NO_IDS;
    } else if (builder->kind == KL_RECOVERED_ELECTION) {
        next->leader_recovery = KL_LEADER_RECOVERED;
    }
}

static void compute_next_state(struct change_builder *builder)
{
    const struct kl_partition_update *update = builder->update;
    struct kl_partition_image *next = &builder->next;
    next->replicas = update->replicas;
    next->adding = update->adding;
    next->removing = update->removing;
    next->leader_recovery = update->leader_recovery;
    next->isr =
        kl_isr_is_last_known_elr(update->partition) ? KL_NO_IDS : online(builder, update->isr);

    complete_reassignment(builder);
    track_elr(builder);
    elect(builder);
    /* A leader elected from outside the old ISR may be the last replica that a reassignment was
     * waiting for. */
    if (next->leader != KL_NO_LEADER && !kl_broker_ids_contain(next->removing, next->leader)) {
        complete_reassignment(builder);
        next->elr = kl_ids_intersect(builder->arena, next->elr, next->replicas);
        next->last_known_elr =
            kl_ids_intersect(builder->arena, next->last_known_elr, next->replicas);
    }
    if (next->elr.count + next->last_known_elr.count > 0 &&
        isr_meets_minimums(builder, next->leader)) {
        next->elr = next->last_known_elr = KL_NO_IDS;
    }
}

static bool set_if_changed(struct kl_i32_array *field, struct kl_broker_ids old,
                           struct kl_broker_ids next)
{
    if (kl_broker_ids_equal(old, next)) {
        return false;
    }
    *field = kl_broker_ids_array(next);
    return true;
}

static bool set_directories_if_changed(const struct change_builder *builder,
                                       struct kl_partition_change_record *record)
{
    if (builder->update->image->metadata_version < KL_METADATA_DIRECTORIES) {
        return false;
    }
    const struct kl_directory_ids old = builder->update->partition->directories;
    const struct kl_uuid_array next = kl_uuid_array(builder->arena, builder->next.replicas.count);
    for (size_t i = 0; i < next.count; i++) {
        next.items[i] = directory_of(builder->update, builder->next.replicas.items[i]);
    }
    if (next.count == old.count &&
        memcmp(next.items, old.items, next.count * sizeof(*next.items)) == 0) {
        return false;
    }
    record->directories = next;
    return true;
}

/* Whether the record must set its leader field, which bumps the leader epoch even if the leader is
 * the same. The bump fences fetches from replicas that were removed. */
static bool needs_new_epoch(const struct change_builder *builder)
{
    const struct kl_partition_image *old = builder->update->partition;
    if (builder->next.leader != old->leader || builder->kind != KL_CLEAN_ELECTION ||
        !kl_ids_contain_all(builder->next.replicas, old->replicas)) {
        return true;
    }
    return builder->update->image->metadata_version < KL_METADATA_ISR_SHRINK_KEEPS_EPOCH &&
           !kl_ids_contain_all(builder->next.isr, old->isr);
}

static bool build_record(const struct change_builder *builder,
                         struct kl_partition_change_record *record)
{
    const struct kl_partition_image *old = builder->update->partition;
    const struct kl_partition_image *next = &builder->next;
    *record = kl_partition_change_record_defaults;
    record->topic_id = builder->update->topic->id;
    record->partition_id = old->index;
    if (needs_new_epoch(builder)) {
        record->leader = next->leader;
    }
    if (next->leader_recovery != old->leader_recovery) {
        record->leader_recovery_state = (int8_t)next->leader_recovery;
    }
    bool has_changed =
        record->leader != KL_KEEP_LEADER || record->leader_recovery_state != KL_KEEP_RECOVERY;
    has_changed |= set_if_changed(&record->isr, old->isr, next->isr);
    has_changed |= set_if_changed(&record->eligible_leader_replicas, old->elr, next->elr);
    has_changed |=
        set_if_changed(&record->last_known_elr, old->last_known_elr, next->last_known_elr);
    has_changed |= set_if_changed(&record->replicas, old->replicas, next->replicas);
    has_changed |= set_if_changed(&record->adding_replicas, old->adding, next->adding);
    has_changed |= set_if_changed(&record->removing_replicas, old->removing, next->removing);
    has_changed |= set_directories_if_changed(builder, record);
    has_changed |= builder->update->is_min_isr_raised && next->replicas.count > 1;
    return has_changed;
}

static void log_election(const struct change_builder *builder)
{
    const struct kl_partition_update *update = builder->update;
    if (builder->kind == KL_UNCLEAN_ELECTION) {
        KL_WARN(CONTROLLER,
                "%s-%d: elected broker %d, which is not known to hold every committed record",
                update->topic->name.data, update->partition->index, builder->next.leader);
        kl_controller_count_election(KL_UNCLEAN_ELECTION);
    } else if (builder->kind == KL_RECOVERED_ELECTION) {
        KL_LOG_LIMITED(CONTROLLER, INFO,
                       "%s-%d: elected broker %d, which has the most complete log after a crash",
                       update->topic->name.data, update->partition->index, builder->next.leader);
        kl_controller_count_election(KL_RECOVERED_ELECTION);
    } else if (update->condition == KL_REPLICA_DATA_LOST &&
               builder->next.isr.count + builder->next.elr.count +
                       builder->next.last_known_elr.count ==
                   0) {
        KL_LOG_LIMITED(CONTROLLER, ERROR,
                       "%s-%d: broker %d has lost the only complete replica; the partition stays "
                       "offline until an unclean election",
                       update->topic->name.data, update->partition->index, update->broker_id);
    } else if (builder->next.leader != update->partition->leader &&
               builder->next.leader != KL_NO_LEADER) {
        KL_DEBUG(CONTROLLER, "%s-%d: elected broker %d", update->topic->name.data,
                 update->partition->index, builder->next.leader);
        kl_controller_count_election(KL_CLEAN_ELECTION);
    }
}

/* Logs a broker whose missing log end keeps the partition offline. Brokers that are online and
 * support ReportLogEnds are skipped, because they will report shortly. */
static void log_missing_log_end(const struct change_builder *builder)
{
    const struct kl_partition_update *update = builder->update;
    const struct kl_unclean_recovery recovery = recovery_of(builder);
    const struct kl_broker_ids required = kl_unclean_recovery_required(&recovery);
    KL_EACH(id, required) {
        const bool is_online = kl_broker_ids_contain(recovery.online, *id);
        if (!is_online || !kl_broker_reports_log_ends(kl_image_broker(update->image, *id))) {
            KL_LOG_LIMITED(CONTROLLER, WARN,
                           "%s-%d has no leader: its replicas crashed, and the one on broker %d "
                           "may have the most records. %s",
                           update->topic->name.data, update->partition->index, *id,
                           is_online ? "That broker cannot report its log end; restart it with "
                                       "this version of Klamm, or ask for an unclean election"
                                     : "Waiting for it to return, or for an unclean election");
            return;
        }
    }
}

bool kl_partition_update_emit(struct kl_operation *op, const struct kl_partition_update *update)
{
    max_align_t first_block[64];
    struct kl_arena scratch;
    kl_arena_init(&scratch, first_block, sizeof(first_block));
    struct change_builder builder = { .op = op, .update = update, .arena = &scratch };
    compute_next_state(&builder);
    if (needs_unclean_recovery(&builder.next) && update->condition == KL_REPLICA_UNAFFECTED) {
        log_missing_log_end(&builder);
    }
    if (!update->policy->has_elr) {
        fold_elr_into_isr(&builder.next);
    }

    struct kl_partition_change_record record;
    const bool has_changed = build_record(&builder, &record);
    if (has_changed) {
        kl_operation_emit(op, &kl_partition_change_record_schema, &record);
        if (kl_operation_takes_effect(op)) {
            log_election(&builder);
        }
        if (update->partition->leader == KL_NO_LEADER && builder.next.leader != KL_NO_LEADER) {
            kl_log_ends_forget(&op->soft->log_ends, update->topic->id, update->partition->index);
        }
    }
    kl_arena_fini(&scratch);
    return has_changed;
}
