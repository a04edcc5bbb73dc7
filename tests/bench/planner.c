/* Times the planner on clusters of 100 brokers and 200,000 replicas, and prints a line of JSON for
 * each shape. Sizes and rates are skewed: the largest partition is thousands of times the
 * smallest. */
#include <stdio.h>
#include <time.h>

#include "sample_cluster.h"

#define BROKERS 100
#define REPLICAS 200000
#define REPLICATION_FACTOR 3

struct shape {
    const char *name;
    int most_partitions; /* In one topic. */
    int rack_count;
    int new_brokers;
    int leaving_brokers;
    int dir_count;
    bool places_like_kafka;
    bool has_mixed_disks;
    bool has_preferred_rack;
    int fill_percent; /* Shrinks the disks until the cluster is this full. */
    unsigned goals;
};

static const struct shape shapes[] = {
    { "10 brokers join 90", 100, 3, .new_brokers = 10, .dir_count = 1, .goals = KL_BALANCE_EVEN },
    { "10 join 90, topics placed by Kafka", 100, 3, .new_brokers = 10, .dir_count = 1,
      .places_like_kafka = true, .goals = KL_BALANCE_EVEN },
    { "50 brokers join 50", 100, 5, .new_brokers = 50, .dir_count = 1, .goals = KL_BALANCE_EVEN },
    { "Topics of 1 to 4 partitions", 4, 0, .new_brokers = 10, .dir_count = 1,
      .goals = KL_BALANCE_EVEN },
    { "Topics of thousands of partitions", 20000, 0, .new_brokers = 10, .dir_count = 1,
      .goals = KL_BALANCE_EVEN },
    { "Four directories each, of mixed sizes", 100, 5, .new_brokers = 10, .dir_count = 4,
      .has_mixed_disks = true, .goals = KL_BALANCE_EVEN },
    { "Disks 80% full on average", 100, 3, .new_brokers = 1, .dir_count = 2, .fill_percent = 80,
      .goals = KL_BALANCE_EVEN },
    { "Two racks, one preferred", 100, 2, .new_brokers = 10, .dir_count = 1,
      .has_preferred_rack = true, .goals = KL_BALANCE_EVEN },
    { "10 brokers leave", 100, 5, .leaving_brokers = 10, .dir_count = 1,
      .goals = KL_BALANCE_EVACUATE },
    { "Every topic gets a fourth replica", 100, 5, .dir_count = 1, .goals = KL_BALANCE_REPLICATE },
};

static void add_topics(struct sample_cluster *cluster, const struct shape *shape)
{
    for (int left = REPLICAS / REPLICATION_FACTOR + 1; left > 0;) {
        const int count = 1 + sample_below(cluster, KL_MIN(left, shape->most_partitions));
        struct kl_balance_topic *topic = sample_add_topic(cluster, count, REPLICATION_FACTOR, 0);
        topic->replication_factor = REPLICATION_FACTOR + 1;
        topic->preferred_rack = shape->has_preferred_rack ? KL_STR("a") : KL_STR_NULL;
        const double size = 100 * MIB * sample_skew(cluster, 8);
        const double rate = 10000 * sample_skew(cluster, 8);
        for (int i = 0; i < count; i++) {
            struct kl_balance_partition *partition =
                sample_partition(cluster, cluster->topics.count - 1, i);
            partition->size_bytes = (int64_t)(size * sample_skew(cluster, 3));
            partition->write_bytes_per_s = (int64_t)(rate * sample_skew(cluster, 3));
            partition->read_bytes_per_s = partition->write_bytes_per_s * sample_below(cluster, 4);
        }
        left -= count;
    }
}

