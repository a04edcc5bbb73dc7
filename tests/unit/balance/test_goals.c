/* Each of the planner's goals, on small clusters with a known answer. */
#include <stdio.h>

#include "checks.h"

static struct sample_cluster cluster;

static void set_up(void)
{
    cluster = (struct sample_cluster){ .rng = unit_rng() };
}

static void tear_down(void)
{
    sample_fini(&cluster);
}

/* Adds a broker for each letter, in the rack of that name. */
static void add_racked_brokers(const char *racks)
{
    for (; *racks; racks++) {
        sample_add_brokers(&cluster, 1, kl_arena_format(&cluster.arena, "%c", *racks).data, 1, TIB);
    }
}

/* Adds a topic from a text such as "012 120", which has each partition's brokers. */
static struct kl_balance_topic *add_placed_topic(const char *layout, int64_t size_bytes)
{
    int count = 1;
    for (const char *c = layout; *c; c++) {
        count += *c == ' ';
    }
    struct kl_balance_topic *topic = sample_add_topic(&cluster, count, 1, size_bytes);
    struct kl_str rest = kl_str_from(layout);
    struct kl_str brokers;
    for (size_t i = 0; kl_str_split(&rest, ' ', &brokers); i++) {
        sample_place(sample_partition(&cluster, cluster.topics.count - 1, i),
                     kl_arena_str(&cluster.arena, brokers).data);
    }
    return topic;
}

/* A partition's brokers and then its leader, such as "012:1". */
static const char *layout_of(size_t topic, size_t index)
{
    const struct kl_balance_partition *partition = sample_partition(&cluster, topic, index);
    char *text = KL_ARENA_ARRAY(&cluster.arena, char, MAX_REPLICAS + 3);
    for (size_t i = 0; i < partition->replica_count; i++) {
        text[i] = (char)('0' + partition->replicas[i].broker_id);
    }
    (void)snprintf(text + partition->replica_count, 3, ":%c", '0' + partition->leader_id);
    return text;
}

static void stop_broker(int32_t id)
{
    cluster.brokers.items[id].live = false;
    for (size_t t = 0; t < cluster.topics.count; t++) {
        for (size_t p = 0; p < cluster.topics.items[t].partition_count; p++) {
            struct kl_balance_partition *partition = sample_partition(&cluster, t, p);
            partition->leader_id = -1;
            for (size_t r = 0; r < partition->replica_count; r++) {
                struct kl_balance_replica *replica = &sample_replicas(partition)[r];
                replica->in_sync &= replica->broker_id != id;
                if (replica->in_sync && partition->leader_id < 0) {
                    partition->leader_id = replica->broker_id;
                }
            }
        }
    }
}

#define assert_why(outcome, goal, text)                                                     \
    ck_assert_msg(strstr(why_unmet(&(outcome), (goal)), (text)), "'%s' does not have '%s'", \
                  why_unmet(&(outcome), (goal)), (text))

START_TEST(an_empty_or_even_cluster_needs_nothing)
{
    ck_assert_uint_eq(plan_for(&cluster, KL_BALANCE_EVEN).plan.moves.count, 0);
    add_racked_brokers("abc");
    sample_add_topic(&cluster, 12, 3, GIB);
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_uint_eq(outcome.plan.moves.count, 0);
    ck_assert_uint_eq(outcome.plan.unmet.count, 0);
}
END_TEST

START_TEST(each_topic_is_evened_even_if_the_totals_are_even)
{
    add_racked_brokers("aa");
    add_placed_topic("0 0", GIB);
    add_placed_topic("1 1", GIB);
    ck_assert_int_eq(plan_for(&cluster, KL_BALANCE_EVEN).copies, 2);
    ck_assert_str_ne(layout_of(0, 0), layout_of(0, 1));
    ck_assert_str_ne(layout_of(1, 0), layout_of(1, 1));
}
END_TEST

START_TEST(a_small_topic_stays_where_kafka_put_it)
{
    sample_add_brokers(&cluster, 10, NULL, 1, TIB);
    add_placed_topic("012 123 234", GIB);
    add_placed_topic("567 678 789", GIB);
    add_placed_topic("345 456", GIB);
    add_placed_topic("890 901", GIB);
    ck_assert_int_eq(plan_for(&cluster, KL_BALANCE_EVEN).copies, 0);
}
END_TEST

