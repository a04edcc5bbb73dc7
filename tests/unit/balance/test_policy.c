/* The continuous balancer's rules, one by one and in a seeded simulation with the real planner. */
#include "klamm/controller/balancer_policy.h"
#include "sample_cluster.h"
#include "unit.h"

#define INTERVAL_MS 60000
#define HOUR_MS (60 * INTERVAL_MS)

static const struct kl_cluster_health healthy = { .live_brokers = 4 };
static const struct kl_balancer_history confirmed = { .interval_ms = INTERVAL_MS,
                                                      .since_last_plan_ms = INT64_MAX,
                                                      .last_plan_state = KL_PLAN_DONE,
                                                      .was_uneven = true };

/* The goals of all the attempts that may start. */
static unsigned goals_for(struct kl_cluster_health health, struct kl_balancer_history history)
{
    const struct kl_balancer_choice choice = kl_balancer_choose(&health, &history);
    unsigned goals = 0;
    KL_EACH(attempt, choice) {
        goals |= attempt->may_start ? attempt->options.goals : 0;
    }
    return goals;
}

START_TEST(an_unhealthy_cluster_is_not_balanced_but_its_disks_are_relieved)
{
    const struct kl_cluster_health cases[] = {
        { .live_brokers = 3, .down_brokers = 1 },
        { .live_brokers = 4, .offline_partitions = 1 },
        { .live_brokers = 4, .under_replicated_partitions = 1 },
        { .live_brokers = 4, .drained_brokers = 1 },
        { .live_brokers = 4, .unreported_brokers = 1 },
    };
    for (size_t i = 0; i < KL_COUNT_OF(cases); i++) {
        ck_assert_uint_eq(goals_for(cases[i], confirmed), KL_BALANCE_RELIEVE);
        ck_assert_ptr_nonnull(kl_balancer_choose(&cases[i], &confirmed).waits_because);
    }
    ck_assert_uint_eq(goals_for(healthy, confirmed), KL_BALANCE_EVEN & ~KL_BALANCE_TRAFFIC);
}
END_TEST

START_TEST(gone_brokers_are_replaced_unless_they_are_the_majority)
{
    struct kl_cluster_health health = { .live_brokers = 2,
                                        .gone_brokers = 2,
                                        .under_replicated_partitions = 9 };
    ck_assert_uint_eq(goals_for(health, confirmed), KL_BALANCE_EVACUATE | KL_BALANCE_RELIEVE);
    health.reassigning_partitions = 1;
    ck_assert_uint_eq(goals_for(health, confirmed), KL_BALANCE_EVACUATE);
    health.gone_brokers = 3;
    ck_assert_uint_eq(goals_for(health, confirmed), 0);
}
END_TEST

START_TEST(an_operators_reassignment_or_cancellation_stops_everything)
{
    const struct kl_cluster_health health = { .live_brokers = 4, .reassigning_partitions = 1 };
    ck_assert_uint_eq(goals_for(health, confirmed), 0);

    struct kl_balancer_history history = confirmed;
    history.last_plan_state = KL_PLAN_CANCELLED;
    history.since_last_plan_ms = HOUR_MS - 1;
    ck_assert_uint_eq(goals_for(healthy, history), 0);
    history.since_last_plan_ms = HOUR_MS;
    ck_assert_uint_eq(goals_for(healthy, history), goals_for(healthy, confirmed));
}
END_TEST

START_TEST(balancing_needs_a_second_check_and_bytes_need_a_pause)
{
    struct kl_balancer_history history = confirmed;
    history.was_uneven = false;
    ck_assert_uint_eq(goals_for(healthy, history), KL_BALANCE_RELIEVE);

    history.was_uneven = true;
    history.since_last_plan_ms = HOUR_MS - 1;
    ck_assert_uint_eq(goals_for(healthy, history), KL_BALANCE_RELIEVE | KL_BALANCE_RACKS |
                                                       KL_BALANCE_REPLICAS | KL_BALANCE_LEADERS);
    history.last_plan_state = KL_PLAN_FAILED;
    ck_assert_uint_eq(goals_for(healthy, history), KL_BALANCE_RELIEVE);
}
END_TEST

