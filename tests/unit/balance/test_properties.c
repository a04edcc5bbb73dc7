/* The planner's promises, on seeded random clusters. plan_with checks the rules, the figures and
 * the second run for each plan. */
#include "checks.h"

#define RUNS 150

static const char *const racks[] = { "a", "b", "c", "d" };

/* The search is a heuristic, so the bounds on its moves and evenness are measured, not proved.
 * Every run therefore checks the same clusters, unless KLAMM_SEED asks for others. */
static struct kl_rng first_seed(void)
{
    return getenv("KLAMM_SEED") ? unit_rng() : (struct kl_rng){ 1 };
}

static bool one_in(struct sample_cluster *cluster, int count)
{
    return sample_below(cluster, count) == 0;
}

static void place_at_random(struct sample_cluster *cluster, struct kl_balance_partition *partition)
{
    const size_t count = partition->replica_count;
    partition->replica_count = 0;
    while (partition->replica_count < count) {
        const int id = sample_below(cluster, (int64_t)cluster->brokers.count);
        const int dir = sample_below(cluster, (int64_t)cluster->brokers.items[id].dir_count);
        if (!replica_on(partition, id)) {
            sample_replicas(partition)[partition->replica_count++] =
                (struct kl_balance_replica){ id, (int16_t)dir, .in_sync = true };
        }
    }
    partition->leader_id = partition->replicas[0].broker_id;
}

static void add_any_topic(struct sample_cluster *cluster, int rack_count)
{
    const int most_replicas = KL_MIN((int)cluster->brokers.count, 4);
    struct kl_balance_topic *topic = sample_add_topic(cluster, 1 + sample_below(cluster, 20),
                                                      1 + sample_below(cluster, most_replicas), 0);
    topic->min_racks = 1 + sample_below(cluster, 2);
    topic->replication_factor = sample_below(cluster, 6);
    if (rack_count > 0 && one_in(cluster, 3)) {
        topic->preferred_rack = kl_str_from(racks[sample_below(cluster, rack_count)]);
    }
    const bool is_spread = one_in(cluster, 2);
    for (size_t i = 0; i < topic->partition_count; i++) {
        struct kl_balance_partition *partition =
            sample_partition(cluster, cluster->topics.count - 1, i);
        partition->size_bytes = one_in(cluster, 8) ? 0 : (int64_t)(GIB * sample_skew(cluster, 6));
        partition->write_bytes_per_s = (int64_t)(MIB * sample_skew(cluster, 6));
        partition->read_bytes_per_s = (int64_t)(MIB * sample_skew(cluster, 6));
        partition->pinned = one_in(cluster, 30);
        if (!is_spread) {
            place_at_random(cluster, partition);
        }
    }
}

/* Takes replicas out of sync, and elects leaders as the controller would. */
static void add_lag(struct sample_cluster *cluster, struct kl_balance_partition *partition)
{
    partition->leader_id = -1;
    for (size_t i = 0; i < partition->replica_count; i++) {
        struct kl_balance_replica *replica = &sample_replicas(partition)[i];
        const bool is_live = cluster->brokers.items[replica->broker_id].live;
        replica->in_sync = is_live && !one_in(cluster, 30);
        replica->dir = is_live ? replica->dir : KL_BALANCE_NO_DIR;
        if (replica->in_sync && (partition->leader_id < 0 || one_in(cluster, 10))) {
            partition->leader_id = replica->broker_id;
        }
    }
}

/* Disks are from nearly empty to completely full. */
static void size_disks(struct sample_cluster *cluster)
{
    sample_describe(cluster);
    const bool is_tight = one_in(cluster, 2);
    KL_EACH(disks, cluster->disks) {
        for (int i = 0; i < MAX_DIRS; i++) {
            const int64_t used = disks->used_bytes[i];
            const int64_t spare = is_tight ? used / 100 * sample_below(cluster, 80)
                                           : GIB * sample_below(cluster, 2000);
            disks->capacity_bytes[i] = used + (used > 0 ? spare : GIB * sample_below(cluster, 200));
            disks->dirs[i].cordoned = one_in(cluster, 12);
        }
    }
}

