/* Queues the partitions that this broker comes to lead, and checks their share state in steps. */
#include "leader/resumer.h"

#include "klamm/base/alloc.h"
#include "klamm/base/rcu.h"
#include "klamm/cluster/cluster.h"
#include "klamm/config/config.h"
#include "klamm/replica/replica_manager.h"
#include "klamm/replica/table.h"
#include "leader/partition.h"

/* The pause before each round, in which a failover settles and members load most of the state. */
#define ROUND_DELAY_MS 1000

/* A step takes partitions until they and their requests add up to this. */
#define STEP_ITEMS 512
#define SUMMARY_TIMEOUT_MS 5000

struct leadership {
    struct kl_share_partition_id id;
    int32_t leader_epoch;
};

struct leaderships {
    struct leadership *items;
    size_t count;
    size_t capacity;
};

struct kl_share_resumer {
    struct kl_share_partition_manager *manager;
    struct kl_loop *loop; /* The first processor. */
    int32_t node_id;
    struct kl_cluster_subscriber subscriber; /* Used on the control loop. */

    /* The rest is used on loop. */
    struct kl_timer timer;
    bool is_stopped;
    bool is_in_round;
    struct leaderships round; /* What this round has yet to check. */
    struct leaderships next_round;
    struct kl_arena arena; /* Holds the step in progress. */
    struct kl_share_requests requests;
    struct leadership *sources; /* For each request. */
    size_t group_count;         /* A partition has this many requests in a row. */
};

/* Carries the partitions of one metadata change from the control loop. */
struct gain {
    struct kl_share_resumer *resumer;
    struct kl_uuid topic_id;
    struct leaderships partitions;
};

/* Carries a share-partition to its group's loop. */
struct load {
    struct kl_leader_group *group;
    struct kl_partition *replica;
};

static void run_load(void *arg)
{
    struct load *load = arg;
    kl_leader_partition_resume(load->group, load->replica);
    kl_partition_release(load->replica);
    kl_leader_group_release(load->group);
    free(load);
}

/* Returns the replica if this broker still leads it in that epoch, or is about to. */
static struct kl_partition *find_replica(const struct kl_share_resumer *resumer,
                                         const struct leadership *led)
{
    struct kl_replica_manager *replicas = resumer->manager->options.host.replicas;
    const struct kl_topic_image *topic =
        kl_image_topic_by_id(kl_replica_manager_table(replicas)->image, led->id.topic_id);
    const struct kl_partition_image *image =
        topic ? kl_topic_image_partition(topic, led->id.index) : NULL;
    return image && image->leader_epoch == led->leader_epoch
               ? kl_replica_manager_find_by_id(replicas, led->id.topic_id, led->id.index, NULL)
               : NULL;
}

/* Loads the share-partition if it has unfinished records. Returns false if that is not known yet.
 */
static bool use_summary(const struct kl_share_resumer *resumer, const struct leadership *led,
                        const struct kl_share_request *summary)
{
    struct kl_partition *replica = find_replica(resumer, led);
    if (!replica) {
        return true;
    }
    const struct kl_partition_state state = kl_partition_state(replica);
    if (summary->error != KL_WIRE_NONE || state.role == KL_ROLE_OPENING) {
        return false;
    }
    if (summary->state.start_offset >= 0 && summary->state.start_offset < state.log_end_offset) {
        struct load *load = KL_NEW(struct load);
        *load = (struct load){ kl_leader_group_acquire(resumer->manager, summary->key.group_id),
                               replica };
        kl_partition_retain(replica);
        kl_loop_call(load->group->loop, run_load, load);
    }
    return true;
}

static void continue_round(struct kl_share_resumer *resumer);

static void on_summaries_read(void *arg)
{
    struct kl_share_resumer *resumer = arg;
    for (size_t i = 0; !resumer->is_stopped && i < resumer->requests.count;) {
        const struct leadership *led = &resumer->sources[i];
        bool is_done = true;
        for (const size_t end = i + resumer->group_count; i < end; i++) {
            is_done &= use_summary(resumer, led, &resumer->requests.items[i]);
        }
        if (!is_done) {
            KL_VEC_PUSH(&resumer->next_round, *led);
        }
    }
    kl_arena_fini(&resumer->arena);
    continue_round(resumer);
}

static void start_step(struct kl_share_resumer *resumer)
{
    const struct kl_share_partition_manager_options *options = &resumer->manager->options;
    const struct kl_image *image = kl_replica_manager_table(options->host.replicas)->image;
    const struct kl_config *config = kl_rcu_read(options->host.configs);
    struct kl_arena *arena = &resumer->arena;

    KL_VEC(struct kl_str) groups = { 0 };
    const struct kl_config_image first = { .resource_type = KL_GROUP_CONFIG,
                                           .resource_name = KL_STR("") };
    KL_TREE_EACH_FROM(struct kl_config_image, own, &image->configs, &first) {
        if (own->resource_type == KL_GROUP_CONFIG &&
            kl_share_config_of(config, image, own->resource_name).dead_letter_topic.size > 0) {
            KL_VEC_PUSH(&groups, kl_arena_str(arena, own->resource_name));
        }
    }
    if (groups.count == 0) {
        resumer->round.count = 0;
    }
    const size_t capacity = STEP_ITEMS + groups.count;
    struct kl_share_requests requests = {
        .items = KL_ARENA_ARRAY(arena, struct kl_share_request, capacity),
    };
    resumer->sources = KL_ARENA_ARRAY(arena, struct leadership, capacity);
    for (size_t taken = 0; resumer->round.count > 0 && taken + requests.count < STEP_ITEMS;
         taken++) {
        const struct leadership led = resumer->round.items[--resumer->round.count];
        if (!find_replica(resumer, &led)) {
            continue;
        }
        KL_EACH(group_id, groups) {
            resumer->sources[requests.count] = led;
            requests.items[requests.count++] = (struct kl_share_request){
                .operation = KL_SHARE_READ_SUMMARY,
                .key = { *group_id, led.id.topic_id, led.id.index },
            };
        }
    }
    resumer->requests = requests;
    resumer->group_count = groups.count;
    KL_VEC_FINI(&groups);
    kl_persister_submit_all(options->persister, requests, SUMMARY_TIMEOUT_MS, arena,
                            on_summaries_read, resumer);
}

