/* Starts, completes and reverts one move. */
#include "balancer/move.h"

#include "partitions/broker_ids.h"
#include "partitions/reassignments.h"

#define STATUS(op, name, broker_id, ...)                                                 \
    ((struct kl_move_status){ KL_MOVE_##name, kl_arena_format((op)->arena, __VA_ARGS__), \
                              (broker_id) })

/* A move's partition in op->image. partition is NULL if the topic has been deleted. */
struct subject {
    const struct kl_topic_image *topic;
    const struct kl_partition_image *partition;
    struct kl_election_policy policy;
};

static struct subject subject_of(struct kl_operation *op, const struct kl_move_record *move)
{
    struct subject subject = { .topic = kl_image_topic_by_id(op->image, move->topic_id) };
    if (subject.topic) {
        subject.partition = kl_topic_image_partition(subject.topic, move->partition_index);
        subject.policy = kl_election_policy_of(op, op->image, subject.topic->name);
    }
    return subject;
}

static struct kl_partition_update update_of(struct kl_operation *op, const struct subject *subject)
{
    return kl_partition_update_empty(op->image, &subject->policy, subject->topic,
                                     subject->partition);
}

static void emit(struct kl_operation *op, const struct kl_partition_update *update)
{
    kl_partition_update_emit(op, update);
    kl_operation_refresh(op);
}

struct kl_str kl_move_name(struct kl_operation *op, const struct kl_move_record *move)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(op->image, move->topic_id);
    return kl_arena_format(op->arena, "%s-%d",
                           topic ? topic->name.data : kl_uuid_format(move->topic_id).text,
                           move->partition_index);
}

bool kl_move_copies_to(const struct kl_move_record *move, int32_t broker_id)
{
    return kl_move_directory(move, broker_id) ||
           (kl_broker_ids_contain(kl_broker_ids_of(move->new_replicas), broker_id) &&
            !kl_broker_ids_contain(kl_broker_ids_of(move->old_replicas), broker_id));
}

int32_t kl_move_source(const struct kl_image *image, const struct kl_move_record *move)
{
    const struct kl_topic_image *topic = kl_image_topic_by_id(image, move->topic_id);
    const struct kl_partition_image *partition =
        topic ? kl_topic_image_partition(topic, move->partition_index) : NULL;
    KL_EACH(id, move->new_replicas) {
        if (partition && !kl_broker_ids_contain(kl_broker_ids_of(move->old_replicas), *id)) {
            return partition->leader;
        }
    }
    return -1;
}

static bool has_replicas(const struct kl_partition_image *partition, struct kl_i32_array replicas)
{
    return !kl_partition_image_is_reassigning(partition) &&
           kl_broker_ids_equal(partition->replicas, kl_broker_ids_of(replicas));
}

static struct kl_move_status without_leader(struct kl_operation *op, const struct subject *subject,
                                            const struct kl_move_record *move)
{
    /* An unclean election must not pick a partial copy, so the copy makes way for the old
     * replicas. */
    if (move->is_started && subject->policy.allows_unclean_election) {
        return STATUS(op, FAILED, -1, "the partition lost its leader during the copy");
    }
    KL_EACH(id, move->old_replicas) {
        if (!kl_broker_is_active(kl_image_broker(op->image, *id))) {
            return STATUS(op, WAITING, *id, "a leader, while broker %d is down", *id);
        }
    }
    return STATUS(op, WAITING, -1, "a leader");
}

static struct kl_move_status examine_reassignment(struct kl_operation *op,
                                                  const struct subject *subject,
                                                  const struct kl_move_record *move)
{
    const struct kl_partition_image *partition = subject->partition;
    if (partition->leader == KL_NO_LEADER) {
        return without_leader(op, subject, move);
    }
    KL_EACH(id, move->new_replicas) {
        if (!kl_broker_is_active(kl_image_broker(op->image, *id))) {
            return STATUS(op, WAITING, *id, "broker %d to come back", *id);
        }
    }
    if (kl_ids_contain_all(partition->isr, partition->adding)) {
        KL_EACH(id, move->new_replicas) {
            if (!kl_broker_ids_contain(partition->isr, *id)) {
                return STATUS(op, WAITING, *id, "the replica on broker %d to catch up", *id);
            }
        }
    }
    return (struct kl_move_status){ .state = KL_MOVE_COPYING };
}

static struct kl_move_status examine_directories(struct kl_operation *op,
                                                 const struct kl_partition_image *partition,
                                                 const struct kl_move_record *move)
{
    struct kl_move_status status = { .state = KL_MOVE_DONE };
    KL_EACH(placement, move->placements) {
        const int32_t id = placement->broker_id;
        const struct kl_node_image *broker = kl_image_broker(op->image, id);
        if (kl_uuid_equal(kl_partition_image_directory(partition, id), placement->directory)) {
            continue;
        }
        if (!kl_broker_is_active(broker)) {
            return STATUS(op, WAITING, id, "broker %d to come back", id);
        }
        if (!kl_directory_ids_contain(broker->directories, placement->directory) ||
            kl_directory_ids_contain(broker->cordoned, placement->directory)) {
            return STATUS(op, FAILED, -1,
                          "the chosen log directory of broker %d has failed or is cordoned", id);
        }
        status.state = KL_MOVE_COPYING;
    }
    return status;
}

