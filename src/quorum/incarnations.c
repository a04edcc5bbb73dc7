/* Stores the current incarnation id, and any known duplicate, for each voter. */
#include "incarnations.h"

void kl_incarnations_init(struct kl_incarnations *incarnations, const struct kl_node_config *node)
{
    *incarnations = (struct kl_incarnations){ .own = kl_uuid_random() };
    pthread_mutex_init(&incarnations->mutex, NULL);
    KL_EACH(voter, node->voters) {
        KL_VEC_PUSH(&incarnations->voters, (struct kl_voter_incarnation){ .node_id = voter->id });
        if (voter->id == node->id) {
            kl_incarnations_set_current(incarnations, node->id, incarnations->own);
        }
    }
}

void kl_incarnations_fini(struct kl_incarnations *incarnations)
{
    pthread_mutex_destroy(&incarnations->mutex);
    KL_VEC_FINI(&incarnations->voters);
}

/* NULL if the node is not a voter. Node ids never change, so this needs no lock. */
static struct kl_voter_incarnation *find(struct kl_incarnations *incarnations, int32_t node_id)
{
    KL_EACH(voter, incarnations->voters) {
        if (voter->node_id == node_id) {
            return voter;
        }
    }
    return NULL;
}

void kl_incarnations_set_current(struct kl_incarnations *incarnations, int32_t node_id,
                                 struct kl_uuid id)
{
    struct kl_voter_incarnation *voter = find(incarnations, node_id);
    pthread_mutex_lock(&incarnations->mutex);
    voter->has_current = true;
    voter->current = id;
    pthread_mutex_unlock(&incarnations->mutex);
}

void kl_incarnations_set_duplicate(struct kl_incarnations *incarnations, int32_t node_id,
                                   struct kl_uuid id)
{
    struct kl_voter_incarnation *voter = find(incarnations, node_id);
    pthread_mutex_lock(&incarnations->mutex);
    voter->has_duplicate = true;
    voter->duplicate = id;
    pthread_mutex_unlock(&incarnations->mutex);
}

enum kl_incarnation_status kl_incarnations_check(struct kl_incarnations *incarnations,
                                                 int32_t node_id, struct kl_uuid id)
{
    const struct kl_voter_incarnation *voter = find(incarnations, node_id);
    enum kl_incarnation_status status = KL_INCARNATION_UNVERIFIED;
    pthread_mutex_lock(&incarnations->mutex);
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
    return !find(incarnations, node_id) ||
           kl_incarnations_check(incarnations, node_id, id) == KL_INCARNATION_CURRENT ||
           kl_incarnations_check(incarnations, node_id, none) == KL_INCARNATION_CURRENT;
}
