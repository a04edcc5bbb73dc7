/* Stores the current incarnation id, and any known duplicate, for each voter. */
#include "incarnations.h"

#include "klamm/base/macros.h"

void kl_incarnations_init(struct kl_incarnations *incarnations, int32_t own_node_id)
{
    *incarnations = (struct kl_incarnations){ .own = kl_uuid_random(), .own_node_id = own_node_id };
    pthread_mutex_init(&incarnations->mutex, NULL);
}

void kl_incarnations_fini(struct kl_incarnations *incarnations)
{
    pthread_mutex_destroy(&incarnations->mutex);
}

/* NULL if nothing is known about the node. The caller holds the mutex. */
static struct kl_voter_incarnation *find(struct kl_incarnations *incarnations, int32_t node_id)
{
    const size_t count = KL_MIN(incarnations->added_total, KL_COUNT_OF(incarnations->voters));
    for (size_t i = 0; i < count; i++) {
        if (incarnations->voters[i].node_id == node_id) {
            return &incarnations->voters[i];
        }
    }
    return NULL;
}

/* If the entry that this overwrites is still a voter's, that voter is simply verified again. */
static struct kl_voter_incarnation *find_or_add(struct kl_incarnations *incarnations,
                                                int32_t node_id)
{
    struct kl_voter_incarnation *voter = find(incarnations, node_id);
    if (!voter) {
        voter =
            &incarnations->voters[incarnations->added_total++ % KL_COUNT_OF(incarnations->voters)];
        *voter = (struct kl_voter_incarnation){ .node_id = node_id };
    }
    return voter;
}

void kl_incarnations_set_current(struct kl_incarnations *incarnations, int32_t node_id,
                                 struct kl_uuid id)
{
    pthread_mutex_lock(&incarnations->mutex);
    struct kl_voter_incarnation *voter = find_or_add(incarnations, node_id);
    voter->has_current = true;
    voter->current = id;
    pthread_mutex_unlock(&incarnations->mutex);
}

void kl_incarnations_set_duplicate(struct kl_incarnations *incarnations, int32_t node_id,
                                   struct kl_uuid id)
{
    pthread_mutex_lock(&incarnations->mutex);
    struct kl_voter_incarnation *voter = find_or_add(incarnations, node_id);
    voter->has_duplicate = true;
    voter->duplicate = id;
    pthread_mutex_unlock(&incarnations->mutex);
}

enum kl_incarnation_status kl_incarnations_check(struct kl_incarnations *incarnations,
                                                 int32_t node_id, struct kl_uuid id)
{
    enum kl_incarnation_status status = KL_INCARNATION_UNVERIFIED;
    pthread_mutex_lock(&incarnations->mutex);
    const struct kl_voter_incarnation *voter = find(incarnations, node_id);
    if (voter && voter->has_current && kl_uuid_equal(voter->current, id)) {
        status = KL_INCARNATION_CURRENT;
    } else if (voter && voter->has_duplicate && kl_uuid_equal(voter->duplicate, id)) {
        status = KL_INCARNATION_DUPLICATE;
    }
    pthread_mutex_unlock(&incarnations->mutex);
    return status;
}

bool kl_incarnations_may_register(struct kl_incarnations *incarnations, int32_t node_id,
                                  struct kl_uuid id)
{
    const struct kl_uuid none = { 0 };
    if (node_id == incarnations->own_node_id) {
        return kl_uuid_equal(id, incarnations->own);
    }
    return kl_incarnations_check(incarnations, node_id, id) == KL_INCARNATION_CURRENT ||
           kl_incarnations_check(incarnations, node_id, none) == KL_INCARNATION_CURRENT;
}