struct simulation {
    struct sample_cluster cluster;
    struct kl_balancer_history history;
    int plans;
};

/* One check, as the controller makes it, whose moves are done at once. */
static void run_check(struct simulation *simulation)
{
    struct sample_cluster *cluster = &simulation->cluster;
    struct kl_balancer_history *history = &simulation->history;
    const struct kl_cluster_health health = { .live_brokers = cluster->brokers.count };
    const struct kl_balancer_choice choice = kl_balancer_choose(&health, history);
    history->was_uneven = false;
    history->since_last_plan_ms += INTERVAL_MS;
    KL_EACH(attempt, choice) {
        const struct kl_balance_cluster input = sample_describe(cluster);
        const struct kl_balance_plan plan =
            kl_balance_plan(&input, &attempt->options, &cluster->arena);
        if (plan.moves.count > 0 && attempt->may_start) {
            KL_EACH(move, plan.moves) {
                sample_apply(cluster, move);
            }
            simulation->plans++;
            history->since_last_plan_ms = 0;
            return;
        }
        history->was_uneven = plan.moves.count > 0;
    }
}

#define PARTITIONS 48

/* Every partition's size wanders within 5% of its usual size, and its traffic changes wildly. */
static void run_hours(struct simulation *simulation, const int64_t *usual_bytes, int hours)
{
    struct sample_cluster *cluster = &simulation->cluster;
    for (int check = 0; check < hours * HOUR_MS / INTERVAL_MS; check++) {
        for (size_t i = 0; i < PARTITIONS; i++) {
            struct kl_balance_partition *partition = sample_partition(cluster, 0, i);
            partition->size_bytes = usual_bytes[i] / 100 * (95 + sample_below(cluster, 11));
            partition->write_bytes_per_s = (int64_t)(sample_skew(cluster, 6) * MIB);
            partition->read_bytes_per_s = (int64_t)(sample_skew(cluster, 6) * MIB);
        }
        run_check(simulation);
    }
}

START_TEST(a_new_broker_is_filled_and_then_nothing_moves_under_changing_load)
{
    struct simulation simulation = { .cluster.rng = unit_rng(), .history = confirmed };
    struct sample_cluster *cluster = &simulation.cluster;
    cluster->rng.state += (uint64_t)_i;
    simulation.history.since_last_plan_ms = HOUR_MS;
    sample_add_brokers(cluster, 3 + sample_below(cluster, 3), NULL, 1, 4 * TIB);
    sample_add_topic(cluster, PARTITIONS, 2 + sample_below(cluster, 2), GIB);
    int64_t usual_bytes[PARTITIONS];
    for (size_t i = 0; i < PARTITIONS; i++) {
        usual_bytes[i] = (5 + sample_below(cluster, 20)) * GIB;
    }
    sample_add_brokers(cluster, 1, NULL, 1, 4 * TIB);

    run_hours(&simulation, usual_bytes, 3);
    const struct kl_balance_cluster input = sample_describe(cluster);
    ck_assert_int_lt(input.brokers[input.broker_count - 1].dirs[0].free_bytes,
                     (4 * TIB) - (100 * GIB));
    ck_assert_int_ge(simulation.plans, 1);
    ck_assert_int_le(simulation.plans, 3);

    simulation.plans = 0;
    run_hours(&simulation, usual_bytes, 4);
    ck_assert_int_eq(simulation.plans, 0);
    sample_fini(cluster);
}
END_TEST

UNIT_CASE(balancer_policy, tc)
{
    tcase_add_test(tc, an_unhealthy_cluster_is_not_balanced_but_its_disks_are_relieved);
    tcase_add_test(tc, gone_brokers_are_replaced_unless_they_are_the_majority);
    tcase_add_test(tc, an_operators_reassignment_or_cancellation_stops_everything);
    tcase_add_test(tc, balancing_needs_a_second_check_and_bytes_need_a_pause);
    tcase_add_loop_test(tc, a_new_broker_is_filled_and_then_nothing_moves_under_changing_load, 0,
                        4);
}
