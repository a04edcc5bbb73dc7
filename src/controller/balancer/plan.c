/* Computes a plan on a worker: runs the planner, and turns its moves into a response and records.
 */
#include "balancer/plan.h"

#include "balancer/plan_input.h"
#include "klamm/config/config.h"
#include "klamm/metadata/features.h"
#include "partitions/broker_ids.h"

struct kl_plan *kl_plan_new(int64_t id, const struct kl_plan_moves_request *request)
{
    struct kl_plan *plan = KL_NEW(struct kl_plan);
    kl_ref_init(&plan->ref);
    plan->id = id;
    plan->job.work = kl_plan_compute;
    plan->request = *(const struct kl_plan_moves_request *)kl_message_copy(
        &kl_plan_moves_schema.request, request, &plan->arena);
    plan->response = kl_plan_moves_response_defaults;
    return plan;
}

static void release_inputs(struct kl_plan *plan)
{
    KL_EACH(report, plan->reports) {
        KL_VEC_FINI(&report->directories);
        KL_VEC_FINI(&report->replicas);
    }
    KL_VEC_FINI(&plan->reports);
    kl_image_release(plan->image);
    plan->image = NULL;
    kl_config_release(plan->config);
    plan->config = NULL;
}

void kl_plan_release(void *plan)
{
    struct kl_plan *released = plan;
    if (kl_ref_release(&released->ref)) {
        release_inputs(released);
        kl_arena_fini(&released->arena);
        free(released);
    }
}

struct kl_load_report *kl_plan_report(const struct kl_plan *plan, int32_t broker_id)
{
    KL_EACH(report, plan->reports) {
        if (report->broker_id == broker_id) {
            return report;
        }
    }
    return NULL;
}

static void add_unmet(struct kl_plan *plan, const char *goal, struct kl_str why)
{
    *kl_plan_moves_response_unmet_push(&plan->arena, &plan->response.unmet) =
        (struct kl_plan_moves_response_unmet){ kl_str_from(goal), why };
}

static struct kl_i32_array ids_of(struct kl_arena *arena, const struct kl_balance_replica *replicas,
                                  size_t count)
{
    const struct kl_i32_array ids = kl_i32_array(arena, count);
    for (size_t i = 0; i < count; i++) {
        ids.items[i] = replicas[i].broker_id;
    }
    return ids;
}

/* Adds the replicas that the move puts in another directory, on brokers that have several. */
static void add_placements(struct kl_plan *plan, struct kl_move_record *record,
                           const struct kl_balance_partition *before,
                           const struct kl_balance_move *move)
{
    for (size_t i = 0; i < move->replica_count; i++) {
        const struct kl_balance_replica *replica = &move->replicas[i];
        const struct kl_load_report *report = kl_plan_report(plan, replica->broker_id);
        const int32_t old =
            kl_broker_ids_find(kl_broker_ids_of(record->old_replicas), replica->broker_id);
        if (replica->dir != KL_BALANCE_NO_DIR && report && report->directories.count > 1 &&
            plan->image->metadata_version >= KL_METADATA_DIRECTORIES &&
            (old < 0 || before->replicas[old].dir != replica->dir)) {
            *kl_move_record_placement_push(&plan->arena, &record->placements) =
                (struct kl_move_record_placement){ replica->broker_id,
                                                   report->directories.items[replica->dir].id };
        }
    }
}

/* Adds the move to the results, and applies it to the input, so that a later stage's move of the
 * same partition starts from it. */
