/* Tests the high watermark bound and the ISR proposals of a leader. */
#include "klamm/base/macros.h"
#include "klamm/replica/isr.h"
#include "unit.h"

#define LAG_MS 1000

enum {
    EAST = 11,
    WEST = 12
};

/* Broker 1 leads. Each broker's epoch is ten times its id. */
struct fixture {
    struct kl_isr isr;
    struct kl_isr_member members[3];
    struct kl_isr_rules rules;
};

static void assign(struct fixture *f, int32_t partition_epoch, int64_t now_ms)
{
    const struct kl_isr_assignment assignment = {
        .leader_id = 1,
        .partition_epoch = partition_epoch,
        .members = f->members,
        .member_count = KL_COUNT_OF(f->members),
    };
    kl_isr_assign(&f->isr, &assignment, f->rules, now_ms);
}

static void update_leader_state(struct fixture *f, bool third_in_isr, int64_t log_end_offset)
{
    *f = (struct fixture){ .rules = { .min_replicas = 2, .min_racks = 1, .max_lag_ms = LAG_MS } };
    for (int32_t id = 1; id <= 3; id++) {
        f->members[id - 1] = (struct kl_isr_member){
            .id = id,
            .in_isr = id < 3 || third_in_isr,
            .broker = { .epoch = (int64_t)id * 10,
                        .rack = id < 3 ? EAST : WEST,
                        .is_unfenced = true },
        };
    }
    kl_isr_start_epoch(&f->isr, log_end_offset, -1);
    assign(f, 5, 0);
}

static void fetch(struct fixture *f, int32_t id, int64_t offset, int64_t leader_end, int64_t now_ms)
{
    const struct kl_follower_fetch fetched = { .broker_epoch = (int64_t)id * 10,
                                               .fetch_offset = offset };
    ck_assert(kl_follower_fetched(kl_isr_follower(&f->isr, id), fetched, leader_end, now_ms));
}

static void fetch_when_full(struct fixture *f, int32_t id, int64_t offset, int64_t leader_end)
{
    const struct kl_follower_fetch fetched = { .broker_epoch = (int64_t)id * 10,
                                               .fetch_offset = offset,
                                               .is_disk_full = true };
    ck_assert(kl_follower_fetched(kl_isr_follower(&f->isr, id), fetched, leader_end, 1));
}

START_TEST(a_full_follower_is_removed_only_if_enough_replicas_have_space)
{
    struct fixture f;
    update_leader_state(&f, true, 0);
    fetch_when_full(&f, 3, 10, 10);
    /* Broker 2 has not fetched yet. */
    ck_assert(!kl_isr_propose_dropping_full(&f.isr, false));
    fetch(&f, 2, 10, 10, 1);
    ck_assert(!kl_isr_propose_dropping_full(&f.isr, true));
    f.rules.min_racks = 2;
    assign(&f, 5, 1);
    ck_assert(!kl_isr_propose_dropping_full(&f.isr, false));
    f.rules.min_racks = 1;
    assign(&f, 5, 1);
    ck_assert(kl_isr_propose_dropping_full(&f.isr, false));
    ck_assert(kl_isr_follower(&f.isr, 2)->in_proposal);
    ck_assert(!kl_isr_follower(&f.isr, 3)->in_proposal);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(a_full_follower_joins_only_an_isr_that_is_too_small)
{
    struct fixture f;
    update_leader_state(&f, false, 0);
    fetch_when_full(&f, 3, 10, 10);
    ck_assert(!kl_isr_propose_expansion(&f.isr, 3, 10));
    fetch(&f, 2, 20, 20, 2);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 20, 2), 20);
    f.members[1].in_isr = false;
    assign(&f, 6, 2);
    ck_assert(kl_isr_propose_expansion(&f.isr, 3, 10));
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(a_leader_is_replaced_only_by_followers_with_room_and_every_record)
{
    struct fixture f;
    update_leader_state(&f, true, 0);
    fetch(&f, 2, 10, 10, 1);
    ck_assert(!kl_isr_can_replace_leader(&f.isr, 10));
    fetch(&f, 3, 9, 10, 1);
    ck_assert(!kl_isr_can_replace_leader(&f.isr, 10));
    fetch_when_full(&f, 3, 10, 10);
    ck_assert(!kl_isr_can_replace_leader(&f.isr, 10));
    fetch(&f, 3, 10, 10, 1);
    ck_assert(kl_isr_can_replace_leader(&f.isr, 10));
    f.members[2].in_isr = false;
    assign(&f, 6, 1);
    ck_assert(!kl_isr_can_replace_leader(&f.isr, 10));
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(the_slowest_member_bounds_the_high_watermark)
{
    struct fixture f;
    update_leader_state(&f, true, 0);
    fetch(&f, 2, 10, 10, 1);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), -1);
    fetch(&f, 3, 4, 10, 1);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), 4);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(leadership_is_confirmed_by_every_electable_follower)
{
    struct fixture f;
    update_leader_state(&f, false, 0);
    kl_isr_follower(&f.isr, 2)->confirmed_ns = 20;
    kl_isr_follower(&f.isr, 3)->confirmed_ns = 10;
    ck_assert_int_eq(kl_isr_confirmed_ns(&f.isr, true), 20);

    fetch(&f, 3, 0, 0, 1);
    ck_assert(kl_isr_propose_expansion(&f.isr, 3, 0));
    ck_assert_int_eq(kl_isr_confirmed_ns(&f.isr, false), 10);

    f.members[1].in_isr = false;
    f.members[1].in_elr = true;
    assign(&f, 6, 1);
    ck_assert_int_eq(kl_isr_confirmed_ns(&f.isr, false), 20);

    /* The two others cannot commit without the leader. */
    f.rules.min_replicas = 3;
    assign(&f, 7, 1);
    ck_assert_int_eq(kl_isr_confirmed_ns(&f.isr, false), INT64_MAX);
    ck_assert_int_eq(kl_isr_confirmed_ns(&f.isr, true), 20);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(nothing_commits_below_the_minimum)
{
    struct fixture f;
    update_leader_state(&f, false, 0);
    fetch(&f, 2, 10, 10, 1);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), 10);

    f.rules.min_replicas = 3;
    assign(&f, 5, 1);
    ck_assert(!f.isr.is_sufficient);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), -1);
    kl_isr_fini(&f.isr);
}
END_TEST

