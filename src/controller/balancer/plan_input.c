/* Joins the metadata with the reported sizes and traffic, and assesses the cluster's health. */
#include "balancer/plan_input.h"

#include "balancer/progress.h"
#include "klamm/base/map.h"
#include "partitions/election_policy.h"

struct partition_load {
    struct kl_partition_key key;
    int64_t size_bytes;
    int64_t write_bytes_per_s;
    int64_t read_bytes_per_s;
};

struct builder {
    const struct kl_plan *plan;
    struct kl_arena *arena;
    struct kl_plan_input input;
    struct kl_map loads; /* struct partition_load by key. */
    /* Parallel to input.brokers. */
    const struct kl_load_report **reports;
    bool *has_replicas;
};

static int compare_brokers(const void *left, const void *right)
{
    const struct kl_balance_broker *a = left;
    const struct kl_balance_broker *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

static int compare_topics(const void *left, const void *right)
{
    return kl_str_compare(((const struct kl_balance_topic *)left)->name,
                          ((const struct kl_balance_topic *)right)->name);
}

struct kl_balance_broker *kl_plan_input_broker(const struct kl_plan_input *input, int32_t id)
{
    return bsearch(&(struct kl_balance_broker){ .id = id }, input->brokers,
                   input->cluster.broker_count, sizeof(*input->brokers), compare_brokers);
}

struct kl_balance_topic *kl_plan_input_topic(const struct kl_plan_input *input, struct kl_str name)
{
    return bsearch(&(struct kl_balance_topic){ .name = name }, input->topics,
                   input->cluster.topic_count, sizeof(*input->topics), compare_topics);
}

/* The largest replica stands for a partition, because the others may still be catching up. */
static void merge_loads(struct builder *builder, const struct kl_load_report *report)
{
    KL_EACH(replica, report->replicas) {
        const struct kl_partition_key key = { replica->topic_id, replica->partition_index };
        struct partition_load *load = kl_map_get(&builder->loads, KL_BYTES_OF(key));
        if (!load) {
            load = KL_ARENA_NEW(builder->arena, struct partition_load);
            load->key = key;
            kl_map_put(&builder->loads, KL_BYTES_OF(load->key), load);
        }
        load->size_bytes = KL_MAX(load->size_bytes, replica->size_bytes);
        load->write_bytes_per_s = KL_MAX(load->write_bytes_per_s, replica->write_bytes_per_s);
        load->read_bytes_per_s += replica->read_bytes_per_s;
    }
}

/* The registered brokers, and any others that a partition still names. */
static struct kl_i32_array list_broker_ids(const struct kl_image *image, struct kl_arena *arena)
{
    struct kl_i32_array ids = { 0 };
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            KL_EACH(id, partition->replicas) {
                if (!kl_image_broker(image, *id) &&
                    !kl_broker_ids_contain(kl_broker_ids_of(ids), *id)) {
                    *kl_i32_push(arena, &ids) = *id;
                }
            }
        }
    }
    KL_TREE_EACH(struct kl_node_image, broker, &image->brokers) {
        *kl_i32_push(arena, &ids) = broker->id;
    }
    return ids;
}

static void add_dirs(struct builder *builder, struct kl_balance_broker *broker,
                     const struct kl_node_image *node, const struct kl_load_report *report)
{
    struct kl_balance_dir *dirs =
        KL_ARENA_ARRAY(builder->arena, struct kl_balance_dir, report->directories.count);
    broker->dirs = dirs;
    KL_EACH(directory, report->directories) {
        dirs[broker->dir_count++] = (struct kl_balance_dir){
            .free_bytes = directory->free_bytes,
            .cordoned =
                !directory->is_writable || kl_directory_ids_contain(node->cordoned, directory->id),
        };
    }
}