static void add_move(struct kl_plan *plan, struct kl_plan_input *input,
                     const struct kl_balance_move *move, const char *reason)
{
    const struct kl_balance_topic *topic = &input->topics[move->topic];
    struct kl_balance_partition *partition =
        (struct kl_balance_partition *)&topic->partitions[move->partition];
    struct kl_move_record *record = &plan->moves.items[plan->moves.count++];
    *record = (struct kl_move_record){
        .topic_id = kl_image_topic(plan->image, topic->name)->id,
        .partition_index = partition->index,
        .stage = move->stage,
        .old_replicas = ids_of(&plan->arena, partition->replicas, partition->replica_count),
        .new_replicas = ids_of(&plan->arena, move->replicas, move->replica_count),
        .leader = move->leader_id,
        .size_bytes = partition->size_bytes,
        .copy_bytes = move->copy_bytes + move->dir_copy_bytes,
    };
    add_placements(plan, record, partition, move);
    *kl_plan_moves_response_move_push(&plan->arena, &plan->response.moves) =
        (struct kl_plan_moves_response_move){
            .topic = kl_arena_str(&plan->arena, topic->name),
            .partition_index = partition->index,
            .stage = move->stage,
            .old_replicas = record->old_replicas,
            .new_replicas = record->new_replicas,
            .old_leader = partition->leader_id,
            .new_leader = move->leader_id,
            .copy_bytes = move->copy_bytes,
            .dir_copy_bytes = move->dir_copy_bytes,
            .reason = kl_str_from(reason),
        };
    plan->response.copy_bytes += move->copy_bytes;
    plan->response.dir_copy_bytes += move->dir_copy_bytes;
    partition->replicas = move->replicas;
    partition->replica_count = move->replica_count;
    partition->leader_id = move->leader_id;
}

static struct kl_plan_moves_response_load load_of(struct kl_balance_load load)
{
    return (struct kl_plan_moves_response_load){ load.replicas, load.leaders, load.bytes,
                                                 load.write_bytes_per_s, load.read_bytes_per_s };
}

static void take_result(struct kl_plan *plan, struct kl_plan_input *input,
                        const struct kl_balance_plan *result)
{
    for (size_t i = 0; i < input->cluster.broker_count; i++) {
        const struct kl_balance_broker *broker = &input->brokers[i];
        *kl_plan_moves_response_broker_push(&plan->arena, &plan->response.brokers) =
            (struct kl_plan_moves_response_broker){
                .broker_id = broker->id,
                .rack = kl_arena_str(&plan->arena, broker->rack),
                .is_live = broker->live,
                .mark = (int8_t)kl_image_broker_mark(plan->image, broker->id),
                .capacity_bytes = result->brokers[i].capacity_bytes,
                .before = load_of(result->brokers[i].before),
                .after = load_of(result->brokers[i].after),
            };
    }
    const size_t count = KL_MIN(result->moves.count, KL_MAX_PLAN_MOVES);
    plan->moves.items = KL_ARENA_ARRAY(&plan->arena, struct kl_move_record, count);
    for (size_t i = 0; i < count; i++) {
        const struct kl_balance_move *move = &result->moves.items[i];
        add_move(plan, input, move, kl_balance_goal_name(move->reason));
    }
    if (count < result->moves.count) {
        add_unmet(plan, "moves",
                  kl_arena_format(&plan->arena,
                                  "The figures after the plan take %zu moves, and a plan holds the "
                                  "first %zu. Run the command again when they are done.",
                                  result->moves.count, count));
    }
}

static void take_unmet(struct kl_plan *plan, const struct kl_balance_plan *result)
{
    KL_EACH(unmet, result->unmet) {
        add_unmet(plan, kl_balance_goal_name(unmet->goal), kl_arena_str(&plan->arena, unmet->why));
    }
}

static void plan_check(struct kl_plan *plan, struct kl_plan_input *input, struct kl_arena *scratch)
{
    const struct kl_balancer_choice choice = kl_balancer_choose(&input->health, &plan->history);
    plan->waits_because = choice.waits_because;
    for (size_t i = 0; i < choice.count && plan->moves.count == 0; i++) {
        const struct kl_balancer_attempt *attempt = &choice.items[i];
        kl_plan_input_prepare(input, plan, attempt->kind);
        const struct kl_balance_plan result =
            kl_balance_plan(&input->cluster, &attempt->options, scratch);
        take_unmet(plan, &result);
        if (result.moves.count > 0) {
            plan->request.kind = (int8_t)attempt->kind;
            plan->may_start = attempt->may_start;
            take_result(plan, input, &result);
        }
    }
}

/* The request was valid when it arrived, so an assignment that is skipped here is for a topic that
 * has been deleted since. */