static void build_any_cluster(struct sample_cluster *cluster)
{
    const int rack_count = sample_below(cluster, 5);
    const int broker_count = 1 + sample_below(cluster, 10);
    for (int i = 0; i < broker_count; i++) {
        sample_add_brokers(cluster, 1, rack_count ? racks[sample_below(cluster, rack_count)] : NULL,
                           1 + sample_below(cluster, 3), 0);
        if (i == 0 || one_in(cluster, 2)) {
            add_any_topic(cluster, rack_count);
        }
    }
    KL_EACH(broker, cluster->brokers) {
        broker->live = !one_in(cluster, 15);
        broker->leaving = one_in(cluster, 8);
        broker->drained = one_in(cluster, 12);
        broker->returning = one_in(cluster, 8);
    }
    for (size_t t = 0; t < cluster->topics.count; t++) {
        for (size_t p = 0; p < cluster->topics.items[t].partition_count; p++) {
            add_lag(cluster, sample_partition(cluster, t, p));
        }
    }
    size_disks(cluster);
}

/* A goal that names its partitions is either met or explained, and never both. */
static void check_explanations(struct sample_cluster *cluster, const struct outcome *outcome,
                               unsigned goals)
{
    unsigned unmet = 0;
    KL_EACH(topic, cluster->topics) {
        for (size_t p = 0; p < topic->partition_count; p++) {
            const struct kl_balance_partition *partition = &topic->partitions[p];
            if (topic->replication_factor > 0 &&
                partition->replica_count != (size_t)topic->replication_factor) {
                unmet |= KL_BALANCE_REPLICATE;
            }
            KL_EACH(broker, cluster->brokers) {
                unmet |=
                    broker->leaving && replica_on(partition, broker->id) ? KL_BALANCE_EVACUATE : 0;
                unmet |=
                    broker->drained && partition->leader_id == broker->id ? KL_BALANCE_DRAIN : 0;
            }
        }
    }
    for (unsigned goal = KL_BALANCE_EVACUATE; goal <= KL_BALANCE_DRAIN; goal *= 2) {
        ck_assert_int_eq(*why_unmet(outcome, goal) != '\0', (unmet & goals & goal) != 0);
    }
}

START_TEST(no_plan_breaks_a_rule_or_leaves_work_for_a_second_run)
{
    static const unsigned usual_goals[] = {
        KL_BALANCE_EVEN,  KL_BALANCE_EVACUATE, KL_BALANCE_REPLICATE,
        KL_BALANCE_DRAIN, KL_BALANCE_UNDRAIN,  KL_BALANCE_EVEN | KL_BALANCE_EVACUATE,
    };
    struct kl_rng seeds = first_seed();
    size_t move_count = 0;
    for (int run = 0; run < 10 * RUNS; run++) {
        struct sample_cluster cluster = { .rng = { kl_rng_next(&seeds) } };
        build_any_cluster(&cluster);
        struct kl_balance_options options = kl_balance_default_options(
            one_in(&cluster, 4) ? (unsigned)sample_below(&cluster, 2 * KL_BALANCE_DIRS)
                                : usual_goals[sample_below(&cluster, KL_COUNT_OF(usual_goals))]);
        options.trigger_percent = one_in(&cluster, 3) ? 20 : options.trigger_percent;
        const struct outcome outcome = plan_with(&cluster, &options);
        check_explanations(&cluster, &outcome, options.goals);
        move_count += outcome.plan.moves.count;
        sample_fini(&cluster);
    }
    ck_assert_uint_gt(move_count, RUNS);
}
END_TEST

/* Topics whose partitions differ in size by up to 16 times. */
static void add_skewed_topics(struct sample_cluster *cluster, int partition_count)
{
    while (partition_count > 0) {
        const int count = 1 + sample_below(cluster, KL_MIN(partition_count, 50));
        const double topic_skew = sample_skew(cluster, 2);
        sample_add_topic(cluster, count, 3, 0);
        for (int i = 0; i < count; i++) {
            sample_partition(cluster, cluster->topics.count - 1, i)->size_bytes =
                (int64_t)(GIB * topic_skew * sample_skew(cluster, 0));
        }
        partition_count -= count;
    }
}

