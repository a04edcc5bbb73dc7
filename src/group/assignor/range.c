/* Implements the range assignor of KIP-848. */
#include "klamm/group/assignors.h"

void kl_assign_range(const struct kl_assignment_problem *problem)
{
    KL_EACH(topic, *problem) {
        const size_t share = topic->partition_count / topic->subscribers.count;
        const size_t remainder = topic->partition_count % topic->subscribers.count;
        uint32_t *owner = topic->owners;
        for (size_t i = 0; i < topic->subscribers.count; i++) {
            for (size_t taken = 0; taken < share + (i < remainder); taken++) {
                *owner++ = topic->subscribers.items[i];
            }
        }
    }
}