static void build(struct sample_cluster *cluster, const struct shape *shape)
{
    static const char *const racks[] = { "a", "b", "c", "d", "e" };
    for (int i = 0; i <= BROKERS; i++) {
        if (i == BROKERS - shape->new_brokers) {
            add_topics(cluster, shape);
        }
        if (i < BROKERS) {
            const int64_t bytes =
                shape->has_mixed_disks ? 2 * TIB << sample_below(cluster, 3) / 2 : 16 * TIB;
            sample_add_brokers(cluster, 1, shape->rack_count ? racks[i % shape->rack_count] : NULL,
                               shape->dir_count, bytes);
            cluster->brokers.items[i].leaving = i < shape->leaving_brokers;
        }
    }
}

static void shrink_disks(struct sample_cluster *cluster, const struct shape *shape)
{
    int64_t used_bytes = 0;
    sample_describe(cluster);
    KL_EACH(disks, cluster->disks) {
        for (int i = 0; i < shape->dir_count; i++) {
            used_bytes += disks->used_bytes[i];
        }
    }
    const int64_t capacity_bytes =
        used_bytes / BROKERS / shape->dir_count * 100 / shape->fill_percent;
    KL_EACH(disks, cluster->disks) {
        for (int i = 0; i < shape->dir_count; i++) {
            disks->capacity_bytes[i] = KL_MAX(capacity_bytes, disks->used_bytes[i]);
        }
    }
}

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

/* How far the furthest broker that stays is from the mean of one field of its load, in percent. */
static double furthest_percent(const struct kl_balance_plan *plan, const struct shape *shape,
                               size_t field_offset)
{
    double sum = 0;
    double least = (double)INT64_MAX;
    double most = 0;
    for (int i = shape->leaving_brokers; i < BROKERS; i++) {
        const double value =
            (double)*(const int64_t *)((const char *)&plan->brokers[i].after + field_offset);
        sum += value;
        least = KL_MIN(least, value);
        most = KL_MAX(most, value);
    }
    const double mean = sum / (BROKERS - shape->leaving_brokers);
    return 100 * KL_MAX(most - mean, mean - least) / mean;
}

static int count_copies(struct sample_cluster *cluster, const struct kl_balance_plan *plan)
{
    int copies = 0;
    KL_EACH(move, plan->moves) {
        copies += (int)(move->copy_bytes /
                        sample_partition(cluster, move->topic, move->partition)->size_bytes);
    }
    return copies;
}

static void run(const struct shape *shape)
{
    struct sample_cluster cluster = { .rng = { 1 }, .places_like_kafka = shape->places_like_kafka };
    build(&cluster, shape);
    if (shape->fill_percent > 0) {
        shrink_disks(&cluster, shape);
    }
    const struct kl_balance_options options = kl_balance_default_options(shape->goals);
    struct kl_balance_cluster input = sample_describe(&cluster);
    const double start = cpu_seconds();
    const struct kl_balance_plan plan = kl_balance_plan(&input, &options, &cluster.arena);
    const double seconds = cpu_seconds() - start;

    KL_EACH(move, plan.moves) {
        sample_apply(&cluster, move);
    }
    input = sample_describe(&cluster);
    const struct kl_balance_plan again = kl_balance_plan(&input, &options, &cluster.arena);
    printf("{\"shape\": \"%s\", \"seconds\": %.3f, \"copies\": %d, \"second_run_moves\": %zu, "
           "\"replicas_percent\": %.1f, \"leaders_percent\": %.1f, \"bytes_percent\": %.1f, "
           "\"writes_percent\": %.1f}\n",
           shape->name, seconds, count_copies(&cluster, &plan), again.moves.count,
           furthest_percent(&plan, shape, offsetof(struct kl_balance_load, replicas)),
           furthest_percent(&plan, shape, offsetof(struct kl_balance_load, leaders)),
           furthest_percent(&plan, shape, offsetof(struct kl_balance_load, bytes)),
           furthest_percent(&plan, shape, offsetof(struct kl_balance_load, write_bytes_per_s)));
    sample_fini(&cluster);
}

int main(void)
{
    for (size_t i = 0; i < KL_COUNT_OF(shapes); i++) {
        run(&shapes[i]);
    }
    return 0;
}