START_TEST(leaders_are_evened_without_copying_even_through_a_chain)
{
    add_racked_brokers("aaa");
    add_placed_topic("01 01 12", GIB);
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_LEADERS);
    ck_assert_int_eq(outcome.copies, 0);
    ck_assert_str_eq(layout_of(0, 2), "21:2");
    for (int i = 0; i < 3; i++) {
        ck_assert_int_eq(outcome.plan.brokers[i].after.leaders, 1);
    }
}
END_TEST

START_TEST(reads_are_evened_by_leaders_and_writes_by_replicas)
{
    add_racked_brokers("aa");
    add_placed_topic("01 01 10 10", GIB);
    sample_partition(&cluster, 0, 0)->read_bytes_per_s = 50 * MIB;
    sample_partition(&cluster, 0, 1)->read_bytes_per_s = 50 * MIB;
    struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_int_eq(outcome.copies, 0);
    ck_assert_int_eq(outcome.plan.brokers[1].after.read_bytes_per_s, 50 * MIB);

    add_placed_topic("0 0 1 1", GIB);
    sample_partition(&cluster, 1, 0)->write_bytes_per_s = 50 * MIB;
    sample_partition(&cluster, 1, 1)->write_bytes_per_s = 50 * MIB;
    outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_int_eq(outcome.copies, 2);
    ck_assert_int_eq(outcome.plan.brokers[1].after.write_bytes_per_s, 50 * MIB);
}
END_TEST

START_TEST(two_busy_partitions_among_thousands_get_different_leaders)
{
    add_racked_brokers("aa");
    sample_add_topic(&cluster, 4000, 2, MIB);
    sample_partition(&cluster, 0, 0)->read_bytes_per_s = 50 * MIB;
    sample_partition(&cluster, 0, 2)->read_bytes_per_s = 50 * MIB;
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_int_ne(outcome.plan.brokers[0].before.read_bytes_per_s, 50 * MIB);
    ck_assert_int_eq(outcome.plan.brokers[0].after.read_bytes_per_s, 50 * MIB);
}
END_TEST

START_TEST(two_large_partitions_among_thousands_get_different_brokers)
{
    add_racked_brokers("aa");
    sample_add_topic(&cluster, 4000, 1, MIB);
    sample_partition(&cluster, 0, 0)->size_bytes = 50 * GIB;
    sample_partition(&cluster, 0, 2)->size_bytes = 50 * GIB;
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_int_eq(outcome.plan.copy_bytes, 50 * GIB);
}
END_TEST

START_TEST(the_smallest_replica_that_evens_the_count_is_the_one_copied)
{
    add_racked_brokers("aa");
    add_placed_topic("0 0 0 1", 100 * GIB);
    sample_partition(&cluster, 0, 1)->size_bytes = MIB;
    sample_partition(&cluster, 0, 3)->size_bytes = 200 * GIB;
    ck_assert_int_eq(plan_for(&cluster, KL_BALANCE_EVEN).plan.copy_bytes, MIB);
}
END_TEST

START_TEST(a_partition_too_large_to_share_is_not_moved_back_and_forth)
{
    add_racked_brokers("aa");
    add_placed_topic("0", 100 * GIB);
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_uint_eq(outcome.plan.moves.count, 0);
    ck_assert_str_eq(why_unmet(&outcome, KL_BALANCE_BYTES),
                     "Broker 0 has 102400.0 MiB against a share of 51200.0, because the partitions "
                     "are too few or too unequal to divide more evenly.");
}
END_TEST

START_TEST(a_new_broker_in_a_used_rack_shares_only_that_racks_replicas)
{
    add_racked_brokers("abc");
    sample_add_topic(&cluster, 12, 3, GIB);
    add_racked_brokers("a");
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_int_eq(outcome.copies, 6);
    ck_assert_int_eq(outcome.plan.brokers[3].after.replicas, 6);
    ck_assert_int_eq(outcome.plan.brokers[3].after.leaders, 3);
    assert_why(outcome, KL_BALANCE_REPLICAS, "rack spread");
}
END_TEST

START_TEST(replicas_that_share_a_rack_are_spread)
{
    add_racked_brokers("aab");
    add_placed_topic("01", GIB);
    ck_assert_int_eq(plan_for(&cluster, KL_BALANCE_RACKS).copies, 1);
    ck_assert_int_eq(racks_spanned(&cluster, sample_partition(&cluster, 0, 0)), 2);
}
END_TEST

