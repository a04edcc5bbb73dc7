/* Compares libraft's configuration with the live voters, and chooses the next membership change. */
#include "libraft/membership_change.h"

#include "libraft/raft_id.h"

static const struct raft_server *server_of(const struct raft_configuration *configuration,
                                           int32_t node_id)
{
    for (unsigned i = 0; i < configuration->n; i++) {
        if (kl_raft_id_node((int64_t)configuration->servers[i].id) == node_id) {
            return &configuration->servers[i];
        }
    }
    return NULL;
}

static unsigned count_voters(const struct raft_configuration *configuration)
{
    unsigned count = 0;
    for (unsigned i = 0; i < configuration->n; i++) {
        count += configuration->servers[i].role == RAFT_VOTER;
    }
    return count;
}

static struct kl_membership_change step_for(const struct raft_configuration *configuration,
                                            int64_t id)
{
    const struct raft_server *server = server_of(configuration, kl_raft_id_node(id));
    if (!server) {
        return (struct kl_membership_change){ KL_MEMBERSHIP_ADD, id };
    }
    const bool is_voter = server->role == RAFT_VOTER;
    if ((int64_t)server->id == id) {
        return (struct kl_membership_change){ is_voter ? KL_MEMBERSHIP_KEEP : KL_MEMBERSHIP_PROMOTE,
                                              id };
    }
    const bool may_remove = !is_voter || count_voters(configuration) > 2;
    return (struct kl_membership_change){ may_remove ? KL_MEMBERSHIP_REMOVE : KL_MEMBERSHIP_KEEP,
                                          (int64_t)server->id };
}

/* Later steps have higher enum values and take priority, so one node's replacement is completed
 * before another's begins. */
struct kl_membership_change
kl_membership_change_next(const struct raft_configuration *configuration, const int64_t *alive,
                          size_t alive_count)
{
    struct kl_membership_change next = { KL_MEMBERSHIP_KEEP, 0 };
    for (size_t i = 0; i < alive_count; i++) {
        const struct kl_membership_change step = step_for(configuration, alive[i]);
        if (step.action > next.action) {
            next = step;
        }
    }
    return next;
}

struct kl_membership_change
kl_membership_change_next_removal(const struct raft_configuration *configuration,
                                  const struct kl_node_ids *voters, const int64_t *alive,
                                  size_t alive_count)
{
    const unsigned remaining = count_voters(configuration) - 1;
    unsigned remaining_alive = 1; /* The leader. */
    for (size_t i = 0; i < alive_count; i++) {
        const struct raft_server *server = server_of(configuration, kl_raft_id_node(alive[i]));
        remaining_alive += server && (int64_t)server->id == alive[i] &&
                           server->role == RAFT_VOTER &&
                           kl_node_ids_contain(voters, kl_raft_id_node(alive[i]));
    }
    for (unsigned i = 0; i < configuration->n; i++) {
        const struct raft_server *server = &configuration->servers[i];
        if (!kl_node_ids_contain(voters, kl_raft_id_node((int64_t)server->id)) &&
            (server->role != RAFT_VOTER || (remaining >= 2 && remaining_alive > remaining / 2))) {
            return (struct kl_membership_change){ KL_MEMBERSHIP_REMOVE, (int64_t)server->id };
        }
    }
    return (struct kl_membership_change){ KL_MEMBERSHIP_KEEP, 0 };
}
