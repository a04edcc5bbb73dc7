/* Checks the assignors' guarantees on seeded random inputs. */
#include "klamm/base/macros.h"
#include "klamm/group/assignors.h"
#include "unit.h"

#define MAX_MEMBERS 12
#define MAX_TOPICS 5
#define MAX_PARTITIONS 30
#define ROUNDS 500

struct test_problem {
    struct kl_assignment_problem problem;
    struct kl_assigned_topic topics[MAX_TOPICS];
    uint32_t subscribers[MAX_TOPICS][MAX_MEMBERS];
    uint32_t owners[MAX_TOPICS][MAX_PARTITIONS];
    uint32_t before[MAX_TOPICS][MAX_PARTITIONS];
};

static void make(struct test_problem *test_problem, struct kl_rng *rng, bool all_subscribe)
{
    const uint32_t member_count = 1 + (uint32_t)kl_rng_below(rng, MAX_MEMBERS);
    const uint32_t old_count = 1 + (uint32_t)kl_rng_below(rng, member_count);
    *test_problem = (struct test_problem){
        .problem = { test_problem->topics, 1 + kl_rng_below(rng, MAX_TOPICS), member_count },
    };
    for (size_t t = 0; t < test_problem->problem.count; t++) {
        struct kl_assigned_topic *topic = &test_problem->topics[t];
        topic->subscribers.items = test_problem->subscribers[t];
        topic->owners = test_problem->owners[t];
        const uint64_t surely = kl_rng_below(rng, member_count);
        for (uint32_t member = 0; member < member_count; member++) {
            if (all_subscribe || member == surely || kl_rng_below(rng, 2)) {
                topic->subscribers.items[topic->subscribers.count++] = member;
            }
        }
        topic->partition_count = 1 + kl_rng_below(rng, MAX_PARTITIONS);
        for (size_t p = 0; p < topic->partition_count; p++) {
            topic->owners[p] =
                kl_rng_below(rng, 5) ? (uint32_t)kl_rng_below(rng, old_count) : KL_NO_OWNER;
        }
    }
    memcpy(test_problem->before, test_problem->owners, sizeof(test_problem->before));
}

/* Counts each member's partitions, and returns the total. */
static size_t count_loads(const struct test_problem *test_problem, size_t loads[MAX_MEMBERS])
{
    size_t total = 0;
    memset(loads, 0, MAX_MEMBERS * sizeof(*loads));
    KL_EACH(topic, test_problem->problem) {
        total += topic->partition_count;
        for (size_t p = 0; p < topic->partition_count; p++) {
            if (topic->owners[p] != KL_NO_OWNER) {
                loads[topic->owners[p]]++;
            }
        }
    }
    return total;
}

/* Whether every partition's owner subscribes to its topic, and no other subscriber has two or more
 * partitions fewer than that owner. */
static bool is_balanced(const struct test_problem *test_problem)
{
    size_t loads[MAX_MEMBERS];
    count_loads(test_problem, loads);
    KL_EACH(topic, test_problem->problem) {
        for (size_t p = 0; p < topic->partition_count; p++) {
            bool is_subscribed = false;
            size_t lightest = SIZE_MAX;
            KL_EACH(member, topic->subscribers) {
                is_subscribed = is_subscribed || *member == topic->owners[p];
                lightest = KL_MIN(lightest, loads[*member]);
            }
            if (!is_subscribed || lightest + 1 < loads[topic->owners[p]]) {
                return false;
            }
        }
    }
    return true;
}

START_TEST(uniform_is_balanced_and_sticky)
{
    struct kl_rng rng = unit_rng();
    struct test_problem test_problem;
    for (int round = 0; round < ROUNDS; round++) {
        make(&test_problem, &rng, false);
        kl_assign_uniform(&test_problem.problem);
        ck_assert(is_balanced(&test_problem));
        memcpy(test_problem.before, test_problem.owners, sizeof(test_problem.before));
        kl_assign_uniform(&test_problem.problem);
        ck_assert_int_eq(
            memcmp(test_problem.before, test_problem.owners, sizeof(test_problem.before)), 0);
    }
}
END_TEST

START_TEST(uniform_moves_no_more_than_it_must)
{
    struct kl_rng rng = unit_rng();
    struct test_problem test_problem;
    for (int round = 0; round < ROUNDS; round++) {
        make(&test_problem, &rng, true);
        size_t loads[MAX_MEMBERS];
        const size_t total = count_loads(&test_problem, loads);
        const size_t share = total / test_problem.problem.member_count;
        size_t spare = total % test_problem.problem.member_count;
        size_t most_kept = 0;
        for (size_t member = 0; member < test_problem.problem.member_count; member++) {
            const bool keeps_a_spare = loads[member] > share && spare > 0;
            most_kept += KL_MIN(loads[member], share) + keeps_a_spare;
            spare -= keeps_a_spare;
        }

        kl_assign_uniform(&test_problem.problem);
        ck_assert(is_balanced(&test_problem));
        size_t kept = 0;
        for (size_t t = 0; t < test_problem.problem.count; t++) {
            for (size_t p = 0; p < test_problem.topics[t].partition_count; p++) {
                kept += test_problem.owners[t][p] == test_problem.before[t][p];
            }
        }
        ck_assert_uint_eq(kept, most_kept);
    }
}
END_TEST

START_TEST(range_assigns_contiguous_ranges_with_the_longer_ones_first)
{
    uint32_t subscribers[] = { 1, 2, 4 };
    uint32_t seven[7] = { 0 };
    uint32_t two[2] = { 0 };
    struct kl_assigned_topic topics[] = {
        { .subscribers = { subscribers, 3 }, .partition_count = 7, .owners = seven },
        { .subscribers = { subscribers, 3 }, .partition_count = 2, .owners = two },
    };
    kl_assign_range(&(struct kl_assignment_problem){ topics, 2, 5 });
    ck_assert_mem_eq(seven, ((uint32_t[]){ 1, 1, 1, 2, 2, 4, 4 }), sizeof(seven));
    ck_assert_mem_eq(two, ((uint32_t[]){ 1, 2 }), sizeof(two));
}
END_TEST

UNIT_CASE(assignors, tc)
{
    tcase_add_test(tc, uniform_is_balanced_and_sticky);
    tcase_add_test(tc, uniform_moves_no_more_than_it_must);
    tcase_add_test(tc, range_assigns_contiguous_ranges_with_the_longer_ones_first);
}