struct kl_move_status kl_move_examine(struct kl_operation *op, const struct kl_move_record *move)
{
    const struct subject subject = subject_of(op, move);
    const struct kl_partition_image *partition = subject.partition;
    if (!partition) {
        return (struct kl_move_status){ .state = KL_MOVE_DONE };
    }
    if (!move->is_started) {
        if (!has_replicas(partition, move->old_replicas)) {
            return STATUS(op, FAILED, -1, "its replicas have changed since the plan was made");
        }
        return partition->leader == KL_NO_LEADER
                   ? without_leader(op, &subject, move)
                   : (struct kl_move_status){ .state = KL_MOVE_COPYING };
    }
    if (kl_move_is_reassigning(move, partition)) {
        return examine_reassignment(op, &subject, move);
    }
    if (!has_replicas(partition, move->new_replicas)) {
        return STATUS(op, FAILED, -1, "another request cancelled or replaced its reassignment");
    }
    return examine_directories(op, partition, move);
}

/* Assigns the new replicas to their directories, so that their brokers create them there. */
static void place_new_replicas(struct kl_operation *op, const struct kl_move_record *move)
{
    KL_EACH(placement, move->placements) {
        const struct subject subject = subject_of(op, move);
        const struct kl_node_image *broker = kl_image_broker(op->image, placement->broker_id);
        if (kl_broker_ids_contain(subject.partition->adding, placement->broker_id) &&
            kl_directory_ids_contain(broker->directories, placement->directory) &&
            !kl_directory_ids_contain(broker->cordoned, placement->directory)) {
            struct kl_partition_update update = update_of(op, &subject);
            update.broker_id = placement->broker_id;
            update.directory = &placement->directory;
            emit(op, &update);
        }
    }
}

static struct kl_api_error start(struct kl_operation *op, const struct kl_move_record *move)
{
    const struct subject subject = subject_of(op, move);
    if (has_replicas(subject.partition, move->new_replicas)) {
        return KL_SUCCESS;
    }
    struct kl_partition_update update = update_of(op, &subject);
    const struct kl_api_error outcome =
        kl_start_reassignment(op, &update, kl_broker_ids_of(move->new_replicas));
    if (!outcome.error) {
        emit(op, &update);
        place_new_replicas(op, move);
    }
    return outcome;
}

void kl_move_elect_leader(struct kl_operation *op, const struct kl_move_record *move)
{
    const struct subject subject = subject_of(op, move);
    if (subject.partition && move->leader != KL_NO_LEADER &&
        subject.partition->leader != move->leader) {
        struct kl_partition_update update = update_of(op, &subject);
        update.wanted_leader = move->leader;
        emit(op, &update);
    }
}

struct kl_move_status kl_move_advance(struct kl_operation *op, struct kl_move_record *move)
{
    struct kl_move_status status = kl_move_examine(op, move);
    if (status.state == KL_MOVE_COPYING && !move->is_started) {
        const struct kl_api_error outcome = start(op, move);
        if (outcome.error) {
            return (struct kl_move_status){ KL_MOVE_FAILED, outcome.message, -1 };
        }
        move->is_started = true;
        status = kl_move_examine(op, move);
    }
    if (status.state == KL_MOVE_DONE) {
        kl_move_elect_leader(op, move);
    }
    return status;
}

/* Whether a new replica may hold committed records that the old ones lack, or keeps the ISR at its
 * minimum of replicas or of racks. */
static bool depends_on_new_replica(struct kl_operation *op, const struct subject *subject)
{
    const struct kl_partition_image *partition = subject->partition;
    struct kl_broker_ids holders = kl_ids_union(op->arena, partition->isr, partition->elr);
    holders = kl_ids_union(op->arena, holders, partition->last_known_elr);
    if (kl_ids_intersect(op->arena, holders, partition->adding).count == 0) {
        return false;
    }
    const size_t old_count = partition->replicas.count - partition->adding.count;
    const struct kl_broker_ids old_isr =
        kl_ids_subtract(op->arena, partition->isr, partition->adding);
    return partition->leader == KL_NO_LEADER ||
           old_isr.count < KL_MIN((size_t)subject->policy.min_insync_replicas, old_count) ||
           (kl_spans_min_racks(op->image, &subject->policy, partition->isr) &&
            !kl_spans_min_racks(op->image, &subject->policy, old_isr));
}

bool kl_move_revert(struct kl_operation *op, const struct kl_move_record *move)
{
    const struct subject subject = subject_of(op, move);
    if (!move->is_started || !subject.partition ||
        !kl_move_is_reassigning(move, subject.partition)) {
        return true;
    }
    if (depends_on_new_replica(op, &subject)) {
        return false;
    }
    struct kl_partition_update update = update_of(op, &subject);
    update.replicas = kl_broker_ids_of(move->old_replicas);
    update.isr = kl_ids_intersect(op->arena, update.isr, update.replicas);
    update.adding = update.removing = KL_NO_IDS;
    emit(op, &update);
    return true;
}