START_TEST(leaders_stay_in_the_preferred_rack)
{
    add_racked_brokers("abab");
    sample_add_topic(&cluster, 8, 4, GIB)->preferred_rack = KL_STR("b");
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_int_eq(outcome.plan.brokers[1].after.leaders, 4);
    ck_assert_int_eq(outcome.plan.brokers[3].after.leaders, 4);
    assert_why(outcome, KL_BALANCE_LEADERS, "klamm.preferred.leader.rack");
}
END_TEST

START_TEST(disk_sizes_matter_only_as_the_disks_fill)
{
    sample_add_brokers(&cluster, 1, NULL, 1, 300 * GIB);
    sample_add_topic(&cluster, 40, 1, GIB);
    sample_add_brokers(&cluster, 1, NULL, 1, 100 * GIB);
    ck_assert_int_eq(plan_for(&cluster, KL_BALANCE_EVEN).plan.brokers[1].after.replicas, 20);

    for (size_t i = 0; i < 40; i++) {
        sample_partition(&cluster, 0, i)->size_bytes = 5 * GIB;
    }
    ck_assert_int_eq(plan_for(&cluster, KL_BALANCE_EVEN).plan.brokers[1].after.replicas, 10);
}
END_TEST

START_TEST(a_new_directory_is_filled_and_a_cordoned_one_is_not)
{
    sample_add_brokers(&cluster, 1, NULL, 1, TIB);
    sample_add_topic(&cluster, 12, 1, GIB);
    struct sample_disks *disks = &cluster.disks.items[0];
    cluster.brokers.items[0].dir_count = 3;
    disks->capacity_bytes[1] = disks->capacity_bytes[2] = 2 * TIB;
    disks->dirs[2].cordoned = true;
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_int_eq(outcome.plan.dir_copy_bytes, 8 * GIB);
    ck_assert_int_eq(disks->used_bytes[1], 8 * GIB);
}
END_TEST

START_TEST(a_full_disk_is_relieved_by_no_more_than_it_needs)
{
    sample_add_brokers(&cluster, 2, NULL, 1, 100 * GIB);
    add_placed_topic("0 0 0", 70 * GIB);
    sample_partition(&cluster, 0, 1)->size_bytes = 17 * GIB;
    sample_partition(&cluster, 0, 2)->size_bytes = 2 * GIB;
    ck_assert_uint_eq(plan_for(&cluster, KL_BALANCE_RELIEVE).plan.moves.count, 0);
    sample_partition(&cluster, 0, 2)->size_bytes = 5 * GIB;
    ck_assert_int_eq(plan_for(&cluster, KL_BALANCE_RELIEVE).plan.copy_bytes, 17 * GIB);

    sample_partition(&cluster, 0, 0)->size_bytes = 94 * GIB;
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_RELIEVE);
    assert_why(outcome, KL_BALANCE_RELIEVE, "fill limit");
}
END_TEST

START_TEST(a_move_into_a_full_disk_waits_for_a_later_stage)
{
    sample_add_brokers(&cluster, 2, NULL, 1, 100 * GIB);
    add_placed_topic("0 0", 46 * GIB);
    add_placed_topic("1 1 1 1", GIB);
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_int_eq(outcome.stages, 2);
    ck_assert_int_eq(outcome.plan.brokers[0].after.bytes, 48 * GIB);
}
END_TEST

START_TEST(a_dead_broker_is_rebuilt_in_its_own_rack_from_the_other_replicas)
{
    add_racked_brokers("abcba");
    add_placed_topic("012 0", GIB);
    stop_broker(0);
    cluster.brokers.items[0].leaving = true;
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
    ck_assert_str_eq(layout_of(0, 0), "412:4");
    ck_assert_str_eq(why_unmet(&outcome, KL_BALANCE_EVACUATE),
                     "Partition t0:1 cannot move off the leaving broker, because there is no "
                     "leader to copy from.");
}
END_TEST

START_TEST(no_reassignment_waits_for_a_broker_that_is_down)
{
    add_racked_brokers("aaaa");
    add_placed_topic("023 012", GIB);
    for (int32_t id = 2; id <= 3; id++) {
        stop_broker(id);
        cluster.brokers.items[id].leaving = true;
    }
    struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
    ck_assert_uint_eq(outcome.plan.moves.count, 0);
    assert_why(outcome, KL_BALANCE_EVACUATE, "too few brokers");

    cluster.topics.items[0].replication_factor = 2;
    outcome = plan_for(&cluster, KL_BALANCE_REPLICATE);
    ck_assert_str_eq(layout_of(0, 0), "023:0");
    ck_assert_str_eq(layout_of(0, 1), "10:1");
    assert_why(outcome, KL_BALANCE_REPLICATE, "another broker with a replica is down");
}
END_TEST