static void plan_assignments(struct kl_plan *plan, struct kl_plan_input *input,
                             struct kl_arena *scratch)
{
    plan->moves.items =
        KL_ARENA_ARRAY(&plan->arena, struct kl_move_record, plan->request.assignments.count);
    KL_EACH(assignment, plan->request.assignments) {
        const struct kl_balance_topic *topic = kl_plan_input_topic(input, assignment->topic);
        const size_t index = (size_t)assignment->partition_index;
        if (!topic || index >= topic->partition_count) {
            continue;
        }
        const struct kl_balance_partition *partition = &topic->partitions[index];
        const struct kl_broker_ids target = kl_broker_ids_of(assignment->replicas);
        const struct kl_broker_ids old =
            kl_broker_ids_of(ids_of(scratch, partition->replicas, partition->replica_count));
        struct kl_balance_replica *replicas =
            KL_ARENA_ARRAY(scratch, struct kl_balance_replica, target.count);
        for (size_t i = 0; i < target.count; i++) {
            replicas[i] = (struct kl_balance_replica){ target.items[i], KL_BALANCE_NO_DIR, true };
        }
        const struct kl_balance_move move = {
            .topic = (size_t)(topic - input->topics),
            .partition = index,
            .replicas = replicas,
            .replica_count = target.count,
            .leader_id = kl_broker_ids_contain(target, partition->leader_id) ? partition->leader_id
                                                                             : target.items[0],
            .copy_bytes =
                partition->size_bytes * (int64_t)kl_ids_subtract(scratch, target, old).count,
        };
        if (!kl_broker_ids_equal(target, old)) {
            add_move(plan, input, &move, "reassign");
        }
    }
}

/* A broker whose disks are not known takes no replicas. That would defeat a balance, so it is an
 * error there. */
static void note_unreported_brokers(struct kl_plan *plan, const struct kl_plan_input *input)
{
    for (size_t i = 0; i < input->cluster.broker_count; i++) {
        const struct kl_balance_broker *broker = &input->brokers[i];
        if (!broker->live || broker->dir_count > 0) {
            continue;
        }
        const bool can_report = kl_node_has_balancer(kl_image_broker(plan->image, broker->id));
        const struct kl_str why = kl_arena_format(
            &plan->arena,
            "Broker %d %s, so it can take no replicas, and partitions that only it holds count as "
            "empty.",
            broker->id,
            can_report ? "did not report its disks in time"
                       : "runs Apache Kafka or an earlier Klamm and does not report its disks");
        if (plan->request.kind == KL_PLAN_BALANCE) {
            plan->outcome = (struct kl_api_error){ KL_WIRE_BROKER_NOT_AVAILABLE, why };
            return;
        }
        add_unmet(plan, "sizes", why);
    }
}

static void plan_request(struct kl_plan *plan, struct kl_plan_input *input,
                         struct kl_arena *scratch)
{
    static const unsigned goals[KL_PLAN_KIND_COUNT] = {
        [KL_PLAN_BALANCE] = KL_BALANCE_EVEN,        [KL_PLAN_DECOMMISSION] = KL_BALANCE_EVACUATE,
        [KL_PLAN_DRAIN] = KL_BALANCE_DRAIN,         [KL_PLAN_UNDRAIN] = KL_BALANCE_UNDRAIN,
        [KL_PLAN_REPLICATE] = KL_BALANCE_REPLICATE,
    };
    const enum kl_plan_kind kind = (uint8_t)plan->request.kind;
    if (kind == KL_PLAN_REASSIGN) {
        plan_assignments(plan, input, scratch);
        return;
    }
    if (kind != KL_PLAN_DRAIN && kind != KL_PLAN_UNDRAIN) {
        note_unreported_brokers(plan, input);
    }
    if (!plan->outcome.error) {
        const struct kl_balance_options options = kl_balance_default_options(goals[kind]);
        kl_plan_input_prepare(input, plan, kind);
        const struct kl_balance_plan result = kl_balance_plan(&input->cluster, &options, scratch);
        take_result(plan, input, &result);
        take_unmet(plan, &result);
    }
}

void kl_plan_compute(struct kl_job *job)
{
    struct kl_plan *plan = KL_CONTAINER_OF(job, struct kl_plan, job);
    struct kl_arena scratch = { 0 };
    struct kl_plan_input input = kl_plan_input_build(plan, &scratch);
    if (plan->is_check) {
        plan_check(plan, &input, &scratch);
    } else {
        plan_request(plan, &input, &scratch);
    }
    kl_arena_fini(&scratch);
    release_inputs(plan);
    plan->stage = KL_PLAN_READY;
    kl_plan_release(plan);
}
