/* Tests the sticky task assignor on random groups. */
#include "klamm/group/sticky_assignor.h"
#include "unit.h"

#define MAX_MEMBERS 13
#define ZONE_COUNT 3

/* Member i is in process i % process_count, and process p is in zone p % ZONE_COUNT. */
static void set_members(struct kl_task_problem *problem, struct kl_arena *arena,
                        size_t member_count, size_t process_count)
{
    uint32_t *process_of = KL_ARENA_ARRAY(arena, uint32_t, member_count);
    uint32_t *zones = KL_ARENA_ARRAY(arena, uint32_t, member_count);
    for (uint32_t i = 0; i < member_count; i++) {
        process_of[i] = i % (uint32_t)process_count;
        zones[i] = i % ZONE_COUNT;
    }
    problem->process_of = process_of;
    problem->tags = zones;
    problem->member_count = member_count;
    problem->process_count = process_count;
}

static struct kl_task_problem random_problem(struct kl_rng *rng, struct kl_arena *arena)
{
    struct kl_task_problem problem = { .count = kl_rng_below(rng, 40) };
    problem.standby_count = kl_rng_below(rng, 3);
    problem.tag_count = kl_rng_below(rng, 2);
    problem.items = KL_ARENA_ARRAY(arena, struct kl_assigned_task, problem.count);
    for (size_t i = 0; i < problem.count; i++) {
        problem.items[i] =
            (struct kl_assigned_task){ (int32_t)(i % 10), i / 10 % 2 == 0, KL_NO_OWNER };
    }
    const size_t member_count = 1 + kl_rng_below(rng, MAX_MEMBERS - 1);
    set_members(&problem, arena, member_count, 1 + kl_rng_below(rng, member_count));
    return problem;
}

static void check_copies(const struct kl_task_problem *problem, const struct kl_assigned_task *task)
{
    ck_assert_uint_eq(task->standbys.count,
                      task->is_stateful ? KL_MIN(problem->standby_count, problem->process_count - 1)
                                        : 0);
    unsigned processes = 1U << problem->process_of[task->active];
    unsigned zones = 1U << problem->tags[problem->process_of[task->active]];
    KL_EACH(member, task->standbys) {
        processes |= 1U << problem->process_of[*member];
        zones |= 1U << problem->tags[problem->process_of[*member]];
    }
    ck_assert_int_eq(__builtin_popcount(processes), (int)task->standbys.count + 1);
    ck_assert(problem->tag_count == 0 ||
              __builtin_popcount(zones) == __builtin_popcount(processes));
}

/* Assigns and checks the result. Returns how many active tasks moved. */
static size_t assign(const struct kl_task_problem *problem, struct kl_arena *arena)
{
    uint32_t *before = KL_ARENA_ARRAY(arena, uint32_t, problem->count);
    for (size_t i = 0; i < problem->count; i++) {
        before[i] = problem->items[i].active;
        problem->items[i].state_holders = problem->items[i].standbys;
    }
    kl_assign_sticky(problem, arena);
    size_t loads[MAX_MEMBERS] = { 0 };
    size_t moved = 0;
    for (size_t i = 0; i < problem->count; i++) {
        ck_assert_uint_lt(problem->items[i].active, problem->member_count);
        check_copies(problem, &problem->items[i]);
        loads[problem->items[i].active]++;
        moved += before[i] != problem->items[i].active;
    }
    for (size_t i = 0; i < problem->member_count; i++) {
        ck_assert_uint_le(loads[i] - (problem->count / problem->member_count), 1);
    }
    return moved;
}

START_TEST(assignments_are_balanced_spread_and_sticky)
{
    struct kl_rng rng = unit_rng();
    for (int round = 0; round < 500; round++) {
        struct kl_arena arena = { 0 };
        struct kl_task_problem problem = random_problem(&rng, &arena);
        ck_assert_uint_eq(assign(&problem, &arena), problem.count);
        ck_assert_uint_eq(assign(&problem, &arena), 0);
        if (problem.member_count == problem.process_count) {
            /* A new process takes its share, and nothing else moves. */
            const size_t count = problem.member_count + 1;
            set_members(&problem, &arena, count, count);
            ck_assert_uint_eq(assign(&problem, &arena), problem.count / count);
        }
        kl_arena_fini(&arena);
    }
}
END_TEST

START_TEST(a_new_process_gets_tasks_although_the_old_one_has_threads_for_all)
{
    struct kl_arena arena = { 0 };
    struct kl_assigned_task tasks[] = {
        { 0, true, 0 }, { 1, true, 2 }, { 2, true, 4 }, { 3, true, 6 }
    };
    struct kl_task_problem problem = { .items = tasks, .count = KL_COUNT_OF(tasks) };
    set_members(&problem, &arena, 8, 2);
    ck_assert_uint_eq(assign(&problem, &arena), 2);
    kl_arena_fini(&arena);
}
END_TEST

UNIT_CASE(sticky_assignor, tc)
{
    tcase_add_test(tc, assignments_are_balanced_spread_and_sticky);
    tcase_add_test(tc, a_new_process_gets_tasks_although_the_old_one_has_threads_for_all);
}