START_TEST(a_lower_factor_drops_a_dead_replica_before_one_that_lags)
{
    add_racked_brokers("aab");
    add_placed_topic("012", GIB)->replication_factor = 2;
    stop_broker(2);
    sample_replicas(sample_partition(&cluster, 0, 0))[1].in_sync = false;
    plan_for(&cluster, KL_BALANCE_REPLICATE);
    ck_assert_str_eq(layout_of(0, 0), "01:0");
}
END_TEST

START_TEST(a_pinned_partition_says_what_holds_it)
{
    add_racked_brokers("aaaa");
    add_placed_topic("012", GIB);
    sample_partition(&cluster, 0, 0)->pinned = true;
    cluster.brokers.items[0].leaving = true;
    struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
    assert_why(outcome, KL_BALANCE_EVACUATE, "a reassignment is in progress");
    stop_broker(1);
    outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
    assert_why(outcome, KL_BALANCE_EVACUATE, "another broker with a replica is down");
}
END_TEST

START_TEST(a_broker_that_cannot_be_emptied_says_why)
{
    add_racked_brokers("abc");
    struct kl_balance_topic *topic = add_placed_topic("012 120", GIB);
    cluster.brokers.items[2].leaving = true;
    struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
    assert_why(outcome, KL_BALANCE_EVACUATE, "too few brokers for the replication factor (2 such");

    add_racked_brokers("a");
    topic->min_racks = 3;
    outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
    assert_why(outcome, KL_BALANCE_EVACUATE, "klamm.min.insync.racks");

    topic->min_racks = 2;
    cluster.disks.items[3].dirs[0].cordoned = true;
    outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
    assert_why(outcome, KL_BALANCE_EVACUATE, "cordoned");

    cluster.disks.items[3].dirs[0].cordoned = false;
    cluster.disks.items[3].capacity_bytes[0] = GIB;
    outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
    assert_why(outcome, KL_BALANCE_EVACUATE, "fill limit");

    cluster.disks.items[3].capacity_bytes[0] = TIB;
    outcome = plan_for(&cluster, KL_BALANCE_EVACUATE);
    ck_assert_int_eq(outcome.copies, 2);
    ck_assert_str_eq(why_unmet(&outcome, KL_BALANCE_EVACUATE), "");
    assert_why(outcome, KL_BALANCE_RACKS, "the last broker of a rack is leaving");
}
END_TEST

START_TEST(draining_keeps_the_order_and_undraining_restores_the_leaders)
{
    add_racked_brokers("aaa");
    add_placed_topic("012 012 120 201 0", GIB);
    cluster.brokers.items[0].drained = true;
    struct outcome outcome = plan_for(&cluster, KL_BALANCE_DRAIN);
    ck_assert_int_eq(outcome.plan.brokers[1].after.leaders, 2);
    ck_assert_int_eq(outcome.plan.brokers[2].after.leaders, 2);
    assert_why(outcome, KL_BALANCE_DRAIN, "t0:4 keeps its leader");

    cluster.brokers.items[0].drained = false;
    cluster.brokers.items[0].returning = true;
    outcome = plan_for(&cluster, KL_BALANCE_UNDRAIN);
    ck_assert_uint_eq(outcome.plan.moves.count, 2);
    ck_assert_str_eq(layout_of(0, 0), "012:0");
    ck_assert_str_eq(layout_of(0, 1), "012:0");
}
END_TEST

START_TEST(more_replicas_go_to_other_racks_and_take_their_share_of_the_leaders)
{
    add_racked_brokers("aabc");
    add_placed_topic("0 0 0 0 0 0", GIB)->replication_factor = 3;
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_REPLICATE);
    ck_assert_int_eq(outcome.plan.brokers[1].after.replicas, 0);
    ck_assert_int_eq(outcome.plan.brokers[2].after.replicas, 6);
    ck_assert_int_eq(outcome.plan.brokers[2].after.leaders, 2);

    cluster.topics.items[0].replication_factor = 5;
    const struct outcome refused = plan_for(&cluster, KL_BALANCE_REPLICATE);
    ck_assert_uint_eq(refused.plan.moves.count, 0);
    assert_why(refused, KL_BALANCE_REPLICATE, "too few brokers");
}
END_TEST