static void assert_within_5_percent(int64_t value, int64_t total, size_t broker_count)
{
    const double even = (double)total / (double)broker_count;
    ck_assert_msg(value >= 0.95 * even && value <= 1.05 * even, "%ld is not within 5%% of %.1f",
                  (long)value, even);
}

static void assert_even(const struct outcome *outcome, size_t broker_count)
{
    struct kl_balance_load total = { 0 };
    for (size_t i = 0; i < broker_count; i++) {
        total.replicas += outcome->plan.brokers[i].after.replicas;
        total.leaders += outcome->plan.brokers[i].after.leaders;
        total.bytes += outcome->plan.brokers[i].after.bytes;
    }
    for (size_t i = 0; i < broker_count; i++) {
        const struct kl_balance_load *load = &outcome->plan.brokers[i].after;
        assert_within_5_percent(load->replicas, total.replicas, broker_count);
        assert_within_5_percent(load->leaders, total.leaders, broker_count);
        assert_within_5_percent(load->bytes, total.bytes, broker_count);
    }
}

/* Every topic that is large enough to reach all brokers is even on each. */
static void assert_topics_even(const struct sample_cluster *cluster)
{
    KL_EACH(topic, cluster->topics) {
        const double even = 3.0 * (double)topic->partition_count / (double)cluster->brokers.count;
        for (size_t b = 0; even >= 1 && b < cluster->brokers.count; b++) {
            int count = 0;
            for (size_t p = 0; p < topic->partition_count; p++) {
                count += replica_on(&topic->partitions[p], (int32_t)b) != NULL;
            }
            const double margin = KL_MAX(0.99, 0.03 * even);
            ck_assert(count >= even - margin && count <= even + margin);
        }
    }
}

START_TEST(a_fourth_broker_gets_an_even_share_in_close_to_the_fewest_moves)
{
    struct kl_rng seeds = first_seed();
    for (int run = 0; run < RUNS; run++) {
        struct sample_cluster cluster = { .rng = { kl_rng_next(&seeds) } };
        const int partition_count = 100 + sample_below(&cluster, 300);
        sample_add_brokers(&cluster, 3, NULL, 1, 100 * TIB);
        add_skewed_topics(&cluster, partition_count);
        sample_add_brokers(&cluster, 1, NULL, 1, 100 * TIB);
        const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
        assert_even(&outcome, 4);
        assert_topics_even(&cluster);
        /* To be within the tolerance, the new broker needs at least this many replicas. */
        const double fewest = 0.97 * partition_count * 3 / 4;
        ck_assert_double_le(outcome.copies, 1.1 * fewest);
        sample_fini(&cluster);
    }
}
END_TEST

START_TEST(any_number_of_new_brokers_are_filled_in_close_to_the_fewest_moves)
{
    struct kl_rng seeds = first_seed();
    for (int run = 0; run < RUNS / 3; run++) {
        struct sample_cluster cluster = { .rng = { kl_rng_next(&seeds) } };
        const int old_per_rack = 1 + sample_below(&cluster, 4);
        const int new_per_rack = 1 + sample_below(&cluster, 3);
        const int broker_count = 3 * (old_per_rack + new_per_rack);
        const int partition_count = broker_count * (30 + sample_below(&cluster, 30));
        for (int i = 0; i < broker_count; i++) {
            if (i == 3 * old_per_rack) {
                add_skewed_topics(&cluster, partition_count);
            }
            sample_add_brokers(&cluster, 1, racks[i % 3], 1, 100 * TIB);
        }
        const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
        assert_even(&outcome, broker_count);
        assert_topics_even(&cluster);
        const double fewest = 0.97 * 3 * partition_count * 3 * new_per_rack / broker_count;
        ck_assert_double_le(outcome.copies, 1.1 * fewest);
        sample_fini(&cluster);
    }
}
END_TEST