static void add_brokers(struct builder *builder)
{
    const struct kl_image *image = builder->plan->image;
    struct kl_plan_input *input = &builder->input;
    const struct kl_i32_array ids = list_broker_ids(image, builder->arena);
    input->brokers = KL_ARENA_ARRAY(builder->arena, struct kl_balance_broker, ids.count);
    builder->reports = KL_ARENA_ARRAY(builder->arena, const struct kl_load_report *, ids.count);
    builder->has_replicas = KL_ARENA_ARRAY(builder->arena, bool, ids.count);
    KL_EACH(id, ids) {
        input->brokers[input->cluster.broker_count++].id = *id;
    }
    qsort(input->brokers, ids.count, sizeof(*input->brokers), compare_brokers);

    for (size_t i = 0; i < ids.count; i++) {
        struct kl_balance_broker *broker = &input->brokers[i];
        const struct kl_node_image *node = kl_image_broker(image, broker->id);
        const struct kl_load_report *report = kl_plan_report(builder->plan, broker->id);
        broker->rack = node ? node->rack : KL_STR_NULL;
        broker->live = kl_broker_is_active(node);
        if (broker->live && report && report->is_complete) {
            builder->reports[i] = report;
            add_dirs(builder, broker, node, report);
            merge_loads(builder, report);
        }
    }
}

static int16_t dir_index(const struct kl_load_report *report, struct kl_uuid id)
{
    if (!report) {
        return KL_BALANCE_NO_DIR;
    }
    for (size_t i = 0; i < report->directories.count; i++) {
        if (kl_uuid_equal(report->directories.items[i].id, id)) {
            return (int16_t)i;
        }
    }
    const bool is_in_only_dir =
        report->directories.count == 1 && kl_uuid_equal(id, KL_DIRECTORY_MIGRATING);
    return is_in_only_dir ? 0 : KL_BALANCE_NO_DIR;
}

static struct kl_balance_partition describe_partition(struct builder *builder,
                                                      const struct kl_topic_image *topic,
                                                      const struct kl_partition_image *partition)
{
    struct kl_balance_replica *replicas =
        KL_ARENA_ARRAY(builder->arena, struct kl_balance_replica, partition->replicas.count);
    for (size_t i = 0; i < partition->replicas.count; i++) {
        const int32_t id = partition->replicas.items[i];
        const ptrdiff_t broker = kl_plan_input_broker(&builder->input, id) - builder->input.brokers;
        builder->has_replicas[broker] = true;
        replicas[i] = (struct kl_balance_replica){
            .broker_id = id,
            .dir = dir_index(builder->reports[broker], kl_partition_image_directory(partition, id)),
            .in_sync =
                partition->leader != KL_NO_LEADER && kl_broker_ids_contain(partition->isr, id),
        };
    }
    builder->input.health.under_replicated_partitions +=
        partition->isr.count < partition->replicas.count;

    static const struct partition_load no_load;
    const struct kl_partition_key key = { topic->id, partition->index };
    const struct partition_load *load = kl_map_get(&builder->loads, KL_BYTES_OF(key));
    load = load ? load : &no_load;
    return (struct kl_balance_partition){
        .index = partition->index,
        .leader_id = partition->leader,
        .replicas = replicas,
        .replica_count = partition->replicas.count,
        .size_bytes = load->size_bytes,
        .write_bytes_per_s = load->write_bytes_per_s,
        .read_bytes_per_s = load->read_bytes_per_s,
    };
}

/* Brokers count reads for each topic, not for each partition. Consumers mostly read what has just
 * been written, so a topic's reads are divided like its writes, or equally if it has none. */
static void apportion_reads(struct kl_balance_partition *partitions, size_t count)
{
    double reads = 0;
    double writes = 0;
    for (size_t i = 0; i < count; i++) {
        reads += (double)partitions[i].read_bytes_per_s;
        writes += (double)partitions[i].write_bytes_per_s;
    }
    for (size_t i = 0; i < count; i++) {
        const double share =
            writes > 0 ? (double)partitions[i].write_bytes_per_s / writes : 1 / (double)count;
        partitions[i].read_bytes_per_s = (int64_t)(reads * share);
    }
}

static void add_topics(struct builder *builder)
{
    const struct kl_image *image = builder->plan->image;
    struct kl_plan_input *input = &builder->input;
    input->topics = KL_ARENA_ARRAY(builder->arena, struct kl_balance_topic, image->topics.count);
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        const struct kl_election_policy policy =
            kl_election_policy_in(builder->plan->config, image, topic->name);
        struct kl_balance_partition *partitions =
            KL_ARENA_ARRAY(builder->arena, struct kl_balance_partition, topic->partitions.count);
        size_t count = 0;
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            partitions[count++] = describe_partition(builder, topic, partition);
        }
        apportion_reads(partitions, count);
        input->topics[input->cluster.topic_count++] = (struct kl_balance_topic){
            .name = topic->name,
            .min_racks = policy.min_insync_racks,
            .preferred_rack = policy.preferred_rack,
            .partitions = partitions,
            .partition_count = count,
        };
    }
}