START_TEST(fewer_replicas_keep_the_racks_and_the_replicas_in_sync)
{
    add_racked_brokers("aabc");
    add_placed_topic("012", GIB)->replication_factor = 2;
    add_placed_topic("023", GIB)->replication_factor = 1;
    cluster.topics.items[1].preferred_rack = KL_STR("c");
    add_placed_topic("023", GIB)->replication_factor = 2;
    sample_replicas(sample_partition(&cluster, 2, 0))[1].in_sync = false;
    add_placed_topic("023", GIB)->replication_factor = 1;
    cluster.topics.items[3].min_racks = 2;
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_REPLICATE);
    ck_assert_int_eq(racks_spanned(&cluster, sample_partition(&cluster, 0, 0)), 2);
    ck_assert_str_eq(layout_of(1, 0), "3:3");
    ck_assert_ptr_null(replica_on(sample_partition(&cluster, 2, 0), 2));
    ck_assert_str_eq(layout_of(3, 0), "023:0");
    assert_why(outcome, KL_BALANCE_REPLICATE, "klamm.min.insync.racks");
}
END_TEST

START_TEST(a_replica_on_an_unregistered_broker_counts_as_out_of_sync)
{
    add_racked_brokers("aa");
    add_placed_topic("07 07", GIB);
    sample_replicas(sample_partition(&cluster, 0, 0))[1].dir = KL_BALANCE_NO_DIR;
    sample_replicas(sample_partition(&cluster, 0, 1))[1].dir = KL_BALANCE_NO_DIR;
    const struct outcome outcome = plan_for(&cluster, KL_BALANCE_EVEN);
    ck_assert_uint_eq(outcome.plan.moves.count, 0);
    assert_why(outcome, KL_BALANCE_REPLICAS, "out of sync");
}
END_TEST

UNIT_CASE(goals, tc)
{
    tcase_add_checked_fixture(tc, set_up, tear_down);
    tcase_add_test(tc, an_empty_or_even_cluster_needs_nothing);
    tcase_add_test(tc, each_topic_is_evened_even_if_the_totals_are_even);
    tcase_add_test(tc, a_small_topic_stays_where_kafka_put_it);
    tcase_add_test(tc, leaders_are_evened_without_copying_even_through_a_chain);
    tcase_add_test(tc, reads_are_evened_by_leaders_and_writes_by_replicas);
    tcase_add_test(tc, two_busy_partitions_among_thousands_get_different_leaders);
    tcase_add_test(tc, two_large_partitions_among_thousands_get_different_brokers);
    tcase_add_test(tc, the_smallest_replica_that_evens_the_count_is_the_one_copied);
    tcase_add_test(tc, a_partition_too_large_to_share_is_not_moved_back_and_forth);
    tcase_add_test(tc, a_new_broker_in_a_used_rack_shares_only_that_racks_replicas);
    tcase_add_test(tc, replicas_that_share_a_rack_are_spread);
    tcase_add_test(tc, leaders_stay_in_the_preferred_rack);
    tcase_add_test(tc, disk_sizes_matter_only_as_the_disks_fill);
    tcase_add_test(tc, a_new_directory_is_filled_and_a_cordoned_one_is_not);
    tcase_add_test(tc, a_full_disk_is_relieved_by_no_more_than_it_needs);
    tcase_add_test(tc, a_move_into_a_full_disk_waits_for_a_later_stage);
    tcase_add_test(tc, a_dead_broker_is_rebuilt_in_its_own_rack_from_the_other_replicas);
    tcase_add_test(tc, no_reassignment_waits_for_a_broker_that_is_down);
    tcase_add_test(tc, a_lower_factor_drops_a_dead_replica_before_one_that_lags);
    tcase_add_test(tc, a_pinned_partition_says_what_holds_it);
    tcase_add_test(tc, a_broker_that_cannot_be_emptied_says_why);
    tcase_add_test(tc, draining_keeps_the_order_and_undraining_restores_the_leaders);
    tcase_add_test(tc, more_replicas_go_to_other_racks_and_take_their_share_of_the_leaders);
    tcase_add_test(tc, fewer_replicas_keep_the_racks_and_the_replicas_in_sync);
    tcase_add_test(tc, a_replica_on_an_unregistered_broker_counts_as_out_of_sync);
}
