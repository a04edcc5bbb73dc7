/* Rack-aware replica placement, and validation of manual replica assignments. */
#include "topics/replica_placement.h"

#include "core/soft_state.h"
#include "klamm/metadata/balancer.h"
#include "partitions/leader_election.h"

struct candidate {
    const struct kl_node_image *broker;
    /* Identifies the rack: the ring position of the rack's first candidate. */
    size_t rack;
    size_t index_in_rack; /* This candidate's position within its rack. */
    /* The ring position at which to start looking for the second replica of the next partition that
     * this broker leads. */
    size_t next_second_replica;
    size_t leader_count;
    size_t replica_count;
    /* Used on a rack's first candidate only: how many replicas of the current partition are in the
     * rack. */
    size_t rack_replica_count;
    bool is_drained;
    bool is_taken;
};

struct candidates {
    struct candidate *items;
    size_t count;
};

static int compare_ring_order(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;
    if (a->index_in_rack != b->index_in_rack) {
        return a->index_in_rack < b->index_in_rack ? -1 : 1;
    }
    return (a->rack > b->rack) - (a->rack < b->rack);
}

static void find_racks(struct candidates all)
{
    KL_EACH(candidate, all) {
        candidate->rack = 0;
        while (!kl_str_equal(all.items[candidate->rack].broker->rack, candidate->broker->rack)) {
            candidate->rack++;
        }
    }
}

/* Returns the brokers that are neither cordoned nor being decommissioned, as a ring that alternates
 * between racks. The order is shuffled, so that small topics do not all start on the same broker.
 */
static struct candidates list_candidates(struct kl_operation *op, struct kl_arena *scratch)
{
    struct candidates all = { KL_ARENA_ARRAY(scratch, struct candidate, op->image->brokers.count),
                              0 };
    KL_TREE_EACH(struct kl_node_image, broker, &op->image->brokers) {
        const enum kl_broker_mark mark = kl_image_broker_mark(op->image, broker->id);
        if (kl_broker_is_cordoned(broker) || mark == KL_MARK_DECOMMISSIONING) {
            continue;
        }
        const size_t place = kl_rng_below(&op->soft->rng, all.count + 1);
        all.items[all.count++] = all.items[place];
        all.items[place].broker = broker;
        all.items[place].is_drained = mark == KL_MARK_DRAINED;
    }
    find_racks(all);
    KL_EACH(candidate, all) {
        candidate->index_in_rack = all.items[candidate->rack].rack_replica_count++;
    }
    qsort(all.items, all.count, sizeof(*all.items), compare_ring_order);
    find_racks(all);
    for (size_t i = 0; i < all.count; i++) {
        all.items[i].next_second_replica = i + 1;
    }
    return all;
}

static void count_existing(struct candidates all, const struct kl_topic_image *topic)
{
    KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
        KL_EACH(candidate, all) {
            const int32_t position = kl_broker_ids_find(partition->replicas, candidate->broker->id);
            candidate->leader_count += position == 0;
            candidate->replica_count += position >= 0;
        }
    }
}

static bool is_better_leader(const struct candidate *a, const struct candidate *b)
{
    return a->is_drained != b->is_drained ? b->is_drained : a->leader_count < b->leader_count;
}

/* Picks the active broker that leads the fewest partitions of the topic, and a drained one only if
 * there is no other. Returns NULL if no broker is active. */
static struct candidate *pick_leader(struct candidates all)
{
    struct candidate *best = NULL;
    KL_EACH(candidate, all) {
        if (kl_broker_is_active(candidate->broker) &&
            (!best || is_better_leader(candidate, best))) {
            best = candidate;
        }
    }
    if (best) {
        best->leader_count++;
        best->replica_count++;
    }
    return best;
}

static bool is_better_follower(struct candidates all, const struct candidate *a,
                               const struct candidate *b, bool weighs_load)
{
    if (all.items[a->rack].rack_replica_count != all.items[b->rack].rack_replica_count) {
        return all.items[a->rack].rack_replica_count < all.items[b->rack].rack_replica_count;
    }
    if (kl_broker_is_active(a->broker) != kl_broker_is_active(b->broker)) {
        return kl_broker_is_active(a->broker);
    }
    return weighs_load && a->replica_count < b->replica_count;
}

