/* Follows the running plan in the metadata. */
#include "balancer/running_moves.h"

#include "balancer/load_reporter.h"
#include "klamm/base/alloc.h"
#include "klamm/log/move.h"

#define TICK_MS 1000

struct kl_running_moves {
    struct kl_replica_manager *replicas;
    struct kl_cluster_subscriber subscriber;
    struct kl_timer timer; /* Active while a plan is running. */
};

bool kl_is_moved_by_balancer(const struct kl_image *image, struct kl_uuid topic_id,
                             const struct kl_partition_image *partition)
{
    if (partition->adding.count == 0) {
        return false;
    }
    struct kl_arena arena = { 0 };
    const struct kl_move_record *move =
        kl_image_running_move(image, topic_id, partition->index, &arena);
    const bool is_moved = move && kl_move_is_reassigning(move, partition);
    kl_arena_fini(&arena);
    return is_moved;
}

/* Returns whether a plan is running. Under a controller without the balancer, nobody could change
 * or cancel the plan, so its throttle does not apply. */
static bool set_throttles(struct kl_replica_manager *replicas, const struct kl_image *image,
                          struct kl_arena *arena)
{
    const struct kl_plan_record *plan = kl_image_plan(image, arena);
    const bool is_running = plan && plan->state == KL_PLAN_RUNNING;
    const int64_t rate = is_running && kl_cluster_controller_has_balancer(replicas->options.cluster)
                             ? plan->throttle_bytes_per_s
                             : 0;
    kl_throttle_set_rate(&replicas->move_in_throttle, rate);
    kl_throttle_set_rate(&replicas->move_out_throttle, rate);
    kl_log_manager_limit_moves(replicas->options.log_manager, rate);
    return is_running;
}

/* Returns this broker's log and the directory that the move puts it in, or NULL if it has no such
 * log or the move names no directory that is online. */
static struct kl_log *log_to_move(struct kl_replica_manager *replicas,
                                  const struct kl_move_record *move, size_t *dir_index)
{
    const struct kl_uuid *directory = kl_move_directory(move, replicas->node_id);
    const struct kl_found_topic topic = kl_table_topic_by_id(replicas->table, move->topic_id);
    const struct kl_partition *partition = kl_found_partition(&topic, move->partition_index, NULL);
    if (!directory || !move->is_started || !partition || partition->is_offline) {
        return NULL;
    }
    struct kl_log_manager *manager = replicas->options.log_manager;
    for (*dir_index = 0; *dir_index < kl_log_manager_dir_count(manager); ++*dir_index) {
        const struct kl_log_manager_dir dir = kl_log_manager_dir(manager, *dir_index);
        if (kl_uuid_equal(dir.id, *directory) && dir.holds_partitions && dir.is_online) {
            return partition->log;
        }
    }
    return NULL;
}

static bool is_moving_to(const struct kl_log *log, size_t dir_index)
{
    size_t target;
    int64_t copied_bytes;
    return kl_log_move_progress(log, &target, &copied_bytes) && target == dir_index;
}

/* This also starts a move again after a restart or a failure, until the controller gives it up. */
static void start_dir_moves(struct kl_replica_manager *replicas, struct kl_moves moves)
{
    KL_EACH(move, moves) {
        size_t dir_index;
        struct kl_log *log = log_to_move(replicas, move, &dir_index);
        if (log && kl_log_identity(log)->dir_index != dir_index && !is_moving_to(log, dir_index) &&
            !kl_log_manager_dir(replicas->options.log_manager, dir_index).is_full) {
            kl_log_move(log, dir_index);
        }
    }
}

static void cancel_ended_dir_moves(struct kl_replica_manager *replicas, struct kl_moves before,
                                   const struct kl_image *image, struct kl_arena *arena)
{
    KL_EACH(move, before) {
        size_t dir_index;
        struct kl_log *log = log_to_move(replicas, move, &dir_index);
        if (log && is_moving_to(log, dir_index) &&
            !kl_image_running_move(image, move->topic_id, move->partition_index, arena)) {
            kl_log_move(log, kl_log_identity(log)->dir_index);
        }
    }
}

static void on_tick(struct kl_timer *timer)
{
    struct kl_replica_manager *replicas =
        KL_CONTAINER_OF(timer, struct kl_running_moves, timer)->replicas;
    struct kl_arena arena = { 0 };
    if (set_throttles(replicas, replicas->table->image, &arena)) {
        kl_timer_start(timer, TICK_MS);
    }
    if (kl_cluster_controller_has_balancer(replicas->options.cluster)) {
        const struct kl_moves moves = kl_image_running_moves(replicas->table->image, &arena);
        start_dir_moves(replicas, moves);
        kl_load_reporter_report_moves(replicas->load_reporter, moves);
    }
    kl_arena_fini(&arena);
}

static bool has_changed(const struct kl_image *old_image, const struct kl_image *new_image,
                        struct kl_str resource)
{
    return kl_image_balancer_state(old_image, resource) !=
           kl_image_balancer_state(new_image, resource);
}

static void on_image(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image)
{
    struct kl_running_moves *self =
        KL_CONTAINER_OF(subscriber, struct kl_running_moves, subscriber);
    struct kl_arena arena = { 0 };
    if (has_changed(old_image, new_image, KL_BALANCER_PLAN) &&
        set_throttles(self->replicas, new_image, &arena) && !kl_timer_is_active(&self->timer)) {
        kl_timer_start(&self->timer, TICK_MS);
    }
    if (has_changed(old_image, new_image, KL_BALANCER_RUNNING)) {
        cancel_ended_dir_moves(self->replicas, kl_image_running_moves(old_image, &arena), new_image,
                               &arena);
        start_dir_moves(self->replicas, kl_image_running_moves(new_image, &arena));
    }
    kl_arena_fini(&arena);
}

struct kl_running_moves *kl_running_moves_new(struct kl_replica_manager *replicas)
{
    struct kl_running_moves *moves = KL_NEW(struct kl_running_moves);
    moves->replicas = replicas;
    moves->subscriber.on_image = on_image;
    kl_timer_init(&moves->timer, replicas->options.control, on_tick);
    return moves;
}

void kl_running_moves_start(struct kl_running_moves *moves)
{
    kl_cluster_subscribe(moves->replicas->options.cluster, &moves->subscriber);
}

void kl_running_moves_stop(struct kl_running_moves *moves)
{
    kl_cluster_unsubscribe(&moves->subscriber);
    kl_timer_stop(&moves->timer);
}

void kl_running_moves_free(struct kl_running_moves *moves)
{
    free(moves);
}