/* Broker 3 led until offset 10, and is now out of an ISR that needs all three. */
static void succeed_the_third(struct fixture *f)
{
    update_leader_state(f, false, 10);
    kl_isr_start_epoch(&f->isr, 10, 3);
    f->rules.min_replicas = 3;
    f->members[2].in_elr = true;
    assign(f, 5, 0);
}

START_TEST(the_predecessor_counts_for_what_was_inherited_and_no_more)
{
    struct fixture f;
    succeed_the_third(&f);
    ck_assert(!f.isr.is_sufficient);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 15, 1), -1);
    fetch(&f, 2, 7, 15, 1);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 15, 1), 7);
    fetch(&f, 2, 15, 15, 2);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 15, 2), 10);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(the_predecessor_counts_only_once)
{
    struct fixture f;
    succeed_the_third(&f);
    f.members[1].in_isr = false;
    assign(&f, 6, 0);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), -1);
    f.rules.min_replicas = 2;
    assign(&f, 6, 0);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), 10);
    kl_isr_fini(&f.isr);
}
END_TEST

/* The loop index selects whether the leader learns of the change from the metadata or from the
 * AlterPartition response. */
START_TEST(nothing_inherited_commits_while_an_electable_replica_may_lack_it)
{
    struct fixture f;
    succeed_the_third(&f);
    f.rules.min_replicas = 2;
    assign(&f, 5, 0);
    if (_i == 0) {
        f.members[1].in_isr = false;
        f.members[1].in_elr = true;
        assign(&f, 6, 0);
    } else {
        kl_isr_proposal_accepted(&f.isr, 6, (int32_t[]){ 1 }, 1);
    }
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), -1);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(the_metadata_of_an_accepted_proposal_says_who_is_not_electable)
{
    struct fixture f;
    succeed_the_third(&f);
    f.rules.min_replicas = 2;
    kl_isr_proposal_accepted(&f.isr, 6, (int32_t[]){ 1 }, 1);
    assign(&f, 5, 0);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), -1);
    f.members[1].in_isr = false;
    assign(&f, 6, 0);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), 10);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(copying_replicas_raise_the_minimum_only_while_there_is_an_elr)
{
    struct fixture f;
    update_leader_state(&f, false, 0);
    f.rules.min_replicas = 2;
    f.members[1].is_adding = f.members[2].is_adding = true;
    f.members[1].in_isr = false;
    assign(&f, 5, 0);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), 10);

    f.members[1].in_elr = true;
    assign(&f, 6, 0);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 1), -1);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(a_minimum_above_the_replica_count_asks_for_all_replicas)
{
    struct fixture f;
    update_leader_state(&f, true, 0);
    f.rules.min_replicas = 5;
    assign(&f, 5, 0);
    ck_assert(f.isr.is_sufficient);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(two_replicas_in_one_rack_do_not_make_two_racks)
{
    struct fixture f;
    update_leader_state(&f, false, 0);
    f.rules.min_racks = 2;
    assign(&f, 5, 0);
    ck_assert(!f.isr.is_sufficient);

    f.members[2].in_isr = true;
    assign(&f, 6, 0);
    ck_assert(f.isr.is_sufficient);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(a_follower_being_dropped_counts_until_the_controller_agrees)
{
    struct fixture f;
    update_leader_state(&f, true, 0);
    fetch(&f, 3, 4, 10, 0);
    fetch(&f, 2, 10, 10, LAG_MS);
    ck_assert(!kl_isr_propose_shrink(&f.isr, 10, LAG_MS));
    ck_assert(kl_isr_propose_shrink(&f.isr, 10, LAG_MS + 1));
    ck_assert(kl_isr_follower(&f.isr, 2)->in_proposal);
    ck_assert(!kl_isr_follower(&f.isr, 3)->in_proposal);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, LAG_MS + 1), 4);

    kl_isr_proposal_accepted(&f.isr, 6, (int32_t[]){ 1, 2 }, 2);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, LAG_MS + 1), 10);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(a_follower_being_added_counts_at_once)
{
    struct fixture f;
    update_leader_state(&f, false, 0);
    fetch(&f, 3, 5, 10, 0);
    ck_assert(kl_isr_propose_expansion(&f.isr, 3, 5));
    fetch(&f, 2, 10, 10, 9000);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 9000), 5);

    kl_isr_proposal_refused(&f.isr);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 10, 9000), 10);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(the_first_write_after_a_long_idle_period_shrinks_nothing)
{
    struct fixture f;
    update_leader_state(&f, true, 10);
    fetch(&f, 2, 10, 10, 0);
    fetch(&f, 3, 10, 10, 0);
    kl_isr_appended(&f.isr, 10, 60000);
    ck_assert(!kl_isr_propose_shrink(&f.isr, 11, 60000 + LAG_MS));
    ck_assert(kl_isr_propose_shrink(&f.isr, 11, 60001 + LAG_MS));
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(a_follower_one_fetch_behind_a_steady_stream_stays)
{
    struct fixture f;
    update_leader_state(&f, true, 0);
    for (int64_t step = 0; step < 50; step++) {
        fetch(&f, 2, step, step + 1, step * 100);
        fetch(&f, 3, step, step + 1, step * 100);
        ck_assert(!kl_isr_propose_shrink(&f.isr, step + 1, step * 100));
    }
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(joining_takes_both_the_high_watermark_and_the_epoch_start)
{
    struct fixture f;
    update_leader_state(&f, false, 20);
    fetch(&f, 3, 19, 30, 0);
    ck_assert(!kl_isr_propose_expansion(&f.isr, 3, 15));
    fetch(&f, 3, 20, 30, 0);
    ck_assert(!kl_isr_propose_expansion(&f.isr, 3, 21));
    ck_assert(kl_isr_propose_expansion(&f.isr, 3, 20));
    ck_assert(!kl_isr_propose_expansion(&f.isr, 3, 20));
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(a_returning_follower_holds_nothing_back_until_it_keeps_up)
{
    struct fixture f;
    update_leader_state(&f, true, 0);
    fetch(&f, 3, 10, 10, 0);
    f.members[2].in_isr = false;
    assign(&f, 6, 1);

    fetch(&f, 2, 500, 500, 2);
    fetch(&f, 3, 10, 500, 2);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 500, 2), 500);
    fetch(&f, 2, 510, 510, 3);
    fetch(&f, 3, 500, 510, 3);
    ck_assert_int_eq(kl_isr_commit_bound(&f.isr, 510, 3), 500);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(a_restarted_broker_cannot_join_on_its_predecessors_fetch)
{
    struct fixture f;
    update_leader_state(&f, false, 0);
    fetch(&f, 3, 10, 10, 0);
    f.members[2].broker.epoch = 99;
    assign(&f, 5, 0);
    ck_assert(!kl_isr_propose_expansion(&f.isr, 3, 10));

    const struct kl_follower_fetch stale = { .broker_epoch = 30, .fetch_offset = 11 };
    ck_assert(!kl_follower_fetched(kl_isr_follower(&f.isr, 3), stale, 11, 0));
    ck_assert_int_eq(kl_isr_follower(&f.isr, 3)->end_offset, 10);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(fenced_and_shutting_down_brokers_do_not_join)
{
    struct fixture f;
    update_leader_state(&f, false, 0);
    fetch(&f, 3, 0, 0, 0);
    f.members[2].broker.is_unfenced = _i == 0;
    f.members[2].broker.is_shutting_down = _i == 0;
    assign(&f, 5, 0);
    ck_assert(!kl_isr_propose_expansion(&f.isr, 3, 0));
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(older_metadata_does_not_undo_the_controllers_answer)
{
    struct fixture f;
    update_leader_state(&f, false, 0);
    fetch(&f, 3, 0, 0, 0);
    ck_assert(kl_isr_propose_expansion(&f.isr, 3, 0));
    assign(&f, 5, 0);
    ck_assert(f.isr.is_proposing);

    kl_isr_proposal_accepted(&f.isr, 6, (int32_t[]){ 1, 2, 3 }, 3);
    assign(&f, 5, 0);
    ck_assert_uint_eq(kl_isr_size(&f.isr), 3);

    assign(&f, 7, 0);
    kl_isr_proposal_accepted(&f.isr, 6, (int32_t[]){ 1, 2, 3 }, 3);
    ck_assert_uint_eq(kl_isr_size(&f.isr), 2);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(consumers_go_only_to_a_member_in_their_rack_that_has_the_offset)
{
    struct fixture f;
    update_leader_state(&f, true, 0);
    fetch(&f, 2, 10, 10, 0);
    fetch(&f, 3, 8, 10, 0);
    ck_assert_int_eq(kl_isr_nearest_follower(&f.isr, WEST, 8), 3);
    ck_assert_int_eq(kl_isr_nearest_follower(&f.isr, WEST, 9), -1);
    ck_assert_int_eq(kl_isr_nearest_follower(&f.isr, EAST, 8), -1);
    ck_assert_int_eq(kl_isr_nearest_follower(&f.isr, 0, 8), -1);

    f.members[2].in_isr = false;
    assign(&f, 6, 0);
    ck_assert_int_eq(kl_isr_nearest_follower(&f.isr, WEST, 8), -1);
    kl_isr_fini(&f.isr);
}
END_TEST

START_TEST(the_low_watermark_ignores_fenced_brokers)
{
    struct fixture f;
    update_leader_state(&f, true, 0);
    const struct kl_follower_fetch trimmed = { .broker_epoch = 20,
                                               .start_offset = 5,
                                               .fetch_offset = 10 };
    ck_assert(kl_follower_fetched(kl_isr_follower(&f.isr, 2), trimmed, 10, 0));
    fetch(&f, 3, 10, 10, 0);
    ck_assert_int_eq(kl_isr_low_watermark(&f.isr, 7), 0);

    f.members[2].broker.is_unfenced = false;
    assign(&f, 5, 0);
    ck_assert_int_eq(kl_isr_low_watermark(&f.isr, 7), 5);
    kl_isr_fini(&f.isr);
}
END_TEST

UNIT_CASE(isr, tc)
{
    tcase_add_test(tc, the_slowest_member_bounds_the_high_watermark);
    tcase_add_test(tc, leadership_is_confirmed_by_every_electable_follower);
    tcase_add_test(tc, nothing_commits_below_the_minimum);
    tcase_add_test(tc, the_predecessor_counts_for_what_was_inherited_and_no_more);
    tcase_add_test(tc, the_predecessor_counts_only_once);
    tcase_add_loop_test(tc, nothing_inherited_commits_while_an_electable_replica_may_lack_it, 0, 2);
    tcase_add_test(tc, the_metadata_of_an_accepted_proposal_says_who_is_not_electable);
    tcase_add_test(tc, copying_replicas_raise_the_minimum_only_while_there_is_an_elr);
    tcase_add_test(tc, a_minimum_above_the_replica_count_asks_for_all_replicas);
    tcase_add_test(tc, two_replicas_in_one_rack_do_not_make_two_racks);
    tcase_add_test(tc, a_follower_being_dropped_counts_until_the_controller_agrees);
    tcase_add_test(tc, a_follower_being_added_counts_at_once);
    tcase_add_test(tc, the_first_write_after_a_long_idle_period_shrinks_nothing);
    tcase_add_test(tc, a_follower_one_fetch_behind_a_steady_stream_stays);
    tcase_add_test(tc, joining_takes_both_the_high_watermark_and_the_epoch_start);
    tcase_add_test(tc, a_returning_follower_holds_nothing_back_until_it_keeps_up);
    tcase_add_test(tc, a_restarted_broker_cannot_join_on_its_predecessors_fetch);
    tcase_add_loop_test(tc, fenced_and_shutting_down_brokers_do_not_join, 0, 2);
    tcase_add_test(tc, older_metadata_does_not_undo_the_controllers_answer);
    tcase_add_test(tc, consumers_go_only_to_a_member_in_their_rack_that_has_the_offset);
    tcase_add_test(tc, a_full_follower_is_removed_only_if_enough_replicas_have_space);
    tcase_add_test(tc, a_full_follower_joins_only_an_isr_that_is_too_small);
    tcase_add_test(tc, a_leader_is_replaced_only_by_followers_with_room_and_every_record);
    tcase_add_test(tc, the_low_watermark_ignores_fenced_brokers);
}