/* Picks the partition's next replica and stores its ring position in positions[count]. The earlier
 * entries are the replicas already picked. Of equally good candidates, the first from ring position
 * start wins. */
static void pick_follower(struct candidates all, size_t *positions, size_t count, size_t start,
                          bool weighs_load)
{
    KL_EACH(candidate, all) {
        candidate->is_taken = false;
        candidate->rack_replica_count = 0;
    }
    for (size_t i = 0; i < count; i++) {
        all.items[positions[i]].is_taken = true;
        all.items[all.items[positions[i]].rack].rack_replica_count++;
    }
    struct candidate *best = &all.items[positions[0]];
    for (size_t i = 0; i < all.count; i++) {
        struct candidate *candidate = &all.items[(start + i) % all.count];
        if (!candidate->is_taken &&
            (best->is_taken || is_better_follower(all, candidate, best, weighs_load))) {
            best = candidate;
        }
    }
    best->replica_count++;
    positions[count] = (size_t)(best - all.items);
}

/* Picks the leader and the second replica, which takes over if the leader fails. Each leader
 * rotates its second replica around the ring, so that its partitions fail over to different
 * brokers. Returns false if no broker is active. */
static bool pick_first_two_replicas(struct candidates all, size_t *positions, size_t factor)
{
    struct candidate *leader = pick_leader(all);
    if (!leader) {
        return false;
    }
    positions[0] = (size_t)(leader - all.items);
    if (factor > 1) {
        pick_follower(all, positions, 1, leader->next_second_replica, false);
        leader->next_second_replica = positions[1] + 1;
    }
    return true;
}

static struct kl_broker_ids pick_remaining_replicas(struct candidates all, size_t *positions,
                                                    size_t factor, struct kl_arena *arena)
{
    int32_t *replicas = KL_ARENA_ARRAY(arena, int32_t, factor);
    for (size_t i = 0; i < factor; i++) {
        if (i > 1) {
            pick_follower(all, positions, i, positions[i - 1] + 1, true);
        }
        replicas[i] = all.items[positions[i]].broker->id;
    }
    return (struct kl_broker_ids){ replicas, factor };
}

struct kl_api_error kl_place_partitions(struct kl_operation *op, const struct kl_topic_image *topic,
                                        size_t count, int32_t replication_factor,
                                        struct kl_assignments *assignments)
{
    const size_t factor = (size_t)replication_factor;
    if (factor > op->image->brokers.count) {
        return KL_API_ERRORF(
            op, INVALID_REPLICATION_FACTOR,
            "A replication factor of %zu needs that many brokers, and only %zu are registered.",
            factor, op->image->brokers.count);
    }
    struct kl_arena scratch = { 0 };
    const struct candidates all = list_candidates(op, &scratch);
    if (factor > all.count) {
        kl_arena_fini(&scratch);
        return KL_API_ERRORF(
            op, INVALID_REPLICATION_FACTOR,
            "A replication factor of %zu needs that many brokers, and only %zu have a "
            "log directory that is not cordoned and are not being decommissioned.",
            factor, all.count);
    }
    if (topic) {
        count_existing(all, topic);
    }

    /* Pick the first two replicas of every partition before any others, so that the remaining
     * replicas can even out the load. */
    size_t *positions = KL_ARENA_ARRAY(&scratch, size_t, count * factor);
    bool has_leaders = true;
    for (size_t i = 0; i < count && has_leaders; i++) {
        has_leaders = pick_first_two_replicas(all, &positions[i * factor], factor);
    }
    *assignments =
        (struct kl_assignments){ KL_ARENA_ARRAY(op->arena, struct kl_broker_ids, count), count };
    for (size_t i = 0; i < count && has_leaders; i++) {
        assignments->items[i] =
            pick_remaining_replicas(all, &positions[i * factor], factor, op->arena);
    }
    kl_arena_fini(&scratch);
    return has_leaders ? KL_SUCCESS
                       : KL_API_ERRORF(op, INVALID_REPLICATION_FACTOR,
                                       "Every broker is fenced or shutting down.");
}

