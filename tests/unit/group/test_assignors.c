/* Seeded problems, checked against what the assignors promise. */
#include "klamm/base/macros.h"
#include "klamm/group/assignors.h"
#include "unit.h"

#define MAX_MEMBERS 12
#define MAX_TOPICS 5
#define MAX_PARTITIONS 30
#define ROUNDS 500

struct puzzle {
    struct kl_assignment_problem problem;
    struct kl_assigned_topic topics[MAX_TOPICS];
    uint32_t subscribers[MAX_TOPICS][MAX_MEMBERS];
    uint32_t owners[MAX_TOPICS][MAX_PARTITIONS];
    uint32_t before[MAX_TOPICS][MAX_PARTITIONS];
};

static void make(struct puzzle *puzzle, struct kl_rng *rng, bool all_subscribe)
{
    const uint32_t member_count = 1 + (uint32_t)kl_rng_below(rng, MAX_MEMBERS);
    const uint32_t old_count = 1 + (uint32_t)kl_rng_below(rng, member_count);
    *puzzle = (struct puzzle){
        .problem = { puzzle->topics, 1 + kl_rng_below(rng, MAX_TOPICS), member_count },
    };
    for (size_t t = 0; t < puzzle->problem.count; t++) {
        struct kl_assigned_topic *topic = &puzzle->topics[t];
        topic->subscribers.items = puzzle->subscribers[t];
        topic->owners = puzzle->owners[t];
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
    memcpy(puzzle->before, puzzle->owners, sizeof(puzzle->before));
}

/* Returns the total. */
static size_t count_loads(const struct puzzle *puzzle, size_t loads[MAX_MEMBERS])
{
    size_t total = 0;
    memset(loads, 0, MAX_MEMBERS * sizeof(*loads));
    KL_EACH(topic, puzzle->problem) {
        total += topic->partition_count;
        for (size_t p = 0; p < topic->partition_count; p++) {
            if (topic->owners[p] != KL_NO_OWNER) {
                loads[topic->owners[p]]++;
            }
        }
    }
    return total;
}

/* Each partition is with a subscriber, and no other subscriber has two fewer. */
static bool is_balanced(const struct puzzle *puzzle)
{
    size_t loads[MAX_MEMBERS];
    count_loads(puzzle, loads);
    KL_EACH(topic, puzzle->problem) {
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

START_TEST(uniform_is_balanced_and_then_stays_put)
{
    struct kl_rng rng = unit_rng();
    struct puzzle puzzle;
    for (int round = 0; round < ROUNDS; round++) {
        make(&puzzle, &rng, false);
        kl_assign_uniform(&puzzle.problem);
        ck_assert(is_balanced(&puzzle));
        memcpy(puzzle.before, puzzle.owners, sizeof(puzzle.before));
        kl_assign_uniform(&puzzle.problem);
        ck_assert_int_eq(memcmp(puzzle.before, puzzle.owners, sizeof(puzzle.before)), 0);
    }
}
END_TEST

START_TEST(uniform_moves_no_more_than_it_must)
{
    struct kl_rng rng = unit_rng();
    struct puzzle puzzle;
    for (int round = 0; round < ROUNDS; round++) {
        make(&puzzle, &rng, true);
        size_t loads[MAX_MEMBERS];
        const size_t total = count_loads(&puzzle, loads);
        const size_t share = total / puzzle.problem.member_count;
        size_t spare = total % puzzle.problem.member_count;
        size_t most_kept = 0;
        for (size_t member = 0; member < puzzle.problem.member_count; member++) {
            const bool keeps_a_spare = loads[member] > share && spare > 0;
            most_kept += KL_MIN(loads[member], share) + keeps_a_spare;
            spare -= keeps_a_spare;
        }

        kl_assign_uniform(&puzzle.problem);
        ck_assert(is_balanced(&puzzle));
        size_t kept = 0;
        for (size_t t = 0; t < puzzle.problem.count; t++) {
            for (size_t p = 0; p < puzzle.topics[t].partition_count; p++) {
                kept += puzzle.owners[t][p] == puzzle.before[t][p];
            }
        }
        ck_assert_uint_eq(kept, most_kept);
    }
}
END_TEST

START_TEST(range_deals_runs_with_the_longer_ones_first)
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
    tcase_add_test(tc, uniform_is_balanced_and_then_stays_put);
    tcase_add_test(tc, uniform_moves_no_more_than_it_must);
    tcase_add_test(tc, range_deals_runs_with_the_longer_ones_first);
}
