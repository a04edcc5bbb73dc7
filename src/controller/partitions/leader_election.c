#include "partitions/leader_election.h"

#include "core/metrics.h"
#include "core/soft_state.h"
#include "klamm/base/logging.h"
#include "klamm/metadata/features.h"
#include "partitions/broker_ids.h"
#include "partitions/unclean_recovery.h"

struct draft {
    const struct kl_operation *op;
    const struct kl_partition_wish *wish;
    struct kl_arena *arena;
    struct kl_partition_image next;
    enum kl_election_kind kind;
};

struct kl_partition_wish kl_partition_wish_none(const struct kl_image *image,
                                                const struct kl_election_policy *policy,
                                                const struct kl_topic_image *topic,
                                                const struct kl_partition_image *partition)
{
    return (struct kl_partition_wish){
        .image = image,
        .policy = policy,
        .topic = topic,
        .partition = partition,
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

static struct kl_uuid directory_of(const struct kl_partition_wish *wish, int32_t broker_id)
{
    if (broker_id == wish->broker_id && wish->directory) {
        return *wish->directory;
    }
    if (kl_broker_ids_contain(wish->partition->replicas, broker_id)) {
        return kl_partition_image_directory(wish->partition, broker_id);
    }
    return kl_default_directory(kl_image_broker(wish->image, broker_id));
}

static enum kl_replica_fate fate_of(const struct kl_partition_wish *wish, int32_t broker_id)
{
    return broker_id == wish->broker_id ? wish->fate : KL_REPLICA_UNTOUCHED;
}

/* Those of ids that could lead or follow right now. */
static struct kl_broker_ids online(const struct draft *draft, struct kl_broker_ids ids)
{
    int32_t *items = KL_ARENA_ARRAY(draft->arena, int32_t, ids.count);
    size_t count = 0;
    KL_EACH(id, ids) {
        const struct kl_node_image *broker = kl_image_broker(draft->wish->image, *id);
        if (kl_broker_is_active(broker) && fate_of(draft->wish, *id) == KL_REPLICA_UNTOUCHED &&
            kl_broker_has_online_directory(broker, directory_of(draft->wish, *id))) {
            items[count++] = *id;
        }
    }
    return (struct kl_broker_ids){ items, count };
}

/* Drops the wish's broker from ids if its fate is at least that bad. An only replica is spared
 * after a crash, since no other has more. It is not spared an empty disk, which may merely be
 * unmounted. */
static struct kl_broker_ids without_victim(const struct draft *draft, struct kl_broker_ids ids,
                                           enum kl_replica_fate fate)
{
    const bool is_spared =
        draft->next.replicas.count == 1 && draft->wish->fate == KL_REPLICA_CRASHED;
    if (draft->wish->fate < fate || is_spared) {
        return ids;
    }
    return kl_ids_without(draft->arena, ids, draft->wish->broker_id);
}

/* Whether the leader would move its high watermark with this ISR. It must count as the leader
 * does: all brokers without a rack are one rack, and a Java leader counts no racks at all. */
static bool is_sufficient(const struct draft *draft, int32_t leader)
{
    const struct kl_partition_wish *wish = draft->wish;
    const struct kl_broker_ids isr = draft->next.isr;
    if (isr.count < KL_MIN((size_t)wish->policy->min_insync_replicas, draft->next.replicas.count)) {
        return false;
    }
    const struct kl_node_image *broker = kl_image_broker(wish->image, leader);
    if (broker && !kl_node_is_klamm(broker)) {
        return true;
    }
    int32_t racks = 0;
    for (size_t i = 0; i < isr.count && racks < wish->policy->min_insync_racks; i++) {
        const struct kl_str rack = rack_of(wish->image, isr.items[i]);
        size_t first = 0;
        while (!kl_str_equal(rack_of(wish->image, isr.items[first]), rack)) {
            first++;
        }
        racks += first == i;
    }
    return racks >= wish->policy->min_insync_racks;
}

static void complete_reassignment(struct draft *draft)
{
    struct kl_partition_image *next = &draft->next;
    if (!kl_partition_image_is_reassigning(next)) {
        return;
    }
    const struct kl_broker_ids target =
        kl_ids_subtract(draft->arena, next->replicas, next->removing);
    if (target.count > 0 && kl_ids_include(next->isr, target)) {
        next->replicas = target;
        next->isr = kl_ids_intersect(draft->arena, next->isr, target);
        next->adding = next->removing = KL_NO_IDS;
    }
}

bool kl_isr_is_last_known_elr(const struct kl_partition_image *partition)
{
    return partition->leader == KL_NO_LEADER && partition->leader_recovery == KL_LEADER_RECOVERING;
}

/* The replicas, in or out of the ISR, that were complete before this change and still are. */
static struct kl_broker_ids complete_replicas(const struct draft *draft)
{
    const struct kl_partition_image *old = draft->wish->partition;
    struct kl_broker_ids ids =
        kl_isr_is_last_known_elr(old) ? old->elr : kl_ids_union(draft->arena, old->isr, old->elr);
    ids = kl_ids_intersect(draft->arena, ids, draft->next.replicas);
    return without_victim(draft, ids, KL_REPLICA_CRASHED);
}

/* A replica that was complete until it crashed stays in the last known ELR for as long as nothing
 * can be committed without it, unless it has lost its disk. */
static void track_elr(struct draft *draft)
{
    struct kl_partition_image *next = &draft->next;
    const struct kl_partition_image *old = draft->wish->partition;
    next->elr = kl_ids_subtract(draft->arena, complete_replicas(draft), next->isr);

    struct kl_broker_ids ids = kl_ids_union(draft->arena, old->isr, old->elr);
    ids = kl_ids_union(draft->arena, ids, old->last_known_elr);
    ids = kl_ids_intersect(draft->arena, next->replicas, ids);
    ids = kl_ids_subtract(draft->arena, ids, kl_ids_union(draft->arena, next->isr, next->elr));
    next->last_known_elr = without_victim(draft, ids, KL_REPLICA_EMPTIED);
}

/* Without an ELR, the ISR itself has to remember who may lead, and so keeps its last members. */
static void fold_elr_into_isr(struct kl_partition_image *next)
{
    if (next->leader == KL_NO_LEADER) {
        const bool needs_recovery = next->elr.count == 0 && next->last_known_elr.count > 0;
        next->isr = needs_recovery ? next->last_known_elr : next->elr;
        next->leader_recovery = needs_recovery ? KL_LEADER_RECOVERING : KL_LEADER_RECOVERED;
    }
    next->elr = next->last_known_elr = KL_NO_IDS;
}

/* The best of candidates, or KL_NO_LEADER. The present leader gives way only to the preferred
 * rack, or in a preferred election. */
static int32_t choose(const struct draft *draft, struct kl_broker_ids candidates)
{
    const struct kl_partition_wish *wish = draft->wish;
    const struct kl_broker_ids ranked =
        online(draft, kl_ids_intersect(draft->arena, draft->next.replicas, candidates));
    if (ranked.count == 0) {
        return KL_NO_LEADER;
    }
    const int32_t preferred = kl_preferred_leader(wish->image, wish->policy, draft->next.replicas);
    if (wish->election == KL_ELECT_PREFERRED && kl_broker_ids_contain(ranked, preferred)) {
        return preferred;
    }
    const int32_t best = kl_preferred_leader(wish->image, wish->policy, ranked);
    const int32_t present = wish->partition->leader;
    const bool is_outranked = is_in_preferred_rack(wish->image, wish->policy, best) &&
                              !is_in_preferred_rack(wish->image, wish->policy, present);
    return kl_broker_ids_contain(ranked, present) && !is_outranked ? present : best;
}

static struct kl_unclean_recovery recovery_of(const struct draft *draft)
{
    return (struct kl_unclean_recovery){
        .op = draft->op,
        .arena = draft->arena,
        .image = draft->wish->image,
        .policy = draft->wish->policy,
        .topic = draft->wish->topic,
        .partition = draft->wish->partition,
        .replicas = draft->next.replicas,
        .online = online(draft, draft->next.replicas),
        .last_known_elr = draft->next.last_known_elr,
    };
}

static bool needs_unclean_recovery(const struct kl_partition_image *partition)
{
    return partition->leader == KL_NO_LEADER && partition->elr.count == 0 &&
           partition->last_known_elr.count > 0;
}

/* For a partition whose ISR and ELR have no member online. */
static void elect_by_log_ends(struct draft *draft)
{
    const struct kl_partition_wish *wish = draft->wish;
    struct kl_partition_image *next = &draft->next;
    const struct kl_unclean_recovery recovery = recovery_of(draft);
    const bool may_be_unclean =
        wish->election == KL_ELECT_UNCLEAN ||
        (wish->election == KL_ELECT_IF_NEEDED && wish->policy->allows_unclean_election &&
         !kl_unclean_recovery_waits_for_online(&recovery));

    if (needs_unclean_recovery(next)) {
        const struct kl_broker_ids required = kl_unclean_recovery_required(&recovery);
        const struct kl_broker_ids needed = kl_unclean_recovery_indispensable(&recovery);
        const bool has_required =
            next->replicas.count == 1 || kl_unclean_recovery_missing(&recovery, needed).count == 0;
        if (has_required && (may_be_unclean || next->replicas.count == 1 ||
                             !kl_unclean_recovery_waits_for_others(&recovery))) {
            next->leader = choose(draft, kl_unclean_recovery_best(&recovery));
            draft->kind = KL_RECOVERED_ELECTION;
            return;
        }
        /* With min.insync.replicas=1, one replica may be all that the acknowledgements relied on.
         * If its broker cannot report, waiting would reveal nothing. */
        if (required.count == 1 &&
            !kl_broker_reports_log_ends(kl_image_broker(wish->image, required.items[0]))) {
            next->leader = choose(draft, required);
        }
    }
    if (next->leader == KL_NO_LEADER && may_be_unclean) {
        next->leader = choose(draft, kl_unclean_recovery_best(&recovery));
    }
    draft->kind = KL_UNCLEAN_ELECTION;
}

static void elect(struct draft *draft)
{
    struct kl_partition_image *next = &draft->next;
    next->leader = choose(draft, next->isr.count > 0 ? next->isr : next->elr);
    if (next->leader == KL_NO_LEADER) {
        elect_by_log_ends(draft);
    }
    if (next->leader == KL_NO_LEADER) {
        draft->kind = KL_CLEAN_ELECTION;
        return;
    }
    if (next->isr.count == 0) {
        next->isr = kl_ids_one(draft->arena, next->leader);
        next->elr = kl_ids_without(draft->arena, next->elr, next->leader);
        next->last_known_elr = kl_ids_without(draft->arena, next->last_known_elr, next->leader);
    }
    if (draft->kind == KL_UNCLEAN_ELECTION) {
        next->leader_recovery = KL_LEADER_RECOVERING;
        next->elr = next->last_known_elr = KL_NO_IDS;
    } else if (draft->kind == KL_RECOVERED_ELECTION) {
        next->leader_recovery = KL_LEADER_RECOVERED;
    }
}

static void plan(struct draft *draft)
{
    const struct kl_partition_wish *wish = draft->wish;
    struct kl_partition_image *next = &draft->next;
    next->replicas = wish->replicas;
    next->adding = wish->adding;
    next->removing = wish->removing;
    next->leader_recovery = wish->leader_recovery;
    next->isr = kl_isr_is_last_known_elr(wish->partition) ? KL_NO_IDS : online(draft, wish->isr);

    complete_reassignment(draft);
    track_elr(draft);
    elect(draft);
    /* A leader from outside the old ISR may be all that a reassignment was waiting for. */
    if (next->leader != KL_NO_LEADER && !kl_broker_ids_contain(next->removing, next->leader)) {
        complete_reassignment(draft);
        next->elr = kl_ids_intersect(draft->arena, next->elr, next->replicas);
        next->last_known_elr = kl_ids_intersect(draft->arena, next->last_known_elr, next->replicas);
    }
    if (next->elr.count + next->last_known_elr.count > 0 && is_sufficient(draft, next->leader)) {
        next->elr = next->last_known_elr = KL_NO_IDS;
    }
}

static bool note_change(struct kl_i32_array *field, struct kl_broker_ids old,
                        struct kl_broker_ids next)
{
    if (kl_broker_ids_equal(old, next)) {
        return false;
    }
    *field = kl_broker_ids_array(next);
    return true;
}

static bool note_directories(const struct draft *draft, struct kl_partition_change_record *record)
{
    if (draft->wish->image->metadata_version < KL_METADATA_DIRECTORIES) {
        return false;
    }
    const struct kl_directory_ids old = draft->wish->partition->directories;
    const struct kl_uuid_array next = kl_uuid_array(draft->arena, draft->next.replicas.count);
    for (size_t i = 0; i < next.count; i++) {
        next.items[i] = directory_of(draft->wish, draft->next.replicas.items[i]);
    }
    if (next.count == old.count &&
        memcmp(next.items, old.items, next.count * sizeof(*next.items)) == 0) {
        return false;
    }
    record->directories = next;
    return true;
}

/* Naming the leader, even the same one, raises the leader epoch. That fences the fetches of
 * replicas that were removed. */
static bool needs_new_epoch(const struct draft *draft)
{
    const struct kl_partition_image *old = draft->wish->partition;
    if (draft->next.leader != old->leader || draft->kind != KL_CLEAN_ELECTION ||
        !kl_ids_include(draft->next.replicas, old->replicas)) {
        return true;
    }
    return draft->wish->image->metadata_version < KL_METADATA_QUIET_ISR_SHRINK &&
           !kl_ids_include(draft->next.isr, old->isr);
}

static bool describe(const struct draft *draft, struct kl_partition_change_record *record)
{
    const struct kl_partition_image *old = draft->wish->partition;
    const struct kl_partition_image *next = &draft->next;
    *record = kl_partition_change_record_defaults;
    record->topic_id = draft->wish->topic->id;
    record->partition_id = old->index;
    if (needs_new_epoch(draft)) {
        record->leader = next->leader;
    }
    if (next->leader_recovery != old->leader_recovery) {
        record->leader_recovery_state = (int8_t)next->leader_recovery;
    }
    bool has_changed =
        record->leader != KL_KEEP_LEADER || record->leader_recovery_state != KL_KEEP_RECOVERY;
    has_changed |= note_change(&record->isr, old->isr, next->isr);
    has_changed |= note_change(&record->eligible_leader_replicas, old->elr, next->elr);
    has_changed |= note_change(&record->last_known_elr, old->last_known_elr, next->last_known_elr);
    has_changed |= note_change(&record->replicas, old->replicas, next->replicas);
    has_changed |= note_change(&record->adding_replicas, old->adding, next->adding);
    has_changed |= note_change(&record->removing_replicas, old->removing, next->removing);
    has_changed |= note_directories(draft, record);
    has_changed |= draft->wish->has_higher_minimum && next->replicas.count > 1;
    return has_changed;
}

static void report(const struct draft *draft)
{
    const struct kl_partition_wish *wish = draft->wish;
    if (draft->kind == KL_UNCLEAN_ELECTION) {
        KL_WARN(CONTROLLER,
                "%s-%d: elected broker %d, which is not known to hold every committed record",
                wish->topic->name.data, wish->partition->index, draft->next.leader);
        kl_controller_count_election(KL_UNCLEAN_ELECTION);
    } else if (draft->kind == KL_RECOVERED_ELECTION) {
        KL_LOG_LIMITED(CONTROLLER, INFO,
                       "%s-%d: elected broker %d, which has the most complete log after a crash",
                       wish->topic->name.data, wish->partition->index, draft->next.leader);
        kl_controller_count_election(KL_RECOVERED_ELECTION);
    } else if (wish->fate == KL_REPLICA_EMPTIED &&
               draft->next.isr.count + draft->next.elr.count + draft->next.last_known_elr.count ==
                   0) {
        KL_LOG_LIMITED(CONTROLLER, ERROR,
                       "%s-%d: broker %d has lost the only complete replica; the partition stays "
                       "offline until an unclean election",
                       wish->topic->name.data, wish->partition->index, wish->broker_id);
    } else if (draft->next.leader != wish->partition->leader &&
               draft->next.leader != KL_NO_LEADER) {
        KL_DEBUG(CONTROLLER, "%s-%d: elected broker %d", wish->topic->name.data,
                 wish->partition->index, draft->next.leader);
        kl_controller_count_election(KL_CLEAN_ELECTION);
    }
}

/* Names a broker that is keeping the partition offline. One that is online and can report is about
 * to, and is not worth a warning. */
static void report_missing_log_end(const struct draft *draft)
{
    const struct kl_partition_wish *wish = draft->wish;
    const struct kl_unclean_recovery recovery = recovery_of(draft);
    const struct kl_broker_ids required = kl_unclean_recovery_required(&recovery);
    KL_EACH(id, required) {
        const bool is_online = kl_broker_ids_contain(recovery.online, *id);
        if (!is_online || !kl_broker_reports_log_ends(kl_image_broker(wish->image, *id))) {
            KL_LOG_LIMITED(CONTROLLER, WARN,
                           "%s-%d has no leader: its replicas crashed, and the one on broker %d "
                           "may have the most records. %s",
                           wish->topic->name.data, wish->partition->index, *id,
                           is_online ? "That broker cannot report its log end; restart it with "
                                       "this version of Klamm, or ask for an unclean election"
                                     : "Waiting for it to return, or for an unclean election");
            return;
        }
    }
}

bool kl_partition_decide(struct kl_operation *op, const struct kl_partition_wish *wish)
{
    max_align_t first_block[64];
    struct kl_arena scratch;
    kl_arena_init(&scratch, first_block, sizeof(first_block));
    struct draft draft = { .op = op, .wish = wish, .arena = &scratch };
    plan(&draft);
    if (needs_unclean_recovery(&draft.next) && wish->fate == KL_REPLICA_UNTOUCHED) {
        report_missing_log_end(&draft);
    }
    if (!wish->policy->has_elr) {
        fold_elr_into_isr(&draft.next);
    }

    struct kl_partition_change_record record;
    const bool has_changed = describe(&draft, &record);
    if (has_changed) {
        kl_operation_emit(op, &kl_partition_change_record_schema, &record);
        if (kl_operation_takes_effect(op)) {
            report(&draft);
        }
        if (wish->partition->leader == KL_NO_LEADER && draft.next.leader != KL_NO_LEADER) {
            kl_log_ends_forget(&op->soft->log_ends, wish->topic->id, wish->partition->index);
        }
    }
    kl_arena_fini(&scratch);
    return has_changed;
}
