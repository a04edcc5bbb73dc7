/* Implements the uniform assignor of KIP-848, which balances partition counts and keeps previous
 * owners where it can. */
#include "klamm/group/assignors.h"

#include <stdbool.h>

#include "klamm/base/alloc.h"

/* Limits the balancing passes. The assignment is valid after every pass, so stopping early can only
 * leave it less balanced. */
#define MAX_PASSES 64

struct balance {
    size_t *loads; /* The number of partitions that each member has. */
    /* A min-heap of one topic's subscribers. Each key has the member's load in its upper 32 bits
     * and the member's index in its lower 32. The key is not updated when a member loses a
     * partition, because that member should not receive one in the same pass. */
    uint64_t *heap;
    size_t heap_count;
};

static void sift_down(struct balance *balance, size_t at)
{
    uint64_t *heap = balance->heap;
    const uint64_t key = heap[at];
    for (size_t child = (2 * at) + 1; child < balance->heap_count; child = (2 * at) + 1) {
        child += child + 1 < balance->heap_count && heap[child + 1] < heap[child];
        if (heap[child] >= key) {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = key;
}

static uint64_t key_of(const struct balance *balance, uint32_t member)
{
    return (uint64_t)balance->loads[member] << 32U | member;
}

static void rank_subscribers(struct balance *balance, const struct kl_assigned_topic *topic)
{
    balance->heap_count = topic->subscribers.count;
    for (size_t i = balance->heap_count; i-- > 0;) {
        balance->heap[i] = key_of(balance, topic->subscribers.items[i]);
        sift_down(balance, i);
    }
}

static uint32_t least_loaded(const struct balance *balance)
{
    return (uint32_t)balance->heap[0];
}

static void assign_to_least_loaded(struct balance *balance, uint32_t *owner)
{
    if (*owner != KL_NO_OWNER) {
        balance->loads[*owner]--;
    }
    *owner = least_loaded(balance);
    balance->loads[*owner]++;
    balance->heap[0] = key_of(balance, *owner);
    sift_down(balance, 0);
}

static int compare_members(const void *a, const void *b)
{
    const uint32_t left = *(const uint32_t *)a;
    const uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

static void keep_valid_owners(struct balance *balance, const struct kl_assigned_topic *topic)
{
    for (size_t i = 0; i < topic->partition_count; i++) {
        if (bsearch(&topic->owners[i], topic->subscribers.items, topic->subscribers.count,
                    sizeof(uint32_t), compare_members)) {
            balance->loads[topic->owners[i]]++;
        } else {
            topic->owners[i] = KL_NO_OWNER;
        }
    }
}

static void assign_unowned(struct balance *balance, const struct kl_assigned_topic *topic)
{
    balance->heap_count = 0;
    for (size_t i = 0; i < topic->partition_count; i++) {
        if (topic->owners[i] == KL_NO_OWNER) {
            if (balance->heap_count == 0) {
                rank_subscribers(balance, topic);
            }
            assign_to_least_loaded(balance, &topic->owners[i]);
        }
    }
}

/* Moves partitions from members that have more than keep to the least loaded subscriber, where that
 * improves the balance. Returns whether any partition moved. */
static bool move_surplus(struct balance *balance, const struct kl_assignment_problem *problem,
                         size_t keep)
{
    bool has_moved = false;
    KL_EACH(topic, *problem) {
        rank_subscribers(balance, topic);
        for (size_t i = topic->partition_count; i-- > 0;) {
            const size_t load = balance->loads[topic->owners[i]];
            if (load > keep && load > balance->loads[least_loaded(balance)] + 1) {
                assign_to_least_loaded(balance, &topic->owners[i]);
                has_moved = true;
            }
        }
    }
    return has_moved;
}

static int compare_subscriber_counts(const void *a, const void *b)
{
    const struct kl_assigned_topic *left = *(const struct kl_assigned_topic *const *)a;
    const struct kl_assigned_topic *right = *(const struct kl_assigned_topic *const *)b;
    if (left->subscribers.count != right->subscribers.count) {
        return left->subscribers.count < right->subscribers.count ? -1 : 1;
    }
    return (left > right) - (left < right);
}

void kl_assign_uniform(const struct kl_assignment_problem *problem)
{
    if (problem->count == 0) {
        return;
    }
    struct balance balance = {
        .loads = KL_NEW_ARRAY(size_t, problem->member_count),
        .heap = KL_NEW_ARRAY(uint64_t, problem->member_count),
    };
    const struct kl_assigned_topic **order =
        KL_NEW_ARRAY(const struct kl_assigned_topic *, problem->count);
    size_t total = 0;
    for (size_t i = 0; i < problem->count; i++) {
        order[i] = &problem->items[i];
        total += order[i]->partition_count;
        keep_valid_owners(&balance, order[i]);
    }
    /* Assign the topics with the fewest subscribers first. */
    qsort(order, problem->count, sizeof(*order), compare_subscriber_counts);
    for (size_t i = 0; i < problem->count; i++) {
        assign_unowned(&balance, order[i]);
    }

    /* First move only partitions above the fair share, so that no member loses a partition and then
     * needs another one. */
    const size_t fair_share = total / problem->member_count;
    move_surplus(&balance, problem, fair_share + (total % problem->member_count != 0));
    move_surplus(&balance, problem, fair_share);
    for (int pass = 0; pass < MAX_PASSES; pass++) {
        if (!move_surplus(&balance, problem, 0)) {
            break;
        }
    }
    free(order);
    free(balance.heap);
    free(balance.loads);
}