static void schedule_round(struct kl_share_resumer *resumer)
{
    if (!resumer->is_stopped && !resumer->is_in_round && resumer->next_round.count > 0 &&
        !kl_timer_is_active(&resumer->timer)) {
        kl_timer_start(&resumer->timer, ROUND_DELAY_MS);
    }
}

static void continue_round(struct kl_share_resumer *resumer)
{
    resumer->is_in_round = resumer->round.count > 0 && !resumer->is_stopped;
    if (resumer->is_in_round) {
        start_step(resumer);
    } else {
        KL_VEC_FINI(&resumer->round);
        schedule_round(resumer);
    }
}

static void on_round_due(struct kl_timer *timer)
{
    struct kl_share_resumer *resumer = KL_CONTAINER_OF(timer, struct kl_share_resumer, timer);
    resumer->round = resumer->next_round;
    resumer->next_round = (struct leaderships){ 0 };
    continue_round(resumer);
}

static void add_gain(void *arg)
{
    struct gain *gain = arg;
    KL_EACH(led, gain->partitions) {
        KL_VEC_PUSH(&gain->resumer->next_round, *led);
    }
    schedule_round(gain->resumer);
    KL_VEC_FINI(&gain->partitions);
    free(gain);
}

/* A partition in leader epoch 0 has had no earlier leader. */
static void on_partition_changed(void *arg, const void *before, const void *after)
{
    struct gain *gain = arg;
    const struct kl_partition_image *old = before;
    const struct kl_partition_image *now = after;
    if (now && now->leader == gain->resumer->node_id &&
        now->leader_epoch > (old ? old->leader_epoch : 0)) {
        const struct leadership led = { { gain->topic_id, now->index }, now->leader_epoch };
        KL_VEC_PUSH(&gain->partitions, led);
    }
}

static void on_topic_changed(void *arg, const void *before, const void *after)
{
    struct gain *gain = arg;
    const struct kl_topic_image *old = before;
    const struct kl_topic_image *now = after;
    if (now) {
        const struct kl_tree none = { .compare = now->partitions.compare };
        gain->topic_id = now->id;
        kl_tree_diff(old ? &old->partitions : &none, &now->partitions, on_partition_changed, gain);
    }
}

static void on_image(struct kl_cluster_subscriber *subscriber, const struct kl_image *old_image,
                     const struct kl_image *new_image)
{
    struct gain gain = { .resumer =
                             KL_CONTAINER_OF(subscriber, struct kl_share_resumer, subscriber) };
    kl_tree_diff(&old_image->topics_by_id, &new_image->topics_by_id, on_topic_changed, &gain);
    if (gain.partitions.count > 0) {
        kl_loop_call(gain.resumer->loop, add_gain, kl_memdup(&gain, sizeof(gain)));
    }
}

struct kl_share_resumer *kl_share_resumer_new(struct kl_share_partition_manager *manager)
{
    const struct kl_coordinator_host *host = &manager->options.host;
    struct kl_share_resumer *resumer = KL_NEW(struct kl_share_resumer);
    struct kl_config *config = kl_rcu_acquire(host->configs);
    resumer->node_id = kl_config_node(config)->id;
    kl_config_release(config);
    resumer->manager = manager;
    resumer->loop = host->processors[0];
    resumer->subscriber.on_image = on_image;
    kl_timer_init(&resumer->timer, resumer->loop, on_round_due);
    return resumer;
}

void kl_share_resumer_start(struct kl_share_resumer *resumer)
{
    kl_cluster_subscribe(resumer->manager->options.host.cluster, &resumer->subscriber);
}

static void unsubscribe(void *subscriber)
{
    kl_cluster_unsubscribe(subscriber);
}

static void stop_on_loop(void *arg)
{
    struct kl_share_resumer *resumer = arg;
    resumer->is_stopped = true;
    kl_timer_stop(&resumer->timer);
}

void kl_share_resumer_stop(struct kl_share_resumer *resumer)
{
    kl_loop_call_and_wait(resumer->manager->options.host.control, unsubscribe,
                          &resumer->subscriber);
    kl_loop_call_and_wait(resumer->loop, stop_on_loop, resumer);
}

void kl_share_resumer_free(struct kl_share_resumer *resumer)
{
    KL_VEC_FINI(&resumer->round);
    KL_VEC_FINI(&resumer->next_round);
    free(resumer);
}