struct kl_api_error kl_check_replicas(struct kl_operation *op, struct kl_broker_ids replicas,
                                      struct kl_broker_ids current)
{
    if (replicas.count == 0) {
        return KL_API_ERRORF(op, INVALID_REPLICA_ASSIGNMENT,
                             "A partition is assigned no replicas.");
    }
    for (size_t i = 0; i < replicas.count; i++) {
        const int32_t id = replicas.items[i];
        if (!kl_image_broker(op->image, id)) {
            return KL_API_ERRORF(op, INVALID_REPLICA_ASSIGNMENT,
                                 "The assignment names broker %d, which is not registered.", id);
        }
        if (kl_broker_is_cordoned(kl_image_broker(op->image, id)) &&
            !kl_broker_ids_contain(current, id)) {
            return KL_API_ERRORF(
                op, INVALID_REPLICA_ASSIGNMENT,
                "The assignment names broker %d, whose log directories are all cordoned.", id);
        }
        if (kl_image_broker_mark(op->image, id) == KL_MARK_DECOMMISSIONING &&
            !kl_broker_ids_contain(current, id)) {
            return KL_API_ERRORF(op, INVALID_REPLICA_ASSIGNMENT,
                                 "The assignment names broker %d, which is being decommissioned.",
                                 id);
        }
        if (kl_broker_ids_contain((struct kl_broker_ids){ replicas.items, i }, id)) {
            return KL_API_ERRORF(op, INVALID_REPLICA_ASSIGNMENT,
                                 "The assignment names broker %d twice for one partition.", id);
        }
    }
    return KL_SUCCESS;
}

static struct kl_broker_ids active_among(struct kl_operation *op, struct kl_broker_ids replicas)
{
    int32_t *items = KL_ARENA_ARRAY(op->arena, int32_t, replicas.count);
    size_t count = 0;
    KL_EACH(id, replicas) {
        if (kl_broker_is_active(kl_image_broker(op->image, *id))) {
            items[count++] = *id;
        }
    }
    return (struct kl_broker_ids){ items, count };
}

struct kl_api_error kl_check_assignments(struct kl_operation *op, struct kl_assignments assignments,
                                         size_t replication_factor)
{
    KL_EACH(replicas, assignments) {
        const struct kl_api_error outcome =
            kl_check_replicas(op, *replicas, (struct kl_broker_ids){ 0 });
        if (outcome.error) {
            return outcome;
        }
        if (replicas->count != replication_factor) {
            return KL_API_ERRORF(
                op, INVALID_REPLICA_ASSIGNMENT,
                "A partition is assigned %zu replicas, and the topic's others have %zu.",
                replicas->count, replication_factor);
        }
        if (active_among(op, *replicas).count == 0) {
            return KL_API_ERRORF(
                op, INVALID_REPLICA_ASSIGNMENT,
                "A partition is assigned only to brokers that are fenced or shutting down.");
        }
    }
    return KL_SUCCESS;
}

void kl_emit_partitions(struct kl_operation *op, const struct kl_topic_image *topic,
                        struct kl_assignments assignments)
{
    const struct kl_election_policy policy = kl_election_policy_of(op, op->image, topic->name);
    struct kl_partition_image partition = { .index = (int32_t)topic->partitions.count };
    KL_EACH(replicas, assignments) {
        struct kl_uuid *directories = KL_ARENA_ARRAY(op->arena, struct kl_uuid, replicas->count);
        for (size_t i = 0; i < replicas->count; i++) {
            directories[i] = kl_default_directory(kl_image_broker(op->image, replicas->items[i]));
        }
        partition.replicas = *replicas;
        partition.directories = (struct kl_directory_ids){ directories, replicas->count };
        partition.isr = active_among(op, *replicas);
        partition.leader = kl_preferred_leader(
            op->image, &policy, kl_leader_candidates(op->image, partition.isr, op->arena));
        const struct kl_partition_record record = kl_partition_image_record(&partition, topic->id);
        kl_operation_emit(op, &kl_partition_record_schema, &record);
        partition.index++;
    }
}