static bool is_gone(const struct kl_plan *plan, int32_t broker_id)
{
    const bool is_overdue = !kl_image_broker(plan->image, broker_id) ||
                            kl_broker_ids_contain(kl_broker_ids_of(plan->gone_brokers), broker_id);
    return is_overdue && kl_image_broker_mark(plan->image, broker_id) != KL_MARK_DRAINED;
}

static void assess_brokers(struct builder *builder)
{
    struct kl_cluster_health *health = &builder->input.health;
    for (size_t i = 0; i < builder->input.cluster.broker_count; i++) {
        const struct kl_balance_broker *broker = &builder->input.brokers[i];
        health->drained_brokers +=
            kl_image_broker_mark(builder->plan->image, broker->id) == KL_MARK_DRAINED;
        if (broker->live) {
            health->live_brokers++;
            health->unreported_brokers += !builder->reports[i];
        } else if (builder->has_replicas[i] && is_gone(builder->plan, broker->id)) {
            health->gone_brokers++;
        } else if (builder->has_replicas[i]) {
            health->down_brokers++;
        }
    }
}

struct kl_plan_input kl_plan_input_build(const struct kl_plan *plan, struct kl_arena *arena)
{
    struct builder builder = { .plan = plan, .arena = arena };
    add_brokers(&builder);
    add_topics(&builder);
    assess_brokers(&builder);
    kl_map_fini(&builder.loads);
    builder.input.health.offline_partitions = plan->image->partition_counts.offline;
    builder.input.health.reassigning_partitions = plan->image->partition_counts.reassigning;
    builder.input.cluster.brokers = builder.input.brokers;
    builder.input.cluster.topics = builder.input.topics;
    return builder.input;
}

/* A reassignment completes only when every replica that stays is in sync. */
static bool keeps_a_dead_replica(const struct kl_plan_input *input,
                                 const struct kl_partition_image *partition)
{
    KL_EACH(id, partition->replicas) {
        const struct kl_balance_broker *broker = kl_plan_input_broker(input, *id);
        if (!broker->live && !broker->leaving) {
            return true;
        }
    }
    return false;
}

static void pin_partitions(struct kl_plan_input *input, const struct kl_image *image,
                           enum kl_plan_kind kind)
{
    const bool moves_only_leaders = kind == KL_PLAN_DRAIN || kind == KL_PLAN_UNDRAIN;
    const struct kl_balance_topic *described = input->topics;
    KL_TREE_EACH(struct kl_topic_image, topic, &image->topics) {
        /* add_topics allocated this array, so it is not really constant. */
        struct kl_balance_partition *next = (struct kl_balance_partition *)described++->partitions;
        KL_TREE_EACH(struct kl_partition_image, partition, &topic->partitions) {
            /* A lower replication factor may drop the dead replica. */
            const bool is_blocked =
                kind != KL_PLAN_REPLICATE && keeps_a_dead_replica(input, partition);
            next++->pinned =
                !moves_only_leaders && (kl_partition_image_is_reassigning(partition) || is_blocked);
        }
    }
}

void kl_plan_input_prepare(struct kl_plan_input *input, const struct kl_plan *plan,
                           enum kl_plan_kind kind)
{
    for (size_t i = 0; i < input->cluster.broker_count; i++) {
        struct kl_balance_broker *broker = &input->brokers[i];
        const enum kl_broker_mark mark = kl_image_broker_mark(plan->image, broker->id);
        const bool is_named = broker->id == plan->request.broker_id;
        broker->returning = is_named && kind == KL_PLAN_UNDRAIN;
        broker->drained =
            !broker->returning && (mark == KL_MARK_DRAINED || (is_named && kind == KL_PLAN_DRAIN));
        broker->leaving = mark == KL_MARK_DECOMMISSIONING ||
                          (is_named && kind == KL_PLAN_DECOMMISSION) ||
                          (kind == KL_PLAN_RESTORE && !broker->live && is_gone(plan, broker->id));
    }
    KL_EACH(name, plan->request.topics) {
        struct kl_balance_topic *topic = kl_plan_input_topic(input, *name);
        if (topic) {
            topic->replication_factor = plan->request.replication_factor;
        }
    }
    pin_partitions(input, plan->image, kind);
}