START_TEST(one_topic_placed_at_random_is_evened_in_the_fewest_moves)
{
    struct kl_rng seeds = first_seed();
    for (int run = 0; run < RUNS; run++) {
        struct sample_cluster cluster = { .rng = { kl_rng_next(&seeds) } };
        const int broker_count = 4 + sample_below(&cluster, 9);
        const int leaders_each = 1 + sample_below(&cluster, 10);
        sample_add_brokers(&cluster, broker_count, NULL, 1, 100 * TIB);
        sample_add_topic(&cluster, broker_count * leaders_each, 3, GIB);
        for (int i = 0; i < broker_count * leaders_each; i++) {
            place_at_random(&cluster, sample_partition(&cluster, 0, i));
        }
        const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
        int64_t fewest = 0;
        for (int i = 0; i < broker_count; i++) {
            const struct kl_balance_figures *figures = &outcome.plan.brokers[i];
            fewest += KL_MAX(figures->before.replicas - 3 * leaders_each, 0);
            ck_assert_int_eq(figures->after.replicas, 3 * leaders_each);
            ck_assert_int_eq(figures->after.leaders, leaders_each);
        }
        ck_assert_int_eq(outcome.copies, fewest);
        sample_fini(&cluster);
    }
}
END_TEST

START_TEST(emptying_a_broker_copies_only_its_own_replicas)
{
    struct kl_rng seeds = first_seed();
    for (int run = 0; run < RUNS; run++) {
        struct sample_cluster cluster = { .rng = { kl_rng_next(&seeds) } };
        const int staying = 3 + sample_below(&cluster, 6);
        sample_add_brokers(&cluster, staying + 1, NULL, 2, 100 * TIB);
        add_skewed_topics(&cluster, 20 + sample_below(&cluster, 200));
        cluster.brokers.items[staying].leaving = true;
        const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
        const struct kl_balance_figures *left = &outcome.plan.brokers[staying];
        ck_assert_int_eq(left->after.replicas, 0);
        ck_assert_int_eq(outcome.plan.moves.count, left->before.replicas);
        ck_assert_int_eq(outcome.plan.copy_bytes, left->before.bytes);
        sample_fini(&cluster);
    }
}
END_TEST

/* Sizes and rates wander by up to 5% around fixed values, as measurements do. */
START_TEST(a_continuous_caller_does_not_react_to_noise)
{
    struct kl_rng seeds = first_seed();
    struct kl_balance_options options = kl_balance_default_options(KL_BALANCE_EVEN);
    options.trigger_percent = 20;
    for (int run = 0; run < RUNS / 10; run++) {
        struct sample_cluster cluster = { .rng = { kl_rng_next(&seeds) } };
        enum {
            PARTITIONS = 120
        };
        double skews[PARTITIONS];
        for (int i = 0; i < 4; i++) {
            if (i == 3) {
                sample_add_topic(&cluster, PARTITIONS, 3, 0);
            }
            /* In every other run, the racks keep the brokers from ever being even. */
            sample_add_brokers(&cluster, 1, run % 2 ? racks[i % 3] : NULL, 2, 100 * TIB);
        }
        for (int step = 0; step < 20; step++) {
            for (int i = 0; i < PARTITIONS; i++) {
                struct kl_balance_partition *partition = sample_partition(&cluster, 0, i);
                skews[i] = step == 0 ? sample_skew(&cluster, 2) : skews[i];
                const double factor = skews[i] * (95 + sample_below(&cluster, 11)) / 100;
                partition->size_bytes = (int64_t)(GIB * factor);
                partition->write_bytes_per_s = partition->read_bytes_per_s =
                    (int64_t)(MIB * factor);
            }
            /* The first plan is an operator's, and evens out every measure. */
            const struct outcome outcome =
                step == 0 ? plan_for(&cluster, KL_BALANCE_EVEN) : plan_with(&cluster, &options);
            ck_assert_int_eq(outcome.plan.moves.count > 0, step == 0);
        }
        sample_fini(&cluster);
    }
}
END_TEST

UNIT_CASE(properties, tc)
{
    tcase_set_timeout(tc, 300);
    tcase_add_test(tc, no_plan_breaks_a_rule_or_leaves_work_for_a_second_run);
    tcase_add_test(tc, a_fourth_broker_gets_an_even_share_in_close_to_the_fewest_moves);
    tcase_add_test(tc, any_number_of_new_brokers_are_filled_in_close_to_the_fewest_moves);
    tcase_add_test(tc, one_topic_placed_at_random_is_evened_in_the_fewest_moves);
    tcase_add_test(tc, emptying_a_broker_copies_only_its_own_replicas);
    tcase_add_test(tc, a_continuous_caller_does_not_react_to_noise);
}
